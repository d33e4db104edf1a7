"""Both kinds of equal-tailed interval, for runs of cells."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from urnstream.base.arrays import Floats, Int32s
from urnstream.kernels.distributions.beta_binomial import count_quantile
from urnstream.kernels.distributions.beta_table import (
    TABLE_SIZE,
    coordinates,
    fit_or_solve,
    look_up,
)
from urnstream.kernels.distributions.count_scan import LONGEST_SCAN, UNSURE, scan_counts, scan_steps
from urnstream.kernels.distributions.special import quick_exp
from urnstream.kernels.runtime.jit import kernel

# A plan is the table of Beta quantiles, then these four numbers, then the scan's steps.
HORIZON, TAIL, DEVIATE, SLACK, STEPS = range(TABLE_SIZE, TABLE_SIZE + 5)


@lru_cache(maxsize=8)
def interval_plan(horizon: int, level: float) -> Floats:
    """All that `fill_intervals` needs for one horizon and level. Threads may share it."""
    tail = (1 - level) / 2
    # A cdf this close to the tail, relatively, is a tie: 0.95 means 19/20, which no float is.
    slack = 1e-12 + min(2.0**-54 / (1 - level), 1e-10)
    steps = scan_steps(horizon if horizon <= LONGEST_SCAN else 0)
    memory = np.full(STEPS + steps.size + 8, np.nan)
    plan = memory[-memory.ctypes.data % 64 // 8 :][: STEPS + steps.size]  # on a cache line
    plan[HORIZON:STEPS] = horizon, tail, NormalDist().inv_cdf(tail), slack
    plan[STEPS:] = steps
    return plan


@kernel
def fill_intervals(
    plan: Floats,
    a: Floats,
    b: Floats,
    lower: Floats,
    upper: Floats,
    count_lower: Int32s,
    count_upper: Int32s,
) -> None:
    """Bound θ ~ Beta(a[i], b[i]) and its count in the next `horizon` draws, for each cell i.

    With tail = (1 − level)/2, θ's bounds are its quantiles at tail and 1 − tail, and the count's
    are the smallest k whose cdf reaches each. b = 0 is an outcome that is certain. A cell's result
    depends only on its own a and b. The outputs must not overlap the inputs. Those for counts may
    be empty.
    """
    m, tail, z, slack = plan[HORIZON], plan[TAIL], plan[DEVIATE], plan[SLACK]

    # Short separate loops let the processor overlap many cells. The outputs carry the steps.
    for i in range(a.size):
        lower[i], upper[i] = coordinates(a[i], b[i])
    for i in range(a.size):
        lower[i], upper[i] = look_up(plan, lower[i], upper[i])
    for i in range(a.size):
        if math.isnan(lower[i] + upper[i]) and a[i] > 0 and b[i] > 0:
            lower[i], upper[i] = fit_or_solve(plan, min(a[i], b[i]), max(a[i], b[i]), tail, z)
    for i in range(a.size):
        low, high = (-upper[i], -lower[i]) if a[i] > b[i] else (lower[i], upper[i])
        high = max(low, high)  # at a level near 0, the fit's error could cross them
        low, high = a[i] * quick_exp(min(low, 500.0)), a[i] * quick_exp(min(high, 500.0))
        lower[i], upper[i] = low / (low + b[i]), high / (high + b[i])

    for i in range(0 if count_lower.size else a.size):
        if not (a[i] > 0 and b[i] > 0):
            lower[i] = upper[i] = 1.0 if a[i] > 0 else 0.0
    if count_lower.size and m <= LONGEST_SCAN:
        scan_counts(plan[STEPS:], a, b, tail, slack, count_lower, count_upper)
    for i in range(count_lower.size):
        if not (a[i] > 0 and b[i] > 0):
            lower[i] = upper[i] = 1.0 if a[i] > 0 else 0.0
            count_lower[i] = count_upper[i] = m * lower[i]
        elif m > LONGEST_SCAN or count_lower[i] == UNSURE:
            count_lower[i] = count_quantile(a[i], b[i], m, tail * (1 - slack), lower[i])
            count_upper[i] = m - count_quantile(b[i], a[i], m, tail * (1 + slack), 1 - upper[i])
