"""Reading a source, with a memory that spares a second pass most of its parsing."""

from collections import deque
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from urnstream.contract import Batch, Position, Source

MEMORY_BYTES = 512 << 20
_LEAST_ROW_BYTES, _LEAST_BATCH_BYTES, _PLACE_BYTES = 32, 256 << 10, 300


class BatchCache:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._kept: deque[tuple[Batch, Position, Container[int]]] = deque()
        self._opened = self._keeping = self._all_kept = False
        self._room = 0
        self._located: Container[int] = ()
        self._before: Position = {}
        self._after: Position = {}
        self.recalled = False
        """Whether reading is still within what was kept."""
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
            self._before, (kept, self._after, self._located) = self._after, self._kept.popleft()
            if len(kept.records) <= limit:
                return kept
            self.open(self._before)
        if self._all_kept:
            return None
        self.recalled = False
        return self._source.read(limit)

    def keep(self, batch: Batch, bad_rows: Sequence[int]) -> None:
        """Note the batch that was just read. Of its records' texts, only the bad rows' are kept."""
        if not self._keeping:
            return
        places = dict(zip(bad_rows, batch.locate(bad_rows), strict=True)) if bad_rows else {}
        records = batch.records
        self._room -= max(records.nbytes, _LEAST_ROW_BYTES * len(records), _LEAST_BATCH_BYTES)
        self._room -= sum(_PLACE_BYTES + len(text) for _, text in places.values())
        self._keeping = self._room >= 0
        if self._keeping:
            bare = replace(batch, locate=lambda rows: [places[row] for row in rows], found=tuple)
            self._kept.append((bare, self._source.position(), places))

    def can_locate(self, rows: Iterable[int]) -> bool:
        return not self.recalled or all(row in self._located for row in rows)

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
