"""Output rows: their columns, and the buffers that the kernels fill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import (
    NO_TIME,
    Floats,
    Int32s,
    Int64s,
    allocate,
    nullable,
    offsets_of,
    to_arrow,
)
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT
from urnstream.events.fields import Events
from urnstream.events.times import TIMESTAMP
from urnstream.kernels.counting.layout import SIZE
from urnstream.kernels.counting.runs import rank_cells
from urnstream.kernels.distributions.intervals import fill_intervals
from urnstream.model.settings import Model, as_number, check_choice
from urnstream.state.records import Records, Slots

NO_PLAN = np.empty(0)
_BOUNDS = {
    "lower": pa.float64(),
    "upper": pa.float64(),
    "count_lower": pa.int32(),
    "count_upper": pa.int32(),
}


def _required(**types: pa.DataType) -> list[pa.Field]:
    """Parquet writes a column that cannot be null a third sooner."""
    return [pa.field(name, kind, nullable=False) for name, kind in types.items()]


class Extras(NamedTuple):
    """A stage's values for each cell, and for each event. NaN is null."""

    cells: Sequence[Floats] = ()
    rows: Sequence[NDArray[Any]] = ()


class Stage(Protocol):
    """Adds columns to the rows."""

    cell_fields: list[str]
    row_fields: dict[str, pa.DataType]
    needs_earlier: bool

    def step(
        self,
        records: Records,
        slots: Int32s,
        events: Events,
        out: "Forecasts",
        form: "RowLayout",
        clock: int,
    ) -> Callable[[], Extras]: ...


@dataclass(frozen=True)
class RowLayout:
    """Which forecast goes with an event, and how it is laid out."""

    before: bool = False
    wide: bool = True
    top: int | None = None
    stage: Stage | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        """Checkpoints hold a digest of this text, to know their outputs by."""
        return f"Form(before={self.before}, wide={self.wide}, top={self.top})"

    @classmethod
    def checked(cls, model: Model, emit: str | None, layout: str | None, top: int | None) -> Self:
        needs_long = model.markets or top is not None
        layout = check_choice(
            layout or ("long" if needs_long else "wide"), "layout", "wide", "long"
        )
        if needs_long and layout == "wide":
            raise UrnstreamError(
                "With markets, open or top, rows differ in outcomes. Use layout long."
            )
        if top is not None and not (as_number(top) >= 1 and as_number(top).is_integer()):
            raise UrnstreamError(f"top is {quoted(top)}. Give a whole number of outcomes.")
        before = check_choice(emit or "after", "emit", "after", "before") == "before"
        return cls(before, layout == "wide", top and int(top))

    def forecast_fields(self, model: Model, intervals: bool) -> list[pa.Field]:
        summary = _required(seq=pa.int64(), n=pa.float64(), dispersion=pa.float64())
        cell = _required(p=pa.float64(), **(_BOUNDS if intervals else {}))
        if self.stage:
            cell += [pa.field(name, pa.float64()) for name in self.stage.cell_fields]
            summary += [pa.field(*column) for column in self.stage.row_fields.items()]
        if not self.wide:
            return summary + _required(label=TEXT) + cell
        return summary + [f.with_name(f"{f.name}_{o}") for o in model.outcomes for f in cell]

    def schema(self, model: Model, timed: bool, kept: Sequence[pa.Field] = ()) -> pa.Schema:
        event = [*_required(key=TEXT), pa.field("outcome", TEXT)]
        event += _required(time=TIMESTAMP) if timed else []
        schema = pa.schema(event + self.forecast_fields(model, model.intervals))
        for column in kept:
            clash = column.name in schema.names
            schema = schema.append(column.with_name(f"input_{column.name}") if clash else column)
        return schema


