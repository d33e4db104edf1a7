"""Where things are in the arrays that the counting kernels share."""

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.memory import bits_of, float_of

# A record is one key's float64 numbers, all zeros when fresh, in the sections of `sections.py`.
# It starts with the key's number of events, its latest time, and the time from which it is idle.
SEQ, CLOCK, SEEN, HEAD_FIELDS = range(4)

# The model's settings are one array, because each argument slows a single update.
HORIZON, KEPT_PER_EVENT, HALVINGS_PER_NANOSECOND, MEASURED, WINDOW_EVENTS = range(5)
WINDOW_NANOSECONDS, IDLE_NANOSECONDS, LEAP_NANOSECONDS = range(5, 8)
KEY_WIDTH, OUTCOME_WIDTH, PRIOR = range(8, 11)

# A state's counters, which those of `watermark.py` follow. Kernels cannot allocate, so one that
# runs out of an arena sets that arena's WANTED, and returns for the caller to grow it.
# FAR_LATE events are over a span behind their key, though no wrong date explains it.
LATE, FAR_LATE, LEFT_OUT, DATA_TOP, DATA_WANTED, QUEUE_TOP, QUEUE_WANTED, COUNTERS = range(8)

# A key with outcomes of its own has a location: where its record starts, how many outcomes it
# has room for, how many it has, and its status.
START, ROOM, SIZE, STATUS, LOCATION_FIELDS = range(5)
UNLISTED, LISTED, CLOSED = range(3)

Place = tuple[int, int, int, int]
"""A section's start and its length, each as fields for the key and fields for each outcome."""


@inlined
def extent(place: Place, room: int) -> tuple[int, int]:
    """A section's start and length in a record that has room for so many outcomes."""
    return place[0] + place[1] * room, place[2] + place[3] * room


@inlined
def time_at(numbers: Floats, place: int) -> int:
    """Nanoseconds, kept as their bits since a float would round them."""
    return bits_of(numbers[place])


@inlined
def set_time(numbers: Floats, place: int, time: int) -> None:
    numbers[place] = float_of(time)


@inlined
def clock_of(record: Floats) -> int:
    """The key's latest event time."""
    return time_at(record, CLOCK) if record[SEQ] else NO_TIME


@inlined
def distance(earlier: int, later: int) -> float:
    # Unsigned, because a gap of over 292 years overflows a signed difference.
    return float(np.uint64(later) - np.uint64(earlier))


@inlined
def exceeds(earlier: int, later: int, span: float) -> bool:
    """Whether `later` is more than a span after `earlier`. A span of 0 is never exceeded."""
    return bool(span and NO_TIME < earlier < later and distance(earlier, later) > span)


@inlined
def width_of(parameters: Floats, room: int) -> int:
    return int(parameters[KEY_WIDTH]) + int(parameters[OUTCOME_WIDTH]) * room


@inlined
def copy(source: Floats, start: int, target: Floats, place: int, length: int) -> None:
    for i in range(length):
        target[place + i] = source[start + i]


@inlined
def clear(numbers: Floats) -> None:
    for i in range(len(numbers)):
        numbers[i] = 0
