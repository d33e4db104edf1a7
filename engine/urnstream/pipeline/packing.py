"""Admitted events as an Arrow table, so that they can wait on disk or go to another process."""

from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, Int32s, contiguous, to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.events.fields import Events
from urnstream.state.key_table import KeyTable

_ARRAYS = {"outcome": "outcomes", "weight": "weights", "time": "times", "kind": "kinds"}


def pack(events: Events, state: KeyTable) -> pa.Table:
    arrays = {name: getattr(events, field) for name, field in _ARRAYS.items()}
    arrays |= {f"numbers.{name}": values for name, values in events.numbers.items()}
    columns = {"key": events.keys.cast(TEXT)}
    for name, values in arrays.items():
        if len(values) == len(events):
            columns[name] = to_arrow(values.ravel())
            if values.ndim > 1:  # whose width may differ from batch to batch
                offsets = to_arrow(np.arange(len(values) + 1) * values.shape[1])
                columns[name] = pa.LargeListArray.from_arrays(offsets, columns[name])
    if state.model.markets:  # whose label numbers hold for only one state, until its next sweep
        numbers = pa.array(events.outcomes, mask=events.outcomes < 0)
        columns["outcome"] = state.label_texts().take(numbers)
    return pa.table(columns | {f"kept.{i}": column for i, column in enumerate(events.kept)})


def unpack(table: pa.Table, state: KeyTable) -> Events:
    columns = {name: contiguous(table[name]) for name in table.column_names}
    keys, kept = columns.pop("key"), [columns.pop(n) for n in [*columns] if n.startswith("kept.")]
    if state.model.markets:
        columns["outcome"] = _admitted_again(state, keys, columns["outcome"])
    arrays = {
        name: _matrix(column) if isinstance(column, pa.LargeListArray) else np.array(column)
        for name, column in columns.items()
    }
    numbers = {n.removeprefix("numbers."): v for n, v in arrays.items() if n.startswith("numbers.")}
    given: dict[str, Any] = {
        field: arrays[name] for name, field in _ARRAYS.items() if name in arrays
    }
    empty: dict[str, Any] = {"weights": np.empty(0), "times": np.empty(0, np.int64)}
    return Events(keys, **(empty | given), kept=kept, numbers=numbers)


def _admitted_again(state: KeyTable, keys: pa.Array, labels: pa.Array) -> Int32s:
    numbers, given = np.full(len(keys), -1, np.int32), labels.is_valid()
    numbers[np.array(given)], refusals = state.admit(keys.filter(given), labels.filter(given))
    if refusals:
        reason = next(iter(refusals.values()))
        raise UrnstreamError(f"An event that was accepted can no longer be counted. {reason}")
    return numbers


def _matrix(lists: pa.LargeListArray) -> Floats:
    """Short rows end in NaN."""
    sizes = np.diff(lists.offsets)
    filled = np.arange(sizes.max(initial=1)) < sizes[:, None]
    matrix = np.full(filled.shape, np.nan)
    matrix[filled] = lists.flatten()
    return matrix
