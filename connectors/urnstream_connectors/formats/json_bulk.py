"""Reads many JSON objects at once, leaving out any that need a closer look."""

from collections.abc import Sequence
from functools import reduce

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import Bytes, Int32s
from urnstream.kernels.text.scanning import places_of, take_texts
from urnstream_connectors.formats import binary, json_fields
from urnstream_connectors.formats.binary import Flags, Indices
from urnstream_connectors.formats.json_fields import FieldPath
from urnstream_connectors.formats.json_workers import Workers


class BulkReader:
    """Each column takes the first of its paths that has a value.

    One that is `nested` also takes an object or an array, as its JSON text.
    """

    def __init__(
        self, paths: Sequence[Sequence[FieldPath]], nested: Sequence[bool], workers: Workers | None
    ) -> None:
        # msgspec takes no subclass of str, and neither could a worker.
        self._paths = tuple(tuple(map(str, path)) for choices in paths for path in choices)
        self._columns = [*zip(map(len, paths), nested, strict=True)]
        self._of_lines = workers.of_lines if workers else json_fields.of_lines

    def read(self, texts: pa.Array) -> tuple[Indices, list[pa.Array]]:
        """The rows that were read, and their columns as binary. Each text must be in braces."""
        good = np.ones(len(texts), np.bool_)
        data, bounds = _as_lines(texts)
        values, bad = self._of_lines(self._paths, data, bounds.tobytes())
        good[bad] = False
        of_path = iter(values)
        columns = [
            reduce(pc.coalesce, [_texts(next(of_path), good, nested) for _ in range(choices)])
            for choices, nested in self._columns
        ]
        return np.flatnonzero(good), [binary.select(column, good) for column in columns]


def _as_lines(texts: pa.Array) -> tuple[Bytes, Int32s]:
    """End to end, each with a line end, so that an open string cannot run on into the next."""
    data, bounds = binary.unpack(texts)
    if (data[bounds[1:] - 1] == ord("\n")).all():
        return data, bounds
    return binary.unpack(pc.binary_replace_slice(texts, 2**62, 2**62, b"\n"))


def _texts(data: bytes, good: Flags, nested: bool) -> pa.Array:
    """The text of each JSON value. Clears `good` where one is not UTF-8, or is nested unasked.

    `data` is the values as they were written, each ended by a zero byte.
    """
    codes = np.frombuffer(data, np.uint8)
    ends = places_of(data, "\0")
    starts = np.append(0, ends[:-1] + 1)
    first = codes[starts]
    if not nested:
        good &= first | 32 != ord("{")  # setting this bit turns a square bracket into a brace
    quoted = first == ord('"')
    # The even pieces are the values without their quotes. Only null begins with an n.
    bounds = np.column_stack([starts + quoted, ends - quoted]).ravel()
    order = np.where(first == ord("n"), -1, np.arange(0, len(bounds), 2, dtype=np.int32))
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    pieces = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    values = take_texts(pieces, order).cast(pa.binary())
    if b"\\" not in data and data.isascii():
        return values
    special = codes == ord("\\")
    try:
        data.decode()
    except UnicodeError:
        special |= codes > 127
    rows = np.flatnonzero(good & np.logical_or.reduceat(special, starts))
    # Each spelling is read once, since Python's `json` escapes every letter beyond ASCII.
    written = binary.cut(data, np.append(starts, len(data))).take(binary.to_indices(rows))
    spellings = written.dictionary_encode()
    plain = binary.pack([_plain(text[:-1]) for text in spellings.dictionary.to_pylist()])
    plain = plain.take(spellings.indices)
    good[rows] = binary.to_flags(plain.is_valid())
    return binary.scatter([(np.arange(len(ends)), values), (rows, plain)], len(ends))


def _plain(value: bytes) -> bytes | None:
    """A string without quotes and escapes, or another value as it is. None if it is not text."""
    try:
        text: str = msgspec.json.decode(value) if value.startswith(b'"') else value.decode()
        return text.encode()
    except (msgspec.DecodeError, ValueError):
        return None
