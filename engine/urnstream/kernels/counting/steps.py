"""The steps of one event, which `update` and every batch share.

`pool` is None unless the model is adaptive, `queues` unless it has a window, and `location` unless
keys have outcomes of their own. numba then compiles their branches away.
"""

from typing import Any

from urnstream.base.arrays import NO_TIME, Floats, Int64s
from urnstream.kernels.counting import (
    adaptive,
    context,
    counts,
    dispersion,
    forecasting,
    leaps,
    persistence,
    ties,
    watermark,
    window,
)
from urnstream.kernels.counting.before import write_before
from urnstream.kernels.counting.event import Contexts, Pool
from urnstream.kernels.counting.layout import (
    COUNTERS,
    HEAD_FIELDS,
    HORIZON,
    IDLE_NANOSECONDS,
    LATE,
    MEASURED,
    PRIOR,
    QUEUE_TOP,
    QUEUE_WANTED,
    SEEN,
    SEQ,
    STATUS,
    UNLISTED,
    clear,
    clock_of,
    copy,
    exceeds,
    extent,
    set_time,
    time_at,
)
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part

_DRAWS_PER_ROW = 256


@inlined
def is_idle(record: Floats, parameters: Floats, now: int) -> bool:
    seen = time_at(record, SEEN)
    return bool((record[SEQ] or seen) and exceeds(seen, now, parameters[IDLE_NANOSECONDS]))


@inlined
def is_dropped(record: Floats, parameters: Floats, counters: Int64s) -> bool:
    """Whether the record may already have been taken out of memory, and so must count as gone."""
    return is_idle(record, parameters, counters[COUNTERS + watermark.DROP_LINE])


@inlined
def has_room(
    record: Floats, layout: Any, k: int, queues: Floats, counters: Int64s, entries: int
) -> bool:
    """Whether the arena of queues is sure to last through an event. If not, ask for more."""
    growth = window.most_growth(part(record, *extent(layout.window, k)), entries)
    # With a leap section, a parked event may come too, and the two queues may change places.
    if layout.leap[2]:
        fallback = part(record, *extent(layout.fallback, k))
        lengths = record[extent(layout.window, k)[0] + window.LENGTH]
        lengths += fallback[extent(layout.window, k)[0] + window.LENGTH]
        growth = 6 * window.ENTRY * (int(lengths) + 4 * k)
    if counters[QUEUE_TOP] + growth <= len(queues):
        return True
    counters[QUEUE_WANTED] = counters[QUEUE_TOP] + growth
    return False


@inlined
def _forget(record: Floats, snapshot: Floats, layout: Any, k: int, queues: Floats | None) -> None:
    counts.wipe(record, layout, k, queues)
    counts.wipe(part(record, *extent(layout.fallback, k)), layout, k, queues)
    clear(part(record, *extent(layout.leap, k)))
    snapshot[ties.RUN] = 0


@inlined
def keep_alive(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    k: int,
    parameters: Floats,
    queues: Floats | None,
    counters: Int64s,
    time: int,
) -> None:
    """A record that is not counted still shows that its key is in use."""
    if is_dropped(record, parameters, counters):
        _forget(record, snapshot, layout, k, queues)
    now = max(time, watermark.expiry_time(counters[COUNTERS:]))
    set_time(record, SEEN, max(now, time_at(record, SEEN)) if record[SEQ] else now)


@inlined
def _set_open_labels(prior: Floats, parameters: Floats, counts: Floats) -> None:
    """In open mode, a key that starts afresh or goes back keeps only the labels with counts."""
    for i in range(len(parameters) - PRIOR, len(prior)):
        prior[i] = parameters[PRIOR] if counts[i] else 0.0


@inlined
def _keep_time(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    queues: Floats | None,
    counters: Int64s,
    location: Int64s | None,
    event: Any,
    timed: bool | None,
) -> None:
    """Move the watermark, and start the key afresh or take it back to before a wrong date."""
    stream = counters[COUNTERS:]
    watermark.advance(stream, event.partition, event.time)
    if timed is not None:
        if parameters[IDLE_NANOSECONDS]:
            watermark.confirm(stream, event.time, parameters[IDLE_NANOSECONDS])
        if record[SEQ] == 0:
            watermark.note_new_key(stream)
        if leaps.settle(record, layout, k, parameters, queues, counters, event) != leaps.WENT_ON:
            snapshot[ties.RUN] = 0
            if location is not None and location[STATUS] == UNLISTED:
                _set_open_labels(prior, parameters, part(record, *extent(layout.counts, k)))
    counters[LATE] += event.time < clock_of(record)
    set_time(record, SEEN, max(watermark.expiry_time(stream), clock_of(record), event.time))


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
    evidence: Floats, seed: int, horizon: float, total: float, row: Floats, scratch: Floats
) -> None:
    """Show a row's counts to the test one at a time, shuffled, as independent draws would come."""
    # The shuffle is seeded by the key's seq and the row's bits, so that a replay repeats it.
    size, events = len(row), 0.0
    for i in range(size):
        scratch[size + i] = row[i]
        events += row[i]
        seed = seed * 0x2545F4914F6CDD1D + time_at(row, i) >> 7
    for _ in range(int(min(events, _DRAWS_PER_ROW))):
        seed = seed * 6364136223846793005 + 1442695040888963407
        outcome = _draw(part(scratch, size, size), seed)
        dispersion.observe(evidence, part(scratch, 0, size), total, outcome, 1.0, horizon)


