"""Binary arrays, and masks and indices over them, made from NumPy without a copy or pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import bitmap, nullable, values_of, with_nulls

Flags = NDArray[np.bool_]
Indices = NDArray[np.int64]


def to_flags(mask: pa.Array) -> Flags:
    """The values of a boolean array that has no nulls."""
    if not len(mask):
        return np.zeros(0, np.bool_)
    bits = np.unpackbits(np.frombuffer(mask.buffers()[1], np.uint8), bitorder="little")
    return bits[mask.offset : mask.offset + len(mask)].view(np.bool_)


def to_indices(indices: Indices) -> pa.Array:
    """Indices for `take`, where a negative one gives null."""
    return with_nulls(indices, indices >= 0)


def cut(data: bytes | memoryview, bounds: Indices) -> pa.Array:
    """The pieces of `data` between consecutive bounds, without a copy."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)


def pack(values: Sequence[bytes | None]) -> pa.Array:
    """A binary array of the values."""
    filled = [value or b"" for value in values]
    bounds = np.cumsum([0, *map(len, filled)], dtype=np.int32)
    present = np.array([value is not None for value in values], np.bool_)
    buffers = [bitmap(present), pa.py_buffer(bounds), pa.py_buffer(b"".join(filled))]
    return pa.Array.from_buffers(pa.binary(), len(values), buffers)


def unpack(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of a binary array, end to end, and the bounds of each value in them."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def lengths(texts: pa.Array) -> NDArray[np.int32]:
    return np.diff(unpack(texts)[1])


def by_row(flags: Flags, values: pa.Array) -> Flags:
    """From a flag for each of the `distinct` values, a flag for each row."""
    if not pa.types.is_dictionary(values.type):
        return flags
    if not flags.any():
        return np.zeros(len(values), np.bool_)
    return flags.take(values_of(values.indices, np.int32))


def as_strings(values: pa.Array) -> pa.Array:
    """Binary values, or a dictionary of them, that are known to be UTF-8."""
    encoded = pa.types.is_dictionary(values.type)
    return values.view(pa.dictionary(pa.int32(), pa.string()) if encoded else pa.string())


def unquoted(codes: NDArray[np.uint8]) -> Flags:
    """False from each opening quote up to its closing one."""
    runs = np.diff(np.flatnonzero(codes == ord('"')), prepend=0, append=len(codes))
    return np.repeat(np.arange(len(runs)) & 1 == 0, runs)


def select(values: pa.Array, flags: Flags) -> pa.Array:
    return values if flags.all() else values.filter(nullable(flags))


def scatter(parts: Sequence[tuple[Indices, pa.Array]], size: int) -> pa.Array:
    """One array from parts that each name their rows, in rising order. Other rows are null.

    A later part overrides an earlier one, and values for row -1 are dropped.
    """
    used = [part for part in parts if len(part[0])] or [parts[0]]
    if len(used) == 1 and len(used[0][0]) == size and (used[0][0] >= 0).all():
        return used[0][1]
    order = np.full(size + 1, -1)
    start = 0
    for rows, _ in used:
        order[rows] = np.arange(start, start + len(rows))
        start += len(rows)
    return pa.concat_arrays([values for _, values in used]).take(to_indices(order[:size]))
