"""Moving a key's forecast q by what is known of the event: its context.

The views are the whole stream and the key, and then, for each column and each run of previous
outcomes, its value and the key crossed with that value. For each outcome, a value's row has

- four sums of errors y − r, which forget at different rates. Three are against r = q, and the last
  against the long-run pooled mean b. Their signals are sum/(events + shrink) / (√(b/K) + FLOOR).
- two effects on the logit, each with a variance. Each belongs to a model, b·exp(Σ effects), that
  a diagonal Kalman filter fits. That is what credits a result to the right view.

With a weight w for each view's six signals, and one more, u, all learned by Adagrad,

    moved ∝ q · (q/b)^u · exp(Σ w · signal);   p = trust · moved + (1 − trust) · q

Trust follows Bayes' rule, so a context that tells nothing costs next to nothing. Everything is
stored less its starting value, so that fresh state is all zeros.
"""

import math
from typing import Any

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.counting import adaptive
from urnstream.kernels.counting import context_table as table
from urnstream.kernels.counting.keys import mix
from urnstream.kernels.counting.layout import copy
from urnstream.kernels.distributions.special import quick_exp
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.lanes import (
    WIDTH,
    if_below,
    lane,
    load,
    root,
    spread,
    store,
    with_lane,
)

MAX_COLUMNS, MAX_PREVIOUS = 16, 8
LIVES = (2.0, 12.0, 96.0, math.inf)  # in events of that value
SHRINKS = (2.0, 6.0, 12.0, 12.0)
FLOOR = 0.03  # so that one rare outcome is no huge signal
VARIANCES = (0.1, 0.5)  # of a new value's effects: one is small and drifts, one large and fixed
DRIFTS = (0.0003, 0.0)
FIRST_WEIGHT, FIRST_EXPONENT = 0.15, -0.3  # the effects start by standing in for part of q
RATE = 0.05
SQUARES_KEPT = 1 - 1e-5  # so that the steps never die out
TRUST_SHARE = 1e-4  # trust returns this far to a half at each event, so it can always recover
MAX_LOGIT = 30.0
ALL_SCORED, SAMPLED = 100_000, 8  # after so many events, gains are measured on one in so many

# A key has a number that no other has had, and the codes of its last 1, 2, … outcomes.
IDENTITY, PREVIOUS = range(2)
KEY_FIELDS = PREVIOUS + MAX_PREVIOUS
# An outcome's lanes in a row are its four errors, its two effects, and their two variances.
EFFECT, VARIANCE = 4, 6
# The weights are three blocks: as they are now, as they stood before the latest timestamp, and
# Adagrad's squares. A block has WIDTH numbers for u and the trust, and then WIDTH for each view.
EXPONENT, TRUST = range(2)
NOW, BEFORE, SQUARES, BLOCKS = range(4)
# After them come the timestamps so far, the weight of events, and sums of log loss saved: by the
# whole context, then by each column, and last by the previous outcomes.
TIMESTAMPS, SCORED, GAINS = range(3)
# Working space: these for each outcome, then each view's scaled weights, then its scales.
_Q, _BASE, _ODDS, _SCALE, _LOGIT, _MOVED, _DOUBT, _P = range(WIDTH)
_TOTALS, _FITTED, OUTCOME_WORK = WIDTH, 2 * WIDTH, 3 * WIDTH
VIEW_WORK = 2 * WIDTH
_CODE, _NUMBER, _START, VIEW_PLACES = range(4)

_ERRORS = np.array([1.0] * EFFECT + [0.0] * 4)
_SIGNALS = np.array([1.0] * VARIANCE + [0.0] * 2)
_KEPT = np.exp2(-1 / np.array([*LIVES, *[math.inf] * 4]))
_SHRINKS = np.array([*SHRINKS, 1.0, 1.0, 1.0, 1.0])
_FIRST_WEIGHTS = FIRST_WEIGHT * (_SIGNALS - _ERRORS)
_FIRST_ROW = np.array([0.0] * VARIANCE + [*VARIANCES])
_DRIFTS = np.array([0.0] * VARIANCE + [*DRIFTS])
_CEILINGS = np.array([math.inf] * VARIANCE + [0.0] * 2)
_CODE_MASK = (1 << table.CODE_BITS) - 1


@inlined
def _block(contexts: Any, which: int) -> int:
    return int(which * WIDTH * (1 + contexts.views))


