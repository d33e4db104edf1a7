"""Counts for each key, and the forecasts that follow from them."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from urnstream import checkpoint, events, rows
from urnstream import model as checks
from urnstream.arrays import to_arrow
from urnstream.errors import UrnstreamError, quoted
from urnstream.events import Events, Fields, Outcomes
from urnstream.forecast import Forecast
from urnstream.kernels import counting
from urnstream.kernels.counting import COUNTS, NO_TIME, SEQ
from urnstream.kernels.intervals import interval_plan
from urnstream.kernels.jit import Floats
from urnstream.labels import MAX_LABEL_BYTES, TEXT, as_bytes, as_label
from urnstream.model import MAX_WEIGHT, Model, Prior, SpanLike
from urnstream.posterior import Posterior
from urnstream.records import Records
from urnstream.tables import decode_table
from urnstream.threads import in_parallel
from urnstream.times import TIMESTAMP, TimeReader

_CELLS_PER_JOB = 100_000
_MIN_EVENTS_PER_JOB = 2000
_CACHED_KEYS = 250_000
_NO_PLAN = np.empty(0)
_TIMES = TimeReader()


class DirichletState:
    """A Dirichlet posterior for each key, updated one event or one table at a time.

    `prior` is a number, a vector or a mapping. Count intervals are for the next `horizon` events.
    `half_life` is a number of events or a duration. `dispersion="auto"` widens a key's intervals
    once its past forecasts show extra variance, and `"model"` never does. It is thread-safe.

    >>> state = DirichletState(["H", "D", "A"])
    >>> state.update("Arsenal", "H")
    Forecast(key='Arsenal', seq=1, p={'H': 0.5, 'D': 0.25, 'A': 0.25})
    >>> state.predict("Arsenal", horizon=10).count_upper.tolist()
    [10, 8, 8]
    """

    def __init__(
        self,
        outcomes: Iterable[Any],
        prior: Prior = 1.0,
        horizon: int = 100,
        level: float = 0.95,
        half_life: SpanLike | None = None,
        window: SpanLike | None = None,
        dispersion: str = "auto",
        adaptive: bool = False,
        intervals: bool = True,
    ) -> None:
        if window is not None or adaptive:
            raise UrnstreamError("This release has no window or adaptive mode. Use a half_life.")
        self.model = Model.checked(locals())
        self.outcomes = self.model.outcomes
        self.labels = Outcomes(self.outcomes)
        self.records = Records(len(self.outcomes))
        self.late_events = 0
        """How many events in tables were older than one that their key had already seen."""
        self._rule = _rule(self.model)
        self._plan = interval_plan(self.model.horizon, self.model.level) if intervals else _NO_PLAN
        self._forecast_size = 3 + len(self.outcomes) * (6 if intervals else 1)
        self._timed = self.model.timed
        self._slots: dict[str, int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.records)

    def __contains__(self, key: object) -> bool:
        return bool(self._records_of([key])[1][0, SEQ])

    def __repr__(self) -> str:
        return f"<DirichletState of {len(self):,} keys over {quoted(list(self.outcomes))}>"

    def keys(self) -> list[str]:
        """Every key that has had an event."""
        with self._lock:
            return list(self.records.index.texts().to_pylist())

    def update(self, key: Any, outcome: Any, weight: float = 1.0, time: Any = None) -> Forecast:
        """Count one event, and return the key's forecast after it.

        `time` is a datetime (UTC if it has no zone), ISO 8601 text or an epoch number.
        """
        if type(key) is not str:
            key = as_label(key, "key")
        index = self.labels.exact.get(outcome, -1) if type(outcome) is str else -1
        if index < 0 and (index := self.labels.one(as_label(outcome, "outcome"))) < 0:
            raise UrnstreamError(self.labels.complaint(outcome))
        if type(weight) is not float or not 0 <= weight <= MAX_WEIGHT:
            weight = events.check_weight(weight)
        moment = NO_TIME if time is None and not self._timed else self._event_time(time)
        values = np.empty(self._forecast_size)
        with self._lock:
            slot = self._slots.get(key)
            if slot is None:
                slot = self._slot(key)
            records = self.records
            records.changed[slot] = True
            counting.count_event(
                records.values, self._rule, self._plan, slot, index, weight, moment, values
            )
        return Forecast(key, self.outcomes, values)

    def update_many(
        self,
        events: Any,
        key: str | Sequence[str] | None = "key",
        outcome: str = "outcome",
        *,
        weight: str | None = None,
        time: str | None = None,
        emit: str = "after",
        layout: str = "wide",
        time_format: str | None = None,
        timezone: str | None = None,
    ) -> pa.Table:
        """Count the rows of an Arrow, pandas or Polars table, and return a forecast for each.

        `key` names one column, several, or None for a single stream. If any row is bad, the error
        names it and nothing is counted. `emit="before"` gives the forecast that stood before each
        event, and `layout="long"` a row for each event and outcome.
        """
        before = checks.check_choice(emit, "emit", "after", "before") == "before"
        wide = checks.check_choice(layout, "layout", "wide", "long") == "wide"
        fields = Fields([key] if isinstance(key, str) else key or (), outcome, time, weight)
        batches = decode_table(events, fields, self.labels, self.model, time_format, timezone)
        schema = rows.event_schema(self.model, timed=time is not None, wide=wide)
        return self.count(batches, schema, before=before, wide=wide)

    def count(
        self, batches: Iterable[Events], schema: pa.Schema, *, before: bool, wide: bool
    ) -> pa.Table:
        """The part of `update_many` that follows validation.

        Counting is serial and quick. Intervals are slow, and are left to the other threads.
        """
        step = max(_MIN_EVENTS_PER_JOB, _CELLS_PER_JOB // len(self.outcomes))
        parts = (batch[i : i + step] for batch in batches for i in range(0, len(batch), step))
        with self._lock:
            jobs = (self._count(part, schema, before, wide) for part in parts)
            return pa.Table.from_batches(in_parallel(jobs), schema)

    def predict(
        self, key: Any, horizon: int | None = None, level: float | None = None, *, at: Any = None
    ) -> Forecast:
        """The key's forecast now, or aged to the time `at`. An unseen key gives the prior's."""
        keys, records = self._records_of([key])
        forecasts = self._forecast(records, horizon, level, at)
        summary = [records[:, SEQ], forecasts.n, forecasts.dispersion]
        values = np.frombuffer(bytearray().join(map(bytes, summary + forecasts.cells())))
        return Forecast(keys[0].as_py(), self.outcomes, values)

    def predict_many(
        self,
        keys: Iterable[Any] | None = None,
        horizon: int | None = None,
        level: float | None = None,
        *,
        at: Any = None,
    ) -> pa.Table:
        """What `predict` gives, as a row for each of the keys, or for every key."""
        texts, records = self._records_of(keys)
        forecasts = self._forecast(records, horizon, level, at)
        fields = rows.forecast_fields(self.outcomes, forecasts.intervals, wide=True)
        schema = pa.schema([("key", TEXT), *fields])
        return pa.table(forecasts.finish(schema, [texts], self.labels.texts, wide=True))

    def posterior(self, key: Any) -> Posterior:
        """The textbook Dirichlet(α), which measured dispersion never widens."""
        counts = self._records_of([key])[1][0, COUNTS : COUNTS + len(self.outcomes)]
        return Posterior(counts, np.array(self.model.prior), self.outcomes)

    def merge(self, other: "DirichletState") -> Self:
        """Add the other state's counts to this one, as if its events had come after ours."""
        if other is self or not isinstance(other, DirichletState):
            raise UrnstreamError(f"Cannot merge {quoted(other)}. Give another DirichletState.")
        self.model.require_same_counting(other.model)
        first, second = sorted((self._lock, other._lock), key=id)  # one order, so no deadlock
        with first, second:
            for block in other.records.blocks():
                self.records.absorb(block.relabelled(other.outcomes, self.outcomes), self._rule)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state as one Parquet file. A crash leaves the old file as it was."""
        with self._lock:
            header = checkpoint.Header(settings=self.model.settings(), keys=len(self))
            checkpoint.write(Path(path), header, self.model, self.records.blocks())

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Open a saved file, or the newest checkpoint in a folder.

        `settings` replace the saved ones, except those that would change what the counts mean.
        """
        file = checkpoint.newest(Path(path))
        header = checkpoint.read_header(file)
        saved = Model.checked(header.settings)
        state = cls(**saved.settings_with(settings))
        state.model.require_same_counting(saved)
        state.records.reserve(header.keys)
        for block in checkpoint.read_blocks(file, header):
            state.records.put(block.relabelled(saved.outcomes, state.outcomes))
        if len(state) != header.keys:
            raise checkpoint.DamagedCheckpoint(
                f"{file} has {len(state):,} of its {header.keys:,} keys. Open it in its own folder."
            )
        return state

    def _slot(self, key: str) -> int:
        if len(as_bytes(key)) > MAX_LABEL_BYTES:
            raise UrnstreamError(events.key_complaint(key))
        if len(self._slots) >= _CACHED_KEYS:
            self._slots.clear()
        slot = self._slots[key] = int(self.records.slots_to_write(pa.array([key], TEXT))[0])
        return slot

    def _event_time(self, time: Any) -> int:
        moment = _moment(time)
        if self._timed and moment > events.latest_time(self.model):
            raise UrnstreamError(events.future_complaint(time))
        return moment

    def _count(
        self, part: Events, schema: pa.Schema, before: bool, wide: bool
    ) -> Callable[[], pa.RecordBatch]:
        records, timed = self.records, len(part.times) > 0
        slots = records.slots_to_write(part.keys, hold=before and timed)
        out = rows.Forecasts(len(part), len(self.outcomes), self._plan)
        self.late_events += counting.count_events(
            records.values,
            records.held,
            self._rule,
            slots,
            part.outcomes,
            part.weights,
            part.times,
            before,
            wide,
            out.seq,
            *out.buffers,
        )

        def finish() -> pa.RecordBatch:
            leading = [part.keys.cast(TEXT), self.labels.texts.take(to_arrow(part.outcomes))]
            leading += [to_arrow(part.times).view(TIMESTAMP)] if timed else []
            return out.finish(schema, leading, self.labels.texts, wide)

        return finish

    def _records_of(self, keys: Iterable[Any] | None) -> tuple[pa.Array, Floats]:
        if isinstance(keys, str):
            raise UrnstreamError(f"keys is {quoted(keys)}. Give a list of keys.")
        texts = (
            None
            if keys is None
            else pa.array([as_bytes(as_label(key, "key")) for key in keys], TEXT)
        )
        with self._lock:
            texts = self.records.index.texts() if texts is None else texts
            return texts, self.records.lookup(texts)

    def _forecast(
        self, records: Floats, horizon: int | None, level: float | None, at: Any
    ) -> rows.Forecasts:
        plan = self._plan
        asked = horizon is not None or level is not None
        horizon = self.model.horizon if horizon is None else checks.check_horizon(horizon)
        if asked:
            level = self.model.level if level is None else checks.check_level(level)
            plan = interval_plan(horizon, level)
        out = rows.Forecasts(len(records), len(self.outcomes), plan)
        out.seq[:] = records[:, SEQ]
        time = NO_TIME if at is None else _moment(at)
        counting.forecast_records(records, self._rule, float(horizon), time, *out.buffers)
        return out


def _moment(time: Any) -> int:
    if (moment := _TIMES.one(time)) == NO_TIME:
        raise UrnstreamError(events.time_complaint(time))
    return moment


def _rule(model: Model) -> Floats:
    """The settings as the kernels read them."""
    rule = np.r_[np.zeros(counting.PRIOR), model.prior]
    half_life = model.half_life.length if model.half_life else np.inf
    rule[counting.HORIZON] = model.horizon
    rule[counting.KEPT_PER_EVENT] = 1 if model.timed else 0.5 ** (1 / half_life)
    rule[counting.HALVINGS_PER_NANOSECOND] = 1e-9 / half_life if model.timed else 0
    rule[counting.MEASURED] = model.dispersion == "auto"
    return np.asarray(rule)
