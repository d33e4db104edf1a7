"""Scores for each event. Their sums over the stream are kept elsewhere."""

import math

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.kernels.runtime.jit import inlined, lean_kernel

# An event's row. Each score has a column for the model, and then one for each of its baselines.
EVENTS, WEIGHT, CHECKS = 0, 1, 2
LOG_LOSS, BRIER, RANKED = 3, 6, 9
COVERED, WIDTH, WINKLER = 12, 14, 16
COLUMNS = 18

# A moment is a run of events that share a timestamp, and so must not see each other.
# A tally is a count, what that was before the last moment that added to it, and that moment.
_COUNT, _EARLIER, _MOMENT = range(3)
_HIT = 4  # in an entry of `score_intervals`


@inlined
def _past(tallies: Floats, at: int, moment: int) -> float:
    """A count without what the present moment has added to it."""
    return float(tallies[at, _EARLIER] if tallies[at, _MOMENT] == moment else tallies[at, _COUNT])


@inlined
def _tally(tallies: Floats, at: int, moment: int, amount: float) -> None:
    tallies[at, _EARLIER], tallies[at, _MOMENT] = _past(tallies, at, moment), moment
    tallies[at, _COUNT] += amount


@inlined
def _advance(clocks: Int64s, at: int, times: Int64s, event: int) -> int:
    """Move on a clock of (events, time, moment), and give the event's moment."""
    clocks[at, 0] += 1
    if len(times) == 0 or clocks[at, 0] == 1 or clocks[at, 1] != times[event]:
        clocks[at, 2] = clocks[at, 0]
    if len(times):
        clocks[at, 1] = times[event]
    return int(clocks[at, 2])


@lean_kernel
def fill_baselines(
    keys: Int64s,
    times: Int64s,
    offsets: Int64s,
    amounts: Floats,
    shown: Int64s,
    counted: Int64s,
    unseen: int,
    clocks: Int64s,
    own: Floats,
    pooled: Floats,
    forecasts: Floats,
    ordinals: Int64s,
) -> None:
    """Fill rows 1 and 2 of `forecasts` with 1 + the key's past count, and 1 + all keys'.

    The first clock and the first pooled tally are the whole stream's. The unseen outcome pools
    the labels that the key has not had. `ordinals` numbers each key's events from 1.
    """
    for event in range(len(keys)):
        now = _advance(clocks, 0, times, event)
        moment = _advance(clocks, keys[event] + 1, times, event)
        ordinals[event] = clocks[keys[event] + 1, 0]
        others = _past(pooled, 0, now)
        for cell in range(offsets[event], offsets[event + 1]):
            count = _past(pooled, shown[1, cell] + 1, now)
            forecasts[1, cell] = 1 + _past(own, shown[0, cell], moment)
            forecasts[2, cell] = 1 + count
            others -= count
        for cell in range(offsets[event], offsets[event + 1]):
            if shown[1, cell] == unseen:
                forecasts[2, cell] += max(others, 0.0)
            if amounts[cell]:
                _tally(own, counted[0, cell], moment, amounts[cell])
                _tally(pooled, counted[1, cell] + 1, now, amounts[cell])
                _tally(pooled, 0, now, amounts[cell])


@lean_kernel
def score_events(
    offsets: Int64s, amounts: Floats, forecasts: Floats, bins: Floats, out: Floats
) -> None:
    """With y the outcome's indicator and P, Y running sums over K outcomes, times the weight:

    log loss −Σ y ln p; Brier Σ (p − y)²; ranked probability Σ (P − Y)² / (K − 1).
    `bins` gathers the weight, the promised amount and the real amount, by forecast probability.
    """
    for event in range(len(out)):
        first, end, weight = offsets[event], offsets[event + 1], 0.0
        for cell in range(first, end):
            weight += amounts[cell]
        out[event, EVENTS], out[event, WEIGHT] = 1, weight
        for who in range(len(forecasts)):
            total = loss = brier = ranked = below = happened = 0.0
            for cell in range(first, end):
                total += forecasts[who, cell]
            for cell in range(first, end):
                p, amount = forecasts[who, cell] / total, amounts[cell]
                below, happened = below + p, happened + amount
                if amount:
                    loss -= amount * math.log(p)
                brier += amount * (1 - p) ** 2 + (weight - amount) * p**2
                ranked += happened * (1 - below) ** 2 + (weight - happened) * below**2
                place = min(int(p * bins.shape[1]), bins.shape[1] - 1)
                bins[who, place, 0] += weight
                bins[who, place, 1] += weight * p
                bins[who, place, 2] += amount
            out[event, LOG_LOSS + who], out[event, BRIER + who] = loss, brier
            out[event, RANKED + who] = ranked / max(end - first - 1, 1)


@lean_kernel
def score_intervals(
    offsets: Int64s,
    entries: Int32s,
    ring_of: Int64s,
    rings: Int32s,
    totals: Int64s,
    penalty: float,
    out: Floats,
) -> None:
    """Keep each cell's intervals in a ring buffer, and score each once its horizon has passed.

    An entry is the model's two bounds, the multinomial's, and 1 if the outcome happened.
    Winkler's score is the width, plus `penalty` times the distance by which the count missed.
    `totals` holds how many entries each ring has had, and the hits among those that still wait.
    """
    horizon = rings.shape[1]
    for event in range(len(out)):
        for cell in range(offsets[event], offsets[event + 1]):
            ring = ring_of[cell]
            if ring < 0:
                continue
            newest = totals[ring, 0] % horizon
            for i in range(len(entries)):
                rings[ring, newest, i] = entries[i, cell]
            totals[ring, 0] += 1
            totals[ring, 1] += entries[_HIT, cell]
            if totals[ring, 0] < horizon:
                continue
            oldest, count = newest + 1 if newest + 1 < horizon else 0, totals[ring, 1]
            totals[ring, 1] -= rings[ring, oldest, _HIT]
            out[event, CHECKS] += 1
            for who in range(2):
                lower, upper = rings[ring, oldest, 2 * who], rings[ring, oldest, 2 * who + 1]
                miss = max(lower - count, count - upper, 0)
                out[event, COVERED + who] += miss == 0
                out[event, WIDTH + who] += upper - lower
                out[event, WINKLER + who] += upper - lower + penalty * miss
