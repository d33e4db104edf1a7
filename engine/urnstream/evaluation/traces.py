"""An evenly thinned history of each key's forecasts, in bounded memory, for drawing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int64s
from urnstream.evaluation.forecasts import Cells

MOST_POINTS = 400
FEWEST_POINTS = 8
_BUSIEST = 100
_CELLS_OF_A_BUSY_KEY = 10_000
_CELLS_OF_THE_REST = 1_000_000

Trace = dict[str, NDArray[Any]]


class Traces:
    """The busiest keys get most points. The rest share an allowance, which the rarest may miss."""

    def __init__(self) -> None:
        self._pieces: list[Trace] = []
        self._widest, self._cells_until_thinning = 1, 0
        self.happened: set[int] = set()
        """The numbers of labels that have happened. It stops growing at two."""

    def take(self, cells: Cells, ordinals: Int64s, events: Floats, *, banded: bool) -> None:
        """`events` is how many each key has had, this batch included."""
        if len(self.happened) < 2:
            self.happened.update(np.unique(cells.counted[1, cells.amounts > 0])[:2].tolist())
        sizes = np.diff(cells.offsets)
        self._widest = max(self._widest, int(sizes.max()))
        strides = self._strides(events)

        def wanted(keys: Int64s, numbers: Int64s) -> NDArray[np.bool_]:
            """A key's first event, and each that is a whole number of strides after it."""
            return np.asarray((strides[keys] > 0) & ((numbers - 1) & (strides[keys] - 1) == 0))

        picked = np.flatnonzero(np.repeat(wanted(cells.keys, ordinals), sizes))
        event = np.searchsorted(cells.offsets, picked, "right") - 1
        new = {"key": cells.keys[event], "event": ordinals[event], "label": cells.shown[1, picked]}
        new |= {"time": cells.times[event]} if len(cells.times) else {}
        for name in ("p", "lower", "upper") if banded else ("p",):
            new[name] = cells.column(name)[picked]
        self._pieces.append(new)
        self._cells_until_thinning -= len(picked)
        # Thinning takes a pass over everything, so it waits until there is enough to do.
        if self._cells_until_thinning < 0:
            whole = self._whole()
            kept = wanted(whole["key"], whole["event"])
            self._pieces = [{name: column[kept] for name, column in whole.items()}]
            self._cells_until_thinning = int(kept.sum()) // 4

    def _strides(self, events: Floats) -> Int64s:
        """Keep every so many events of each key, or none for 0."""
        followed = min(len(events), _CELLS_OF_THE_REST // (FEWEST_POINTS * self._widest))
        strides = np.zeros(len(events), np.int64)
        for count, cells in (
            (followed, _CELLS_OF_THE_REST // max(followed, 1)),
            (min(len(events), _BUSIEST), _CELLS_OF_A_BUSY_KEY),
        ):
            keys = np.argpartition(-events, count - 1)[:count]
            points = np.clip(cells // self._widest, FEWEST_POINTS, MOST_POINTS)
            # Powers of two, so that what a longer stride wants was kept under every shorter one.
            strides[keys] = 2 ** np.ceil(np.log2(np.maximum(events[keys] / points, 1)))
        return strides

    def _whole(self) -> Trace:
        return {name: np.concatenate([p[name] for p in self._pieces]) for name in self._pieces[0]}

    def of(self, keys: Int64s) -> list[Trace]:
        """Each key's cells, in the order of its events."""
        whole = self._whole()
        order = np.argsort(whole["key"], kind="stable")
        starts, ends = np.searchsorted(whole["key"][order], [keys, keys + 1])
        return [
            {name: column[order[start:end]] for name, column in whole.items()}
            for start, end in zip(starts, ends, strict=True)
        ]
