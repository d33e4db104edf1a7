"""What one key's counts say about its outcome probabilities θ."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int32s
from urnstream.base.errors import UrnstreamError
from urnstream.kernels.distributions.intervals import fill_intervals, interval_plan
from urnstream.model.predictive import Predictive, Seed, Size, generator
from urnstream.model.settings import check_level


class Posterior:
    """Dirichlet(α), where α = prior + counts. Every vector is in outcome order.

    >>> posterior = Posterior([10, 5, 3, 2], [1, 1, 1, 1], ("a", "b", "c", "d"))
    >>> posterior.alpha
    array([11.,  6.,  4.,  3.])
    >>> posterior.mle()
    array([0.5 , 0.25, 0.15, 0.1 ])
    >>> lower, upper = posterior.interval(0.95)
    >>> print(lower.round(3), upper.round(3))
    [0.268 0.102 0.05  0.028] [0.655 0.437 0.336 0.28 ]
    """

    def __init__(self, counts: ArrayLike, prior: ArrayLike, outcomes: Sequence[str]) -> None:
        self.outcomes = tuple(outcomes)
        if not self.outcomes or len(set(self.outcomes)) < len(self.outcomes):
            raise UrnstreamError(
                f"The outcomes are {outcomes!r}. Give one or more distinct labels."
            )
        self.counts = _vector("counts", counts, len(self.outcomes))
        self.prior = _vector("prior", prior, len(self.outcomes))
        self.alpha = self.prior + self.counts
        if not self.alpha.all():
            raise UrnstreamError(f"The prior is {prior!r}. Give every outcome a prior above 0.")
        self.concentration = float(self.alpha.sum())
        self.others = _sum_of_others(self.alpha)

    def __repr__(self) -> str:
        return f"Posterior(alpha={dict(zip(self.outcomes, self.alpha.tolist(), strict=True))})"

    def mean(self) -> Floats:
        """p = α/α₀, which is also the chance of each outcome in the next draw."""
        return self.alpha / self.concentration

    def var(self) -> Floats:
        """The variance of θ: p(1 − p)/(α₀ + 1). For the next draw's, use `predictive(1)`."""
        return self.mean() * (self.others / self.concentration) / (self.concentration + 1)

    def cov(self) -> Floats:
        """The covariance of θ: (diag p − ppᵀ)/(α₀ + 1)."""
        covariance = -np.outer(self.mean(), self.mean()) / (self.concentration + 1)
        np.fill_diagonal(covariance, self.var())
        return covariance

    def mle(self) -> Floats:
        """The maximum-likelihood probabilities nᵢ/N, which ignore the prior."""
        if not self.counts.any():
            raise UrnstreamError("The counts are all 0, so nothing is most likely. Use mean().")
        return self.counts / float(self.counts.sum())

    def log_likelihood(self) -> float:
        """Σ nᵢ ln(nᵢ/N): the log-likelihood of the events at `mle()`, and 0 without events."""
        seen = self.counts[self.counts > 0]
        # ln(N/n) = ln(1 + others/n), in a form that survives a count decayed almost to nothing.
        with np.errstate(divide="ignore"):
            surprise = np.logaddexp(0, np.log(_sum_of_others(seen)) - np.log(seen))
        return 0.0 - float(seen @ surprise)

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper bounds of each θᵢ's equal-tailed credible interval."""
        return self._bounds(1, level)[:2]

    def sample(self, size: Size = None, rng: Seed = None) -> Floats:
        """Draws of θ, with outcomes along the last axis. `rng` is a Generator or a seed."""
        sizes = () if size is None else size if isinstance(size, tuple) else (size,)
        if not all(isinstance(length, Integral) and int(length) >= 0 for length in sizes):
            raise UrnstreamError(f"The size is {size!r}. Give a whole number, or a tuple of them.")
        random, shape = generator(rng), (*sizes, self.alpha.size)
        # Gamma(α) is Gamma(α + 1)·U^(1/α). For a small α that underflows, but its log does not.
        logs = np.log(random.standard_gamma(self.alpha + 1, shape))
        logs -= random.standard_exponential(shape) / self.alpha
        weights: Floats = np.exp(logs - logs.max(axis=-1, keepdims=True))
        weights /= weights.sum(axis=-1, keepdims=True)
        return weights

    def predictive(self, m: int) -> Predictive:
        """The distribution of the counts in the next m draws."""
        return Predictive(self, m)

    def _bounds(self, horizon: int, level: float) -> tuple[Floats, Floats, Int32s, Int32s]:
        lower, upper = np.empty((2, self.alpha.size))
        count_lower, count_upper = np.empty((2, self.alpha.size), np.int32)
        plan = interval_plan(horizon, check_level(level))
        fill_intervals(plan, self.alpha, self.others, lower, upper, count_lower, count_upper)
        return lower, upper, count_lower, count_upper


def _vector(name: str, values: ArrayLike, size: int) -> Floats:
    try:
        vector = np.array(values, np.float64)
        if vector.shape == (size,) and (np.isfinite(vector) & (vector >= 0)).all():
            return vector
    except (TypeError, ValueError):
        pass
    raise UrnstreamError(
        f"Got {values!r} for the {name}. Give {size} finite numbers, none of them negative."
    )


def _sum_of_others(values: Floats) -> Floats:
    """The total less each value, by addition: subtraction would cancel beside a dominant one."""
    others = np.zeros(values.size)
    others[1:] += values[:-1].cumsum()
    others[:-1] += values[:0:-1].cumsum()[::-1]
    return others
