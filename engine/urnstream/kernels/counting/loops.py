"""The loops over events and over keys.

Each is compiled once for each layout of record, so that no model pays for another's features.
`locations` is None unless keys have outcomes of their own. `data` holds the records, and
`snapshots` the same as they were before their latest timestamps. It is empty until a time comes.
"""

from typing import Any

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats, Int64s
from urnstream.kernels.counting import counts, forecasting, leaps, own_outcomes, steps, watermark
from urnstream.kernels.counting.event import (
    REQUOTE,
    RESULT,
    Buffers,
    Contexts,
    Event,
    EventColumns,
    Pool,
)
from urnstream.kernels.counting.layout import (
    COUNTERS,
    HORIZON,
    IDLE_NANOSECONDS,
    PRIOR,
    ROOM,
    SEEN,
    SEQ,
    SIZE,
    START,
    STATUS,
    UNLISTED,
    clock_of,
    copy,
    exceeds,
    extent,
    time_at,
)
from urnstream.kernels.distributions import intervals
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import on_stack, part, prefetch

_CACHED_NUMBERS = 1 << 16
_MOST_ROWS = 2**31 - 1
_AHEAD = 12  # events, which is about the time that memory takes to answer

# `jit.variant` gives each compiled copy its own values of these.
LAYOUT: Any = None
TIMED: bool | None = None  # True if forgetting or expiry runs on time
FEW = 0  # the number of outcomes, if they are few


@inlined
def _set_context(contexts: Contexts | None, codes: Floats, row: int) -> None:
    if contexts is not None:
        for column in range(len(contexts.values)):
            contexts.values[column] = (
                codes[row * len(contexts.values) + column] if len(codes) else 0
            )


def count_events(
    data: Floats,
    snapshots: Floats,
    parameters: Floats,
    counters: Int64s,
    pool: Pool | None,
    queues: Floats | None,
    locations: Int64s | None,
    sections: Int64s,
    scratch: Floats,
    spare: Floats,
    events: EventColumns,
    before: Buffers | None,
    after: Buffers,
    first_row: int,
) -> int:
    """Count each event, and forecast on either side of it. Return the row at which room ran out.

    Stopping leaves that row as it was, so that the caller can make room and go on. `before` is None
    for the common call, which is much quicker: all are results, and none is a row of counts.
    """
    k = size = FEW or len(parameters) - PRIOR
    if FEW:  # on the stack nothing can overwrite the parameters, so they are read only once
        given, parameters = parameters, part(on_stack(), 0, PRIOR + FEW)
        copy(given, 0, parameters, 0, PRIOR + FEW)
    if FEW and pool is None:
        scratch = on_stack()
    slots, weights, times = events.slots, events.weights, events.times
    for row in range(first_row, len(slots)):
        row &= _MOST_ROWS  # changes nothing, but spares each index a check for being negative
        outcome, time = events.outcomes[row], times[row] if len(times) else NO_TIME
        counted, start = True, max(slots[row], 0) * extent(LAYOUT.all, k)[1]
        if before is None:
            outcome = max(outcome, 0)
        elif len(events.kinds):
            counted = events.kinds[row] == RESULT
        if locations is None:
            location = None
            if len(data) > _CACHED_NUMBERS:
                later = np.uint64(min(row + _AHEAD, len(slots) - 1))
                coming = slots[later] * extent(LAYOUT.all, k)[1]
                for line in range(0, 32, 8):
                    prefetch(data, coming + line)
                    if len(times):
                        prefetch(snapshots, coming + line)
        else:
            location = locations[slots[row]]
            if TIMED and location[START] and location[STATUS] == UNLISTED:
                old, room = data[location[START] :], location[ROOM]
                if steps.is_dropped(old, parameters, counters):
                    location[START] = 0
                elif counted and leaps.is_confirmed(old, LAYOUT, room, parameters, time):
                    snapshot = snapshots[location[START] :]
                    own_outcomes.drop_unused(
                        old, snapshot, LAYOUT, parameters, sections, queues, location
                    )
            label = outcome if counted else -1
            outcome = own_outcomes.place(
                data, snapshots, parameters, sections, counters, location, label
            )
            start, k, size = location[START], location[ROOM], location[SIZE]
            cells, used = len(after.p), after.offsets[row] if len(after.seq) else 0
            if before is not None and len(before.seq):
                cells, used = len(before.p), before.offsets[row]
            if outcome == own_outcomes.NO_ROOM or used + size > cells:
                return row
        width = extent(LAYOUT.all, k)[1]
        record, snapshot = part(data, start, width), part(snapshots, start if len(times) else 0, 0)
        if len(times):
            snapshot = part(snapshots, start, width)
        if queues is not None and not steps.has_room(record, LAYOUT, k, queues, counters, size):
            return row
        if TIMED and len(after.fresh) and parameters[IDLE_NANOSECONDS]:
            unused = record[SEQ] == 0 and time_at(record, SEEN) == 0
            after.fresh[row] = unused or steps.is_dropped(record, parameters, counters)
        if before is not None and not counted:
            if TIMED and events.kinds[row] < REQUOTE:
                steps.keep_alive(record, snapshot, LAYOUT, k, parameters, queues, counters, time)
            copy(record, 0, spare, 0, width)
            record = part(spare, 0, width)
        prior = part(parameters, PRIOR, size)
        if locations is not None:
            prior = part(record, extent(LAYOUT.prior, k)[0], size)
        if pool is not None:
            _set_context(pool.contexts, events.contexts, row)
        is_row_of_counts = outcome < 0 and counted
        event = Event(
            outcome + 0,  # as 64 bits
            weights[row] if len(weights) and outcome >= 0 else 1.0,
            part(weights, row * size, size) if is_row_of_counts else prior,
            time,
            events.partitions[row] if len(events.partitions) else 0,
            counted,
        )
        steps.take(
            *(record, snapshot, LAYOUT, k, prior, parameters, pool, queues, counters, location),
            *(event, TIMED, scratch, spare, before, row),
        )
        if len(after.seq):
            horizon = parameters[HORIZON]
            forecasting.write_forecast(
                record, LAYOUT, k, prior, parameters, pool, NO_TIME, horizon, scratch, after, row
            )
        if locations is not None:
            if len(after.seq):
                forecasting.write_labels(record, LAYOUT, k, size, after, row)
            if before is not None and len(before.seq):
                forecasting.write_labels(record, LAYOUT, k, size, before, row)
        if len(after.watermarks):
            after.watermarks[row] = counters[COUNTERS + watermark.WATERMARK]
    return len(slots)


