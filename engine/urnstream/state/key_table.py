"""What the rest of the engine may do with a state. None of it shows how a record is laid out."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_bytes, as_label
from urnstream.events.checks import check_time
from urnstream.events.fields import Events
from urnstream.events.outcomes import Outcomes
from urnstream.kernels.counting import watermark
from urnstream.kernels.counting.layout import FAR_LATE, LATE, LEAP_NANOSECONDS, LEFT_OUT, SEQ, SIZE
from urnstream.kernels.distributions.intervals import interval_plan
from urnstream.model.settings import Model, check_horizon, check_level
from urnstream.state import counter, listings, merging, record_rows
from urnstream.state.forecasts import NO_PLAN, ForecastBatch, Wanted
from urnstream.state.key_cache import KeyCache
from urnstream.state.records import Records
from urnstream.state.snapshot import Snapshot
from urnstream.state.stage_states import PINNED, StageStates

_FIRST_SWEEP_NUMBERS = 1 << 16
_OF_EVENTS = [LATE, FAR_LATE, LEFT_OUT]


class Shared(NamedTuple):
    """What belongs to no one key. Floats are given as their bits, since some of them are times."""

    clock: int
    """The watermark."""
    clocks: list[int]
    """All the watermark's fields. If empty, they follow from `clock`."""
    pool: list[int]
    stages: dict[str, list[int]]


class Disorder(NamedTuple):
    returns: int
    """How often the stream went far back from times that were real."""
    far_late: int
    """The events that were over a span behind their key."""
    left_out: int
    """The events that are out of the counts as wrongly dated."""


