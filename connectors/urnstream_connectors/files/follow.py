"""The source for one growing file, and for those that take over its name."""

import logging
import os
import time
from dataclasses import replace

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Lag, Position, SourceRequest
from urnstream_connectors.files.bookmark import Bookmark, Next
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.rotation import version
from urnstream_connectors.files.streams import GZIP, WAIT_SECONDS, ZSTD, reading
from urnstream_connectors.files.tail import Overwritten, Tail
from urnstream_connectors.files.text_reader import TextReader, idle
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
        self._reader: TextReader | None = None
        self._key: str | None = None
        self._quiet: tuple[int, float] | None = None
        self._unproven = False
        with reading(file.name):
            magic = b""
            if os.path.exists(file.path):
                with open(file.path, "rb") as raw:
                    magic = raw.read(4)
        named = file.format == "parquet" or file.path.endswith((".gz", ".zst"))
        if named or magic.startswith((b"PAR1", GZIP, *ZSTD)):
            raise UrnstreamError(
                f"cannot follow {file.name}: only plain CSV and JSON Lines grow a line at a time; "
                "use `urnstream replay` for Parquet and archives"
            )

    def open(self, position: Position | None) -> None:
        self.close()
        with reading(self._file.name):
            if not any(entry["path"] == self._file.path for entry in (position or {}).values()):
                os.stat(self._file.path)  # later on, it may be missing for a moment
            self._bookmark = Bookmark(self._file, self._request.written, position)
            self._begin(self._next())

    def read(self, limit: int) -> Batch | None:
        with reading(self._file.name):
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
            elif self._unproven and self._overtaken():
                self._drop_reader()
            elif len(batch.records):
                self._unproven = False
                return replace(batch, origin=self._file.name, progress=None)
            else:
                self._watch_for_rotation()
        return idle(self._columns)

    def position(self, unread: int = 0) -> Position:
        entry = self._reader.entry(unread) if self._reader else None
        saved = self._bookmark.position
        if not (entry and self._reader and self._tail):
            return saved
        known = self._key if self._key in self._bookmark.mark["keys"] else None
        if known and saved[known]["bytes"] == entry["bytes"] and self._bookmark.mark["inode"]:
            return saved
        header, status = self._reader.header, self._tail.status
        return self._bookmark.with_entry(
            self._key,
            entry,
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
        self._drop_reader()
        if self._finished:
            self._finished.close()
        self._finished = None

    def _next(self) -> Next:
        finished = self._finished.status.st_ino if self._finished else 0
        # A rotation takes several steps, and between them a file can seem to be missing.
        try:
            if not (found := self._bookmark.next(finished)).gap:
                return found
        except UrnstreamError:
            pass
        time.sleep(2 * WAIT_SECONDS)
        return self._bookmark.next(finished)

    def _begin(self, found: Next) -> None:
        if found.gap and not self._request.accept_gaps:
            raise UrnstreamError(f"{found.gap}; put the file back, or give --accept-gaps to go on")
        if found.gap:
            log.warning("Going on, although %s.", found.gap)
            self._bookmark.note(done=True)
        if found.version is None:
            return
        file = found.version.file
        try:
            self._tail = Tail(file)
        except FileNotFoundError:
            return
        if self._tail.status.st_ino != found.version.inode:
            return self._drop_reader()
        # After a rotation, few writers repeat the header.
        header = self._bookmark.mark["header"]
        inherited = Header(header[0], header[1], 0) if header else None
        self._reader = TextReader(file, self._columns, self._tail, inherited)
        self._reader.open(self._bookmark.position[found.key] if found.key else None)
        self._key, self._quiet = found.key, None
        self._unproven = file.path == self._file.path and not found.key

    def _overtaken(self) -> bool:
        """Whether the file was filled, copied and emptied before a record of it was read."""
        if not self._bookmark.news(self._bookmark.others()):
            return False
        assert self._tail
        found = self._next().version
        return bool(found and found.inode != self._tail.status.st_ino)

    def _watch_for_rotation(self) -> None:
        tail, live = self._tail, version(self._file)
        assert tail
        if self._finished and self._finished.grown():
            log.warning(
                "Lines were added to a rotated %s after its writer had moved on. They are not "
                "counted until that file is replayed into this state.",
                self._file.name,
            )
        if live and live.inode == tail.status.st_ino:
            self._quiet = None
        elif self._quiet is None or self._quiet[0] != tail.bytes_read:
            self._quiet = tail.bytes_read, time.monotonic()
        elif time.monotonic() - self._quiet[1] >= QUIET_SECONDS:
            # Until a later file has content, the writer may still have this one open.
            later = self._bookmark.news(self._bookmark.others())
            inode = tail.status.st_ino
            tail.ending = any(v and v.file.size and v.inode != inode for v in (live, *later))

    def _leave(self, *, finished: bool) -> None:
        tail, self._bookmark.position = self._tail, self.position()
        assert tail
        if finished:
            since = max(self._bookmark.mark["since"], tail.status.st_mtime_ns)
            self._bookmark.note(done=True, since=since)
            self._tail, self._finished = self._finished, tail
            self._drop_reader()
        elif self._bookmark.mark["done"]:
            self._drop_reader()
        else:
            self.close()  # the file that was finished earlier is no longer the one to go on from

    def _drop_reader(self) -> None:
        if self._reader:
            self._reader.close()
        if self._tail:
            self._tail.close()
        self._reader = self._tail = None
