"""Running the counting kernels over batches of events, and over keys that are asked about."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int32s
from urnstream.base.threads import ahead
from urnstream.events.fields import Events
from urnstream.kernels.counting import loops, ties, watermark
from urnstream.kernels.counting.event import QUERY, REQUOTE, EventColumns, Pool
from urnstream.kernels.counting.layout import (
    CLOCK,
    CLOSED,
    DATA_WANTED,
    MEASURED,
    QUEUE_WANTED,
    SIZE,
    START,
    STATUS,
)
from urnstream.state.forecasts import NO_PLAN, ForecastBatch, Forecasts, Wanted, buffers
from urnstream.state.records import Records, Slots

_CELLS_PER_PIECE = 200_000
_GUESSED_OUTCOMES = 8
_MIN_WIDE_ROWS = 2000  # a wide piece costs some microseconds for each column
_NO_FLOATS = np.empty(0)


def count(
    records: Records, plan: Floats, batches: Iterable[Events], wanted: Wanted
) -> Generator[ForecastBatch, None, None]:
    """Pieces with a bounded number of cells. The next piece's keys are looked up meanwhile."""
    step = _CELLS_PER_PIECE // (_GUESSED_OUTCOMES if records.model.markets else records.defaults)
    step = max(step, _MIN_WIDE_ROWS if wanted.wide else 1)
    pieces = (
        batch[i : i + step] if len(batch) > step else batch
        for batch in batches
        for i in range(0, len(batch), step)
    )

    def numbered(events: Events) -> tuple[Events, Int32s, int]:
        return events, records.index.numbers(events.keys, add=True), len(records.index)

    keys_before = len(records)
    try:
        with closing(ahead(numbered, pieces)) as coming:
            for events, slots, keys in coming:
                records.open_slots(slots, keys, timed=len(events.times) > 0)
                if wanted.prepare:
                    events, slots = wanted.prepare(events, slots, records.stages)
                yield from _count(records, plan, events, slots, wanted)
    except BaseException:
        records.drop_uncounted(keys_before)
        raise


def _count(
    records: Records, plan: Floats, events: Events, slots: Int32s, wanted: Wanted
) -> Iterator[ForecastBatch]:
    if len(events.behind):
        records.stream = watermark.with_partitions(records.stream, max(events.behind) + 1)
    watermark.wait_for(records.stream, events.behind)
    own, asked = records.model.markets, len(events.kinds) > 0
    common = not (wanted.before or asked or events.weights.ndim > 1)
    kernel = records.kernel(loops.count_events, "common" if common else "any")
    spare = _NO_FLOATS if common else np.empty(2 * records.width(2 * records.most_outcomes))
    while rows := len(slots):
        cells = rows * records.most_outcomes
        cells = min(_CELLS_PER_PIECE, cells) if own else cells
        before, after = (
            buffers(rows * side, cells * side, records.model, wanted, len(plan) > 0)
            for side in (wanted.before, wanted.after)
        )
        if wanted.before and len(events.times) and _from_feed(events):
            before = before._replace(lateness=np.empty(rows, np.int8))
        if wanted.details:
            after = after._replace(
                watermarks=np.empty(len(events.times), np.int64), fresh=np.zeros(rows, np.bool_)
            )
        columns = EventColumns(
            slots,
            events.outcomes,
            events.weights.ravel(),
            events.times,
            events.partitions,
            events.kinds,
            _contexts(records, events, slots, wanted),
        )
        done = 0
        while True:
            room = records.counters[DATA_WANTED], records.counters[QUEUE_WANTED]
            working = records.section_widths, records.scratch, spare
            out = None if common else before, after
            done = kernel(*records.arrays(), *working, columns, *out, done)
            if room == (records.counters[DATA_WANTED], records.counters[QUEUE_WANTED]):
                break
            records.reserve()
        sides = [
            Forecasts(side, done, records.labels.texts(), plan)
            for side in (before, after)
            if len(side.seq)
        ]
        yield ForecastBatch(
            events if done == rows else events[:done],
            sides[0],
            sides[-1],
            after.watermarks[:done],
            slots[:done],
            after.fresh[:done],
            _closed(records, slots[:done]),
            records.stages,
            tallies=_late_tallies(sides[0].lateness),
        )
        if done == rows:
            return
        events, slots = events[done:], slots[done:]


