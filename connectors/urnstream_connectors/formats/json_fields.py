"""Picks fields out of JSON objects with msgspec, and leaves each value as it was written.

Run as a script, it does that for `json_workers`. It imports nothing of ours, so it starts at once.
"""

import mmap
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, BinaryIO

import msgspec

FieldPath = tuple[str, ...]
Paths = tuple[FieldPath, ...]
_Tree = dict[str, "_Tree"]
_NULL = msgspec.Raw(b"null")


def of_lines(paths: Paths, data: Any, count: int) -> list[bytes] | None:
    """For each path its values, each ended by a zero byte. None if any object is bad.

    Lines in braces cannot join into one object, so counting the records checks them all.
    """
    with suppress(msgspec.DecodeError, ValueError):
        records = _decoder(paths).decode_lines(data)
        return _values(paths, records) if len(records) == count else None
    return None


def of_each(paths: Paths, texts: Sequence[bytes]) -> tuple[list[bytes], list[int]]:
    """As `of_lines`, with the places of the bad texts, whose values are null."""
    decode, records, bad = _decoder(paths).decode, list[Any](), []
    decoded = map(decode, texts)
    while len(records) < len(texts):
        try:
            records.extend(decoded)  # keeps what came before a failure
        except (msgspec.DecodeError, ValueError):
            bad.append(len(records))
            records.append(decode(b"{}"))
    return _values(paths, records), bad


def _values(paths: Paths, records: list[Any]) -> list[bytes]:
    getters = (attrgetter(".".join(map(_attribute, path))) for path in paths)
    return [b"\0".join([*map(get, records), b""]) for get in getters]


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
            paths, size, count = pickle.load(sys.stdin.buffer)
            pickle.dump(of_lines(paths, memoryview(shared)[:size], count), answers)
            answers.flush()


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), 0), os.fdopen(int(sys.argv[2]), "wb"))
