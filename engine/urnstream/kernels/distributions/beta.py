"""Quantiles of Beta(a, b), by iteration.

A quantile θ is held as its shift w = logit θ − ln(a/b). An absolute error in w is a relative error
in both θ and 1 − θ, and w stays in range where θ underflows.
"""

import math

from urnstream.kernels.distributions.special import EXACTLY, log_peak, tail_ratio
from urnstream.kernels.runtime.jit import routine

NEARLY_NORMAL = 1e6  # from here the expansion is within 1e-10 at every level
_EXPANDED_CDF = 20_000.0  # and from here, inverted, it gives the cdf within 1e-8
FAR_TAIL = 11.0  # a tail is below exp(−2(a + b + 1)·gap²), at a gap from the mean
MOST_STEPS = 200


@routine
def log_fall(a: float, b: float, shift: float) -> float:
    """ln of the shift's density over its peak: aw − (a + b) ln(1 − p + p eʷ), p = a/(a + b)."""
    if a > b:
        a, b, shift = b, a, -shift
    p = a / (a + b)
    if shift > 500:
        return -b * shift - (a + b) * math.log(p)
    return a * shift - (a + b) * math.log1p(p * math.expm1(shift))


@routine
def expanded_shift(a: float, b: float, z: float) -> float:
    """The Cornish-Fisher expansion of the shift at normal deviate z, through third order."""
    u, v = 1 / a, 1 / b
    variance = u + v
    kurtosis = (z * z - 3) / 12 * (u * u - u * v + v * v)
    skew_squared = (2 * z * z - 5) / 36 * (v - u) * (v - u)
    spread = variance + (u * u + v * v) / 4 + kurtosis - skew_squared
    return z * spread / math.sqrt(variance) + (z * z + 2) / 6 * (v - u)


@routine
def lower_shift(a: float, b: float, tail: float, z: float) -> float:
    """The shift at which the cdf is `tail` ≤ ½, whose normal deviate is z.

    The upper quantile's is −lower_shift(b, a). The shift's density is log-concave, so Newton's
    method on ln cdf converges from any start.
    """
    shift = expanded_shift(a, b, z)
    if min(a, b) >= NEARLY_NORMAL:
        return shift
    peak, log_tail = log_peak(a, b), math.log(tail)
    # The cdf is below oddsᵃ / (a B(a, b)), which puts a floor under the root.
    floor = (log_tail + math.log(a) - peak - b * math.log1p(a / b)) / a - math.log1p(a / b)
    if min(a, b) < 1 + z * z / 4:
        shift = z / math.sqrt(a) - math.log1p(-log_tail / b) if a > b else floor
    scale = min(1.0, math.sqrt(1 / a + 1 / b))

    for _ in range(MOST_STEPS):
        shift = max(shift, floor)
        odds = a / b * math.exp(shift)
        x, y = 1 / (1 + 1 / odds), 1 / (1 + odds)
        log_density = peak + log_fall(a, b, shift)
        if x * (b + 1) <= y * (a + 1):
            slope = a * y / tail_ratio(a, b, x, y, 0.0, EXACTLY)
            log_cdf = log_density - math.log(slope)
        else:
            density = math.exp(log_density)
            cdf = max(1 - density * tail_ratio(b, a, y, x, 0.0, EXACTLY) / (b * x), 1e-17)
            slope, log_cdf = max(density / cdf, 1e-300), math.log(cdf)
        step = (log_tail - log_cdf) / slope
        bend = step * (a * y - b * x - slope) / 2
        shift += step / (1 + bend) if abs(bend) < 0.7 else step  # Halley's step, once it is safe
        if not abs(step) > 2e-5 * scale + 1e-14 * abs(shift):
            break
    return shift


@routine
def beta_cdf(a: float, b: float, x: float) -> float:
    """P(θ ≤ x), to within 1e-8."""
    if not 0 < x < 1:
        return 0.0 if x <= 0 else 1.0
    gap = x - a / (a + b)
    if (a + b + 1) * gap * gap > FAR_TAIL:
        return 0.0 if gap < 0 else 1.0
    y, shift = 1 - x, math.log(x / (1 - x) * (b / a))
    if min(a, b) >= _EXPANDED_CDF:
        scale = math.sqrt(1 / a + 1 / b)
        z = min(max(shift / scale, -10.0), 10.0)
        for _ in range(4):
            z = min(max(z + (shift - expanded_shift(a, b, z)) / scale, -10.0), 10.0)
        return 0.5 * math.erfc(-z / math.sqrt(2))
    below, fall = x * (b + 1) <= y * (a + 1), log_fall(a, b, shift)
    if fall < -24:
        return 0.0 if below else 1.0
    density = math.exp(log_peak(a, b) + fall)
    tolerance = 1e-10 * (1 + fall * fall)  # a small tail needs fewer digits of its own
    if below:
        return density * tail_ratio(a, b, x, y, 0.0, tolerance) / (a * y)
    return 1 - density * tail_ratio(b, a, y, x, 0.0, tolerance) / (b * x)
