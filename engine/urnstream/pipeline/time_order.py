"""Stopping a replay or a table whose events are too far out of order to be counted rightly.

A live feed goes on instead, since it cannot be sorted.
"""

from collections import Counter

import numpy as np

from urnstream.base.arrays import NO_TIME, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.state.key_table import KeyTable

_FAR_LATE_EVENTS, _FAR_LATE_SHARE = 32, 0.1  # more than wrong dates in an ordered log explain
_SAMPLE_EVENTS = 65  # the median of so many is not moved by a few wrong dates


def many_are_late(times: Int64s, nanoseconds: float) -> bool:
    """Whether enough events are over so far behind an earlier one for the checks below to fail."""
    behind = np.maximum.accumulate(times).view(np.uint64) - times.view(np.uint64)
    return bool(np.count_nonzero(behind > nanoseconds) >= _FAR_LATE_EVENTS)


def require_no_later_events(tallies: Counter[str], remedy: str) -> None:
    if tallies["went_back"]:
        raise UrnstreamError(
            "The times go back and carry on from there, so forecasts would use later events. "
            f"The input is out of order, or has several wrong dates. {remedy}"
        )


class RightDates:
    """A key takes one or two dates for wrong if its next events are all far earlier.

    Rows may not depend on other keys, so the key cannot be told otherwise. But we can see that
    the whole input is out of order, or that the rest of a newer file bore the dates out.
    """

    def __init__(self, table: KeyTable, remedy: str) -> None:
        self._table, self._span = table, int(min(table.leap_nanoseconds, 2**62))
        self._remedy = remedy
        self._files, self._latest = 0, NO_TIME
        self._last_times = self._borne_out = np.empty(0, np.int64)

    def see(self, times: Int64s, files: int) -> None:
        """Call this before a batch is counted, with the number of files begun so far."""
        if not (self._span and len(times)):
            return
        if files != self._files and len(self._last_times):
            self._require_borne_out_counted()
            self._latest = max(self._latest, _median(self._last_times))
            self._last_times = times[:0]
            if _median(times[:_SAMPLE_EVENTS]) < self._latest - self._span:
                doubted = self._table.leap_times(overruled=False)
                self._borne_out = doubted[doubted <= min(self._latest + self._span, 2**63 - 1)]
        self._files = files
        self._last_times = np.r_[self._last_times, times[-_SAMPLE_EVENTS:]][-_SAMPLE_EVENTS:]

    def require_none_left_out(self, events: int) -> None:
        """Call this once all the events have been counted."""
        self._require_borne_out_counted()
        returns, far_late, left_out = self._table.disorder()
        if left_out > 0 and returns and far_late > max(_FAR_LATE_EVENTS, _FAR_LATE_SHARE * events):
            raise UrnstreamError(
                f"The events are far out of time order, so {left_out:,} of them look like wrong "
                f"dates, and would be left out of the counts. {self._remedy}"
            )

    def _require_borne_out_counted(self) -> None:
        if not len(self._borne_out):
            return
        if keys := np.isin(self._table.leap_times(overruled=True), self._borne_out).sum():
            raise UrnstreamError(
                f"A newer file came before an older one, so the latest events of {keys:,} of the "
                "keys look like wrong dates, and would be left out. Give the files oldest first, "
                "or give --sort. With a --state, start a new state and output."
            )


def _median(times: Int64s) -> int:
    return int(np.sort(times)[len(times) // 2])
