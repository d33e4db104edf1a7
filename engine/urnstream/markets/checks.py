"""Checks of the arrays and numbers that the market functions take."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from urnstream.base.arrays import Floats, Int64s
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.model.settings import as_number


def rows(**arrays: ArrayLike) -> tuple[tuple[int, ...], list[Floats]]:
    """The shape that the arrays broadcast to, and each as rows of outcomes."""
    try:
        spread = np.broadcast_arrays(*(np.asarray(array, np.float64) for array in arrays.values()))
    except (TypeError, ValueError):
        spread = ()
    if not spread or not spread[0].ndim or not spread[0].shape[-1]:
        raise UrnstreamError(f"{' and '.join(arrays)} must be numbers, one for each outcome.")
    shape = spread[0].shape
    return shape, [np.array(array, order="C").reshape(-1, shape[-1]) for array in spread]


def offsets(matrix: Floats) -> Int64s:
    """Where each row starts once the matrix is flat."""
    return np.arange(0, matrix.size + 1, matrix.shape[1])


def positive(name: str, values: Floats) -> Floats:
    if (bad := ~((values > 0) & np.isfinite(values))).any():
        raise UrnstreamError(f"{name} holds {values[bad][0]}. Give positive numbers.")
    return values


def probabilities(name: str, values: Floats) -> Floats:
    if (bad := (values < 0).any(axis=-1) | (abs(values.sum(axis=-1) - 1) > 1e-6)).any():
        raise UrnstreamError(f"{name} is {values[bad][0].tolist()}. Give shares that sum to 1.")
    return values


def within(name: str, value: Any, low: float, high: float) -> float:
    if not low <= as_number(value) <= high:
        raise UrnstreamError(f"{name} is {quoted(value)}. Give a number from {low:g} to {high:g}.")
    return as_number(value)


def marginals(alpha: Floats) -> tuple[Floats, Floats]:
    """Each outcome's Beta(a, b), flat."""
    return positive("alpha", alpha).ravel(), (alpha.sum(axis=1, keepdims=True) - alpha).ravel()
