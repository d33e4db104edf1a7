"""Keeping events that share a timestamp from seeing each other.

Whatever learns from events keeps a snapshot from before the latest timestamp, and shows that to
the timestamp's events. A late event is shown it too, and does not renew it, so ties stay hidden
when other times come between them. After PATIENCE late events in a row the latest timestamp is
taken for a stray, and is given up.
"""

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.counting.layout import set_time, time_at
from urnstream.kernels.runtime.jit import inlined

# RUN is 0 until there is a snapshot, and then 1 more than the late events in a row.
RUN, LATEST, PREVIOUS, FIELDS = range(4)
PATIENCE = 32


@inlined
def sees_snapshot(ties: Floats, time: int) -> bool:
    if not ties[RUN] or time == NO_TIME or time > time_at(ties, LATEST):
        return False
    patient = ties[RUN] <= PATIENCE
    return bool(patient or time == time_at(ties, LATEST) or time == time_at(ties, PREVIOUS))


@inlined
def renews_snapshot(ties: Floats, time: int) -> bool:
    """Take note of an event's time, and say whether the caller must take a new snapshot."""
    renews = not sees_snapshot(ties, time)
    if renews:
        set_time(ties, LATEST, time)
    ties[RUN] = 1 if time == time_at(ties, LATEST) else ties[RUN] + 1
    set_time(ties, PREVIOUS, time)
    return renews
