"""Meeting a market's odds. Each function takes a vector of outcomes, or a stack of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.pricing.prices import fill_edges, fill_implied, fill_kelly
from urnstream.markets import checks
from urnstream.model.settings import check_choice

METHODS = ("multiplicative", "power", "shin")


class Edges(NamedTuple):
    edge: Floats
    """The expected profit of a unit stake."""
    confidence: Floats
    """The posterior probability that the price is wrong in the edge's direction."""


def read_books(offsets: Int64s, quoted: Floats, method: str) -> tuple[Floats, Floats]:
    """The prices, and the probabilities without the margin."""
    number = METHODS.index(check_choice(str(method).lower(), "The margin's method", *METHODS))
    prices, p = np.empty_like(quoted), np.empty_like(quoted)
    fill_implied(number, offsets, quoted, prices, p)
    return prices, p


def implied(odds: ArrayLike, method: str = "multiplicative") -> Floats:
    """The probabilities in decimal odds or in prices, by the multiplicative, power or Shin method.

    A book that is incomplete or crossed gives NaN.

    >>> implied([2.7, 2.3, 4.4], "shin").round(4)
    array([0.3593, 0.4232, 0.2174])
    """
    shape, [quoted] = checks.rows(odds=odds)
    return read_books(checks.offsets(quoted), quoted.ravel(), method)[1].reshape(shape)


def net_odds(prices: ArrayLike, fee: float = 0.0, commission: float = 0.0) -> Floats:
    """Decimal odds after a fee of fee·price·(1 − price) a contract, and commission on winnings."""
    price, fee = np.asarray(prices, np.float64), checks.within("fee", fee, 0, 1)
    winnings = 1 / (price + fee * price * (1 - price)) - 1
    return 1 + winnings * (1 - checks.within("commission", commission, 0, 1))


def edges(alpha: ArrayLike, odds: ArrayLike) -> Edges:
    """Of backing each outcome at decimal odds, when θ is Dirichlet(alpha)."""
    shape, [alpha, odds] = checks.rows(alpha=alpha, odds=odds)
    return Edges(*(x.reshape(shape) for x in beta_edges(*checks.marginals(alpha), _decimal(odds))))


def beta_edges(a: Floats, b: Floats, odds: Floats) -> Edges:
    found = Edges(np.empty(a.shape), np.empty(a.shape))
    fill_edges(a.ravel(), b.ravel(), odds.ravel(), found.edge.ravel(), found.confidence.ravel())
    return found


def kelly(p: ArrayLike, odds: ArrayLike, fraction: float = 1.0) -> Floats:
    """The share of wealth to stake on each of some mutually exclusive outcomes, at decimal odds.

    >>> kelly([0.9, 0.06, 0.04], [1.5, 4, 8]).round(6)
    array([0.708, 0.   , 0.004])
    """
    shape, [p, odds] = checks.rows(p=p, odds=odds)
    stakes = kelly_stakes(checks.offsets(p), checks.probabilities("p", p).ravel(), odds.ravel())
    return checks.within("fraction", fraction, 0, 1) * stakes.reshape(shape)


def kelly_stakes(offsets: Int64s, p: Floats, odds: Floats) -> Floats:
    fill_kelly(offsets, p, _decimal(odds), stakes := np.empty_like(p))
    return stakes


def _decimal(odds: Floats) -> Floats:
    return np.where((odds >= 1) & (odds < np.inf), odds, np.nan)
