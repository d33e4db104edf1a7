"""Keys are dealt into groups. A parcel is an Arrow table as bytes, which Spark moves untouched."""

import tempfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray
from pyspark.sql import Column
from pyspark.sql import functions as sql

from urnstream.base.arrays import NO_TIME, Int64s
from urnstream.base.durable import Location
from urnstream.base.labels import TEXT
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import Header
from urnstream.kernels.counting.leaps import VOTES
from urnstream.kernels.counting.ties import PATIENCE
from urnstream.model.settings import Model
from urnstream.state.dirichlet import DirichletState

# The events that must reach a far time before it is believed, as in `watermark.confirm`.
_WITNESSES = PATIENCE + 2
PARCELS = pa.schema({"group": pa.int32(), "parcel": pa.binary()})
PARCELS_DDL = "group int, parcel binary"


def packed(table: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return bytes(sink.getvalue())


def unpacked(parcel: bytes) -> pa.Table:
    return pa.ipc.open_stream(parcel).read_all()


def group_column(key: Column, groups: int) -> Column:
    """What `groups_of` gives, inside the JVM. CRC-32 is the one hash that both sides have."""
    return sql.coalesce(sql.crc32(key.cast("binary")) % groups, sql.lit(0)).cast("int")


def groups_of(keys: pa.Array, groups: int) -> Int64s:
    distinct = keys.cast(TEXT).view(pa.large_binary()).fill_null(b"").dictionary_encode()
    sums = np.fromiter(map(zlib.crc32, distinct.dictionary.to_pylist()), np.int64)
    return np.asarray((sums % groups)[np.asarray(distinct.indices)], np.int64)


def split(table: pa.Table, numbers: NDArray[Any]) -> Iterator[tuple[int, pa.Table]]:
    """Each number with its rows, which stay in order."""
    order = np.argsort(numbers, kind="stable")
    table, (distinct, starts) = table.take(order), np.unique(numbers[order], return_index=True)
    for number, (start, end) in zip(distinct, pairwise([*starts, len(table)]), strict=True):
        yield int(number), table[start:end]


def starting_counts(state: DirichletState, groups: int) -> list[tuple[int, bytes]]:
    with state.lock:
        return [
            (group, packed(part))
            for block in state.table.blocks()
            for group, part in split(pa.table(block), groups_of(block["key"], groups))
        ]


def write_checkpoint(path: Location, header: Header, parcels: Iterable[bytes]) -> int:
    """Write the parcels of records, holding one at a time, and return the number of keys."""
    keys, count, latest = 0, 0, np.full(_WITNESSES, header.clock)
    columns: dict[str, pa.Array] = {}
    # The header comes first in the file but depends on every parcel, so they wait on disk.
    with tempfile.TemporaryFile(dir=path.parent if isinstance(path, Path) else None) as spool:
        for parcel in parcels:
            table = unpacked(parcel)
            keys, count = keys + len(table), count + 1
            seen = table["seen"].cast(pa.int64()).fill_null(NO_TIME).to_numpy()
            events = np.minimum(table["seq"].to_numpy(), _WITNESSES)
            if "leap" in table.column_names:  # a key's earlier events say nothing of a doubted date
                events[pc.list_element(table["leap"], VOTES).to_numpy() > 0] = 1
            seen = np.repeat(seen, events)
            latest = np.sort(np.r_[latest, seen])[-_WITNESSES:]
            if len(table) or not columns:
                columns |= {name: table[name][:1] for name in table.column_names}
            spool.write(parcel)
        spool.seek(0)
        found = (block for _ in range(count) for block in pa.ipc.open_stream(spool))
        header = replace(header, keys=keys, clock=_watermark(latest, header), clocks=[])
        checkpoint.write(path, header, (_with_columns(block, columns) for block in found))
    return keys


def _watermark(latest: Int64s, header: Header) -> int:
    """The latest time that several events have reached, or one within a short step of that."""
    clock, *later = latest.tolist()
    step = 1e9 * min(Model.checked(header.settings).durations.values(), default=np.inf)
    for time in later:
        clock = time if clock == NO_TIME or time - clock <= step else clock
    return int(clock)


def _with_columns(block: pa.RecordBatch, examples: dict[str, pa.Array]) -> pa.RecordBatch:
    """A group whose keys had no event has no state of the stages. That is zeros, or empty."""
    columns = {
        name: block[name]
        if name in block.schema.names
        else pa.array(
            [[0.0] * len(example[0]) * name.startswith("stage_")] * len(block), example.type
        )
        for name, example in examples.items()
    }
    return pa.record_batch(columns)
