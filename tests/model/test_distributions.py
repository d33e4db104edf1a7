"""The posterior and the predictive, against SciPy, mpmath and enumeration."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

from kernels import oracles
from kernels.oracles import log_uniform
from urnstream.base.errors import UrnstreamError
from urnstream.model.posterior import Posterior

EXAMPLE = Posterior([10, 5, 3, 2], [1, 1, 1, 1], "abcd")
POSTERIOR = Posterior([4, 0, 1.5], [0.5, 1, 2], ("H", "D", "A"))
DRAWS = POSTERIOR.predictive(6)
SUPPORT = np.array([c for c in product(range(7), repeat=3) if sum(c) == 6])


def dirichlet(alpha):
    return Posterior(np.zeros(len(alpha)), alpha, [str(i) for i in range(len(alpha))])


def test_the_worked_example():
    assert EXAMPLE.alpha.tolist() == [11, 6, 4, 3]
    assert EXAMPLE.mean() == pytest.approx(np.array([11, 6, 4, 3]) / 24)
    assert EXAMPLE.mle() == pytest.approx([0.5, 0.25, 0.15, 0.1])
    assert EXAMPLE.predictive(5).pmf([2, 1, 1, 1]) == pytest.approx(0.04835164835164835, rel=1e-12)
    assert EXAMPLE.predictive(5).dispersion == pytest.approx(29 / 25)


def test_the_worked_example_intervals():
    lower, upper = EXAMPLE.interval()
    assert lower == pytest.approx([0.26819619, 0.10228613, 0.04950765, 0.02775151], abs=5e-9)
    assert upper == pytest.approx([0.65505339, 0.43703073, 0.33588914, 0.28037934], abs=5e-9)
    counts = EXAMPLE.predictive(100).interval()
    np.testing.assert_array_equal(counts, [[25, 9, 4, 2], [68, 46, 36, 30]])
    if_known = dirichlet(EXAMPLE.alpha * 1e13).predictive(100).interval()
    np.testing.assert_array_equal(if_known, [[36, 17, 10, 6], [56, 34, 24, 19]])


@pytest.mark.parametrize(
    ("alpha", "counts", "pmf"),
    [
        ((3, 4, 5), (1, 2, 3), 0.08484162895927602),
        ((1e9, 2e9, 3e9), (1, 2, 3), 0.13888888875),
        ((1e15, 2e15, 3e15), (1, 2, 3), 0.1388888888888887),
        ((1e12, 1e12), (5, 5), 0.2460937499993848),
        ((3, 4, 5), (0, 0, 0), 1),
    ],
)
def test_pmf(alpha, counts, pmf):
    """From mpmath at 60 digits. In most, differences of log-gammas would cancel."""
    assert abs(dirichlet(alpha).predictive(sum(counts)).pmf(counts) / pmf - 1) < 1e-13


def test_a_far_tail():
    assert abs(dirichlet([20, 200]).predictive(100).sf(0, 80) / 2.144944151886003e-38 - 1) < 1e-11


def test_samples_with_tiny_alpha_sum_to_one():
    samples = dirichlet([1e-4] * 3).sample(3000, rng=0)
    np.testing.assert_allclose(samples.sum(axis=1), 1)
    np.testing.assert_allclose(samples.mean(axis=0), 1 / 3, atol=0.04)


def test_posterior_moments_match_scipy():
    twin = stats.dirichlet(POSTERIOR.alpha)
    np.testing.assert_allclose(POSTERIOR.mean(), twin.mean())
    np.testing.assert_allclose(POSTERIOR.var(), twin.var())
    np.testing.assert_allclose(POSTERIOR.cov(), twin.cov())


def test_log_likelihood():
    assert POSTERIOR.log_likelihood() == pytest.approx(
        4 * math.log(4 / 5.5) + 1.5 * math.log(1.5 / 5.5)
    )
    assert dirichlet([1, 1]).log_likelihood() == 0
    lopsided = Posterior([1e17, 1], [1, 1], "ab")
    assert lopsided.log_likelihood() == pytest.approx(-1 - math.log(1e17))


def test_a_dominant_outcome_does_not_cancel_the_others():
    posterior = dirichlet([1e15, 1e-3])
    np.testing.assert_allclose(posterior.var(), 1e-33)
    np.testing.assert_allclose(posterior.predictive(10).sf(1, 0), 1e-17)


def test_predictive_moments_match_the_enumerated_pmf():
    pmf = DRAWS.pmf(SUPPORT)
    assert pmf.sum() == pytest.approx(1, abs=1e-13)
    np.testing.assert_allclose(DRAWS.mean(), pmf @ SUPPORT)
    np.testing.assert_allclose(DRAWS.cov(), np.cov(SUPPORT.T, aweights=pmf, ddof=0))
    p = POSTERIOR.mean()
    np.testing.assert_allclose(DRAWS.var(), 6 * p * (1 - p) * DRAWS.dispersion)
    for k in [-math.inf, -1, 0, 2, 2.5, 5, 6, math.inf]:
        assert DRAWS.sf("A", k) == DRAWS.sf(2, k) == pytest.approx(pmf[SUPPORT[:, 2] > k].sum())


@pytest.mark.parametrize("m", [0, 1, 10, 1000, 10**6])
def test_logpmf_matches_mpmath(m):
    rng = np.random.default_rng(m)
    for size, most in product([2, 3, 20], [1, 1e3, 1e9, 1e15] * 3):
        draws = dirichlet(log_uniform(rng, rng.choice([1e-3, most / 10]), most, size)).predictive(m)
        for counts in draws.sample(rng=rng), rng.multinomial(m, rng.dirichlet(np.ones(size))):
            exact = float(oracles.log_pmf(draws.alpha, counts))
            assert draws.logpmf(counts) == pytest.approx(exact, abs=1e-9, rel=2e-15)


@pytest.mark.parametrize("m", [1, 12, 300])
def test_sf_matches_mpmath(m):
    rng = np.random.default_rng(m)
    for a, b in log_uniform(rng, 1e-3, rng.choice([10, 1e4, 1e15], (40, 2))):
        masses, draws = oracles.masses(a, b, m), dirichlet([a, b]).predictive(m)
        for k in [0, m - 1, int(m * a / (a + b)), *rng.integers(m, size=3)]:
            exact = float(sum(masses[k + 1 :]))
            assert draws.sf(0, k) == pytest.approx(exact, rel=1e-10, abs=1e-280)


def test_counts_as_a_mapping_or_a_stack():
    assert DRAWS.pmf({"A": 2, "H": 4}) == DRAWS.pmf([4, 0, 2])
    stack = DRAWS.logpmf(SUPPORT.reshape(4, 7, 3))
    assert stack.shape == (4, 7)
    assert stack.ravel().tolist() == [DRAWS.logpmf(counts) for counts in SUPPORT]


@pytest.mark.parametrize("distribution", [POSTERIOR, DRAWS], ids=["posterior", "predictive"])
def test_samples(distribution):
    samples = distribution.sample(100_000, rng=1)
    np.testing.assert_allclose(samples.mean(axis=0), distribution.mean(), rtol=0.02)
    np.testing.assert_allclose(np.cov(samples.T), distribution.cov(), rtol=0.05)
    assert distribution.sample().shape == (3,)
    assert distribution.sample((2, 5)).shape == (2, 5, 3)
    assert distribution.sample(0).shape == (0, 3)
    seeded = distribution.sample(4, np.random.default_rng(7))
    np.testing.assert_array_equal(distribution.sample(4, 7), seeded)


def test_one_outcome():
    posterior = dirichlet([2.5])
    draws = posterior.predictive(4)
    assert np.ravel([posterior.interval(), draws.interval()]).tolist() == [1, 1, 4, 4]
    assert (draws.pmf([4]), draws.sf(0, 3), draws.sf(0, 4), draws.var()[0]) == (1, 1, 0, 0)
    assert draws.sample().tolist() == [4]


def test_zero_draws():
    draws = POSTERIOR.predictive(0)
    assert (draws.pmf({}), draws.sf("H", 0)) == (1, 0)
    assert not np.any([*draws.interval(), draws.sample(), draws.mean(), draws.var()])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Posterior([1, math.nan], [1, 1], "ab"), r"nan\] for the counts"),
        (lambda: Posterior([1, -1], [1, 1], "ab"), r"-1\] for the counts"),
        (lambda: Posterior([1, 1], [1], "ab"), "for the prior. Give 2"),
        (lambda: Posterior([1, 0], [1, 0], "ab"), "prior above 0"),
        (lambda: Posterior([1, 1], [1, 1], "aa"), "distinct"),
        (lambda: dirichlet([1, 1]).mle(), "all 0"),
        (lambda: POSTERIOR.interval(95), "level is 95"),
        (lambda: DRAWS.interval(math.nan), "level is nan"),
        (lambda: POSTERIOR.predictive(-1), "m is -1"),
        (lambda: POSTERIOR.predictive(2.5), "m is 2.5"),
        (lambda: POSTERIOR.predictive(math.nan), "m is nan"),
        (lambda: POSTERIOR.sample(-1), "size is -1"),
        (lambda: DRAWS.sample(rng="seed"), "rng is 'seed'"),
        (lambda: DRAWS.pmf([3, 3]), "Give 3 numbers"),
        (lambda: DRAWS.pmf([[3, 3, 0], [3, 3, 1]]), r"1.0\] are not possible in 6 draws"),
        (lambda: DRAWS.pmf([7, -1, 0]), "not possible"),
        (lambda: DRAWS.pmf([5.5, 0.5, 0]), "not possible"),
        (lambda: DRAWS.pmf([6, math.nan, 0]), "not possible"),
        (lambda: DRAWS.pmf({"X": 6}), "no outcome 'X'"),
        (lambda: DRAWS.sf(3, 1), "no outcome 3"),
        (lambda: DRAWS.sf("H", math.nan), "k is nan"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UrnstreamError, match=message):
        mistake()
