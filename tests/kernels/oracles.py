"""Slow and obvious twins of the kernels, in exact or 60-digit arithmetic."""

from fractions import Fraction
from itertools import accumulate
from math import comb, prod

import mpmath
import numpy as np

from urnstream.kernels.distributions.intervals import fill_intervals, interval_plan

mp = mpmath.mp.clone()
mp.dps = 60


def bounds(a, b, horizon=100, level=0.95, plan=None):
    """The kernel under test: lower, upper, count_lower and count_upper."""
    a, b = np.array(a, float, ndmin=1), np.array(b, float, ndmin=1)
    out = *np.empty((2, a.size)), *np.empty((2, a.size), np.int32)
    fill_intervals(interval_plan(horizon, level) if plan is None else plan, a, b, *out)
    return out


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def log_pmf(alpha, counts):
    def ways(a, k):
        return mp.loggamma(a + k) - mp.loggamma(a) - mp.loggamma(k + 1)

    alpha, counts = [mp.mpf(float(a)) for a in alpha], [int(c) for c in counts]
    return sum(map(ways, alpha, counts)) - ways(sum(alpha), sum(counts))


def masses(a, b, m):
    a, b = mp.mpf(float(a)), mp.mpf(float(b))
    ratios = ((m - k) * (a + k) / ((k + 1) * (b + m - k - 1)) for k in range(m))
    return list(accumulate(ratios, mp.fmul, initial=mp.exp(log_pmf([a, b], [0, m]))))


def exact_masses(a, b, m):
    """For whole a and b."""

    def rising(x, k):
        return prod(range(x, x + k))

    total = rising(a + b, m)
    return [Fraction(comb(m, k) * rising(a, k) * rising(b, m - k), total) for k in range(m + 1)]


def count_bounds(masses, tail):
    cdf = list(accumulate(masses))
    return sum(value < tail for value in cdf), sum(value < 1 - tail for value in cdf)


def long_count_bounds(a, b, m, tail):
    """For horizons too long for mpmath: every mass, from the mean outwards, in long doubles."""
    a, b, k = np.longdouble(a), np.longdouble(b), np.arange(m, dtype=np.longdouble)
    ratios = (m - k) * (a + k) / ((k + 1) * (b + (m - k - 1)))
    middle = int(m * a / (a + b))
    mass = np.r_[(1 / ratios[:middle][::-1]).cumprod()[::-1], 1, ratios[middle:].cumprod()]
    mass /= mass.sum()
    return (mass.cumsum() < tail).sum(), (mass[:0:-1].cumsum() > tail).sum()


def shift_error(a, b, shift, tail):
    """How far logit θ = ln(a/b) + shift is from the lower quantile's, by one Newton step."""
    a, b = mp.mpf(float(a)), mp.mpf(float(b))
    logit = mp.log(a / b) + shift
    log_beta = mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)

    def log_density(t):
        return a * t - (a + b) * mp.log1p(mp.exp(t)) - log_beta

    x, y = 1 / (1 + mp.exp(-logit)), 1 / (1 + mp.exp(logit))
    density = mp.exp(log_density(logit))
    if min(a, b) > 1000:
        # The series is too long here, but the density is a narrow bell.
        edges = [logit - mp.sqrt(1 / a + 1 / b) * width for width in (14, 6, 2, 0)]
        with mp.workdps(35):
            cdf = mp.quad(lambda t: mp.exp(log_density(t)), edges, method="gauss-legendre")
    elif x < 0.5:
        cdf = density / a * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    else:
        cdf = 1 - density / b * mp.hyp2f1(a + b, 1, b + 1, y, maxterms=10**6)
    return float(abs(mp.log(cdf / tail)) * cdf / density)


def theta_error(a, b, theta, tail, upper=False):
    """The relative error of a bound on θ."""
    theta = mp.mpf(float(theta))
    shift = mp.log(theta / (1 - theta) * float(b) / float(a))
    error = shift_error(b, a, -shift, tail) if upper else shift_error(a, b, shift, tail)
    return error * float(1 - theta)
