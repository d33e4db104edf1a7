"""The loops over events and over keys.

`shapes` is None unless keys have outcomes of their own. Each kind of model has its own compiled
copy of these loops, so none pays for another's features.
"""

import numpy as np

from urnstream.kernels import intervals, own_outcomes, steps
from urnstream.kernels.dispersion import KEY_FIELDS, OUTCOME_FIELDS, combine
from urnstream.kernels.jit import Floats, Int32s, Int64s, lean_kernel
from urnstream.kernels.layout import (
    COUNTS,
    FLAT_PRIOR,
    HORIZON,
    KEPT_PER_EVENT,
    LATE,
    NO_TIME,
    PRIOR,
    ROOM,
    SEEN,
    SEQ,
    SIZE,
    START,
    STATUS,
    STREAM_CLOCK,
    UNLISTED,
    clock_of,
    copy,
    set_time,
    time_at,
    width_of,
)
from urnstream.kernels.views import on_stack, part, prefetch

_CACHED_NUMBERS = 1 << 16
_AHEAD = 12  # events, which is about the time that memory takes to answer

# A copy of a loop may be made for one kind of call, and is then much quicker.
FEW = 0  # the number of outcomes, if they are few
PLAIN = False  # no forecast is from before its event, and no row holds counts


def count_events(
    data: Floats,
    held: Floats,
    rule: Floats,
    sections: Int64s,
    marks: Int64s,
    pool: Floats | None,
    queues: Floats | None,
    shapes: Int64s | None,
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
    k = size = FEW or len(rule) - PRIOR
    if FEW:  # on the stack nothing can overwrite the rule, so its sums are done only once
        given, rule = rule, part(on_stack(), 0, PRIOR + FEW)
        copy(given, 0, rule, 0, PRIOR + FEW)
    if FEW and pool is None:
        scratch = on_stack()
    for row in range(max(first_row, 0), len(slots)):  # seen to be positive, so never wrapped
        slot, outcome, time = slots[row], outcomes[row], times[row] if len(times) else NO_TIME
        if PLAIN:
            outcome, before = max(outcome, 0), False
        start, cell, stride = max(slot, 0) * width_of(rule, k), row if wide else row * k, 1
        now = marks[STREAM_CLOCK] = max(marks[STREAM_CLOCK], time)
        if shapes is None and len(data) > _CACHED_NUMBERS:
            coming = slots[min(row + _AHEAD, len(slots) - 1)] * width_of(rule, k)
            for line in range(0, 32, 8):
                prefetch(data, coming + line)
        if shapes is not None:
            shape, cell = shapes[slot], offsets[row]
            if shape[STATUS] == UNLISTED and steps.is_idle(data[shape[START] :], rule, now):
                shape[START] = 0
            outcome = own_outcomes.place(data, held, rule, sections, marks, shape, outcome)
            start, k, size = shape[START], shape[ROOM], shape[SIZE]
            if outcome == own_outcomes.NO_ROOM or cell + size > len(p):
                return row
        end = start + width_of(rule, k)
        record = shown = part(data, start, end - start)
        kept = 0 if shapes is None else 2 * k
        if steps.is_idle(record, rule, now):
            for i in range(len(record) - kept):
                record[i] = 0
        if queues is not None and not steps.has_room(
            record, k, queues, marks, 1 if outcome >= 0 else size
        ):
            return row

        if NO_TIME < time < clock_of(record):
            marks[LATE] += 1
        weight = steps.age(record, k, rule, queues, time)
        weight *= weights[row] if len(weights) and outcome >= 0 else 1.0
        set_time(record, SEEN, now)
        if not PLAIN and (before or len(earlier)) and len(times):
            shown = part(held, start, end - start)
            shown[SEQ] *= record[SEQ] > 0  # what was held for an expired key goes with it
            steps.hold(record, shown, time)
        prior = shown_prior = part(rule, PRIOR, size)
        if shapes is not None:
            prior, shown_prior = record[-kept:][:size], shown[-kept:][:size]
            offsets[row + 1] = cell + size
            for i in range(size):
                labels[cell + i] = record[len(record) - k + i]
        elif wide:
            stride = len(slots)
        if not PLAIN and len(earlier):
            steps.fill_alpha(shown, k, shown_prior, pool, time, scratch)
            spare, old_a, old_b = earlier[0, row], earlier[2, row], earlier[3, row]
            steps.forecast(shown, k, size, rule, rule[HORIZON], scratch, spare, old_a, old_b, 0, 1)
            copy(scratch, size, earlier[0, row], 0, size)
            copy(scratch, 2 * size, earlier[1, row], 0, size)
            if not before:
                shown, shown_prior = record, prior
        for turn in range(2):
            if turn == before:
                if shapes is not None and prior[outcome] == 0:
                    prior[outcome] = rule[FLAT_PRIOR]  # a new label, in open mode
                counts = part(weights, row * size, size)
                steps.add(
                    record, k, prior, rule, pool, queues, outcome, weight, counts, time, scratch
                )
            else:
                steps.fill_alpha(shown, k, shown_prior, pool, time if before else NO_TIME, scratch)
                n[row], dispersion[row] = steps.forecast(
                    shown, k, size, rule, rule[HORIZON], scratch, p, a, b, cell, stride
                )
        seq[row] = record[SEQ]
    return len(slots)


def count_event(
    data: Floats,
    rule: Floats,
    marks: Int64s,
    pool: Floats | None,
    queues: Floats | None,
    shapes: Int64s | None,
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
    k = size = FEW or len(rule) - PRIOR
    record, prior = part(data, slot * width_of(rule, k), width_of(rule, k)), part(rule, PRIOR, k)
    if shapes is not None:
        k, size = shapes[slot, ROOM], shapes[slot, SIZE]
        record = part(data, shapes[slot, START], width_of(rule, k))
        prior, listed = part(record, len(record) - 2 * k, size), 0
        for i in range(size):
            listed += prior[i] != 0
        if len(out) != 3 + listed * (4 if len(plan) else 1):
            return False
    now = max(marks[STREAM_CLOCK], time)
    if steps.is_idle(record, rule, now):
        if outcome < 0 or shapes is not None:
            return False
        for i in range(len(record)):
            record[i] = 0
    if outcome >= 0:
        if queues is not None and not steps.has_room(record, k, queues, marks, 1):
            return False
        marks[STREAM_CLOCK] = now
        set_time(record, SEEN, now)
        weight *= steps.age(record, k, rule, queues, time)
        steps.add(record, k, prior, rule, pool, queues, outcome, weight, prior, time, scratch)
    steps.fill_alpha(record, k, prior, pool, NO_TIME, scratch)
    p, a, b = part(scratch, 3 * size, size), part(scratch, 4 * size, size), scratch[5 * size :]
    horizon, shown = plan[intervals.HORIZON] if len(plan) else rule[HORIZON], 0
    out[0] = record[SEQ]
    out[1], out[2] = steps.forecast(record, k, size, rule, horizon, scratch, p, a, b, 0, 1)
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
    rule: Floats,
    pool: Floats | None,
    queues: Floats | None,
    shapes: Int64s | None,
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
    k = size = len(rule) - PRIOR
    for row in range(len(seq)):
        start, cell, prior = row * width_of(rule, k), row if wide else row * k, rule[PRIOR:]
        if shapes is not None:
            start, k, size = shapes[row, START], shapes[row, ROOM], shapes[row, SIZE]
            cell, end = offsets[row], start + width_of(rule, k)
            prior, offsets[row + 1] = data[end - 2 * k :][:size], cell + size
            for i in range(size):
                labels[cell + i] = data[end - k + i]
        record = data[start:]
        later = time if time > clock_of(record) else NO_TIME
        steps.age(record, k, rule, queues, later)
        steps.fill_alpha(record, k, prior, pool, later, scratch)
        seq[row] = record[SEQ]
        n[row], dispersion[row] = steps.forecast(
            record, k, size, rule, horizon, scratch, p, a, b, cell, len(seq) if wide else 1
        )
        if horizon == 0:
            copy(scratch, size, a, cell, size)
            copy(scratch, 2 * size, b, cell, size)


@lean_kernel
def merge_records(data: Floats, rule: Floats, slots: Int32s, later: Floats) -> None:
    """Add each later record to the one at its slot, as if its events had followed."""
    k = len(rule) - PRIOR
    width, end = width_of(rule, k), COUNTS + k + KEY_FIELDS + OUTCOME_FIELDS * k
    for row in range(len(slots)):
        record, other = data[slots[row] * width :], later[row * width :]
        weight = steps.age(record, k, rule, None, clock_of(other))
        steps.shrink(record, k, rule[KEPT_PER_EVENT] ** other[SEQ])
        for i in range(COUNTS, COUNTS + k):
            record[i] += weight * other[i]
        combine(record[COUNTS + k : end], other[COUNTS + k : end])
        set_time(record, SEEN, max(time_at(record, SEEN), time_at(other, SEEN)))
        record[SEQ] += other[SEQ]
