"""Turns JSON texts, each one object, into columns of text.

msgspec reads them in bulk. What it leaves goes to `json`, which also takes NaN and stray bytes, or
says what is wrong. Where both accept a text they agree, so a record's result does not depend on
its neighbours.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.contract import Nested
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags
from urnstream_connectors.formats.json_bulk import BulkReader
from urnstream_connectors.formats.json_workers import Workers

MAX_DEPTH = 256
BULK_RECORDS = 64  # fewer, as a live feed brings, are read sooner one by one
NOT_UTF8 = "not UTF-8 text; name the encoding with --encoding"

_MOST_PADDING = 16  # a text with more blanks at an end is read by itself
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_LENIENT = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)
_LENIENT_RAW = json.JSONDecoder(
    parse_int=msgspec.Raw, parse_float=msgspec.Raw, parse_constant=str, strict=False
)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class JsonRecords:
    """Reads the given columns. `a.b` is the field of that name or, failing that, `b` within `a`."""

    def __init__(self, columns: Sequence[str], workers: Workers | None = None) -> None:
        self._columns = list(columns)
        self._paths = [list(dict.fromkeys([(name,), tuple(name.split("."))])) for name in columns]
        paths = [path for choices in self._paths for path in choices]
        # No schema can describe a field that is wanted both as a value and as an object.
        clash = any(a != b and a == b[: len(a)] for a in paths for b in paths)
        nested = [isinstance(name, Nested) for name in columns]
        escaped = any(map(_NEEDS_ESCAPE.search, columns))  # msgspec refuses such a field name
        self._bulk = None if clash or escaped else BulkReader(self._paths, nested, workers)

    def parse(self, texts: pa.Array) -> tuple[pa.Table, dict[int, str]]:
        """A row for each text of a binary array, and the reason for each row left unreadable.

        >>> table, bad = JsonRecords(["a.b"]).parse(binary.pack([b'{"a": {"b": 1.10}}', b"[]"]))
        >>> table.to_pydict(), bad
        ({'a.b': ['1.10', None]}, {1: 'not a JSON object'})
        """
        unreadable = dict.fromkeys(_too_deep(texts), f"nested more than {MAX_DEPTH} deep")
        left = np.ones(len(texts), np.bool_)
        left[list(unreadable)] = False
        parts = []
        if self._bulk and len(texts) >= BULK_RECORDS and (likely := left & _braced(texts)).any():
            rows, columns = self._bulk.read(binary.select(texts, likely))
            rows = np.flatnonzero(likely)[rows]
            parts.append((rows, columns))
            left[rows] = False
        rows = np.flatnonzero(left)
        records: list[Sequence[bytes | None]] = []
        for row, text in zip(rows.tolist(), binary.select(texts, left).to_pylist(), strict=True):
            try:
                records.append(self._with_json(text or b""))
            except ValueError as error:
                records.append([None] * len(self._columns))
                unreadable[row] = str(error)
        indices = range(len(self._columns))
        parts.append((rows, [binary.pack([record[i] for record in records]) for i in indices]))
        merged = [binary.scatter([(r, c[i]) for r, c in parts], len(texts)) for i in indices]
        return pa.table([column.view(pa.string()) for column in merged], self._columns), unreadable

    def _with_json(self, text: bytes) -> list[bytes | None]:
        record = _load(text)
        values: list[bytes | None] = []
        for name, choices in zip(self._columns, self._paths, strict=True):
            for path in choices:
                if (value := _reach(record, path)) is not None:
                    break
            if isinstance(value, dict | list) and not isinstance(name, Nested):
                raise ValueError(f"{name!r} holds an object or an array, not a value")
            if isinstance(value, bool):
                value = "true" if value else "false"
            try:
                value = _json_text(text, path) if isinstance(value, dict | list) else value
                values.append(None if value is None else value.encode())
            except UnicodeError:
                raise ValueError(f"{name!r} is {NOT_UTF8}") from None
        return values


def field_names(texts: pa.Array) -> list[str]:
    """The dotted names of the fields in the first thousand texts, for messages."""
    names: dict[str, None] = {}
    for text in texts[:1000].to_pylist():
        with suppress(ValueError, RecursionError):
            names.update(dict.fromkeys(_names(_load(text or b""))))
    return list(names)


def outside_strings(data: bytes) -> NDArray[np.uint8]:
    """The bytes of JSON text, with zero in place of what is quoted."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(data, np.uint8)
    return codes * binary.unquoted(codes)


def _too_deep(texts: pa.Array) -> Iterator[int]:
    """Checked first, because the libraries recurse and each gives up at another depth."""
    data, bounds = binary.unpack(texts)
    if not (np.diff(bounds) > 2 * MAX_DEPTH).any():  # each level takes two bytes
        return
    # Setting this bit turns square brackets into braces.
    openings = np.diff(np.searchsorted(np.flatnonzero(data | 32 == ord("{")), bounds))
    for row in np.flatnonzero((openings > MAX_DEPTH) & (np.diff(bounds) > 2 * MAX_DEPTH)).tolist():
        codes = outside_strings(texts[row].as_py()) | 32
        steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
        if steps[steps != 0].cumsum().max(initial=0) > MAX_DEPTH:
            yield row


def _braced(texts: pa.Array) -> Flags:
    data, bounds = binary.unpack(texts)
    if not len(data):
        return np.zeros(len(texts), np.bool_)
    first, last = bounds[:-1].astype(np.int64), bounds[1:].astype(np.int64) - 1
    braced = np.ones(len(texts), np.bool_)
    for places, step, brace in ((first, 1, "{"), (last, -1, "}")):
        for _ in range(_MOST_PADDING):
            if not (blank := (codes := data.take(places, mode="clip")) <= ord(" ")).any():
                break
            places += step * blank
        braced &= codes == ord(brace)
    return braced & (first < last)


def _load(text: bytes, decoder: json.JSONDecoder = _LENIENT) -> dict[str, Any]:
    try:
        record = decoder.decode(text.decode(errors="surrogateescape").strip("\ufeff \t\r\n"))
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return record


def _json_text(text: bytes, path: Sequence[str]) -> str:
    """An object or array as it was typed or, in a record that only `json` takes, as valid JSON."""
    try:
        value = text
        for name in path:
            value = bytes(_FIELDS.decode(value)[name])
    except (msgspec.DecodeError, ValueError):
        value = msgspec.json.encode(_reach(_load(text, _LENIENT_RAW), path))
    return value.decode()


def _reach(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _names(record: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict) and value:
            yield from _names(value, f"{prefix}{name}.")
        else:
            yield prefix + name
