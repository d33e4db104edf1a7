"""Every key's record in memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s, grown, offsets_of, to_arrow
from urnstream.base.labels import TEXT
from urnstream.events.key_index import KeyIndex
from urnstream.kernels.counting import adaptive, dispersion, layout, loops, window
from urnstream.kernels.counting.layout import COUNTS, ROOM, SEEN, SEQ, SIZE, START, STATUS
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES
from urnstream.kernels.counting.runs import gather, mark
from urnstream.kernels.runtime.jit import entry_point, variant
from urnstream.kernels.runtime.views import ON_STACK
from urnstream.model.settings import Model, Span

Slots = NDArray[np.integer[Any]]


def sections_of(model: Model) -> dict[str, tuple[int, int]]:
    """A record's sections in order, each with its fields for the key and for each outcome."""
    sections = {
        "head": (COUNTS, 0),
        "counts": (0, 1),
        "evidence": (dispersion.KEY_FIELDS, dispersion.OUTCOME_FIELDS),
    }
    if keeper := adaptive if model.adaptive else window if model.window else None:
        sections["memory"] = (keeper.KEY_FIELDS, keeper.OUTCOME_FIELDS)
    return sections | ({"prior": (0, 1), "labels": (0, 1)} if model.markets else {})


class Records:
    """The arrays that the kernels work on. The index gives each key its slot."""

    def __init__(self, model: Model) -> None:
        self.model, self.sections = model, sections_of(model)
        self.section_array = np.array([*self.sections.values()])
        self.index, self.labels = KeyIndex(), KeyIndex()
        # In open mode the first outcome, which has no label, stands for those not yet seen.
        self.labels.numbers(pa.array([""] * model.open + [*model.outcomes], TEXT), add=True)
        self.spellings: dict[str, str] = {}
        """In open mode, the first spelling of each folded label."""
        self.parameters = _parameters(model, self.section_array)
        k = self.defaults = len(self.labels)
        self.data, self.held = np.zeros(0), np.zeros(0)
        self.counters = np.zeros(layout.COUNTERS, np.int64)
        self.counters[layout.WATERMARK] = NO_TIME
        pool_size = adaptive.POOL_FIELDS + adaptive.POOL_OUTCOME_FIELDS * k
        self.pool = np.zeros(pool_size) if model.adaptive else None
        self.queues = np.zeros(0) if model.window else None
        self.locations = np.zeros((0, layout.LOCATION_FIELDS), np.int64) if model.markets else None
        if model.markets:
            self.data = np.r_[np.zeros(self.width(k) - 2 * k), self.parameters[layout.PRIOR :], :k]
            self.counters[layout.DATA_TOP] = len(self.data)
        self.notes, self.stream_notes = np.zeros((0, 0)), np.zeros(0)
        """What signals remember of each key, and of the stream."""
        self.changed: NDArray[np.bool_] = np.zeros(0, np.bool_)
        """The slots that have been written since a checkpoint last took them."""
        self.before_write: Callable[[Slots], None] | None = None
        self.scratch = self.new_scratch()
        kind = f"{model.adaptive:d}{bool(model.window):d}{model.markets:d}"
        few = k if not model.markets and 3 * k <= ON_STACK else 0
        self.count_events = partial(variant, loops.count_events, kind, FEW=few)
        self.count_event: Callable[..., bool] = self._first_event
        self._kind, self._few = kind, few
        self.forecast_records = variant(loops.forecast_records, kind)

    def __len__(self) -> int:
        return len(self.index)

    def _first_event(self, *arguments: Any) -> bool:
        # Until an array moves, later calls skip numba's dispatch and these look-ups.
        arrays = (
            self.data,
            self.parameters,
            self.counters,
            self.pool,
            self.queues,
            self.locations,
            self.scratch,
        )
        code = entry_point(
            variant(loops.count_event, self._kind, FEW=self._few), (*arrays, *arguments)
        )
        self.count_event = partial(code, *arrays)
        return bool(self.count_event(*arguments))

    def new_scratch(self) -> Floats:
        k = 2 * MAX_OUTCOMES if self.model.markets else self.defaults
        return np.empty(adaptive.SCRATCH + (3 + adaptive.OUTCOME_SCRATCH) * k)

    def width(self, room: Any) -> Any:
        return (
            int(self.parameters[layout.KEY_WIDTH])
            + int(self.parameters[layout.OUTCOME_WIDTH]) * room
        )

    def used(self) -> int:
        """How many numbers the records and queues take up, with what they have left behind."""
        records = self.counters[layout.DATA_TOP] or len(self) * self.width(self.defaults)
        return int(records + self.counters[layout.QUEUE_TOP])

    def slots_to_write(self, keys: pa.Array, *, hold: bool = False) -> Int32s:
        self.open_slots(slots := self.index.numbers(keys, add=True), hold=hold)
        return slots

    def open_slots(self, slots: Int32s, *, hold: bool) -> None:
        """Call this before the slots' records are written."""
        self.reserve(len(self), hold=hold)
        if before_write := self.before_write:
            before_write(slots)
        mark(self.changed, slots)

    def reserve(self, keys: int, *, hold: bool = False) -> None:
        """Make room for so many keys, and for what a kernel has asked for."""
        arrays = self.data, self.queues, self.locations
        self.changed, self.notes = grown(self.changed, keys), grown(self.notes, keys)
        if self.locations is None:
            self.data = grown(self.data, keys * self.width(self.defaults))
        else:
            self.locations = grown(self.locations, keys)
            self.data = grown(self.data, self.counters[layout.DATA_WANTED])
        if self.queues is not None:
            self.queues = grown(self.queues, self.counters[layout.QUEUE_WANTED])
        if (
            arrays[0] is not self.data
            or arrays[1] is not self.queues
            or arrays[2] is not self.locations
        ):
            self.count_event = self._first_event
        if hold or len(self.held):
            self.held = grown(self.held, len(self.data))

    def keep_notes(self, width: int) -> Floats:
        if self.notes.shape[1] != width:
            self.notes = np.zeros((len(self.notes), width))
        return self.notes

    def locations_of(self, slots: Slots) -> Int64s:
        """Where the records are. Slot −1 gives the location of a fresh record."""
        locations = np.zeros((len(slots), layout.LOCATION_FIELDS), np.int64)
        locations[:, ROOM] = locations[:, SIZE] = self.defaults
        if self.locations is None:
            locations[:, START] = slots.astype(np.int64) * self.width(self.defaults)
        else:
            locations[slots >= 0] = self.locations[slots[slots >= 0]]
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

    def idle(self, seq: Floats, seen: Floats, time: int = NO_TIME) -> NDArray[np.bool_]:
        """Whether records with these fields have expired, as the kernels judge it."""
        now = np.uint64(max(int(self.counters[layout.WATERMARK]), time) % 2**64)
        span = self.parameters[layout.IDLE_NANOSECONDS] or np.inf
        return (seq > 0) & (now - seen.view(np.uint64) > span)

    def kept(self, slots: slice = slice(None)) -> NDArray[np.bool_]:
        """The keys that expiry leaves. A listed key keeps its listing, unless nothing needs it."""
        kept = ~self.idle(self.head(SEQ, slots), self.head(SEEN, slots))
        if self.locations is not None:
            status = self.locations[: len(self), STATUS][slots]
            kept |= (status == layout.LISTED) | ((status == layout.CLOSED) & (self.defaults > 0))
        return kept

    def copies(self, slots: Slots, time: int) -> tuple[Floats, Int64s]:
        """The records end to end as at `time`, with their locations. Slot −1 is fresh."""
        locations = self.locations_of(slots)
        starts, lengths = locations[:, START], self.width(locations[:, ROOM])
        fresh = slots < 0
        if self.model.expire and len(self):
            fresh |= self.idle(self.data[starts + SEQ], self.data[starts + SEEN], time)
            if self.locations is not None:
                locations[fresh & (locations[:, STATUS] == layout.UNLISTED)] = self.locations_of(
                    np.r_[-1]
                )
                lengths = self.width(locations[:, ROOM])
        offsets = offsets_of(lengths)
        data = np.zeros(offsets[-1])
        if len(self.data):
            gather(self.data, np.maximum(starts, 0), offsets, data)
        outcomes = 0 if self.locations is None else 2 * locations[fresh, ROOM]
        for start, end in zip(offsets[:-1][fresh], offsets[1:][fresh] - outcomes, strict=True):
            data[start:end] = 0
        locations[:, START] = offsets[:-1]
        return data, locations


def _parameters(model: Model, sections: Int64s) -> Floats:
    """The settings as the kernels read them."""

    def events(span: Span | None) -> float:
        return span.length if span and not span.timed else 0

    def nanoseconds(span: Span | None) -> float:
        return round(span.length * 1e9) if span and span.timed else 0

    parameters = np.r_[np.zeros(layout.PRIOR), [model.flat_prior] * model.open, model.prior]
    parameters[layout.HORIZON], parameters[layout.FLAT_PRIOR] = model.horizon, model.flat_prior
    parameters[layout.MEASURED] = model.dispersion == "auto"
    parameters[layout.KEPT_PER_EVENT] = 0.5 ** (1 / (events(model.half_life) or np.inf))
    parameters[layout.HALVINGS_PER_NANOSECOND] = 1 / (nanoseconds(model.half_life) or np.inf)
    parameters[layout.WINDOW_EVENTS] = events(model.window)
    parameters[layout.WINDOW_NANOSECONDS] = nanoseconds(model.window)
    parameters[layout.IDLE_NANOSECONDS] = nanoseconds(model.expire)
    parameters[layout.KEY_WIDTH], parameters[layout.OUTCOME_WIDTH] = sections.sum(axis=0)
    return np.asarray(parameters)
