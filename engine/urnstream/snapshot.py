"""Records as they stood at one moment, copied out while the stream goes on."""

import threading
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from urnstream.records import Block, Records


class Snapshot:
    """Copy on write: a wanted record that is about to change is copied first.

    The rest are copied by the thread that reads `blocks`, so the stream never waits for them all.
    """

    def __init__(self, records: Records, wanted: NDArray[np.bool_]) -> None:
        self._records = records
        self._wanted = wanted
        self._copies: list[Block] = []
        self._lock = threading.Lock()
        records.before_write = self._copy

    def blocks(self) -> Iterator[Block]:
        slots, step = np.flatnonzero(self._wanted), self._records.block_rows
        for start in range(0, len(slots), step):
            for piece in np.array_split(slots[start : start + step], 8):  # brief holds of the lock
                self._copy(piece)
            with self._lock:
                copies, self._copies = self._copies, []
            if copies:
                yield Block.joined(copies)
        self._records.before_write = None

    def _copy(self, slots: NDArray[np.integer]) -> None:
        with self._lock:
            slots = slots[slots < len(self._wanted)]
            if len(slots := np.unique(slots[self._wanted[slots]])):
                self._wanted[slots] = False
                self._copies.append(self._records.take(slots))
