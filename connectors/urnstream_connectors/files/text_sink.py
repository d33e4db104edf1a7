"""CSV and JSON Lines output."""

import logging
import os
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from urnstream.base.durable import sync
from urnstream.base.errors import UrnstreamError
from urnstream.base.threads import in_parallel
from urnstream.checkpoints.kinds import kind_of_table
from urnstream.checkpoints.ownership import claim, require_replaceable
from urnstream.contract import Position, Prepared, SinkRequest
from urnstream_connectors.files.sink_checks import altered, columns_digest, resumable, taken_away
from urnstream_connectors.files.standard_output import standard_output
from urnstream_connectors.formats import text_rows

_CHECKED_BYTES = 1024


def _write(rows: pa.Table, file: BinaryIO, form: str, codec: str | None, header: bool) -> None:
    if form == "jsonl":
        blocks = text_rows.jsonl(rows, terminal=file.isatty())
    else:
        separator = "\t" if form == "tsv" else ","
        blocks = text_rows.csv(rows, header=header, separator=separator, terminal=file.isatty())
    if codec:
        # Each block is a whole member of the archive, so that the file can be cut back to any.
        # An archive with no rows still needs one.
        blocks = (partial(_compressed, block, codec) for block in [*blocks] or [bytes])
    file.writelines(in_parallel(blocks))
    file.flush()


def _compressed(block: text_rows.Block, codec: str) -> memoryview:
    return memoryview(pa.Codec(codec, compression_level=1).compress(block()))


class TextStream:
    """Standard output or a pipe. Rows cannot be taken back, so a crash may repeat some."""

    name = "stream"

    def __init__(self, request: SinkRequest, form: str, codec: str | None) -> None:
        self._target = request.target
        self._write = partial(_write, form=form, codec=codec)
        self._file: BinaryIO | None = None
        self._header = True

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        path = Path(self._target)
        self._file = standard_output() if self._target == "-" else path.open("wb")

    def write(self, rows: pa.Table) -> None:
        assert self._file
        self._write(rows, self._file, header=self._header)
        self._header = False

    def prepare(self, *, last: bool = False) -> Prepared:
        return Prepared({})

    def close(self) -> None:
        if self._file and self._target != "-":
            self._file.close()


class TextFile:
    """A file that is cut back to its committed length when it is opened again."""

    def __init__(self, name: str, request: SinkRequest, form: str, codec: str | None) -> None:
        self.name = name
        self._request, self._form, self._codec = request, form, codec
        self._path = Path(request.target)
        self._file: BinaryIO | None = None
        self._cut_size = 0
        self._removed_earlier = False
        if self._path.is_dir():
            raise UrnstreamError(f"{self._path} is a folder. Give the name of a file.")

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._schema, self._columns = schema, columns_digest(schema, self._form)
        if position := self._resumable(position):
            self._file = self._path.open("r+b")
            if self._position(position["size"]) != position or self._has_hole():
                raise altered(self._path)
            claim(self._path, self._request.state)
            self._file.truncate(position["size"])
            self._cut_size = self._file.seek(position["size"])

    def write(self, rows: pa.Table) -> None:
        if self._file:
            self._require_in_place()
            _write(rows, self._file, self._form, self._codec, header=False)
            return
        self._file = self._create()
        try:
            _write(rows, self._file, self._form, self._codec, header=True)
        except OSError:
            self._path.resolve().unlink()  # a restart could not tell half a first line as ours
            raise

    def prepare(self, *, last: bool = False) -> Prepared:
        if self._file is None and self._request.only_if_used:
            self._remove_earlier()
            return Prepared({"size": 0})
        if self._file is None:
            self.write(self._schema.empty_table())
        assert self._file
        self._require_in_place()
        if self._has_hole():
            raise taken_away(self._request)
        descriptor, self._cut_size = self._file.fileno(), self._file.tell()

        def make_durable() -> None:
            if self._request.state:
                os.fsync(descriptor)
                sync(self._path.parent)

        return Prepared(self._position(self._cut_size), make_durable)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _require_in_place(self) -> None:
        """Rows that went to a deleted or emptied file must not be committed."""
        assert self._file
        status = os.fstat(self._file.fileno())
        if not status.st_nlink or status.st_size != self._file.tell():
            raise taken_away(self._request)
        # Without a state, nothing will look for the file under its name again.
        if self._request.state:
            with suppress(FileNotFoundError):
                if os.path.samestat(status, self._path.stat()):
                    return
            self._file.truncate(self._cut_size)  # the next run writes the later rows
            raise taken_away(self._request)

    def _has_hole(self) -> bool:
        """A write to a file that has just been emptied leaves zeros before it."""
        assert self._file
        return os.pread(self._file.fileno(), 1, 0) == b"\0"

    def _resumable(self, position: Position | None) -> Position | None:
        return resumable(self._request, position, self._schema, self._columns)

    def _create(self) -> BinaryIO:
        # Checked again, since a live run's first reject may come days after it began.
        require_replaceable(self._path, kind_of_table(self._schema.names), self._request.state)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        claim(self._path, self._request.state)
        return self._path.open("w+b")

    def _remove_earlier(self) -> None:
        """Once, so that an earlier run's rejects are not taken for this one's."""
        if not self._removed_earlier and self._path.exists():
            self._path.unlink()
            logging.getLogger("urnstream").info("Removed an earlier run's %s.", self._path)
        self._removed_earlier = True

    def _position(self, size: int) -> Position:
        assert self._file
        length = min(size, _CHECKED_BYTES)
        ending = zlib.crc32(os.pread(self._file.fileno(), length, size - length))
        return {"size": size, "ending": ending, "columns": self._columns}
