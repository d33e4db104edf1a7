"""Signals that carry something from one event to the next, in their stage's state."""

import math
from typing import Any

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats, Int32s, Int64s
from urnstream.kernels.counting import ties
from urnstream.kernels.counting.event import QUERY, REQUOTE, RESULT
from urnstream.kernels.counting.layout import distance, exceeds, set_time, time_at
from urnstream.kernels.runtime.jit import lean_kernel

# For staleness, a key's last two distinct times.
LAST, EARLIER, STALE_FIELDS = range(3)

# For the alarm, after the fields of `ties`: the test from before the latest timestamp, a name for
# the probabilities that are tested, the test now, and then a count for each outcome.
FACTOR_BEFORE, HIGHEST_BEFORE, TESTED, LOG_FACTOR, HIGHEST, DRAWS = range(
    ties.FIELDS, ties.FIELDS + 6
)

# For the blend, after the fields of `ties`: each strength's weight from before the latest
# timestamp, and each one's now.
STRENGTHS = 4.0 ** np.arange(1, 11)
BEFORE, CURRENT, BLEND_FIELDS = (ties.FIELDS + i * len(STRENGTHS) for i in range(3))
_FLOOR = 1e-6  # so that a discarded strength can come back


@lean_kernel
def fill_ages(
    state: Floats,
    slots: Int32s,
    seq: Int64s,
    kinds: Int32s,
    fresh: Any,
    times: Int64s,
    watermarks: Int64s,
    stale: float,
    ages: Floats,
) -> None:
    """The longer of the gap before a key's latest timestamp, and its lag behind the watermark."""
    for row in range(len(slots)):
        own, time, watermark = state[slots[row]], times[row], watermarks[row]
        last, from_feed = time_at(own, LAST), len(kinds) == 0 or kinds[row] < REQUOTE
        first = fresh[row] or (seq[row] == 1 and len(kinds) == 0)  # since it last started afresh
        # A last time that neither this event nor the stream comes near was a wrong date.
        if last == 0 or (from_feed and (first or exceeds(max(time, watermark), last, stale))):
            set_time(own, LAST, time)
            set_time(own, EARLIER, time)
        elif from_feed and time > last:
            own[EARLIER] = own[LAST]
            set_time(own, LAST, time)
        last = time_at(own, LAST)
        gap, lag = distance(time_at(own, EARLIER), last), distance(last, max(watermark, last))
        ages[row] = max(gap, lag) if last != NO_TIME else math.inf


@lean_kernel
def fill_alarm(
    state: Floats,
    tested: float,
    null: Floats,
    strength: float,
    slots: Int32s,
    seq: Int64s,
    outcomes: Int64s,
    times: Int64s,
    before: bool,
    log_factors: Floats,
    p_values: Floats,
) -> None:
    """The Bayes factor of θ ~ Dirichlet(strength·null) against θ = null, event by event.

    An event multiplies it by (strength·null + n)/(strength + N)/null, for its outcome's count n of
    N so far. Under the null it is a martingale, so 1/(its highest value) is always a valid p-value.
    `tested` names the null, and a key starts afresh when that changes. An outcome of −1 only reads.
    A record that is too late for the test from `before` gets NaN.
    """
    for row in range(len(slots)):
        own, outcome, time = state[slots[row]], outcomes[row], times[row] if len(times) else NO_TIME
        # The key has no earlier event if its seq is 1 at a result, or 0 at any other record.
        if seq[row] == (outcome >= 0) or own[TESTED] != tested:
            own[:] = 0
            own[TESTED] = tested
        from_snapshot = outcome >= 0 or ties.sees_snapshot(own, time)
        too_late = before and ties.lateness(own, time) == ties.TOO_LATE
        if outcome >= 0:
            if time == NO_TIME or ties.renews_snapshot(own, time):
                own[FACTOR_BEFORE], own[HIGHEST_BEFORE] = own[LOG_FACTOR], own[HIGHEST]
            draws = 0.0
            for i in range(len(null)):
                draws += own[DRAWS + i]
            seen = own[DRAWS + outcome] / null[outcome]
            own[LOG_FACTOR] += math.log((strength + seen) / (strength + draws))
            own[HIGHEST] = max(own[HIGHEST], own[LOG_FACTOR])
            own[DRAWS + outcome] += 1
        shown = FACTOR_BEFORE if before and from_snapshot else LOG_FACTOR
        log_factors[row], p_values[row] = own[shown], math.exp(-own[shown + 1])
        if too_late:
            log_factors[row] = p_values[row] = math.nan


@lean_kernel
def fill_strengths(
    state: Floats,
    kinds: Int32s,
    prices: Floats,
    counts: Floats,
    totals: Floats,
    times: Int64s,
    lateness: Any,
    strengths: Floats,
) -> None:
    """Learn how many events the market's price is worth, by Bayes' rule over STRENGTHS.

    Each event has its outcome's price and count n, and the total N of its key's counts. Strength s
    forecasts (s·price + n)/(s + N). The weighted mean of these has the same form, and the s that
    gives it is what the row gets. Events that share a timestamp do not learn from each other,
    and one that is too late gets even weights. Unless it is empty, `lateness` is filled.
    """
    if state[CURRENT] == 0:
        state[BEFORE:] = 1 / len(STRENGTHS)
    for row in range(len(prices)):
        time = times[row] if len(times) else NO_TIME
        learns, weights = len(kinds) == 0 or kinds[row] == RESULT, BEFORE
        if len(lateness):
            lateness[row] = ties.lateness(state, time)
        too_late = len(lateness) > 0 and lateness[row] == ties.TOO_LATE
        if learns and (time == NO_TIME or ties.renews_snapshot(state, time)):
            for j in range(len(STRENGTHS)):
                state[BEFORE + j] = state[CURRENT + j]
        elif not learns and (kinds[row] == QUERY or not ties.sees_snapshot(state, time)):
            weights = CURRENT
        inverse = trusted = total = 0.0
        for j, s in enumerate(STRENGTHS):
            scale = 1 / (s + totals[row])
            share = scale if too_late else state[weights + j] * scale
            inverse, trusted = inverse + share, trusted + share * s
            if learns and prices[row] > 0:
                state[CURRENT + j] *= (s * prices[row] + counts[row]) * scale
            total += state[CURRENT + j]
        strengths[row] = trusted / inverse
        for j in range(len(STRENGTHS) if learns else 0):
            state[CURRENT + j] = max(state[CURRENT + j] / total, _FLOOR)
