"""Keeping events that share a timestamp from seeing each other.

Whatever learns from events keeps a snapshot from before the latest timestamp, and shows that to
the timestamp's events. A late event is shown it too, and does not renew it, so ties stay hidden
when other times come between them. After PATIENCE late events in a row the latest timestamp is
taken for a stray, and is given up.

There is only one snapshot, so an event can be too late for it: as old as one that it holds.
"""

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.counting.layout import set_time, time_at
from urnstream.kernels.runtime.jit import inlined

# RUN is 0 until there is a snapshot, and then 1 more than the late events in a row.
# EARLIER is the latest time within the snapshot, or LATEST where that is not known. Once patience
# has run out it is the last event's time, so that the snapshot is not renewed between two ties.
RUN, LATEST, EARLIER, FIELDS = range(4)
PATIENCE = 32


@inlined
def sees_snapshot(ties: Floats, time: int) -> bool:
    if not ties[RUN] or time == NO_TIME or time > time_at(ties, LATEST):
        return False
    patient = ties[RUN] <= PATIENCE
    return bool(patient or time == time_at(ties, LATEST) or time == time_at(ties, EARLIER))


@inlined
def is_too_late(ties: Floats, time: int) -> bool:
    """Whether the snapshot holds an event at `time` or after it. Call `renews_snapshot` first."""
    earlier = time_at(ties, EARLIER)
    return bool(time <= earlier and earlier != time_at(ties, LATEST))


@inlined
def renews_snapshot(ties: Floats, time: int) -> bool:
    """Take note of an event's time, and say whether the caller must take a new snapshot."""
    renews, latest = not sees_snapshot(ties, time), time_at(ties, LATEST)
    if renews:
        if not ties[RUN] or time > latest:
            set_time(ties, EARLIER, latest if ties[RUN] else time)
        set_time(ties, LATEST, time)
    ties[RUN] = 1 if renews or time == latest else ties[RUN] + 1
    if ties[RUN] > PATIENCE:
        set_time(ties, EARLIER, time)
    return renews
