"""What scoring remembers from one batch to the next."""

from functools import cache

import numpy as np
from scipy.special import betaincinv

from urnstream.base.arrays import Floats, Int64s, grown
from urnstream.evaluation import kernels
from urnstream.evaluation.forecasts import CellReader, Cells
from urnstream.evaluation.key_errors import KeyErrors
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.traces import Traces

_BINS = 20


@cache
def _binomial_steps(horizon: int, tail: float) -> Floats:
    """The values of p beyond which a binomial's quantile at `tail` goes up by one."""
    counts = np.arange(horizon)
    tie = 1 + 1e-12  # a cdf that equals the tail has reached it, as in the model's intervals
    return np.asarray(betaincinv(counts + 1, horizon - counts, 1 - tail) * tie)


class Scorer:
    def __init__(self, *, intervals: bool, traced: bool) -> None:
        self.means = RunningMeans(kernels.COLUMNS)
        self.key_errors = KeyErrors(), KeyErrors()
        """Of the difference in log loss from each baseline."""
        self.bins = np.zeros((3, _BINS, 3))
        self._intervals, self.traces = intervals, Traces() if traced else None
        self._clocks = np.zeros((0, 3), np.int64)
        self._own, self._pooled = np.zeros((0, 3)), np.zeros((0, 3))
        self._ring_of, self._ring_count = np.zeros(0, np.int64), 0  # from 1, so that 0 is none
        self._rings, self._totals = np.zeros(0, np.int32), np.zeros((0, 2), np.int64)

    def take(self, reader: CellReader, cells: Cells) -> None:
        pairs = 1 + int(max(cells.shown[0].max(), cells.counted[0].max()))
        self._own = grown(self._own, pairs)
        self._clocks = grown(self._clocks, len(reader.keys) + 1)
        self._pooled = grown(self._pooled, len(reader.labels) + 1)
        forecasts, ordinals = np.empty((3, len(cells.amounts))), np.empty_like(cells.keys)
        forecasts[0] = cells.column("p")
        kernels.fill_baselines(
            *(cells.keys, cells.times, cells.offsets, cells.amounts, cells.shown, cells.counted),
            *(reader.unseen, self._clocks, self._own, self._pooled, forecasts, ordinals),
        )
        scores = np.zeros((len(cells.keys), kernels.COLUMNS))
        kernels.score_events(cells.offsets, cells.amounts, forecasts, self.bins, scores)
        if self._intervals and reader.model.intervals:
            self._score_intervals(reader, cells, forecasts[0], ordinals, scores)
        self.means.add(scores, cells.keys)
        weights, losses = scores[:, kernels.WEIGHT], scores[:, kernels.LOG_LOSS :]
        for baseline, errors in enumerate(self.key_errors, 1):
            errors.add(cells.keys, losses[:, 0] - losses[:, baseline], weights)
        if self.traces:
            events = self.means.by_key[:, kernels.EVENTS]
            self.traces.take(cells, ordinals, events, banded=reader.model.intervals)

    def _score_intervals(
        self, reader: CellReader, cells: Cells, p: Floats, ordinals: Int64s, scores: Floats
    ) -> None:
        horizon, tail = reader.model.horizon, (1 - reader.model.level) / 2
        pairs, labels = cells.shown
        # A key gets rings only once it has had a horizon of events, so rare keys cost little.
        due = np.repeat(ordinals > horizon, np.diff(cells.offsets)) & (labels != reader.unseen)
        if not due.any():
            return
        self._ring_of = grown(self._ring_of, len(self._own))
        new = np.unique(pairs[due & (self._ring_of[pairs] == 0)])
        self._ring_of[new] = self._ring_count + 1 + np.arange(len(new))
        self._ring_count += len(new)
        self._rings = grown(self._rings.reshape(-1, horizon, 5), self._ring_count)
        self._totals = grown(self._totals, self._ring_count)
        plain = [np.searchsorted(_binomial_steps(horizon, q), p) for q in (tail, 1 - tail)]
        bounds = [cells.column("count_lower"), cells.column("count_upper"), *plain]
        entries = np.stack([*bounds, cells.happened], dtype=np.int32)
        ring_of = self._ring_of[pairs] * due - 1
        kernels.score_intervals(
            cells.offsets, entries, ring_of, self._rings, self._totals, 1 / tail, scores
        )
