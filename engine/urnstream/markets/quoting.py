"""Two-sided quotes on a ladder of prices."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int64s
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.kernels.pricing.quotes import GUESSES, Quoting, fill_quotes
from urnstream.markets import checks
from urnstream.model.settings import as_number

NO_BOOK = (np.empty(0), np.empty(0))
# In hundredths: each step, and the odds up to which it applies.
_BETFAIR = (
    *((1, 200), (2, 300), (5, 400), (10, 600), (20, 1000)),
    *((50, 2000), (100, 3000), (200, 5000), (500, 10_000), (1000, 100_000)),
)


class Quotes(NamedTuple):
    """Prices of a contract that pays 1. NaN is a side that is not quoted."""

    bid: Floats
    ask: Floats


def ladder(tick: float | str) -> Floats:
    """The prices that may be quoted, rising.

    `tick` is a step; "tapered", which is 0.01 but 0.001 below 0.10 and above 0.90; or "betfair",
    whose rungs are 1/odds.

    >>> ladder(0.25), len(ladder("betfair"))
    (array([0.25, 0.5 , 0.75]), 350)
    """
    if str(tick).lower() == "tapered":
        return np.asarray(np.r_[1:100, 100:900:10, 900:1000] / 1000)
    if str(tick).lower() == "betfair":
        odds = [100]
        for rise, end in _BETFAIR:
            odds += range(odds[-1] + rise, end + 1, rise)
        return np.asarray(100 / np.array(odds[:0:-1]))
    if not 1e-6 <= (step := as_number(tick)) <= 0.5:
        raise UrnstreamError(f"tick is {quoted(tick)}. Give 0.000001 to 0.5, tapered or betfair.")
    return np.round(step * np.arange(1, math.ceil(1 / step - 1e-9)), 12)


@dataclass(frozen=True)
class Terms:
    """How to quote. docs/market-making.md describes each."""

    tick: float | str = 0.01
    spread_sds: float = 1.0
    min_spread: float = 0.0
    fee: float = 0.0
    risk_aversion: float = 0.001
    max_position: float = math.inf
    min_events: float = 10.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name != "tick":
                checks.within(name, value, 0, {"max_position": math.inf, "fee": 1}.get(name, 1e18))
        ladder(self.tick)

    @cached_property
    def compiled(self) -> Quoting:
        rungs = ladder(self.tick)
        guesses = np.searchsorted(rungs, np.linspace(0, 1, GUESSES) - 1e-9)
        terms: Any = (float(getattr(self, name)) for name in Quoting._fields[:-2])
        return Quoting._make([*terms, rungs, guesses])

    def quote(
        self,
        offsets: Int64s,
        wanted: ArrayLike,
        a: Floats,
        b: Floats,
        inventory: Floats,
        book: tuple[Floats, Floats] = NO_BOOK,
    ) -> Quotes:
        """For flat cells, short of the `book`'s offers and bids. Rows not wanted stay NaN."""
        found = Quotes(np.full(len(a), np.nan), np.full(len(a), np.nan))
        fill_quotes(self.compiled, offsets, np.flatnonzero(wanted), a, b, inventory, *book, *found)
        return found


def quotes(
    alpha: ArrayLike,
    inventory: ArrayLike = 0.0,
    *,
    events: ArrayLike | None = None,
    stale: ArrayLike = False,
    **terms: Any,
) -> Quotes:
    """Bids and asks for each outcome, when θ is Dirichlet(alpha) and you hold `inventory` of each.

    Take alpha from `state.widened(key)`, so that measured dispersion counts. Rows with fewer than
    `min_events` events (Σalpha, unless given), and `stale` ones, are not quoted. `terms` are the
    fields of `Terms`.

    >>> quotes([60, 40], tick=0.01)
    Quotes(bid=array([0.55, 0.35]), ask=array([0.65, 0.45]))
    """
    shape, [alpha, inventory] = checks.rows(alpha=alpha, inventory=inventory)
    chosen = Terms(**terms)
    evidence = alpha.sum(axis=1).reshape(shape[:-1]) if events is None else np.asarray(events)
    if {evidence.shape, np.shape(stale)} - {(), shape[:-1]}:
        raise UrnstreamError("events and stale need one value for each row of alpha.")
    wanted = np.broadcast_to(
        (evidence >= float(chosen.min_events)) & ~np.asarray(stale, bool), shape[:-1]
    )
    found = chosen.quote(checks.offsets(alpha), wanted, *checks.marginals(alpha), inventory.ravel())
    return Quotes(*(side.reshape(shape) for side in found))
