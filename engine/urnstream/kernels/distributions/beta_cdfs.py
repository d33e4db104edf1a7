"""The Beta's cdf for runs of cells, in loops that vectorise. `beta_cdf` takes the hard ones."""

import math

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.distributions.beta import FAR_TAIL, beta_cdf
from urnstream.kernels.distributions.special import LOG_TWO, LOG_TWO_PI, quick_exp
from urnstream.kernels.runtime.jit import inlined, kernel
from urnstream.kernels.runtime.lanes import WIDTH, any_below, if_below, load, store
from urnstream.kernels.runtime.memory import bits_of, float_of

_RUN = 512  # cells whose working space stays in the nearest cache
_LEAST, _MOST = 0.01, 1e5  # for a and b. Beyond them the density below would cancel
_SHIFT = 8  # Stirling's series is within 1e-11 from here
_MOST_TERMS = 64
_TOLERANCE = 1e-11
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inlined
def _log(x: float) -> float:
    """Unlike the library's, it vectorises. ln(2ⁿ(1 + v)/(1 − v)) = n ln 2 + 2 artanh v."""
    n = (bits_of(x) - _ROOT_HALF_BITS) >> 52
    rest = float_of(bits_of(x) - (n << 52))
    v, series = (rest - 1) / (rest + 1), 0.0
    for power in range(19, 0, -2):
        series = series * (v * v) + 2 / power
    return n * LOG_TWO + series * v


@inlined
def _gamma(x: float) -> tuple[float, float]:
    """s and r, where Γ(x) = √(2π) exp(s − x − _SHIFT)/r."""
    rising, z = x, x + _SHIFT
    for step in range(1, _SHIFT):
        rising *= x + step
    u = 1 / z
    error = u * (1 / 12 - u * u * (1 / 360 - u * u * (1 / 1260 - u * u * (1 / 1680))))
    return (z - 0.5) * _log(z) + error, rising


@inlined
def _density(a: float, b: float, x: float) -> float:
    """xᵃ(1 − x)ᵇ/B(a, b)."""
    (of_a, rising_a), (of_b, rising_b), (of_sum, rising_sum) = _gamma(a), _gamma(b), _gamma(a + b)
    log = a * _log(x) + b * _log(1 - x) + (of_sum - of_a - of_b) + (_SHIFT - LOG_TWO_PI / 2)
    return quick_exp(log) * (rising_a * rising_b / rising_sum)


@inlined
def _fill_tails(all_a: Floats, all_b: Floats, all_x: Floats, tails: Floats, at: int) -> None:
    """Turn densities into lower tails by the fraction of `tail_ratio`, or NaN if it is too slow.

    A lane stops changing once it has converged, so it does not depend on the others.
    """
    a, b, x, density = load(all_a, at), load(all_b, at), load(all_x, at), load(tails, at)
    gap = a * (1.0 - x) - (b - 1.0) * x
    inverse = 1.0 / (gap + 1.0 + x)
    change = (b - 1.0) * x * inverse
    fraction, scale = gap + change, density * (1 / _TOLERANCE)
    for term in range(2, _MOST_TERMS):
        error, limit = change * scale, fraction * fraction
        going = if_below(limit * limit, error * error, 1.0, 0.0)
        if not any_below(0.0 * x, going):
            break
        n = float(term)
        carried = n * (b - n) * x * inverse
        inverse = 1.0 / (gap + n * (1.0 + x) + carried)
        change = if_below(0.0, going, 0.0 - change * carried * inverse, 0.0)
        fraction = fraction + change
    store(tails, at, if_below(0.0, going, math.nan, density / fraction))


@kernel
def fill_cdfs(a: Floats, b: Floats, x: Floats, out: Floats) -> None:
    """P(θ ≤ x) for θ ~ Beta(a, b), to within 1e-8, or NaN if any of them is. `out` may be `x`."""
    cells, flipped = np.empty(_RUN, np.uint64), np.empty(_RUN, np.bool_)
    near_a, near_b, near_x, tails = np.ones(_RUN), np.ones(_RUN), np.zeros(_RUN), np.zeros(_RUN)
    given, i = np.empty(_RUN), np.uint64(0)
    while i < len(out):
        count = 0
        while i < len(out) and count < _RUN:  # gather the cells that are not plainly 0 or 1
            total, cells[count], given[count] = a[i] + b[i], i, x[i]
            gap = x[i] - a[i] / total
            out[i] = gap if math.isnan(gap) else 1.0 * (gap > 0)
            count += (total + 1) * gap * gap <= FAR_TAIL
            i += np.uint64(1)
        for j in range(count):
            near_a[j], near_b[j] = a[cells[j]], b[cells[j]]
        for j in range(count):  # the fraction gives the tail on the side away from the mode
            first, second, point = near_a[j], near_b[j], given[j]
            flipped[j] = flip = point * (second + 1) > (1 - point) * (first + 1)
            near_a[j], near_b[j] = (second, first) if flip else (first, second)
            near_x[j] = 1 - point if flip else point
        for j in range(count):
            usual = (min(near_a[j], near_b[j]) >= _LEAST) & (near_a[j] + near_b[j] <= _MOST)
            usual &= (near_x[j] > 1e-9) & (near_x[j] < 1 - 1e-9)
            density = _density(near_a[j], near_b[j], near_x[j])
            tails[j] = density if usual else math.nan
        for j in range(0, count, WIDTH):
            _fill_tails(near_a, near_b, near_x, tails, j)
        for j in range(count):
            cell = cells[j]
            out[cell] = 1 - tails[j] if flipped[j] else tails[j]
            if math.isnan(tails[j]):
                out[cell] = beta_cdf(a[cell], b[cell], given[j])
