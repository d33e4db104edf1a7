"""Where things are in the arrays that the counting kernels share."""

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.memory import bits_of, float_of

# A record is one key's float64 numbers, all zeros when fresh. After these come its sections:
# counts, the evidence of `dispersion`, the memory of `window` or `adaptive`, and, if the key has
# outcomes of its own, their priors and label numbers. A section has some fields for the key, then
# some for each outcome that the record has room for. SEEN is the stream's clock at its last event.
SEQ, CLOCK, SEEN, COUNTS = range(4)

# The parameters is the model's settings as one array, because each argument slows a single update.
HORIZON, KEPT_PER_EVENT, HALVINGS_PER_NANOSECOND, MEASURED, FLAT_PRIOR = range(5)
WINDOW_EVENTS, WINDOW_NANOSECONDS, IDLE_NANOSECONDS, KEY_WIDTH, OUTCOME_WIDTH, PRIOR = range(5, 11)

# A state's counters. A kernel that needs more of an arena sets WANTED and stops.
WATERMARK, LATE, DATA_TOP, DATA_WANTED, QUEUE_TOP, QUEUE_WANTED, COUNTERS = range(7)

# A key with outcomes of its own has a location, which says where its record is.
START, ROOM, SIZE, STATUS, LOCATION_FIELDS = range(5)
UNLISTED, LISTED, CLOSED = range(3)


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
def width_of(parameters: Floats, room: int) -> int:
    return int(parameters[KEY_WIDTH]) + int(parameters[OUTCOME_WIDTH]) * room


@inlined
def copy(source: Floats, start: int, target: Floats, place: int, length: int) -> None:
    for i in range(length):
        target[place + i] = source[start + i]
