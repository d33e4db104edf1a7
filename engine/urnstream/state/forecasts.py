"""A batch of forecasts, as rows, stages, the server and evaluation all read it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s, Int64s, allocate, offsets_of, to_arrow
from urnstream.events.fields import Events
from urnstream.kernels.counting import ties
from urnstream.kernels.counting.event import Buffers
from urnstream.kernels.counting.runs import rank_cells
from urnstream.kernels.distributions.intervals import fill_intervals
from urnstream.model.settings import Model
from urnstream.state.stage_states import StageStates

NO_PLAN = np.empty(0)
_NO_FLOATS, _NO_INT32S, _NO_INT64S = np.empty(0), np.empty(0, np.int32), np.empty(0, np.int64)
_NO_FLAGS, _NO_INT8S = np.empty(0, np.bool_), np.empty(0, np.int8)


class Wanted(NamedTuple):
    """What a batch must hold. Leaving out the rest makes counting quicker."""

    before: bool = False
    after: bool = True
    details: bool = True
    """Whether a stage will read it. It then has every array, with a row's cells together."""
    wide: bool = False
    prepare: Callable[[Events, Int32s, StageStates], tuple[Events, Int32s]] | None = None
    """Called on each piece and its slots just before they are counted, to change or thin them."""


def buffers(rows: int, cells: int, model: Model, wanted: Wanted, intervals: bool) -> Buffers:
    def floats(length: int) -> Floats:
        return allocate(length, np.float64) if length else _NO_FLOATS

    own = model.markets
    betas, parts = cells * (intervals or wanted.details), cells * wanted.details
    return Buffers(
        seq=allocate(rows, np.int64),
        n=floats(rows),
        dispersion=floats(rows),
        watermarks=_NO_INT64S,
        fresh=_NO_FLAGS,
        lateness=_NO_INT8S,
        offsets=np.zeros(rows + 1, np.int64) if own else _NO_INT64S,
        labels=allocate(cells, np.int32) if own else _NO_INT32S,
        p=floats(cells),
        a=floats(betas),
        b=floats(betas),
        count_a=floats(betas * model.adaptive),
        count_b=floats(betas * model.adaptive),
        counts=floats(parts),
        prior=floats(parts),
        by_outcome=wanted.wide and not wanted.details,
    )


class Forecasts:
    """Forecast i has a cell for each outcome that its key has, from offsets[i] to offsets[i + 1].

    `Buffers` describes the arrays. Where keys share their outcomes, `offsets`, `rows` and `labels`
    are made only if they are asked for.
    """

    def __init__(self, filled: Buffers, count: int, label_texts: pa.Array, plan: Floats) -> None:
        self.label_texts, self._plan, self.by_outcome = label_texts, plan, filled.by_outcome
        self.seq, self.n, self.dispersion = (
            filled.seq[:count],
            filled.n[:count],
            filled.dispersion[:count],
        )
        self.lateness = filled.lateness[:count]
        self.shares_outcomes = not len(filled.offsets)
        cells = [filled.p, filled.a, filled.b, filled.counts, filled.prior]
        if not self.shares_outcomes:
            offsets = filled.offsets[: count + 1]
            listed = np.flatnonzero(filled.p[: offsets[-1]])  # a withdrawn outcome has no cell
            self.offsets, self.labels = np.searchsorted(listed, offsets), filled.labels[listed]
            cells = [array[listed] if len(array) else array for array in cells]
        self.p, self.a, self.b, self.counts, self.prior = cells
        apart = len(filled.count_a) > 0
        self.count_a, self.count_b = (filled.count_a, filled.count_b) if apart else cells[1:3]

    def __len__(self) -> int:
        return len(self.seq)

    @cached_property
    def offsets(self) -> Int64s:
        return np.arange(len(self) + 1) * len(self.label_texts)

    @cached_property
    def rows(self) -> Int64s:
        """The forecast of each cell."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def labels(self) -> Int32s:
        """The place in `label_texts` of each cell's label."""
        return np.tile(np.arange(len(self.label_texts), dtype=np.int32), len(self))

    @property
    def too_late(self) -> NDArray[np.bool_]:
        """Which forecasts are only the prior, to hide later events. It is empty without times."""
        return np.asarray(self.lateness & ties.TOO_LATE != 0)

    def outcomes(self) -> tuple[str, ...]:
        """The label of each cell, as text."""
        return tuple(self.label_texts.take(to_arrow(self.labels)).to_pylist())

    def sums(self, cells: NDArray[Any]) -> Floats:
        """The total of some values for each forecast."""
        return np.asarray(np.bincount(self.rows, cells, len(self)), np.float64)

    def cells_of(self, labels: Int32s) -> Int64s:
        """Each forecast's cell with its label, or else its first: in open mode, the unseen one."""
        if self.shares_outcomes:
            return self.offsets[:-1] + np.maximum(labels, 0)
        cells, hits = self.offsets[:-1].copy(), np.flatnonzero(self.labels == labels[self.rows])
        cells[self.rows[hits]] = hits
        return cells

    def likeliest(self, top: int) -> Int64s:
        """The cells of each forecast's likeliest outcomes, in that order."""
        kept = offsets_of(np.minimum(np.diff(self.offsets), top))
        rank_cells(self.p, self.offsets, kept, cells := np.empty(kept[-1], np.int64))
        return cells

    def bounded(self, cells: Int64s | slice = slice(None)) -> dict[str, NDArray[Any]]:
        """p and, with intervals, the four bounds. Most of the work of a forecast is here."""
        p = self.p[cells]
        if not len(self._plan):
            return {"p": p}
        lower, upper = (allocate(len(p), np.float64) for _ in range(2))
        low, high = (allocate(len(p), np.int32) for _ in range(2))
        plan, bounds = self._plan, (lower, upper)
        fill_intervals(plan, self.count_a[cells], self.count_b[cells], *bounds, low, high)
        if self.count_a is not self.a:
            fill_intervals(plan, self.a[cells], self.b[cells], *bounds, low[:0], high[:0])
        return {"p": p, "lower": lower, "upper": upper, "count_lower": low, "count_upper": high}


@dataclass
class ForecastBatch:
    """Some consecutive records, with the forecasts on either side of each."""

    events: Events
    before: Forecasts
    after: Forecasts
    """Where only one side was wanted, both are that one."""
    watermarks: Int64s
    """The stream's, after each record. Only with details and times."""
    slots: Int32s
    fresh: NDArray[np.bool_]
    """Whether each record is the first since its key was dropped, or ever. Only under expiry."""
    closed: NDArray[np.bool_]
    """Empty unless keys have outcomes of their own."""
    states: StageStates
    columns: dict[str, Any] = field(default_factory=dict)
    """What stages have added, for each cell or each record. NaN is null."""
    tallies: Counter[str] = field(default_factory=Counter)
    """What stages have counted for the summary."""

    def rough_bytes(self) -> int:
        """About what its rows will take up."""
        columns = 4 + len(self.columns)
        return self.after.p.nbytes * columns + sum(column.nbytes for column in self.events.kept)
