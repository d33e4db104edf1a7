"""Parquet output: one file, or with a state a folder of parts that can grow."""

from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.durable import Location, draft_of, location, publish, sync
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.kinds import kind_of_table
from urnstream.checkpoints.ownership import PART, claim, require_replaceable
from urnstream.contract import Position, Prepared, SinkRequest
from urnstream_connectors.files.drafts import drafts_left, part_draft
from urnstream_connectors.files.sink_checks import altered, columns_digest, resumable, taken_away
from urnstream_connectors.files.standard_output import standard_output

_ROW_GROUP_BYTES = 16 << 20
_MOST_TABLES = 256
_REWRITTEN_BYTES_PER_PART = 256 << 20


def parquet_writer(file: Any, schema: pa.Schema) -> pq.ParquetWriter:
    # Probabilities neither repeat nor compress, and trying would triple the time to write them.
    texts = [field.name for field in schema if pa.types.is_large_string(field.type)]
    whole = [
        field.name for field in schema if pa.types.is_integer(field.type) or field.name == "time"
    ]
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=texts,
        column_encoding=dict.fromkeys(whole, "DELTA_BINARY_PACKED"),
        compression={name: "snappy" if name in texts else "none" for name in schema.names},
        write_statistics=[name for name in ("time", "seq") if name in schema.names],
        write_batch_size=1 << 16,
    )


