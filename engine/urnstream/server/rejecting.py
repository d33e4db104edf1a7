"""What a run has set aside of late, and whether that is nearly everything."""

import time
from collections import deque
from typing import Any

import pyarrow as pa

_SHOWN = 5
_RECENT_SECONDS = 5
_RECENT_RECORDS = 20
_FEWEST_RECORDS = 5
_NEARLY_ALL = 0.9


class RecentRejects:
    """The loop's thread calls `note`. Others read, so each field is replaced and never changed."""

    def __init__(self) -> None:
        self._latest: list[tuple[float, dict[str, Any]]] = []
        self._totals = (0, 0)
        self._seconds: deque[tuple[int, int, int]] = deque()
        """The last seconds that had records: each one, its records and its rejects."""

    def note(self, accepted: int, rejected: int, set_aside: pa.Table | None) -> None:
        """The counts are since the start, and the table is the latest batch's."""
        now = time.monotonic()
        if set_aside:
            rows = set_aside[-_SHOWN:].select(["position", "reason", "code"]).to_pylist()
            self._latest = [*((now, row) for row in reversed(rows)), *self._latest][:_SHOWN]
        records, rejects = accepted + rejected - self._totals[0], rejected - self._totals[1]
        if not records:
            return
        self._totals = accepted + rejected, rejected
        seconds = deque(self._seconds, _RECENT_RECORDS)
        if seconds and seconds[-1][0] == int(now):
            _, earlier_records, earlier_rejects = seconds.pop()
            records, rejects = records + earlier_records, rejects + earlier_rejects
        seconds.append((int(now), records, rejects))
        self._seconds = seconds

    def latest(self) -> list[dict[str, Any]]:
        return [row | {"age_seconds": time.monotonic() - then} for then, row in self._latest]

    def complaint(self) -> str | None:
        """Recent records are those of the last five seconds, or the last 20 if that is more."""
        records = rejects = 0.0
        for second, its_records, its_rejects in reversed(self._seconds):
            recent = time.monotonic() - second < _RECENT_SECONDS
            taken = its_records if recent else min(its_records, max(_RECENT_RECORDS - records, 0))
            records, rejects = records + taken, rejects + its_rejects * taken / its_records
        if records < _FEWEST_RECORDS or rejects < _NEARLY_ALL * records:
            return None
        why = "{position}: {reason}".format(**self._latest[0][1])
        return (
            f"{rejects:,.0f} of the last {records:,.0f} records were set aside. The latest is {why}"
        )
