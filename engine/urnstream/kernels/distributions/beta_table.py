"""Beta quantiles at one level, from polynomial pieces that are fitted when first needed.

For a ≤ b, both shifts are smooth in these coordinates, out to infinite a and b:

    a ≤ 8:    u = 32/a,                  v = 1 + 32/b
    a > 8:    u = 1 + 6 √(1/a + 1/b),    v = 1 + 2a/(a + b)

The first has u ≥ 4 and the second u < 4, so they share one table. Each octave of u and of v is cut
in four, and a float's leading bits name its piece.

A piece is NaN until it is fitted, and depends on nothing but its place and the level. So threads
can share a table without a lock: a half-written piece still evaluates to NaN, and whoever sees
that writes the same numbers again.
"""

import math
from typing import Any

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.distributions.beta import lower_shift
from urnstream.kernels.runtime.jit import inlined, routine
from urnstream.kernels.runtime.lanes import WIDTH, lane, load
from urnstream.kernels.runtime.memory import bits_of

# The powers (i, j) of x and y: all with i + j ≤ 7, and enough more to fill the lanes.
POWERS = [(i, j) for i in range(8) for j in range(4)] + [
    (i, j) for i in range(4) for j in range(4, 8)
]
PIECE_SIZE = 2 * len(POWERS)  # the two shifts' coefficients, interleaved
REJECTED = math.inf  # in place of a piece's first coefficient
ROWS = COLUMNS = 64
TABLE_SIZE = ROWS * COLUMNS * PIECE_SIZE
END = 2.0 ** (ROWS // 4)
JUST_BELOW_FOUR = math.nextafter(4, 0)
TOLERANCE = 2e-9

PLACE_BITS = 50  # a float's bits below its exponent and first two binary places
FIRST_INDEX = 1023 * 4  # the bits above those, for 1.0


def _design() -> tuple[Floats, Floats]:
    """A piece's Chebyshev nodes, and the least-squares map from values there to coefficients.

    It is built from the nodes' orthogonality, since an SVD wakes BLAS threads and slows start-up.
    """
    angles = np.pi * (np.arange(8) + 0.5) / 8
    nodes, basis = np.cos(angles), np.cos(np.outer(np.arange(8), angles))
    to_basis = basis / (basis * basis).sum(axis=1, keepdims=True)
    to_powers = np.linalg.solve(np.vander(nodes, increasing=True), basis.T)
    kept = [8 * i + j for i, j in POWERS]
    first, second = np.kron(to_basis, to_basis)[kept], np.kron(to_powers, to_powers)[kept][:, kept]
    return np.array([(x, y) for x in nodes for y in nodes]), np.einsum("ij,jk", second, first)


NODES, FIT = _design()
# The error of such a fit peaks at the edges. Exactly on them, a or b can be infinite.
CHECKS = 0.9999 * np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
POINTS = np.vstack([NODES, CHECKS])


@inlined
def coordinates(a: float, b: float) -> tuple[float, float]:
    """(u, v), which are the same for (a, b) and (b, a)."""
    a, b = min(a, b), max(a, b)
    if a <= 8:
        return 32 / a, 1 + 32 / b
    return min(1 + 6 * math.sqrt(1 / a + 1 / b), JUST_BELOW_FOUR), 1 + 2 * a / (a + b)


@inlined
def parameters(u: float, v: float) -> tuple[float, float]:
    """The inverse of `coordinates`."""
    if u >= 4:
        return 32 / u, 32 / (v - 1)
    variance, share = (u - 1) * (u - 1) / 36, (v - 1) / 2
    return 1 / (variance * (1 - share)), 1 / (variance * share)


@inlined
def locate(coordinate: float) -> tuple[int, float]:
    """The coordinate's quarter-octave, and its place in that from −1 to 1."""
    bits = bits_of(coordinate)
    place = (bits & (2**PLACE_BITS - 1)) * (2 / 2**PLACE_BITS) - 1
    return (bits >> PLACE_BITS) - FIRST_INDEX, place


@inlined
def evaluate(table: Floats, start: int | np.int64, x: float, y: float) -> tuple[float, float]:
    """Both polynomials of the piece that begins at `start`."""
    x2, y2 = x * x, y * y

    def cubic(at: int | np.int64) -> Any:
        low_half = load(table, at) + load(table, at + WIDTH) * x
        return low_half + (load(table, at + 2 * WIDTH) + load(table, at + 3 * WIDTH) * x) * x2

    # What is left is a cubic in y for each shift.
    by_y = (
        cubic(start) + cubic(start + 4 * WIDTH) * (x2 * x2) + cubic(start + 8 * WIDTH) * (y2 * y2)
    )
    low = lane(by_y, 0) + lane(by_y, 2) * y + (lane(by_y, 4) + lane(by_y, 6) * y) * y2
    high = lane(by_y, 1) + lane(by_y, 3) * y + (lane(by_y, 5) + lane(by_y, 7) * y) * y2
    return low, high


@routine
def fit_piece(table: Floats, row: int, column: int, tail: float, z: float) -> None:
    """Fit one piece, and keep it only if it agrees with the iteration at points not in the fit."""
    piece, exact = np.empty(PIECE_SIZE), np.empty((len(POINTS), 2))
    for point in range(len(POINTS)):
        u = (1 << row // 4) * (1 + (row % 4 + (POINTS[point, 0] + 1) / 2) / 4)
        v = (1 << column // 4) * (1 + (column % 4 + (POINTS[point, 1] + 1) / 2) / 4)
        a, b = parameters(u, v)
        exact[point, 0], exact[point, 1] = lower_shift(a, b, tail, z), -lower_shift(b, a, tail, z)

    for slot in range(PIECE_SIZE):
        term, side = slot // 2, slot % 2
        # Shifts can be large, so the fit is made to their differences from the first.
        coefficient = 0.0
        for point in range(len(NODES)):
            coefficient += FIT[term, point] * (exact[point, side] - exact[0, side])
        piece[slot] = coefficient + (exact[0, side] if term == 0 else 0.0)

    start = (row * COLUMNS + column) * PIECE_SIZE
    for point in range(len(NODES), len(POINTS)):
        low, high = evaluate(piece, np.int64(0), POINTS[point, 0], POINTS[point, 1])
        if not (abs(low - exact[point, 0]) < TOLERANCE and abs(high - exact[point, 1]) < TOLERANCE):
            table[start] = REJECTED
            return
    for slot in range(PIECE_SIZE):
        table[start + slot] = piece[slot]


@inlined
def look_up(table: Floats, u: float, v: float) -> tuple[float, float]:
    """The lower and upper shift for a ≤ b, or NaN where the table has none."""
    if not (1 <= u < END and 1 <= v < END):
        return math.nan, math.nan
    (row, x), (column, y) = locate(u), locate(v)
    return evaluate(table, (row * COLUMNS + column) * PIECE_SIZE, x, y)


@routine
def fit_or_solve(table: Floats, a: float, b: float, tail: float, z: float) -> tuple[float, float]:
    """The shifts for a ≤ b after `look_up` has failed: from a new piece, or else by iteration."""
    u, v = coordinates(a, b)
    if 1 <= u < END and 1 <= v < END:
        row, column = locate(u)[0], locate(v)[0]
        if table[(row * COLUMNS + column) * PIECE_SIZE] != REJECTED:
            low, high = look_up(table, u, v)  # an earlier cell may have fitted it since
            if math.isnan(low + high):
                fit_piece(table, row, column, tail, z)
                low, high = look_up(table, u, v)
            if not math.isnan(low + high):
                return low, high
    return lower_shift(a, b, tail, z), -lower_shift(b, a, tail, z)
