"""Means over a stream in bounded memory, with standard errors that allow for correlation."""

import math

import numpy as np

from urnstream.base.arrays import Floats, Int64s, grown
from urnstream.kernels.runtime.jit import lean_kernel

_BLOCKS = 1024
_BATCHES = 30
_FEWEST_GROUPS = 10


@lean_kernel
def _add(
    values: Floats, keys: Int64s, by_key: Floats, blocks: Floats, rows: int, length: int
) -> int:
    """Add each row to its key and its block, and return the length of a block after that."""
    for row in range(len(values)):
        if rows + row == length * len(blocks):
            for i in range(len(blocks)):
                for j in range(values.shape[1]):
                    blocks[i, j] = (
                        blocks[2 * i, j] + blocks[2 * i + 1, j] if 2 * i < len(blocks) else 0.0
                    )
            length *= 2
        block = (rows + row) // length
        for j in range(values.shape[1]):
            blocks[block, j] += values[row, j]
            by_key[keys[row], j] += values[row, j]
    return length


class RunningMeans:
    """Sums of some columns, for each key and for each of at most 1,024 stretches of the stream.

    A mean is one column's sum over another's, such as profit over stakes.

    >>> means = RunningMeans(2)
    >>> means.add(np.array([[3.0, 1.0], [5.0, 3.0]]), np.array([0, 0]))
    >>> means.mean(0, per=1)
    2.0
    """

    def __init__(self, columns: int) -> None:
        self.rows = 0
        self._keys, self._length = 0, 1
        self._by_key, self._blocks = np.zeros((0, columns)), np.zeros((_BLOCKS, columns))

    def add(self, values: Floats, keys: Int64s) -> None:
        """Take a row of values for each event. Keys are numbered from 0."""
        self._keys = max(self._keys, int(keys.max(initial=-1)) + 1)
        self._by_key = grown(self._by_key, self._keys)
        self._length = _add(values, keys, self._by_key, self._blocks, self.rows, self._length)
        self.rows += len(values)

    @property
    def by_key(self) -> Floats:
        return self._by_key[: self._keys]

    @property
    def blocks(self) -> Floats:
        """The sums of consecutive stretches. Their `cumsum` draws a curve."""
        return self._blocks[: -(-self.rows // self._length)]

    def mean(self, column: int, per: int) -> float | None:
        sums = self.blocks.sum(axis=0)
        return float(sums[column] / sums[per]) if sums[per] else None

    def error(self, column: int, per: int, minus: int | None = None) -> float | None:
        """The standard error of a mean, or of a difference of two. None if there are too few data.

        Neighbouring events are correlated, and so are a key's. This is the larger of two estimates
        that each allow for one of those: from 30 consecutive batches, and from the keys.
        """
        filled = self.blocks[self.blocks[:, per] > 0]
        batches = [part.sum(axis=0) for part in np.array_split(filled, _BATCHES)]
        errors = []
        for groups in (np.array(batches), self.by_key):
            weights = groups[:, per]
            if (count := np.count_nonzero(weights)) >= _FEWEST_GROUPS:
                sums = groups[:, column] - (0 if minus is None else groups[:, minus])
                residuals = (sums - weights * (sums.sum() / weights.sum())) / weights.sum()
                errors.append(math.sqrt(np.square(residuals).sum() * count / (count - 1)))
        return max(errors, default=None)
