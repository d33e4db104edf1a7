"""The fixed prior and half-life that give some events the lowest log loss."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import entr, softmax

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.runtime.jit import kernel
from urnstream.model.settings import MAX_WEIGHT, MIN_PRIOR, Span

MAX_STRENGTH = 1000  # where keys are all alike the best strength is infinite, and none could learn
_MIN_STRENGTH = 0.01
_NATS_TO_FORGET = 2  # less than this over the whole log is what one more parameter gains by luck
_GRID_POINTS = 9


@kernel
def _fill_past_counts(
    keys: Int64s, times: Int64s, amounts: Floats, decay: float, halvings: float, out: Floats
) -> None:
    """For each amount, the count of its outcome and of all outcomes that its forecast stood on.

    Events come key by key. As in the engine, each event multiplies the counts by `decay`,
    they halve `halvings` times a nanosecond, and events in a row at one time share a forecast.
    """
    counts, shown = np.zeros(amounts.shape[1]), np.zeros(amounts.shape[1])
    entry, clock, total = 0, 0.0, 0.0
    for event in range(len(keys)):
        first = event == 0 or keys[event] != keys[event - 1]
        aged, weight = 0.0 if first else 1.0, 1.0
        if halvings:
            time = float(times[event])
            clock = time if first else clock
            factor = math.exp2(-abs(time - clock) * halvings)
            aged, weight = (aged, factor) if time < clock else (aged * factor, 1.0)
            clock = max(clock, time)
        if first or len(times) == 0 or times[event] != times[event - 1]:
            total = 0.0
            for i in range(len(counts)):
                shown[i] = counts[i] = counts[i] * aged if counts[i] > 1e-200 else 0.0
                total += shown[i]
        for i in range(len(counts)):
            counts[i] = counts[i] * decay + weight * amounts[event, i]
            if amounts[event, i]:
                out[0, entry], out[1, entry] = shown[i], total
                entry += 1


@kernel
def _loss(
    prior: Floats, outcomes: Int64s, weights: Floats, pasts: Floats, gradient: Floats
) -> float:
    """−Σ w ln((prior + count) / (Σ prior + Σ count)), with its gradient put in `gradient`."""
    strength, loss, shared = prior.sum(), 0.0, 0.0
    for entry in range(len(outcomes)):
        own, total = prior[outcomes[entry]] + pasts[0, entry], strength + pasts[1, entry]
        loss -= weights[entry] * math.log(own / total)
        gradient[outcomes[entry]] -= weights[entry] / own
        shared += weights[entry] / total
    for i in range(len(gradient)):
        gradient[i] += shared
    return loss


class Candidate(NamedTuple):
    log_loss: float
    prior: Floats
    half_life: Span | None


@dataclass
class Search:
    """`amounts` has a row for each event and a column for each outcome. Events come key by key."""

    keys: Int64s
    times: Int64s
    amounts: Floats
    unit: float
    """What one draw weighs, which sets the scale of a prior."""

    def __post_init__(self) -> None:
        k = self.amounts.shape[1]
        entries = np.flatnonzero(self.amounts)
        self._outcomes, self._weights = entries % k, self.amounts.ravel()[entries]
        self._draws = self._weights.sum() / self.unit
        self._weights /= self._weights.sum()
        self._past = np.empty((2, len(entries)))
        shares = np.bincount(self._outcomes, self._weights, k) + 1 / self._draws
        self._start = np.r_[math.log(10), np.log(shares)]

    def log_loss(self, prior: Floats, half_life: Span | None) -> float:
        self._count(half_life)
        return _loss(prior, self._outcomes, self._weights, self._past, np.zeros_like(prior))

    def best(self) -> Candidate:
        ends = np.flatnonzero(np.diff(self.keys)) + 1
        found = [self._best_half_life(0.5, 2.0 * np.bincount(self.keys).max(), timed=False)]
        gaps = np.delete(abs(np.diff(self.times / 1e9)), ends - 1) if len(self.times) else ends[:0]
        if gaps.any():
            shortest = float(np.quantile(gaps[gaps > 0], 0.1)) / 2
            found.append(self._best_half_life(shortest, 2 * np.ptp(self.times / 1e9), timed=True))
        forgetful, steady = min(found, key=lambda c: c.log_loss), self._best_prior(None)
        # A very short half-life leaves only the prior, as a strength beyond the cap would. So
        # forgetting must also beat one fixed forecast for all keys.
        keyless = entr(np.bincount(self._outcomes, self._weights)).sum()
        gain = (min(steady.log_loss, keyless) - forgetful.log_loss) * self._draws
        return forgetful if gain > _NATS_TO_FORGET else steady

    def _count(self, half_life: Span | None) -> None:
        decay = 2 ** (-1 / half_life.length) if half_life and not half_life.timed else 1.0
        halvings = 1e-9 / half_life.length if half_life and half_life.timed else 0.0
        _fill_past_counts(self.keys, self.times, self.amounts, decay, halvings, self._past)

    def _best_half_life(self, shortest: float, longest: float, *, timed: bool) -> Candidate:
        tried = []

        def loss(log_length: float) -> float:
            tried.append(self._best_prior(Span(math.exp(log_length), timed)))
            return tried[-1].log_loss

        # A grid first, since a stream with several rhythms has several minima.
        grid = np.linspace(math.log(shortest), math.log(longest), _GRID_POINTS)
        at = int(np.argmin([loss(point) for point in grid]))
        around = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
        minimize_scalar(loss, bounds=around, method="bounded", options={"xatol": 0.05})
        return min(tried, key=lambda candidate: candidate.log_loss)

    def _best_prior(self, half_life: Span | None) -> Candidate:
        def prior_at(point: Floats) -> Floats:
            prior = self.unit * math.exp(point[0]) * softmax(point[1:])
            return np.asarray(prior.clip(MIN_PRIOR, MAX_WEIGHT))

        def objective(point: Floats) -> tuple[float, Floats]:
            prior = prior_at(point)
            gradient, mean = np.zeros_like(prior), prior / prior.sum()
            loss = _loss(prior, self._outcomes, self._weights, self._past, gradient)
            gradient *= prior
            # Half a draw of each outcome on the mean, so that one that never came stays possible.
            pull = 0.5 / self._draws
            by_mean = gradient - mean * gradient.sum() - pull * (1 - len(mean) * mean)
            return loss - pull * np.log(mean).sum(), np.r_[gradient.sum(), by_mean]

        self._count(half_life)
        bounds = [np.log([_MIN_STRENGTH, MAX_STRENGTH]), *[(-40, 40)] * self.amounts.shape[1]]
        options = {"ftol": 1e-9, "gtol": 1e-6, "maxiter": 100}
        found = minimize(objective, self._start, jac=True, bounds=bounds, options=options)
        prior = prior_at(found.x)
        loss = _loss(prior, self._outcomes, self._weights, self._past, np.zeros_like(prior))
        return Candidate(loss, prior, half_life)
