"""Numbers as decimal text. Each `put` writes at an address, and returns the address after.

A float reads back as the same float. From 1e-307 to 1e16 it has the fewest digits that do so.
"""

import math
from functools import cache

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.runtime.arithmetic import fused, leading_zeros, trailing_zeros
from urnstream.kernels.runtime.jit import inlined, routine
from urnstream.kernels.runtime.memory import bits_of, float_of, peek, poke, put_sixteen

LONGEST = 25
DRAFT = 4  # the floats in which one float's digits are worked out
HIGH, LOW, POWER, SCALE_FIELDS = range(4)

_LIFT = 64  # binary places by which a subnormal float is raised
_DOUBT = 1e-9  # far above the product's error, so a digit is dropped only where that is safe
_ZEROS = 0x3030303030303030
_MINUS, _POINT = ord("-"), ord(".")
_TO_PLUS, _TO_MINUS = (int.from_bytes(text, "little") for text in (b"e+", b"e-"))


@cache
def scales() -> Floats:
    """For each binary exponent e, the scale 2ᵉ · 10ᵏ at which a float's gaps span 1 to 10.

    HIGH + LOW is the scale, and POWER is k. Odd rows are for powers of two, whose gap below is
    half as wide.
    """
    rows: list[tuple[float, float, int]] = []
    for e in range(-1075 - _LIFT, 973):
        for below in (0.5, 0.25):
            k = math.ceil(-e * math.log10(2) - math.log10(0.5 + below))
            if below == 0.5 or k != rows[-1][POWER]:
                top, bottom = 10 ** max(k, 0) << max(e, 0) + 110, 10 ** max(-k, 0) << max(-e, 0)
                high = float(scaled := top // bottom)
                high, low = high / 2**110, (scaled - int(high)) / 2**110
            rows.append((high, low, k))
    return np.ravel(rows)


@inlined
def _over(number: int, divisor: int) -> int:
    return np.int64(np.uint64(number) // np.uint64(divisor)).item()


@inlined
def _eight_digits(number: int) -> int:
    """A digit in each byte of a word. Each step halves all the groups at once."""
    high = number * 109_951_163 >> 40
    fours = high | (number - 10_000 * high) << 32
    high = fours * 10_486 >> 20 & 0x7F0000007F
    twos = high | (fours - 100 * high) << 16
    high = twos * 103 >> 10 & 0x000F000F000F000F
    return high | (twos - 10 * high) << 8


@inlined
def _put_short(at: int, number: int) -> int:
    digits = _eight_digits(number)
    unused = int(trailing_zeros(digits | 1 << 56)) & 56
    poke(at, (digits | _ZEROS) >> unused)
    return at + 8 - (unused >> 3)


@routine
def _put_long(at: int, number: int) -> int:
    if number < 0:
        poke(at, _MINUS)
        at, number = at + 1, -number
    groups = 0 if _over(number, 10**8) == 0 else 1 if _over(number, 10**16) == 0 else 2
    at = _put_short(at, _over(number, 10 ** (8 * groups)))
    for group in range(groups - 1, -1, -1):
        head = _over(number, 10 ** (8 * group))
        poke(at, _eight_digits(head - 10**8 * _over(head, 10**8)) | _ZEROS)
        at += 8
    return at


@inlined
def put_integer(at: int, number: int) -> int:
    return _put_short(at, number) if 0 <= number < 10**8 else _put_long(at, number)


@inlined
def _tens(whole: float, unit: float) -> float:
    """The floor of whole/unit, without a division."""
    return float(np.floor((whole + 0.5) * (1 / unit)))


@inlined
def begin_draft(value: float, table: Floats, draft: Floats) -> None:
    """The part of `finish_drafts` that looks things up, and so would not vectorise."""
    row = np.uint64(SCALE_FIELDS) * np.uint64(_split(value)[1])
    draft[0] = value
    for field in range(SCALE_FIELDS):
        draft[1 + field] = table[row + np.uint64(field)]


@inlined
def _split(value: float) -> tuple[float, int]:
    """The float's significand, from 2⁵² to 2⁵³, and its row of the scales."""
    lifted = abs(value) < 2.0**-1022
    bits = bits_of(abs(value) * (2.0**_LIFT if lifted else 1.0))
    fraction = bits & (1 << 52) - 1
    exponent = (bits >> 52) + (0 if lifted else _LIFT)
    return float_of(fraction | 1075 << 52), 2 * exponent + (fraction == 0)


@inlined
def _shortest(value: float, scale: float, scale_low: float) -> tuple[float, float]:
    """The digits of the scaled float: all but the last eight, and those.

    The numbers that read as this float include an integer, and at most one multiple of ten.
    Take that multiple if there is one, and otherwise the nearest integer.
    """
    significand, row = _split(value)
    above, below = scale / 2 - _DOUBT, scale * (0.25 if row & 1 else 0.5) - _DOUBT
    high = significand * scale
    low = fused(significand, scale, -high) + significand * scale_low
    upper = np.floor(high * 1e-8)
    whole, rest = fused(upper, -1e8, high) + np.floor(low), low - np.floor(low)
    ten = 10 * _tens(whole, 10)
    odd_tie = (rest == 0.5) & (whole != 2 * _tens(whole, 2))
    lower = whole + (1.0 if (rest > 0.5) | odd_tie | (rest >= below) else 0.0)
    lower = ten if whole - ten + rest < below else lower
    lower = ten + 10 if ten + 10 - whole - rest < above else lower
    carry = _tens(lower, 1e8)
    return upper + carry, lower - 1e8 * carry


@inlined
def finish_drafts(drafts: Floats, count: int) -> None:
    """Turn each draft into 25 digits, padded with zeros, and the places at which to cut them."""
    for i in range(count):
        value, power = drafts[DRAFT * i], int(drafts[DRAFT * i + 1 + POWER])
        upper, lower = _shortest(value, drafts[DRAFT * i + 1 + HIGH], drafts[DRAFT * i + 1 + LOW])
        upper, lower, power = (upper, lower, power) if value else (0.0, 0.0, 15)
        first = _tens(upper, 1e8)
        middle, last = _eight_digits(int(upper - 1e8 * first)), _eight_digits(int(lower))
        start = 7 if first else 8
        end = 24 - (leading_zeros(last) + (0 if last else leading_zeros(middle)) >> 3)
        exponent = 23 - start - power
        exponent = 0 if -5 <= exponent < 16 else exponent
        point = start + 1 if exponent else 24 - power
        start, end = min(start, point - 1), end if exponent else max(end, point + 1)
        places = ord("0") | start << 8 | point << 16 | end << 24 | (bits_of(value) < 0) << 32
        drafts[DRAFT * i] = float_of(int(first) << 56 | _ZEROS)
        drafts[DRAFT * i + 1] = float_of(middle | _ZEROS)
        drafts[DRAFT * i + 2] = float_of(last | _ZEROS)
        drafts[DRAFT * i + 3] = float_of(places | exponent << 48)


@inlined
def put_float(at: int, draft: int) -> int:
    """A finished draft, as 0.00012, 120.0 or, below 1e-5 and from 1e16, as 1.2e-7."""
    places = peek(draft + 24, np.int64)
    start, point, end = places >> 8 & 255, places >> 16 & 255, places >> 24 & 255
    poke(at, _MINUS)
    at += places >> 32 & 1
    put_sixteen(at, draft + start)
    at += point - start
    poke(at, _POINT)
    put_sixteen(at + 1, draft + point)
    poke(at + 17, peek(draft + point + 16, np.int64))
    at += 1 + end - point
    exponent = places >> 48
    if exponent == 0:
        return at
    at -= end == point
    poke(at, _TO_MINUS if exponent < 0 else _TO_PLUS)
    return _put_short(at + 2, abs(exponent))
