"""Reads a Parquet file in batches, and keeps track of the rows behind it."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from urnstream.contract import Batch
from urnstream_connectors.files.excerpts import Ends
from urnstream_connectors.files.fingerprint import OPENING_RECORDS, Entry, Prefix
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.streams import Blocks, reading
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.parquet import ParquetDecoder, first_rows, row_texts
from urnstream_connectors.formats.partitions import partition_value, partitions_of

_BATCH_ROWS = 65536


class ParquetReader:
    """A Parquet file cannot grow, so its entry is a hash of all of it and a count of rows."""

    def __init__(self, file: Input, columns: Sequence[str], stored: Input) -> None:
        """`stored` has the bytes: the file itself, or a copy that is not compressed."""
        self.file = file
        self._columns = list(columns)
        self._stored = stored
        self._path = stored.open() if stored.remote else stored.path
        self._partitions = partitions_of(file.path)
        self._tables: Iterator[pa.Table] | None = None
        self._unread: pa.Table | None = None
        self._row = 0
        self._ends = Ends()

    def content(self, encoding: str) -> Blocks:
        yield self._digest

    @cached_property
    def sample(self) -> list[bytes]:
        return self._first_rows(OPENING_RECORDS)

    def long_sample(self) -> list[bytes]:
        return self._first_rows(_BATCH_ROWS)

    def first_batch(self) -> pa.Table | None:
        name = self.file.name
        with reading(name):
            decoder = ParquetDecoder(self._path, self._columns, self._partitions, name)
            return next(decoder.tables(0, _BATCH_ROWS), None)

    def open(self, entry: Entry | None) -> int:
        name = self.file.name
        with reading(name):
            self._decoder = ParquetDecoder(self._path, self._columns, self._partitions, name)
        self._row = entry["rows"] if entry else 0
        if entry and self.file.fingerprinted:
            self._ends = Ends.resumed(entry, self.first_batch)
        return self._row

    def read(self, limit: int) -> Batch | None:
        with reading(self.file.name):
            self._tables = self._tables or self._decoder.tables(self._row, max(limit, _BATCH_ROWS))
            while not self._unread:
                self._unread = next(self._tables, None)
                if self._unread is None:
                    return None
        records, self._unread = self._unread[:limit], self._unread[limit:]
        first, self._row = self._row, self._row + len(records)
        if self.file.fingerprinted:
            self._ends.add(records)
        return Batch(
            records=records,
            locate=partial(_locate, self.file.name, first, records),
            origin=self.file.name,
            found=lambda: self._decoder.names,
            progress=self._row / self._decoder.rows,
        )

    def entry(self, unread: int) -> Entry | None:
        if (rows := self._row - unread) <= 0:
            return None
        if not self.file.fingerprinted:
            return {"rows": rows}
        return self._fingerprint | self._ends.entry(rows, with_last=not unread) | {"rows": rows}

    def close(self) -> None:
        self._tables = None

    def _first_rows(self, count: int) -> list[bytes]:
        with reading(self.file.name):
            return [text.encode() for text in first_rows(self._path, count)]

    @cached_property
    def _digest(self) -> bytes:
        with reading(self.file.name), self._stored.open() as file:
            hasher = hashlib.file_digest(file, "sha256")
        # The same bytes in another partition are other events.
        for column in self._columns:
            if (value := partition_value(self._partitions, column, self.file.name)) is not None:
                hasher.update(os.fsencode(value) + b"\0")
        return hasher.digest()

    @cached_property
    def _fingerprint(self) -> Entry:
        return Prefix().plus(self._digest).entry(self.sample, [])


def _locate(name: str, first: int, records: pa.Table, rows: Sequence[int]) -> list[tuple[str, str]]:
    chosen = binary.to_indices(np.array(rows, np.int64))
    # Arrow cannot take from a view.
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in records.schema]
    texts = row_texts(records.cast(pa.schema(plain)).take(chosen))
    return [(f"{name}:row {first + row + 1}", text) for row, text in zip(rows, texts, strict=True)]
