"""Quotes, implied probabilities, edges and stakes.

The loops take flat arrays of cells, of which row r has those from offsets[r] to offsets[r + 1].
NaN is a value that cannot be given.
"""

import math

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.distributions.beta import beta_cdf
from urnstream.kernels.runtime.jit import inlined, lean_kernel, routine

MULTIPLICATIVE, POWER, SHIN = range(3)
SPREAD_SDS, MIN_SPREAD, FEE, RISK_AVERSION, MAX_POSITION = range(5)
GUESSES = 4096

_APART = 1e-12  # keeps a bid below its ask, and both sums on their side of 1, through rounding
_MOST_STEPS = 100


@inlined
def _rung(ladder: Floats, guesses: Int64s, price: float) -> int:
    """The number of rungs that are at or below the price."""
    rung = guesses[int(min(max(price, 0.0), 1.0) * (GUESSES - 1))]
    while rung < len(ladder) and ladder[rung] <= price:
        rung += 1
    return int(rung)


@lean_kernel
def fill_quotes(
    terms: Floats,
    ladder: Floats,
    guesses: Int64s,
    offsets: Int64s,
    rows: Int64s,
    a: Floats,
    b: Floats,
    inventory: Floats,
    bid: Floats,
    ask: Floats,
) -> None:
    """Quote around r ∝ p·exp(−γ·inventory), where θ is Beta(a, b) with mean p.

    r is the indifference price under exponential utility. To first order it is p − γ·Σ·inventory,
    with Σ = diag p − ppᵀ the covariance of the payoffs. The r sum to 1, so the bids sum to less
    and the asks to more. Each side lies SPREAD_SDS·sd(θ) + MIN_SPREAD/2 + FEE·r(1 − r) from r,
    rounded outward to the ladder.
    """
    for row in rows:
        cells = range(offsets[row], offsets[row + 1])
        least, total = math.inf, 0.0
        for cell in cells:
            least = min(least, inventory[cell]) if len(inventory) else least
        for cell in cells:
            bid[cell] = a[cell] / (a[cell] + b[cell])
            if len(inventory):
                bid[cell] *= math.exp(terms[RISK_AVERSION] * (least - inventory[cell]))
            total += bid[cell]
        for cell in cells:
            r, size = bid[cell] / total, a[cell] + b[cell]
            sd = math.sqrt(a[cell] * b[cell] / (size + 1)) / size
            half = terms[SPREAD_SDS] * sd + terms[MIN_SPREAD] / 2 + terms[FEE] * r * (1 - r)
            held = inventory[cell] if len(inventory) else 0.0
            bid[cell] = ask[cell] = math.nan
            if math.isnan(r):
                continue
            below = _rung(ladder, guesses, r - max(half, _APART)) - 1
            above = _rung(ladder, guesses, r + max(half, _APART))
            if below >= 0 and held < terms[MAX_POSITION]:
                bid[cell] = ladder[below]
            if above < len(ladder) and held > -terms[MAX_POSITION]:
                ask[cell] = ladder[above]


@routine
def _power(prices: Floats, p: Floats) -> None:
    """p = priceᵏ. The sum is convex in k, so Newton's method climbs to the root from k = 1."""
    k = 1.0
    for _ in range(_MOST_STEPS):
        excess, slope = -1.0, 0.0
        for i in range(len(p)):
            p[i] = prices[i] ** k
            excess, slope = excess + p[i], slope + p[i] * math.log(prices[i])
        if abs(excess) < 1e-14:
            return
        k -= excess / slope


@routine
def _shin(prices: Floats, total: float, p: Floats) -> None:
    """p solves (1 − z)p² + zp = price²/Σprice, with the insiders' share z set so that Σp = 1."""
    z, low, high = 0.0, 0.0, 1.0
    for _ in range(_MOST_STEPS):
        excess, slope = -1.0, 0.0
        for i in range(len(p)):
            square = prices[i] * prices[i] / total
            root = math.sqrt(z * z + 4 * (1 - z) * square)
            p[i] = 2 * square / (root + z)
            excess, slope = excess + p[i], slope - p[i] * (1 - p[i]) / root
        if abs(excess) < 1e-14 or (z == 0 and excess < 0):
            return
        low, high = (z, high) if excess > 0 else (low, z)
        z -= excess / slope
        z = z if low < z < high else (low + high) / 2


@lean_kernel
def fill_implied(method: int, offsets: Int64s, quoted: Floats, prices: Floats, p: Floats) -> None:
    """Rows of decimal odds, or of prices, as prices and as probabilities without the margin.

    A row is NaN if it mixes the two, lacks one, or is crossed: its prices sum to less than 1.
    """
    for row in range(len(offsets) - 1):
        first, end, total = offsets[row], offsets[row + 1], 0.0
        for i in range(first, end):
            price = 1 / quoted[i] if quoted[first] > 1 else quoted[i]
            prices[i] = price if 0 < price < 1 else math.nan
            total += prices[i]
        for i in range(first, end):
            prices[i] = prices[i] if total > 1 - 1e-9 else math.nan
            p[i] = prices[i] / total
        if method == POWER and total > 1:
            _power(prices[first:end], p[first:end])
        elif method == SHIN and total > 1:
            _shin(prices[first:end], total, p[first:end])


@lean_kernel
def fill_kelly(offsets: Int64s, p: Floats, odds: Floats, stakes: Floats) -> None:
    """The shares of wealth that maximise its expected log, when exactly one outcome happens.

    Outcomes are backed in order of p·odds while that exceeds the reserve
    R = (1 − Σp)/(1 − Σ1/odds), with sums over those already backed. Each gets p − R/odds.
    """
    for row in range(len(offsets) - 1):
        cells, chance, price, reserve = range(offsets[row], offsets[row + 1]), 1.0, 1.0, 1.0
        unknown = 0.0
        for i in cells:
            stakes[i], unknown = 0, unknown + 0 * p[i] * odds[i]
        for _ in cells:
            best, most = -1, reserve
            for i in cells:
                if stakes[i] == 0 and p[i] * odds[i] > most:
                    best, most = i, p[i] * odds[i]
            if best < 0 or price <= 1 / odds[best]:
                break
            stakes[best] = 1
            chance, price = chance - p[best], price - 1 / odds[best]
            reserve = max(chance, 0.0) / price
        for i in cells:
            stakes[i] = max(stakes[i] * (p[i] - reserve / odds[i]), 0.0) + unknown


@lean_kernel
def fill_edges(a: Floats, b: Floats, odds: Floats, edge: Floats, confidence: Floats) -> None:
    """edge = p·odds − 1, and the chance that θ ~ Beta(a, b) lies on the same side of 1/odds."""
    for i in range(len(a)):
        edge[i] = confidence[i] = a[i] / (a[i] + b[i]) * odds[i] - 1
        if edge[i] <= 0:
            confidence[i] = beta_cdf(a[i], b[i], 1 / odds[i])
        elif edge[i] > 0:
            confidence[i] = beta_cdf(b[i], a[i], 1 - 1 / odds[i])
