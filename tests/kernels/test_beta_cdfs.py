"""The Beta's cdf for runs of cells."""

import mpmath
import numpy as np
from scipy import special

from urnstream.kernels.distributions.beta_cdfs import fill_cdfs


def cdfs(a, b, x):
    fill_cdfs(*map(np.ascontiguousarray, (a, b, x)), out := np.empty(len(x)))
    return out


def cases(size, most):
    """Half are counts, and the points lie from the middle to far into either tail."""
    rng = np.random.default_rng(0)
    alpha = 10 ** rng.uniform(-3, most, (2, size))
    a, b = np.where(rng.random(size) < 0.5, alpha, np.ceil(alpha))
    x = special.betaincinv(a, b, special.ndtr(rng.normal(0, 2.5, size)))
    return a, b, np.where(rng.random(size) < 0.8, x, rng.random(size)).clip(1e-12, 1 - 1e-12)


def test_against_scipy_and_mpmath():
    a, b, x = cases(100_000, 5.5)
    np.testing.assert_allclose(cdfs(a, b, x), special.betainc(a, b, x), rtol=0, atol=1e-8)
    a, b, x = cases(200, 2.5)
    with mpmath.workdps(60):
        exact = [float(mpmath.betainc(p, q, 0, t, True)) for p, q, t in zip(a, b, x, strict=True)]
    np.testing.assert_allclose(cdfs(a, b, x), exact, rtol=0, atol=1e-8)


def test_a_cell_does_not_depend_on_its_neighbours():
    a, b, x = cases(3000, 5.5)
    alone = [cdfs(a[i : i + 1], b[i : i + 1], x[i : i + 1])[0] for i in range(len(x))]
    assert cdfs(a, b, x).tolist() == alone


def test_the_ends_and_what_is_not_known():
    found = cdfs([2.0, 2, 2, np.nan], [3.0, 3, 3, 3], [0, 1, np.nan, 0.5])
    np.testing.assert_array_equal(found, [0, 1, np.nan, np.nan])
