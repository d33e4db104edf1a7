"""Meeting a market's odds. Each function takes a vector of outcomes, or a stack of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int64s, allocate
from urnstream.kernels.pricing.prices import fill_edges, fill_implied, fill_kelly, fill_net_odds
from urnstream.markets import checks
from urnstream.model.settings import check_choice

METHODS = ("multiplicative", "power", "shin")


class Edges(NamedTuple):
    edge: Floats
    """The expected profit of a unit stake."""
    confidence: Floats
    """The posterior probability that the price is wrong in the edge's direction."""


def read_books(offsets: Int64s, back: Floats, lay: Floats, method: str) -> Floats:
    """The probabilities without the margin. `fill_implied` may change the prices in place."""
    number = METHODS.index(check_choice(str(method).lower(), "The margin's method", *METHODS))
    fill_implied(number, offsets, back, lay, _like(back), p := _like(back))
    return p


def implied(odds: ArrayLike, method: str = "multiplicative") -> Floats:
    """The probabilities in decimal odds or in prices, by the multiplicative, power or Shin method.

    A book that is incomplete, or whose prices sum to under 0.9, gives NaN.

    >>> implied([2.7, 2.3, 4.4], "shin").round(4)
    array([0.3593, 0.4232, 0.2174])
    """
    shape, [quoted] = checks.rows(odds=odds)
    with np.errstate(divide="ignore"):
        prices = np.where(quoted[:, :1] > 1, 1 / quoted, quoted).ravel()
    prices[prices >= 1] = np.nan
    return read_books(checks.offsets(quoted), prices, np.empty(0), method).reshape(shape)


def net_odds(prices: ArrayLike, fee: float = 0.0, commission: float = 0.0) -> Floats:
    """Decimal odds after a fee of fee·price·(1 − price) a contract, and commission on winnings."""
    price = np.asarray(prices, np.float64)
    return costs_and_odds(price.flatten(), fee, commission)[1].reshape(price.shape)[()]


def costs_and_odds(prices: Floats, fee: float, commission: float) -> tuple[Floats, Floats]:
    rates = checks.within("fee", fee, 0, 1), checks.within("commission", commission, 0, 1)
    fill_net_odds(prices, *rates, costs := _like(prices), odds := _like(prices))
    return costs, odds


def edges(alpha: ArrayLike, odds: ArrayLike) -> Edges:
    """Of backing each outcome at decimal odds, when θ is Dirichlet(alpha)."""
    shape, [alpha, odds] = checks.rows(alpha=alpha, odds=odds)
    return Edges(*(x.reshape(shape) for x in beta_edges(*checks.marginals(alpha), _decimal(odds))))


def beta_edges(a: Floats, b: Floats, odds: Floats) -> Edges:
    found = Edges(_like(a), _like(a))
    fill_edges(a.ravel(), b.ravel(), odds.ravel(), found.edge.ravel(), found.confidence.ravel())
    return found


def kelly(p: ArrayLike, odds: ArrayLike, fraction: float = 1.0, commission: float = 0.0) -> Floats:
    """The share of wealth to stake on each of some mutually exclusive outcomes, at decimal odds.

    `commission` is charged on the net winnings of all the stakes together.

    >>> kelly([0.9, 0.06, 0.04], [1.5, 4, 8]).round(6)
    array([0.708, 0.   , 0.004])
    """
    shape, [p, odds] = checks.rows(p=p, odds=odds)
    chances, ask = checks.probabilities("p", p).ravel(), 1 / _decimal(odds).ravel()
    stakes = ask * kelly_contracts(checks.offsets(p), chances, ask, np.zeros_like(ask), commission)
    return checks.within("fraction", fraction, 0, 1) * stakes.reshape(shape)


def kelly_contracts(
    offsets: Int64s, p: Floats, ask: Floats, bid: Floats, commission: float
) -> Floats:
    """To buy, or if negative to sell, for each unit of wealth. A bid of 0 is none."""
    contracts = _like(p)
    fill_kelly(offsets, p, ask, bid, checks.within("commission", commission, 0, 1), contracts)
    return contracts


def _like(cells: Floats) -> Floats:
    return allocate(cells.size, np.float64).reshape(cells.shape)


def _decimal(odds: Floats) -> Floats:
    return np.where((odds >= 1) & (odds < np.inf), odds, np.nan)
