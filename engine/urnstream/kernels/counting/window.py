"""Exact counts over a key's latest events.

The events wait in the key's queue, in order of stamp: their seq, or their time. A count is kept
with its rounding error, so that taking a large weight out again leaves the small ones intact.
"""

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.counting.layout import (
    QUEUE_TOP,
    QUEUE_WANTED,
    copy,
    distance,
    set_time,
    time_at,
)
from urnstream.kernels.runtime.jit import inlined

BASE, FIRST, LENGTH, CAPACITY, KEY_FIELDS = range(5)
ERROR, ENTRIES, OUTCOME_FIELDS = range(3)
STAMP, OUTCOME, WEIGHT, ENTRY = range(4)


@inlined
def _change(counts: Floats, memory: Floats, outcome: int, weight: float, entries: int) -> None:
    at = KEY_FIELDS + outcome * OUTCOME_FIELDS
    total = counts[outcome] + weight
    part = total - counts[outcome]
    error = memory[at + ERROR] + ((counts[outcome] - (total - part)) + (weight - part))
    memory[at + ENTRIES] += entries
    if memory[at + ENTRIES] == 0:
        total = error = 0.0
    counts[outcome] = max(total + error, 0.0)
    memory[at + ERROR] = error - (counts[outcome] - total)


@inlined
def make_room(memory: Floats, queues: Floats, counters: Int64s, entries: int) -> bool:
    """See that the queue can take more entries. False if the arena must grow first."""
    base, length, capacity = int(memory[BASE]), int(memory[LENGTH]), int(memory[CAPACITY])
    if memory[FIRST] + length + entries <= capacity:
        return True
    first = base + int(memory[FIRST]) * ENTRY
    if 3 * (length + entries) > 2 * capacity:
        base, capacity = counters[QUEUE_TOP], 2 * (length + entries)
        if base + capacity * ENTRY > len(queues):
            counters[QUEUE_WANTED] = base + capacity * ENTRY
            return False
        counters[QUEUE_TOP] += capacity * ENTRY
    copy(queues, first, queues, base, length * ENTRY)
    memory[BASE], memory[FIRST], memory[CAPACITY] = base, 0, capacity
    return True


@inlined
def push(
    counts: Floats, memory: Floats, queues: Floats, stamp: int, outcome: int, weight: float
) -> None:
    first = int(memory[BASE] + memory[FIRST] * ENTRY)
    at = first + int(memory[LENGTH]) * ENTRY
    while at > first and time_at(queues, at - ENTRY + STAMP) > stamp:
        copy(queues, at - ENTRY, queues, at, ENTRY)
        at -= ENTRY
    set_time(queues, at + STAMP, stamp)
    queues[at + OUTCOME], queues[at + WEIGHT] = outcome, weight
    memory[LENGTH] += 1
    _change(counts, memory, outcome, weight, 1)


@inlined
def evict(counts: Floats, memory: Floats, queues: Floats, now: int, span: float) -> None:
    """Keep the stamps in (now − span, now]. The queues are only read."""
    while memory[LENGTH]:
        at = int(memory[BASE] + memory[FIRST] * ENTRY)
        if distance(time_at(queues, at + STAMP), now) < span:
            return
        _change(counts, memory, int(queues[at + OUTCOME]), -queues[at + WEIGHT], -1)
        memory[FIRST] += 1
        memory[LENGTH] -= 1
