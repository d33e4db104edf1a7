"""The checkpoint file: plain Parquet, written whole or not at all, and checked when read."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.contract import Position
from urnstream.durable import replacing
from urnstream.errors import UrnstreamError
from urnstream.labels import TEXT
from urnstream.model import Model
from urnstream.records import Block, record_width

FORMAT_VERSION = 1
_NAME = re.compile(r"checkpoint-(\d+)\.parquet")


class DamagedCheckpoint(UrnstreamError):
    """The file is cut short, altered, or not a checkpoint."""


class Header(msgspec.Struct, frozen=True, kw_only=True):
    """All that a checkpoint holds beside its rows."""

    format_version: int = FORMAT_VERSION
    settings: dict[str, Any]
    keys: int
    """The number of keys in the state."""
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


def write(path: Path, header: Header, model: Model, blocks: Iterable[Block]) -> None:
    if path.is_dir():
        raise UrnstreamError(f"{path} is a folder. Give a file, such as {path / 'state.parquet'}.")
    text = msgspec.json.encode(header)
    nothing = np.empty((0, record_width(len(model.outcomes))))
    schema = Block(pa.nulls(0, TEXT), nothing, nothing).to_arrow(model).schema
    schema = schema.with_metadata({"urnstream": text, "urnstream.crc32": str(zlib.crc32(text))})
    options = {"use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with replacing(path) as file, pq.ParquetWriter(file, schema, **options) as writer:
        for block in blocks:
            writer.write_batch(block.to_arrow(model))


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


def read_blocks(path: Path, header: Header) -> Iterator[Block]:
    """The state's records. Where a key comes again, the later record stands."""
    paths = [path]
    if header.base is not None and (name := _NAME.fullmatch(path.name)):
        paths[:0] = [path_of(path.parent, n) for n in range(header.base, int(name[1]))]
    width = record_width(len(header.settings["outcomes"]))
    for part in paths:
        with _opened(part) as file:
            rows = 0
            for group in range(file.num_row_groups):
                for batch in file.read_row_group(group).drop_columns("alpha").to_batches():
                    batch.validate(full=True)
                    block = Block.from_arrow(batch)
                    if block.records.shape[1] != width or block.keys.type != TEXT:
                        raise ValueError("its rows do not fit its outcomes")
                    rows += len(batch)
                    yield block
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
