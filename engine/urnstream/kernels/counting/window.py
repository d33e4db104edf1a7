"""Exact counts over a key's latest events.

The events wait in the key's queue, in order of stamp: their seq, or their time. A very late event
would have to shift all the others, so it turns the queue into a binary heap until that empties.
A count is kept with its rounding error, so that taking a large weight out again leaves the small
ones intact.
"""

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.counting.layout import (
    QUEUE_TOP,
    clear,
    copy,
    distance,
    set_time,
    time_at,
)
from urnstream.kernels.runtime.jit import inlined

# The queue has CAPACITY entries from BASE in the arena, of which LENGTH from FIRST are in use.
# PEAK is the highest sum of squared weights since that sum was last added up afresh.
BASE, FIRST, LENGTH, CAPACITY, HEAP, PEAK, KEY_FIELDS = range(7)
ERROR, ENTRIES, OUTCOME_FIELDS = range(3)
STAMP, OUTCOME, WEIGHT, ENTRY = range(4)

_LONGEST_SHIFT = 32
_CANCELLED = 1e-6  # a sum that has fallen this far below its peak has lost too many digits


@inlined
def _at(window: Floats, entry: int) -> int:
    return int(window[BASE] + window[FIRST] * ENTRY) + entry * ENTRY


@inlined
def _stamp(window: Floats, queues: Floats, entry: int) -> int:
    return time_at(queues, _at(window, entry) + STAMP)


@inlined
def _change(counts: Floats, window: Floats, outcome: int, weight: float, entries: int) -> None:
    """Add to a count by Knuth's two-sum. An outcome with no entries left has exactly 0."""
    at = KEY_FIELDS + outcome * OUTCOME_FIELDS
    total = counts[outcome] + weight
    part = total - counts[outcome]
    error = window[at + ERROR] + ((counts[outcome] - (total - part)) + (weight - part))
    window[at + ENTRIES] += entries
    if window[at + ENTRIES] == 0:
        total = error = 0.0
    counts[outcome] = max(total + error, 0.0)
    window[at + ERROR] = error - (counts[outcome] - total)


@inlined
def most_growth(window: Floats, entries: int) -> int:
    """How much of the arena `push` may take for so many more entries."""
    if window[FIRST] + window[LENGTH] + entries <= window[CAPACITY]:
        return 0
    return 6 * ENTRY * (int(window[LENGTH]) + entries)


@inlined
def empty(window: Floats, base: float, capacity: float) -> None:
    clear(window)
    window[BASE], window[CAPACITY] = base, capacity


@inlined
def _make_room(window: Floats, queues: Floats, counters: Int64s) -> None:
    """Move the queue back to its base or, if over two thirds full, to a longer stretch."""
    base, length, capacity = int(window[BASE]), int(window[LENGTH]), int(window[CAPACITY])
    if 3 * (length + 1) > 2 * capacity:
        base, capacity = counters[QUEUE_TOP], 2 * (length + 1)
        counters[QUEUE_TOP] += capacity * ENTRY
    copy(queues, _at(window, 0), queues, base, length * ENTRY)
    window[BASE], window[FIRST], window[CAPACITY] = base, 0, capacity


@inlined
def push(
    counts: Floats,
    window: Floats,
    queues: Floats,
    counters: Int64s,
    stamp: int,
    outcome: int,
    weight: float,
) -> None:
    entry = int(window[LENGTH])
    if window[FIRST] + entry == window[CAPACITY]:
        _make_room(window, queues, counters)
    if entry > _LONGEST_SHIFT and _stamp(window, queues, entry - _LONGEST_SHIFT) > stamp:
        window[HEAP] = 1  # a sorted array is a heap already
    while entry:
        above = (entry - 1) // 2 if window[HEAP] else entry - 1
        if _stamp(window, queues, above) <= stamp:
            break
        copy(queues, _at(window, above), queues, _at(window, entry), ENTRY)
        entry = above
    at = _at(window, entry)
    set_time(queues, at + STAMP, stamp)
    queues[at + OUTCOME], queues[at + WEIGHT] = outcome, weight
    window[LENGTH] += 1
    _change(counts, window, outcome, weight, 1)


@inlined
def _pop(window: Floats, queues: Floats) -> None:
    window[LENGTH] -= 1
    if not window[HEAP]:
        window[FIRST] += 1
        return
    last, entry = int(window[LENGTH]), 0
    while 2 * entry + 1 < last:
        left, right = 2 * entry + 1, 2 * entry + 2
        below = right if _stamp(window, queues, right) < _stamp(window, queues, left) else left
        if _stamp(window, queues, below) >= _stamp(window, queues, last):
            break
        copy(queues, _at(window, below), queues, _at(window, entry), ENTRY)
        entry = below
    copy(queues, _at(window, last), queues, _at(window, entry), ENTRY)
    window[HEAP] = last > 0


@inlined
def evict(
    counts: Floats,
    event_size: Floats,
    window: Floats,
    queues: Floats,
    now: int,
    span: float,
    of_copy: bool,
) -> None:
    """Keep the stamps in (now − span, now]. For a copy of a record, the queues are only read.

    `event_size[0]` is Σw²/Σw, or 0 while every weight is 1.
    """
    scans, entry, left, squares = of_copy and window[HEAP] != 0, 0, 0.0, 0.0
    if event_size[0]:
        for count in counts:
            squares += event_size[0] * count
        window[PEAK] = max(window[PEAK], squares)
    evicted = False
    while entry < window[LENGTH]:
        at = _at(window, entry)
        if distance(time_at(queues, at + STAMP), now) >= span:
            _change(counts, window, int(queues[at + OUTCOME]), -queues[at + WEIGHT], -1)
            squares, evicted = squares - queues[at + WEIGHT] ** 2, True
        elif not scans:
            break
        if scans:
            entry += 1
        else:
            _pop(window, queues)
    if not (evicted and event_size[0]):
        return
    if squares <= _CANCELLED * window[PEAK]:
        squares = 0.0
        for entry in range(int(window[LENGTH])):
            if distance(_stamp(window, queues, entry), now) < span:
                squares += queues[_at(window, entry) + WEIGHT] ** 2
        window[PEAK] = squares
    for count in counts:
        left += count
    event_size[0] = squares / left if left else 0.0


@inlined
def renumber(window: Floats, queues: Floats, outcome: int, new: int) -> None:
    for entry in range(int(window[LENGTH])):
        if queues[_at(window, entry) + OUTCOME] == outcome:
            queues[_at(window, entry) + OUTCOME] = new
