import numpy as np
import pytest

from kernels.oracles import log_uniform, mp
from urnstream.kernels.distributions.special import (
    EXACTLY,
    deviance,
    quick_exp,
    stirling_error,
    tail_ratio,
)
from urnstream.kernels.runtime.jit import routine


@routine
def exponential(x):
    return quick_exp(x)


def test_exponential():
    x = np.random.default_rng(0).uniform(-707, 709, 2000)
    np.testing.assert_allclose([exponential(value) for value in x], np.exp(x), rtol=1e-12)
    assert [exponential(value) for value in (0.0, -708.0, -1e18, -np.inf)] == [1, 0, 0, 0]


def test_stirling_error():
    for x in [*np.geomspace(1e-3, 1e15, 200), 9.999, 10.0]:
        exact = mp.loggamma(x) - (mp.mpf(x) - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2
        assert abs(stirling_error(x) - exact) < 2e-14


def test_deviance_keeps_its_precision_near_the_mean():
    rng = np.random.default_rng(1)
    for mean in log_uniform(rng, 1e-3, 1e15, 300):
        x = mean * np.exp(rng.choice([-1, 1]) * log_uniform(rng, 1e-12, 5))
        excess = mp.mpf(x) - mean
        exact = x * mp.log(mp.mpf(x) / mean) - excess
        assert abs(deviance(x, mean, float(excess)) / exact - 1) < 1e-14


@pytest.mark.parametrize("unit", [0.0, 1.0])
def test_tail_ratio_is_the_sum_of_its_series(unit):
    rng = np.random.default_rng(2)
    for a, b in log_uniform(rng, 0.05, 30, (60, 2)):
        x = rng.uniform(0.5, 1) * (a + 1) / (a + b + 2)
        x, y = (x, 1 - x) if unit == 0 else (np.floor(300 * x), 300 - np.floor(300 * x))
        if unit == 0:
            exact = mp.hyp2f1(1, 1 - mp.mpf(b), mp.mpf(a) + 1, -mp.mpf(x) / y)
        else:
            exact = mp.hyp3f2(1, 1 - mp.mpf(b), -x, mp.mpf(a) + 1, y + 1, 1)
        assert abs(tail_ratio(a, b, x, y, unit, EXACTLY) / exact - 1) < 1e-13
