"""Beta quantiles at one level, from polynomial pieces that are fitted when first needed.

For a ≤ b, both shifts are smooth in s = √(1/a + 1/b) and r = a/(a + b), out to infinite a and b.
The table's coordinates are

    u = 1 + 8s,    v = 1 + r (2 + STRETCH s²),

and each octave of each is cut in four, so a float's leading bits name its piece. The stretch gives
more pieces to small a and b, where the quantile turns sharply.

A piece is NaN until it is fitted, and depends on nothing but its place and the level. So threads
can share a table without a lock: a half-written piece still evaluates to NaN, and whoever sees
that writes the same numbers again.
"""

import math

import numpy as np

from urnstream.kernels.beta import lower_shift
from urnstream.kernels.jit import Floats, inlined, routine

DEGREE = 7
TERMS = (DEGREE + 1) * (DEGREE + 2) // 2
PIECE_SIZE = 2 * TERMS + 1  # the two shifts' coefficients, interleaved, then the verdict
REJECTED = -1.0
ROWS, COLUMNS = 40, 56
TABLE_SIZE = ROWS * COLUMNS * PIECE_SIZE
U_END, V_END = 2.0 ** (ROWS // 4), 2.0 ** (COLUMNS // 4)
STRETCH = 1.0
TOLERANCE = 1e-9

PLACE_BITS = 50  # a float's bits below its exponent and first two binary places
FIRST_INDEX = 1023 * 4  # the bits above those, for 1.0


def _design() -> tuple[Floats, Floats]:
    """Where a piece is sampled, and the matrix from samples to coefficients in Horner's order."""
    nodes = np.cos(np.pi * (np.arange(DEGREE + 1) + 0.5) / (DEGREE + 1))
    x, y = np.repeat(nodes, nodes.size), np.tile(nodes, nodes.size)
    powers = [x ** (DEGREE - i) * y ** (i - j) for i in range(DEGREE + 1) for j in range(i + 1)]
    return np.column_stack([x, y]), np.linalg.pinv(np.column_stack(powers))


NODES, FIT = _design()
# The error of such a fit peaks at the edges. Exactly on them, a or b can be infinite.
CHECKS = 0.9999 * np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
POINTS = np.vstack([NODES, CHECKS])


@inlined
def coordinates(a: float, b: float) -> tuple[float, float]:
    """(u, v), which are the same for (a, b) and (b, a)."""
    variance = (a + b) / (a * b)
    return 1 + 8 * math.sqrt(variance), 1 + min(a, b) / (a + b) * (2 + STRETCH * variance)


@inlined
def locate(coordinate: float) -> tuple[int, float]:
    """The coordinate's quarter-octave, and its place in that from −1 to 1."""
    bits = np.float64(coordinate).view(np.int64)
    place = (bits & (2**PLACE_BITS - 1)) * (2 / 2**PLACE_BITS) - 1
    return (bits >> PLACE_BITS) - FIRST_INDEX, place  # type: ignore[return-value]


@inlined
def evaluate(table: Floats, start: int, x: float, y: float) -> tuple[float, float]:
    """Both polynomials of the piece that begins at `start`."""
    at = np.uint64(start)  # unsigned, to spare the check for a negative index
    low = high = 0.0
    for i in range(DEGREE + 1):
        first = i * (i + 1)
        low_row, high_row = table[at + np.uint64(first)], table[at + np.uint64(first + 1)]
        for j in range(1, i + 1):
            low_row = low_row * y + table[at + np.uint64(first + 2 * j)]
            high_row = high_row * y + table[at + np.uint64(first + 2 * j + 1)]
        low, high = low * x + low_row, high * x + high_row
    return low, high


@routine
def fit_piece(table: Floats, row: int, column: int, tail: float, z: float) -> None:
    """Fit one piece, and keep it only if it agrees with the iteration at points not in the fit."""
    piece, exact = np.empty(2 * TERMS), np.empty((len(POINTS), 2))
    for point in range(len(POINTS)):
        u = (1 << row // 4) * (1 + (row % 4 + (POINTS[point, 0] + 1) / 2) / 4)
        v = (1 << column // 4) * (1 + (column % 4 + (POINTS[point, 1] + 1) / 2) / 4)
        variance = (u - 1) * (u - 1) / 64
        r = (v - 1) / (2 + STRETCH * variance)
        a, b = 1 / (variance * (1 - r)), 1 / (variance * r)
        exact[point, 0], exact[point, 1] = lower_shift(a, b, tail, z), -lower_shift(b, a, tail, z)

    for slot in range(2 * TERMS):
        term, side = slot // 2, slot % 2
        # Shifts can be large, so the fit is made to their differences from the first.
        coefficient = 0.0
        for point in range(len(NODES)):
            coefficient += FIT[term, point] * (exact[point, side] - exact[0, side])
        piece[slot] = coefficient + (exact[0, side] if term == TERMS - 1 else 0.0)

    start = (row * COLUMNS + column) * PIECE_SIZE
    for point in range(len(NODES), len(POINTS)):
        low, high = evaluate(piece, np.int64(0), POINTS[point, 0], POINTS[point, 1])
        if not (abs(low - exact[point, 0]) < TOLERANCE and abs(high - exact[point, 1]) < TOLERANCE):
            table[start + 2 * TERMS] = REJECTED
            return
    for slot in range(2 * TERMS):
        table[start + slot] = piece[slot]


@inlined
def look_up(table: Floats, u: float, v: float) -> tuple[float, float]:
    """The lower and upper shift for a ≤ b, or NaN where the table has none."""
    if not (1 <= u < U_END and 1 <= v < V_END):
        return math.nan, math.nan
    (row, x), (column, y) = locate(u), locate(v)
    return evaluate(table, (row * COLUMNS + column) * PIECE_SIZE, x, y)


@routine
def fit_or_solve(table: Floats, a: float, b: float, tail: float, z: float) -> tuple[float, float]:
    """The shifts for a ≤ b after `look_up` has failed: from a new piece, or else by iteration."""
    u, v = coordinates(a, b)
    if 1 <= u < U_END and 1 <= v < V_END:
        row, column = locate(u)[0], locate(v)[0]
        if table[(row * COLUMNS + column) * PIECE_SIZE + 2 * TERMS] != REJECTED:
            low, high = look_up(table, u, v)  # an earlier cell may have fitted it since
            if math.isnan(low + high):
                fit_piece(table, row, column, tail, z)
                low, high = look_up(table, u, v)
            if not math.isnan(low + high):
                return low, high
    return lower_shift(a, b, tail, z), -lower_shift(b, a, tail, z)
