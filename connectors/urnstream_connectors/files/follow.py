"""The source for one growing file, and for those that take over its name."""

import logging
import os
import time
from contextlib import suppress
from dataclasses import replace

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Lag, Position, SourceRequest
from urnstream_connectors.files.identity import place
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.moving import relocated
from urnstream_connectors.files.rotation import version
from urnstream_connectors.files.streams import WAIT_SECONDS, Overwritten, reading
from urnstream_connectors.files.succession import Next, Succession
from urnstream_connectors.files.tail import Tail
from urnstream_connectors.files.text_reader import TextReader, idle
from urnstream_connectors.formats.compression import EXTENSION, SIGNATURE_BYTES, is_compressed
from urnstream_connectors.formats.csv_header import Header

log = logging.getLogger("urnstream")

QUIET_SECONDS = 0.5
"""How long a rotated file must stay unchanged before it is left for the next."""


class Follower:
    name = "file"

    def __init__(self, file: Input, request: SourceRequest) -> None:
        self._file, self._request = file, request
        self._columns = list(dict.fromkeys(request.columns))
        self._tail: Tail | None = None
        self._finished: Tail | None = None
        """The last file that was read to its end. Holding it open keeps its inode from reuse."""
        self._reader: TextReader | None = None
        self._key: str | None = None
        self._quiet: tuple[int, float] | None = None
        """The size at which a rotated file has stayed, and since when."""
        self._at_live_start = False
        """No record of the live file has been read, so a truncation would not show."""
        self._place: Position = {}
        self._late: tuple[str, TextReader, Position] | None = None
        self._late_checked = self._last_read = 0.0
        self.already_counted = 0
        with reading(file.name):
            magic = b""
            if os.path.exists(file.path):
                with open(file.path, "rb") as raw:
                    magic = raw.read(SIGNATURE_BYTES)
        named = file.format == "parquet" or EXTENSION.search(file.path)
        if named or magic.startswith(b"PAR1") or is_compressed(magic):
            raise UrnstreamError(
                f"cannot follow {file.name}: only plain CSV and JSON Lines grow a line at a time; "
                "use `urnstream replay` for Parquet and archives"
            )

    def open(self, position: Position | None) -> None:
        self.close()
        with reading(self._file.name):
            entries = relocated(position, [self._file]).values()
            if not any(entry["path"] == self._file.path for entry in entries):
                os.stat(self._file.path)  # later on, it may be missing for a moment
            self._succession = Succession(self._file, self._request.written, position)
            self.already_counted = self._begin(self._next())

    def read(self, limit: int) -> Batch | None:
        with reading(self._file.name):
            if late := self._read_late(limit):
                return late
            if self._may_have_missed_a_truncation():
                self._leave(finished=False)
            if self._reader is None:
                self._begin(self._next())
            if self._reader is None:
                time.sleep(WAIT_SECONDS)
                return idle(self._columns)
            try:
                batch = self._reader.read(limit)
            except Overwritten:
                self._leave(finished=False)
                return idle(self._columns)
            if batch is None:
                self._leave(finished=True)
            elif self._at_live_start and self._overtaken():
                self._drop_reader()
            elif len(batch.records):
                self._at_live_start = False
                return replace(batch, origin=self._file.name, progress=None)
            else:
                self._watch_for_rotation()
        return idle(self._columns)

    def position(self, unread: int = 0) -> Position:
        if self._late is None:
            return self._position(unread)
        key, reader, _ = self._late
        position, entry = self._position(0), reader.entry(unread)
        # Its new size is recorded only at its end, so that a restart before then comes back.
        return position | {key: position[key] | entry} if entry else position

    def _read_late(self, limit: int) -> Batch | None:
        """Lines that were added to a rotated file after it had been left."""
        if self._late is None and time.monotonic() - self._late_checked >= QUIET_SECONDS:
            self._late_checked = time.monotonic()
            current = (self._tail.status.st_ino, self._key) if self._tail else (0, None)
            with suppress(UrnstreamError):  # it is being rotated or compressed: look again later
                found = self._succession.late(int(QUIET_SECONDS * 1e9), *current)
                if found and (old := found.version) and found.start.key:
                    reader = TextReader(old.file, self._columns, None, self._inherited_header())
                    reader.open(found.start.entry)
                    details = {"modified": old.modified_ns, "size": old.file.size}
                    self._late = found.start.key, reader, details
        if self._late is None:
            return None
        key, reader, details = self._late
        if batch := reader.read(limit):
            return replace(batch, origin=self._file.name, progress=None)
        saved = self._succession.position
        self._succession.save(saved | {key: saved[key] | (reader.entry(0) or {}) | details})
        self._late, self._late_checked = None, 0.0
        return None

    def _position(self, unread: int) -> Position:
        entry = self._reader.entry(unread) if self._reader else None
        saved = self._succession.position
        if not (entry and self._reader and self._tail):
            return saved
        known = self._key if self._key in self._succession.cursor["keys"] else None
        if known and saved[known]["bytes"] == entry["bytes"] and self._succession.cursor["inode"]:
            return saved
        header, status = self._reader.header, self._tail.status
        return self._succession.with_entry(
            self._key,
            entry | self._place | {"modified": status.st_mtime_ns, "size": status.st_size},
            inode=status.st_ino,
            since=status.st_mtime_ns,
            header=header and [header.names, header.delimiter],
        )

    def lag(self) -> Lag | None:
        if (tail := self._tail) is None:
            return None
        try:
            live = os.stat(self._file.path)
        except OSError:
            return None
        rotated = 0 if live.st_ino == tail.status.st_ino else tail.status.st_size
        return Lag(max(0, rotated + live.st_size - tail.bytes_read), "bytes")

    def close(self) -> None:
        self._late = None
        self._drop_reader()
        if self._finished:
            self._finished.close()
        self._finished = None

    def _next(self) -> Next:
        finished = self._finished.status.st_ino if self._finished else 0
        # A rotation takes several steps, and between them a file can seem to be missing.
        try:
            if not (found := self._succession.next(finished)).gap:
                return found
        except UrnstreamError:
            pass
        time.sleep(2 * WAIT_SECONDS)
        return self._succession.next(finished)

    def _begin(self, found: Next) -> int:
        """Gives the number of records that were passed over as counted."""
        if found.gap and not self._request.accept_gaps:
            raise UrnstreamError(f"{found.gap}; {found.remedy}")
        if found.gap:
            log.warning("Going on, although %s.", found.gap)
            self._succession.note(done=True)
        if found.version is None:
            return 0
        file = found.version.file
        try:
            self._tail = Tail(file)
        except FileNotFoundError:
            return 0
        self._place = place(file)
        if {self._tail.status.st_ino, self._place.get("inode")} != {found.version.inode}:
            self._drop_reader()
            return 0
        self._reader = TextReader(file, self._columns, self._tail, self._inherited_header())
        self._key, self._quiet, self._last_read = found.start.key, None, time.monotonic()
        self._at_live_start = file.path == self._file.path and not found.start.entry
        return self._reader.open(found.start.entry)

    def _inherited_header(self) -> Header | None:
        """After a rotation, few writers repeat the header."""
        header = self._succession.cursor["header"]
        return Header(header[0], header[1], 0) if header else None

    def _may_have_missed_a_truncation(self) -> bool:
        """A run that was held up cannot see that a file was refilled with the same lines."""
        before, self._last_read = self._last_read, time.monotonic()
        if self._tail is None or self._last_read - before < QUIET_SECONDS:
            return False
        live, status = version(self._file), self._tail.status
        with suppress(UrnstreamError):  # a file beside it is being compressed
            is_live = live is not None and live.inode == status.st_ino
            return is_live and self._succession.may_have_refilled(status.st_mtime_ns)
        return False

    def _overtaken(self) -> bool:
        """Whether the file was filled, copied and emptied before a record of it was read."""
        if not self._succession.unread(self._succession.others()):
            return False
        assert self._tail
        found = self._next().version
        return not found or found.inode != self._tail.status.st_ino

    def _watch_for_rotation(self) -> None:
        tail, live = self._tail, version(self._file)
        assert tail
        if live and live.inode == tail.status.st_ino:
            self._quiet = None
        elif self._quiet is None or self._quiet[0] != tail.bytes_read:
            self._quiet = tail.bytes_read, time.monotonic()
        elif time.monotonic() - self._quiet[1] >= QUIET_SECONDS:
            # Until a later file has content, the writer may still have this one open.
            later = self._succession.unread(self._succession.others())
            inode = tail.status.st_ino
            tail.ending = any(v and v.file.size and v.inode != inode for v in (live, *later))

    def _leave(self, *, finished: bool) -> None:
        tail = self._tail
        self._succession.save(self.position())
        assert tail
        if finished:
            since = max(self._succession.cursor["since"], tail.status.st_mtime_ns)
            self._succession.note(done=True, since=since)
            self._tail, self._finished = self._finished, tail
            self._drop_reader()
        elif self._succession.cursor["done"]:
            self._drop_reader()
        else:
            self.close()  # the file that was finished earlier is no longer the one to go on from

    def _drop_reader(self) -> None:
        if self._reader:
            self._reader.close()
        if self._tail:
            self._tail.close()
        self._reader = self._tail = None
