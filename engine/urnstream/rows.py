"""Output rows: their columns, and the buffers that the kernels fill."""

import numpy as np
import pyarrow as pa

from urnstream.arrays import allocate, to_arrow
from urnstream.kernels.intervals import fill_intervals
from urnstream.kernels.jit import Floats
from urnstream.labels import TEXT
from urnstream.model import Model
from urnstream.times import TIMESTAMP

_BOUNDS = {
    "lower": pa.float64(),
    "upper": pa.float64(),
    "count_lower": pa.int32(),
    "count_upper": pa.int32(),
}


def event_schema(model: Model, *, timed: bool, wide: bool) -> pa.Schema:
    event = [("key", TEXT), ("outcome", TEXT), *([("time", TIMESTAMP)] if timed else [])]
    return pa.schema(event + forecast_fields(model.outcomes, model.intervals, wide))


def forecast_fields(
    outcomes: tuple[str, ...], intervals: bool, wide: bool
) -> list[tuple[str, pa.DataType]]:
    cell = {"p": pa.float64(), **(_BOUNDS if intervals else {})}
    summary = [("seq", pa.int64()), ("n", pa.float64()), ("dispersion", pa.float64())]
    if wide:
        return summary + [(f"{name}_{o}", kind) for o in outcomes for name, kind in cell.items()]
    return [*summary, ("label", TEXT), *cell.items()]


class Forecasts:
    """Buffers for some forecasts. A kernel fills in p and Beta(a, b), and `finish` the rest."""

    def __init__(self, rows: int, outcomes: int, plan: Floats) -> None:
        self._plan = plan
        self.intervals = len(plan) > 0
        self.seq = allocate(rows, np.int64)
        self.n, self.dispersion = allocate(rows, np.float64), allocate(rows, np.float64)
        self.p = allocate(rows * outcomes, np.float64)
        self.a, self.b = (allocate(len(self.p) if self.intervals else 0, np.float64) for _ in "ab")
        self.buffers = (np.empty(outcomes), self.n, self.dispersion, self.p, self.a, self.b)

    def cells(self) -> list[np.typing.NDArray[np.generic]]:
        """p and, with intervals, the four bounds. Most of the work of a forecast is here."""
        if not self.intervals:
            return [self.p]
        lower, upper = (allocate(len(self.p), np.float64) for _ in range(2))
        count_lower, count_upper = (allocate(len(self.p), np.int32) for _ in range(2))
        fill_intervals(self._plan, self.a, self.b, lower, upper, count_lower, count_upper)
        return [self.p, lower, upper, count_lower, count_upper]

    def finish(
        self, schema: pa.Schema, leading: list[pa.Array], labels: pa.Array, wide: bool
    ) -> pa.RecordBatch:
        rows = len(self.seq)
        columns = leading + [to_arrow(array) for array in (self.seq, self.n, self.dispersion)]
        cells = [to_arrow(array) for array in self.cells()]
        if wide:
            columns += [cell.slice(i * rows, rows) for i in range(len(labels)) for cell in cells]
        else:
            row, outcome = map(to_arrow, np.divmod(np.arange(len(self.p)), len(labels)))
            columns = [*(column.take(row) for column in columns), labels.take(outcome), *cells]
        return pa.RecordBatch.from_arrays(columns, schema=schema)
