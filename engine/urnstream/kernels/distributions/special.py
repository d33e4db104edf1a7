"""The pieces from which densities and tails are built, each free of cancellation."""

import math

from urnstream.kernels.runtime.jit import inlined, routine
from urnstream.kernels.runtime.memory import bits_of, float_of

LOG_TWO = math.log(2)
LOG_TWO_PI = math.log(2 * math.pi)
MOST_TERMS = 20_000
EXACTLY = 2e-17
"""A tolerance that no double can feel."""


@inlined
def quick_exp(x: float) -> float:
    """eˣ within 1e-12 for x < 709, and 0 below 1e-307. Unlike the library's, it vectorises.

    eˣ = 2ⁿ eʳ, where n is the integer nearest x/ln 2, and eʳ is its Taylor series to r¹⁰.
    """
    # Adding 2⁵² rounds to an integer, and leaves the exponent of 2ⁿ in the last bits.
    rounded = x * (1 / LOG_TWO) + (2.0**52 + 1023)
    power = float_of(bits_of(rounded) << 52)
    r = x - (rounded - (2.0**52 + 1023)) * LOG_TWO
    series = 1.0
    for n in range(10, 0, -1):
        series = 1 + series * (r * (1 / n))
    return 0.0 if x < -707 else series * power


@routine
def stirling_error(x: float) -> float:
    """δ(x) = ln Γ(x) − (x − ½) ln x + x − ½ ln 2π."""
    if x < 10:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - LOG_TWO_PI / 2
    v = 1 / (x * x)
    small_terms = 1 / 1680 - v * (1 / 1188 - v * (691 / 360360 - v / 156))
    return (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * small_terms))) / x


@routine
def log_peak(a: float, b: float) -> float:
    """ln(pᵃ (1 − p)ᵇ / B(a, b)) at p = a/(a + b), by Stirling's formula and its error δ."""
    errors = stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    return (math.log(a / (a + b) * b) - LOG_TWO_PI) / 2 + errors


@routine
def deviance(x: float, mean: float, excess: float) -> float:
    """x ln(x/mean) − excess, where the caller gives excess = x − mean to full precision."""
    if x == 0:
        return mean
    v = excess / (x + mean)
    if not abs(v) < 0.2:
        return x * math.log(x / mean) - excess
    # ln(x/mean) = 2 (v + v³/3 + v⁵/5 + ...), and the first term nearly cancels the excess.
    series = 0.0
    for power in range(23, 1, -2):
        series = (series + 1 / power) * (v * v)
    return v * (excess + 2 * x * series)


@routine
def tail_ratio(a: float, b: float, x: float, y: float, unit: float, tolerance: float) -> float:
    """A lower tail over its first term: Σ tⱼ, where t₀ = 1 and, writing u for `unit`,

        tⱼ₊₁/tⱼ = (b − 1 − j)(x − ju) / ((a + 1 + j)(y + (j + 1)u)).

    u = 1 gives the beta-binomial's tail at x of x + y draws, and u = 0 the Beta's at x = 1 − y.
    It needs x (b + 1) ≤ (y + u)(a + 1); past that point, take the other tail.

    Terms are added until they are two standard deviations from their mode. With a, b, x and y
    moved on to that term, N = x + y + u (a + b − 1) and Λ = ay − (b − 1) x, the rest is that term
    times a continued fraction, from the three-term recurrence of the terms' factorial moments:

        ay / (Λ + e₁/(d₁ + e₂/(d₂ + ...))),    dₙ = Λ + n (N + x + u (b − 2n)),
                                               eₙ = n (b − n)(x − (n − 1)u)(N − (n − 1)u).
    """
    size = x + y + unit * (a + b - 1)
    head, term, gap = 0.0, 1.0, 0.0
    for _ in range(MOST_TERMS):
        head += term
        a, b, y = a + 1, b - 1, y + unit
        term *= b * x / (a * y)
        x -= unit
        if term == 0:
            return head
        gap = a * y - (b - 1) * x
        if not gap * abs(gap) < 4 * size * (b - 1) * x:
            break

    # Steed's method: each convergent is the last one plus a change.
    inverse = 1 / (gap + size + x + unit * (b - 2))
    change = (b - 1) * x * size * inverse
    fraction = gap + change
    for n in range(2, MOST_TERMS):
        if not abs(change) > tolerance * abs(fraction):
            break
        carried = n * (b - n) * (x - (n - 1) * unit) * (size - (n - 1) * unit) * inverse
        inverse = 1 / (gap + n * (size + x + unit * (b - 2 * n)) + carried)
        change *= -carried * inverse
        fraction += change
    return head + term * a * y / fraction
