"""Reading a source, with a memory that spares a second pass most of its parsing."""

from collections import deque
from dataclasses import replace

from urnstream.contract import Batch, Position, Source

MEMORY_BYTES = 256 << 20
_LEAST_ROW_BYTES, _LEAST_BATCH_BYTES = 32, 256 << 10


class BatchCache:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._kept: deque[tuple[Batch, Position]] = deque()
        self._opened = self._keeping = self._all_kept = False
        self._room = 0
        self._before: Position = {}
        self._after: Position = {}
        self.recalled = False
        """Whether reading is still within what was kept. Those batches cannot locate records."""
        self.resumed = False
        """Whether the first reading began at a saved position."""

    def open(self, position: Position | None, *, keep: bool = False) -> None:
        """With `keep`, the first batches of this pass are kept for `start_again`."""
        self._go_to(position)
        self._kept.clear()
        self._keeping, self._room = keep, MEMORY_BYTES
        self.recalled = self._all_kept = False

    def start_again(self, start: Position) -> None:
        """After a pass to the end, go back to where it began."""
        self._all_kept, self._keeping = self._keeping, False
        self._after, self.recalled = start, True
        if not self._all_kept:
            self._go_to(self._kept[-1][1] if self._kept else start)

    def read(self, limit: int) -> Batch | None:
        if self.recalled and self._kept:
            self._before, (kept, self._after) = self._after, self._kept.popleft()
            if len(kept.records) <= limit:
                return kept
            self.open(self._before)
        if self._all_kept:
            return None
        self.recalled = False
        if (batch := self._source.read(limit)) and self._keeping:
            self._keep(batch)
        return batch

    def position(self, unread: int = 0) -> Position:
        """As a source's. A recalled batch is either read or wholly unread."""
        if self.recalled:
            return self._before if unread else self._after
        return self._source.position(unread)

    def _go_to(self, position: Position | None) -> None:
        if self._opened:
            self._source.close()
        else:
            self.resumed = bool(position)
        self._opened = True
        self._source.open(position)

    def _keep(self, batch: Batch) -> None:
        records = batch.records
        self._room -= max(records.nbytes, _LEAST_ROW_BYTES * len(records), _LEAST_BATCH_BYTES)
        self._keeping = self._room >= 0 and not batch.unreadable
        if self._keeping:
            bare = replace(batch, locate=lambda _: [], found=tuple)
            self._kept.append((bare, self._source.position()))