class KeyTable:
    """Every key's record. Callers hold `lock` for as long as what they read must stay true."""

    def __init__(self, model: Model) -> None:
        self.model, self.lock = model, threading.RLock()
        self.outcomes, self.plan = Outcomes(model.outcomes), plan_for(model)
        self.records = Records(model)
        self.cache = KeyCache(self.records)
        """These two are for state/ alone. A sweep replaces them."""
        self.running = False
        """A run is counting into it, and writing its checkpoints."""
        self._next_sweep = _FIRST_SWEEP_NUMBERS

    def __len__(self) -> int:
        """With the keys that have expired and are still in memory."""
        return len(self.records)

    def __contains__(self, key: object) -> bool:
        with self.lock:
            records = self.records
            slot = records.find(as_bytes(as_label(key, "key"))).item()
            return slot >= 0 and bool(records.kept(records.expiry_time(), slice(slot, slot + 1))[0])

    @property
    def stages(self) -> StageStates:
        return self.records.stages

    @property
    def late_events(self) -> int:
        return int(self.records.counters[LATE])

    def disorder(self) -> Disorder:
        counters, returns = self.records.counters, self.records.stream[watermark.RETURNS]
        return Disorder(int(returns), int(counters[FAR_LATE]), int(counters[LEFT_OUT]))

    @property
    def leap_nanoseconds(self) -> float:
        """How far ahead a key's event must be to be doubted, or 0 if none is."""
        return float(self.records.parameters[LEAP_NANOSECONDS])

    def leap_times(self, *, overruled: bool) -> Int64s:
        return self.records.leap_times(overruled=overruled)

    @property
    def stray_dates(self) -> int:
        return watermark.strays(self.records.stream)

    def label_texts(self) -> pa.Array:
        """What the numbers from `admit` stand for, until the next sweep."""
        return self.records.labels.texts()

    def live_keys(self) -> tuple[pa.Array, Int64s]:
        """The keys that have not expired, in order of first sight, and each one's events."""
        with self.lock:
            texts, events = self.records.texts(), self.records.head(SEQ).astype(np.int64)
            if not self.model.expire:
                return texts, events
            slots = np.flatnonzero(self.records.kept(self.records.expiry_time()))
        return texts.take(slots), events[slots]

    def widened(self, keys: Sequence[str], events: int) -> NDArray[np.bool_]:
        """For each of the keys that has so many events, whether its intervals are widened."""
        with self.lock:
            slots = self.find(keys)[1]
            return self.records.widened(slots[self.records.head(SEQ)[slots] >= events])

    def cells(self, keys: pa.Array) -> Int64s:
        """About how many outcomes each key has. 0 is a key that can have no forecast."""
        return self.records.locations_of(self.records.find(keys))[:, SIZE]

    def admit(self, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
        """The part of validation that needs the state: each label's number, and the refusals."""
        if not self.model.markets:
            return self.outcomes.admit(labels)
        return listings.admit(self.records, keys, labels)

    def closed_or_unlisted(self, keys: pa.Array) -> dict[int, str]:
        """The refusals of records that have no outcome."""
        return listings.refused_keys(self.records, keys) if self.model.markets else {}

    def all_keys(self) -> pa.Array:
        """By slot."""
        return self.records.texts()

    def count(
        self, batches: Sequence[Events], wanted: Wanted
    ) -> Generator[ForecastBatch, None, None]:
        """Count admitted events. Hold the lock until the last piece has been taken."""
        if self.cache.listings:
            self.cache.forget(batches)
        return counter.count(self.records, self.plan, batches, wanted)

    def portions(self, events: Events, cells: int) -> Iterator[Events]:
        """Runs of at most so many cells. Count each before taking the next, and do not sweep."""
        while self.model.markets and len(events) > 1:
            sizes = self.cells(events.keys)
            if self.model.open:  # where each event may bring its key another label
                sizes = np.minimum(sizes + 1 + np.arange(len(sizes)), len(self.records.labels))
            if (end := max(1, int(sizes.cumsum().searchsorted(cells)))) == len(events):
                break
            yield events[:end]
            events = events[end:]
        yield events

    def ask(
        self,
        keys: Iterable[Any] | pa.Array | None,
        wanted: Wanted,
        horizon: int | None = None,
        level: float | None = None,
        at: Any = None,
        context: Mapping[str, Any] | None = None,
    ) -> ForecastBatch:
        """The forecasts of some keys, or of all, aged to the time `at`, and in one context."""
        plan = plan_for(self.model, horizon, level)
        horizon = self.model.horizon if horizon is None else check_horizon(horizon)
        time = NO_TIME if at is None else check_time(at, None)
        with self.lock:
            self.records.set_context(context)
            return counter.ask(self.records, *self.find(keys), plan, horizon, time, wanted)

    def find(self, keys: Iterable[Any] | pa.Array | None) -> tuple[pa.Array, Int32s]:
        """The keys as text, and their slots. One that would have no outcomes is refused."""
        if isinstance(keys, str):
            raise UrnstreamError(f"keys is {quoted(keys)}. Give a list of keys.")
        texts = self.live_keys()[0] if keys is None else keys
        if not (isinstance(texts, pa.Array) and texts.type == TEXT):
            texts = pa.array([as_bytes(as_label(key, "key")) for key in texts], TEXT)
        slots = self.records.find(texts)
        if not self.records.defaults and len(slots) and slots.min() < 0:
            raise UrnstreamError(listings.unlisted(texts[slots.argmin()].as_py()))
        return texts, slots

    @contextmanager
    def relisting(self) -> Iterator[Records]:
        if not self.model.markets:
            raise UrnstreamError("These keys share their outcomes. Make the state with markets={}.")
        with self.lock:
            try:
                yield self.records
            finally:
                self.cache.listings.clear()

    def set_markets(
        self, markets: Any, locate: Callable[[int], str] = "Row {} of the markets".format
    ) -> None:
        with self.relisting() as records:
            listings.set_markets(records, markets, locate)

    def doubt_leaps_over(self, seconds: float) -> None:
        """Keep the watermark from following a lone event this far, for a stage that reads it."""
        self.records.doubt_leaps_over(min(self.leap_nanoseconds or np.inf, 1e9 * seconds))

    def drop_by(self, time: int) -> None:
        """Drop the keys that are idle at this time, and no others however many keys come."""
        self.records.stream[[watermark.DROP_LINE, watermark.NEW_KEYS]] = time, -(2**62)
        self.sweep()

    def sweep_if_due(self) -> None:
        if self.model.expire and self.records.used() > self._next_sweep:
            self.sweep()

    def sweep(self) -> None:
        """Move to new records without the dropped keys. A snapshot may go on with the old."""
        if not self.model.expire:
            return
        with self.lock:
            old = self.records
            pinned = old.stages.field(PINNED, 0)[: len(old)] != 0
            self._keep(old.kept(int(old.stream[watermark.DROP_LINE])) | pinned)

    def drop(self, keys: Sequence[str]) -> list[str]:
        """Remove keys with all that is kept of them, and give those that were there."""
        with self.lock:
            if self.running:
                raise UrnstreamError("A run holds this state. Stop it before dropping keys.")
            slots = self.records.find(pa.array(map(as_bytes, keys), TEXT))
            if (slots >= 0).any():
                self._keep(~np.isin(np.arange(len(self)), slots))
        return [key for key, slot in zip(keys, slots, strict=True) if slot >= 0]

    def _keep(self, wanted: NDArray[np.bool_]) -> None:
        old, fresh = self.records, KeyTable(self.model)
        fresh.restore_shared(self.shared(), self.model)
        for block in record_rows.blocks(old, np.flatnonzero(wanted)):
            fresh.restore(block, self.model)
        fresh.records.counters[_OF_EVENTS] = old.counters[_OF_EVENTS]
        fresh.records.stream[:] = old.stream
        self.records, self.cache = fresh.records, fresh.cache
        self._next_sweep = max(_FIRST_SWEEP_NUMBERS, 2 * self.records.used())

    def merge(self, other: "KeyTable") -> None:
        self.sweep()
        other.sweep()
        merging.merge(self.records, other.records)

    def shared(self) -> Shared:
        records, clocks = self.records, self.records.stream.copy()
        clocks[[watermark.STRAYS, watermark.RETURNS]] = 0  # counted for each run, like late events
        return Shared(
            int(clocks[watermark.WATERMARK]),
            clocks.tolist(),
            [] if records.pool is None else records.pool.numbers.view(np.int64).tolist(),
            {name: row.view(np.int64).tolist() for name, row in records.stages.shared.items()},
        )

    def blocks(self, *, timed: bool = False) -> Iterator[pa.RecordBatch]:
        """Every record. With `timed`, the columns are the same whether or not a time has come."""
        self.records.reserve(timed=timed)
        return record_rows.blocks(self.records)

    def restore_shared(self, shared: Shared, model: Model, keys: int = 0) -> None:
        """Begin to take in a state of so many keys that was kept under `model`."""
        self.model.require_same_counting(model)
        records = self.records
        records.reserve(keys)
        records.stream = watermark.restored(shared.clocks, shared.clock)
        records.stages.shared = {name: _floats(bits) for name, bits in shared.stages.items()}
        if records.pool is not None:
            numbers = record_rows.converted_pool(_floats(shared.pool), model, self.model)
            records.pool.numbers[:] = numbers

    def restore(self, block: pa.RecordBatch, model: Model) -> None:
        record_rows.restore(self.records, block, model)

    def take_changed(self) -> NDArray[np.bool_]:
        """For each slot, whether it has been written since the last call."""
        changed = self.records.changed[: len(self)].copy()
        self.records.changed[:] = False
        return changed

    def snapshot(self, wanted: NDArray[np.bool_]) -> Snapshot:
        return Snapshot(self.records, wanted)


def plan_for(model: Model, horizon: int | None = None, level: float | None = None) -> Floats:
    """Asking for a horizon or a level brings intervals, even where the model has none."""
    if horizon is None and level is None and not model.intervals:
        return NO_PLAN
    return interval_plan(
        model.horizon if horizon is None else check_horizon(horizon),
        model.level if level is None else check_level(level),
    )


def _floats(bits: Sequence[int]) -> Floats:
    return np.array(bits, np.int64).view(np.float64)
