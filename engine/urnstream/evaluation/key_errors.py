"""Standard errors for each key's own mean, by batch means, in a few numbers a key."""

import numpy as np

from urnstream.base.arrays import Floats, Int64s, grown
from urnstream.kernels.runtime.jit import lean_kernel

_EVENTS, _BATCH_END, _BATCHES, _VALUE, _WEIGHT, _VALUES2, _PRODUCTS, _WEIGHTS2 = range(8)
_FEWEST_BATCHES = 10


@lean_kernel
def _add(keys: Int64s, values: Floats, weights: Floats, tallies: Floats) -> None:
    """A batch is a tenth of the key's events before it, so it outgrows any lasting correlation."""
    for row in range(len(keys)):
        tally = tallies[keys[row]]
        if weights[row] == 0:
            continue
        if tally[_EVENTS] >= tally[_BATCH_END]:
            tally[_BATCH_END], tally[_VALUE], tally[_WEIGHT] = 1.1 * tally[_EVENTS], 0, 0
            tally[_BATCHES] += 1
        # The sums of squares always include the open batch, so each event adds its change to them.
        value, weight = tally[_VALUE] + values[row], tally[_WEIGHT] + weights[row]
        tally[_VALUES2] += value**2 - tally[_VALUE] ** 2
        tally[_PRODUCTS] += value * weight - tally[_VALUE] * tally[_WEIGHT]
        tally[_WEIGHTS2] += weight**2 - tally[_WEIGHT] ** 2
        tally[_EVENTS], tally[_VALUE], tally[_WEIGHT] = tally[_EVENTS] + 1, value, weight


class KeyErrors:
    def __init__(self) -> None:
        self._tallies = np.zeros((0, 8))

    def add(self, keys: Int64s, values: Floats, weights: Floats) -> None:
        """The values are already multiplied by their weights."""
        self._tallies = grown(self._tallies, int(keys.max()) + 1)
        _add(keys, values, weights, self._tallies)

    def errors(self, values: Floats, weights: Floats) -> Floats:
        """From each key's two sums. NaN where a key has too few events."""
        tallies = self._tallies[: len(values)].T
        weights = np.where(tallies[_BATCHES] >= _FEWEST_BATCHES, weights, np.nan)
        mean = values / weights
        squares = tallies[_VALUES2] - 2 * mean * tallies[_PRODUCTS] + mean**2 * tallies[_WEIGHTS2]
        return np.asarray(np.sqrt(squares.clip(0) / (weights**2 - tallies[_WEIGHTS2])))
