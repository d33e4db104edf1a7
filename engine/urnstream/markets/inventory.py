"""Positions by key and outcome, from a table."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.events.decoder import Decoder, numbers
from urnstream.events.key_index import KeyIndex
from urnstream.events.outcomes import Outcomes
from urnstream.state.forecasts import Forecasts


class Inventory:
    """A key or outcome that is not listed has position 0."""

    def __init__(
        self, table: pa.Table, locate: Callable[[int], str], outcomes: tuple[str, ...] | None
    ) -> None:
        self._keys, self._labels = KeyIndex(), KeyIndex()
        decoder = Decoder(table, tidy=True)
        keys, labels = decoder.keys(["key"]), decoder.labels("outcome")
        if outcomes:
            indices, refusals = (known := Outcomes(outcomes)).admit(labels)
            decoder.problems |= refusals
            labels = known.texts.take(np.maximum(indices, 0))
        column = table["position"].combine_chunks()
        positions = numbers(column, "position")
        decoder.refuse(
            ~np.isfinite(positions), column, "The position is {!r}. Give a number.".format
        )
        for row in sorted(decoder.problems)[:1]:
            raise UrnstreamError(f"{locate(row)}: {decoder.problems[row]}")
        pairs = _pairs(self._keys.numbers(keys, add=True), self._labels.numbers(labels, add=True))
        self._pairs, rows = np.unique(np.append(pairs, np.iinfo(np.int64).max), return_inverse=True)
        self._positions = np.bincount(rows, np.append(positions, 0))  # repeats, as fills, add up

    @property
    def keys(self) -> list[str]:
        return list(self._keys.texts().to_pylist())

    def of(self, keys: pa.Array, forecasts: Forecasts) -> Floats:
        """The position in each cell of these keys' forecasts."""
        labels = forecasts.label_texts
        key, label = self._keys.numbers(keys, add=False), self._labels.numbers(labels, add=False)
        pairs = _pairs(key[forecasts.rows], label[forecasts.labels])
        places = np.searchsorted(self._pairs, pairs)
        return np.where(self._pairs[places] == pairs, self._positions[places], 0)


def _pairs(keys: Int32s, labels: Int32s) -> Int64s:
    return keys.astype(np.int64) << 32 | labels  # negative if either is unknown
