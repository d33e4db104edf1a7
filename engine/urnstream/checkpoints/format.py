"""The checkpoint file: plain Parquet, written whole or not at all, and checked when read."""

import json
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.durable import replacing
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position

FORMAT_VERSION = 1
_RETRIES = 10
Result = TypeVar("Result")
_NAME = re.compile(r"checkpoint-(\d+)\.parquet")


class DamagedCheckpoint(UrnstreamError):
    """The file is cut short, altered, or not a checkpoint."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """All that a checkpoint holds beside its rows."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    keys: int
    """The number of keys in the state."""
    clock: int
    """The latest event time of any key, in nanoseconds."""
    pool: list[float]
    """What an adaptive state's keys have learned together."""
    notes: list[int]
    """The bits of what signals remember of the stream."""
    counted: bool = True
    """False while a run has yet to count its first event."""
    base: int | None = None
    """Set if the file holds only some keys: the rest are in the checkpoints from this number on."""
    job: dict[str, Any] = {}
    """The settings of the run that a restart inherits, such as the columns to read."""
    inputs: list[str] = []
    sources: dict[str, Position] = {}
    sinks: dict[str, Position] = {}


def path_of(folder: Path, number: int) -> Path:
    return folder / f"checkpoint-{number:012}.parquet"


def number_of(path: Path) -> int:
    return int(path.stem.removeprefix("checkpoint-"))


def numbers_in(folder: Path) -> list[int]:
    names = (_NAME.fullmatch(path.name) for path in folder.iterdir())
    return sorted(int(name[1]) for name in names if name)


def newest(path: Path) -> Path:
    """The file itself, or the last checkpoint in a folder."""
    if path.is_dir() and (numbers := numbers_in(path)):
        return path_of(path, numbers[-1])
    if not path.is_file():
        raise UrnstreamError(
            f"There is no checkpoint at {path}. Give a --state folder or a saved state's file."
        )
    return path


def open_newest(path: Path, opened: Callable[[Path], Result]) -> Result:
    """A run may delete a checkpoint while it is being read. Then its successor is tried."""
    for _ in range(_RETRIES):
        try:
            return opened(file := newest(path))
        except (DamagedCheckpoint, FileNotFoundError):
            if file == newest(path):
                raise
    return opened(newest(path))


def write(path: Path, header: Header, blocks: Iterator[pa.RecordBatch]) -> None:
    if path.is_dir():
        raise UrnstreamError(f"{path} is a folder. Give a file, such as {path / 'state.parquet'}.")
    text = msgspec.json.encode(header)
    first = next(blocks)
    schema = first.schema.with_metadata(
        {"urnstream": text, "urnstream.crc32": str(zlib.crc32(text))}
    )
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with replacing(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for block in chain([first], blocks):
            writer.write_batch(block)


def read_header(path: Path) -> Header:
    with _opened(path) as file:
        metadata = file.metadata.metadata or {}
        if b"urnstream" not in metadata:
            raise ValueError("it has no urnstream metadata")
        text = metadata[b"urnstream"]
        if int(metadata[b"urnstream.crc32"]) != zlib.crc32(text):
            raise ValueError("its metadata fails the checksum")
    if (version := json.loads(text)["format_version"]) > FORMAT_VERSION:
        raise UrnstreamError(
            f"{path} has the newer format {version}. Upgrade urnstream to read it."
        )
    return msgspec.json.decode(text, type=Header)


def read(path: Path, header: Header, put: Callable[[pa.RecordBatch], None]) -> None:
    """Give `put` the state's rows. Where a key comes again, the later row stands."""
    paths = [path]
    if header.base is not None and (name := _NAME.fullmatch(path.name)):
        paths[:0] = [path_of(path.parent, n) for n in range(header.base, int(name[1]))]
    for part in paths:
        with _opened(part) as file:
            rows = 0
            for group in range(file.num_row_groups):
                for batch in file.read_row_group(group).drop_columns("alpha").to_batches():
                    batch.validate(full=True)
                    rows += len(batch)
                    put(batch)
            if rows != file.metadata.num_rows:
                raise ValueError("rows are missing")


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except PermissionError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DamagedCheckpoint(
            f"{path} is damaged or is not a checkpoint ({error}). Use an earlier one or a backup."
        ) from error
