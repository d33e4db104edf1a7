"""Recent forecasts of the keys that are watched or active, so that a page opens with their past.

They are sampled from the state on a thread of their own, and counting does no work for them.
"""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream.base.arrays import Int64s, text_array, to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.server.answers import MAX_CELL_DRAWS, Answer, Answerer, Busy
from urnstream.server.engine import Engine
from urnstream.server.questions import Options

SAMPLE_SECONDS = 1.0
SPAN_SECONDS = 3600
MAX_POINTS = 600
MAX_ACTIVE = 300
MAX_WATCHED = 50
_MAX_ACTIVE_CELLS = 3000
_OUTAGE_SECONDS = 3
_SHARE_OF_TIME = 0.02
_FADE = 0.99  # of a key's activity at each sample, so that new keys can overtake finished ones
_FIELDS = ("p", "lower", "upper", "market")
_LIKELIEST = Options(layout="long", top=50)


@dataclass(slots=True)
class _Point:
    """A forecast, and the time through which it is known to have stood."""

    start: float
    until: float
    labels: tuple[str, ...]
    values: bytes

    def to_dict(self) -> dict[str, Any]:
        columns = np.frombuffer(self.values, np.float32).reshape(len(_FIELDS), -1).tolist()
        fields = dict(zip(_FIELDS, columns, strict=True))
        return {"from": self.start, "until": self.until, "labels": self.labels} | fields


@dataclass
class _Past:
    points: deque[_Point] = field(default_factory=lambda: deque(maxlen=MAX_POINTS))
    last_event: float | None = None

    def add(self, rows: list[Answer], now: float, unbroken: bool) -> None:
        rows = sorted(rows, key=lambda row: row["label"])
        # Points share their labels' text, which would otherwise take most of the memory.
        known = {label: label for label in self.points[-1].labels} if self.points else {}
        labels = tuple(known.setdefault(row["label"], row["label"]) for row in rows)
        values = np.array([[row.get(n) for row in rows] for n in _FIELDS], np.float32).tobytes()
        if self.points and unbroken:
            last = self.points[-1]
            last.until = now
            if (labels, values) == (last.labels, last.values):
                return
        self.points.append(_Point(now, now, labels, values))


class _Activity:
    """For every key, how busy it has been of late, and when its count was last seen to move."""

    def __init__(self, keys: pa.Array, seq: Int64s) -> None:
        self.keys, self._seq = keys, seq
        self.recent, self.last_event = seq.astype(np.float64), np.zeros(len(seq))

    def update(self, keys: pa.Array, seq: Int64s, now: float) -> None:
        known = len(self.keys)
        if keys[:known].equals(self.keys):
            places = np.minimum(np.arange(len(keys)), known)
        else:  # some have expired or been dropped
            places = pc.index_in(keys, self.keys).fill_null(known).to_numpy()
        before, recent, last_event = (
            np.append(column, 0)[places] for column in (self._seq, self.recent, self.last_event)
        )
        self.keys, self._seq = keys, seq
        self.recent = _FADE * recent + np.maximum(seq - before, 0)
        self.last_event = np.where(seq != before, now, last_event)

    def busiest(self, count: int) -> NDArray[np.intp]:
        slots = np.arange(len(self.keys))
        if len(slots) > count:
            slots = np.argpartition(-self.recent, count)[:count]
        return slots[np.argsort(-self.recent[slots], kind="stable")]


class History:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._pasts: dict[str, _Past] = {}
        self._watched: dict[str, None] = {}
        """The one that was asked for longest ago comes first."""
        self._activity: _Activity | None = None
        self._began = time.time()

    def of(self, key: str, after: float) -> dict[str, Any]:
        """The points that stood at or after a time. From now on the key counts as watched."""
        now = time.time()
        with self._lock:
            self._watched.pop(key, None)
            self._watched[key] = None  # and so it goes last
            if len(self._watched) > MAX_WATCHED:
                del self._watched[next(iter(self._watched))]
            past, after = self._pasts.get(key, _Past()), max(after, now - SPAN_SECONDS)
            points = [point.to_dict() for point in past.points if point.until >= after]
        times = {"now": now, "began": self._began, "span_seconds": SPAN_SECONDS}
        return {"key": key, **times, "last_event": past.last_event, "points": points}

    def keep(self, stop: threading.Event) -> None:
        """Sample until `stop` is set. The points have a gap wherever the engine was not well."""
        pause, due = 0.0, 0.0
        while not stop.wait(pause):
            effort, pause = time.thread_time(), SAMPLE_SECONDS
            if (answerer := self._engine.answerer) and self._engine.health().status == "ok":
                with suppress(Busy, UrnstreamError):
                    self._sample(answerer, due + _OUTAGE_SECONDS)
                    pause = max(pause, (time.thread_time() - effort) / _SHARE_OF_TIME)
                    due = time.time() + pause

    def _sample(self, answerer: Answerer, deadline: float) -> None:
        with self._lock:
            watched = text_array(list(self._watched))
        table = answerer.state.table
        keys, seq = table.live_keys()
        if self._activity is None:
            self._activity, self._began = _Activity(keys, seq), time.time()
        activity = self._activity
        activity.update(keys, seq, time.time())
        active = activity.busiest(MAX_ACTIVE)
        with table.lock:
            cells = table.cells(keys.take(to_arrow(active)))
        room = min(_MAX_ACTIVE_CELLS, MAX_CELL_DRAWS // table.model.horizon)
        active = active[cells.cumsum() <= room]
        others = np.setdiff1d(pc.indices_nonzero(pc.is_in(keys, watched)).to_numpy(), active)
        # One key alone is answered however many outcomes it has.
        groups = [active, *others.astype(np.intp).reshape(-1, 1)]
        answers = [
            answer
            for slots in groups
            for answer in answerer.forecasts(keys.take(to_arrow(slots)).to_pylist(), _LIKELIEST)
        ]
        now, pasts = time.time(), {}
        with self._lock:
            for slot, answer in zip(np.concatenate(groups), answers, strict=True):
                past = pasts[answer["key"]] = self._pasts.get(answer["key"]) or _Past()
                past.add(answer["rows"], now, unbroken=now < deadline)
                past.last_event = float(activity.last_event[slot]) or None
            self._pasts = pasts
