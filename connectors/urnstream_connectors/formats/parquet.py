"""Decodes the wanted columns of a Parquet file, from a path or any seekable file object."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Nested
from urnstream.events.nesting import is_array, within_array
from urnstream_connectors.formats.names import find_column, missing_columns
from urnstream_connectors.formats.partitions import partition_value, repeated

File = str | IO[bytes]


class ParquetDecoder:
    def __init__(
        self, file: File, columns: Sequence[str], partitions: Mapping[str, str], origin: str
    ) -> None:
        self._file, self._partitions, self._origin = file, partitions, origin
        with _open(file) as parquet:
            self._metadata = parquet.metadata
            fields = dict(_fields(parquet.schema_arrow))
            self._int96 = {leaf.path for leaf in parquet.schema if leaf.physical_type == "INT96"}
        self.rows: int = self._metadata.num_rows
        leaves = (path for path, field in fields.items() if not pa.types.is_struct(field.type))
        self.names = list(dict.fromkeys([*map(".".join, leaves), *partitions]))
        # A literal `a.b` comes before a nested one.
        paths = {".".join(path): path for path in sorted(fields, key=len, reverse=True)}
        names = list(dict.fromkeys([*self.names, *paths]))
        places = {column: find_column(column, names, origin) for column in columns}
        if missing := [column for column, place in places.items() if place is None]:
            for name in paths:
                if missing[0].startswith(f"{name}.") and is_array(fields[paths[name]].type):
                    raise UrnstreamError(f"{origin}: {within_array(missing[0], name)}")
            raise missing_columns(missing, self.names, origin)
        self._paths = {c: paths.get(names[i]) for c, i in places.items() if i is not None}
        for column, path in self._paths.items():
            if path:
                _check_type(fields[path], column, origin)

    def tables(self, skip: int, size: int) -> Iterator[pa.Table]:
        """The rows after the first `skip`, at most `size` at a time."""
        names = [".".join(path) for path in self._paths.values() if path]
        with _open(self._file, self._dictionaries(), self._int96_unit(names)) as parquet:
            for group in range(parquet.num_row_groups):
                if skip >= (count := self._metadata.row_group(group).num_rows):
                    skip -= count
                    continue
                for rows in parquet.iter_batches(size, [group], names, use_threads=False):
                    yield self._table(rows)[skip:]
                    skip = max(0, skip - len(rows))

    def _dictionaries(self) -> list[str]:
        """The columns to read as dictionaries, which Arrow cannot do from a delta encoding."""
        flat = {path[0] for path in self._paths.values() if path and len(path) == 1}
        flat &= {leaf.path for leaf in self._metadata.schema}
        places = [i for i, leaf in enumerate(self._metadata.schema) if leaf.path in flat]
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            for chunk in map(group.column, places):
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    flat.discard(chunk.path_in_schema)
        return list(flat)

    def _int96_unit(self, names: Sequence[str]) -> str:
        """Nanoseconds if they can hold every time. Arrow would wrap the year 9999 to 1816."""
        for name in self._int96.intersection(names):
            with _open(self._file, int96_unit="us") as parquet:
                for rows in parquet.iter_batches(columns=[name], use_threads=False):
                    times = _field(rows, [*_fields(rows.schema)][-1][0])
                    ends = pc.min_max(times.cast(pa.int64())).as_py().values()
                    if any(abs(micros or 0) >= 2**63 // 1000 for micros in ends):
                        return "us"
        return "ns"

    def _table(self, rows: pa.RecordBatch) -> pa.Table:
        columns = {}
        for column, path in self._paths.items():
            if path is None:
                value = partition_value(self._partitions, column, self._origin)
                columns[column] = repeated(value, len(rows))
            elif ".".join(path) in self._int96:  # an instant, though Arrow gives it no zone
                times = _field(rows, path)
                columns[column] = times.cast(pa.timestamp(times.type.unit, "UTC"))
            else:
                columns[column] = _field(rows, path)
        return pa.table(list(columns.values()), list(columns))


def first_rows(file: File, count: int) -> list[str]:
    """Checkpoints know a file by these texts, so their form must not change."""
    with _open(file) as parquet:
        top = next(parquet.iter_batches(count, use_threads=False), None)
        return [] if top is None else row_texts(top, nested=False)


def row_texts(rows: pa.Table | pa.RecordBatch, *, nested: bool = True) -> list[str]:
    """Each row as JSON. Arrow spells the values, since Python cannot hold every date."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        with suppress(pa.ArrowException, ValueError, OverflowError):
            whole = nested and pa.types.is_nested(values.type)
            columns[name] = (values if whole else values.cast(pa.string())).to_pylist()
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    return [
        encode({name: values[row] for name, values in columns.items()}) for row in range(len(rows))
    ]


def _open(file: File, dictionaries: Sequence[str] = (), int96_unit: str = "ns") -> pq.ParquetFile:
    # Unless it is buffered, a whole row group is held in memory, however large.
    return pq.ParquetFile(
        file,
        read_dictionary=dictionaries,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _check_type(field: pa.Field, name: str, origin: str) -> None:
    column = f"{origin}: column {name!r}"
    if pa.types.is_nested(field.type) and not isinstance(name, Nested):
        remedy = (
            f"give --explode {name}" if is_array(field.type) else "name a field, or --derive one"
        )
        raise UrnstreamError(f"{column} holds {field.type}, not single values; {remedy}")
    # Unless pandas has been imported, Arrow gives a period as a bare number.
    if (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        raise UrnstreamError(
            f"{column} holds pandas periods; save it as text, with astype(str), or as times, "
            "with to_timestamp()"
        )


def _field(rows: pa.RecordBatch, path: tuple[str, ...]) -> pa.Array:
    return pc.struct_field(rows[path[0]], list(path[1:])) if path[1:] else rows[path[0]]


def _fields(fields: pa.Schema | pa.StructType) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    """Each field with its path. A struct comes before its own fields."""
    for field in fields:
        yield (field.name,), field
        if pa.types.is_struct(field.type):
            yield from (((field.name, *path), inner) for path, inner in _fields(field.type))
