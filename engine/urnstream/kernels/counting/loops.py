"""The loops over events and over keys.

`locations` is None unless keys have outcomes of their own. Each kind of model has its own compiled
copy of these loops, so none pays for another's features.
"""

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s
from urnstream.kernels.counting import own_outcomes, steps
from urnstream.kernels.counting.dispersion import KEY_FIELDS, OUTCOME_FIELDS, combine
from urnstream.kernels.counting.layout import (
    COUNTS,
    FLAT_PRIOR,
    HORIZON,
    KEPT_PER_EVENT,
    LATE,
    PRIOR,
    ROOM,
    SEEN,
    SEQ,
    SIZE,
    START,
    STATUS,
    UNLISTED,
    WATERMARK,
    clock_of,
    copy,
    set_time,
    time_at,
    width_of,
)
from urnstream.kernels.distributions import intervals
from urnstream.kernels.runtime.jit import lean_kernel
from urnstream.kernels.runtime.views import on_stack, part, prefetch

_CACHED_NUMBERS = 1 << 16
_AHEAD = 12  # events, which is about the time that memory takes to answer

# A copy of a loop may be made for one kind of call, and is then much quicker.
FEW = 0  # the number of outcomes, if they are few
PLAIN = False  # no forecast is from before its event, and no row holds counts


def count_events(
    data: Floats,
    held: Floats,
    parameters: Floats,
    sections: Int64s,
    counters: Int64s,
    pool: Floats | None,
    queues: Floats | None,
    locations: Int64s | None,
    slots: Int32s,
    outcomes: Int32s,
    weights: Floats,
    times: Int64s,
    before: bool,
    wide: bool,
    first_row: int,
    earlier: Floats,
    scratch: Floats,
    seq: Int64s,
    n: Floats,
    dispersion: Floats,
    offsets: Int64s,
    labels: Int32s,
    p: Floats,
    a: Floats,
    b: Floats,
) -> int:
    """Add each event, and forecast before or after it. Return the row at which room ran out.

    `weights` and `times` may be empty. Where the outcomes are −1, `weights` has a row of counts for
    each event. Stopping leaves the row as it was, so that the caller can make room and go on.
    Unless it is empty, earlier[:, row] gets the counts, prior, a and b from before the event.
    """
    k = size = FEW or len(parameters) - PRIOR
    if FEW:  # on the stack nothing can overwrite the parameters, so its sums are done only once
        given, parameters = parameters, part(on_stack(), 0, PRIOR + FEW)
        copy(given, 0, parameters, 0, PRIOR + FEW)
    if FEW and pool is None:
        scratch = on_stack()
    for row in range(max(first_row, 0), len(slots)):  # seen to be positive, so never wrapped
        slot, outcome, time = slots[row], outcomes[row], times[row] if len(times) else NO_TIME
        if PLAIN:
            outcome, before = max(outcome, 0), False
        start, cell, stride = max(slot, 0) * width_of(parameters, k), row if wide else row * k, 1
        now = counters[WATERMARK] = max(counters[WATERMARK], time)
        if locations is None and len(data) > _CACHED_NUMBERS:
            coming = slots[min(row + _AHEAD, len(slots) - 1)] * width_of(parameters, k)
            for line in range(0, 32, 8):
                prefetch(data, coming + line)
        if locations is not None:
            location, cell = locations[slot], offsets[row]
            if location[STATUS] == UNLISTED and steps.is_idle(
                data[location[START] :], parameters, now
            ):
                location[START] = 0
            outcome = own_outcomes.place(
                data, held, parameters, sections, counters, location, outcome
            )
            start, k, size = location[START], location[ROOM], location[SIZE]
            if outcome == own_outcomes.NO_ROOM or cell + size > len(p):
                return row
        end = start + width_of(parameters, k)
        record = shown = part(data, start, end - start)
        kept = 0 if locations is None else 2 * k
        if steps.is_idle(record, parameters, now):
            for i in range(len(record) - kept):
                record[i] = 0
        if queues is not None and not steps.has_room(
            record, k, queues, counters, 1 if outcome >= 0 else size
        ):
            return row

        if NO_TIME < time < clock_of(record):
            counters[LATE] += 1
        weight = steps.age(record, k, parameters, queues, time)
        weight *= weights[row] if len(weights) and outcome >= 0 else 1.0
        set_time(record, SEEN, now)
        if not PLAIN and (before or len(earlier)) and len(times):
            shown = part(held, start, end - start)
            shown[SEQ] *= record[SEQ] > 0  # what was held for an expired key goes with it
            steps.hold(record, shown, time)
        prior = shown_prior = part(parameters, PRIOR, size)
        if locations is not None:
            prior, shown_prior = record[-kept:][:size], shown[-kept:][:size]
            offsets[row + 1] = cell + size
            for i in range(size):
                labels[cell + i] = record[len(record) - k + i]
        elif wide:
            stride = len(slots)
        if not PLAIN and len(earlier):
            steps.fill_alpha(shown, k, shown_prior, pool, time, scratch)
            spare, old_a, old_b = earlier[0, row], earlier[2, row], earlier[3, row]
            steps.forecast(
                shown, k, size, parameters, parameters[HORIZON], scratch, spare, old_a, old_b, 0, 1
            )
            copy(scratch, size, earlier[0, row], 0, size)
            copy(scratch, 2 * size, earlier[1, row], 0, size)
            if not before:
                shown, shown_prior = record, prior
        for turn in range(2):
            if turn == before:
                if locations is not None and prior[outcome] == 0:
                    prior[outcome] = parameters[FLAT_PRIOR]  # a new label, in open mode
                counts = part(weights, row * size, size)
                steps.add(
                    record,
                    k,
                    prior,
                    parameters,
                    pool,
                    queues,
                    outcome,
                    weight,
                    counts,
                    time,
                    scratch,
                )
            else:
                steps.fill_alpha(shown, k, shown_prior, pool, time if before else NO_TIME, scratch)
                n[row], dispersion[row] = steps.forecast(
                    shown, k, size, parameters, parameters[HORIZON], scratch, p, a, b, cell, stride
                )
        seq[row] = record[SEQ]
    return len(slots)


