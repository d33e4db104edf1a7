from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import product
from statistics import NormalDist

import numpy as np
import pytest

from kernels import oracles
from kernels.oracles import bounds, log_uniform
from urnstream.kernels.distributions.beta import lower_shift
from urnstream.kernels.distributions.beta_table import PIECE_SIZE, REJECTED, TABLE_SIZE
from urnstream.kernels.distributions.count_scan import LONGEST_SCAN
from urnstream.kernels.distributions.intervals import interval_plan

LEVELS = [1e-6, 0.5, 0.95, 0.999, 1 - 1e-12]
fresh_plan = interval_plan.__wrapped__


def cells(seed, size):
    """Pairs (a, b) over the whole range, with extra weight on the small ones."""
    rng = np.random.default_rng(seed)
    return log_uniform(rng, 1e-3, rng.choice([10, 1e4, 1e15], (2, size)))


@pytest.mark.parametrize("level", LEVELS)
def test_theta_bounds_match_mpmath(level):
    a, b = cells(0, 80)
    for side, thetas in enumerate(bounds(a, b, 1, level)[:2]):
        errors = [
            oracles.theta_error(x, y, theta, (1 - level) / 2, upper=side == 1)
            for x, y, theta in zip(a, b, thetas, strict=True)
            if 1e-300 < theta < 1 - 1e-12
        ]
        assert len(errors) > 20
        assert max(errors) < 1e-8


@pytest.mark.parametrize("level", LEVELS)
def test_the_iteration_matches_mpmath_even_where_theta_underflows(level):
    tail = (1 - level) / 2
    for a, b in [*cells(1, 60).T, (999_999.0, 3e6), (1e6, 3e6)]:
        shift = lower_shift(a, b, tail, NormalDist().inv_cdf(tail))
        assert oracles.shift_error(a, b, shift, tail) < 1e-10


@pytest.mark.parametrize("level", LEVELS)
def test_the_table_matches_the_iteration(level):
    edges = [*product([2.0**-11, 0.5, 1, 8, np.nextafter(8, 9), 32, 1e15], repeat=2)]
    a, b = np.hstack([cells(2, 5000), np.transpose(edges)])
    without_table = fresh_plan(1, level)
    without_table[:TABLE_SIZE:PIECE_SIZE] = REJECTED
    fitted, solved = bounds(a, b, 1, level), bounds(a, b, plan=without_table)
    np.testing.assert_allclose(fitted[:2], solved[:2], rtol=4e-9, atol=1e-290)


@pytest.mark.parametrize("level", [0.95, 0.999])
def test_ordinary_cells_never_need_the_iteration(level):
    plan = fresh_plan(1, level)
    bounds(*log_uniform(np.random.default_rng(3), 0.1, 1e9, (2, 20_000)), plan=plan)
    assert np.isfinite(plan[:TABLE_SIZE]).any()
    assert REJECTED not in plan[:TABLE_SIZE]


@pytest.mark.parametrize("horizon", [1, 2, 7, 10, 101])
def test_count_bounds_match_mpmath(horizon):
    a, b = cells(horizon, 40)
    masses = [oracles.masses(x, y, horizon) for x, y in zip(a, b, strict=True)]
    for level in LEVELS:
        exact = [oracles.count_bounds(row, (1 - oracles.mp.mpf(level)) / 2) for row in masses]
        np.testing.assert_array_equal(np.transpose(bounds(a, b, horizon, level)[2:]), exact)


@pytest.mark.parametrize(
    ("horizon", "size"), [(LONGEST_SCAN, 100), (LONGEST_SCAN + 1, 100), (10_000, 40), (10**6, 2)]
)
@pytest.mark.parametrize("level", [0.5, 0.95, 1 - 1e-12])
def test_count_bounds_for_long_horizons(horizon, size, level):
    a, b = np.hstack([cells(horizon, size), [[1e15], [1.1e15]]])
    tail = (1 - level) / 2
    exact = [oracles.long_count_bounds(x, y, horizon, tail) for x, y in zip(a, b, strict=True)]
    np.testing.assert_array_equal(np.transpose(bounds(a, b, horizon, level)[2:]), exact)


@pytest.mark.parametrize("level", ["0.5", "0.8", "0.9", "0.95", "0.99"])
def test_a_cdf_equal_to_the_level_reaches_it(level):
    tail = (1 - Fraction(level)) / 2
    for a, b, horizon in product([1, 2, 3, 9, 39], [1, 2, 3, 19], [1, 2, 3, 4, 9, 14, 19, 39, 199]):
        exact = oracles.count_bounds(oracles.exact_masses(a, b, horizon), tail)
        assert tuple(np.ravel(bounds(a, b, horizon, float(level))[2:])) == exact


@pytest.mark.parametrize(
    ("level", "parts", "horizon"),
    [(0.95, 40, 1799), (0.95, 40, 999_999), (0.999, 2000, 1999), (0.99999, 200_000, 999_999)],
)
def test_ties_in_a_long_uniform_count(level, parts, horizon):
    in_tail = (horizon + 1) // parts
    assert np.ravel(bounds(1, 1, horizon, level)[2:]).tolist() == [in_tail - 1, horizon - in_tail]


@pytest.mark.parametrize("horizon", [1, 100, 10_000])
def test_a_certain_outcome(horizon):
    result = np.transpose(bounds([3, 0, 1e-3], [0, 3, 0], horizon))
    assert result.tolist() == [[1, 1, horizon, horizon], [0, 0, 0, 0], [1, 1, horizon, horizon]]


@pytest.mark.parametrize("horizon", [100, 10**6])
@pytest.mark.parametrize("level", [1e-300, 0.95, 1 - 2**-53])
def test_bounds_stay_sane_far_outside_the_accurate_range(horizon, level):
    a, b = log_uniform(np.random.default_rng(4), 1e-12, 1e30, (2, 3000))
    lower, upper, count_lower, count_upper = bounds(a, b, horizon, level)
    assert ((lower >= 0) & (lower <= upper * (1 + 1e-15)) & (upper <= 1)).all()
    assert ((count_lower >= 0) & (count_lower <= count_upper) & (count_upper <= horizon)).all()


@pytest.mark.parametrize("horizon", [100, 10_000])
def test_a_cell_depends_on_nothing_but_itself(horizon):
    a, b = cells(5, 1003)
    together = np.array(bounds(a, b, plan=fresh_plan(horizon, 0.95)))
    plan = fresh_plan(horizon, 0.95)
    for i in reversed(range(a.size)):
        assert np.ravel(bounds(a[i], b[i], plan=plan)).tolist() == together[:, i].tolist()


def test_threads_can_fill_one_plan():
    a, b = cells(6, 2000)
    alone, shared = bounds(a, b, plan=fresh_plan(100, 0.9)), fresh_plan(100, 0.9)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: bounds(a, b, plan=shared), range(4)):
            np.testing.assert_array_equal(result, alone)


@pytest.mark.parametrize(
    ("a", "b", "level", "upper"),
    [(1e11, 1e13, 0.99, 0.009901070347340293), (0.001, 100, 0.95, 5.707738248137366e-14)],
)
def test_extreme_quantiles(a, b, level, upper):
    assert abs(bounds(a, b, 1, level)[1][0] / upper - 1) < 1e-8
