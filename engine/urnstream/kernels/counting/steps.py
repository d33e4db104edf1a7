"""What happens to one record: it ages, it takes an event, it gives a forecast.

A step takes the record, the number of outcomes `k` that it has room for, and the prior of those
that it has. `pool` is None unless the model is adaptive and `queues` unless it has a window, and
numba then compiles their branches away. `scratch` holds p, the counts and the prior of a forecast.
"""

import math

from urnstream.base.arrays import NO_TIME, Floats, Int64s
from urnstream.kernels.counting import adaptive, dispersion, window
from urnstream.kernels.counting.layout import (
    CLOCK,
    COUNTS,
    HALVINGS_PER_NANOSECOND,
    HORIZON,
    IDLE_NANOSECONDS,
    KEPT_PER_EVENT,
    MEASURED,
    SEEN,
    SEQ,
    WINDOW_EVENTS,
    WINDOW_NANOSECONDS,
    clock_of,
    copy,
    distance,
    set_time,
    time_at,
)
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part

_NEGLIGIBLE = 1e-200  # flushed to zero before it becomes subnormal, and slow
_DRAWS_PER_ROW = 256


@inlined
def _memory_at(k: int) -> int:
    return COUNTS + k + dispersion.KEY_FIELDS + dispersion.OUTCOME_FIELDS * k


@inlined
def _seconds(time: int) -> float:
    return math.nan if time == NO_TIME else time / 1e9


@inlined
def shrink(record: Floats, k: int, kept: float) -> None:
    for i in range(COUNTS, COUNTS + k):
        count = record[i] * kept
        record[i] = count if count > _NEGLIGIBLE else 0.0


@inlined
def is_idle(record: Floats, parameters: Floats, stream_clock: int) -> bool:
    span = parameters[IDLE_NANOSECONDS]
    return bool(span and record[SEQ] and distance(time_at(record, SEEN), stream_clock) > span)


@inlined
def age(record: Floats, k: int, parameters: Floats, queues: Floats | None, time: int) -> float:
    """Move the clock up to `time`, and return the weight 2^(−age/h) of an event from then."""
    clock = clock_of(record)
    set_time(record, CLOCK, max(clock, time))
    if time == clock or min(clock, time) == NO_TIME:
        return 1.0
    if queues is not None and parameters[WINDOW_NANOSECONDS]:
        if time < clock:
            return 1.0 if distance(time, clock) < parameters[WINDOW_NANOSECONDS] else 0.0
        memory = part(record, _memory_at(k), len(record) - _memory_at(k))
        window.evict(part(record, COUNTS, k), memory, queues, time, parameters[WINDOW_NANOSECONDS])
    if parameters[HALVINGS_PER_NANOSECOND] == 0:
        return 1.0
    kept = math.exp2(
        -distance(min(clock, time), max(clock, time)) * parameters[HALVINGS_PER_NANOSECOND]
    )
    if time < clock:
        return kept
    shrink(record, k, kept)
    return 1.0


@inlined
def hold(record: Floats, held: Floats, time: int) -> None:
    """Keep the record as it stood before the first of the key's latest events that share `time`."""
    if clock_of(held) != time:
        copy(record, 0, held, 0, len(record))
        held[SEQ] = 1
        set_time(held, CLOCK, time)


@inlined
def fill_alpha(
    record: Floats, k: int, prior: Floats, pool: Floats | None, time: int, scratch: Floats
) -> None:
    """Put the two parts of α in the scratch. A withdrawn outcome has neither."""
    size = len(prior)
    if pool is not None:
        counts, learned = scratch[size : 2 * size], scratch[2 * size : 3 * size]
        memory, rest = part(record, _memory_at(k), len(record) - _memory_at(k)), scratch[3 * size :]
        adaptive.blend(pool, memory, prior, _seconds(time), counts, learned, rest)
    else:
        for i in range(size):
            scratch[size + i] = record[COUNTS + i] if prior[i] else 0.0
            scratch[2 * size + i] = prior[i]


@inlined
def _sums(size: int, scratch: Floats) -> tuple[float, float]:
    """The sum of the counts in the scratch, and α₀."""
    n = total = 0.0
    for i in range(size):
        n += scratch[size + i]
        total += scratch[size + i] + scratch[2 * size + i]
    return n, total


@inlined
def _draw(left: Floats, seed: int) -> int:
    """Take one of the counts that are left, at random."""
    chance = 0.0
    for i in range(len(left)):
        chance += left[i]
    chance *= (seed >> 11 & (1 << 53) - 1) / (1 << 53)
    outcome = len(left) - 1
    for i in range(len(left)):
        if 0 <= chance < left[i]:
            outcome, chance, left[i] = i, -1.0, max(left[i] - 1, 0.0)
        chance -= left[i]
    return outcome