@inlined
def _adapt(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    prior: Floats,
    pool: Floats,
    contexts: Contexts | None,
    event: Any,
    scratch: Floats,
) -> None:
    """Teach the key's experts, and then the context. The α that stood is left in the scratch."""
    k, time, weight = len(prior), event.time, event.weight
    own, learned = scratch[k : 2 * k], scratch[2 * k : 3 * k]
    memory, rest = part(record, *extent(layout.memory, k)), scratch[3 * k :]
    renews, draws = (
        time != NO_TIME and not adaptive.is_tied(pool, time),
        adaptive.draws_of(pool, weight),
    )
    tied = adaptive.learns_from_snapshot(pool, pool[adaptive.TIES :], time)
    key_tied = time != NO_TIME and adaptive.learns_from_snapshot(pool, snapshot, time)
    adaptive.learn(pool, memory, prior, event.outcome, weight, time, own, learned, rest)
    if contexts is not None and weight:
        key = part(record, *extent(layout.previous, k))
        shown = part(snapshot, *extent(layout.previous, k)) if key_tied else key
        number, total = pool[adaptive.EVENTS], forecasting.sums(k, scratch)[1]
        context.learn(contexts, key, shown, event, draws, number, tied, renews, total, scratch)


@inlined
def _observe_ahead(
    record: Floats, layout: Any, k: int, outcome: int, horizon: float, scratch: Floats
) -> None:
    """Score the event against the centre of an adaptive key's count intervals."""
    total = forecasting.fill_ahead(record, layout, k, 1.0, scratch)
    ahead = part(scratch, *forecasting.room_ahead(k))
    evidence = part(record, *extent(layout.count_evidence, k))
    dispersion.observe(evidence, part(ahead, 0, k), total, outcome, 1.0, horizon)
    sums = part(record, *extent(layout.persistence, k))
    persistence.observe(sums, part(scratch, 0, k), part(ahead, 3 * k, k), outcome, horizon)


@inlined
def _learn(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Pool | None,
    event: Any,
    weight: float,
    scratch: Floats,
) -> None:
    """Score the event against the forecast that stood, for adaptive mode and for dispersion."""
    size, horizon = len(prior), parameters[HORIZON]
    if pool is not None:
        _adapt(record, snapshot, layout, prior, pool.numbers, pool.contexts, event, scratch)
    else:
        forecasting.fill_alpha(record, layout, k, prior, None, event.time, scratch)
    if not parameters[MEASURED]:
        return
    forecasting.weights_to_draws(record, layout, k, size, pool, scratch)
    total = forecasting.sums(size, scratch)[1]
    for i in range(size):  # one division for all, since this p is never shown
        scratch[i] = (scratch[size + i] + scratch[2 * size + i]) * (1 / total)
    if pool is not None and weight:
        _observe_ahead(record, layout, k, event.outcome, horizon, scratch)
    evidence = part(record, *extent(layout.evidence, k))
    if event.outcome >= 0:
        dispersion.observe(evidence, part(scratch, 0, size), total, event.outcome, weight, horizon)
    elif weight:
        _observe_row(evidence, int(record[SEQ]), horizon, total, event.counts, scratch)


@inlined
def _take_snapshot(record: Floats, snapshot: Floats, layout: Any, k: int) -> None:
    copy(record, HEAD_FIELDS, snapshot, HEAD_FIELDS, extent(layout.history, k)[1] - HEAD_FIELDS)
    at, length = extent(layout.prior, k)
    copy(record, at, snapshot, at, length)


@inlined
def take(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Pool | None,
    queues: Floats | None,
    counters: Int64s,
    location: Int64s | None,
    event: Any,
    timed: bool | None,
    scratch: Floats,
    spare: Floats,
    before: Any,
    row: int,
) -> None:
    """Age the record, forecast into `before` unless that is None, and count the event.

    `snapshot` is the record as it was before its latest timestamp, and is used only with times.
    `timed` is None unless forgetting or expiry runs on time. For an event that is not counted, pass
    a copy of the record. With `before`, `spare` has room for two, and the second is used.
    """
    time = event.time
    if timed is not None and is_dropped(record, parameters, counters):
        _forget(record, snapshot, layout, k, queues)
    if event.counted and time != NO_TIME:
        _keep_time(
            record, snapshot, layout, k, prior, parameters, queues, counters, location, event, timed
        )
    elif timed is not None and exceeds(clock_of(record), time, parameters[IDLE_NANOSECONDS]):
        counts.wipe(record, layout, k, queues)
    if time != NO_TIME and not snapshot[ties.RUN] and clock_of(record) != NO_TIME:
        ties.begin(snapshot, clock_of(record))  # the key was merged, or taken back
        _take_snapshot(record, snapshot, layout, k)
    share = counts.age(record, layout, k, parameters, queues, time, not event.counted)

    if before is not None and len(before.seq):
        write_before(
            *(record, snapshot, layout, k, prior, parameters, pool, location, event, scratch),
            *(part(spare, len(record), len(record)), before, row),
        )
    if event.counted and time != NO_TIME and ties.renews_snapshot(snapshot, time):
        _take_snapshot(record, snapshot, layout, k)

    if event.counted:
        if location is not None and prior[event.outcome] == 0:
            prior[event.outcome] = parameters[PRIOR]  # a new label, in open mode
        weight = share * event.weight
        _learn(record, snapshot, layout, k, prior, parameters, pool, event, weight, scratch)
        counts.tally(record, layout, k, parameters, queues, counters, event, share)
