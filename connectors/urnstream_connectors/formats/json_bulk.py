"""Reads many JSON objects at once, leaving out any that need a closer look."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags, Indices

FieldPath = tuple[str, ...]
_Tree = dict[str, "_Tree"]
_Part = tuple[Indices, list[pa.Array]]
_NULL = msgspec.Raw(b"null")
_CHECKER: Any = msgspec.json.Decoder(msgspec.defstruct("Anything", [], gc=False))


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
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(_struct(self._tree)).decode

    def read(self, texts: pa.Array) -> _Part:
        """The rows that were read, and their columns as binary. Each text must be in braces."""
        return self._with_arrow(texts) or self._with_msgspec(texts)

    def _with_arrow(self, texts: pa.Array) -> _Part | None:
        """All or nothing, without the GIL. Fractions are refused, since 1.10 would become 1.1."""
        data, _ = binary.unpack(texts)
        try:
            first = texts[0].as_py()
            schema = pa.schema(_fields(self._tree, self._decode(first)))
            bare = _only_wanted(msgspec.json.decode(first), self._tree)
            others = "error" if bare else "ignore"
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior=others),
            )
            table.validate(full=True)
            records = table.to_struct_array().combine_chunks()
            fields = [[pc.struct_field(records, list(p)) for p in paths] for paths in self._paths]
            if not bare or any(paths[-1].null_count for paths in fields):
                # Arrow overlooks some faults in what it skips, and takes `nul` for null.
                _CHECKER.decode_lines(data.data)
        except (pa.ArrowException, msgspec.DecodeError, ValueError):
            return None
        if len(table) != len(texts):
            return None
        if any(f.type == pa.int64() for choices in fields for f in choices) and _minus_zero(data):
            return None
        columns = [pc.coalesce(*(f.cast(pa.string()) for f in choices)) for choices in fields]
        return np.arange(len(texts)), [column.view(pa.binary()) for column in columns]

    def _with_msgspec(self, texts: pa.Array) -> _Part:
        good = np.ones(len(texts), np.bool_)
        records: list[Any] = []
        decoded = map(self._decode, texts.to_pylist())
        while len(records) < len(texts):
            try:
                records.extend(decoded)  # keeps what came before a failure
            except (msgspec.DecodeError, ValueError):
                good[len(records)] = False
                records.append(self._decode(b"{}"))
        columns = []
        for choices, nested in zip(self._paths, self._nested, strict=True):
            getters = [attrgetter(".".join(map(_attribute, path))) for path in choices]
            values = (_texts(map(get, records), good, nested) for get in getters)
            columns.append(pc.coalesce(*values))
        return np.flatnonzero(good), [binary.select(column, good) for column in columns]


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


def _only_wanted(value: Any, tree: _Tree) -> bool:
    fields = value.items() if isinstance(value, dict) else ()
    return all(name in tree and _only_wanted(inner, tree[name]) for name, inner in fields)


def _minus_zero(data: NDArray[np.uint8]) -> bool:
    """The one integer that does not come back as it was typed."""
    signs = np.flatnonzero(data[:-2] == ord("-"))
    return bool(np.isin(data[signs[data[signs + 1] == ord("0")] + 2], list(b",} \t\r\n")).any())


def _fields(tree: _Tree, example: Any) -> list[tuple[str, pa.DataType]]:
    """Arrow needs each field's type, so take the one that it has in an example."""
    fields = []
    for name, branch in tree.items():
        value = getattr(example, _attribute(name))
        if branch:
            kind = pa.struct(_fields(branch, value))
        elif bytes(value) in (b"true", b"false"):
            kind = pa.bool_()
        else:
            kind = pa.int64() if bytes(value).lstrip(b"-").isdigit() else pa.string()
        fields.append((name, kind))
    return fields


def _attribute(name: str) -> str:
    return f"f{name.encode().hex()}"


def _struct(tree: _Tree) -> type:
    fields: list[tuple[str, Any, Any]] = []
    for name, branch in tree.items():
        kind = _struct(branch) if branch else msgspec.Raw
        fields.append((_attribute(name), kind, kind() if branch else _NULL))
    names = {_attribute(name): str(name) for name in tree}  # msgspec takes no subclass
    return msgspec.defstruct("Record", fields, rename=names, frozen=True, gc=False)
