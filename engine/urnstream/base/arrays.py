"""Between NumPy and Arrow without copies."""

import os
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Bytes = NDArray[np.uint8]
NO_TIME = np.iinfo(np.int64).min
"""Stands for a missing time among nanoseconds."""

_POOLED_LENGTH = 8192
_LARGE_BYTES = 64 << 20
_arrow_type = cache(pa.from_numpy_dtype)


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """A contiguous vector of numbers. `pa.array` is slower, and imports pandas."""
    buffers = [None, pa.py_buffer(values)]
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), buffers)


def text_array(texts: Iterable[str]) -> pa.Array:
    """Large strings. `pa.array` would import pandas."""
    encoded = [text.encode() for text in texts]
    offsets = np.array([0, *accumulate(map(len, encoded))], np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def text_bytes(texts: pa.Array) -> NDArray[np.uint8]:
    """The bytes of large strings, end to end."""
    offsets = values_of(texts, np.int64, extra=1)
    return view(texts.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]


def holds_any(codes: Bytes, marks: bytes) -> bool:
    data = codes.tobytes()
    return any(mark in data for mark in marks)


def text_lengths(texts: pa.Array) -> NDArray[np.int64]:
    """Of large strings, in bytes."""
    offsets = values_of(texts, np.int64, extra=1)
    lengths: NDArray[np.int64] = offsets[1:] - offsets[:-1]
    return lengths


def bitmap(flags: NDArray[np.bool_]) -> pa.Buffer:
    """A bit for each flag, as Arrow keeps booleans and marks the values that are not null."""
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def with_nulls(values: NDArray[Any], valid: NDArray[np.bool_]) -> pa.Array:
    """As `to_arrow`, with null where a value is not `valid`."""
    buffers = [bitmap(valid), pa.py_buffer(values)]
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), buffers)


def nullable(values: NDArray[Any]) -> pa.Array:
    """Booleans, or floats with null for NaN."""
    if values.dtype == np.bool_:
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, bitmap(values)])
    return with_nulls(values, values == values)


def values_of(array: pa.Array, dtype: DTypeLike, extra: int = 0) -> NDArray[Any]:
    """A read-only view of an array's numbers, or of its offsets with `extra=1`. Nulls are junk."""
    start = array.offset
    return view(array.buffers()[1], dtype)[start : start + len(array) + extra]


def view(buffer: Any, dtype: DTypeLike) -> NDArray[Any]:
    # Always read-only, since numba would compile a kernel again for a writable array.
    memory = memoryview(b"" if buffer is None else buffer).toreadonly()
    return np.frombuffer(memory, dtype, memory.nbytes // np.dtype(dtype).itemsize)


def allocate(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`, from Arrow's pool, which reuses pages that the system would map afresh."""
    if length < _POOLED_LENGTH:
        return np.empty(length, dtype)
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def distinct(values: pa.Array) -> pa.Array:
    """An array's dictionary, if it has one, or else the array. Values may still repeat."""
    return getattr(values, "dictionary", values)


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def grown(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array, or a copy with at least `rows` rows. Spare rows cost no memory until written."""
    if rows <= len(array):
        return array
    factor = 2
    # A copy doubles the memory in use, so a large array takes enough addresses to need few more.
    if array.nbytes >= _LARGE_BYTES:
        factor = max(2, min(32, _free_addresses() // array.nbytes))
    larger = np.zeros((max(rows, factor * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _free_addresses() -> int:
    """How many bytes an array may reserve at no cost, if it leaves them unwritten."""
    if os.name != "posix":
        return 0  # Windows charges for memory when it is reserved
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return 0
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    """Where each of some consecutive runs starts, and then where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
