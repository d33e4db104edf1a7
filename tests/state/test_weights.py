"""A weight is a size, and one event is one draw however heavy."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from support import LABELS, START, assert_same_rows, stream
from urnstream import DirichletState

KEYS, EVENTS, HORIZON = 300, 400, 50
WEIGHTS = {
    "constant": lambda rng, size: np.full(size, 50.0),
    "small": lambda rng, size: np.full(size, 0.02),
    "log-normal": lambda rng, size: rng.lognormal(3, 1.5, size),
    "Pareto": lambda rng, size: 1 + rng.pareto(1.2, size),
}
FORGETTING = [{}, {"half_life": 60}, {"half_life": "1h"}, {"window": 80}, {"adaptive": True}]


def coverage(weights, settings):
    """Of θ and of the next counts, from each key's 30th event."""
    rng = np.random.default_rng(0)
    theta = rng.dirichlet([4, 3, 3], KEYS)
    outcome = (rng.random((EVENTS, KEYS, 1)) > theta.cumsum(axis=1)[:, :2]).sum(axis=2)
    events = {"key": np.tile(np.arange(KEYS), EVENTS), "outcome": np.array(LABELS)[outcome.ravel()]}
    events |= {
        "w": weights(rng, outcome.size),
        "t": START + np.repeat(np.arange(EVENTS), KEYS) * 60,
    }
    rows = DirichletState(LABELS, horizon=HORIZON, **settings).update_many(
        events, weight="w", time="t"
    )

    def bounds(name):
        return np.stack([np.reshape(rows[f"{name}_{o}"], outcome.shape) for o in LABELS], axis=2)

    seen = np.eye(3)[outcome].cumsum(axis=0)
    coming = seen[HORIZON:] - seen[:-HORIZON]
    held = (bounds("lower") <= theta) & (theta <= bounds("upper"))
    low, high = bounds("count_lower")[:-HORIZON], bounds("count_upper")[:-HORIZON]
    return held[29:].mean(), ((low <= coming) & (coming <= high))[29:].mean()


@pytest.mark.parametrize("settings", FORGETTING, ids=str)
@pytest.mark.parametrize("weights", WEIGHTS)
def test_intervals_hold_their_level(weights, settings):
    of_theta, of_counts = coverage(WEIGHTS[weights], settings)
    assert 0.93 <= of_theta <= 0.99
    assert of_counts >= 0.93


@pytest.mark.parametrize("window", [None, 5, "5m"])
def test_bounds_are_those_of_kishs_effective_draws(window):
    rng, state = np.random.default_rng(0), DirichletState(LABELS, window=window)
    weights, outcomes = 10 ** rng.uniform(-3, 12, 40), np.arange(40) % 3
    for i in range(40):
        forecast = state.update("k", LABELS[outcomes[i]], weights[i], START + 60 * i)
        kept = slice(max(0, i - 4) if window else 0, i + 1)
        counts = np.bincount(outcomes[kept], weights[kept], 3)
        alpha = 1 + counts * counts.sum() / (weights[kept] ** 2).sum()
        assert forecast.p == pytest.approx((1 + counts) / (3 + counts.sum()), rel=1e-9)
        assert forecast.upper == pytest.approx(
            stats.beta.ppf(0.975, alpha, alpha.sum() - alpha), rel=1e-7
        )
    assert state.widened("k") == pytest.approx(alpha, rel=1e-7)
    assert state.posterior("k").counts == pytest.approx(counts, rel=1e-9)


@pytest.mark.parametrize("settings", [{}, {"window": 80}, {"adaptive": True}], ids=str)
def test_one_size_for_all_gives_the_intervals_of_no_weights(settings):
    events = stream(2000).append_column("w", pa.array(np.full(2000, 50.0)))
    plain, weighted = (
        DirichletState(LABELS, **settings).update_many(events, time="time", weight=weight)
        for weight in (None, "w")
    )
    for name in ("lower_H", "upper_A", "dispersion"):
        np.testing.assert_allclose(weighted[name], plain[name], rtol=1e-7)


def test_with_a_half_life_the_draws_are_kishs_until_a_key_falls_silent():
    rng, state = np.random.default_rng(0), DirichletState(LABELS, half_life="20m")
    weights = rng.uniform(5, 50, 20)
    for i in rng.permutation(20):
        state.update("k", LABELS[i % 3], weights[i], START + 60 * i)
    left = weights * 0.5 ** (np.arange(20)[::-1] / 20)
    assert state.widened("k").sum() - 3 == pytest.approx(left.sum() ** 2 / (left**2).sum())
    assert state.predict("k", at=START + 10**6).upper == pytest.approx(state.predict("new").upper)


def test_a_merge_adds_up_the_sizes():
    events, states = stream(40, keys=3), [DirichletState(LABELS, half_life=20) for _ in range(3)]
    events = events.set_column(3, "weight", pa.array(3 * events["weight"].to_numpy()))
    for state, part in zip(states, (events, events[:25], events[25:]), strict=True):
        state.update_many(part, weight="weight")
    assert_same_rows(states[1].merge(states[2]).predict_many(), states[0].predict_many())
