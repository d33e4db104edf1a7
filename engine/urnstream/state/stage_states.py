"""What stages remember between records. It is kept by name, and checkpointed with the counts."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int64s, grown, offsets_of, to_arrow, values_of
from urnstream.kernels.counting.runs import gather
from urnstream.kernels.pricing.lists import LENGTH, START

PINNED = "pinned"
"""A key state of one number. While that is not 0, expiry leaves the key's stage state alone."""


class KeyLists:
    """A list of numbers for each key, in one arena. `kernels/pricing/lists.py` works on it."""

    def __init__(self, keys: int) -> None:
        self.places: Int64s = np.zeros((keys, 3), np.int64)
        self.arena, self.top = np.zeros(64), np.zeros(1, np.int64)

    def _grow(self, extra: int) -> None:
        self.arena = grown(self.arena, max(len(self.arena) + 1, self.top[0] + extra))

    def run(self, kernel: Callable[..., int], rows: int, *arguments: Any) -> None:
        """Call a kernel with the lists, the arguments and a first row, until it has done all."""
        done = 0
        while (done := kernel((self.places, self.arena, self.top), *arguments, done)) < rows:
            self._grow(0)

    def take(self, slots: NDArray[Any]) -> pa.Array:
        places = self.places[slots]
        offsets = offsets_of(places[:, LENGTH])
        gather(self.arena, places[:, START].copy(), offsets, flat := np.empty(offsets[-1]))
        return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), to_arrow(flat))

    def put(self, slots: NDArray[Any], lists: pa.Array) -> None:
        lengths, flat = np.asarray(pc.list_value_length(lists), np.int64), lists.flatten()
        if self.top[0] + len(flat) > len(self.arena):
            self._grow(len(flat))
        offsets = self.top[0] + offsets_of(lengths)
        self.arena[offsets[0] : offsets[-1]], self.top[0] = values_of(flat, np.float64), offsets[-1]
        self.places[slots] = np.column_stack([offsets[:-1], lengths, lengths])


class StageStates:
    """Everything starts as zeros or empty, and does so again if its width changes."""

    def __init__(self) -> None:
        self._rows: dict[str, Floats] = {}
        self._lists: dict[str, KeyLists] = {}
        self.shared: dict[str, Floats] = {}
        self._room = 0

    def reserve(self, keys: int) -> None:
        for name, rows in self._rows.items():
            self._rows[name] = grown(rows, keys)
        for lists in self._lists.values():
            lists.places = grown(lists.places, keys)
        self._room = max(self._room, keys)

    def of_keys(self, name: str, width: int) -> Floats:
        """A row at each slot."""
        if name not in self._rows or self._rows[name].shape[1] != width:
            self._rows[name] = np.zeros((self._room, width))
        return self._rows[name]

    def lists(self, name: str) -> KeyLists:
        if name not in self._lists:
            self._lists[name] = KeyLists(self._room)
        return self._lists[name]

    def of_stream(self, name: str, width: int) -> Floats:
        """One row for all keys."""
        if len(self.shared.get(name, ())) != width:
            self.shared[name] = np.zeros(width)
        return self.shared[name]

    def field(self, name: str, place: int) -> Floats:
        """One number of each key's row, without making a state that is not there."""
        rows = self._rows.get(name)
        return np.zeros(self._room) if rows is None else rows[: self._room, place]

    def has_lists(self, slots: NDArray[Any]) -> bool:
        return any(lists.places[slots, LENGTH].any() for lists in self._lists.values())

    def names(self) -> tuple[str, ...]:
        """Those of the checkpoint's columns."""
        return (*(f"stage_{name}" for name in self._rows), *(f"list_{n}" for n in self._lists))

    def column(self, name: str, slots: NDArray[Any]) -> pa.Array:
        kind, _, own = name.partition("_")
        if kind == "list":
            return self._lists[own].take(slots)
        rows = self._rows[own][slots]
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * np.int32(rows.shape[1])
        return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(rows.ravel()))

    def put(self, name: str, slots: NDArray[Any], column: pa.Array) -> None:
        """Take in a column of a checkpoint, if it is one of ours."""
        kind, _, own = name.partition("_")
        if kind == "list":
            self.lists(own).put(slots, column)
        elif kind == "stage" and len(column):
            rows = np.asarray(column.flatten()).reshape(len(column), -1)
            self.of_keys(own, rows.shape[1])[slots] = rows

    def copied(self, slots: NDArray[Any]) -> Self:
        """With slots[i] at slot i. Slot −1 is a key that nothing is known of."""
        copy, known = type(self)(), np.flatnonzero(slots >= 0)
        copy.reserve(len(slots))
        copy.shared = {name: row.copy() for name, row in self.shared.items()}
        for name, rows in self._rows.items():
            copy.of_keys(name, rows.shape[1])[known] = rows[slots[known]]
        for name, lists in self._lists.items():
            copy.lists(name).put(known, lists.take(slots[known]))
        return copy
