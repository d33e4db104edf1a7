"""Counts for each key, and the forecasts that follow from them."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import NO_TIME, Floats, Int32s
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_bytes, as_label
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints import restoring
from urnstream.events import checks
from urnstream.events.fields import Events, Fields
from urnstream.events.outcomes import Outcomes
from urnstream.events.tables import decode_table
from urnstream.kernels.counting import adaptive as learning
from urnstream.kernels.counting.layout import LATE
from urnstream.model.forecast import Forecast, buffer_size
from urnstream.model.posterior import Posterior
from urnstream.model.settings import MAX_WEIGHT, Model, Prior, SpanLike
from urnstream.state import counter, listings, queries, record_rows, rows
from urnstream.state.key_cache import KeyCache
from urnstream.state.records import Records
from urnstream.state.rows import RowLayout

_FIRST_SWEEP_NUMBERS = 1 << 16


class DirichletState:
    """A Dirichlet posterior for each key, updated one event or one table at a time.

    `prior` is a number, a vector or a mapping. Count intervals are for the next `horizon` events.
    `half_life` and `window` are a number of events or a duration; `adaptive` learns the prior and
    the forgetting instead. `dispersion="auto"` widens a key's intervals once its past forecasts
    show extra variance. `markets` gives keys outcomes of their own, `open` takes labels as they
    come, and `expire` drops keys that have been idle for a duration. It is thread-safe.

    >>> state = DirichletState(["H", "D", "A"])
    >>> state.update("Arsenal", "H")
    Forecast(key='Arsenal', seq=1, p={'H': 0.5, 'D': 0.25, 'A': 0.25})
    >>> state.predict("Arsenal", horizon=10).count_upper.tolist()
    [10, 8, 8]
    """

    def __init__(
        self,
        outcomes: Iterable[Any] = (),
        prior: Prior = 1.0,
        horizon: int = 100,
        level: float = 0.95,
        half_life: SpanLike | None = None,
        window: SpanLike | None = None,
        dispersion: str = "auto",
        adaptive: bool = False,
        intervals: bool = True,
        *,
        markets: Any = None,
        open: bool = False,
        expire: SpanLike | None = None,
    ) -> None:
        model = self.model = Model.checked(locals())
        self.outcomes = model.outcomes
        self.records = Records(model)
        self._labels = Outcomes(model.outcomes)
        self._plan = queries.plan_for(model)
        self._forecast_size = buffer_size(len(model.outcomes), model.intervals)
        self._timed, self._markets = model.timed, model.markets
        self._key_cache = KeyCache(self.records)
        self._late_events, self._next_sweep = 0, _FIRST_SWEEP_NUMBERS
        self.lock = threading.RLock()
        """Hold it to make several calls see one moment."""
        if not isinstance(markets, bool | None):
            self.set_markets(markets)

    def __len__(self) -> int:
        with self.lock:
            return int(self.records.kept().sum()) if self.model.expire else len(self.records)

    def __contains__(self, key: object) -> bool:
        with self.lock:
            slot = queries.find(self.records, [key])[1].item()
            return slot >= 0 and bool(self.records.kept(slice(slot, slot + 1))[0])

    def __repr__(self) -> str:
        return f"<DirichletState of {len(self):,} keys over {quoted(list(self.outcomes))}>"

    def keys(self) -> list[str]:
        """Every key that has had an event or is listed, and has not expired."""
        with self.lock:
            return list(queries.find(self.records, None)[0].to_pylist())

    @property
    def late_events(self) -> int:
        """How many events in tables were older than one that their key had already seen."""
        return self._late_events + int(self.records.counters[LATE])

    def update(self, key: Any, outcome: Any, weight: float = 1.0, time: Any = None) -> Forecast:
        """Count one event, and return the key's forecast after it.

        `time` is a datetime (UTC if it has no zone), ISO 8601 text or an epoch number.
        """
        if type(key) is not str:
            key = as_label(key, "key")
        if type(weight) is not float or not 0.0 <= weight <= MAX_WEIGHT:
            weight = checks.check_weight(weight)
        moment = (
            NO_TIME if time is None and not self._timed else checks.check_time(time, self.model)
        )
        if self._markets:
            return self._update_own(key, as_label(outcome, "outcome"), weight, moment)
        index = self._labels.exact.get(outcome, -1) if type(outcome) is str else -1
        if index < 0 and (index := self._labels.one(as_label(outcome, "outcome"))) < 0:
            raise UrnstreamError(self._labels.complaint(outcome))
        self.lock.acquire()  # `with` would add a tenth to the time of an update
        try:
            slot = self._key_cache.slots.get(key)
            if slot is None:
                self._sweep_if_due()
                slot = self._key_cache.add(key)
            records, values = self.records, np.empty(self._forecast_size)
            records.changed[slot] = True
            while not records.count_event(self._plan, slot, index, weight, moment, values):
                records.reserve(len(records))
        finally:
            self.lock.release()
        return Forecast(key, self.outcomes, values)

    def update_many(
        self,
        events: Any,
        key: str | Sequence[str] | None = "key",
        outcome: str = "outcome",
        *,
        weight: str | None = None,
        time: str | None = None,
        counts: Sequence[str] = (),
        keep: Sequence[str] = (),
        emit: str = "after",
        layout: str | None = None,
        top: int | None = None,
        time_format: str | None = None,
        timezone: str | None = None,
    ) -> pa.Table:
        """Count the rows of an Arrow, pandas or Polars table, and return a forecast for each.

        `key` names one column, several, or None for a single stream. `counts` names a column for
        each outcome, in place of `outcome`. If any row is bad, the error names it and nothing is
        counted. `emit="before"` gives the forecast that stood before each event, `layout="long"`
        a row for each event and outcome, and `top` such rows for the likeliest outcomes only.
        """
        form = RowLayout.checked(self.model, emit, layout, top)
        fields = Fields.of(key, outcome, time, weight, counts, keep)
        with self.lock:
            batches, kept = decode_table(events, fields, self, time_format, timezone)
            return self.count(batches, form, form.schema(self.model, time is not None, kept))

    def admit(self, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
        """The part of validation that needs the state: each label's number, and the refusals."""
        if self.model.markets:
            return listings.admit(self.records, keys, labels)
        return self._labels.admit(labels)

    def count(self, batches: Sequence[Events], form: RowLayout, schema: pa.Schema) -> pa.Table:
        """The part of `update_many` that follows validation."""
        with self.lock:
            self._key_cache.listings.clear()
            table = counter.count(self.records, self._plan, batches, form, schema)
            self._sweep_if_due()
            return table

    def sweep(self) -> None:
        """Free the memory of expired keys. It happens by itself whenever memory has doubled."""
        with self.lock:
            if self.model.expire:
                self._late_events, self.records = self.late_events, restoring.swept(self.records)
                self._next_sweep = max(_FIRST_SWEEP_NUMBERS, 2 * self.records.used())
                self._key_cache = KeyCache(self.records)

    def predict(
        self, key: Any, horizon: int | None = None, level: float | None = None, *, at: Any = None
    ) -> Forecast:
        """The key's forecast now, or aged to the time `at`. An unseen key gives the prior's."""
        key = as_label(key, "key")
        plan = queries.plan_for(self.model, horizon, level)
        with self.lock:
            if at is None and (forecast := self._key_cache.forecast(key, plan)):
                return forecast
            out = queries.forecast(self.records, [key], horizon, level, at)[1]
        cells, _, labels = out.long_cells(1, None)
        summary = np.array([out.seq[0], out.n[0], out.dispersion[0]])
        return Forecast.of(key, out.names(labels), summary, *out.bounded(cells))

    def predict_many(
        self,
        keys: Iterable[Any] | None = None,
        horizon: int | None = None,
        level: float | None = None,
        *,
        at: Any = None,
        layout: str | None = None,
        top: int | None = None,
    ) -> pa.Table:
        """What `predict` gives, as rows for each of the keys, or for every key."""
        form = RowLayout.checked(self.model, None, layout, top)
        with self.lock:
            texts, out = queries.forecast(self.records, keys, horizon, level, at, wide=form.wide)
        schema = pa.schema([("key", TEXT), *form.forecast_fields(self.model, out.intervals)])
        return pa.table(out.columns(len(texts), form, [texts]), schema=schema)

    def posterior(self, key: Any) -> Posterior:
        """The textbook Dirichlet(α), which measured dispersion never widens."""
        with self.lock:
            slots = queries.find_listed(self.records, [key])[1]
            out, counts, prior = rows.alpha_parts(self.records, slots, self.records.pool)
        cells, _, labels = out.long_cells(1, None)
        return Posterior(counts[cells], prior[cells], out.names(labels))

    def widened(self, key: Any) -> Floats:
        """An α with the key's p, and the least concentration that its intervals use."""
        with self.lock:
            out = queries.forecast(self.records, [key], None, self.model.level, None)[1]
        cells = out.long_cells(1, None)[0]
        return np.asarray(out.p[cells] * (out.a + out.b)[cells].min())

    def learned(self) -> dict[str, Any]:
        """What an adaptive state has learned: the pooled mean, a strength and half-lives."""
        if self.records.pool is None:
            raise UrnstreamError("This state learns no settings. Make one with adaptive=True.")
        with self.lock:
            return learning.learned(self.records.pool, len(self.outcomes))

    def set_markets(self, markets: Any, encoding: str = "utf-8") -> None:
        """List keys' outcomes, from a mapping, or a table or file with a row for each."""
        with self._relisting() as records:
            listings.set_markets(records, markets, encoding)

    def set_outcomes(self, key: Any, outcomes: Iterable[Any], prior: Prior | None = None) -> None:
        """List one key's outcomes. Any other that it had is withdrawn, and a closed key reopens."""
        with self._relisting() as records:
            priors = listings.checked_outcomes(records, outcomes, prior)
            listings.set_outcomes(records, as_label(key, "key"), priors)

    def add_outcome(self, key: Any, outcome: Any, prior: float | None = None) -> None:
        """Add an outcome to a key. One that was withdrawn comes back with its count."""
        with self._relisting() as records:
            added = listings.checked_outcomes(records, [outcome], prior)
            listings.change(records, as_label(key, "key"), added)

    def withdraw_outcome(self, key: Any, outcome: Any) -> None:
        """Leave an outcome and its count out of the key's forecasts, and refuse its events."""
        with self._relisting() as records:
            withdrawn = {as_label(outcome, "outcome"): 0.0}
            listings.change(records, as_label(key, "key"), withdrawn)

    def close(self, key: Any) -> None:
        """Refuse the key's further events. Its forecast stays."""
        with self._relisting() as records:
            listings.change(records, as_label(key, "key"), {}, closed=True)

    def merge(self, other: "DirichletState") -> Self:
        """Add the other state's counts to this one, as if its events had come after ours."""
        if other is self or not isinstance(other, DirichletState):
            raise UrnstreamError(f"Cannot merge {quoted(other)}. Give another DirichletState.")
        first, second = sorted((self.lock, other.lock), key=id)  # one order, so no deadlock
        with first, second:
            self.sweep()
            other.sweep()
            restoring.merge(self.records, other.records)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state as one Parquet file. A crash leaves the old file as it was."""
        with self.lock:
            self.sweep()
            checkpoint.write(
                Path(path), restoring.header_of(self.records), record_rows.blocks(self.records)
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Open a saved file, or the newest checkpoint in a folder.

        `settings` replace the saved ones, except those that would change what the counts mean.
        """
        markets = settings.pop("markets", None)
        changes = settings | ({} if markets is None else {"markets": markets is not False})

        def opened(file: Path) -> Any:
            header = checkpoint.read_header(file)
            state = cls(**Model.checked(header.settings).settings_with(changes))
            restoring.restore(state.records, file, header)
            return state

        state: Self = checkpoint.open_newest(Path(path), opened)
        if not isinstance(markets, bool | None):
            state.set_markets(markets)
        return state

    @contextmanager
    def _relisting(self) -> Iterator[Records]:
        if not self.model.markets:
            raise UrnstreamError("These keys share their outcomes. Make the state with markets={}.")
        with self.lock:
            try:
                yield self.records
            finally:
                self._key_cache.listings.clear()

    def _sweep_if_due(self) -> None:
        if self.model.expire and self.records.used() > self._next_sweep:
            self.sweep()

    def _update_own(self, key: str, label: str, weight: float, time: int) -> Forecast:
        with self.lock:
            if forecast := self._key_cache.forecast(key, self._plan, label, weight, time):
                return forecast
            keys = pa.array([checks.check_key(key)], TEXT)
            numbers, problems = self.admit(keys, pa.array([as_bytes(label)], TEXT))
            if problems:
                raise UrnstreamError(problems[0])
            times = np.array([time][: time != NO_TIME], np.int64)
            counter.add(self.records, Events(keys, numbers, np.array([weight]), times))
            self._key_cache.listings.pop(key, None)
            self._sweep_if_due()
            return self.predict(key)