@inlined
def _code(first: int, second: int) -> int:
    """One code from two. It is 0 if either is."""
    return mix(mix(first, 1), second) & _CODE_MASK if first != 0 and second != 0 else 0


@inlined
def _pairs(x: Any, first: float, second: float, at: int) -> Any:
    """x with two values in the lanes from `at`."""
    return with_lane(with_lane(x, first, at), second, at + 1)


@inlined
def _logit(terms: Any, scale: float) -> Any:
    errors = (lane(terms, 0) + lane(terms, 1)) + (lane(terms, 2) + lane(terms, 3))
    return scale * errors + (lane(terms, EFFECT) + lane(terms, EFFECT + 1))


@inlined
def _odds(logit: float) -> float:
    return quick_exp(min(max(logit, -MAX_LOGIT), MAX_LOGIT))


@inlined
def _look_up(contexts: Any, identity: float, previous: Floats, hidden: float, width: int) -> None:
    """Fill `places` with each view's code and row. Odd views are crossed with the key."""
    columns, places = len(contexts.values), contexts.places
    for view in range(contexts.views):
        column, value = view // 2 - 1, 1
        if column >= columns:
            value = int(previous[PREVIOUS + column - columns])
        elif column >= 0:
            value = int(contexts.values[column])
        code = _code(value, int(identity) if view % 2 else 1)
        number = table.find(contexts, view, code)
        places[view, _CODE], places[view, _NUMBER] = code, number
        places[view, _START] = table.start_of(contexts, number, width, hidden)


@inlined
def _forecast(contexts: Any, block: int, size: int, total: float, scratch: Floats) -> float:
    """Fill the working space from the rows that were looked up, and return the trust.

    A logit's variance is taken as Σ variance · weight over the effects. The drifting one has its
    own weight, and the fixed one that of both, since it tells best how much has been seen.
    """
    weights, rows, work, places = contexts.weights, contexts.rows, contexts.work, contexts.places
    first, unknown = size * OUTCOME_WORK, spread(0.0)
    for view in range(contexts.views):
        scales = 1.0 / (load(rows, places[view, _START]) * load(_ERRORS, 0) + load(_SHRINKS, 0))
        own = load(weights, block + WIDTH * (1 + view)) + load(_FIRST_WEIGHTS, 0)
        drifting, both = lane(own, EFFECT), lane(own, EFFECT) + lane(own, EFFECT + 1)
        own = _pairs(own * scales, min(abs(drifting), 1.0), min(abs(both), 1.0), VARIANCE)
        store(work, first + view * VIEW_WORK, own)
        store(work, first + view * VIEW_WORK + WIDTH, scales)
        unknown = unknown + own * load(_FIRST_ROW, 0)
    exponent, trust, moved = (
        weights[block + EXPONENT] + FIRST_EXPONENT,
        weights[block + TRUST] + 0.5,
        0.0,
    )
    for i in range(size):
        terms, at = unknown, i * OUTCOME_WORK
        for view in range(contexts.views):
            row = load(rows, places[view, _START] + WIDTH * (1 + i))
            terms = terms + load(work, first + view * VIEW_WORK) * row
        q = (scratch[size + i] + scratch[2 * size + i]) * (1 / total)
        base = adaptive.long_run(scratch[3 * size :], i)
        odds, scale = math.log(q / base), 1 / (math.sqrt(base * (1 / size)) + FLOOR)
        logit = exponent * odds + _logit(terms, scale)
        work[at + _Q], work[at + _BASE], work[at + _ODDS] = q, base, odds
        work[at + _SCALE], work[at + _LOGIT] = scale, logit
        work[at + _DOUBT] = lane(terms, VARIANCE) + lane(terms, VARIANCE + 1)
        work[at + _MOVED] = q * _odds(logit)
        moved += work[at + _MOVED]
    for at in range(0, first, OUTCOME_WORK):
        work[at + _MOVED] *= 1 / moved
        work[at + _P] = trust * work[at + _MOVED] + (1 - trust) * work[at + _Q]
    return float(trust)


