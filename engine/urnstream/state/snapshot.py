"""Records as they stood at one moment, copied out while the stream goes on."""

import threading
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.state import pool, record_rows
from urnstream.state.records import Records, Slots


class Snapshot:
    """Copy on write: a wanted record that is about to change is copied first.

    The rest are copied by the thread that reads `blocks`, so the stream never waits for them all.
    """

    def __init__(self, records: Records, wanted: NDArray[np.bool_]) -> None:
        self._records, self._wanted = records, wanted
        self._moment = record_rows.Moment.of(records)
        self._copies = [self._take(np.arange(0))]
        self._contexts: Iterable[pa.RecordBatch] = ()
        if records.pool and records.pool.contexts:  # any event may change any row, so copy them now
            rows = records.context_changes.take(records.pool, wanted)
            self._contexts = pool.blocks(rows, self._copies[0].schema)
        self._lock = threading.Lock()
        records.before_write = self._copy

    def blocks(self) -> Iterator[pa.RecordBatch]:
        with self._lock:  # NumPy gives junk indices if the stream clears a flag meanwhile
            slots = np.flatnonzero(self._wanted)
        step = record_rows.rows_per_block(self._records)
        for start in range(0, max(len(slots), 1), step):
            for piece in np.array_split(slots[start : start + step], 8):  # brief holds of the lock
                self._copy(piece)
            with self._lock:
                copies, self._copies = self._copies, []
            if copies:
                yield pa.concat_batches(copies)
        self._records.before_write = None
        yield from self._contexts

    def _copy(self, slots: Slots) -> None:
        with self._lock:
            slots = slots[slots < len(self._wanted)]
            if len(slots := np.sort(slots[self._wanted[slots]])):
                slots = slots[np.r_[True, slots[1:] != slots[:-1]]]  # `np.unique` is far slower
                self._wanted[slots] = False
                self._copies.append(self._take(slots))

    def _take(self, slots: Slots) -> pa.RecordBatch:
        return record_rows.take(self._records, slots, self._moment)
