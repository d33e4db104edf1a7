"""A slow, plain twin of `counting/adaptive.py`, with the same constants and none of its layout."""

import copy
import math
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from urnstream.kernels.counting import adaptive as A
from urnstream.kernels.counting.ties import PATIENCE

STRENGTH = np.array(A.STRENGTHS)[:, None]  # experts are [row, lane]
PLAIN = (np.arange(A.ROWS) < A.PLAIN_ROWS)[:, None]


def nudged(weights, step, floor):
    weights = weights * np.clip(1 + step, 0.5, 2)
    return (1 - floor) * weights / weights.mean() + floor


class Twin:
    """`blend` and `learn` both return (counts, learned prior)."""

    def __init__(self, prior):
        self.prior, k = np.array(prior, float), len(prior)
        self.now = SimpleNamespace(
            weights=np.ones((A.ROWS, 8)), rates=np.ones(8), counts=np.zeros((k, 8)), unit=0, gap=0
        )
        self.published = copy.deepcopy(self.now)
        self.stamp, self.events, self.gaps = None, 0, 0
        self.reached, self.votes = -math.inf, 0  # how far late events have carried on, and how many
        self.keys = defaultdict(
            lambda: SimpleNamespace(
                factors=np.ones((A.ROWS, 8)),
                counts=np.zeros((k, 8)),
                expected=np.zeros(k),
                new=np.zeros(k),
                new_expected=np.zeros(k),
                clock=None,
                timed=None,
                doubt=None,  # the clock before a long gap, and the counts that it did not age
            )
        )

    def _hidden(self, seconds):
        if self.stamp is None or not seconds <= self.stamp:
            return False
        return not (self.votes >= PATIENCE and self.reached < seconds < self.stamp)

    def _note_late(self, seconds):
        if seconds >= self.reached:
            self.reached, self.votes = seconds, self.votes + (self.votes < PATIENCE)
        elif self.votes > -1:
            self.votes -= 1 / PATIENCE
        else:
            self.reached, self.votes = seconds, 0

    def _gap(self, key, seconds):
        timed = not math.isnan(seconds)
        if key.timed != timed or (self.stamp is not None and not timed):
            return None
        if self._returns(key, seconds):
            return max(abs(seconds - key.doubt[0]), 1e-9)
        return abs((seconds if timed else self.events) - key.clock)

    def _returns(self, key, seconds):
        return key.doubt and 4 * abs(seconds - key.doubt[0]) < abs(seconds - key.clock)

    def _note_gap(self, gap):
        self.gaps = min(self.gaps + 1, A.GAP_EVENTS)
        self.now.gap += (min(gap, A.GAP_EVENTS * self.now.gap or gap) - self.now.gap) / self.gaps

    def _forecast(self, key, seconds, view, live=False):
        gap, unit = self._gap(key, seconds), view.unit or 1.0
        counts, expected, unaged = key.counts, key.expected, None
        if gap != 0:
            kept = 2 ** (-1 / np.array([*A.EVENT_LIVES, np.inf, np.inf]))
            counts = key.doubt[1] if self._returns(key, seconds) else counts
            counts = counts * kept + key.new[:, None]
            unaged = counts.copy()
            expected = expected * kept[A.TILT_LANE] + key.new_expected
            if gap and view.gap:
                age = min(gap / view.gap, 20 * A.TIME_LIVES[1])
                counts[:, -2:] *= 2 ** (-age / np.array(A.TIME_LIVES))
        pooled = (self.published if self._hidden(seconds) and not live else self.now).counts / unit
        known = pooled[:, -1].sum() + self.prior.sum()
        base = (pooled[:, -1] + self.prior) / known
        means = pooled + self.prior.sum() * base[:, None]
        means /= means.sum(axis=0)
        mean = means @ view.rates / 8
        n = counts / unit
        tilt = mean * (n[:, A.TILT_LANE] + A.TILT_EVENTS) / (expected / unit + A.TILT_EVENTS)
        tilt /= tilt.sum()
        sizes = n.sum(axis=0) + STRENGTH
        trust = view.weights * key.factors / (view.weights * key.factors).sum()
        own = n[:, None, :] / sizes  # [outcome, row, lane]
        lent = np.where(PLAIN, mean[:, None, None], tilt[:, None, None]) * STRENGTH / sizes
        leaning = trust * STRENGTH / sizes
        doubt = ((mean - base) ** 2).sum() / max(base @ (1 - base), 1e-9) + 1 / known
        typical = math.sqrt((trust * sizes).sum() / (trust / sizes).sum())
        total = 1 / (1 / typical + leaning.sum() ** 2 * doubt)
        return SimpleNamespace(
            alpha=tuple(total * (trust * part).sum(axis=(1, 2)) for part in (own, lent)),
            experts=own + lent,
            trust=trust,
            leaning=leaning,
            base=base,
            unaged=unaged,
            means=means,
            mean=mean,
            tilt=tilt,
            counts=counts,
            expected=expected,
        )

    def blend(self, name, seconds=math.nan):
        view = self.published if self._hidden(seconds) else self.now
        return self._forecast(self.keys[name], seconds, view).alpha

    def learn(self, name, outcome, weight=1.0, seconds=math.nan):
        key, now, timed = self.keys[name], self.now, not math.isnan(seconds)
        live = self._hidden(seconds) and 0 < A.LONG_GAP * now.gap < self.stamp - seconds
        f, gap = self._forecast(key, seconds, now, live), self._gap(key, seconds)
        if weight == 0:
            return f.alpha
        late = timed and self._hidden(seconds) and seconds < self.stamp
        renews = timed and not self._hidden(seconds)
        if late:
            self._note_late(seconds)
        if renews:
            if self.stamp is None:
                now.gap = self.gaps = 0
            elif seconds > self.stamp:
                self.reached = self.stamp
            self.reached, self.votes = np.nextafter(self.reached, math.inf), 0
            self.stamp, self.published = seconds, copy.deepcopy(now)

        draws = min(weight / (now.unit or weight), 1)
        rate = draws * np.clip(A.SHARED_RATE / math.sqrt(1 + self.events), A.MIN_RATE, 1)
        p = (f.trust * f.experts[outcome]).sum()
        slope, share = f.experts[outcome] / p - 1, draws * A.KEY_SHARE
        factors = key.factors / (now.weights * key.factors).mean()
        key.factors = (1 - share) * factors * (1 + draws * A.KEY_RATE * slope) + share
        now.weights = nudged(now.weights, rate * factors * slope, rate * A.FLOOR)
        moves = f.means / f.mean[:, None] - 1  # of ln m, towards each rate's mean
        slope = (f.leaning * PLAIN).sum() * f.mean[outcome] * moves[outcome]
        slope += (f.leaning * ~PLAIN).sum() * f.tilt[outcome] * (moves[outcome] - f.tilt @ moves)
        now.rates = nudged(now.rates, rate * slope / p, rate * A.FLOOR)

        event = weight * np.eye(len(self.prior))[outcome]
        now.counts = now.counts * 2 ** (-1 / np.array(A.POOL_LIVES)) + event[:, None]
        key.counts, key.expected = f.counts, f.expected
        key.new = event + (key.new if gap == 0 else 0)
        key.new_expected = weight * f.mean + (key.new_expected if gap == 0 else 0)
        if gap:
            long = timed and 0 < A.LONG_GAP * now.gap < gap
            if self._returns(key, seconds):
                key.clock = key.doubt[0]
            elif key.doubt:
                self._note_gap(abs(key.clock - key.doubt[0]))
            key.doubt = (key.clock, f.unaged) if long else None
            if not long:
                self._note_gap(gap)
        if timed or self.stamp is None:
            key.timed, key.clock = timed, seconds if timed else self.events
        self.events += 1
        now.unit += (weight - now.unit) / self.events
        return f.alpha
