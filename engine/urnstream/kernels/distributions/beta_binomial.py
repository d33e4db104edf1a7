"""The Dirichlet-multinomial's mass, and the tails and quantiles of one outcome's count."""

import math

from urnstream.base.arrays import Floats
from urnstream.kernels.distributions.special import EXACTLY, deviance, log_peak, tail_ratio
from urnstream.kernels.runtime.jit import kernel, routine

LONGEST_WALK = 200  # about the cost of evaluating the cdf afresh


@routine
def log_ways(a: float, k: float) -> float:
    """ln(Γ(a + k) / (Γ(a) k!)), less its leading part (a + k) ln(a + k) − a ln a − k ln k."""
    return log_peak(a, k) - math.log(k) if k > 0 else 0.0


@routine
def log_factor(a: float, b: float, k: float, rest: float) -> float:
    """An outcome's share of the log-pmf, given its α and count, and those of all the others.

    ln pmf = Σ log_factor − log_ways(α₀, m). The leading parts of the log-gammas are gathered into
    two deviances from the pooled share (a + k)/(α₀ + m), so no large terms are left to cancel.
    """
    total = (a + b) + (k + rest)
    share, excess = (a + k) / total, (k * b - rest * a) / total
    misfit = deviance(k, (k + rest) * share, excess) + deviance(a, (a + b) * share, -excess)
    return log_ways(a, k) - misfit


@kernel
def fill_log_pmf(alpha: Floats, others: Floats, m: float, counts: Floats, out: Floats) -> None:
    """ln(m!/∏cᵢ! · B(α + c)/B(α)) for each row c of `counts`. `others` is α₀ − α."""
    for row in range(out.size):
        total = -log_ways(alpha[0] + others[0], m)
        for i in range(alpha.size):
            total += log_factor(alpha[i], others[i], counts[row, i], m - counts[row, i])
        out[row] = min(total, 0.0)


@routine
def mass_and_cdf(a: float, b: float, m: float, k: float) -> tuple[float, float]:
    """P(X = k) and P(X ≤ k) for X ~ beta-binomial(m, a, b) and 0 ≤ k < m."""
    rest = m - k
    mass = math.exp(log_factor(a, b, k, rest) + log_factor(b, a, rest, k) - log_ways(a + b, m))
    if (k + 1) * (b + 1) <= (rest + 1) * (a + 1) or k == 0:
        return mass, mass * (a + k) / a * tail_ratio(a, b, k, rest, 1.0, EXACTLY)
    first = mass * rest / (k + 1) * (a + k) / b
    return mass, 1 - first * tail_ratio(b, a, rest - 1, k + 1, 1.0, EXACTLY)


@kernel
def count_above(a: float, b: float, m: float, k: float) -> float:
    """P(X > k), as the lower tail of the other outcomes' count m − X."""
    if k < 0 or k >= m or b == 0:
        return 1.0 if k < m else 0.0
    return min(mass_and_cdf(b, a, m, m - k - 1)[1], 1.0)


@routine
def count_quantile(a: float, b: float, m: float, target: float, theta: float) -> float:
    """The smallest k with P(X ≤ k) ≥ target. `theta`, Beta(a, b)'s quantile, only sets the start.

    It walks from there by P(k + 1)/P(k) = (m − k)(a + k) / ((k + 1)(b + m − k − 1)), and bisects
    whenever a walk grows long or loses precision.
    """
    p = a / (a + b)
    guess = m * (p + (theta - p) * math.sqrt(1 + (a + b) / m))
    if a + b > 1e12 * m:  # theta − p is lost in rounding, and the count is binomial
        guess = m * p - math.sqrt(-1.5 * math.log(2 * target) * m * p * (1 - p))
    k = float(math.floor(min(guess, m - 1))) if guess > 0 else 0.0
    short, enough = -1.0, m
    while enough - short > 1:
        mass, cdf = mass_and_cdf(a, b, m, k)
        least = cdf / 16
        for _ in range(LONGEST_WALK):
            if cdf >= target:
                enough = k
                cdf -= mass
                k -= 1
                mass *= (k + 1) * (b + (m - k - 1)) / ((m - k) * (a + k))
            else:
                short = k
                mass *= (m - k) * (a + k) / ((k + 1) * (b + (m - k - 1)))
                k += 1
                cdf += mass
            if not (enough - short > 1 and cdf > least and mass > 1e-250):
                break
        k = float(math.floor((short + enough) / 2))
    return enough
