"""Count bounds for short horizons: add up the masses from zero, for many cells at once."""

import numpy as np

from urnstream.base.arrays import Floats, Int32s
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.lanes import (
    WIDE,
    any_below,
    if_below,
    lane,
    load_wide,
    spread_wide,
    with_lane,
)

# With a ≤ b the first mass is at least 2⁻ᵐ, so on this scale it cannot underflow.
ONE = 2.0**900
LONGEST_SCAN = 1800
UNSURE = -1


def scan_steps(horizon: int) -> Floats:
    """The parts of the recurrence that all cells share: four numbers for each count k."""
    k = np.arange(horizon + 1.0)
    left = horizon - k
    return np.column_stack([k, left / (k + 1), np.abs(left - 1), k * (left - 1)]).ravel()


@inlined
def scan_counts(
    steps: Floats, a: Floats, b: Floats, tail: float, slack: float, lower: Int32s, upper: Int32s
) -> None:
    """Write each cell's count bounds, or UNSURE in `lower` where rounding could have moved one.

        P(0) = ∏ (b + j)/(a + b + j) over j < m
        P(k + 1)/P(k) = (a + k)/(b + m − k − 1) · (m − k)/(k + 1)

    The scan counts the rarer side, so a cell with a > b is mirrored. The near tail is a sum of
    positive terms. The far one is 1 − cdf, which is trusted only clear of the cdf's error.
    """
    horizon = steps.size // 4 - 1
    m, pairs = float(horizon), horizon // 2
    doubt = ONE * (tail * slack + (m + 2) * 1e-15)
    far_level = ONE * (1 - tail) + doubt
    for start in range(0, a.size, WIDE):
        whole = start + WIDE <= a.size
        if whole:
            first, second = load_wide(a, start), load_wide(b, start)
        else:
            first, second = spread_wide(a[start]), spread_wide(b[start])
            for i in range(1, a.size - start):
                first = with_lane(first, a[start + i], i)
                second = with_lane(second, b[start + i], i)
        rare, common = (
            if_below(second, first, second, first),
            if_below(second, first, first, second),
        )
        # A tie belongs to the lower count, which in a mirrored cell is the higher one.
        near_level = if_below(second, first, 1 + slack, 1 - slack) * (ONE * tail)

        # Factors j and m − 1 − j are taken together: (b + j)(b + m − 1 − j) = b (b + m − 1) + ...
        total = rare + common
        top, bottom = common * (common + (m - 1)), total * (total + (m - 1))
        mass = spread_wide(ONE)
        if horizon % 2:
            mass = mass * ((common + (m - 1) / 2) / (total + (m - 1) / 2))
        for group in range(pairs // 4):  # four pairs to a division cannot overflow
            numerator = denominator = spread_wide(1.0)
            for j in range(4):
                offset = steps[16 * group + 4 * j + 3]
                numerator, denominator = numerator * (top + offset), denominator * (bottom + offset)
            mass = mass * (numerator / denominator)
        for j in range(pairs - pairs % 4, pairs):
            mass = mass * ((top + steps[4 * j + 3]) / (bottom + steps[4 * j + 3]))

        # Two counts at a time, to share a division. Each bound keeps the last even count that fell
        # short of its level, with the cdf at the odd count after it.
        cdf = mass
        near = far = spread_wide(-2.0)
        near_odd = far_even = far_odd = spread_wide(0.0)
        for pair in range((horizon + 1) // 2):
            if not any_below(cdf, far_level):
                break
            at = 8 * pair
            k, odd_fall = steps[at], common + steps[at + 6]
            shared = (rare + k) * steps[at + 1] / ((common + steps[at + 2]) * odd_fall)
            odd = cdf + mass * (shared * odd_fall)
            near, near_odd = (
                if_below(cdf, near_level, k, near),
                if_below(cdf, near_level, odd, near_odd),
            )
            far, far_odd = if_below(cdf, far_level, k, far), if_below(cdf, far_level, odd, far_odd)
            far_even = if_below(cdf, far_level, cdf, far_even)
            mass = mass * (shared * ((rare + steps[at + 4]) * steps[at + 5]))
            cdf = odd + mass
        near = near + if_below(near_odd, near_level, 2.0, 1.0)
        far = far + if_below(far_odd, far_level, 2.0, 1.0)

        low, high = if_below(second, first, m - far, near), if_below(second, first, m - near, far)
        last_short = if_below(far_odd, far_level, far_odd, far_even)
        low = if_below(last_short, far_level - 2 * doubt, low, float(UNSURE))
        for i in range(WIDE):  # a fixed number of turns, which the compiler unrolls
            if whole or start + i < a.size:
                cell = np.uint64(start + i)
                lower[cell], upper[cell] = lane(low, i), lane(high, i)
