"""The baseline: the standard workload, and the quickest replay of it from Polars and SciPy.

It uses every core, and has a flat prior, no forgetting, no checkpoints and no measured dispersion.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from scipy.special import betaincinv, betaln

CELLS_IN_CACHE = 16_000


def workload(events, keys=10_000, outcomes=3, seed=0):
    """Key i has a share of the events in proportion to 1/i, and θ drawn from Dirichlet(2)."""
    rng = np.random.default_rng(seed)
    share = 1 / (1 + np.arange(keys))
    drawn = rng.choice(keys, events, p=share / share.sum())
    edges = np.cumsum(rng.dirichlet([2.0] * outcomes, keys), axis=1)
    chance, result = rng.random(events), np.zeros(events, np.int64)
    for edge in edges.T[:-1]:
        result += chance > edge[drawn]
    frame = pl.DataFrame({"key": drawn, "outcome": result}).cast(pl.String)
    return frame.select(key="market-" + pl.col("key"), outcome="o" + pl.col("outcome"))


def realistic(events):
    """The standard workload, among the other fields that a log has."""
    rng = np.random.default_rng(0)
    time = pl.Series(1_600_000_000_000 + 1037 * np.arange(events)).cast(pl.Datetime("ms", "UTC"))
    return workload(events).with_columns(
        venue=rng.choice(["London", "New York", "Paris"], events),
        weight=rng.random(events).round(2),
        time=time,
        iso=time.dt.strftime("%Y-%m-%dT%H:%M:%S%.3fZ"),
        day_first=time.dt.strftime("%d/%m/%Y %H:%M:%S"),
        note=pl.lit("some text, with a comma"),
    )


def alphas(events, labels):
    seen = {label: pl.col("outcome").eq(label).cum_sum().over("key") for label in labels}
    return events.select(**{label: 1.0 + count for label, count in seen.items()})


def probabilities(events, labels):
    return alphas(events, labels).select(pl.col(labels) / pl.sum_horizontal(labels))


def replay(events, labels, horizon=100, level=0.95):
    alpha = alphas(events, labels).to_numpy(order="c")
    total = alpha.sum(axis=1)[:, None]
    all_a, all_b, tail = alpha.reshape(-1), (total - alpha).reshape(-1), (1 - level) / 2
    kinds = {"lower": float, "upper": float, "count_lower": np.int32, "count_upper": np.int32}
    found = {name: np.empty(alpha.size, kind) for name, kind in kinds.items()}

    def solve(start):
        cells = slice(start, start + CELLS_IN_CACHE)
        a, b = all_a[cells], all_b[cells]
        found["lower"][cells] = betaincinv(a, b, tail)
        found["upper"][cells] = betaincinv(a, b, 1 - tail)
        # The pmf's recurrence, which is hundreds of times quicker than betabinom.ppf.
        pmf = np.exp(betaln(a, horizon + b) - betaln(a, b))
        so_far, low, high = pmf.copy(), *np.zeros((2, len(a)), np.int16)
        for count in range(horizon):
            low += so_far < tail
            high += so_far < 1 - tail
            pmf *= (horizon - count) / (count + 1) * (a + count) / (b + (horizon - count - 1))
            so_far += pmf
        found["count_lower"][cells], found["count_upper"][cells] = low, high

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(solve, range(0, alpha.size, CELLS_IN_CACHE)))
    found["p"] = alpha / total
    return events.with_columns(
        pl.Series(f"{name}_{label}", column)
        for name, values in found.items()
        for label, column in zip(labels, values.reshape(alpha.shape).T, strict=True)
    )
