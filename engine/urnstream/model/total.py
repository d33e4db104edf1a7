"""The sum of some draws' values, such as the runs from the next six balls."""

import math
from numbers import Real
from typing import Any

import numpy as np

from urnstream.base.arrays import Floats, Int64s
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.model.settings import check_level

MOST_WORK = 2_000_000_000
_MOST_CELLS = 10_000_000
_LEAST_CELLS = 2000  # a draw costs about as much as these, however few totals there are


class Total:
    """Exact, under a Dirichlet-multinomial. Make one with `Predictive.total(values)`.

    >>> from urnstream import DirichletState
    >>> runs = DirichletState([0, 1, 4]).predictive("Root", 2).total([0, 1, 4])
    >>> round(runs.pmf(8), 6), round(runs.sf(4.5), 6), runs.interval(0.5)
    (0.166667, 0.333333, (1, 5))
    """

    def __init__(self, alpha: Floats, m: int, values: Any, most_work: int) -> None:
        whole = _whole(values, len(alpha))
        distinct, group = np.unique(whole, return_inverse=True)
        step = max(int(np.gcd.reduce(distinct - distinct[0])), 1)
        shifts = ((distinct - distinct[0]) // step).tolist()
        cells = len(shifts) * max(m * shifts[-1], _LEAST_CELLS)
        if m * cells > most_work or cells > _MOST_CELLS:
            raise UrnstreamError(
                f"{m:,} draws of values from {distinct[0]:,} to {distinct[-1]:,} have too many "
                "totals. Give fewer draws, or round the values to a coarser unit."
            )
        self.probabilities = _probabilities(np.bincount(group, alpha).astype(float), m, shifts)
        self.support: Int64s = m * int(distinct[0]) + step * np.arange(len(self.probabilities))
        """The totals that `probabilities` are of, rising in even steps."""
        self._mean = float(m * (alpha @ whole) / alpha.sum())

    def mean(self) -> float:
        return self._mean

    def pmf(self, total: float) -> float:
        return float(self.probabilities[self._up_to(total, "left") : self._up_to(total)].sum())

    def cdf(self, total: float) -> float:
        """The probability of this total or less."""
        return min(float(self.probabilities[: self._up_to(total)].sum()), 1.0)

    def sf(self, total: float) -> float:
        """The probability of more than this total."""
        return min(float(self.probabilities[self._up_to(total) :].sum()), 1.0)

    def interval(self, level: float = 0.95) -> tuple[int, int]:
        """The smallest totals whose cdf reaches (1 ∓ level)/2."""
        tail = (1 - check_level(level)) / 2
        lower = self.probabilities.cumsum().searchsorted(tail * (1 - 1e-12))
        beyond = self.probabilities[::-1].cumsum().searchsorted(tail * (1 + 1e-12), "right")
        return int(self.support[lower]), int(self.support[-1 - beyond])

    def _up_to(self, total: float, side: Any = "right") -> int:
        if not isinstance(total, Real) or math.isnan(total):
            raise UrnstreamError(f"The total is {quoted(total)}. Give a number.")
        return int(self.support.searchsorted(float(total), side))


def _whole(values: Any, outcomes: int) -> Int64s:
    try:
        given = np.array(values, np.float64)
    except (TypeError, ValueError):
        given = np.empty(0)
    if given.shape != (outcomes,) or not ((given == given.round()) & (abs(given) <= 1e12)).all():
        raise UrnstreamError(
            f"The values are {quoted(values)}. Give {outcomes} whole numbers, in outcome order."
        )
    return given.astype(np.int64)


def _probabilities(alpha: Floats, m: int, shifts: list[int]) -> Floats:
    """Of each total of m draws that add shifts[i] for outcome i, by sums of positive terms only.

    The totals of n draws have the generating function Pₙ(t), which is the coefficient of zⁿ in
    Π(1 − z·t^shiftᵢ)^(−αᵢ), normalised. Taking the derivative of its logarithm gives

        Pₙ = Σ αᵢ·Hᵢₙ / n,    Hᵢₙ = t^shiftᵢ · (Pₙ₋₁ + Hᵢₙ₋₁) · n/(α₀ + n − 1)
    """
    size, total = m * shifts[-1] + 1, alpha.sum()
    p, parts = np.ones(1), np.zeros((len(alpha), size))
    for n in range(1, m + 1):
        for part, shift in zip(parts, shifts, strict=True):
            part[shift : shift + len(p)] = (p + part[: len(p)]) * (n / (total + n - 1))
            part[:shift] = 0
        p = alpha @ parts[:, : len(p) + shifts[-1]] / n
    return p
