"""Counts for each key, and the forecasts that follow from them."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_bytes, as_label
from urnstream.base.objects import ObjectPath
from urnstream.events import checks
from urnstream.events.fields import Events
from urnstream.model.forecast import Forecast, buffer_size
from urnstream.model.posterior import Posterior
from urnstream.model.predictive import Predictive
from urnstream.model.settings import MAX_HORIZON, MAX_WEIGHT, Model, Prior, SpanLike
from urnstream.state import listings, pool
from urnstream.state.counter import alpha_parts
from urnstream.state.forecasts import Forecasts, Wanted
from urnstream.state.key_table import KeyTable, plan_for
from urnstream.state.rows import RowLayout

File = str | os.PathLike[str] | ObjectPath | IO[bytes]
Context = Mapping[str, Any] | None


class DirichletState:
    """A Dirichlet posterior for each key, updated one event or one table at a time.

    `prior` is a number, a vector or a mapping. Count intervals are for the next `horizon` events.
    `half_life` and `window` are a number of events or a duration; `adaptive` learns the prior and
    the forgetting instead. `dispersion="auto"` widens a key's intervals once its past forecasts
    show extra variance. `markets` gives keys outcomes of their own, `open` takes labels as they
    come, and `expire` drops keys that have been idle for a duration. `context` names columns that
    are known before each event, and `previous` is how many of the key's last outcomes to use;
    either makes it adaptive. It is thread-safe.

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
        adaptive: bool | None = None,
        intervals: bool = True,
        *,
        markets: Any = None,
        open: bool = False,
        expire: SpanLike | None = None,
        context: str | Sequence[str] = (),
        previous: int = 0,
    ) -> None:
        model = self.model = Model.checked(locals())
        self.outcomes = model.outcomes
        self.table = KeyTable(model)
        """For the rest of the engine."""
        self.lock = self.table.lock
        """Hold it to make several calls see one moment."""
        self._indices, self._plan = self.table.outcomes.exact, self.table.plan
        self._forecast_size = buffer_size(len(model.outcomes), model.intervals)
        self._timed, self._markets, self._columns = model.timed, model.markets, model.context
        if not isinstance(markets, bool | None):
            self.set_markets(markets)

    def __len__(self) -> int:
        return len(self.table.live_keys()[0]) if self.model.expire else len(self.table)

    def __contains__(self, key: object) -> bool:
        return key in self.table

    def __repr__(self) -> str:
        return f"<DirichletState of {len(self):,} keys over {quoted(list(self.outcomes))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies are independent states, by way of the checkpoint format."""
        self.save(file := io.BytesIO())
        return type(self).load, (io.BytesIO(file.getvalue()),)

    def keys(self) -> list[str]:
        """Every key that has had an event or is listed, and has not expired."""
        return list(self.table.live_keys()[0].to_pylist())

    @property
    def late_events(self) -> int:
        """How many events were older than one that their key had already seen."""
        return self.table.late_events

    @property
    def left_out_events(self) -> int:
        """How many events are out of the counts, since their keys took their dates for wrong."""
        return self.table.disorder().left_out

    @property
    def stray_dates(self) -> int:
        """How many events were dated far ahead of their neighbours in the stream."""
        return self.table.stray_dates

    def update(
        self, key: Any, outcome: Any, weight: float = 1.0, time: Any = None, context: Context = None
    ) -> Forecast:
        """Count one event, and return the key's forecast after it.

        `time` is a datetime (UTC if it has no zone), ISO 8601 text or an epoch number. `context`
        maps columns to the event's values, and the forecast is for another event with those.
        """
        if type(key) is not str:
            key = as_label(key, "key")
        if type(weight) is not float or not 0.0 <= weight <= MAX_WEIGHT:
            weight = checks.check_weight(weight)
        moment = (
            NO_TIME if time is None and not self._timed else checks.check_time(time, self.model)
        )
        if self._markets:
            if context:
                self.table.records.set_context(context)  # which refuses it
            return self._update_own(key, as_label(outcome, "outcome"), weight, moment)
        index, table = self._indices.get(outcome, -1) if type(outcome) is str else -1, self.table
        if index < 0 and (index := table.outcomes.one(as_label(outcome, "outcome"))) < 0:
            raise UrnstreamError(table.outcomes.complaint(outcome))
        self.lock.acquire()  # `with` would add a tenth to the time of an update
        try:
            slot = table.cache.slots.get(key)
            if slot is None:
                table.sweep_if_due()
            if self._columns or context is not None:
                table.records.set_context(context)
            if slot is None:
                slot = table.cache.add(key)
            records, values = table.records, np.empty(self._forecast_size)
            records.changed[slot] = True
            while not records.count_event(self._plan, slot, index, weight, moment, values):
                records.reserve(timed=moment != NO_TIME)
        finally:
            self.lock.release()
        return Forecast(key, self.outcomes, values)

    def update_many(
        self,
        events: Any,
        key: str | Sequence[str] | None = "key",
        outcome: str = "outcome",
        **options: Any,
    ) -> pa.Table:
        """Count the rows of an Arrow, pandas or Polars table, and return a forecast for each.

        `key` names one column, several, or None for a single stream. If any row is bad, the error
        names it and nothing is counted. `options` are those of `replay` that shape events and rows:
        `weight`, `time`, `time_format`, `timezone`, `counts`, `keep`, `emit`, `layout`, `top`,
        `explode`, `derive`, `where`, `moves`, and all of quotes and odds.
        """
        from urnstream.pipeline.job import table_job

        job = table_job(self.model, key, outcome, options)
        with self.lock:
            return job.update_many(self.table, events)

    def drop(self, *keys: Any) -> list[str]:
        """Forget keys, as if they had never been seen, and give those that were there.

        Each call rebuilds the state, so name many keys at once. Like `update`, it changes no
        file: `urnstream state drop` does the same to a state's folder.
        """
        return self.table.drop([*dict.fromkeys(as_label(key, "key") for key in keys)])

    def sweep(self) -> None:
        """Free the memory of expired keys. It happens by itself whenever memory has doubled."""
        self.table.sweep()

    def predict(
        self,
        key: Any,
        horizon: int | None = None,
        level: float | None = None,
        *,
        at: Any = None,
        context: Context = None,
    ) -> Forecast:
        """The key's forecast now, or aged to the time `at`. An unseen key gives the prior's.

        `context` maps columns to the coming event's values. One that is left out is missing.
        """
        key, plan = as_label(key, "key"), plan_for(self.model, horizon, level)
        with self.lock:
            if self._columns or context is not None:
                self.table.records.set_context(context)
            if at is None and (forecast := self.table.cache.forecast(key, plan)):
                return forecast
        batch = self.table.ask([key], Wanted(), horizon, level, at, context)
        return _only_forecast(key, batch.after)

    def predict_many(
        self,
        keys: Iterable[Any] | None = None,
        horizon: int | None = None,
        level: float | None = None,
        *,
        at: Any = None,
        context: Context = None,
        layout: str | None = None,
        top: int | None = None,
    ) -> pa.Table:
        """What `predict` gives, as rows for each of the keys, or for every key."""
        intervals = len(plan_for(self.model, horizon, level)) > 0
        rows = RowLayout.checked(
            self.model, None, layout, top, intervals=intervals, of_events=False
        )
        return pa.table(rows.rows(self.table.ask(keys, rows.wanted, horizon, level, at, context)))

    def posterior(self, key: Any, *, context: Context = None) -> Posterior:
        """The textbook Dirichlet(α), which measured dispersion never widens."""
        with self.lock:
            records = self.table.records
            records.set_context(context)
            parts = alpha_parts(records, self.table.find([key])[1], records.pool)
        return Posterior(parts.counts, parts.prior, parts.outcomes())

    def predictive(self, key: Any, m: int) -> Predictive:
        """The counts in the key's next m events, with the dispersion of its intervals."""
        ahead = min(m, MAX_HORIZON) if isinstance(m, int | np.integer) and m > 1 else 1
        out = self.table.ask([key], Wanted(), ahead).after
        alpha = _least_sure(out.count_a, out.count_b)
        return Posterior(np.zeros_like(alpha), alpha, out.outcomes()).predictive(m)

    def widened(self, key: Any, *, context: Context = None) -> Floats:
        """An α with the mean of the key's intervals, and the least concentration that they use."""
        out = self.table.ask([key], Wanted(), context=context).after
        return _least_sure(out.a, out.b)

    def learned(self) -> dict[str, Any]:
        """What an adaptive state has learned: the pooled mean, a strength and half-lives.

        With context, `gains` has the mean log loss saved by all of it, and by each part.
        """
        if (shared := self.table.records.pool) is None:
            raise UrnstreamError("This state learns no settings. Make one with adaptive=True.")
        with self.lock:
            return pool.learned(shared, self.model)

    def set_markets(self, markets: Any, encoding: str = "utf-8") -> None:
        """List keys' outcomes, from a mapping, or a table or file with a row for each."""
        if isinstance(markets, str | os.PathLike):
            from urnstream.pipeline.job import read_markets

            read_markets(self.table, encoding, os.fspath(markets))
        else:
            self.table.set_markets(markets)

    def set_outcomes(self, key: Any, outcomes: Iterable[Any], prior: Prior | None = None) -> None:
        """List one key's outcomes. Any other that it had is withdrawn, and a closed key reopens."""
        with self.table.relisting() as records:
            priors = listings.checked_outcomes(records, outcomes, prior)
            listings.set_outcomes(records, as_label(key, "key"), priors)

    def add_outcome(self, key: Any, outcome: Any, prior: float | None = None) -> None:
        """Add an outcome to a key. One that was withdrawn comes back with its count."""
        with self.table.relisting() as records:
            added = listings.checked_outcomes(records, [outcome], prior)
            listings.change(records, as_label(key, "key"), added)

    def withdraw_outcome(self, key: Any, outcome: Any) -> None:
        """Leave an outcome and its count out of the key's forecasts, and refuse its events."""
        with self.table.relisting() as records:
            withdrawn = {as_label(outcome, "outcome"): 0.0}
            listings.change(records, as_label(key, "key"), withdrawn)

    def close(self, key: Any) -> None:
        """Refuse the key's further events. Its forecast stays."""
        with self.table.relisting() as records:
            listings.change(records, as_label(key, "key"), {}, closed=True)

    def merge(self, other: "DirichletState") -> Self:
        """Add the other state's counts to this one, as if its events had come after ours."""
        if other is self or not isinstance(other, DirichletState):
            raise UrnstreamError(f"Cannot merge {quoted(other)}. Give another DirichletState.")
        first, second = sorted((self.lock, other.lock), key=id)  # one order, so no deadlock
        with first, second:
            self.table.merge(other.table)
        return self

    def save(self, path: File) -> None:
        """Write the whole state as Parquet, to a path, an s3:// address or a binary file object.

        At a path, a crash leaves the old file as it was, and only a saved state is replaced.
        """
        from urnstream.checkpoints.saving import save

        with self.lock:
            save(self.table, path)

    @classmethod
    def load(cls, path: File, **settings: Any) -> Self:
        """Open a saved file or a binary file object, or the newest checkpoint in a folder.

        `settings` replace the saved ones, except those that would change what the counts mean.
        """
        from urnstream.checkpoints.saving import load

        markets = settings.pop("markets", None)
        state = load(
            cls, path, settings | ({} if markets is None else {"markets": markets is not False})
        )
        if not isinstance(markets, bool | None):
            state.set_markets(markets)
        return state

    def _update_own(self, key: str, label: str, weight: float, time: int) -> Forecast:
        with self.lock:
            if forecast := self.table.cache.forecast(key, self._plan, label, weight, time):
                return forecast
            keys = pa.array([checks.check_key(key)], TEXT)
            numbers, problems = self.table.admit(keys, pa.array([as_bytes(label)], TEXT))
            if problems:
                raise UrnstreamError(problems[0])
            events = Events(
                keys, numbers, np.array([weight]), np.array([time][: time != NO_TIME], int)
            )
            [batch] = self.table.count([events], Wanted(details=False))
            self.table.sweep_if_due()
        return _only_forecast(key, batch.after)


def _least_sure(a: Floats, b: Floats) -> Floats:
    return np.asarray(a / (a + b) * (a + b).min())


def _only_forecast(key: str, out: Forecasts) -> Forecast:
    summary = np.array([out.seq[0], out.n[0], out.dispersion[0]])
    return Forecast.of(key, out.outcomes(), summary, *out.bounded().values())
