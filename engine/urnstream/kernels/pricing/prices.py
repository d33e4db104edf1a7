"""Implied probabilities, blends, edges and stakes.

The loops take flat arrays of cells, of which row r has those from offsets[r] to offsets[r + 1].
NaN is a value that cannot be given.
"""

import math

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.distributions.beta_cdfs import fill_cdfs
from urnstream.kernels.runtime.jit import inlined, kernel, lean_kernel, routine

MULTIPLICATIVE, POWER, SHIN = range(3)
LEAST_BOOK = 0.9
"""Mid prices may sum to a little under 1. A book that sums to less than this is broken."""

_MOST_STEPS = 100
_NO_STAKE = 1e-12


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
def fill_implied(
    method: int, offsets: Int64s, back: Floats, lay: Floats, mid: Floats, p: Floats
) -> None:
    """The probabilities in the prices at which one can buy and, unless `lay` is empty, sell.

    They are the mid prices less their margin, with the price to buy standing in where there is none
    to sell. A row becomes NaN if it lacks a price to buy, is crossed, or sums to under LEAST_BOOK.
    Sides that would make a riskless profit are taken for mid prices, and are scaled to sum to 1.
    """
    for row in range(len(offsets) - 1):
        first, end, total, backs, lays = offsets[row], offsets[row + 1], 0.0, 0.0, 0.0
        for i in range(first, end):
            mid[i] = back[i] if back[i] > 0 else math.nan
            if len(lay) and lay[i] > 0:
                mid[i] = (mid[i] + lay[i]) / 2 if lay[i] <= back[i] + 1e-12 else math.nan
                lays += lay[i]
            total, backs = total + mid[i], backs + back[i]
        usable = 1.0 if total >= LEAST_BOOK else math.nan
        for i in range(first, end):
            p[i], back[i] = usable * mid[i] / total, usable * back[i] / min(backs, 1.0)
            if len(lay):
                lay[i] = usable * lay[i] / max(lays, 1.0) if lay[i] > 0 else math.nan
        if method == POWER and total > 1:
            _power(mid[first:end], p[first:end])
        elif method == SHIN and total > 1:
            _shin(mid[first:end], total, p[first:end])


@lean_kernel
def fill_blend(
    offsets: Int64s,
    strengths: Floats,
    market: Floats,
    counts: Floats,
    prior: Floats,
    a: Floats,
    b: Floats,
) -> None:
    """Turn each Beta(a, b) into one with the mean (s·market + counts)/(s + n).

    Measured dispersion lowers what the counts are worth, and leaves the price's worth s.
    """
    for row in range(len(strengths)):
        n, total, s = 0.0, 0.0, strengths[row]
        for i in range(offsets[row], offsets[row + 1]):
            n, total = n + counts[i], total + counts[i] + prior[i]
        for i in range(offsets[row], offsets[row + 1]):
            blend, size = (s * market[i] + counts[i]) / (s + n), s + n * (a[i] + b[i]) / total
            a[i], b[i] = size * blend, size * (1 - blend)


@inlined
def _scale_of(p: Floats, ask: Floats, bid: Floats, cells: range) -> float:
    """The least t at which Σ clip(t·p, bid, ask) reaches 1, found corner by corner."""
    t = total = 0.0
    for i in cells:
        total += bid[i]
    while True:
        corner, slope = math.inf, 0.0
        for i in cells:
            low, high = bid[i] / p[i], ask[i] / p[i]
            rises = (low <= t) & (high > t) & (p[i] > 0)  # no branch, as it cannot be predicted
            corner = min(corner, low if low > t else high if rises else math.inf)
            slope += p[i] * rises
        if slope and total + slope * (corner - t) >= 1 - _NO_STAKE:
            return t + max(1 - total, 0.0) / slope
        if corner == math.inf:
            return corner
        t, total = corner, total + slope * (corner - t)


@inlined
def _before_commission(wealth: float, excess: float) -> float:
    return wealth if wealth <= 1 else max(1.0, wealth - excess)


@lean_kernel
def fill_kelly(
    offsets: Int64s, p: Floats, ask: Floats, bid: Floats, commission: float, contracts: Floats
) -> None:
    """The contracts to buy at `ask` or sell at `bid`, for each unit of wealth, for the best log.

    With π = clip(t·p, bid, ask) summing to 1, wealth ends as p/π, or as 1/t where none is traded.
    A commission c on the net winnings leaves π as it is. Wealth before it is then X(μ·p/π), where
    X(y) is y up to 1 and max(1, y − c/(1 − c)) beyond, and μ spends the budget: Σ π·X = 1.
    """
    excess = commission / (1 - commission)
    for row in range(len(offsets) - 1):
        cells, unknown = range(offsets[row], offsets[row + 1]), 0.0
        for i in cells:
            unknown += 0 * p[i] * ask[i]
        t = _scale_of(p, ask, bid, cells) if unknown == 0 else 1.0
        for i in cells:
            contracts[i] = min(max(t * p[i], bid[i]), ask[i]) if p[i] else bid[i]  # π, for now
        mu, low, high = 1.0, 1.0, 1 + excess
        for _ in range(_MOST_STEPS if 0 < commission < 1 and unknown == 0 else 0):
            spent, slope = -1.0, 0.0
            for i in cells:
                wealth = mu * p[i] / contracts[i] if p[i] else 0.0
                spent += contracts[i] * _before_commission(wealth, excess)
                slope += 0.0 if 1 < wealth < 1 + excess else p[i]
            if abs(spent) < 1e-14:
                break
            low, high = (mu, high) if spent < 0 else (low, mu)
            mu = (
                mu - spent / slope
                if slope and low < mu - spent / slope < high
                else (low + high) / 2
            )
        for i in cells:
            wealth = mu * p[i] / contracts[i] if contracts[i] else mu / t
            held = _before_commission(wealth, excess) - _before_commission(mu / t, excess)
            contracts[i] = unknown + (held if abs(held) > _NO_STAKE and commission < 1 else 0.0)


@lean_kernel
def fill_net_odds(
    prices: Floats, fee: float, commission: float, costs: Floats, odds: Floats
) -> None:
    """A contract's cost with its fee, and the decimal odds that are left after commission."""
    for i in range(len(prices)):
        costs[i] = prices[i] + fee * prices[i] * (1 - prices[i])
        odds[i] = 1 + (1 / costs[i] - 1) * (1 - commission)


@kernel
def fill_edges(a: Floats, b: Floats, odds: Floats, edge: Floats, confidence: Floats) -> None:
    """edge = p·odds − 1, and the chance that θ ~ Beta(a, b) lies on the same side of 1/odds."""
    for i in range(len(a)):
        edge[i], confidence[i] = a[i] / (a[i] + b[i]) * odds[i] - 1, 1 / odds[i]
    fill_cdfs(a, b, confidence, confidence)
    for i in range(len(a)):
        confidence[i] = 1 - confidence[i] if edge[i] > 0 else confidence[i]
