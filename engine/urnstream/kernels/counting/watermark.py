"""How far in time the whole stream has got: the earliest clock of its unfinished partitions.

A partition's clock follows its events, but leaps further than TOLERANCE only to a time that three
events in a row have reached. It goes back once PATIENCE events in a row are behind it.

No forecast depends on the watermark. It says which keys are stale or have expired, and through
the DROP_LINE which may be taken out of memory. A key that is dropped cannot be brought back by a
late event, so that line is cautious: it stays put until there are enough keys to matter, and
then follows the lowest watermark of each stretch of new keys.

A leap that is longer than the span of expiry would expire every key at once, and wrong dates
look just like it. So expiry goes by the CONFIRMED watermark, which follows such a leap only once
PATIENCE events in a row have made it too, and the stream has then run on for a whole span or has
leapt again in the same way.
"""

from collections.abc import Sequence

import numpy as np

from urnstream.base.arrays import NO_TIME, Int64s
from urnstream.kernels.counting.layout import exceeds
from urnstream.kernels.counting.ties import PATIENCE
from urnstream.kernels.runtime.jit import inlined

WATERMARK, DROP_LINE, LOWEST, NEW_KEYS, STRAYS, TOLERANCE, PARTITIONED = range(7)
# LEAPT_TO is where a leap in doubt ended. LEAPERS counts the events that bear out the next leap.
# RETURNS counts the times that a clock went far back from times that were real.
CONFIRMED, LEAPERS, LEAPT_TO, RETURNS, FIELDS = range(7, 12)
# Then, for each partition: its clock, its last two times, how many events in a row were behind
# the clock, where it last leapt to, how many events have been near it since, and whether it holds
# the watermark.
NOW, LAST, SECOND_LAST, BEHIND, LANDED, NEAR, HOLDS, PARTITION_FIELDS = range(8)

KEYS_BEFORE_DROPPING = 4096
_KEYS_PER_STRETCH = 32
_LEAPERS = 3  # the events that it takes to move a clock far


def fresh(time: int = NO_TIME) -> Int64s:
    """The fields of a stream with one partition, which stands at `time`."""
    stream = np.zeros(FIELDS + PARTITION_FIELDS, np.int64)
    stream[[DROP_LINE, LOWEST, LEAPT_TO]] = NO_TIME
    stream[CONFIRMED] = np.iinfo(np.int64).max  # so that it holds nothing back
    stream[[WATERMARK, *(FIELDS + field for field in (NOW, LAST, SECOND_LAST, LANDED))]] = time
    return stream


def restored(saved: Sequence[int], time: int) -> Int64s:
    """From a checkpoint, which may have only the watermark's time."""
    whole = len(saved) > FIELDS and (len(saved) - FIELDS) % PARTITION_FIELDS == 0
    return np.array(saved, np.int64) if whole else fresh(time)


def with_partitions(stream: Int64s, count: int) -> Int64s:
    missing = count - (len(stream) - FIELDS) // PARTITION_FIELDS
    return np.concatenate([stream, np.tile(fresh()[FIELDS:], max(missing, 0))])


def wait_for(stream: Int64s, partitions: Sequence[int]) -> None:
    """Say which partitions have events to come. None means that there is only one."""
    stream[PARTITIONED] = len(partitions) > 0
    if len(partitions):
        clocks = stream[FIELDS:].reshape(-1, PARTITION_FIELDS)
        clocks[:, HOLDS] = 0
        clocks[partitions, HOLDS] = 1
        stream[WATERMARK] = clocks[partitions, NOW].min()


def strays(stream: Int64s) -> int:
    """The dates that lay far ahead of those on both sides, or on one side if none followed."""
    count = int(stream[STRAYS])
    for clock in stream[FIELDS:].reshape(-1, PARTITION_FIELDS).tolist():
        last, second_last = clock[LAST] > clock[NOW], clock[SECOND_LAST] > clock[NOW]
        # A clock that leaps at every event is always two behind.
        count += last + second_last if last and clock[NEAR] != _LEAPERS else 0
    return count