class Part(ABC):
    """One file's rows. They wait in memory until they fill a row group, then go to a draft."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._tables: list[pa.Table] = []
        self._bytes = 0  # kept up, since Arrow walks every chunk to measure a table
        self.writer: pq.ParquetWriter | None = None

    @property
    def waiting(self) -> pa.Table:
        return pa.concat_tables(self._tables or [pa.Table.from_batches([], self._schema)])

    def hold(self, rows: pa.Table) -> None:
        self._tables.append(rows)
        self._bytes += rows.nbytes
        if len(self._tables) > _MOST_TABLES:
            self._tables = [self.waiting.combine_chunks()]

    def add(self, rows: pa.Table) -> None:
        self.hold(rows)
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    @abstractmethod
    def finish(self) -> None:
        """Put the file in its place."""

    @abstractmethod
    def abandon(self) -> None: ...

    @abstractmethod
    def _begin(self) -> pq.ParquetWriter: ...

    def _flush(self) -> pq.ParquetWriter:
        self.writer = self.writer or self._begin()
        self.writer.write_table(self.waiting)
        self._tables, self._bytes = [], 0
        return self.writer


class _LocalPart(Part):
    def __init__(self, path: Path, draft: Path, schema: pa.Schema, *, durable: bool) -> None:
        super().__init__(schema)
        self._path, self._draft, self._durable = path, draft, durable

    def finish(self) -> None:
        self._flush().close()
        if self._durable:
            sync(self._draft)
            publish(self._draft, self._path)
        else:
            self._draft.replace(self._path)

    def abandon(self) -> None:
        if self.writer:
            with suppress(OSError):  # the draft is dropped, so its footer does not matter
                self.writer.close()
            self._draft.unlink(missing_ok=True)

    def _begin(self) -> pq.ParquetWriter:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return parquet_writer(self._draft, self._schema)


class _PipedPart(Part):
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        super().__init__(schema)
        self._path = path

    def finish(self) -> None:
        self._flush().close()
        self._pipe.flush()

    def abandon(self) -> None:
        """What has gone down a pipe cannot be taken back."""

    def _begin(self) -> pq.ParquetWriter:
        self._pipe = standard_output() if str(self._path) == "-" else self._path.open("wb")
        return parquet_writer(self._pipe, self._schema)


class WholeFile(ABC):
    """A single file, which appears when the run ends."""

    def __init__(self, name: str, request: SinkRequest, path: Location | None) -> None:
        """A pipe has no `path`."""
        self.name, self._path = name, path
        self._needed = not request.only_if_used
        self._part: Part | None = None
        if path and path.is_dir():
            raise UrnstreamError(f"{path} is a folder. Give its --state, or another name.")

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._part = self._new_part(schema)
        if self._path:
            require_replaceable(self._path, kind_of_table(schema.names))

    def write(self, rows: pa.Table) -> None:
        assert self._part
        self._needed = True
        self._part.add(rows)

    def prepare(self, *, last: bool = False) -> Prepared:
        if last and self._part and self._needed:
            if self._path:
                claim(self._path, None)
            self._part.finish()
        return Prepared({})

    def close(self) -> None:
        if self._part:
            self._part.abandon()

    @abstractmethod
    def _new_part(self, schema: pa.Schema) -> Part: ...


class ParquetFile(WholeFile):
    def __init__(self, name: str, request: SinkRequest, stream: bool) -> None:
        self._target, self._stream = Path(request.target), stream
        super().__init__(name, request, None if stream else self._target)

    def _new_part(self, schema: pa.Schema) -> Part:
        if self._stream:
            return _PipedPart(self._target, schema)
        return _LocalPart(self._target, draft_of(self._target), schema, durable=False)


class ParquetFolder:
    """Parts named for their first row.

    A small last part is replaced by a longer one at each commit, so a slow feed makes few files
    and a reader never sees a row twice.
    """

    def __init__(self, name: str, request: SinkRequest) -> None:
        self.name = name
        self._request, self._folder = request, Path(request.target)
        self._part: Part | None = None
        self._rows = self._first_row = self._rewritten_bytes = 0
        self._rows_at_cut: int | None = None
        self._ready = False
        self._last_committed: int | None = None  # the first row of that part

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._schema, self._columns = schema, columns_digest(schema, "parquet")
        self._start_part(0)
        if position := resumable(self._request, position, schema, self._columns):
            rows: int = position["size"]
            self._cut_back(rows, position.get("open_part", rows))

    def write(self, rows: pa.Table) -> None:
        assert self._part
        self._make_ready()
        self._part.add(rows)
        self._rows += len(rows)

    def prepare(self, *, last: bool = False) -> Prepared:
        assert self._part
        part, rows, first_row = self._part, self._part.waiting, self._first_row
        committed = self._last_committed
        if self._rows or not self._request.only_if_used:
            self._make_ready()
        changed = self._ready and self._rows != self._rows_at_cut
        if changed:
            self._rows_at_cut, self._rewritten_bytes = (
                self._rows,
                self._rewritten_bytes + rows.nbytes,
            )
        if full := part.writer or self._rewritten_bytes > _REWRITTEN_BYTES_PER_PART:
            self._start_part(self._rows)
        position = {"size": self._rows, "columns": self._columns, "open_part": self._first_row}
        if full or (self._ready and (len(rows) or not self._rows)):
            self._last_committed = first_row

        def make_durable() -> None:
            if committed is not None and not self._path_of(committed).is_file():
                if full:
                    part.abandon()
                raise taken_away(self._request)
            if full:
                part.finish()
            elif changed and (len(rows) or not self._rows):
                self._replace(first_row, rows)

        return Prepared(position, make_durable)

    def close(self) -> None:
        if self._part:
            self._part.abandon()

    def _start_part(self, first_row: int) -> None:
        self._part, self._first_row = self._new_part(first_row), first_row
        self._rewritten_bytes = 0

    def _make_ready(self) -> None:
        if not self._ready:
            self._drop_surplus(0, None)
            self._ready = True

    def _cut_back(self, rows: int, open_part: int) -> None:
        kept = [first for first in self._first_rows() if first < rows]
        if not kept:
            raise altered(self._request.target)
        path, head = self._path_of(first := kept[-1]), None
        with path.open("rb") as raw:
            try:
                file = pq.ParquetFile(raw)
            except pa.ArrowException:
                raise altered(path) from None
            surplus = first + file.metadata.num_rows - rows
            if surplus < 0:
                raise altered(self._request.target)
            if surplus or open_part < rows:
                head = pa.Table.from_batches([], self._schema)
                for batch in file.iter_batches(use_threads=False):
                    if len(head) < rows - first:
                        head = pa.concat_tables([head, pa.table(batch)])[: rows - first]
        self._start_part(rows if head is None else first)
        self._drop_surplus(self._first_row, head)
        self._rows, self._ready, self._last_committed = rows, True, first
        if self._part and head is not None:
            self._part.hold(head)

    def _path_of(self, first_row: int) -> Location:
        return location(self._request.target) / _part_name(first_row)

    # The rest is what differs in a bucket.

    def _new_part(self, first_row: int, kind: str = "draft") -> Part:
        path = self._folder / _part_name(first_row)
        return _LocalPart(path, part_draft(path, kind), self._schema, durable=True)

    def _replace(self, first_row: int, rows: pa.Table) -> None:
        # Under a draft name of its own: the stream may by now be writing the same part's draft.
        part = self._new_part(first_row, "short")
        try:
            part.add(rows)
            part.finish()
        finally:
            part.abandon()

    def _first_rows(self) -> list[int]:
        names = (PART.fullmatch(path.name) for path in self._folder.iterdir())
        return sorted(int(name[1]) for name in names if name)

    def _drop_surplus(self, first_row: int, kept: pa.Table | None) -> None:
        """Of the parts from this one on, leave only these rows of the first."""
        if self._folder.is_file():
            self._folder.unlink()
        self._folder.mkdir(parents=True, exist_ok=True)
        sync(self._folder.parent)
        claim(self._folder, self._request.state)
        later = [row for row in self._first_rows() if row >= first_row + (kept is not None)]
        for path in [*map(self._path_of, later), *drafts_left(self._folder)]:
            path.unlink()
        sync(self._folder)
        if kept is not None:
            self._replace(first_row, kept)


def _part_name(first_row: int) -> str:
    return f"part-{first_row:015}.parquet"
