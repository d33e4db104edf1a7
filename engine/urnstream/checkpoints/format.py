"""The checkpoint file: plain Parquet, written whole or not at all, and checked when read."""

import io
import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import IO, Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.arrays import NO_TIME
from urnstream.base.buckets import StoreError
from urnstream.base.durable import Location, replacing
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath
from urnstream.checkpoints import migrations
from urnstream.contract import Position

FORMAT_VERSION = 2
_RETRIES = 10
Result = TypeVar("Result")
_NAME = re.compile(r"checkpoint-(\d{12})\.parquet")


class DamagedCheckpoint(UrnstreamError):
    """The file is cut short, altered, or not a checkpoint."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """All that a checkpoint holds beside its rows."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    keys: int = 0
    """The number of keys in the state."""
    clock: int = NO_TIME
    clocks: list[int] = []
    pool: list[int] = []
    stages: dict[str, list[int]] = {}
    """With the three before it, what the keys share: the state's `Shared`."""
    counted: bool = True
    """False while a run has yet to count its first event."""
    base: int | None = None
    """Set if the file holds only some keys: the rest are in the checkpoints from this number on."""
    job: dict[str, Any] = {}
    """The settings of the run that a restart inherits, such as the columns to read."""
    inputs: list[str] = []
    sources: dict[str, Position] = {}
    sinks: dict[str, Position] = {}
    drops: list[dict[str, Any]] = []
    """Each `state drop` so far: hashes of its `keys`, and the `sources` as they then stood."""


def path_of(folder: Location, number: int) -> Location:
    return folder / f"checkpoint-{number:012}.parquet"


def number_of(path: Location) -> int:
    return int(path.name.removeprefix("checkpoint-").removesuffix(".parquet"))


def numbers_in(folder: Location) -> list[int]:
    names = (_NAME.fullmatch(path.name) for path in folder.iterdir())
    return sorted(int(name[1]) for name in names if name)


def newest(path: Location) -> Location:
    """The file itself, or the last checkpoint in a folder."""
    if (isinstance(path, ObjectPath) or path.is_dir()) and (numbers := numbers_in(path)):
        return path_of(path, numbers[-1])
    if not path.is_file():
        raise UrnstreamError(
            f"There is no checkpoint at {path}. Give a --state folder or a saved state's file."
        )
    return path


def open_newest(path: Location, opened: Callable[[Location], Result]) -> Result:
    """A run may delete a checkpoint while it is being read. Then its successor is tried."""
    for _ in range(_RETRIES):
        try:
            return opened(file := newest(path))
        except (DamagedCheckpoint, FileNotFoundError):
            if file == newest(path):
                raise
    return opened(newest(path))


def in_memory(file: IO[bytes]) -> IO[bytes]:
    """Parquet is read from its end, which a socket or a pipe cannot do."""
    return io.BytesIO(file.read())


def write(
    target: Location | IO[bytes],
    header: Header,
    blocks: Iterator[pa.RecordBatch],
    *,
    new: bool = True,
) -> None:
    """In a bucket, a `new` checkpoint is created only if it is absent."""
    if not new and isinstance(target, Location) and target.is_dir():
        example = target / "state.parquet"
        raise UrnstreamError(f"{target} is a folder. Give a file, such as {example}.")
    text = msgspec.json.encode(header)
    first = next(blocks)
    schema = first.schema.with_metadata(
        {"urnstream": text, "urnstream.crc32": str(zlib.crc32(text))}
    )
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    opened = replacing(target, new=new) if isinstance(target, Location) else nullcontext(target)
    with opened as file, pq.ParquetWriter(file, schema, **options) as writer:
        for block in chain([first], blocks):
            writer.write_batch(block)


def read_header(source: Location | IO[bytes]) -> Header:
    with _opened(source) as file:
        fields = _metadata(file)
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise UrnstreamError(
            f"{source} has the newer format {version}. Upgrade urnstream to read it."
        )
    fields = migrations.header_from_1(fields) if version == 1 else fields
    return msgspec.convert(fields | {"format_version": FORMAT_VERSION}, Header)


def read(
    source: Location | IO[bytes], header: Header, put: Callable[[pa.RecordBatch], None]
) -> None:
    """Give `put` the state's rows. Where a key comes again, the later row stands."""
    parts = [source]
    if header.base is not None and isinstance(source, Location) and _NAME.fullmatch(source.name):
        parts[:0] = [path_of(source.parent, n) for n in range(header.base, number_of(source))]
    for part in parts:
        with _opened(part) as file:
            rows, own = 0, _metadata(file)
            for group in range(file.num_row_groups):
                for block in file.read_row_group(group).drop_columns("alpha").to_batches():
                    block.validate(full=True)
                    rows += len(block)
                    if own["format_version"] == 1:
                        block = migrations.block_from_1(block, own["settings"], own["job"])
                    put(block)
            if rows != file.metadata.num_rows:
                raise ValueError("rows are missing")


def _metadata(file: pq.ParquetFile) -> dict[str, Any]:
    metadata = file.metadata.metadata or {}
    if b"urnstream" not in metadata:
        raise ValueError("it has no urnstream metadata")
    if int(metadata[b"urnstream.crc32"]) != zlib.crc32(metadata[b"urnstream"]):
        raise ValueError("its metadata fails the checksum")
    return dict(json.loads(metadata[b"urnstream"]))


@contextmanager
def _opened(path: Location | IO[bytes]) -> Iterator[pq.ParquetFile]:
    try:
        source = path.open() if isinstance(path, ObjectPath) else path
        with pq.ParquetFile(source, page_checksum_verification=True) as file:
            yield file
    except (PermissionError, StoreError):
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DamagedCheckpoint(
            f"{path} is damaged or is not a checkpoint ({error}). Use an earlier one or a backup."
        ) from error
