"""A hash table from UTF-8 text to consecutive numbers, with linear probing.

Text i is `text[ends[i]:ends[i + 1]]`, as in Arrow. A table entry holds 32 bits of the text's hash
above i + 1, and is zero while empty.
"""

import numpy as np

from urnstream.base.arrays import Bytes, Int32s, Int64s
from urnstream.kernels.runtime.jit import inlined, lean_kernel
from urnstream.kernels.runtime.memory import address_of, peek, put_bytes
from urnstream.kernels.runtime.views import prefetch

_NUMBER_BITS = 0xFFFFFFFF
_CACHED_TEXTS, _AHEAD = 1000, 8
_MIXER = 0x2545F4914F6CDD1D


@inlined
def _edges(start: int, length: int, end: int) -> tuple[int, int]:
    """A text's first and last eight bytes. Its array's last word is at `end`."""
    half = 4 * min(length, 8)
    mask = (1 << half << half) - 1  # in two steps, since a shift by 64 is not defined
    if start > end:
        whole = peek(end, np.int64) >> (8 * (start - end) & 63) & mask
        return whole, whole
    return peek(start, np.int64) & mask, peek(start + max(length - 8, 0), np.int64) & mask


@inlined
def mix(state: int, word: int) -> int:
    state = (state ^ word) * _MIXER
    return state ^ (state >> 32 & _NUMBER_BITS)


@inlined
def _hash(start: int, length: int, end: int, seed: int) -> int:
    first, last = _edges(start, length, end)
    state, done = mix(seed + length * _MIXER, first), 8
    while done < length - 8:
        state, done = mix(state, peek(start + done, np.int64)), done + 8
    return mix(state, last) * _MIXER >> 32


@inlined
def _same(start: int, other: int, length: int, end: int) -> bool:
    ours, theirs = _edges(start, length, end), _edges(other, length, other)
    difference, done = ours[0] ^ theirs[0] | ours[1] ^ theirs[1], 8
    while done < length - 8 and difference == 0:
        difference, done = peek(start + done, np.int64) ^ peek(other + done, np.int64), done + 8
    return bool(difference == 0)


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

    An unknown text is added, for which the caller has made room, or else gets −1.
    `data` has at least eight bytes, and `text` has 16 to spare.
    """
    mask, given, known = len(table) - 1, address_of(data), address_of(text)
    end = given + len(data) - 8
    for row in range(len(numbers)):
        numbers[row] = _hash(given + offsets[row], offsets[row + 1] - offsets[row], end, seed)
    for row in range(len(numbers)):
        if size > _CACHED_TEXTS and row + 3 * _AHEAD < len(numbers):
            # A look-up is three loads, each from the one before. Start each some rows early.
            prefetch(table, numbers[row + 3 * _AHEAD] & mask)
            prefetch(ends, table[numbers[row + 2 * _AHEAD] & mask] & _NUMBER_BITS)
            prefetch(text, ends[max((table[numbers[row + _AHEAD] & mask] & _NUMBER_BITS) - 1, 0)])
        start, length = given + offsets[row], offsets[row + 1] - offsets[row]
        place = code = int(numbers[row])
        while True:
            entry = table[np.uint64(place & mask)]
            number = (entry & _NUMBER_BITS) - 1
            if entry == 0:
                break
            other = ends[np.uint64(number)]
            if (
                entry >> 32 == code
                and ends[np.uint64(number + 1)] - other == length
                and _same(start, known + other, length, end)
            ):
                break
            place += 1
        if entry == 0 and add:
            number, size = size, size + 1
            table[place & mask] = np.int64(code).item() << 32 | size
            ends[size] = put_bytes(known + ends[number], start, length, end) - known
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
