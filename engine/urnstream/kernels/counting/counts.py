"""A record's counts: they age, they take an event, they start afresh.

Each function takes the record, its `layout`, and the number of outcomes `k` that it has room for.
`queues` is None unless the model has a window, and numba then compiles that branch away.

Beside the counts stands the size of their typical event. For weights w of which the shares d are
still remembered, MEAN is Σdw²/Σdw and FADED is 1 − Σd²w²/Σdw². The counts over MEAN·(1 − FADED) are
Kish's effective numbers of draws. Both are 0 for as long as every weight has been 1.
"""

import math
from typing import Any

from urnstream.base.arrays import NO_TIME, Floats, Int64s
from urnstream.kernels.counting import window
from urnstream.kernels.counting.layout import (
    CLOCK,
    HALVINGS_PER_NANOSECOND,
    KEPT_PER_EVENT,
    SEQ,
    WINDOW_EVENTS,
    WINDOW_NANOSECONDS,
    clear,
    clock_of,
    distance,
    extent,
    set_time,
)
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part

MEAN, FADED, SIZE_FIELDS = range(3)

_NEGLIGIBLE = 1e-200  # flushed to zero before it becomes subnormal, and slow
_SMALLEST_SIZE = 1e-280  # so that a count over a size is finite


@inlined
def _shrink(record: Floats, layout: Any, k: int, kept: float) -> None:
    counts, size = part(record, *extent(layout.counts, k)), part(record, *extent(layout.size, k))
    for i in range(k):
        count = counts[i] * kept
        counts[i] = count if count > _NEGLIGIBLE else 0.0
    if size[MEAN]:
        size[FADED] = 1 - (1 - size[FADED]) * kept


@inlined
def _evict(
    record: Floats, layout: Any, k: int, queues: Floats, now: int, span: float, of_copy: bool
) -> None:
    counts, size = part(record, *extent(layout.counts, k)), part(record, *extent(layout.size, k))
    window.evict(counts, size, part(record, *extent(layout.window, k)), queues, now, span, of_copy)


@inlined
def age(
    record: Floats,
    layout: Any,
    k: int,
    parameters: Floats,
    queues: Floats | None,
    time: int,
    of_copy: bool,
) -> float:
    """Move the clock up to `time`, and return the share 2^(−age/h) left of an event from then."""
    clock = clock_of(record)
    set_time(record, CLOCK, max(clock, time))
    if time == clock or min(clock, time) == NO_TIME:
        return 1.0
    if queues is not None and parameters[WINDOW_NANOSECONDS]:
        if time < clock:
            return 1.0 if distance(time, clock) < parameters[WINDOW_NANOSECONDS] else 0.0
        _evict(record, layout, k, queues, time, parameters[WINDOW_NANOSECONDS], of_copy)
    if parameters[HALVINGS_PER_NANOSECOND] == 0:
        return 1.0
    halvings = distance(min(clock, time), max(clock, time)) * parameters[HALVINGS_PER_NANOSECOND]
    if time < clock:
        return math.exp2(-halvings)
    _shrink(record, layout, k, math.exp2(-halvings))
    return 1.0


@inlined
def deposit(
    record: Floats,
    layout: Any,
    k: int,
    parameters: Floats,
    queues: Floats | None,
    counters: Int64s,
    event: Any,
    share: float,
) -> None:
    """Add a share of an event: its weight to its outcome or, if that is −1, its row of counts."""
    counts, size = part(record, *extent(layout.counts, k)), part(record, *extent(layout.size, k))
    if event.weight != 1 or size[MEAN]:
        n = added = 0.0
        for i in range(k):
            n += counts[i]
        for i in range(len(event.counts) if event.outcome < 0 else 1):
            added += share * event.weight * (event.counts[i] if event.outcome < 0 else 1.0)
        if added:
            old, new = (size[MEAN] or 1.0) * (n / (n + added)), event.weight * (added / (n + added))
            size[MEAN] = max(old + new, _SMALLEST_SIZE)
            size[FADED] = (old * size[FADED] + new * (1 - share)) / size[MEAN]
    for i in range(len(event.counts)):
        draws = (i == event.outcome) if event.outcome >= 0 else event.counts[i]
        amount = share * event.weight * draws
        if queues is None:
            counts[i] += amount
        elif amount:
            stamp = int(record[SEQ]) if parameters[WINDOW_EVENTS] else event.time
            own = part(record, *extent(layout.window, k))
            window.push(counts, own, queues, counters, stamp, i, amount)


@inlined
def tally(
    record: Floats,
    layout: Any,
    k: int,
    parameters: Floats,
    queues: Floats | None,
    counters: Int64s,
    event: Any,
    share: float,
) -> None:
    """`deposit` the key's next event, and forget as much as one event takes."""
    if parameters[KEPT_PER_EVENT] != 1:
        _shrink(record, layout, k, parameters[KEPT_PER_EVENT])
    record[SEQ] += 1
    deposit(record, layout, k, parameters, queues, counters, event, share)
    if queues is not None and parameters[WINDOW_EVENTS]:
        _evict(record, layout, k, queues, int(record[SEQ]), parameters[WINDOW_EVENTS], False)


@inlined
def wipe(record: Floats, layout: Any, k: int, queues: Floats | None) -> None:
    """Forget every event. The key keeps its outcomes, and its queue's stretch of the arena."""
    own = part(record, *extent(layout.window, k))
    base, capacity = (0.0, 0.0) if queues is None else (own[window.BASE], own[window.CAPACITY])
    clear(part(record, *extent(layout.history, k)))
    if queues is not None:
        window.empty(own, base, capacity)
