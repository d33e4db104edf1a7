"""Reads a Parquet file in batches, with the partition values that its path gives."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.streams import Blocks, reading
from urnstream_connectors.files.trail import SAMPLE_RECORDS, Entry, Trail
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.names import find_column, missing_columns

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetReader:
    """A Parquet file cannot grow, so its entry is a hash of all of it and a count of rows."""

    def __init__(self, file: Input, columns: Sequence[str], path: str) -> None:
        self._file = file
        self._columns = list(columns)
        self._path = path
        pairs = (unquote(part).partition("=") for part in Path(file.path).parent.parts)
        self._partitions = {name: value for name, equals, value in pairs if equals}
        self._resources = ExitStack()
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._held: pa.RecordBatch | None = None
        self._row = 0

    def content(self) -> Blocks:
        with reading(self._file.name), open(self._path, "rb") as file:
            hasher = hashlib.file_digest(file, "sha256")
        # The same bytes in another partition are other events.
        for column in self._columns:
            if (value := self._partition(column)) is not None:
                hasher.update(os.fsencode(value) + b"\0")
        yield hasher.digest()

    def sample(self) -> list[bytes]:
        with reading(self._file.name), self._open() as parquet:
            top = next(parquet.iter_batches(SAMPLE_RECORDS, use_threads=False), None)
            return [] if top is None else [text.encode() for text in _texts(top)]

    def open(self, entry: Entry | None) -> None:
        name = self._file.name
        with reading(name), self._open() as parquet:
            self._total = parquet.metadata.num_rows
            self._fields = dict(_leaves(parquet.schema_arrow))
        # A literal `a.b` comes before a nested one.
        paths = {".".join(path): path for path in sorted(self._fields, key=len, reverse=True)}
        self._names = list(dict.fromkeys([*map(".".join, self._fields), *self._partitions]))
        places = {column: find_column(column, self._names, name) for column in self._columns}
        if missing := [column for column, place in places.items() if place is None]:
            raise missing_columns(missing, self._names, name)
        self._paths = {c: paths.get(self._names[i]) for c, i in places.items() if i is not None}
        for column, path in self._paths.items():
            if path and pa.types.is_nested(kind := self._fields[path]):
                raise UrnstreamError(f"{name}: column {column!r} holds {kind}, not single values")
        self._row = entry["rows"] if entry else 0

    def read(self, limit: int) -> Batch | None:
        with reading(self._file.name):
            self._batches = self._batches or self._from_row(self._row, max(limit, 65536))
            while not self._held:
                self._held = next(self._batches, None)
                if self._held is None:
                    return None
            rows, self._held = self._held[:limit], self._held[limit:]
            records = pa.table([self._column(rows, c) for c in self._columns], self._columns)
        first, self._row = self._row, self._row + len(rows)
        return Batch(
            records=records,
            locate=partial(_locate, self._file.name, first, records),
            origin=self._file.name,
            found=lambda: self._names,
            progress=self._row / self._total,
        )

    def entry(self, unread: int) -> Entry | None:
        return {**self._fingerprint, "rows": self._row - unread} if self._row > unread else None

    def close(self) -> None:
        self._resources.close()

    @cached_property
    def _fingerprint(self) -> Entry:
        with closing(self.content()) as blocks:
            return Trail().plus(next(blocks)).entry(self.sample(), [])

    def _open(self, dictionaries: Sequence[str] = ()) -> pq.ParquetFile:
        # Unless it is buffered, a whole row group is held in memory, however large.
        return pq.ParquetFile(
            self._path,
            read_dictionary=dictionaries,
            buffer_size=1 << 20,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def _from_row(self, skip: int, size: int) -> Iterator[pa.RecordBatch]:
        paths = [path for path in self._paths.values() if path]
        flat = [path[0] for path in paths if len(path) == 1]
        parquet = self._resources.enter_context(self._open(flat))
        for group in range(parquet.num_row_groups):
            if skip >= (count := parquet.metadata.row_group(group).num_rows):
                skip -= count
                continue
            names = [".".join(path) for path in paths]
            for rows in parquet.iter_batches(size, [group], names, use_threads=False):
                yield rows[skip:]
                skip = max(0, skip - len(rows))

    def _column(self, rows: pa.RecordBatch, column: str) -> pa.Array:
        if path := self._paths[column]:
            values = rows[path[0]]
            return pc.struct_field(values, list(path[1:])) if path[1:] else values
        value = self._partition(column)
        label = None if value is None or value == _HIVE_NULL else value.encode(errors="replace")
        zeros = binary.to_indices(np.zeros(len(rows), np.int64))
        return binary.pack([label]).view(pa.string()).take(zeros)

    def _partition(self, column: str) -> str | None:
        place = find_column(column, list(self._partitions), self._file.name)
        return None if place is None else list(self._partitions.values())[place]


def _leaves(fields: pa.Schema | pa.StructType) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (((field.name, *path), kind) for path, kind in _leaves(field.type))
        else:
            yield (field.name,), field.type


def _texts(rows: pa.Table | pa.RecordBatch) -> list[str]:
    """Each row as JSON. Arrow spells the values, since Python cannot hold every date."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        with suppress(pa.ArrowException, UnicodeError):
            columns[name] = values.cast(pa.string()).to_pylist()
    return [
        json.dumps({name: values[row] for name, values in columns.items()}, ensure_ascii=False)
        for row in range(len(rows))
    ]


def _locate(name: str, first: int, records: pa.Table, rows: Sequence[int]) -> list[tuple[str, str]]:
    chosen = binary.to_indices(np.array(rows, np.int64))
    # Arrow cannot take from a view.
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in records.schema]
    texts = _texts(records.cast(pa.schema(plain)).take(chosen))
    return [(f"{name}:row {first + row + 1}", text) for row, text in zip(rows, texts, strict=True)]
