"""Adding events to keys' records, and reading forecasts from them.

A record is one key's float64 row: SEQ, CLOCK, a count for each outcome, then the evidence of
`dispersion`. A fresh one is all zeros. The steps take a record and its prior, whose length is the
number of outcomes, and know nothing of where the record is kept.

Forecasts go to flat arrays of cells. Outcome i of a forecast is at `first + i * stride`, which
serves both the wide layout and the long one.
"""

import numpy as np

from urnstream.kernels.dispersion import combine, concentration, observe
from urnstream.kernels.intervals import fill_intervals
from urnstream.kernels.jit import Floats, Int32s, Int64s, inlined, lean_kernel

SEQ, CLOCK, COUNTS = range(3)
# The model's settings as one array, because each argument adds to the cost of a single update.
HORIZON, KEPT_PER_EVENT, HALVINGS_PER_NANOSECOND, MEASURED, PRIOR = range(5)
NO_TIME = np.iinfo(np.int64).min
_NEGLIGIBLE = 1e-200  # flushed to zero before it becomes subnormal, and slow


@inlined
def clock_of(record: Floats) -> int:
    """The latest event time in nanoseconds. Its bits are kept, since a float would round it."""
    return np.float64(record[CLOCK]).view(np.int64).item() if record[SEQ] else NO_TIME


@inlined
def _set_clock(record: Floats, time: int) -> None:
    record[CLOCK] = np.int64(time).view(np.float64)


@inlined
def _shrink(record: Floats, outcomes: int, kept: float) -> None:
    for i in range(COUNTS, COUNTS + outcomes):
        count = record[i] * kept
        record[i] = count if count > _NEGLIGIBLE else 0.0


@inlined
def _advance(record: Floats, rule: Floats, outcomes: int, time: int) -> float:
    """Move the clock up to `time`, and return the weight 2^(−age/h) of an event from then."""
    clock = clock_of(record)
    _set_clock(record, max(clock, time))
    if rule[HALVINGS_PER_NANOSECOND] == 0 or time == clock or min(clock, time) == NO_TIME:
        return 1.0
    # Unsigned, because a gap of over 292 years overflows a signed difference.
    gap = np.uint64(max(clock, time)) - np.uint64(min(clock, time))
    kept = float(np.exp2(-np.float64(gap) * rule[HALVINGS_PER_NANOSECOND]))
    if time < clock:
        return kept
    _shrink(record, outcomes, kept)
    return 1.0


@inlined
def _probabilities(record: Floats, prior: Floats, p: Floats) -> tuple[float, float]:
    """Fill p = α/α₀, and return the sum of the counts and α₀."""
    n = total = 0.0
    for i in range(len(prior)):
        n += record[COUNTS + i]
        total += prior[i] + record[COUNTS + i]
    for i in range(len(prior)):
        p[i] = (prior[i] + record[COUNTS + i]) / total
    return n, total


@inlined
def _add(
    record: Floats, rule: Floats, prior: Floats, outcome: int, weight: float, scratch: Floats
) -> None:
    if rule[MEASURED]:
        _, total = _probabilities(record, prior, scratch)
        observe(record[COUNTS + len(prior) :], scratch, total, outcome, weight, rule[HORIZON])
    if rule[KEPT_PER_EVENT] != 1:
        _shrink(record, len(prior), rule[KEPT_PER_EVENT])
    record[COUNTS + outcome] += weight
    record[SEQ] += 1


@inlined
def _forecast(
    record: Floats,
    rule: Floats,
    prior: Floats,
    horizon: float,
    scratch: Floats,
    p: Floats,
    a: Floats,
    b: Floats,
    first: int,
    stride: int,
) -> tuple[float, float]:
    """Fill p and, unless they are empty, each outcome's Beta(a, b). Return n and the dispersion.

    With the concentration c that an outcome uses, a = cp, b = c(1 − p), and its dispersion is
    (c + m)/(c + 1).
    """
    outcomes = len(prior)
    n, total = _probabilities(record, prior, scratch)
    evidence = record[COUNTS + outcomes :]
    if len(b):
        # The other outcomes are summed on each side, since α₀ − α cancels when α dominates.
        later = 0.0
        for i in range(outcomes - 1, -1, -1):
            b[first + i * stride] = later
            later += prior[i] + record[COUNTS + i]
    textbook = (total + horizon) / (total + 1)
    earlier = excess = 0.0
    for i in range(outcomes):
        cell = first + i * stride
        p[cell] = scratch[i]
        share = 1.0
        if rule[MEASURED]:
            used = concentration(evidence, i, scratch[i], total, rule[HORIZON])
            if used != total:
                share = used / total
                excess += ((used + horizon) / (used + 1) - textbook) / outcomes
        if len(b):
            alpha = prior[i] + record[COUNTS + i]
            a[cell] = share * alpha
            b[cell] = share * (b[cell] + earlier)
            earlier += alpha
    return n, textbook + excess


