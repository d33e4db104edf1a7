"""Keeping a forecast from seeing events that share its timestamp, or come after it.

Whatever learns from events keeps a snapshot from before the latest timestamp, and shows that to
the timestamp's events. A late event is shown it too, and does not renew it, so ties stay hidden
when other times come between them. There is only one snapshot, so an event can be too late for
it: no later than an event that it holds.

The latest timestamp may be a wrong date, which must not hide all that follows. So it is given up
once PATIENCE late events have carried on beneath it, as those of a shuffled or reversed log never
do. If that gives up more than one event, we cannot tell wrong dates from a log that went back.
"""

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.counting.layout import set_time, time_at
from urnstream.kernels.runtime.jit import inlined

# Events up to EARLIER are too late. It starts as the latest time within the snapshot, and follows
# 1 ns behind the late events, which is how they are seen to carry on.
RUN, LATEST, EARLIER, FIELDS = range(4)
PATIENCE = 32

# RUN is 0 until there is a snapshot. Then it is a sum of flags, and of votes against LATEST.
_STARTED = 1
_SHARED = 2  # several events have the latest timestamp
_UNKNOWN = 4  # EARLIER no longer says what the snapshot holds
_FLAGS = 7
_DOUBT = 8  # what a late event that does not carry on takes from the votes
_VOTE = PATIENCE * _DOUBT

# What a forecast's lateness may include. The last is for keys that learn from each other.
TOO_LATE, WENT_BACK, UNPOOLED = 1, 2, 4


@inlined
def begin(ties: Floats, latest: int) -> None:
    """For a snapshot of a whole history, which reaches this time."""
    ties[RUN] = _STARTED | _UNKNOWN
    set_time(ties, LATEST, latest)
    set_time(ties, EARLIER, latest - 1)


@inlined
def sees_snapshot(ties: Floats, time: int) -> bool:
    if not ties[RUN] or time == NO_TIME or time > time_at(ties, LATEST):
        return False
    overruled = ties[RUN] >= PATIENCE * _VOTE
    return not (overruled and time_at(ties, EARLIER) + 1 < time < time_at(ties, LATEST))


@inlined
def lateness(ties: Floats, time: int) -> int:
    """TOO_LATE, WENT_BACK or 0, for a forecast at `time`. Call it before `renews_snapshot`."""
    flags = int(ties[RUN]) & _FLAGS
    if sees_snapshot(ties, time):
        return TOO_LATE if flags & _UNKNOWN or time <= time_at(ties, EARLIER) else 0
    return WENT_BACK if flags > _STARTED and NO_TIME < time < time_at(ties, LATEST) else 0


@inlined
def renews_snapshot(ties: Floats, time: int) -> bool:
    """Take note of an event's time, and say whether the caller must take a new snapshot."""
    run, latest, earlier = int(ties[RUN]), time_at(ties, LATEST), time_at(ties, EARLIER)
    if not sees_snapshot(ties, time):
        set_time(ties, EARLIER, NO_TIME if not run else latest if time > latest else earlier + 1)
        set_time(ties, LATEST, time)
        ties[RUN] = _STARTED
        return True
    if time == latest:
        ties[RUN] = run | _SHARED
    elif time > earlier:
        ties[RUN] = run + _VOTE * (run < PATIENCE * _VOTE)
        set_time(ties, EARLIER, time - 1)
    elif run > -_VOTE:
        ties[RUN] = run - _DOUBT
    else:  # EARLIER may be a wrong date too, so see whether events carry on from this one
        ties[RUN] = _STARTED | _UNKNOWN
        set_time(ties, EARLIER, time - 1)
    return False
