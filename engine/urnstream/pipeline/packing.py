"""Admitted events as an Arrow table, so that they can wait on disk or go to another process."""

from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import contiguous, to_arrow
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
            flat = to_arrow(values.ravel())
            columns[name] = (
                flat
                if values.ndim == 1
                else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])
            )
    if state.model.markets:  # whose label numbers hold for only one state, until its next sweep
        columns["outcome"] = state.label_texts().take(columns["outcome"])
    return pa.table(columns | {f"kept.{i}": column for i, column in enumerate(events.kept)})


def unpack(table: pa.Table, state: KeyTable) -> Events:
    columns = {name: contiguous(table[name]) for name in table.column_names}
    keys, kept = columns.pop("key"), [columns.pop(n) for n in [*columns] if n.startswith("kept.")]
    if state.model.markets:
        columns["outcome"], refusals = state.admit(keys, columns["outcome"])
        for reason in refusals.values():
            raise UrnstreamError(f"An event that was accepted can no longer be counted. {reason}")
    arrays = {
        name: np.array(column.flatten()).reshape(len(table), -1)
        if isinstance(column, pa.FixedSizeListArray)
        else np.array(column)
        for name, column in columns.items()
    }
    numbers = {n.removeprefix("numbers."): v for n, v in arrays.items() if n.startswith("numbers.")}
    given: dict[str, Any] = {
        field: arrays[name] for name, field in _ARRAYS.items() if name in arrays
    }
    empty: dict[str, Any] = {"weights": np.empty(0), "times": np.empty(0, np.int64)}
    return Events(keys, **(empty | given), kept=kept, numbers=numbers)
