"""Searching and gathering bytes, several times faster than NumPy and Arrow do."""

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Bytes, Int32s, Int64s, allocate, bitmap, values_of, view
from urnstream.kernels.runtime.arithmetic import trailing_zeros
from urnstream.kernels.runtime.jit import lean_kernel
from urnstream.kernels.runtime.memory import (
    COMPARED_BYTES,
    SLACK,
    address_of,
    equal_bytes,
    put_bytes,
)


def places_of(data: bytes, byte: str) -> Int64s:
    """Every place of an ASCII character.

    >>> places_of(b"a,b,,c", ",").tolist()
    [1, 3, 4]
    """
    codes, places = np.frombuffer(data, np.uint8), np.empty(len(data) // 8 + 16, np.int64)
    if (count := _fill_places(codes, ord(byte), places)) > len(places):
        _fill_places(codes, ord(byte), places := np.empty(count, np.int64))
    return places[:count]


@lean_kernel
def _fill_places(data: Bytes, byte: int, places: Int64s) -> int:
    """Fill as many as fit, and return how many there are."""
    count, whole = 0, len(data) - len(data) % COMPARED_BYTES
    for start in range(0, whole, COMPARED_BYTES):
        found = equal_bytes(address_of(data) + start, np.uint8(byte))
        while found:
            places[min(count, len(places) - 1)] = start + trailing_zeros(found)
            count, found = count + 1, found & (found - 1)
    for place in range(whole, len(data)):
        if data[place] == byte:
            places[min(count, len(places) - 1)] = place
            count += 1
    return count


def take_texts(texts: pa.Array, picks: Int32s) -> pa.Array:
    """`texts.take(picks)` for large strings with no nulls, where a pick of −1 gives null."""
    ends, data = values_of(texts, np.int64, extra=1), view(texts.buffers()[2], np.uint8)
    picks, offsets = view(picks, np.int32), allocate(len(picks) + 1, np.int64)
    complete = _fill_offsets(ends, picks, offsets)
    _fill_texts(ends, data, picks, offsets, taken := allocate(offsets.item(-1) + SLACK, np.uint8))
    valid = None if complete else bitmap(picks >= 0)
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(taken)]
    return pa.Array.from_buffers(texts.type, len(picks), buffers)


@lean_kernel
def _fill_offsets(ends: Int64s, picks: Int32s, offsets: Int64s) -> bool:
    """Fill the offsets of the picked texts, and return whether none of them is null."""
    end = offsets[0] = 0
    complete = True
    for row in range(len(picks)):
        if picks[row] >= 0:
            end += ends[picks[row] + 1] - ends[picks[row]]
        else:
            complete = False
        offsets[row + 1] = end
    return complete


@lean_kernel
def _fill_texts(ends: Int64s, data: Bytes, picks: Int32s, offsets: Int64s, taken: Bytes) -> None:
    source, target = address_of(data), address_of(taken)
    for row in range(len(picks)):
        start, length = source + ends[max(picks[row], 0)], offsets[row + 1] - offsets[row]
        put_bytes(target + offsets[row], start, length, source + len(data))
