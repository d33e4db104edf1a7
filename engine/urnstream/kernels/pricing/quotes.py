"""Two-sided quotes. Row r has the cells from offsets[r] to offsets[r + 1], and NaN is no quote."""

import math
from typing import Any, NamedTuple

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.runtime.jit import inlined, lean_kernel

GUESSES = 4096
_APART = 1e-12  # keeps a bid below its ask, and both sums on their side of 1, through rounding


class Quoting(NamedTuple):
    spread_sds: float
    min_spread: float
    fee: float
    risk_aversion: float
    max_position: float
    ladder: Floats
    guesses: Int64s
    """For GUESSES even prices from 0 to 1, a rung that is not above each."""


@inlined
def _rung(terms: Any, price: float) -> int:
    """The number of rungs that are at or below the price."""
    rung = terms.guesses[int(min(max(price, 0.0), 1.0) * (GUESSES - 1))]
    while rung < len(terms.ladder) and terms.ladder[rung] <= price:
        rung += 1
    return int(rung)


@inlined
def quote_row(
    terms: Any,
    first: int,
    end: int,
    a: Floats,
    b: Floats,
    inventory: Floats,
    offers: Floats,
    bids: Floats,
    bid: Floats,
    ask: Floats,
) -> None:
    """Quote around r ∝ p·exp(−γ·inventory), where θ is Beta(a, b) with mean p.

    r is the indifference price under exponential utility. To first order it is p − γ·Σ·inventory,
    with Σ = diag p − ppᵀ the covariance of the payoffs. The r sum to 1, so the bids sum to less
    and the asks to more. Each side lies spread_sds·sd(θ) + min_spread/2 + fee·r(1 − r) from r,
    rounded outward to the ladder, and short of the market's `offers` and `bids` if those are given.

    One of each outcome is a riskless 1, so the exposure is the most held less the least.
    """
    least, most, total = math.inf, -math.inf, 0.0
    for cell in range(first, end):
        held = inventory[cell] if len(inventory) else 0.0
        least, most = min(least, held), max(most, held)
    for cell in range(first, end):
        bid[cell] = a[cell] / (a[cell] + b[cell])
        if len(inventory) and inventory[cell] != least:
            bid[cell] *= math.exp(terms.risk_aversion * (least - inventory[cell]))
        total += bid[cell]
    for cell in range(first, end):
        r, size = bid[cell] / total, a[cell] + b[cell]
        sd = math.sqrt(a[cell] * b[cell] / (size + 1)) / size
        half = max(terms.spread_sds * sd + terms.min_spread / 2 + terms.fee * r * (1 - r), _APART)
        bid[cell] = ask[cell] = math.nan
        if math.isnan(r):
            continue
        highest, lowest, held = r - half, r + half, inventory[cell] if len(inventory) else 0.0
        if len(offers) and offers[cell] - _APART < highest:
            highest = offers[cell] - _APART
        if len(bids) and bids[cell] + _APART > lowest:
            lowest = bids[cell] + _APART
        below, above = _rung(terms, highest) - 1, _rung(terms, lowest)
        if below >= 0 and held - least < terms.max_position:
            bid[cell] = terms.ladder[below]
        if above < len(terms.ladder) and most - held < terms.max_position:
            ask[cell] = terms.ladder[above]


@lean_kernel
def fill_quotes(
    terms: Quoting,
    offsets: Int64s,
    rows: Int64s,
    a: Floats,
    b: Floats,
    inventory: Floats,
    offers: Floats,
    bids: Floats,
    bid: Floats,
    ask: Floats,
) -> None:
    for row in rows:
        quote_row(terms, offsets[row], offsets[row + 1], a, b, inventory, offers, bids, bid, ask)
