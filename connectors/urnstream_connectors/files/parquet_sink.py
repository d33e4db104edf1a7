"""Parquet output: one file, or with a state a folder of parts that can grow."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.durable import draft_of, publish, replacing, sync
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.ownership import PART, claim, kind_of_table, require_replaceable
from urnstream.contract import Position, Prepared, SinkRequest
from urnstream_connectors.files.sink_checks import altered, columns_digest, resumable
from urnstream_connectors.files.standard_output import standard_output

_ROW_GROUP_BYTES = 16 << 20
_REWRITTEN_BYTES_PER_PART = 256 << 20


def _writer(file: Any, schema: pa.Schema) -> pq.ParquetWriter:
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


class _Part:
    """One file's rows. They wait in memory until they fill a row group, then go to a draft."""

    def __init__(self, path: Path, schema: pa.Schema, stream: bool = False) -> None:
        self.path, self._schema, self._stream = path, schema, stream
        self.waiting = pa.Table.from_batches([], schema)
        self.writer: pq.ParquetWriter | None = None

    def add(self, rows: pa.Table) -> None:
        self.waiting = pa.concat_tables([self.waiting, rows])
        if self.waiting.column(0).num_chunks > 256:
            self.waiting = self.waiting.combine_chunks()
        if self.waiting.nbytes >= _ROW_GROUP_BYTES:
            self._flush()

    def finish(self, *, durable: bool) -> None:
        self._flush().close()
        if durable:
            sync(draft_of(self.path))
            publish(draft_of(self.path), self.path)
        elif self._stream:
            self._pipe.flush()
        else:
            draft_of(self.path).replace(self.path)

    def abandon(self) -> None:
        if self.writer and not self._stream:
            with suppress(OSError):  # the draft is dropped, so its footer does not matter
                self.writer.close()
            draft_of(self.path).unlink(missing_ok=True)

    def _flush(self) -> pq.ParquetWriter:
        if self.writer is None and self._stream:
            self._pipe = standard_output() if str(self.path) == "-" else self.path.open("wb")
            self.writer = _writer(self._pipe, self._schema)
        if self.writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.writer = _writer(draft_of(self.path), self._schema)
        self.writer.write_table(self.waiting)
        self.waiting = pa.Table.from_batches([], self._schema)
        return self.writer


class ParquetFile:
    """A single file, which appears when the run ends."""

    def __init__(self, name: str, request: SinkRequest, stream: bool) -> None:
        self.name = name
        self._path, self._stream = Path(request.target), stream
        self._needed = not request.only_if_used
        self._part: _Part | None = None
        if self._path.is_dir():
            raise UrnstreamError(f"{self._path} is a folder. Give its --state, or another name.")

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        if not self._stream:
            require_replaceable(self._path, kind_of_table(schema.names))
        self._part = _Part(self._path, schema, self._stream)

    def write(self, rows: pa.Table) -> None:
        assert self._part
        self._needed = True
        self._part.add(rows)

    def prepare(self, *, last: bool = False) -> Prepared:
        if last and self._part and self._needed:
            if not self._stream:
                claim(self._path, None)
            self._part.finish(durable=False)
        return Prepared({})

    def close(self) -> None:
        if self._part:
            self._part.abandon()


class ParquetFolder:
    """Parts named for their first row.

    A small last part is replaced by a longer one at each commit, so a slow feed makes few files
    and a reader never sees a row twice.
    """

    def __init__(self, name: str, request: SinkRequest) -> None:
        self.name = name
        self._request, self._folder = request, Path(request.target)
        self._part: _Part | None = None
        self._rows = self._rewritten_bytes = 0
        self._ready = False

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._schema, self._columns = schema, columns_digest(schema, "parquet")
        self._start_part(0)
        if position := resumable(self._request, position, schema, self._columns):
            self._cut_back(position["size"])

    def write(self, rows: pa.Table) -> None:
        assert self._part
        self._make_ready()
        self._part.add(rows)
        self._rows += len(rows)

    def prepare(self, *, last: bool = False) -> Prepared:
        assert self._part
        part, rows = self._part, self._part.waiting
        position = {"size": self._rows, "columns": self._columns}
        if self._rows or not self._request.only_if_used:
            self._make_ready()
        self._rewritten_bytes += rows.nbytes
        if part.writer or self._rewritten_bytes > _REWRITTEN_BYTES_PER_PART:
            self._start_part(self._rows)
            return Prepared(position, lambda: part.finish(durable=True))
        if self._ready and (len(rows) or not self._rows):
            return Prepared(position, lambda: self._replace(part.path, rows))
        return Prepared(position)

    def close(self) -> None:
        if self._part:
            self._part.abandon()

    def _start_part(self, first_row: int) -> None:
        self._part = _Part(self._folder / f"part-{first_row:015}.parquet", self._schema)
        self._rewritten_bytes = 0

    def _replace(self, path: Path, rows: pa.Table) -> None:
        # Under a draft name of its own: the stream may by now be writing the same part's draft.
        with replacing(path, "short") as file, _writer(file, self._schema) as writer:
            writer.write_table(rows)

    def _parts(self) -> dict[int, Path]:
        names = (PART.fullmatch(path.name) for path in sorted(self._folder.iterdir()))
        return {int(name[1]): self._folder / name[0] for name in names if name}

    def _make_ready(self) -> None:
        if not self._ready:
            if self._folder.is_file():
                self._folder.unlink()
            self._folder.mkdir(parents=True, exist_ok=True)
            sync(self._folder.parent)
            self._drop_from(0)

    def _drop_from(self, row: int) -> None:
        later = [path for first, path in self._parts().items() if first >= row]
        claim(self._folder, self._request.state)
        drafts = self._folder.glob(f".part-{'[0-9]' * 15}.parquet.*")
        for path in [*later, *drafts]:
            path.unlink()
        sync(self._folder)
        self._ready = True

    def _cut_back(self, rows: int) -> None:
        kept = [part for part in self._parts().items() if part[0] < rows]
        if not kept:
            raise altered(self._folder)
        first, path = kept[-1]
        try:
            file = pq.ParquetFile(path)
        except pa.ArrowException:
            raise altered(path) from None
        with file:
            surplus = first + file.metadata.num_rows - rows
            if surplus < 0:
                raise altered(self._folder)
            self._drop_from(rows)
            self._rows = rows
            self._start_part(rows)
            if surplus or path.stat().st_size < _ROW_GROUP_BYTES // 4:
                head = pa.Table.from_batches([], self._schema)
                for batch in file.iter_batches():
                    if len(head) < rows - first:
                        head = pa.concat_tables([head, pa.table(batch)])[: rows - first]
                self._replace(path, head)
                self._start_part(first)
                assert self._part
                self._part.waiting = head
