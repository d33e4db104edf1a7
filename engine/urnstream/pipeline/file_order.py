"""Stopping a replay in which the order of its files has made right dates look wrong.

A key takes one or two dates for wrong if its next events are all far earlier. So it does when the
newer of two files comes first. Rows may not depend on other keys or on where files end, so the key
cannot be told otherwise. But the replay can see that the rest of that file bore the dates out.
"""

import numpy as np

from urnstream.base.arrays import NO_TIME, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.pipeline.feed import Step
from urnstream.state.key_table import KeyTable

_SAMPLE_EVENTS = 65  # the median of so many is not moved by a few wrong dates


class FileOrder:
    def __init__(self, table: KeyTable) -> None:
        self._table, self._span = table, int(min(table.records.leap_nanoseconds, 2**62))
        self._files, self._latest = 0, NO_TIME
        self._last_times = self._borne_out = np.empty(0, np.int64)

    def see(self, step: Step) -> None:
        """Call this before the step's events are counted."""
        if not (self._span and len(times := step.events.times)):
            return
        if len(step.position) != self._files and len(self._last_times):
            self.require_none_left_out()
            self._latest = max(self._latest, _median(self._last_times))
            self._last_times = times[:0]
            if _median(times[:_SAMPLE_EVENTS]) < self._latest - self._span:
                doubted = self._table.records.leap_times(overruled=False)
                self._borne_out = doubted[doubted <= min(self._latest + self._span, 2**63 - 1)]
        self._files = len(step.position)
        self._last_times = np.r_[self._last_times, times[-_SAMPLE_EVENTS:]][-_SAMPLE_EVENTS:]

    def require_none_left_out(self) -> None:
        if not len(self._borne_out):
            return
        if keys := np.isin(self._table.records.leap_times(overruled=True), self._borne_out).sum():
            raise UrnstreamError(
                f"A newer file came before an older one, so the latest events of {keys:,} of the "
                "keys look like wrong dates, and would be left out. Give the files oldest first, "
                "or give --sort. With a --state, start a new state and output."
            )


def _median(times: Int64s) -> int:
    return int(np.sort(times)[len(times) // 2])
