"""Contracts on counts."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import betabinom, dirichlet_multinomial

from urnstream import DirichletState, UrnstreamError

RUNS = [0, 1, 2, 4, 6]


@pytest.mark.parametrize("values", [RUNS, [3, -2, 3, 0, 8], [5] * 5, [10, 30, 20, 0, 0]])
@pytest.mark.parametrize("m", [0, 1, 6])
def test_totals_match_enumeration(values, m):
    alpha, expected = [7.5, 4, 0.3, 2, 0.01], {}
    for counts in (c for c in product(range(m + 1), repeat=5) if sum(c) == m):
        chance = dirichlet_multinomial.pmf(counts, alpha, m) if m else 1
        expected[np.dot(counts, values)] = expected.get(np.dot(counts, values), 0) + chance
    total = DirichletState(RUNS, alpha).predictive("k", m).total(values)
    for line in range(min(expected) - 1, max(expected) + 2):
        assert total.pmf(line) == pytest.approx(expected.get(line, 0), rel=1e-10, abs=0)
        above = sum(chance for runs, chance in expected.items() if runs > line)
        assert total.sf(line + 0.5) == total.sf(line) == pytest.approx(above, rel=1e-10, abs=0)
        assert total.cdf(line) == pytest.approx(1 - above)
    assert total.mean() == pytest.approx(sum(runs * chance for runs, chance in expected.items()))


def test_a_long_total_of_one_outcome_is_its_beta_binomial():
    draws = DirichletState(range(7), [40, 30, 8, 1, 12, 0.2, 5]).predictive("k", 300)
    total, oracle = draws.total({4: 1}), betabinom(300, 12, 84.2)
    np.testing.assert_allclose(total.probabilities, oracle.pmf(range(301)), rtol=1e-9)
    assert total.interval(0.9) == tuple(oracle.ppf([0.05, 0.95]))
    assert draws.total(range(7)).probabilities.sum() == pytest.approx(1, abs=1e-12)


def test_a_number_is_a_label_everywhere():
    state = DirichletState(RUNS)
    for _ in range(20):
        state.update("k", 4)
    draws = state.posterior("k").predictive(10)
    assert draws.sf(4, 5) == draws.sf("4", 5) == pytest.approx(betabinom.sf(5, 10, 21, 4))
    with pytest.raises(UrnstreamError, match="no outcome 3"):
        draws.sf(3, 5)


def test_streaks_are_priced_with_measured_dispersion():
    sides = np.cumsum(np.random.default_rng(0).random(20_000) < 0.1) % 2
    state = DirichletState([0, 1], horizon=10)
    state.update_many(pa.table({"outcome": sides}), key=None)
    happened = (np.convolve(sides, np.ones(10), "valid") > 7).mean()
    assert state.posterior("all").predictive(10).sf(1, 7) < happened / 4
    assert state.predictive("all", 10).sf(1, 7) > happened / 2
    forecast = state.predict("all")
    np.testing.assert_equal(
        state.predictive("all", 10).interval(), (forecast.count_lower, forecast.count_upper)
    )


@pytest.mark.parametrize(("m", "values"), [(5, [0.5, 1]), (5, [1]), (10**6, [0, 1])])
def test_refusals(m, values):
    with pytest.raises(UrnstreamError, match="Give"):
        DirichletState(["y", "n"]).predictive("k", m).total(values)
