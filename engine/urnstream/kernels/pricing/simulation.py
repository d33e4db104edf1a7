"""Trading our quotes against a logged market."""

import math
from typing import Any, NamedTuple

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.kernels.counting.event import PRICE, RESULT
from urnstream.kernels.counting.layout import copy
from urnstream.kernels.pricing.quotes import Quoting, quote_row
from urnstream.kernels.runtime.jit import inlined, lean_kernel

# What is kept of an event, and given at its result. Then come three numbers for each outcome.
FILLS, AT_RISK, PROFIT, EXPECTED, QUOTED, FIELDS = range(6)
_HELD, _BID, _ASK, OUTCOME_FIELDS = range(4)


class Market(NamedTuple):
    """Logged records, and their cells."""

    events: Int32s
    kinds: Int32s
    happened: Int64s
    quotable: Any
    offsets: Int64s
    a: Floats
    b: Floats
    offers: Floats
    bids: Floats


@inlined
def _requote(own: Floats, terms: Any, market: Market, row: int, scratch: Floats) -> None:
    first, end = market.offsets[row], market.offsets[row + 1]
    held, bid, ask = scratch[0], scratch[1], scratch[2]
    for cell in range(first, end):
        held[cell] = own[FIELDS + OUTCOME_FIELDS * (cell - first) + _HELD]
        bid[cell] = ask[cell] = math.nan
    if market.quotable[row]:
        quote_row(terms, first, end, market.a, market.b, held, bid[:0], bid[:0], bid, ask)
    for cell in range(first, end):
        at = FIELDS + OUTCOME_FIELDS * (cell - first)
        own[at + _BID], own[at + _ASK] = bid[cell], ask[cell]
    own[QUOTED] = 1


@inlined
def _trade(own: Floats, at: int, contracts: float, price: float, p: float, fee: float) -> None:
    cost = contracts * price + fee * price * (1 - price)
    own[at + _HELD] += contracts
    own[FILLS] += 1
    own[AT_RISK] += price if contracts > 0 else 1 - price
    own[PROFIT] -= cost
    own[EXPECTED] += contracts * p - cost


@lean_kernel
def fill_trades(
    state: Floats, terms: Quoting, commission: float, market: Market, scratch: Floats, out: Floats
) -> None:
    """At each logged book, one contract trades at our price on each side that the book reaches.

    The quotes are those left from the event's last book, or new ones at its first. They are then
    renewed for the inventory. A result settles the event, and its row of `out` gets the totals.
    """
    for row in range(len(market.events)):
        own, kind = state[market.events[row]], market.kinds[row]
        first, end = market.offsets[row], market.offsets[row + 1]
        if kind == PRICE or (kind == RESULT and not own[QUOTED]):
            if not own[QUOTED]:
                _requote(own, terms, market, row, scratch)
            for cell in range(first, end):
                at, p = FIELDS + OUTCOME_FIELDS * (cell - first), market.a[cell]
                p /= p + market.b[cell]
                if own[at + _BID] >= market.offers[cell] - 1e-12:
                    _trade(own, at, 1.0, own[at + _BID], p, terms.fee)
                elif own[at + _ASK] <= market.bids[cell] + 1e-12:
                    _trade(own, at, -1.0, own[at + _ASK], p, terms.fee)
            _requote(own, terms, market, row, scratch)
        if kind == RESULT:
            own[PROFIT] += own[FIELDS + OUTCOME_FIELDS * (market.happened[row] - first) + _HELD]
            own[PROFIT] -= commission * max(own[PROFIT], 0.0)
            copy(own, 0, out[row], 0, QUOTED)
            own[:] = 0
