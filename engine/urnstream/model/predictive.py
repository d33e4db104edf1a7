"""What one key's counts say about the counts in its next m draws."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import as_label, folded
from urnstream.kernels.distributions.beta_binomial import count_above, fill_log_pmf
from urnstream.model.total import MOST_WORK, Total

if TYPE_CHECKING:
    from typing import TypeAlias

    from urnstream.model.posterior import Posterior

# Quoted, so that numpy.random is not imported until something samples.
Seed: TypeAlias = "np.random.Generator | int | None"
Size: TypeAlias = int | tuple[int, ...] | None
MOST_DRAWS = 1_000_000


class Predictive:
    """The Dirichlet-multinomial distribution. Make one with `Posterior.predictive(m)`.

    >>> from urnstream.model.posterior import Posterior
    >>> posterior = Posterior([10, 5, 3, 2], [1, 1, 1, 1], ("a", "b", "c", "d"))
    >>> draws = posterior.predictive(5)
    >>> round(draws.pmf([2, 1, 1, 1]), 6), draws.dispersion
    (0.048352, 1.16)
    >>> round(draws.sf("a", 4), 6), round(draws.pmf({"a": 5}), 6)
    (0.030556, 0.030556)
    >>> print(*posterior.predictive(100).interval(0.95))
    [25  9  4  2] [68 46 36 30]
    """

    def __init__(self, posterior: Posterior, m: int) -> None:
        if not (isinstance(m, Real) and 0 <= float(m) <= MOST_DRAWS and m == int(m)):
            raise UrnstreamError(f"m is {m!r}. Give a whole number from 0 to {MOST_DRAWS:,}.")
        self.posterior: Posterior = posterior
        self.m: int = int(m)
        self.alpha: Floats = posterior.alpha
        self.outcomes: tuple[str, ...] = posterior.outcomes

    def __repr__(self) -> str:
        return f"{self.posterior!r}.predictive({self.m})"

    @property
    def dispersion(self) -> float:
        """The variance over a multinomial's: (α₀ + m)/(α₀ + 1)."""
        return (self.posterior.concentration + self.m) / (self.posterior.concentration + 1)

    def mean(self) -> Floats:
        """m p."""
        return self.m * self.posterior.mean()

    def var(self) -> Floats:
        """m p(1 − p) times the dispersion."""
        return self.m * (self.posterior.concentration + self.m) * self.posterior.var()

    def cov(self) -> Floats:
        """m (diag p − ppᵀ) times the dispersion."""
        return self.m * (self.posterior.concentration + self.m) * self.posterior.cov()

    def logpmf(self, c: ArrayLike | Mapping[str, int]) -> float | Floats:
        """The log-probability of counts that sum to m.

        `c` is a vector, a stack of vectors along the last axis, or a mapping by label, in which
        an outcome left out counts 0.
        """
        counts = self._counts(c)
        rows = counts.reshape(-1, self.alpha.size)
        logs = np.empty(len(rows))
        fill_log_pmf(self.alpha, self.posterior.others, float(self.m), rows, logs)
        return float(logs[0]) if counts.ndim == 1 else logs.reshape(counts.shape[:-1])

    def pmf(self, c: ArrayLike | Mapping[str, int]) -> float | Floats:
        """The probability of counts given as for `logpmf`."""
        logs = self.logpmf(c)
        return math.exp(logs) if isinstance(logs, float) else np.exp(logs)

    def sf(self, outcome: str | int, k: float) -> float:
        """The probability that an outcome, named by its label, comes more than k times."""
        index = self._index(outcome)
        if not isinstance(k, Real) or math.isnan(k):
            raise UrnstreamError(f"k is {k!r}. Give a number of draws.")
        others = self.posterior.others[index]
        return count_above(self.alpha[index], others, float(self.m), np.floor(float(k)))

    def interval(self, level: float = 0.95) -> tuple[Int32s, Int32s]:
        """For each outcome, the smallest counts whose cdf reaches (1 ∓ level)/2."""
        return self.posterior._bounds(self.m, level)[2:]

    def sample(self, size: Size = None, rng: Seed = None) -> Int64s:
        """Draws of the counts, outcomes along the last axis. `rng` is a Generator or a seed."""
        random = generator(rng)
        return random.multinomial(self.m, self.posterior.sample(size, random))

    def total(self, values: ArrayLike | Mapping[str, int], *, most_work: int = MOST_WORK) -> Total:
        """The distribution of the sum of the m draws' values, a whole number for each outcome.

        In a mapping by label, an outcome that is left out is worth 0. The work is the draws, times
        the distinct values, times the totals that they can reach.
        """
        return Total(self.alpha, self.m, self._in_order(values), most_work)

    def _in_order(self, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        by_index = {self._index(label): value for label, value in given.items()}
        return [by_index.get(index, 0) for index in range(len(self.outcomes))]

    def _index(self, outcome: Any) -> int:
        """A number is a label, as in `update`. It is a place only where no label is a number."""
        label = as_label(outcome, "outcome")
        alike = [i for i, own in enumerate(self.outcomes) if folded(own) == folded(label)]
        if label in self.outcomes or len(alike) == 1:
            return self.outcomes.index(label) if label in self.outcomes else alike[0]
        numbered = any(own.lstrip("-").isdecimal() for own in self.outcomes)
        if (
            not numbered
            and isinstance(outcome, Integral)
            and 0 <= int(outcome) < len(self.outcomes)
        ):
            return int(outcome)
        raise UrnstreamError(f"There is no outcome {outcome!r}. Give one of {list(self.outcomes)}.")

    def _counts(self, c: ArrayLike | Mapping[str, int]) -> Floats:
        size, values = len(self.outcomes), self._in_order(c)
        try:
            counts = np.array(values, np.float64, order="C")
        except (TypeError, ValueError):
            counts = np.empty(0)
        if counts.shape[-1:] != (size,):
            raise UrnstreamError(f"The counts are {c!r}. Give {size} numbers, in outcome order.")
        whole = ((counts >= 0) & (counts == np.floor(counts))).all(axis=-1)
        wrong = ~(whole & (np.abs(counts).sum(axis=-1) == self.m))
        if wrong.any():
            raise UrnstreamError(
                f"The counts {counts[wrong][0].tolist()} are not possible in {self.m} draws. "
                f"Give whole numbers, none of them negative, that sum to {self.m}."
            )
        return counts


def generator(rng: Seed) -> np.random.Generator:
    """The Generator itself, or one made from the seed."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise UrnstreamError(f"rng is {rng!r}. Give a numpy Generator, a seed or None.") from None
