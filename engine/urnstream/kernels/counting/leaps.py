"""Telling a key's real pause from one wrong date, where forgetting or expiry runs on time.

An event leaps if it is a key's first, or is more than LEAP_NANOSECONDS after the key's clock. It
is believed at once, since most leaps are pauses, but the record from before it is kept as a
fallback. Wrong dates come in pairs too, so a second event near the leap only joins it, and a third
confirms it. So does another leap, if nothing has spoken against the first. An event that is far
behind goes into the fallback too, and votes: against the leap if it carries on where the key had
been, and for it if it is out of order there as well, as in a reversed or shuffled log. Such an
event is rare in an ordered log, so its vote weighs more.

At OVERRULED votes the fallback becomes the record. The leap's events are then parked, to be counted
if the key's time does reach them before the next leap.
"""

import math
from typing import Any

from urnstream.base.arrays import NO_TIME, Floats, Int64s
from urnstream.kernels.counting import counts, window
from urnstream.kernels.counting.event import Event
from urnstream.kernels.counting.layout import (
    FAR_LATE,
    HALVINGS_PER_NANOSECOND,
    IDLE_NANOSECONDS,
    LEAP_NANOSECONDS,
    LEFT_OUT,
    SEQ,
    clear,
    clock_of,
    copy,
    distance,
    exceeds,
    extent,
    set_time,
    time_at,
)
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part

# VOTES is positive while a leap is in doubt. An outcome's field is its draws in the event.
VOTES, TIME, WEIGHT, WAS_FIRST, JOINED, KEY_FIELDS = range(6)
OUTCOME_FIELDS = 1
PARKED, _UNOPPOSED, OVERRULED = -1, 33, 41
_FOR, _AGAINST = -8, 1

# What `settle` did to the record.
WENT_ON, STARTED_AFRESH, WENT_BACK = range(3)


@inlined
def in_doubt(record: Floats, layout: Any, k: int) -> bool:
    start, length = extent(layout.leap, k)
    return bool(length and record[start + VOTES] > 0)


@inlined
def is_confirmed(record: Floats, layout: Any, k: int, parameters: Floats, time: int) -> bool:
    """Whether there is a leap in doubt, and an event at `time` confirms it."""
    clock, tolerance = clock_of(record), parameters[LEAP_NANOSECONDS]
    if not in_doubt(record, layout, k) or exceeds(time, clock, tolerance):
        return False
    leap = part(record, *extent(layout.leap, k))
    unopposed = leap[VOTES] <= _UNOPPOSED
    return bool(leap[JOINED] or (unopposed and exceeds(clock, time, tolerance)))


@inlined
def _join(leap: Floats, event: Any, halvings: float) -> None:
    """The two events become one row of counts, as of the later one's time."""
    earlier, time = time_at(leap, TIME), max(time_at(leap, TIME), event.time)
    old = leap[WEIGHT] * math.exp2(-distance(earlier, time) * halvings)
    new = event.weight * math.exp2(-distance(event.time, time) * halvings)
    leap[JOINED], leap[WEIGHT] = 1, max(leap[WEIGHT], event.weight) or 1.0
    set_time(leap, TIME, time)
    for i in range(len(event.counts)):
        leap[KEY_FIELDS + i] = (old * leap[KEY_FIELDS + i] + new * _draws(event, i)) / leap[WEIGHT]


@inlined
def _draws(event: Any, outcome: int) -> float:
    return float(outcome == event.outcome if event.outcome >= 0 else event.counts[outcome])


@inlined
def _vote(leap: Floats, clock: int, time: int, tolerance: float) -> int:
    """That of an event far behind the leap. `clock` is the fallback's."""
    if time > clock:
        return _AGAINST
    if leap[WAS_FIRST]:  # with nothing before the leap, only rising times speak against it
        return _FOR if time < clock else 0
    return _FOR if exceeds(time, clock, tolerance) else _AGAINST