def count_event(
    data: Floats,
    parameters: Floats,
    counters: Int64s,
    pool: Floats | None,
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
    """Add one event and fill a `Forecast`'s buffer. An outcome of −1 only forecasts.

    This is `count_events` with fewer arguments, for an outcome that the record has at that place.
    It changes nothing and returns False if room ran out, if `out` does not fit the key's outcomes,
    or if the key has expired and cannot simply start again.
    """
    k = size = FEW or len(parameters) - PRIOR
    record, prior = (
        part(data, slot * width_of(parameters, k), width_of(parameters, k)),
        part(parameters, PRIOR, k),
    )
    if locations is not None:
        k, size = locations[slot, ROOM], locations[slot, SIZE]
        record = part(data, locations[slot, START], width_of(parameters, k))
        prior, listed = part(record, len(record) - 2 * k, size), 0
        for i in range(size):
            listed += prior[i] != 0
        if len(out) != 3 + listed * (4 if len(plan) else 1):
            return False
    now = max(counters[WATERMARK], time)
    if steps.is_idle(record, parameters, now):
        if outcome < 0 or locations is not None:
            return False
        for i in range(len(record)):
            record[i] = 0
    if outcome >= 0:
        if queues is not None and not steps.has_room(record, k, queues, counters, 1):
            return False
        counters[WATERMARK] = now
        set_time(record, SEEN, now)
        weight *= steps.age(record, k, parameters, queues, time)
        steps.add(record, k, prior, parameters, pool, queues, outcome, weight, prior, time, scratch)
    steps.fill_alpha(record, k, prior, pool, NO_TIME, scratch)
    p, a, b = part(scratch, 3 * size, size), part(scratch, 4 * size, size), scratch[5 * size :]
    horizon, shown = plan[intervals.HORIZON] if len(plan) else parameters[HORIZON], 0
    out[0] = record[SEQ]
    out[1], out[2] = steps.forecast(record, k, size, parameters, horizon, scratch, p, a, b, 0, 1)
    for i in range(size):
        if prior[i]:
            out[3 + shown], a[shown], b[shown] = p[i], a[i], b[i]
            shown += 1
    if len(plan):
        lower, upper = part(out, 3 + shown, shown), part(out, 3 + 2 * shown, shown)
        counts = part(out, 3 + 3 * shown, shown).view(np.int32)
        intervals.fill_intervals(
            plan, a[:shown], b[:shown], lower, upper, counts[:shown], counts[shown:]
        )
    return True


def forecast_records(
    data: Floats,
    parameters: Floats,
    pool: Floats | None,
    queues: Floats | None,
    locations: Int64s | None,
    horizon: float,
    time: int,
    wide: bool,
    scratch: Floats,
    seq: Int64s,
    n: Floats,
    dispersion: Floats,
    offsets: Int64s,
    labels: Int32s,
    p: Floats,
    a: Floats,
    b: Floats,
) -> None:
    """Age each of some copied records to `time`, and forecast from it.

    With a horizon of 0, a and b get the counts and the prior instead.
    """
    k = size = len(parameters) - PRIOR
    for row in range(len(seq)):
        start, cell, prior = (
            row * width_of(parameters, k),
            row if wide else row * k,
            parameters[PRIOR:],
        )
        if locations is not None:
            start, k, size = locations[row, START], locations[row, ROOM], locations[row, SIZE]
            cell, end = offsets[row], start + width_of(parameters, k)
            prior, offsets[row + 1] = data[end - 2 * k :][:size], cell + size
            for i in range(size):
                labels[cell + i] = data[end - k + i]
        record = data[start:]
        later = time if time > clock_of(record) else NO_TIME
        steps.age(record, k, parameters, queues, later)
        steps.fill_alpha(record, k, prior, pool, later, scratch)
        seq[row] = record[SEQ]
        n[row], dispersion[row] = steps.forecast(
            record, k, size, parameters, horizon, scratch, p, a, b, cell, len(seq) if wide else 1
        )
        if horizon == 0:
            copy(scratch, size, a, cell, size)
            copy(scratch, 2 * size, b, cell, size)


@lean_kernel
def merge_records(data: Floats, parameters: Floats, slots: Int32s, later: Floats) -> None:
    """Add each later record to the one at its slot, as if its events had followed."""
    k = len(parameters) - PRIOR
    width, end = width_of(parameters, k), COUNTS + k + KEY_FIELDS + OUTCOME_FIELDS * k
    for row in range(len(slots)):
        record, other = data[slots[row] * width :], later[row * width :]
        weight = steps.age(record, k, parameters, None, clock_of(other))
        steps.shrink(record, k, parameters[KEPT_PER_EVENT] ** other[SEQ])
        for i in range(COUNTS, COUNTS + k):
            record[i] += weight * other[i]
        combine(record[COUNTS + k : end], other[COUNTS + k : end])
        set_time(record, SEEN, max(time_at(record, SEEN), time_at(other, SEEN)))
        record[SEQ] += other[SEQ]
