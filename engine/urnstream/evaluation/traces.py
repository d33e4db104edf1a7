"""An evenly thinned history of the busiest keys' forecasts, for drawing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int64s
from urnstream.evaluation.forecasts import Cells

_CANDIDATES = 100  # the leaders can change, so more keys are followed than will be drawn
_POINTS = 400
_CELLS = 10_000


class Traces:
    def __init__(self) -> None:
        self._columns: dict[str, NDArray[Any]] = {}
        self._widest = 1

    def take(self, cells: Cells, ordinals: Int64s, events: Floats, *, banded: bool) -> None:
        """`events` is how many each key has had, this batch included."""
        sizes = np.diff(cells.offsets)
        self._widest = max(self._widest, int(sizes.max()))
        points = min(_POINTS, max(_CELLS // self._widest, 10))
        leaders = np.argsort(-events, kind="stable")[:_CANDIDATES]
        # Powers of two, so that what a longer stride wants was kept under every shorter one.
        strides = np.zeros(len(events), np.int64)
        strides[leaders] = 2 ** np.ceil(np.log2(np.maximum(events[leaders] / points, 1)))

        def wanted(keys: Int64s, numbers: Int64s) -> NDArray[np.bool_]:
            return np.asarray((strides[keys] > 0) & ((numbers - 1) & (strides[keys] - 1) == 0))

        picked = np.flatnonzero(np.repeat(wanted(cells.keys, ordinals), sizes))
        event = np.searchsorted(cells.offsets, picked, "right") - 1
        new = {"key": cells.keys[event], "event": ordinals[event], "label": cells.shown[1, picked]}
        new |= {"time": cells.times[event]} if len(cells.times) else {}
        new |= {n: cells.column(n)[picked] for n in ("p", "lower", "upper")[: 3 if banded else 1]}
        both = {n: np.concatenate([self._columns.get(n, new[n][:0]), new[n]]) for n in new}
        kept = wanted(both["key"], both["event"])
        self._columns = {name: column[kept] for name, column in both.items()}

    def of(self, key: int) -> dict[str, NDArray[Any]]:
        rows = self._columns["key"] == key
        return {name: column[rows] for name, column in self._columns.items()}