@inlined
def advance(stream: Int64s, partition: int, time: int) -> None:
    at, tolerance = FIELDS + partition * PARTITION_FIELDS, float(stream[TOLERANCE])
    was, last, second_last = stream[at + NOW], stream[at + LAST], stream[at + SECOND_LAST]
    now = max(was, min(time, last, second_last))
    if not exceeds(now, time, tolerance):
        now = max(now, time)
    if exceeds(max(now, time), last, tolerance):
        stream[STRAYS] += 1 + exceeds(max(now, time), second_last, tolerance)
    if was == NO_TIME:
        stream[at + LANDED] = now
    if exceeds(was, now, tolerance):
        stream[at + LANDED], stream[at + NEAR] = now, _LEAPERS
    elif not (exceeds(time, now, tolerance) or exceeds(now, time, tolerance)):
        stream[at + NEAR] += 1
    stream[at + BEHIND] = stream[at + BEHIND] + 1 if time < now else 0
    if stream[at + BEHIND] == PATIENCE:
        if exceeds(time, now, tolerance):
            # Times that took no leap or ran on for a span were real, as in a log sorted by key.
            landed = stream[at + LANDED]
            real = landed == NO_TIME or exceeds(min(landed, now), max(landed, now), tolerance)
            stream[STRAYS] += 0 if real else stream[at + NEAR]
            stream[RETURNS] += real
            stream[at + LANDED], stream[at + NEAR] = NO_TIME, PATIENCE
        now, stream[at + BEHIND] = max(time, last, second_last), 0
    stream[at + NOW], stream[at + LAST], stream[at + SECOND_LAST] = now, time, last
    if not stream[PARTITIONED]:
        stream[WATERMARK] = now
    elif min(was, now) <= stream[WATERMARK]:
        for other in range(FIELDS, len(stream), PARTITION_FIELDS):
            now = min(now, stream[other + NOW]) if stream[other + HOLDS] else now
        stream[WATERMARK] = now
    stream[LOWEST] = min(stream[LOWEST], stream[WATERMARK])


@inlined
def confirm(stream: Int64s, time: int, span: float) -> None:
    """Follow the watermark after an event at `time`, where keys expire after `span`."""
    now, leapt_to = stream[WATERMARK], stream[LEAPT_TO]
    start = stream[CONFIRMED] if leapt_to == NO_TIME else leapt_to
    has_run_on = exceeds(leapt_to, now, span) and not exceeds(leapt_to, now, 2 * span)
    if not exceeds(stream[CONFIRMED], now, span):
        stream[CONFIRMED], stream[LEAPT_TO], stream[LEAPERS] = now, NO_TIME, 0
    elif exceeds(time, now, span) or not exceeds(start, now, span):
        stream[LEAPT_TO], stream[LEAPERS] = min(leapt_to, now), 0
    elif has_run_on:
        stream[CONFIRMED], stream[LEAPT_TO], stream[LEAPERS] = now, NO_TIME, 0
    elif stream[LEAPERS] + 1 < PATIENCE:
        stream[LEAPERS] += 1
    else:
        stream[CONFIRMED], stream[LEAPT_TO], stream[LEAPERS] = start, now, 0


@inlined
def note_new_key(stream: Int64s) -> None:
    """The line moves by the count of keys, so rows do not depend on when memory is freed."""
    stream[NEW_KEYS] += 1
    if stream[NEW_KEYS] % _KEYS_PER_STRETCH == 0:
        if stream[NEW_KEYS] > KEYS_BEFORE_DROPPING:
            stream[DROP_LINE] = max(stream[DROP_LINE], stream[LOWEST])
        stream[LOWEST] = min(stream[WATERMARK], stream[CONFIRMED])


@inlined
def expiry_time(stream: Int64s) -> int:
    """Keys that are idle at this time have expired, though they may still be in memory."""
    return int(max(min(stream[WATERMARK], stream[CONFIRMED]), stream[DROP_LINE]))