def _from_feed(events: Events) -> bool:
    """A live run's requotes are for the present, whatever their times. They come on their own."""
    return not len(events.kinds) or events.kinds[0] < REQUOTE or "event_id" in events.numbers


def _late_tallies(lateness: NDArray[np.int8]) -> Counter[str]:
    if not lateness.any():
        return Counter()
    return Counter(
        too_late=int(np.count_nonzero(lateness & ties.TOO_LATE)),
        unpooled=int(np.count_nonzero(lateness == ties.UNPOOLED)),
        went_back=int(np.count_nonzero(lateness & ties.WENT_BACK)),
    )


def _contexts(records: Records, events: Events, slots: Int32s, wanted: Wanted) -> Floats:
    """A requote has no columns, and is for the context of its key's last record."""
    codes = events.numbers.get("context")
    if records.model.context and wanted.details:
        last = records.stages.of_keys("context", len(records.model.context))
        if codes is None:
            return last[slots].ravel()
        last[slots] = codes
    return _NO_FLOATS if codes is None else codes.ravel()


def _closed(records: Records, slots: Slots) -> NDArray[np.bool_]:
    if records.locations is None:
        return np.zeros(0, np.bool_)
    return np.asarray(records.locations_of(slots)[:, STATUS] == CLOSED)


def ask(
    records: Records,
    keys: pa.Array,
    slots: Slots,
    plan: Floats,
    horizon: int,
    time: int,
    wanted: Wanted,
) -> ForecastBatch:
    """From the records as they stand, aged to `time`. Stages get copies, so nothing is changed.

    The time of each of the batch's records is its key's latest.
    """
    out = _forecast(records, slots, records.parameters, records.pool, plan, horizon, time, wanted)
    times, seen = np.full(len(slots), NO_TIME), np.flatnonzero(out.seq)
    times[seen] = records.data[records.locations_of(slots[seen])[:, START] + CLOCK].view(np.int64)
    unknown, kinds = (np.full(len(slots), value, np.int32) for value in (-1, QUERY))
    return ForecastBatch(
        Events(keys, unknown, np.empty(0), times, kinds=kinds),
        out,
        out,
        np.full(len(slots), max(time, records.stream[watermark.WATERMARK])),
        np.arange(len(slots), dtype=np.int32),
        np.zeros(len(slots), np.bool_),
        _closed(records, slots),
        records.stages.copied(slots),
    )


def alpha_parts(records: Records, slots: Slots, pool: Pool | None) -> Forecasts:
    """Forecasts whose `counts` and `prior` are the textbook's."""
    parameters = records.parameters.copy()
    parameters[MEASURED] = False
    return _forecast(records, slots, parameters, pool, NO_PLAN, 1, NO_TIME, Wanted())


def _forecast(
    records: Records,
    slots: Slots,
    parameters: Floats,
    pool: Pool | None,
    plan: Floats,
    horizon: int,
    time: int,
    wanted: Wanted,
) -> Forecasts:
    (data, locations), own = records.copies(slots, time), records.model.markets
    out = buffers(len(slots), int(locations[:, SIZE].sum()), records.model, wanted, len(plan) > 0)
    model = parameters, pool, records.queues, locations if own else None
    kernel = records.kernel(loops.forecast_records, "context" if pool and pool.contexts else "")
    kernel(data, *model, float(horizon), time, records.new_scratch(), out)
    return Forecasts(out, len(slots), records.labels.texts(), plan)
