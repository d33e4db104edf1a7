"""A hash table from UTF-8 text to consecutive numbers, with linear probing.

Text i is `text[ends[i]:ends[i + 1]]`, as in Arrow. A table entry holds 32 bits of the text's hash
above i + 1, and is zero while empty.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from urnstream.kernels.jit import Bytes, Int32s, Int64s, inlined, lean_kernel
from urnstream.kernels.views import prefetch

MISSING = -1
_NUMBER_BITS = 0xFFFFFFFF
_CACHED_TEXTS, _AHEAD = 30_000, 8
_MIXER = 0x2545F4914F6CDD1D


@intrinsic  # type: ignore[untyped-decorator]
def _eight_bytes(_: Any, data: Any, start: Any) -> Any:
    def load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        word = context.get_value_type(types.int64)
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), word.as_pointer())
        return builder.load(address, align=1)

    return types.int64(data, types.int64), load


@inlined
def _last_word(data: Bytes, start: int, length: int) -> int:
    """The last eight bytes, or all of them if there are fewer."""
    if length >= 8:
        return int(_eight_bytes(data, start + length - 8))
    if start + 8 <= len(data):
        return int(_eight_bytes(data, start)) & ((1 << 8 * length) - 1)
    word = 0
    for i in range(length):
        word |= np.int64(data[start + i]).item() << 8 * i
    return word


@inlined
def _mix(state: int, word: int) -> int:
    state = (state ^ word) * _MIXER
    return state ^ (state >> 32 & _NUMBER_BITS)


@inlined
def _hash(data: Bytes, start: int, length: int, seed: int) -> int:
    state = _mix(seed, length)
    for i in range(0, length - 8, 8):
        state = _mix(state, _eight_bytes(data, start + i))
    return _mix(state, _last_word(data, start, length)) * _MIXER >> 32


@inlined
def _same(data: Bytes, start: int, text: Bytes, other: int, length: int) -> bool:
    difference = _last_word(data, start, length) ^ _last_word(text, other, length)
    for i in range(0, length - 8, 8):
        difference |= _eight_bytes(data, start + i) ^ _eight_bytes(text, other + i)
    return difference == 0


@lean_kernel
def number_texts(
    table: Int64s,
    ends: Int64s,
    text: Bytes,
    size: int,
    seed: int,
    offsets: Int64s,
    data: Bytes,
    add: bool,
    numbers: Int32s,
) -> int:
    """Fill `numbers` for the texts in (offsets, data), and return the table's new size.

    An unknown text is added, for which the caller has made room, or else is MISSING.
    """
    mask = len(table) - 1
    for row in range(len(numbers)):
        numbers[row] = _hash(data, offsets[row], offsets[row + 1] - offsets[row], seed)
    for row in range(len(numbers)):
        if size > _CACHED_TEXTS and row + 3 * _AHEAD < len(numbers):
            # A look-up is three loads, each from the one before. Start each some rows early.
            prefetch(table, numbers[row + 3 * _AHEAD] & mask)
            prefetch(ends, table[numbers[row + 2 * _AHEAD] & mask] & _NUMBER_BITS)
            prefetch(text, ends[max((table[numbers[row + _AHEAD] & mask] & _NUMBER_BITS) - 1, 0)])
        start, code = offsets[row], int(numbers[row])
        length = offsets[row + 1] - start
        place = code & mask
        while True:
            entry = table[place]
            number = (entry & _NUMBER_BITS) - 1
            if entry == 0 or (
                entry >> 32 == code
                and ends[number + 1] - ends[number] == length
                and _same(data, start, text, ends[number], length)
            ):
                break
            place = (place + 1) & mask
        if entry == 0 and add:
            number, size, end = size, size + 1, ends[size]
            table[place] = np.int64(code).item() << 32 | size
            for i in range(length):
                text[end + i] = data[start + i]
            ends[size] = end + length
        numbers[row] = number
    return size


@lean_kernel
def rehash(old: Int64s, table: Int64s) -> None:
    mask = len(table) - 1
    for entry in old:
        if entry != 0:
            place = entry >> 32 & mask
            while table[place] != 0:
                place = (place + 1) & mask
            table[place] = entry