@inlined
def _hold(record: Floats, held: Floats, time: int) -> None:
    """Keep the record as it stood before the first of the key's latest events that share `time`."""
    if clock_of(held) != time:
        for i in range(len(record)):
            held[i] = record[i]
        held[SEQ] = 1
        _set_clock(held, time)


@lean_kernel
def count_events(
    records: Floats,
    held: Floats,
    rule: Floats,
    slots: Int32s,
    outcomes: Int32s,
    weights: Floats,
    times: Int64s,
    before: bool,
    wide: bool,
    seq: Int64s,
    scratch: Floats,
    n: Floats,
    dispersion: Floats,
    p: Floats,
    a: Floats,
    b: Floats,
) -> int:
    """Add each event and forecast before or after it. Return how many came out of time order.

    `weights` and `times` may be empty.
    """
    prior = rule[PRIOR:]
    step, stride = (1, len(slots)) if wide else (len(prior), 1)
    late = 0
    for row in range(len(slots)):
        record = shown = records[slots[row]]
        time = times[row] if len(times) else NO_TIME
        late += NO_TIME < time < clock_of(record)
        weight = _advance(record, rule, len(prior), time) * (weights[row] if len(weights) else 1.0)
        if before and len(times):
            shown = held[slots[row]]
            _hold(record, shown, time)
        for turn in range(2):
            if turn == before:
                _add(record, rule, prior, outcomes[row], weight, scratch)
            else:
                n[row], dispersion[row] = _forecast(
                    shown, rule, prior, rule[HORIZON], scratch, p, a, b, row * step, stride
                )
        seq[row] = record[SEQ]
    return late


@lean_kernel
def forecast_records(
    records: Floats,
    rule: Floats,
    horizon: float,
    time: int,
    scratch: Floats,
    n: Floats,
    dispersion: Floats,
    p: Floats,
    a: Floats,
    b: Floats,
) -> None:
    """Age each record to `time`, and forecast from it in the wide layout."""
    prior = rule[PRIOR:]
    for row in range(len(records)):
        _advance(records[row], rule, len(prior), time)
        n[row], dispersion[row] = _forecast(
            records[row], rule, prior, horizon, scratch, p, a, b, row, len(records)
        )


@lean_kernel
def count_event(
    records: Floats,
    rule: Floats,
    plan: Floats,
    slot: int,
    outcome: int,
    weight: float,
    time: int,
    out: Floats,
) -> None:
    """Add one event and fill the buffer of a `Forecast`, with intervals unless `plan` is empty."""
    record, prior = records[slot], rule[PRIOR:]
    k = len(prior)
    p, bounds = out[3 : 3 + k], out[3 + k :]
    a, b = bounds[3 * k : 4 * k], bounds[4 * k :]
    _add(record, rule, prior, outcome, weight * _advance(record, rule, k, time), p)
    out[0] = record[SEQ]
    out[1], out[2] = _forecast(record, rule, prior, rule[HORIZON], p, p, a, b, 0, 1)
    if len(plan):
        counts = bounds[2 * k : 3 * k].view(np.int32)
        fill_intervals(plan, a, b, bounds[:k], bounds[k : 2 * k], counts[:k], counts[k:])


@lean_kernel
def merge_records(records: Floats, rule: Floats, slots: Int32s, later: Floats) -> None:
    """Add each later record to the one at its slot, as if its events had followed."""
    k = len(rule) - PRIOR
    for row in range(len(slots)):
        record, other = records[slots[row]], later[row]
        weight = _advance(record, rule, k, clock_of(other))
        _shrink(record, k, rule[KEPT_PER_EVENT] ** other[SEQ])
        for i in range(COUNTS, COUNTS + k):
            record[i] += weight * other[i]
        if record[SEQ]:
            combine(record[COUNTS + k :], other[COUNTS + k :])
        else:
            for i in range(COUNTS + k, len(record)):
                record[i] = other[i]
        record[SEQ] += other[SEQ]
