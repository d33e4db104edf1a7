"""Signals that carry something from one event to the next."""

import math

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s
from urnstream.kernels.counting.layout import distance, set_time, time_at
from urnstream.kernels.runtime.jit import lean_kernel

# A key's notes: its last two event times, then the alarm's test, with a count for each outcome.
LAST, EARLIER, TESTED, LOG_FACTOR, HIGHEST, DRAWS = range(6)

STRENGTHS = 4.0 ** np.arange(1, 11)
# The blend's notes: a timestamp, each strength's weight from before it, and each one's now.
STAMP, PUBLISHED, CURRENT, BLEND_NOTES = 0, 1, 1 + len(STRENGTHS), 1 + 2 * len(STRENGTHS)
_FLOOR = 1e-6  # so that a discarded strength can come back


@lean_kernel
def fill_ages(
    notes: Floats, slots: Int32s, seq: Int64s, times: Int64s, clock: int, ages: Floats
) -> None:
    """The longer of the gap before a key's latest timestamp, and its lag behind the stream's."""
    for row in range(len(slots)):
        note, time = notes[slots[row]], times[row]
        if seq[row] == 1 or note[LAST] == 0:
            set_time(note, LAST, time)
            set_time(note, EARLIER, time)
        elif time > time_at(note, LAST):
            note[EARLIER] = note[LAST]
            set_time(note, LAST, time)
        last, clock = time_at(note, LAST), max(clock, time)
        ages[row] = max(distance(time_at(note, EARLIER), last), distance(last, max(clock, last)))


@lean_kernel
def fill_alarm(
    notes: Floats,
    tested: float,
    null: Floats,
    strength: float,
    slots: Int32s,
    seq: Int64s,
    outcomes: Int32s,
    log_factors: Floats,
    p_values: Floats,
) -> None:
    """The Bayes factor of θ ~ Dirichlet(strength·null) against θ = null, event by event.

    An event multiplies it by (strength·null + n)/(strength + N)/null, for its outcome's count n of
    N so far. Under the null it is a martingale, so 1/(its highest value) is always a valid p-value.
    `tested` names the null, and a key starts afresh when that changes.
    """
    for row in range(len(slots)):
        note, outcome = notes[slots[row]], outcomes[row]
        if seq[row] == 1 or note[TESTED] != tested:
            note[TESTED:] = 0
            note[TESTED] = tested
        draws = 0.0
        for i in range(len(null)):
            draws += note[DRAWS + i]
        seen = note[DRAWS + outcome] / null[outcome]
        note[LOG_FACTOR] += math.log((strength + seen) / (strength + draws))
        note[HIGHEST] = max(note[HIGHEST], note[LOG_FACTOR])
        note[DRAWS + outcome] += 1
        log_factors[row], p_values[row] = note[LOG_FACTOR], math.exp(-note[HIGHEST])


@lean_kernel
def fill_strengths(
    notes: Floats,
    market: Floats,
    counts: Floats,
    outcomes: Int32s,
    times: Int64s,
    strengths: Floats,
) -> None:
    """Learn how many events the market's price is worth, by Bayes' rule over STRENGTHS.

    Strength s forecasts (s·market + n)/(s + N). Their weighted mean has the same form, and the s
    that gives it is what each row gets. Events that share a timestamp do not learn from each other.
    """
    if notes[CURRENT] == 0:
        notes[PUBLISHED:] = 1 / len(STRENGTHS)
    for row in range(len(market)):
        time = times[row] if len(times) else NO_TIME
        if time == NO_TIME or time != time_at(notes, STAMP):
            set_time(notes, STAMP, time)
            for j in range(len(STRENGTHS)):
                notes[PUBLISHED + j] = notes[CURRENT + j]
        n = inverse = trusted = total = 0.0
        for i in range(counts.shape[1]):
            n += counts[row, i]
        price, count = market[row, outcomes[row]], counts[row, outcomes[row]]
        for j, s in enumerate(STRENGTHS):
            scale = 1 / (s + n)
            inverse += notes[PUBLISHED + j] * scale
            trusted += notes[PUBLISHED + j] * scale * s
            if price > 0:
                notes[CURRENT + j] *= (s * price + count) * scale
            total += notes[CURRENT + j]
        strengths[row] = trusted / inverse
        for j in range(len(STRENGTHS)):
            notes[CURRENT + j] = max(notes[CURRENT + j] / total, _FLOOR)
