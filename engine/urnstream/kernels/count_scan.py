"""Count bounds for short horizons: add up the masses from zero, for eight cells at once."""

from urnstream.kernels.jit import Floats, Int32s, inlined
from urnstream.kernels.lanes import WIDTH, any_below, if_below, lane, spread, with_lane

# With a ≤ b the first mass is at least 2⁻ᵐ, so on this scale it cannot underflow.
ONE = 2.0**900
LONGEST_SCAN = 1800
UNSURE = -1


@inlined
def scan_counts(
    a: Floats, b: Floats, horizon: int, tail: float, slack: float, lower: Int32s, upper: Int32s
) -> None:
    """Write each cell's count bounds, or UNSURE in `lower` where rounding could have moved one.

    P(0) = ∏ⱼ (b + j)/(a + b + j) over j < m, and P(k + 1)/P(k) = (m − k)(a + k)/((k + 1)(b + m − k
    − 1)). The scan counts the rarer side, so a cell with a > b is mirrored. The near tail is a sum
    of positive terms. The far one is 1 − cdf, which is trusted only clear of the cdf's error.
    """
    m = float(horizon)
    doubt = ONE * (tail * slack + (m + 2) * 1e-15)
    far_level = ONE * (1 - tail)
    for start in range(0, a.size, WIDTH):
        first = second = spread(0.0)
        for i in range(WIDTH):
            cell = min(start + i, a.size - 1)
            first, second = with_lane(first, a[cell], i), with_lane(second, b[cell], i)
        rare, common = (
            if_below(second, first, second, first),
            if_below(second, first, first, second),
        )
        # A tie belongs to the lower count, which in a mirrored cell is the higher one.
        near_level = if_below(second, first, 1 + slack, 1 - slack) * (ONE * tail)

        # Factors j and m − 1 − j are taken together: (b + j)(b + m − 1 − j) = b (b + m − 1) + ...
        total = rare + common
        top, bottom = common * (common + (m - 1)), total * (total + (m - 1))
        mass = spread(ONE)
        if horizon % 2:
            mass = mass * ((common + (m - 1) / 2) / (total + (m - 1) / 2))
        for group in range(0, horizon // 2, 4):  # four pairs to a division cannot overflow
            numerator = denominator = spread(1.0)
            for j in range(group, min(group + 4, horizon // 2)):
                offset = float(j * (horizon - 1 - j))
                numerator, denominator = numerator * (top + offset), denominator * (bottom + offset)
            mass = mass * (numerator / denominator)

        cdf = mass
        near = far = far_if_lower = spread(0.0)
        k = 0.0
        while k < m and any_below(cdf, far_level + doubt):
            after = k + 1
            near = if_below(cdf, near_level, after, near)
            far = if_below(cdf, far_level + doubt, after, far)
            far_if_lower = if_below(cdf, far_level - doubt, after, far_if_lower)
            mass = mass * ((rare + k) * (m - k) / ((common + (m - after)) * after))
            cdf = cdf + mass
            k = after

        low = if_below(far_if_lower, far, float(UNSURE), if_below(second, first, m - far, near))
        high = if_below(second, first, m - near, far)
        for i in range(min(WIDTH, a.size - start)):
            lower[start + i], upper[start + i] = lane(low, i), lane(high, i)
