"""Output rows: which columns they have, and how a batch of forecasts becomes them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import (
    NO_TIME,
    Int64s,
    allocate,
    nullable,
    to_arrow,
    values_of,
    with_nulls,
)
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT
from urnstream.base.threads import in_parallel
from urnstream.events.times import TIMESTAMP
from urnstream.kernels.text.scanning import take_texts
from urnstream.model.settings import Model, as_number, check_choice
from urnstream.state.forecasts import ForecastBatch, Wanted

Result = TypeVar("Result")
_BOUNDS = {
    "lower": pa.float64(),
    "upper": pa.float64(),
    "count_lower": pa.int32(),
    "count_upper": pa.int32(),
}


class Stage(Protocol):
    """Adds columns to the rows."""

    @property
    def cell_columns(self) -> Sequence[str]:
        """Numbers for each outcome."""

    @property
    def row_columns(self) -> Mapping[str, pa.DataType]: ...

    @property
    def looks_back(self) -> bool:
        """Whether it reads the forecasts from before events, whichever the rows show."""

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        """Do what depends on earlier records. Any thread may then do the rest, and get the columns.

        That second part runs after those of the earlier stages, and may read their columns.
        """


def _required(**types: pa.DataType) -> list[pa.Field]:
    """Parquet writes a column that cannot be null a third faster."""
    return [pa.field(name, kind, nullable=False) for name, kind in types.items()]


@dataclass(frozen=True)
class RowLayout:
    outcomes: tuple[str, ...]
    intervals: bool
    before: bool = False
    wide: bool = True
    top: int | None = None
    of_events: bool = True
    """False for forecasts that were asked for by key, which have no outcome."""
    timed: bool = False
    stages: Sequence[Stage] = ()
    kept: Sequence[pa.Field] = ()

    @classmethod
    def checked(
        cls, model: Model, emit: str | None, layout: str | None, top: int | None, **rest: Any
    ) -> Self:
        needs_long = model.markets or top is not None
        layout = layout or ("long" if needs_long else "wide")
        wide = check_choice(layout, "layout", "wide", "long") == "wide"
        if needs_long and wide:
            raise UrnstreamError(
                "With markets, open or top, rows differ in outcomes. Use layout long."
            )
        if top is not None and not (as_number(top) >= 1 and as_number(top).is_integer()):
            raise UrnstreamError(f"top is {quoted(top)}. Give a whole number of outcomes.")
        before = check_choice(emit or "after", "emit", "after", "before") == "before"
        rest = {"intervals": model.intervals} | rest
        return cls(model.outcomes, before=before, wide=wide, top=top and int(top), **rest)

    @property
    def fingerprint(self) -> str:
        """Checkpoints hold a digest of this text, to know their outputs by."""
        return f"Form(before={self.before}, wide={self.wide}, top={self.top})"

    @cached_property
    def wanted(self) -> Wanted:
        looks_back = any(stage.looks_back for stage in self.stages)
        return Wanted(self.before or looks_back, not self.before, bool(self.stages), self.wide)

    @cached_property
    def schema(self) -> pa.Schema:
        fields = [*_required(key=TEXT), *[pa.field("outcome", TEXT)] * self.of_events]
        fields += [pa.field("time", TIMESTAMP, nullable=not self.of_events)] * self.timed
        fields += _required(seq=pa.int64(), n=pa.float64(), dispersion=pa.float64())
        fields += [pa.field(*column) for column in self._row_columns.items()]
        cell = _required(p=pa.float64(), **(_BOUNDS if self.intervals else {}))
        cell += [pa.field(name, pa.float64()) for name in self._cell_columns]
        if self.wide:
            fields += [f.with_name(f"{f.name}_{label}") for label in self.outcomes for f in cell]
        else:
            fields += _required(label=TEXT) + cell
        for column in self.kept:
            clash = any(column.name == field.name for field in fields)
            fields.append(column.with_name(f"input_{column.name}") if clash else column)
        return pa.schema(fields)

    @cached_property
    def _row_columns(self) -> dict[str, pa.DataType]:
        return {name: kind for stage in self.stages for name, kind in stage.row_columns.items()}

    @cached_property
    def _cell_columns(self) -> list[str]:
        # Quotes come first, though they are worked out from the stages before them.
        return [name for stage in reversed(self.stages) for name in stage.cell_columns]

    def staged(
        self, batches: Iterable[ForecastBatch], then: Callable[[ForecastBatch], Result]
    ) -> Iterator[Result]:
        """Take each batch through the stages, and `then` on another thread. Order is kept."""

        def finish(batch: ForecastBatch, rests: list[Callable[[], Mapping[str, Any]]]) -> Result:
            for rest in rests:
                batch.columns.update(rest())
            return then(batch)

        return in_parallel(
            partial(finish, batch, [stage.step(batch) for stage in self.stages])
            for batch in batches
        )

    def rows(self, batch: ForecastBatch) -> pa.RecordBatch:
        """Of a batch that has been through the stages."""
        shown, leading = batch.before if self.before else batch.after, self._leading(batch)
        cells = slice(None) if self.top is None else shown.likeliest(self.top)
        bounded = shown.bounded(cells)
        staged = [batch.columns[name][cells] for name in self._cell_columns]
        k, count = len(self.outcomes), len(shown)

        def arranged(values: Any) -> Any:
            if shown.by_outcome or not self.wide:
                return values
            by_outcome = allocate(len(values), values.dtype)
            by_outcome.reshape(k, count)[:] = values.reshape(count, k).T
            return by_outcome

        values = [to_arrow(arranged(column)) for column in bounded.values()]
        values += [nullable(arranged(column)) for column in staged]
        if self.wide:
            values = [column.slice(i * count, count) for i in range(k) for column in values]
            columns = [*leading, *values, *batch.events.kept]
        else:
            rows = to_arrow(shown.rows[cells])
            columns = [column.take(rows) for column in leading]
            columns += [shown.label_texts.take(to_arrow(shown.labels[cells])), *values]
            columns += [column.take(rows) for column in batch.events.kept]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _leading(self, batch: ForecastBatch) -> list[pa.Array]:
        shown, events = batch.before if self.before else batch.after, batch.events
        columns = [keys := events.keys]
        if pa.types.is_dictionary(keys.type):
            columns = [take_texts(keys.dictionary, values_of(keys.indices, np.int32))]
        if self.of_events:
            columns.append(take_texts(shown.label_texts, events.outcomes))
        if self.timed:
            columns.append(_timestamps(events.times))
        columns += map(to_arrow, (shown.seq, shown.n, shown.dispersion))
        for name, kind in self._row_columns.items():
            values = batch.columns[name]
            columns.append(values if isinstance(values, pa.Array) else nullable(values).cast(kind))
        return columns


def _timestamps(times: Int64s) -> pa.Array:
    complete = times.min(initial=0) > NO_TIME
    return (to_arrow(times) if complete else with_nulls(times, times != NO_TIME)).view(TIMESTAMP)
