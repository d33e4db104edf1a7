"""The profit of a position that is held over the next m events."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.markets import checks
from urnstream.model.posterior import Posterior
from urnstream.model.settings import check_horizon, check_level

_MOST_SPLITS = 2_000_000
_SAMPLED_CELLS = 6_000_000
_KNOWN = 1e15  # a concentration at which θ is as good as known


@dataclass(frozen=True)
class Profit:
    mean: float
    sd: float
    value_at_risk: float
    """The loss that is exceeded with probability at most 1 − level. A gain is negative."""
    expected_shortfall: float
    """The mean loss in the worst 1 − level of cases."""
    max_size: float
    """The largest multiple of the position whose expected shortfall is within the loss limit."""


@dataclass(frozen=True)
class Risk:
    uncertain: Profit
    """Under the Dirichlet-multinomial."""
    known: Profit
    """What a multinomial with the same mean would have said."""
    exact: bool
    """False if there were too many ways to split the events, so that the tail was sampled."""


def risk(
    alpha: ArrayLike, payoff: ArrayLike, m: int, level: float = 0.95, loss_limit: float = 1.0
) -> Risk:
    """Of a position that makes payoff[i] each time outcome i happens, in the next m events.

    >>> found = risk([11, 9], [1, -1], 100)
    >>> found.uncertain.value_at_risk, found.known.value_at_risk
    (30.0, 6.0)
    """
    shape, [[alpha, *_], [payoff, *_]] = checks.rows(alpha=alpha, payoff=payoff)
    if len(shape) > 1 or not np.isfinite(payoff).all():
        raise UrnstreamError("Give one alpha, and a finite payoff for each of its outcomes.")
    m, tail = check_horizon(m), 1 - check_level(level)
    limit = checks.within("loss_limit", loss_limit, 0, math.inf)
    # Outcomes that pay alike are one outcome of a smaller Dirichlet.
    payoff, group = np.unique(payoff, return_inverse=True)
    alpha = np.bincount(group, checks.positive("alpha", alpha)).astype(float)
    exact = math.comb(m + len(alpha) - 1, m) * len(alpha) <= 3 * _MOST_SPLITS
    splits = _splits(m, len(alpha)) if exact else None
    both = (alpha, alpha * (_KNOWN / alpha.sum()))
    uncertain, known = (_profit(a, payoff, m, splits, tail, limit) for a in both)
    return Risk(uncertain, known, exact)


def _splits(m: int, outcomes: int) -> Int64s:
    """Every vector of counts that sums to m."""
    counts = np.array([[m]])
    for _ in range(outcomes - 1):
        ways = counts[:, -1] + 1
        taken = np.arange(ways.sum()) - np.repeat(ways.cumsum() - ways, ways)
        counts = np.repeat(counts, ways, axis=0)
        counts = np.column_stack([counts[:, :-1], taken, counts[:, -1] - taken])
    return counts


def _profit(
    alpha: Floats, payoff: Floats, m: int, splits: Int64s | None, tail: float, limit: float
) -> Profit:
    draws = Posterior(0 * alpha, alpha, [str(i) for i in range(len(alpha))]).predictive(m)
    if splits is None:
        profits = np.sort(draws.sample(_SAMPLED_CELLS // len(alpha), rng=0) @ payoff)
        chances = np.full(len(profits), 1 / len(profits))
    else:
        order = np.argsort(splits @ payoff)
        profits, chances = splits[order] @ payoff, np.asarray(draws.pmf(splits[order]))
    reached = chances.cumsum()
    edge = min(int(np.searchsorted(reached, tail * (1 + 1e-12), "right")), len(profits) - 1)
    beyond = (profits[edge] - profits[:edge]) @ chances[:edge] / tail
    shortfall = float(beyond - profits[edge])
    return Profit(
        mean=float(draws.mean() @ payoff),
        sd=math.sqrt(max(float(payoff @ draws.cov() @ payoff), 0)),
        value_at_risk=float(0 - profits[edge]),
        expected_shortfall=shortfall,
        max_size=limit / shortfall if shortfall > 0 else math.inf,
    )
