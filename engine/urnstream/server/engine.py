"""What the server knows of an engine. Nothing here waits for the state's lock."""

import time
from collections import deque
from typing import Any, NamedTuple

from prometheus_client import Histogram

from urnstream.server.answers import Answerer

_NAMED_OUTCOMES = 10
_LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class Health(NamedTuple):
    ok: bool
    status: str
    detail: str = ""


class Engine:
    """One thread keeps it up to date, and the server's threads read it."""

    def __init__(self) -> None:
        self.answerer: Answerer | None = None
        self.accepted = self.keys = 0
        self.totals: dict[str, float | None] = dict.fromkeys(("profit", "alarms"))
        self.latency = Histogram(
            "urnstream_latency_seconds",
            "From a batch being decoded to its rows being written.",
            buckets=_LATENCY_BUCKETS,
            registry=None,
        )
        self._samples: deque[tuple[float, int]] = deque(maxlen=61)

    def health(self) -> Health:
        if self.answerer is None:
            return Health(False, "starting", "The state is being opened.")
        return Health(True, "ok")

    def status(self) -> dict[str, Any]:
        model = self.answerer.state.model if self.answerer else None
        return self.health()._asdict() | {
            "accepted": self.accepted,
            "filtered": 0,
            "rejected": {},
            "recent_rejects": [],
            "events_per_second": self._rate(5),
            "events_per_minute": 60 * self._rate(60),
            "keys": self.keys,
            **self.totals,
            "horizon": model and model.horizon,
            "level": model and model.level,
            "outcomes": model and model.outcomes[:_NAMED_OUTCOMES],
            **dict.fromkeys(("uptime_seconds", "rejects")),
            **dict.fromkeys(("lag", "lag_unit", "latency_seconds", "stray_dates")),
            **dict.fromkeys(("checkpoint_age_seconds", "checkpoint_duration_seconds")),
        }

    def _rate(self, seconds: int) -> float:
        """Events a second, over about so many seconds."""
        then, earlier = next(iter([*self._samples][-seconds - 1 :]), (0, self.accepted))
        return max(0, self.accepted - earlier) / max(time.monotonic() - then, 1)

    def _sample(self) -> bool:
        """Note the count for the rate, if a second has passed."""
        now = time.monotonic()
        if due := not self._samples or now - self._samples[-1][0] >= 1:
            self._samples.append((now, self.accepted))
        return due
