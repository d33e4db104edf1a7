"""The file source: reads its inputs one after another, each from where an earlier run stopped."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import IO

from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import is_object
from urnstream.contract import Batch, Position, Source, SourceRequest
from urnstream_connectors.files.bookmarks import Bookmarks
from urnstream_connectors.files.bounded import Bounded
from urnstream_connectors.files.bounded import tally as tally
from urnstream_connectors.files.fingerprint import records_of, same_file
from urnstream_connectors.files.follow import Follower
from urnstream_connectors.files.fragments import with_notes
from urnstream_connectors.files.identity import place, stamp
from urnstream_connectors.files.inputs import Input, find_inputs, followed_input
from urnstream_connectors.files.ledger import FOLLOWED, Ledger, Reader, Start
from urnstream_connectors.files.moving import relocated
from urnstream_connectors.files.rotation import oldest_first
from urnstream_connectors.files.streams import Blocks, Stream, reading
from urnstream_connectors.files.text_reader import TextReader, idle
from urnstream_connectors.formats.json_workers import Workers
from urnstream_connectors.objects.downloads import Downloads


def create(request: SourceRequest) -> Source:
    file = followed_input(request) if request.follow else None
    source: Source = Follower(file, request) if file else FileSource(request)
    return source if request.until is None else Bounded(source, request.until, follows=bool(file))


def overlaps(a: Position, b: Position) -> bool:
    """Whether two positions have read some of the same file.

    Keys cannot tell: a file's key is chosen when little of it may have been written.
    """
    ours, theirs = ([e for key, e in p.items() if not key.startswith(FOLLOWED)] for p in (a, b))
    return any(same_file(one, other) for one in ours for other in theirs)


def _declared_new(request: SourceRequest) -> set[str]:
    """The files or patterns that the user says are new, however like a counted one they look."""
    if unknown := sorted(request.options.keys() - {"new"}):
        raise UrnstreamError(f"unknown setting file.{unknown[0]}; the only one is file.new")
    names = request.options.get("new", [])
    names = names.split(",") if isinstance(names, str) else names
    return {name if is_object(name) else os.path.abspath(name) for name in names}


def _in_order(files: list[Input], targets: Sequence[str]) -> list[Input]:
    """A rotated log is read oldest first, unless its files were named in an order of their own."""
    # A shell's `logs/*` names them alphabetically, which is nobody's choice.
    given = set(targets)
    named = [file.name for file in files if file.name in given]
    if named != sorted(named):
        return files
    return oldest_first(files, lambda file: TextReader(file, ()).sample)


class FileSource:
    name = "file"
    with_notes = staticmethod(with_notes)

    def __init__(self, request: SourceRequest) -> None:
        self._downloads, self._workers = Downloads(), Workers()
        self._inputs = _in_order(find_inputs(request, self._downloads), request.targets)
        self._columns = list(dict.fromkeys(request.columns))
        self._reread = request.reread
        self._copies: dict[Input, Input] = {}
        self._spool: tuple[Blocks, IO[bytes]] | None = None
        self._declared_new = _declared_new(request)
        self._new_ledger = Ledger if request.positions == "saved" else Bookmarks
        self._ledger = self._new_ledger(None, self._reader_for)
        self._start, self._place = Start(), Position()
        self._resumed = False
        self._met: set[Input] = set()
        self._looking_ahead = False
        self.already_counted = 0
        self._pending: deque[Input] = deque()
        self._reader: Reader | None = None
        self._stamp: str | None = None
        self._counted = self._bytes_done = self._bytes_total = 0

    def open(self, position: Position | None) -> None:
        self.close()
        self._ledger = self._new_ledger(relocated(position, self._inputs), self._reader_for)
        # A resumed run goes back to the very start only to look at the dates.
        self._looking_ahead = self._resumed and position is None
        self._resumed |= bool(position)
        self._pending.clear()
        for file in self._inputs:
            if (records := self._ledger.unchanged(file)) is None:
                self._pending.append(file)
            else:
                self._pass_over(file, records)
        self._downloads.expect([file.remote for file in self._pending if file.remote])
        self._bytes_done, self._bytes_total = 0, sum(file.size or 0 for file in self._pending)

    def read(self, limit: int) -> Batch | None:
        while self._pending:
            file = self._pending[0]
            if self._reader is None:
                if file.size is None and (self._reread or file.format == "parquet"):
                    if not self._spooled(file):
                        return idle(self._columns)
                    index = self._inputs.index(file)
                    file = self._pending[0] = self._inputs[index] = self._copies[file]
                    self._bytes_total += file.size or 0
                self._reader = self._begin(file)
            if batch := self._reader.read(limit):
                if batch.progress is None or file.size is None or not self._bytes_total:
                    return batch
                done = self._bytes_done + min(batch.progress, 1) * file.size
                return replace(batch, progress=done / self._bytes_total)
            if found := self._with_current(0, stamp=self._stamp):
                self._ledger.finish(*found, self._reader)
            self._reader.close()
            self._reader = None
            self._bytes_done += self._pending.popleft().size or 0
        return None

    def position(self, unread: int = 0) -> Position:
        found = self._with_current(unread)
        return found[1] if found else self._ledger.position

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None
        self._downloads.clear()
        self._workers.close()

    def _begin(self, file: Input) -> Reader:
        # Taken before reading, so that a change meanwhile shows.
        self._stamp, self._place = stamp(file), place(file)
        reader = self._reader_for(file)
        if file.size is None:
            self._start = Start()
        elif self._looking_ahead or self._is_declared_new(file):
            self._start = self._ledger.find(reader)
        else:
            self._start = self._ledger.find_or_refuse(reader, self._pending)
        self._counted = reader.open(self._start.entry)
        self._pass_over(file, self._counted)
        return reader

    def _is_declared_new(self, file: Input) -> bool:
        names = self._declared_new
        return file.path in names or any(fnmatchcase(file.path, name) for name in names)

    def _pass_over(self, file: Input, records: int) -> None:
        """Only the first time that a file is met, since later passes skip this run's records."""
        if file not in self._met and not self._looking_ahead:
            self._met.add(file)
            self.already_counted += records

    def _with_current(self, unread: int, **details: object) -> tuple[str, Position] | None:
        """The key and the position with the file that is being read, if it needs an entry."""
        # A live pipe cannot be read again, so it has none.
        if self._reader is None or self._reader.file.size is None:
            return None
        entry, key = self._reader.entry(unread), self._start.key
        if entry is None or (key is None and records_of(entry) == self._counted):
            return None
        return self._ledger.with_entry(key, entry | self._place | details)

    def _reader_for(self, file: Input) -> Reader:
        if file.size is None or file.format in ("csv", "jsonl"):
            return TextReader(file, self._columns, workers=self._workers)
        with reading(file.name), file.open() as raw:
            plain = raw.read(4) == b"PAR1"
        if not plain and file.format is None:
            return TextReader(file, self._columns, workers=self._workers)
        # Imported here because most runs on text never need Arrow's Parquet library.
        from urnstream_connectors.files.parquet_reader import ParquetReader

        while not plain and not self._spooled(file):
            pass
        return ParquetReader(file, self._columns, file if plain else self._copies[file])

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
        self._copies[file] = replace(
            file, path=spool.name, size=spool.tell(), is_copy=True, remote=None
        )
        self._spool = None
        return True
