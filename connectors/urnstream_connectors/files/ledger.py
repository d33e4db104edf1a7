"""Remembers how far each file has been read, and knows a file again by its content."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import chain, count
from typing import Protocol

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Position
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.streams import Blocks, reading
from urnstream_connectors.files.trail import EDGE_BYTES, Entry, Trail, leads, resembles

BOOKMARK = "following:"
"""Begins the key of an entry that stands for a followed name, and not for a file."""
_CLOCK_TICK_NS = 20_000_000

Index = dict[str, dict[int, dict[str, list[str]]]]
"""Keys, by their entries' lead, size and hash."""


class Reader(Protocol):
    """Reads one input, in one format."""

    def content(self) -> Blocks:
        """The bytes that its entries describe."""

    def sample(self) -> list[bytes]:
        """Its first records, as its entries sample them."""

    def open(self, entry: Entry | None) -> None:
        """Go to the record after those of an entry."""

    def read(self, limit: int) -> Batch | None:
        """As for a source, with `progress` through this input alone."""

    def entry(self, unread: int) -> Entry | None:
        """What has been read, if any record has."""

    def close(self) -> None: ...


class Ledger:
    """An entry stands for one file in a run, so two identical files have an entry each."""

    def __init__(self, position: Position | None) -> None:
        self._entries: Position = dict(position or {})
        self._keys: dict[Input, str] = {}

    def recognise(self, inputs: Sequence[Input], reader: Callable[[Input], Reader]) -> list[Input]:
        """Pairs files with entries, and gives the files that may hold something unread."""
        stamps = {(e["path"], e.get("stamp")): key for key, e in self._entries.items()}
        pending = []
        for file in inputs:
            now = stamp(file)
            if now and (key := stamps.get((file.path, now))):
                self._keys[file] = key
            else:
                pending.append(file)
        unpaired = self._entries.keys() - self._keys.values()
        free = {key: self._entries[key] for key in unpaired if not key.startswith(BOOKMARK)}
        index = index_of(free)
        files = [file for file in pending if free and file.size is not None]
        pairs = [
            (free[key]["path"] != file.path, -free[key]["bytes"], order, key)
            for order, file in enumerate(files)
            for key in prefixes(reader(file).content(), index)
            if not file.is_copy or free[key]["path"] == file.path
        ]
        for *_, order, key in sorted(pairs):
            if key in free and files[order] not in self._keys:
                self._keys[files[order]] = key
                del free[key]
        by_path = defaultdict(list)
        for entry in free.values():
            by_path[entry["path"]].append(entry)
        for file in files:
            if file not in self._keys and file.path in by_path:
                sample = reader(file).sample()
                if any(resembles(entry, sample) for entry in by_path[file.path]):
                    raise UrnstreamError(
                        f"{file.name} has changed in the part that was already counted; restore "
                        "it, start again with a new state, or rename it if its records are all new"
                    )
        return pending

    def entry(self, file: Input) -> Entry | None:
        return self._entries[self._keys[file]] if file in self._keys else None

    def position(self, file: Input | None = None, entry: Entry | None = None) -> Position:
        """Every entry, with the given one for the file that is being read."""
        entries = dict(self._entries)
        if file and entry:
            entries[self._key(file, entry)] = {**entry, "path": file.path}
        return entries

    def finish(self, file: Input, entry: Entry, stamp: str | None) -> None:
        self._entries[self._key(file, entry)] = {**entry, "path": file.path, "stamp": stamp}

    def _key(self, file: Input, entry: Entry) -> str:
        return self._keys.get(file) or new_key(entry, self._entries)


def new_key(entry: Entry, taken: Position) -> str:
    """Named after the file's first bytes, and kept from run to run as the file grows."""
    keys = chain([entry["head"]], (f"{entry['head']}-{n}" for n in count(2)))
    return next(key for key in keys if key not in taken)


def stamp(file: Input) -> str | None:
    """Changes whenever the file does. None if it is so fresh that a change might not show."""
    if file.size is None:
        return None
    with reading(file.name):
        status = os.stat(file.path)
    if time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return None
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def index_of(entries: Position) -> Index:
    index: Index = defaultdict(dict)
    for key, entry in entries.items():
        sizes = index[entry["lead"]]
        sizes.setdefault(entry["bytes"], {}).setdefault(entry["sha256"], []).append(key)
    return index


def prefixes(content: Blocks, index: Index) -> Iterator[str]:
    """The keys of the entries whose bytes the file begins with."""
    with closing(content) as blocks:
        data = b""
        while len(data) < EDGE_BYTES and (block := next(blocks, b"")):
            data += block
        trail = Trail()
        for sizes in (index[lead] for lead in leads(data[:EDGE_BYTES]) if lead in index):
            for size in sorted(sizes):
                while trail.size < size and (data := data or next(blocks, b"")):
                    trail, data = trail.plus(data[: size - trail.size]), data[size - trail.size :]
                if trail.size < size:
                    return
                yield from sizes[size].get(trail.hasher.hexdigest(), [])
