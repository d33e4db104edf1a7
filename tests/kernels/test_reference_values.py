"""Values from mpmath at 60 digits, many of them where differences of log-gammas cancel."""

import numpy as np
import pytest

from kernels.oracles import bounds
from urnstream.model.posterior import Posterior

EXAMPLE = Posterior([10, 5, 3, 2], [1, 1, 1, 1], "abcd")


def dirichlet(*alpha):
    return Posterior(np.zeros(len(alpha)), alpha, "abcd"[: len(alpha)])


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
    if_known = dirichlet(*EXAMPLE.alpha * 1e13).predictive(100).interval()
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
    assert abs(dirichlet(*alpha).predictive(sum(counts)).pmf(counts) / pmf - 1) < 1e-13


def test_a_far_tail():
    assert abs(dirichlet(20, 200).predictive(100).sf("a", 80) / 2.144944151886003e-38 - 1) < 1e-11


@pytest.mark.parametrize(
    ("a", "b", "level", "upper"),
    [(1e11, 1e13, 0.99, 0.009901070347340293), (0.001, 100, 0.95, 5.707738248137366e-14)],
)
def test_extreme_quantiles(a, b, level, upper):
    assert abs(bounds(a, b, 1, level)[1][0] / upper - 1) < 1e-8


def test_samples_with_tiny_alpha_sum_to_one():
    samples = dirichlet(1e-4, 1e-4, 1e-4).sample(3000, rng=0)
    np.testing.assert_allclose(samples.sum(axis=1), 1)
    np.testing.assert_allclose(samples.mean(axis=0), 1 / 3, atol=0.04)
