"""`--explode`: a row for each element of the arrays on a path, in Arrow's types or in JSON text."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import Int64s, to_arrow
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT, as_text, valid_text
from urnstream.contract import Nested

_ARRAYS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)
_PLAIN = str | int | float | bool | None
_NOT_AN_ARRAY = "{} is not an array or an object, so it cannot be exploded."


def is_array(kind: pa.DataType) -> bool:
    return isinstance(kind, _ARRAYS)


def field_of(column: pa.Array, name: str, path: Sequence[str]) -> pa.Array:
    """The field at a path within the structs of the column `name`."""
    return _Typed(column, name).field(path).values()[0]


def within_array(name: str, array: str) -> str:
    return (
        f"{quoted(name)} is missing: {quoted(array)} is an array. "
        f"Give --explode {array} to make a record of each element."
    )


@dataclass(frozen=True)
class Elements:
    columns: dict[str, pa.Array]
    records: Int64s
    """The record that each element came from."""
    problems: dict[int, str]
    """The reason against each bad element."""
    unreadable: dict[int, str]
    """The reason against each record that could not be taken apart."""


def explode(column: pa.Array, path: str, names: Sequence[str]) -> Elements:
    """`column` holds the first step of the path, and each of the `names` begins with that step.

    An object on the path is one element, and a null is none.

    >>> texts = pa.array(['[{"id": 7, "b": [1, 2.50]}, {"id": 8}]', None, '{"b": [3]}'])
    >>> found = explode(texts, "a.b", ["a.id", "a.b"])
    >>> found.records.tolist(), [values.to_pylist() for values in found.columns.values()]
    ([0, 0, 2], [['7', '7', None], ['1', '2.50', '3']])
    """
    steps = path.split(".")
    unreadable: dict[int, str] = {}
    level: _Typed | _Parsed = _Typed(column, steps[0])
    if not pa.types.is_nested(column.type):
        level = _Parsed(_parsed(column, _decoder(path, tuple(names)), steps[0], unreadable))
    records, refused = np.arange(len(column)), dict[str, Any]()
    columns: dict[str, pa.Array] = {}
    for depth in range(1, len(steps) + 1):
        here = ".".join(steps[:depth])
        level, parents, scalars = level.elements()
        unreadable |= dict.fromkeys(records[scalars].tolist(), _NOT_AN_ARRAY.format(quoted(here)))
        records = records[parents]
        columns = {name: values.take(to_arrow(parents)) for name, values in columns.items()}
        refused = {name: flags[parents] for name, flags in refused.items()}
        for name in names:
            parts = name.split(".")
            deeper = depth < len(steps) and parts[: depth + 1] == steps[: depth + 1]
            if parts[:depth] == steps[:depth] and not deeper:
                columns[name], nested = level.field(parts[depth:]).values()
                if nested.any() and not isinstance(name, Nested):
                    refused[name] = nested
        level = level.field(steps[depth : depth + 1])
    problems = {
        row: f"{quoted(name)} holds an object or an array, not a value."
        for name, flags in refused.items()
        for row in np.flatnonzero(flags).tolist()
    }
    return Elements(columns, records, problems, unreadable)


class _Typed:
    """The values at one place in the records, as an Arrow array."""

    def __init__(self, array: pa.Array, name: str) -> None:
        self._array, self._name = array, name

    def elements(self) -> tuple["_Typed", Int64s, list[int]]:
        """The elements, the row that each is in, and the rows that hold a plain value instead."""
        array = self._array
        if pa.types.is_map(array.type):
            array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        if is_array(array.type):
            lengths = np.nan_to_num(np.array(pc.list_value_length(array), np.float64)).astype(int)
            return _Typed(array.flatten(), self._name), np.arange(len(array)).repeat(lengths), []
        rows = np.flatnonzero(array.is_valid().to_numpy(zero_copy_only=False))
        if len(rows) and not pa.types.is_struct(array.type):
            raise UrnstreamError(
                f"{quoted(self._name)} holds {array.type}, not arrays. Check --explode."
            )
        return _Typed(array.take(to_arrow(rows)), self._name), rows, []

    def field(self, path: Sequence[str]) -> "_Typed":
        array, name = self._array, self._name
        for place, step in enumerate(path):
            fields = [field.name for field in array.type] if pa.types.is_struct(array.type) else []
            wanted = ".".join([name, *path[place:]])
            if is_array(array.type):
                raise UrnstreamError(within_array(wanted, name))
            if step in fields:
                array = pc.struct_field(array, [step])
            elif not pa.types.is_null(array.type):
                raise UrnstreamError(
                    f"There is no field {quoted(wanted)}. "
                    f"The fields of {quoted(name)} are {listed(fields, 50) or 'none'}."
                )
            name = f"{name}.{step}"
        return _Typed(array, name)

    def values(self) -> tuple[pa.Array, Any]:
        """A column, and flags for the rows whose arrays or objects became text. Here none do."""
        return self._array, np.zeros(0, np.bool_)


class _Parsed:
    """The same, as Python's lists and dicts, since JSON need not have one type in each record."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values

    def elements(self) -> tuple["_Parsed", Int64s, list[int]]:
        lists = [v if type(v) is list else [v] if type(v) is dict else () for v in self._values]
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        empty = np.flatnonzero(lengths == 0).tolist()
        scalars = [row for row in empty if self._values[row] not in (None, [])]
        parents = np.arange(len(lists)).repeat(lengths)
        return _Parsed([*chain.from_iterable(lists)]), parents, scalars

    def field(self, path: Sequence[str]) -> "_Parsed":
        values = self._values
        for step in path:
            values = [value.get(step) if type(value) is dict else None for value in values]
        return _Parsed(values)

    def values(self) -> tuple[pa.Array, Any]:
        encode = msgspec.json.encode
        texts = [v if v is None or type(v) is str else encode(v) for v in self._values]
        nested = np.zeros(len(texts), np.bool_)
        if not {dict, list}.isdisjoint(map(type, self._values)):
            nested[:] = [type(value) in (dict, list) for value in self._values]
        return pa.array(texts, TEXT), nested


@lru_cache(maxsize=16)
def _decoder(path: str, names: tuple[str, ...]) -> Any:
    """It builds only the fields that are named, which is several times quicker than all."""

    def kind(wanted: list[list[str]]) -> Any:
        if [] in wanted:
            return Any
        steps = dict.fromkeys(parts[0] for parts in wanted)
        inner = {step: kind([parts[1:] for parts in wanted if parts[0] == step]) for step in steps}
        one = TypedDict("Object", inner, total=False) | _PLAIN  # type: ignore[operator]
        return one | list[one | list[Any]]  # type: ignore[valid-type]

    wanted = [name.split(".")[1:] for name in names]
    steps = path.split(".")[1:]
    # The arrays on the path must be built, to be counted, even if nothing in them is named.
    if not any(parts[: len(steps)] == steps for parts in wanted):
        wanted.append(steps)
    return msgspec.json.Decoder(kind(wanted), float_hook=msgspec.Raw)  # 1.10 stays as typed


def _parsed(column: pa.Array, decoder: Any, name: str, unreadable: dict[int, str]) -> list[Any]:
    column, invalid = valid_text(column)
    texts = as_text(column, quoted(name)).cast(TEXT).to_pylist()
    values: list[Any] = [None] * len(texts)
    failed = np.flatnonzero(invalid).tolist()
    for row, text in enumerate(texts):
        if text:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                values[row] = decoder.decode(text)
                continue
            failed.append(row)
    unreadable |= dict.fromkeys(failed, _NOT_AN_ARRAY.format(quoted(name)))
    return values
