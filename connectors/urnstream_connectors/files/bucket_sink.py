"""Parquet output to a bucket."""

import logging
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.objects import ABSENT, ObjectPath
from urnstream.checkpoints.kinds import kind_of_table
from urnstream.checkpoints.ownership import PART, claim, require_replaceable
from urnstream.contract import Position, Prepared, SinkRequest
from urnstream_connectors.files.parquet_sink import ParquetFolder, Part, WholeFile, parquet_writer


class _Upload(Part):
    """Its draft is a temporary file."""

    def __init__(self, schema: pa.Schema, put: Callable[[IO[bytes]], object]) -> None:
        super().__init__(schema)
        self._put = put

    def finish(self) -> None:
        self._flush().close()
        with self._draft:
            self._put(self._draft)

    def abandon(self) -> None:
        if self.writer:
            with suppress(OSError):  # the draft is dropped, so its footer does not matter
                self.writer.close()
            self._draft.close()

    def _begin(self) -> pq.ParquetWriter:
        self._draft = tempfile.TemporaryFile()  # noqa: SIM115
        writer = parquet_writer(self._draft, self._schema)
        # A version is a hash of the content, and the same rows written again need a new one.
        writer.add_key_value_metadata({"urnstream.upload": uuid.uuid4().hex})
        return writer


class ParquetObject(WholeFile):
    def __init__(self, name: str, request: SinkRequest) -> None:
        self._object = ObjectPath.parse(request.target)
        super().__init__(name, request, self._object)

    def prepare(self, *, last: bool = False) -> Prepared:
        if last and not self._needed and self._version != ABSENT:
            # So that an earlier run's rejects are not taken for this one's.
            require_replaceable(self._object, self._kind)
            self._object.unlink()
            logging.getLogger("urnstream").info("Removed an earlier run's %s.", self._object)
        return super().prepare(last=last)

    def _new_part(self, schema: pa.Schema) -> Part:
        self._kind, found = kind_of_table(schema.names), self._object.info()
        self._version = found.version if found else ABSENT
        return _Upload(schema, lambda file: self._object.put_file(file, self._version))


class ParquetPrefix(ParquetFolder):
    """A folder of parts that a run which has lost its state can no longer change.

    Such a run gets one more write at most, since its next checkpoint fails, and that write goes
    to the open part that the position names. Each write names the version that it replaces, so
    it fails once the new run has written that part. `open` only looks, and the first commit cuts
    back: by then the run has made sure that the state is still its own.
    """

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._prefix = ObjectPath.parse(self._request.target)
        self._versions = {
            int(name[1]): info.version
            for path, info in self._prefix.objects().items()
            if path.parent == self._prefix and (name := PART.fullmatch(path.name))
        }
        self._drop_after: int | None = None
        super().open(schema, position)

    def prepare(self, *, last: bool = False) -> Prepared:
        prepared = super().prepare(last=last)
        first, self._drop_after = self._drop_after, None
        if first is None:
            return prepared
        unchanged = prepared.position["size"] == first and first in self._versions
        kind = kind_of_table(self._schema.names)

        def sync() -> None:
            claim(self._prefix, self._request.state)
            if self._prefix.is_file():
                require_replaceable(self._prefix, kind, self._request.state)
                self._prefix.unlink()
            for later in sorted((row for row in self._versions if row > first), reverse=True):
                self._path_of(later).unlink()
                del self._versions[later]
            if unchanged:  # emptied, since a deletion cannot name a version
                self._replace(first, self._schema.empty_table())
            prepared.sync()

        return replace(prepared, sync=sync)

    def _new_part(self, first_row: int, kind: str = "draft") -> Part:
        def put(file: IO[bytes]) -> None:
            path = self._prefix / self._path_of(first_row).name
            self._versions[first_row] = path.put_file(file, self._versions.get(first_row, ABSENT))

        return _Upload(self._schema, put)

    def _first_rows(self) -> list[int]:
        return sorted(self._versions)

    def _drop_surplus(self, first_row: int, kept: pa.Table | None) -> None:
        self._drop_after = first_row
