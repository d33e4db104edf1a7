"""Every key's record in memory."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s, grown, offsets_of, to_arrow
from urnstream.base.labels import TEXT
from urnstream.events.context import event_codes
from urnstream.events.key_index import KeyIndex
from urnstream.kernels.counting import (
    adaptive,
    dispersion,
    forecasting,
    layout,
    leaps,
    loops,
    sections,
    watermark,
)
from urnstream.kernels.counting.layout import (
    CLOCK,
    COUNTERS,
    ROOM,
    SEEN,
    SEQ,
    SIZE,
    START,
    STATUS,
)
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES
from urnstream.kernels.counting.runs import gather, mark
from urnstream.kernels.runtime.jit import entry_point, variant
from urnstream.kernels.runtime.views import ON_STACK
from urnstream.model.settings import Model, Span
from urnstream.state import moves, pool
from urnstream.state.stage_states import StageStates

Slots = NDArray[np.integer[Any]]


def features_of(model: Model) -> frozenset[str]:
    return frozenset(name for name in sections.FEATURES if getattr(model, name))


class Records:
    """The arrays that the kernels work on. The index gives each key its slot."""

    def __init__(self, model: Model) -> None:
        self.model, features = model, features_of(model)
        self.sections, self.layout = sections.sections_for(features), sections.layout_for(features)
        self.section_widths = np.array([(s.key_fields, s.outcome_fields) for s in self.sections])
        self.index, self.labels = KeyIndex(), KeyIndex()
        self._size = 0
        # In open mode the first outcome, which has no label, stands for those not yet seen.
        self.labels.numbers(pa.array([""] * model.open + [*model.outcomes], TEXT), add=True)
        self.spellings: dict[str, str] = {}
        """In open mode, the first spelling of each folded label."""
        self.parameters = _parameters(model, self.layout)
        k = self.defaults = len(self.labels)
        """How many outcomes a key has, unless it has its own."""
        self.data = np.zeros(0)
        self.snapshots = np.zeros(0)
        """Once events have times: each record from before its latest timestamp, laid out alike."""
        self.counters = np.r_[np.zeros(COUNTERS, np.int64), watermark.fresh()]
        self.doubt_leaps_over(self.parameters[layout.LEAP_NANOSECONDS])
        self.pool = pool.fresh(model) if model.adaptive else None
        self.context_changes = pool.Changes()
        self.queues = np.zeros(0) if model.window else None
        self.locations = np.zeros((0, layout.LOCATION_FIELDS), np.int64) if model.markets else None
        if model.markets:
            prior = self.parameters[layout.PRIOR :]
            self.data = np.r_[np.zeros(self.width(k) - 2 * k), prior, :k]
            self.counters[layout.DATA_TOP] = len(self.data)
        self.stages = StageStates()
        self.changed: NDArray[np.bool_] = np.zeros(0, np.bool_)
        """The slots that have been written since a checkpoint last took them."""
        self.before_write: Callable[[Slots], None] | None = None
        self.most_outcomes = 2 * MAX_OUTCOMES if model.markets else k
        self.scratch = self.new_scratch()
        self.count_event: Callable[..., bool] = self._first_event
        self._few = k if not model.markets and 3 * k <= ON_STACK else 0

    def __len__(self) -> int:
        """A key exists once it has a record. The index may be ahead, on another thread."""
        return self._size

    @property
    def stream(self) -> Int64s:
        """The fields of `watermark`."""
        return np.asarray(self.counters[COUNTERS:])

    @stream.setter
    def stream(self, fields: Int64s) -> None:
        self.count_event, tolerance = self._first_event, self.stream[watermark.TOLERANCE]
        self.counters = np.r_[self.counters[:COUNTERS], fields]
        self.stream[watermark.TOLERANCE] = tolerance

    def doubt_leaps_over(self, nanoseconds: float) -> None:
        self.stream[watermark.TOLERANCE] = min(nanoseconds, 2.0**62)

    def kernel(self, loop: Callable[..., Any], kind: str = "") -> Any:
        """A loop compiled for these records. Each set of argument types needs its own `kind`."""
        name, timed = "-".join([kind, *sorted(features_of(self.model))]), self.model.timed or None
        few = 0 if loop is loops.forecast_records else self._few
        return variant(loop, name, LAYOUT=self.layout, TIMED=timed, FEW=few)

    def arrays(self) -> tuple[Any, ...]:
        """The first arguments of the counting loops."""
        shared = self.parameters, self.counters, self.pool, self.queues, self.locations
        return self.data, self.snapshots, *shared

    def _first_event(self, *arguments: Any) -> bool:
        # Until an array moves, later calls skip numba's dispatch and these look-ups.
        arrays = *self.arrays(), self.scratch
        code = entry_point(self.kernel(loops.count_event), (*arrays, *arguments))
        self.count_event = partial(code, *arrays)
        return bool(self.count_event(*arguments))

    def new_scratch(self) -> Floats:
        return np.empty(adaptive.SCRATCH + forecasting.OUTCOME_SCRATCH * self.most_outcomes)

    def width(self, room: Any) -> Any:
        return self.layout.all[2] + self.layout.all[3] * room

    def used(self) -> int:
        """How many numbers the records and queues take up, with what they have left behind."""
        records = self.counters[layout.DATA_TOP] or len(self) * self.width(self.defaults)
        return int(records + self.counters[layout.QUEUE_TOP])

    def texts(self) -> pa.Array:
        return self.index.texts()[: len(self)]

    def find(self, keys: pa.Array | bytes) -> Int32s:
        """Each key's slot, or −1."""
        number = self.index.number if isinstance(keys, bytes) else self.index.numbers
        slots = number(keys, add=False)
        if len(self.index) > len(self):
            slots[slots >= len(self)] = -1
        return slots

    def slots_to_write(self, keys: pa.Array | bytes, *, timed: bool = False) -> Int32s:
        number = self.index.number if isinstance(keys, bytes) else self.index.numbers
        slots = number(keys, add=True)
        self.open_slots(slots, len(self.index), timed=timed)
        return slots

    def open_slots(self, slots: Int32s, keys: int, *, timed: bool) -> None:
        """Make records for the index's first so many keys. Call it before writing the slots."""
        self.reserve(keys, timed=timed)
        self._size = max(self._size, keys)
        if before_write := self.before_write:
            before_write(slots)
        mark(self.changed, slots)

    def drop_uncounted(self, first: int) -> None:
        """After an interruption, forget the newest keys from this slot on that had no event."""
        if self.locations is None:
            unused = self.head(SEQ, slice(first, None)) == 0
        else:
            unused = self.locations[first : len(self), START] == 0
        self._size = first + len(np.trim_zeros(~unused, "b"))
        self.index.truncate(len(self))

    def reserve(self, keys: int = 0, *, timed: bool = False) -> None:
        """Make room for so many keys, and for what a kernel has asked for.

        `timed` says that events have times, so that each record needs a snapshot too.
        """
        # `count_event` is unbound meanwhile, so an interruption cannot leave it with old arrays.
        earlier, bound, self.count_event = self.arrays(), self.count_event, self._first_event
        self.changed = grown(self.changed, keys)
        self.stages.reserve(keys)
        wanted = keys * self.width(self.defaults)
        if self.locations is not None:
            self.locations, wanted = grown(self.locations, keys), self.counters[layout.DATA_WANTED]
        data = grown(self.data, wanted)
        if timed or len(self.snapshots):
            self.snapshots = grown(self.snapshots, max(len(data), 1))
        self.data = data
        if self.queues is not None:
            self.queues = grown(self.queues, self.counters[layout.QUEUE_WANTED])
        if all(old is new for old, new in zip(earlier, self.arrays(), strict=True)):
            self.count_event = bound

    def locations_of(self, slots: Slots) -> Int64s:
        """Where the records are. Slot −1 gives the location of a fresh record."""
        locations = np.zeros((len(slots), layout.LOCATION_FIELDS), np.int64)
        locations[:, ROOM] = locations[:, SIZE] = self.defaults
        if self.locations is None:
            locations[:, START] = slots.astype(np.int64) * self.width(self.defaults)
        else:
            own = slots >= 0
            own[own] = self.locations[slots[own], START] > 0
            locations[own] = self.locations[slots[own]]
        return locations

    def outcomes_in(self, data: Floats, location: Int64s) -> tuple[list[str], Floats]:
        """The labels and priors of a record with outcomes of its own, withdrawn ones included."""
        start, room, size, _ = location.tolist()
        end = start + self.width(room)
        priors, numbers = data[end - 2 * room : end].reshape(2, room)[:, :size]
        return self.labels.texts().take(to_arrow(numbers.astype(int))).to_pylist(), priors

    def head(self, field: int, slots: slice = slice(None)) -> Floats:
        """One of the first fields of the records."""
        if self.locations is None:
            return self.data[field :: self.width(self.defaults)][: len(self)][slots]
        return self.data[self.locations[: len(self), START][slots] + field]

    def set_context(self, context: Mapping[str, Any] | None) -> None:
        """Of the next single event or forecast."""
        if context is None and not self.model.context:
            return
        codes = event_codes(context, self.model.context)
        if self.pool and self.pool.contexts:
            self.pool.contexts.values[:] = codes

    def _starts(self, section: layout.Place, slots: Slots) -> Int64s:
        """Where a section starts in `data`, for each slot."""
        locations = self.locations_of(slots)
        return np.asarray(locations[:, START] + section[0] + section[1] * locations[:, ROOM])

    def widened(self, slots: Slots) -> NDArray[np.bool_]:
        """Whether measured dispersion has found these keys to vary more than independent draws."""
        starts = self._starts(self.layout.evidence, slots)
        return np.asarray(self.data[starts + dispersion.ODDS] >= dispersion.THRESHOLD)

    def leap_times(self, *, overruled: bool) -> Int64s:
        """The dates that keys have in doubt, or else those that they have left out as wrong."""
        starts = self._starts(self.layout.leap, np.arange(len(self)))
        votes = self.data[starts + leaps.VOTES]
        chosen = starts[votes == leaps.PARKED if overruled else votes > 0]
        return np.asarray(self.data[chosen + leaps.TIME]).view(np.int64)

    def expiry_time(self) -> int:
        """As `watermark.expiry_time`, which only a kernel can call."""
        confirmed = self.stream[[watermark.WATERMARK, watermark.CONFIRMED]].min()
        return int(max(confirmed, self.stream[watermark.DROP_LINE]))

    def _idle(self, seq: Floats, seen: Floats, now: int) -> NDArray[np.bool_]:
        """Whether records with these fields have expired, as the kernels judge it."""
        times, span = seen.view(np.int64), self.parameters[layout.IDLE_NANOSECONDS] or np.inf
        known = ((seq > 0) | (times != 0)) & (times != NO_TIME) & (times < now)
        return np.asarray(known & (np.uint64(now % 2**64) - times.view(np.uint64) > span))

    def kept(self, now: int, slots: slice = slice(None)) -> NDArray[np.bool_]:
        """The keys that expiry leaves. A listed key keeps its listing, unless nothing needs it."""
        kept = ~self._idle(self.head(SEQ, slots), self.head(SEEN, slots), now)
        if (latest := moves.latest_values(self.stages)) is not None:
            latest = latest[: len(self)][slots]
            # A first value is not counted, so the record's own fields do not show it.
            kept &= (latest[:, moves.KNOWN] == 0) | (self.head(SEEN, slots).view(np.int64) != 0)
            kept |= moves.stands(latest, now, self.model)
        if self.locations is not None:
            status = self.locations[: len(self), STATUS][slots]
            kept |= (status == layout.LISTED) | ((status == layout.CLOSED) & (self.defaults > 0))
        return kept

    def copies(self, slots: Slots, time: int) -> tuple[Floats, Int64s]:
        """The records end to end, with their locations. One that has expired by `time` is fresh."""
        locations, fresh = self.locations_of(slots), slots < 0
        if self.model.expire and len(self):
            starts = np.maximum(locations[:, START], 0)
            seq, seen, clock = (self.data[starts + field] for field in (SEQ, SEEN, CLOCK))
            fresh |= self._idle(seq, seen, self.expiry_time()) | self._idle(seq, clock, time)
            if self.locations is not None:
                unlisted = fresh & (locations[:, STATUS] == layout.UNLISTED)
                locations[unlisted] = self.locations_of(np.r_[-1])
        offsets = offsets_of(self.width(locations[:, ROOM]))
        data = np.zeros(offsets[-1])
        if len(self.data):
            gather(self.data, np.maximum(locations[:, START], 0), offsets, data)
        listing = 0 if self.locations is None else 2 * locations[fresh, ROOM]
        for start, end in zip(offsets[:-1][fresh], offsets[1:][fresh] - listing, strict=True):
            data[start:end] = 0
        locations[:, START] = offsets[:-1]
        return data, locations