@inlined
def apply(
    contexts: Any, key: Floats, tied: bool, size: int, n: float, total: float, scratch: Floats
) -> None:
    """Replace q and its α in the scratch by those for the context. The counts keep their share.

    With v = p(1 − p), the variance of θ over v, averaged over outcomes by v, gives α₀:

        1/α₀ = 1/α₀(q) + trust · Σ(v² · logit's variance + (1 − trust)(moved − q)²)/Σv
    """
    hidden = contexts.weights[_block(contexts, BLOCKS) + TIMESTAMPS] if tied else 0.0
    _look_up(contexts, key[IDENTITY], key, hidden, WIDTH * (1 + size))
    trust = _forecast(contexts, _block(contexts, BEFORE if tied else NOW), size, total, scratch)
    work, doubt, variances = contexts.work, 0.0, 1e-300
    for at in range(0, size * OUTCOME_WORK, OUTCOME_WORK):
        variance, shift = work[at + _P] * (1 - work[at + _P]), work[at + _MOVED] - work[at + _Q]
        doubt += variance**2 * work[at + _DOUBT] + (1 - trust) * shift**2
        variances += variance
    shrunk = 1 / (1 + total * trust * doubt / variances)
    for i in range(size):
        p = scratch[i] = work[i * OUTCOME_WORK + _P]
        scratch[size + i] = p * shrunk * n
        scratch[2 * size + i] = p * shrunk * max(total - n, total * 1e-15)


