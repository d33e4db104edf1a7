"""A backtest's running totals, thinned for drawing, and its exact worst drawdown."""

import numpy as np

from urnstream.base.arrays import Floats

NUMBER, TIME, PROFIT, EXPECTED, SQUARES, LOSS_SAVED, FIELDS = range(7)
"""A point's columns. `TIME` is in ms, and the rest are totals: `SQUARES` is of events' profits."""
_MOST_POINTS = 1000


class ProfitCurve:
    """
    >>> curve, profits = ProfitCurve(), np.array([2.0, -1, -2, 5])
    >>> curve.add(np.zeros(4), profits, np.zeros(4), np.zeros(4))
    >>> curve.drawdown, curve.worst_fall[:, NUMBER].tolist()
    (3.0, [1.0, 3.0])
    """

    def __init__(self) -> None:
        self._last = self._peak = np.zeros(FIELDS)
        self._kept, self._stride = np.zeros((0, FIELDS)), 1
        self.worst_fall = np.zeros((2, FIELDS))
        """The points at which the worst drawdown began and ended."""

    @property
    def drawdown(self) -> float:
        return float(self.worst_fall[0, PROFIT] - self.worst_fall[1, PROFIT])

    def add(self, times: Floats, profits: Floats, expected: Floats, loss_saved: Floats) -> None:
        """Each has a number for every event, and there is at least one."""
        steps = np.column_stack(
            [np.ones(len(times)), times, profits, expected, profits**2, loss_saved]
        )
        points = np.vstack([self._last, steps]).cumsum(axis=0)
        points[:, TIME] = np.r_[times[0], times]
        if not len(self._kept):
            self._kept, self._peak = points[:1].copy(), points[0].copy()
            self.worst_fall[:] = points[0]
        self._last, points[0] = points[-1].copy(), self._peak
        falls = np.maximum.accumulate(points[:, PROFIT]) - points[:, PROFIT]
        if falls[trough := int(falls.argmax())] > self.drawdown:
            self.worst_fall = points[[int(points[:trough, PROFIT].argmax()), trough]]
        self._peak = points[points[:, PROFIT].argmax()].copy()
        while self._last[NUMBER] > self._stride * _MOST_POINTS:
            self._stride *= 2
        both = np.vstack([self._kept, points[1:]])
        self._kept = both[both[:, NUMBER] % self._stride == 0]

    def points(self) -> Floats:
        """In order, from the start to the end, by way of both ends of the worst drawdown."""
        return np.unique(np.vstack([self._kept, self.worst_fall, self._last]), axis=0)