def _parameters(model: Model, places: Any) -> Floats:
    """The settings as the kernels read them."""

    def events(span: Span | None) -> float:
        return span.length if span and not span.timed else 0

    def nanoseconds(span: Span | None) -> float:
        return max(round(span.length * 1e9), 1) if span and span.timed else 0

    values = np.r_[np.zeros(layout.PRIOR), [model.flat_prior] * model.open, model.prior]
    values[layout.HORIZON], values[layout.MEASURED] = model.horizon, model.dispersion == "auto"
    values[layout.KEPT_PER_EVENT] = 0.5 ** (1 / (events(model.half_life) or np.inf))
    values[layout.HALVINGS_PER_NANOSECOND] = 1 / (nanoseconds(model.half_life) or np.inf)
    values[layout.WINDOW_EVENTS] = events(model.window)
    values[layout.WINDOW_NANOSECONDS] = nanoseconds(model.window)
    values[layout.IDLE_NANOSECONDS] = nanoseconds(model.expire)
    durations = filter(None, map(nanoseconds, (model.half_life, model.window, model.expire)))
    values[layout.LEAP_NANOSECONDS] = min(durations, default=0)
    values[layout.KEY_WIDTH], values[layout.OUTCOME_WIDTH] = places.all[2:]
    return np.asarray(values)
