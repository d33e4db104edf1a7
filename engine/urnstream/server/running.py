"""The engine of `urnstream run`, as its loop reports it after each read."""

import time
from typing import Any, get_args

from urnstream.base.errors import Code
from urnstream.pipeline.summary import Summary
from urnstream.server.answers import Answerer
from urnstream.server.engine import Engine, Health
from urnstream.server.rejecting import RecentRejects

STUCK_SECONDS = 30.0
_FEW_KEYS = 10_000  # over which a pass after each read costs nothing


class Running(Engine):
    def __init__(self) -> None:
        super().__init__()
        self._summary: Summary | None = None
        self._rejects = RecentRejects()
        self._began = self._heartbeat = time.monotonic()
        self._latency_seconds: float | None = None

    def watch(self, summary: Summary) -> None:
        if self.answerer is None:
            self._summary, self.answerer = summary, Answerer(summary.state, summary.job)
            self._sample()
        self._heartbeat, self.accepted = time.monotonic(), summary.accepted
        if (due := self._sample()) or len(summary.state.table) < _FEW_KEYS:
            self.totals = self.answerer.asker.totals()
        if due or not summary.state.model.expire:  # with expiry, `len` visits every key
            self.keys = len(summary.state)
        while summary.latencies:
            self._latency_seconds = summary.latencies.popleft()
            self.latency.observe(self._latency_seconds)
        self._rejects.note(summary.accepted, summary.rejected, summary.set_aside)

    def health(self) -> Health:
        if self._summary is None:
            return super().health()
        now, commit = time.monotonic(), self._summary.commits.open_since
        # A quiet source still returns from each read, so silence means that the loop is held up.
        if (silent := now - self._heartbeat) > STUCK_SECONDS:
            return Health(False, "stuck", f"The loop has not come round for {silent:.0f} s.")
        if commit is not None and now - commit > STUCK_SECONDS:
            detail = f"A commit has not succeeded in {now - commit:.0f} s."
            return Health(False, "not committing", detail)
        if complaint := self._rejects.complaint():
            return Health(False, "rejecting", complaint)
        return super().health()

    def status(self) -> dict[str, Any]:
        status = super().status()
        status["rejected"] = dict.fromkeys(get_args(Code), 0)
        status["latency_seconds"] = self._latency_seconds
        status["uptime_seconds"] = time.monotonic() - self._began
        if summary := self._summary:
            status["filtered"] = summary.filtered
            status["rejected"] |= summary.reject_counts
            status["rejects"], status["recent_rejects"] = summary.rejects, self._rejects.latest()
            status["stray_dates"] = summary.state.stray_dates
            if summary.lag and (lag := summary.lag()):
                status["lag"], status["lag_unit"] = lag
            if (finished := summary.commits.finished_at) is not None:
                status["checkpoint_age_seconds"] = time.monotonic() - finished
                status["checkpoint_duration_seconds"] = summary.commits.seconds
        return status