@inlined
def _score(contexts: Any, size: int, outcome: int, weight: float, trust: float) -> None:
    """Add up the log loss saved, against q and against the forecast with one column missing."""
    work, places, columns = contexts.work, contexts.places, len(contexts.values)
    sums, first = contexts.weights[_block(contexts, BLOCKS) :], size * OUTCOME_WORK
    p, q = work[outcome * OUTCOME_WORK + _P], work[outcome * OUTCOME_WORK + _Q]
    sums[SCORED] += weight
    sums[GAINS] += weight * math.log(p / q)
    for column in range(min(columns + 1, contexts.views // 2 - 1)):
        total = happened = 0.0
        for i in range(size):
            terms, at = spread(0.0), i * OUTCOME_WORK
            for view in range(2 * column + 2, 2 * column + 4 if column < columns else len(places)):
                row = load(contexts.rows, places[view, _START] + WIDTH * (1 + i))
                terms = terms + load(work, first + view * VIEW_WORK) * row
            moved = work[at + _Q] * _odds(work[at + _LOGIT] - _logit(terms, work[at + _SCALE]))
            total, happened = total + moved, moved if i == outcome else happened
        without = trust * happened / total + (1 - trust) * q
        sums[GAINS + 1 + column] += weight * math.log(p / without)


@inlined
def _step_weights(contexts: Any, size: int, outcome: int, draws: float, trust: float) -> None:
    """Each weight gains RATE · g/√(1 + Σg²), where g is its slope of ln moved(outcome)."""
    weights, work, squares = contexts.weights, contexts.work, _block(contexts, SQUARES)
    slope, at = 0.0, outcome * OUTCOME_WORK
    trust += draws * trust * (work[at + _MOVED] / work[at + _P] - 1)
    weights[TRUST] = (trust - 0.5) * (1 - TRUST_SHARE)
    for i in range(size):
        at = i * OUTCOME_WORK
        error = draws * ((i == outcome) - work[at + _MOVED])
        slope += error * work[at + _ODDS]
        errors = load(_SIGNALS, 0) + load(_ERRORS, 0) * (work[at + _SCALE] - 1)
        store(work, at + _TOTALS, errors * error)
    weights[squares + EXPONENT] = (
        weights[squares + EXPONENT] * SQUARES_KEPT + slope * slope + 1e-100
    )
    weights[EXPONENT] += RATE * slope / math.sqrt(1 + weights[squares + EXPONENT])
    for view in range(contexts.views):
        slopes, start = spread(0.0), contexts.places[view, _START]
        for i in range(size):
            row = load(contexts.rows, start + WIDTH * (1 + i))
            slopes = slopes + row * load(work, i * OUTCOME_WORK + _TOTALS)
        slopes = slopes * load(work, size * OUTCOME_WORK + view * VIEW_WORK + WIDTH)
        at = WIDTH * (1 + view)
        total = load(weights, squares + at) * SQUARES_KEPT + slopes * slopes + 1e-100
        store(weights, squares + at, total)
        store(weights, at, load(weights, at) + RATE * slopes / root(1.0 + total))


@inlined
def _step_rows(contexts: Any, size: int, outcome: int, draws: float) -> None:
    """With a filter's forecast f, h = f(1 − f), and T the sum of the views' variances P,

    effect += P (y − f)/(1 + hT);   P += drift − P² h/(1 + hT), but never past a new value's
    """
    rows, work, places = contexts.rows, contexts.work, contexts.places
    width, drifting, fixed = WIDTH * (1 + size), 0.0, 0.0
    for i in range(size):
        totals, at = load(_FIRST_ROW, 0) * float(contexts.views), i * OUTCOME_WORK
        for view in range(contexts.views):
            totals = totals + load(rows, places[view, _NUMBER] * width + WIDTH * (1 + i))
        store(work, at + _TOTALS, totals)
        work[at + _FITTED] = work[at + _BASE] * _odds(lane(totals, EFFECT))
        work[at + _FITTED + 1] = work[at + _BASE] * _odds(lane(totals, EFFECT + 1))
        drifting, fixed = drifting + work[at + _FITTED], fixed + work[at + _FITTED + 1]
    kept, drifts = 1.0 - draws * (1.0 - load(_KEPT, 0)), draws * load(_DRIFTS, 0)
    for i in range(size):
        at = i * OUTCOME_WORK
        one, other = work[at + _FITTED] * (1 / drifting), work[at + _FITTED + 1] * (1 / fixed)
        forecasts = with_lane(spread(work[at + _Q]), work[at + _BASE], EFFECT - 1)
        forecasts = _pairs(_pairs(forecasts, one, other, EFFECT), one, other, VARIANCE)
        h, totals = draws * forecasts * (1.0 - forecasts), load(work, at + _TOTALS)
        totals = _pairs(totals, lane(totals, VARIANCE), lane(totals, VARIANCE + 1), EFFECT)
        damping = 1.0 / (1.0 + h * totals * (1.0 - load(_ERRORS, 0)))
        errors = draws * ((1.0 if i == outcome else 0.0) - forecasts)
        steps = if_below(load(_SIGNALS, 0), 0.5, 0.0 - h, errors) * damping
        for view in range(contexts.views):
            if places[view, _NUMBER]:
                start = places[view, _NUMBER] * width + WIDTH * (1 + i)
                row = load(rows, start)
                first = lane(row, VARIANCE) + VARIANCES[0]
                second = lane(row, VARIANCE + 1) + VARIANCES[1]
                gains = _pairs(spread(1.0), first, second, EFFECT)
                gains = _pairs(gains, first * first, second * second, VARIANCE)
                row = row * kept + gains * steps + drifts
                store(rows, start, if_below(row, load(_CEILINGS, 0), row, 0.0))
    for view in range(contexts.views):
        start = places[view, _NUMBER] * width
        if start:
            store(rows, start, load(rows, start) * kept + draws * load(_ERRORS, 0))


@inlined
def learn(
    contexts: Any,
    key: Floats,
    shown: Floats,
    event: Any,
    draws: float,
    number: float,
    tied: bool,
    renews: bool,
    total: float,
    scratch: Floats,
) -> None:
    """Take in the stream's event of this number, given q's α in the scratch.

    `draws` is the event's share of a draw, and `renews` says that it begins a new timestamp.
    The weights learn from what a forecast could see: `shown`, the key before its ties, and the rows
    likewise. Otherwise they would come to rely on news that no forecast has.
    """
    weights, places, size = contexts.weights, contexts.places, len(event.counts)
    timestamps, width = _block(contexts, BLOCKS) + TIMESTAMPS, WIDTH * (1 + size)
    if renews:
        weights[timestamps] += 1
        copy(weights, 0, weights, _block(contexts, BEFORE), _block(contexts, BEFORE))
    key[IDENTITY] = key[IDENTITY] or number
    _look_up(contexts, key[IDENTITY], shown, weights[timestamps] if tied else 0.0, width)
    trust = _forecast(contexts, 0, size, total, scratch)
    if number <= ALL_SCORED:
        _score(contexts, size, event.outcome, event.weight, trust)
    elif _code(int(number), 1) % SAMPLED == 0:
        _score(contexts, size, event.outcome, event.weight * SAMPLED, trust)
    _step_weights(contexts, size, event.outcome, draws, trust)
    for view in range(contexts.views):
        if places[view, _CODE] and not places[view, _NUMBER]:
            places[view, _NUMBER] = table.claim(contexts, view, places[view, _CODE], width)
        start = places[view, _NUMBER] * width
        if start:
            table.open_row(contexts.rows, start, width, number, weights[timestamps])
    _step_rows(contexts, size, event.outcome, draws)
    label = int(contexts.labels[event.outcome])
    for run in range(contexts.views // 2 - 2 - len(contexts.values), -1, -1):
        key[PREVIOUS + run] = _code(int(key[PREVIOUS + run - 1]) if run else 1, label)
