"""Picks fields out of JSON objects with msgspec, and leaves each value as it was written.

Run as a script, it does that for `json_workers`. It imports nothing of ours, so it starts at once.
"""

import mmap
import os
import pickle
import sys
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import Any, BinaryIO

import msgspec

FieldPath = tuple[str, ...]
Paths = tuple[FieldPath, ...]
Found = tuple[list[bytes], list[int]]
"""For each path its values, each ended by a zero byte; and the bad lines, whose values are null."""
_Tree = dict[str, "_Tree"]
_NULL = msgspec.Raw(b"null")
_LINES_AT_ONCE = 1000  # few enough for their objects to stay in the cache


def of_lines(paths: Paths, data: Any, offsets: bytes) -> Found:
    """The lines lie between int32 offsets. Each is in braces, and has its line end."""
    decoder, data, bounds = _decoder(paths), memoryview(data), memoryview(offsets).cast("i")
    getters = [attrgetter(".".join(map(_attribute, path))) for path in paths]
    values: list[list[bytes]] = [[] for _ in paths]
    bad: list[int] = []
    for first in range(0, len(bounds) - 1, _LINES_AT_ONCE):
        records, failed = _records(decoder, data, bounds[first : first + _LINES_AT_ONCE + 1])
        bad += (first + line for line in failed)
        for get, parts in zip(getters, values, strict=True):
            parts.append(b"\0".join(map(get, records)))
    return [b"\0".join([*parts, b""]) for parts in values], bad


def _records(decoder: Any, data: memoryview, bounds: memoryview) -> tuple[list[Any], list[int]]:
    """A record for each line, and the places of the bad lines, whose records are empty."""
    with suppress(msgspec.DecodeError, ValueError):
        records: list[Any] = decoder.decode_lines(data[bounds[0] : bounds[-1]])
        # Lines in braces cannot join into one object, so counting the records checks them all.
        if len(records) == len(bounds) - 1:
            return records, []
    records, bad = [], []
    for line, (start, end) in enumerate(pairwise(bounds)):
        try:
            records.append(decoder.decode(data[start:end]))
        except (msgspec.DecodeError, ValueError):
            records.append(decoder.decode(b"{}"))
            bad.append(line)
    return records, bad


@lru_cache
def _decoder(paths: Paths) -> Any:
    tree: _Tree = {}
    for path in paths:
        node = tree
        for name in path:
            node = node.setdefault(name, {})
    return msgspec.json.Decoder(_struct(tree))


def _attribute(name: str) -> str:
    return f"f{name.encode().hex()}"


def _struct(tree: _Tree) -> type:
    fields: list[tuple[str, Any, Any]] = []
    for name, branch in tree.items():
        kind = _struct(branch) if branch else msgspec.Raw
        fields.append((_attribute(name), kind, kind() if branch else _NULL))
    names = {_attribute(name): name for name in tree}
    return msgspec.defstruct("Record", fields, rename=names, frozen=True, gc=False)


def _serve(shared: mmap.mmap, answers: BinaryIO) -> None:
    """Answer each request on standard input, until the parent closes that or dies."""
    with suppress(EOFError, BrokenPipeError):
        while True:
            paths, offsets = pickle.load(sys.stdin.buffer)
            pickle.dump(of_lines(paths, shared, offsets), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), 0), os.fdopen(int(sys.argv[2]), "wb"))