@inlined
def _hand_over(source: Floats, target: Floats, layout: Any, k: int, queues: Floats | None) -> None:
    """Copy the key's history. A queue cannot be shared, so the source gets the target's, empty."""
    theirs = part(target, *extent(layout.window, k))
    spare = (0.0, 0.0) if queues is None else (theirs[window.BASE], theirs[window.CAPACITY])
    copy(source, 0, target, 0, extent(layout.history, k)[1])
    if queues is not None:
        window.empty(part(source, *extent(layout.window, k)), *spare)
        clear(part(source, *extent(layout.counts, k)))
        clear(part(source, *extent(layout.size, k)))


@inlined
def settle(
    record: Floats,
    layout: Any,
    k: int,
    parameters: Floats,
    queues: Floats | None,
    counters: Int64s,
    event: Any,
) -> int:
    """Get the record ready for an event, which the caller then counts in it."""
    leap = part(record, *extent(layout.leap, k))
    fallback = part(record, *extent(layout.fallback, k))
    time, tolerance, done = event.time, parameters[LEAP_NANOSECONDS], WENT_ON
    if is_confirmed(record, layout, k, parameters, time):
        leap[VOTES] = 0
        counts.wipe(fallback, layout, k, queues)
    elif leap[VOTES] > 0 and not exceeds(time, clock_of(record), tolerance):
        _join(leap, event, parameters[HALVINGS_PER_NANOSECOND])
        if not exceeds(clock_of(record), time, parameters[IDLE_NANOSECONDS]):
            return WENT_ON
        counts.wipe(record, layout, k, queues)
        return STARTED_AFRESH
    elif leap[VOTES] > 0:
        vote = _vote(leap, clock_of(fallback), time, tolerance)
        leap[VOTES] = max(leap[VOTES] + vote, 1)
        counters[FAR_LATE] += vote == _FOR
        if leap[VOTES] < OVERRULED:
            if exceeds(clock_of(fallback), time, parameters[IDLE_NANOSECONDS]):
                counts.wipe(fallback, layout, k, queues)
            share = counts.age(fallback, layout, k, parameters, queues, time, False)
            counts.tally(fallback, layout, k, parameters, queues, counters, event, share)
            return WENT_ON
        _hand_over(fallback, record, layout, k, queues)
        counts.wipe(fallback, layout, k, queues)
        record[SEQ] += 1 + leap[JOINED]  # for the parked events
        counters[LEFT_OUT] += 1 + int(leap[JOINED])
        leap[VOTES], done = PARKED, WENT_BACK

    counters[FAR_LATE] += exceeds(time, clock_of(record), tolerance)
    leaps = record[SEQ] == 0 or exceeds(clock_of(record), time, tolerance)
    if leaps:
        _hand_over(record, fallback, layout, k, queues)
    if exceeds(clock_of(record), time, parameters[IDLE_NANOSECONDS]):
        counts.wipe(record, layout, k, queues)
        done = STARTED_AFRESH
    elif leap[VOTES] == PARKED and not exceeds(time, time_at(leap, TIME), tolerance):
        draws = part(leap, KEY_FIELDS, len(event.counts))
        parked = Event(-1, leap[WEIGHT], draws, time_at(leap, TIME), 0, True)
        share = counts.age(record, layout, k, parameters, queues, parked.time, False)
        counts.deposit(record, layout, k, parameters, queues, counters, parked, share)
        counters[LEFT_OUT] = max(counters[LEFT_OUT] - 1 - int(leap[JOINED]), 0)
        leap[VOTES] = 0
    if leaps:
        leap[VOTES], leap[WEIGHT], leap[JOINED] = _UNOPPOSED, event.weight, 0
        leap[WAS_FIRST] = clock_of(fallback) == NO_TIME
        set_time(leap, TIME, time)
        for i in range(len(event.counts)):
            leap[KEY_FIELDS + i] = _draws(event, i)
    return done
