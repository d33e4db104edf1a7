"""A slow, plain twin of `counting/context.py`, with dictionaries for its table."""

import copy
import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from kernels.adaptive_twin import Twin
from urnstream.kernels.counting import context as C


def shares(values):
    return values / values.sum(axis=0)


class ContextTwin:
    """Times, if there are any, must not run backwards."""

    def __init__(self, prior, columns, previous):
        self.experts, self.previous, k = Twin(prior), previous, len(prior)
        views = 2 * (1 + columns + previous)
        self.fresh = SimpleNamespace(
            events=np.zeros(4),
            errors=np.zeros((k, 4)),
            effects=np.zeros((k, 2)),
            variances=np.tile(C.VARIANCES, (k, 1)),
        )
        self.now = SimpleNamespace(
            rows={},
            history=defaultdict(list),
            weights=np.tile([0.0] * 4 + [C.FIRST_WEIGHT] * 2, (views, 1)),
            exponent=C.FIRST_EXPONENT,
            trust=0.5,
        )
        self.before, self.squares, self.exponent_squares = None, np.zeros((views, 6)), 0.0

    def _names(self, seen, key, values):
        past = seen.history[key]
        runs = [tuple(past[-n:]) if len(past) >= n else None for n in range(1, self.previous + 1)]
        return [
            None if value is None else (column, value, crossed)
            for column, value in enumerate(["all", *values, *runs])
            for crossed in (None, key)
        ]

    def _forecast(self, key, values, seconds, trusted=None):
        tied = self.experts._hidden(seconds)
        seen = self.before if tied else self.now
        view = self.experts.published if tied and not trusted else self.experts.now
        own = (self.keys_before if tied and not trusted else self.experts.keys)[key]
        f, trusted = self.experts._forecast(own, seconds, view), trusted or seen
        f.q, f.names = shares(sum(f.alpha)), self._names(seen, key, values)
        rows = [seen.rows.get(name, self.fresh) for name in f.names]
        scale = 1 / (np.sqrt(f.base / len(f.q)) + C.FLOOR)[:, None]
        f.signals = np.array(
            [np.hstack([scale * r.errors / (r.events + C.SHRINKS), r.effects]) for r in rows]
        )
        f.odds = np.log(f.q / f.base)
        logits = trusted.exponent * f.odds + np.einsum("vis,vs->i", f.signals, trusted.weights)
        f.moved = shares(f.q * np.exp(logits))
        f.p = trusted.trust * f.moved + (1 - trusted.trust) * f.q
        heeded = np.minimum(abs(trusted.weights[:, 4:].cumsum(axis=1)), 1)
        doubt, v = sum(r.variances @ w for r, w in zip(rows, heeded, strict=True)), f.p * (1 - f.p)
        doubt = (v * v * doubt + (1 - trusted.trust) * (f.moved - f.q) ** 2).sum() / v.sum()
        f.total = 1 / (1 / sum(f.alpha).sum() + trusted.trust * doubt)
        return f

    def alpha(self, key, values, seconds=math.nan):
        f = self._forecast(key, values, seconds)
        return f.p * f.total

    def learn(self, key, values, outcome, weight=1.0, seconds=math.nan):
        now, f = self.now, self._forecast(key, values, seconds, self.now)
        if weight == 0:
            return
        if not math.isnan(seconds) and not self.experts._hidden(seconds):
            self.before, self.keys_before = copy.deepcopy((now, self.experts.keys))
        draws, y = min(weight / (self.experts.now.unit or weight), 1), np.eye(len(f.q))[outcome]
        self.experts.learn(key, outcome, weight, seconds)

        now.trust += draws * now.trust * (f.moved[outcome] / f.p[outcome] - 1)
        now.trust += C.TRUST_SHARE * (0.5 - now.trust)
        slopes, slope = (draws * (y - f.moved) @ x for x in (f.signals, f.odds))
        self.squares = self.squares * C.SQUARES_KEPT + slopes**2
        self.exponent_squares = self.exponent_squares * C.SQUARES_KEPT + slope**2
        now.weights = now.weights + C.RATE * slopes / np.sqrt(1 + self.squares)
        now.exponent += C.RATE * slope / math.sqrt(1 + self.exponent_squares)

        rows = [copy.copy(now.rows.get(name, self.fresh)) for name in f.names]
        fitted = shares(f.base[:, None] * np.exp(sum(row.effects for row in rows)))
        h = draws * fitted * (1 - fitted)
        damping = 1 / (1 + h * sum(row.variances for row in rows))
        kept = 1 - draws * (1 - 2 ** (-1 / np.array(C.LIVES)))
        for name, row in zip(f.names, rows, strict=True):
            row.events = row.events * kept + draws
            row.errors = row.errors * kept + draws * (y - np.array([f.q, f.q, f.q, f.base])).T
            row.effects = row.effects + row.variances * draws * (y[:, None] - fitted) * damping
            moved = draws * np.array(C.DRIFTS) - row.variances**2 * h * damping
            row.variances = np.minimum(row.variances + moved, C.VARIANCES)
            if name:
                now.rows[name] = row
        now.history[key].append(outcome)
