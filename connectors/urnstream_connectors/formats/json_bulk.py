"""Reads many JSON objects at once, leaving out any that need a closer look."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags, Indices

FieldPath = tuple[str, ...]
_Tree = dict[str, "_Tree"]
_NULL = msgspec.Raw(b"null")


class BulkReader:
    """Each column takes the first of its paths that has a value.

    One that is `nested` also takes an object or an array, as its JSON text.
    """

    def __init__(self, paths: Sequence[Sequence[FieldPath]], nested: Sequence[bool]) -> None:
        self._paths, self._nested = paths, nested
        self._tree: _Tree = {}
        for path in (path for choices in paths for path in choices):
            node = self._tree
            for name in path:
                node = node.setdefault(name, {})
        self._decoder: Any = msgspec.json.Decoder(_struct(self._tree))

    def read(self, texts: pa.Array) -> tuple[Indices, list[pa.Array]]:
        """The rows that were read, and their columns as binary. Each text must be in braces."""
        good = np.ones(len(texts), np.bool_)
        records = self._all_at_once(texts) or self._one_by_one(texts, good)
        columns = []
        for choices, nested in zip(self._paths, self._nested, strict=True):
            getters = [attrgetter(".".join(map(_attribute, path))) for path in choices]
            values = (_texts(map(get, records), good, nested) for get in getters)
            columns.append(pc.coalesce(*values))
        return np.flatnonzero(good), [binary.select(column, good) for column in columns]

    def _all_at_once(self, texts: pa.Array) -> list[Any] | None:
        """Texts in braces cannot join into one object, so counting the records checks them all."""
        with suppress(msgspec.DecodeError, ValueError):
            records: list[Any] = self._decoder.decode_lines(binary.unpack(texts)[0].data)
            return records if len(records) == len(texts) else None
        return None

    def _one_by_one(self, texts: pa.Array, good: Flags) -> list[Any]:
        records: list[Any] = []
        decoded = map(self._decoder.decode, texts.to_pylist())
        while len(records) < len(texts):
            try:
                records.extend(decoded)  # keeps what came before a failure
            except (msgspec.DecodeError, ValueError):
                good[len(records)] = False
                records.append(self._decoder.decode(b"{}"))
        return records


def _texts(tokens: Iterable[bytes], good: Flags, nested: bool) -> pa.Array:
    """The text of each JSON value. Clears `good` where one is not UTF-8, or is nested unasked."""
    data = b"\0".join([*tokens, b""])
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == 0)
    starts = np.append(0, ends[:-1] + 1)
    first = codes[starts]
    if not nested:
        good &= first | 32 != ord("{")  # setting this bit turns a square bracket into a brace
    quoted = first == ord('"')
    bounds = np.column_stack([starts + quoted, ends - quoted]).ravel()
    order = np.where(first == ord("n"), -1, np.arange(0, len(bounds), 2))
    values = binary.cut(data, bounds).take(binary.to_indices(order))
    special = codes == ord("\\")
    try:
        data.decode()
    except UnicodeError:
        special |= codes > 127
    rows = np.unique(np.searchsorted(ends, np.flatnonzero(special)))
    rows = rows[good[rows]]
    plain: list[bytes | None] = []
    for row, start, end in np.column_stack([rows, starts[rows], ends[rows]]).tolist():
        try:
            token = data[start:end]
            plain.append((msgspec.json.decode(token) if quoted[row] else token.decode()).encode())
        except (msgspec.DecodeError, ValueError):
            plain.append(None)
            good[row] = False
    return binary.scatter([(np.arange(len(ends)), values), (rows, binary.pack(plain))], len(ends))


def _attribute(name: str) -> str:
    return f"f{name.encode().hex()}"


def _struct(tree: _Tree) -> type:
    fields: list[tuple[str, Any, Any]] = []
    for name, branch in tree.items():
        kind = _struct(branch) if branch else msgspec.Raw
        fields.append((_attribute(name), kind, kind() if branch else _NULL))
    names = {_attribute(name): str(name) for name in tree}  # msgspec takes no subclass
    return msgspec.defstruct("Record", fields, rename=names, frozen=True, gc=False)
