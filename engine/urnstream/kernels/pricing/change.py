"""A test of each key against its own past, by the procedure of Shiryaev and Roberts.

The past forecasts an outcome as p = (its count + ½)/(events + K/2). A rival, for each outcome j and
each share γ of SHARES, says that at some event a share γ of all events went over to j:

    R ← (R + 1) · (1 − γ + γ·[the outcome is j]/p)

The statistic is the mean R. On a steady key it grows by at most 1 an event on average, so it
reaches a threshold T at most about once in T events. Then the past is forgotten, and the alarm
stands until STEADY_EVENTS have passed without that happening again.
"""

import math

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s
from urnstream.kernels.counting import ties
from urnstream.kernels.pricing import lists
from urnstream.kernels.pricing.lists import LENGTH, Lists
from urnstream.kernels.runtime.jit import inlined, lean_kernel

SHARES = np.array([0.03, 0.15, 0.5, 0.9])
STEADY_EVENTS = 100

# For a key, after the fields of `ties`: the statistic from before the latest timestamp and now
# (which stays at its peak while the alarm stands), the events in its past, and those to go.
STATISTIC_BEFORE, STATISTIC, EVENTS, UNTIL_STEADY, FIELDS = range(ties.FIELDS, ties.FIELDS + 5)
# An entry of its list, for each outcome in its past.
_LABEL, _COUNT, _RIVALS, _ENTRY = 0, 1, 2, 2 + len(SHARES)


@inlined
def _observe(past: Lists, slot: int, own: Floats, label: float, outcomes: int) -> float:
    arena, (at, end) = past[1], lists.run_of(past, slot, _ENTRY, label)
    if at == end:
        at = lists.append(past, slot, _ENTRY)
        arena[at + _LABEL], arena[at + _COUNT] = label, 0
        for g, share in enumerate(SHARES):  # what it would have come to while j never happened
            arena[at + _RIVALS + g] = (1 - share) * (1 - (1 - share) ** own[EVENTS]) / share
    surprise, total = (own[EVENTS] + outcomes / 2) / (arena[at + _COUNT] + 0.5), 0.0
    start, end = lists.span(past, slot)
    for entry in range(start, end, _ENTRY):
        for g, share in enumerate(SHARES):
            ratio = 1 - share + (share * surprise if entry == at else 0.0)
            arena[entry + _RIVALS + g] = (arena[entry + _RIVALS + g] + 1) * ratio
            total += arena[entry + _RIVALS + g]
    arena[at + _COUNT] += 1
    own[EVENTS] += 1
    return total / (outcomes * len(SHARES))


@lean_kernel
def fill_changes(
    past: Lists,
    state: Floats,
    threshold: float,
    slots: Int32s,
    seq: Int64s,
    labels: Floats,
    offsets: Int64s,
    times: Int64s,
    before: bool,
    log_statistics: Floats,
    first_row: int,
) -> int:
    """A label of 0 only reads the statistic. Return the row at which the arena ran out."""
    for row in range(first_row, len(slots)):
        slot, label, time = slots[row], labels[row], times[row] if len(times) else NO_TIME
        own = state[slot]
        if not lists.make_room(past, slot, _ENTRY):
            return row
        if seq[row] == (label != 0):  # the key has no earlier event, or has started afresh
            own[:], past[0][slot, LENGTH] = 0, 0
        from_snapshot = label != 0 or ties.sees_snapshot(own, time)
        too_late = before and ties.lateness(own, time) == ties.TOO_LATE
        if label:
            if time == NO_TIME or ties.renews_snapshot(own, time):
                own[STATISTIC_BEFORE] = own[STATISTIC]
            statistic = _observe(past, slot, own, label, offsets[row + 1] - offsets[row])
            own[UNTIL_STEADY] = max(own[UNTIL_STEADY] - 1, 0)
            if statistic >= threshold or not own[UNTIL_STEADY]:
                own[STATISTIC] = statistic
            if statistic >= threshold:
                own[EVENTS], own[UNTIL_STEADY], past[0][slot, LENGTH] = 0, STEADY_EVENTS, 0
        shown = own[STATISTIC_BEFORE if before and from_snapshot else STATISTIC]
        log_statistics[row] = math.nan if too_late else math.log(max(shown, 1.0))
    return len(slots)
