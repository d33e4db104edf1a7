"""The file source: reads its inputs one after another, each from where an earlier run stopped."""

import tempfile
import weakref
from collections import deque
from dataclasses import replace
from typing import IO

from urnstream.contract import Batch, Position, Source, SourceRequest
from urnstream_connectors.files.follow import Follower
from urnstream_connectors.files.inputs import Input, find_inputs, followed_input
from urnstream_connectors.files.ledger import BOOKMARK, Ledger, Reader, stamp
from urnstream_connectors.files.streams import Blocks, Stream, reading
from urnstream_connectors.files.text_reader import TextReader, idle
from urnstream_connectors.files.trail import same_file


def create(request: SourceRequest) -> Source:
    if request.follow and (file := followed_input(request)):
        return Follower(file, request)
    return FileSource(request)


def overlaps(a: Position, b: Position) -> bool:
    """Whether two positions have read some of the same file.

    Keys cannot tell: a file's key is chosen when little of it may have been written.
    """
    ours, theirs = ([e for key, e in p.items() if not key.startswith(BOOKMARK)] for p in (a, b))
    return any(same_file(one, other) for one in ours for other in theirs)


class FileSource:
    name = "file"

    def __init__(self, request: SourceRequest) -> None:
        self._inputs = find_inputs(request)
        self._columns = list(dict.fromkeys(request.columns))
        self._reread = request.reread
        self._copies: dict[Input, Input] = {}
        self._spool: tuple[Blocks, IO[bytes]] | None = None
        self._ledger = Ledger(None)
        self._pending: deque[Input] = deque()
        self._reader: Reader | None = None
        self._stamp: str | None = None
        self._bytes_done = self._bytes_total = 0

    def open(self, position: Position | None) -> None:
        self.close()
        self._ledger = Ledger(position)
        self._pending = deque(self._ledger.recognise(self._inputs, self._reader_for))
        self._bytes_done, self._bytes_total = 0, sum(file.size or 0 for file in self._pending)

    def read(self, limit: int) -> Batch | None:
        while self._pending:
            file = self._pending[0]
            if self._reader is None:
                if file.size is None and (self._reread or file.format == "parquet"):
                    if not self._spooled(file):
                        return idle(self._columns)
                    place = self._inputs.index(file)
                    file = self._pending[0] = self._inputs[place] = self._copies[file]
                    self._bytes_total += file.size or 0
                self._stamp = stamp(file)  # before reading, so that a change meanwhile shows
                self._reader = self._reader_for(file)
                self._reader.open(self._ledger.entry(file))
            if batch := self._reader.read(limit):
                if batch.progress is None or file.size is None or not self._bytes_total:
                    return batch
                done = self._bytes_done + min(batch.progress, 1) * file.size
                return replace(batch, progress=done / self._bytes_total)
            if file.size is not None and (entry := self._reader.entry(0)):
                self._ledger.finish(file, entry, self._stamp)
            self._reader.close()
            self._reader = None
            self._bytes_done += self._pending.popleft().size or 0
        return None

    def position(self, unread: int = 0) -> Position:
        # A live pipe cannot be read again, so it has no entry.
        if self._reader is None or self._pending[0].size is None:
            return self._ledger.position()
        return self._ledger.position(self._pending[0], self._reader.entry(unread))

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _reader_for(self, file: Input) -> Reader:
        if file.size is None or file.format in ("csv", "jsonl"):
            return TextReader(file, self._columns)
        with reading(file.name), open(file.path, "rb") as raw:
            plain = raw.read(4) == b"PAR1"
        if not plain and file.format is None:
            return TextReader(file, self._columns)
        # Imported here because most runs on text never need Arrow's Parquet library.
        from urnstream_connectors.files.parquet_reader import ParquetReader

        while not plain and not self._spooled(file):
            pass
        return ParquetReader(file, self._columns, (file if plain else self._copies[file]).path)

    def _spooled(self, file: Input) -> bool:
        """Copies one more block to a temporary file, which lasts as long as the source does."""
        if file in self._copies:
            return True
        with reading(file.name):
            if self._spool is None:
                copy = tempfile.NamedTemporaryFile(prefix="urnstream-")  # noqa: SIM115
                weakref.finalize(self, copy.close)
                self._spool = Stream(file).raw(), copy
            blocks, spool = self._spool
            if (block := next(blocks, None)) is not None:
                spool.write(block)
                return False
            spool.flush()
        self._copies[file] = replace(file, path=spool.name, size=spool.tell(), is_copy=True)
        self._spool = None
        return True