@inlined
def _observe_row(
    record: Floats, k: int, parameters: Floats, total: float, counts: Floats, scratch: Floats
) -> None:
    """Show a row's counts to the test one at a time, shuffled, as independent draws would come."""
    size, events, seed = len(counts), 0.0, int(record[SEQ])
    for i in range(size):
        scratch[size + i] = counts[i]
        events += counts[i]
        seed = seed * 0x2545F4914F6CDD1D + time_at(counts, i) >> 7
    for _ in range(int(min(events, _DRAWS_PER_ROW))):
        seed = seed * 6364136223846793005 + 1442695040888963407
        outcome = _draw(part(scratch, size, size), seed)
        dispersion.observe(
            part(record, COUNTS + k, _memory_at(k) - COUNTS - k),
            part(scratch, 0, size),
            total,
            outcome,
            1.0,
            parameters[HORIZON],
        )


@inlined
def add(
    record: Floats,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Floats | None,
    queues: Floats | None,
    outcome: int,
    weight: float,
    row: Floats,
    time: int,
    scratch: Floats,
) -> None:
    """Count one event: `weight` for the outcome or, if that is −1, times each count in `row`."""
    size, memory = len(prior), part(record, _memory_at(k), len(record) - _memory_at(k))
    if pool is not None:
        counts, learned = scratch[size : 2 * size], scratch[2 * size : 3 * size]
        seconds, rest = _seconds(time), scratch[3 * size :]
        adaptive.learn(pool, memory, prior, outcome, weight, seconds, counts, learned, rest)
    else:
        fill_alpha(record, k, prior, None, time, scratch)
    if parameters[MEASURED]:
        _, total = _sums(size, scratch)
        for i in range(size):  # one division for all, since this p is never shown
            scratch[i] = (scratch[size + i] + scratch[2 * size + i]) * (1 / total)
        if outcome >= 0:
            evidence = part(record, COUNTS + k, _memory_at(k) - COUNTS - k)
            dispersion.observe(
                evidence, part(scratch, 0, size), total, outcome, weight, parameters[HORIZON]
            )
        elif weight:
            _observe_row(record, k, parameters, total, row, scratch)
    if parameters[KEPT_PER_EVENT] != 1:
        shrink(record, k, parameters[KEPT_PER_EVENT])
    record[SEQ] += 1
    for i in range(size):
        amount = weight * ((i == outcome) if outcome >= 0 else row[i])
        if queues is None:
            record[COUNTS + i] += amount
        elif amount:
            stamp = int(record[SEQ]) if parameters[WINDOW_EVENTS] else time
            window.push(part(record, COUNTS, k), memory, queues, stamp, i, amount)
    if queues is not None and parameters[WINDOW_EVENTS]:
        window.evict(
            part(record, COUNTS, k), memory, queues, int(record[SEQ]), parameters[WINDOW_EVENTS]
        )


@inlined
def forecast(
    record: Floats,
    k: int,
    size: int,
    parameters: Floats,
    horizon: float,
    scratch: Floats,
    p: Floats,
    a: Floats,
    b: Floats,
    first: int,
    stride: int,
) -> tuple[float, float]:
    """From the α in the scratch, fill p and, unless they are empty, each outcome's Beta(a, b).

    Outcome i goes to cell `first + i * stride`, which serves both layouts. With the concentration c
    that it uses, a = cp and b = c(1 − p). Return n, and the mean of (c + m)/(c + 1).
    """
    n, total = _sums(size, scratch)
    for i in range(size):
        scratch[i] = (scratch[size + i] + scratch[2 * size + i]) / total
    if len(b):
        # The other outcomes are summed on each side, since α₀ − α cancels when α dominates.
        later = 0.0
        for i in range(size - 1, -1, -1):
            b[first + i * stride] = later
            later += scratch[size + i] + scratch[2 * size + i]
    textbook = (total + horizon) / (total + 1)
    earlier = excess = outcomes = 0.0
    for i in range(size):
        cell = first + i * stride
        p[cell] = scratch[i]
        outcomes += scratch[i] > 0
        share = 1.0
        if parameters[MEASURED]:
            evidence = part(record, COUNTS + k, _memory_at(k) - COUNTS - k)
            used = dispersion.concentration(evidence, i, scratch[i], total, parameters[HORIZON])
            if used != total:
                share = used / total
                excess += (used + horizon) / (used + 1) - textbook
        if len(b):
            alpha = scratch[size + i] + scratch[2 * size + i]
            a[cell] = share * alpha
            b[cell] = share * (b[cell] + earlier)
            earlier += alpha
    return n, textbook + (excess / outcomes if excess else 0.0)


@inlined
def has_room(record: Floats, k: int, queues: Floats, counters: Int64s, entries: int) -> bool:
    return window.make_room(
        part(record, _memory_at(k), len(record) - _memory_at(k)), queues, counters, entries
    )