def count_event(
    data: Floats,
    snapshots: Floats,
    parameters: Floats,
    counters: Int64s,
    pool: Pool | None,
    queues: Floats | None,
    locations: Int64s | None,
    scratch: Floats,
    plan: Floats,
    slot: int,
    outcome: int,
    weight: float,
    time: int,
    out: Floats,
) -> bool:
    """Count one event and fill a `Forecast`'s buffer. An outcome of −1 only forecasts.

    `out` gets seq, n, the dispersion and p. With a plan, the bounds of θ and of counts follow.
    The outcome is one that the record has at that place. This changes nothing and returns False if
    room ran out, if the key has expired, or if `out` may not fit the key's outcomes.
    """
    k = size = FEW or len(parameters) - PRIOR
    start, prior = slot * extent(LAYOUT.all, k)[1], part(parameters, PRIOR, k)
    if locations is None:
        location = None
    else:
        location = locations[slot]
        start, k, size = location[START], location[ROOM], location[SIZE]
        prior, listed = part(data, start + extent(LAYOUT.prior, k)[0], size), 0
        for i in range(size):
            listed += prior[i] != 0
        if len(out) != 3 + listed * (4 if len(plan) else 1):
            return False
    record = part(data, start, extent(LAYOUT.all, k)[1])
    if outcome < 0:
        if TIMED and steps.is_idle(record, parameters, watermark.expiry_time(counters[COUNTERS:])):
            return False
    else:
        if TIMED and locations is not None and locations[slot, STATUS] == UNLISTED:
            afresh = exceeds(clock_of(record), time, parameters[IDLE_NANOSECONDS])
            if parameters[IDLE_NANOSECONDS] and (afresh or leaps.in_doubt(record, LAYOUT, k)):
                return False
            if steps.is_dropped(record, parameters, counters):
                return False
        if time != NO_TIME and not len(snapshots):
            return False
        if queues is not None and not steps.has_room(record, LAYOUT, k, queues, counters, 1):
            return False
        snapshot = part(snapshots, start, len(record)) if len(snapshots) else part(snapshots, 0, 0)
        counters[COUNTERS + watermark.PARTITIONED] = 0
        steps.take(
            *(record, snapshot, LAYOUT, k, prior, parameters, pool, queues, counters, location),
            *(Event(outcome, weight, prior, time, 0, True), TIMED, scratch, scratch, None, 0),
        )
    p, a, b = (
        part(scratch, len(scratch) - 3 * size, size),
        part(scratch, len(scratch) - 2 * size, size),
        part(scratch, len(scratch) - size, size),
    )
    count_a, count_b = a, b
    if pool is not None:
        count_a = part(scratch, len(scratch) - 5 * size, size)
        count_b = part(scratch, len(scratch) - 4 * size, size)
    cells = p, a, b, count_a, count_b
    horizon, shown = plan[intervals.HORIZON] if len(plan) else parameters[HORIZON], 0
    out[0] = record[SEQ]
    out[1], out[2] = forecasting.forecast(
        record, LAYOUT, k, prior, parameters, pool, NO_TIME, horizon, scratch, cells, 0, 1
    )
    for i in range(size):
        if prior[i]:
            out[3 + shown], a[shown], b[shown] = p[i], a[i], b[i]
            shown += 1
    if len(plan):
        lower, upper = part(out, 3 + shown, shown), part(out, 3 + 2 * shown, shown)
        bounds = part(out, 3 + 3 * shown, shown).view(np.int32)
        intervals.fill_intervals(
            plan, count_a[:shown], count_b[:shown], lower, upper, bounds[:shown], bounds[shown:]
        )
        if pool is not None:
            intervals.fill_intervals(plan, a, b, lower, upper, bounds[:0], bounds[:0])
    return True


def forecast_records(
    data: Floats,
    parameters: Floats,
    pool: Pool | None,
    queues: Floats | None,
    locations: Int64s | None,
    horizon: float,
    time: int,
    scratch: Floats,
    out: Buffers,
) -> None:
    """Age each of some copied records to `time`, and forecast from it."""
    k = size = len(parameters) - PRIOR
    for row in range(len(out.seq)):
        start, prior = row * extent(LAYOUT.all, k)[1], part(parameters, PRIOR, k)
        if locations is not None:
            start, k, size = locations[row, START], locations[row, ROOM], locations[row, SIZE]
            prior = part(data, start + extent(LAYOUT.prior, k)[0], size)
        record = part(data, start, extent(LAYOUT.all, k)[1])
        later = time if time > clock_of(record) else NO_TIME
        counts.age(record, LAYOUT, k, parameters, queues, later, True)
        forecasting.write_forecast(
            record, LAYOUT, k, prior, parameters, pool, later, horizon, scratch, out, row
        )
        if locations is not None:
            forecasting.write_labels(record, LAYOUT, k, size, out, row)