class Forecasts:
    """Buffers for some forecasts. A kernel fills in p and Beta(a, b), and `columns` the rest."""

    def __init__(
        self, records: Records, rows: int, cells: int, plan: Floats, stage: Stage | None = None
    ) -> None:
        self._records, self._plan, self._own = records, plan, records.locations is not None
        self.intervals = len(plan) > 0
        self.seq = allocate(rows, np.int64)
        self.n, self.dispersion = allocate(rows, np.float64), allocate(rows, np.float64)
        self.offsets = np.zeros(rows + 1 if self._own else 0, np.int64)
        self.labels = allocate(cells if self._own else 0, np.int32)
        self.p = allocate(cells, np.float64)
        self.a, self.b = (
            allocate(cells if self.intervals or stage else 0, np.float64) for _ in "ab"
        )
        self.earlier = np.empty((4 if stage and stage.needs_earlier else 0, rows, records.defaults))
        self.buffers = (
            *(self.seq, self.n, self.dispersion),
            *(self.offsets, self.labels, self.p, self.a, self.b),
        )

    def bounded(self, cells: Int64s | slice) -> list[NDArray[Any]]:
        """p and, with intervals, the four bounds. Most of the work of a forecast is here."""
        p = self.p[cells]
        if not self.intervals:
            return [p]
        lower, upper = (allocate(len(p), np.float64) for _ in range(2))
        low, high = (allocate(len(p), np.int32) for _ in range(2))
        fill_intervals(self._plan, self.a[cells], self.b[cells], lower, upper, low, high)
        return [p, lower, upper, low, high]

    def long_cells(self, rows: int, top: int | None) -> tuple[Int64s, Int64s, Int32s]:
        """The cells to show, with the forecast and the label number of each."""
        offsets = self.offsets_of(rows)
        sizes = np.diff(offsets) if top is None else np.minimum(np.diff(offsets), top)
        row = np.repeat(np.arange(rows), sizes)
        cells = np.arange(len(row))
        if top is not None:
            rank_cells(self.p, offsets, offsets_of(sizes), cells)
        if self._own:
            listed = self.p[cells] > 0
            cells, row = cells[listed], row[listed]
        return cells, row, self.label_numbers(cells, row)

    def offsets_of(self, rows: int) -> Int64s:
        """Where each forecast's cells start in the long layout."""
        return (
            self.offsets[: rows + 1] if self._own else np.arange(rows + 1) * self._records.defaults
        )

    def label_numbers(self, cells: Int64s, row: Int64s) -> Int32s:
        if self._own:
            return self.labels[cells]
        return (cells - row * self._records.defaults).astype(np.int32)

    def names(self, labels: Int32s) -> tuple[str, ...]:
        if not self._own:
            return self._records.model.outcomes
        return tuple(self._records.labels.texts().take(to_arrow(labels)).to_pylist())

    def columns(
        self,
        rows: int,
        form: RowLayout,
        leading: list[pa.Array],
        trailing: Sequence[pa.Array] = (),
        extras: Extras | None = None,
    ) -> list[pa.Array]:
        leading = leading + [
            to_arrow(array[:rows]) for array in (self.seq, self.n, self.dispersion)
        ]
        extras = extras or Extras()
        leading += map(nullable, extras.rows)
        if form.wide:
            values = [*map(to_arrow, self.bounded(slice(None))), *map(nullable, extras.cells)]
            starts = (
                range(0, rows * self._records.defaults, rows or 1) or [0] * self._records.defaults
            )
            return [
                *leading,
                *(v.slice(start, rows) for start in starts for v in values),
                *trailing,
            ]
        cells, row, labels = self.long_cells(rows, form.top)
        every = len(cells) == len(self.p) and form.top is None
        values = [to_arrow(array) for array in self.bounded(slice(None) if every else cells)]
        values += [nullable(array[cells]) for array in extras.cells]
        texts = self._records.labels.texts().take(to_arrow(labels))
        repeated = [column.take(to_arrow(row)) for column in (*leading, *trailing)]
        return [*repeated[: len(leading)], texts, *values, *repeated[len(leading) :]]


def forecast_slots(
    records: Records,
    slots: Slots,
    pool: Floats | None,
    plan: Floats,
    horizon: int,
    time: int,
    *,
    wide: bool,
) -> Forecasts:
    """From the records as they stand, aged to `time`. Nothing is changed."""
    data, locations = records.copies(slots, time)
    out = Forecasts(records, len(slots), int(locations[:, SIZE].sum()), plan)
    own = None if records.locations is None else locations
    model = (records.parameters, pool, records.queues, own)
    records.forecast_records(
        data, *model, float(horizon), time, wide, records.new_scratch(), *out.buffers
    )
    return out


def alpha_parts(
    records: Records, slots: Slots, pool: Floats | None
) -> tuple[Forecasts, Floats, Floats]:
    """Each cell's count and prior, key after key."""
    out = forecast_slots(records, slots, pool, np.empty(1), 0, NO_TIME, wide=False)
    return out, out.a, out.b
