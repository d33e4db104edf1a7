"""Learning a shared prior, and how fast to forget, from the events so far.

An expert forecasts (n + s·centre)/(Σn + s). Its counts n come from one of a key's eight lanes,
which forget at different rates. Its row gives a strength s and a centre: the pooled mean, or that
mean tilted by how the key has differed from it. A key trusts an expert by a shared weight times a
factor of its own. Weights and factors are stored less 1, so that fresh state is all zeros.
"""

import math
from typing import Any

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.kernels.counting import ties
from urnstream.kernels.counting.layout import set_time, time_at
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.lanes import WIDTH, if_below, lane, load, spread, store, with_lane

EVENT_LIVES = (2.0, 8.0, 32.0, 128.0, 512.0, math.inf)
TIME_LIVES = (1.0, 16.0)  # in mean gaps between a key's events, so that no scale need be given
POOL_LIVES = (4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0, 16384.0, math.inf)  # in events of any key
STRENGTHS = (2.0, 8.0, 32.0, 512.0, 4.0, 16.0, 128.0)
PLAIN_ROWS = 4  # these centre on the pooled mean, and the rest on the tilted one
TILT_LANE = 4  # the half-life of 512
TILT_EVENTS = 4.0  # an outcome must be expected about this often before it tilts
KEY_RATE = 0.5  # half of Bayes' rule, which jumps to one expert when a blend would do better
KEY_SHARE = 0.003  # a key's factors return to 1 over a few hundred events
SHARED_RATE = 6.0  # over the root of the events so far
MIN_RATE = 0.03  # so that the shared weights can follow a stream that changes
FLOOR = 0.00003  # so that a discarded expert can come back
GAP_EVENTS = 4096.0  # the memory of the mean gap
LONG_GAP = 16.0  # mean gaps, past which a date is in doubt until the key's next one
_NEGLIGIBLE = 1e-100  # added to decaying counts, which would otherwise go subnormal, and slow

ROWS = len(STRENGTHS)
EXPERTS = ROWS * WIDTH
_KEPT = np.exp2(-1 / np.array([*EVENT_LIVES, math.inf, math.inf]))
_FASTER = int(TIME_LIVES[1] / TIME_LIVES[0])  # a whole power, so one exp2 serves both lanes
_POOL_KEPT = np.exp2(-1 / np.array(POOL_LIVES))

# A key has its factors and its clock. While that is in doubt, it also has the clock before, and the
# share that the gap left of the slow lane. POOL_TIME is the pool's latest when the key last learned
# from it. An outcome has its lanes and the count that the pool expected, both without the key's
# latest timestamp, and then what that timestamp will add to each.
STARTED, CLOCK, EARLIER_CLOCK, DOUBTED, POOL_TIME, KEY_FIELDS = range(EXPERTS, EXPERTS + 6)
EXPECTED, NEW, NEW_EXPECTED, OUTCOME_FIELDS = range(WIDTH, WIDTH + 4)
# The pool starts with VIEW numbers: the experts' weights, those of POOL_LIVES, the mean event
# weight (UNIT) and the mean gap. Their snapshot from before the latest timestamp follows, and
# `view` is the offset of either. Its counts come twice too.
UNIT, GAP, VIEW = range(EXPERTS + WIDTH, EXPERTS + WIDTH + 3)
EVENTS, GAPS, TIES = range(2 * VIEW, 2 * VIEW + 3)
TIMED, POOL_FIELDS = TIES + ties.RUN, TIES + ties.FIELDS
POOL_OUTCOME_FIELDS = 2 * WIDTH
# Working space: SCRATCH numbers, then OUTCOME_SCRATCH for each outcome, starting with its lanes.
_SCALE, SCRATCH = EXPERTS, EXPERTS + WIDTH
_EXPECTED, _LONG_RUN, _BASE, _MEAN, _TILTED, OUTCOME_SCRATCH = range(WIDTH, WIDTH + 6)


@inlined
def _sum(x: Any) -> Any:
    low = (lane(x, 0) + lane(x, 1)) + (lane(x, 2) + lane(x, 3))
    return low + ((lane(x, 4) + lane(x, 5)) + (lane(x, 6) + lane(x, 7)))


@inlined
def _nudged(weights: Any, step: Any) -> Any:
    """weights · (1 + step), at most halved or doubled, since a rare outcome has a steep slope."""
    return weights * (1.0 + if_below(step, -0.5, -0.5, if_below(step, 1.0, step, 1.0)))


@inlined
def long_run(scratch: Floats, outcome: int) -> float:
    """An outcome's long-run pooled share, as the last `blend` or `learn` saw it."""
    return float(scratch[SCRATCH + outcome * OUTCOME_SCRATCH + _LONG_RUN])


@inlined
def is_tied(pool: Floats, time: int) -> bool:
    """Whether a forecast at this time must leave out the latest timestamp's events."""
    return ties.sees_snapshot(pool[TIES:], time)


@inlined
def lateness(pool: Floats, memory: Floats, time: int) -> int:
    """UNPOOLED if the pool's snapshot, or what the key learned from the pool, knows of `time`."""
    late = ties.lateness(pool[TIES:], time)
    has_learned = memory[STARTED] and time_at(memory, POOL_TIME) >= time
    return ties.UNPOOLED if late == ties.TOO_LATE or (has_learned and is_tied(pool, time)) else late


@inlined
def learns_from_snapshot(pool: Floats, its_ties: Floats, time: int) -> bool:
    """Weights learn from what a forecast could see, unless a wrong date may have frozen that."""
    behind = (time_at(its_ties, ties.LATEST) / 1e9 - time / 1e9) / LONG_GAP
    return ties.sees_snapshot(its_ties, time) and not 0 < pool[GAP] < behind


@inlined
def draws_of(pool: Floats, weight: float) -> float:
    """The event's weight over the mean weight, but at most 1. It scales each step of learning."""
    return float(min(weight / (pool[UNIT] or weight), 1.0))


@inlined
def _undoes_leap(memory: Floats, time: int) -> bool:
    """Whether the key's doubted time was a wrong date: this one is far nearer the one before."""
    if not memory[DOUBTED] or time == NO_TIME:
        return False
    return bool(4 * abs(time / 1e9 - memory[EARLIER_CLOCK]) < abs(time / 1e9 - memory[CLOCK]))


@inlined
def _left_after(gap: float, mean_gap: float) -> float:
    """The slow lane's share. It stops short of 0, so that a wrong date's ageing can be undone."""
    return math.exp2(-min(gap / (mean_gap * TIME_LIVES[1]), 20.0))


@inlined
def _by_time(slow: float) -> Any:
    """The share that a gap leaves of each lane. Only the last two lanes forget by time."""
    return with_lane(with_lane(spread(1.0), slow**_FASTER, WIDTH - 2), slow, WIDTH - 1)


@inlined
def _note_gap(pool: Floats, gap: float) -> None:
    """One absurd gap must not set the scale for long, so it is capped."""
    pool[GAPS] = min(pool[GAPS] + 1, GAP_EVENTS)
    pool[GAP] += (min(gap, GAP_EVENTS * pool[GAP] or gap) - pool[GAP]) / pool[GAPS]


@inlined
def _keep_time(pool: Floats, memory: Floats, gap: float, time: int) -> None:
    """Move the key's clock. A long gap counts towards the mean only once it is confirmed."""
    timed, mean = time != NO_TIME, pool[GAP]
    if gap > 0:
        if _undoes_leap(memory, time):
            memory[CLOCK] = memory[EARLIER_CLOCK]
        elif memory[DOUBTED]:
            _note_gap(pool, abs(memory[CLOCK] - memory[EARLIER_CLOCK]))
        if timed and 0 < LONG_GAP * mean < gap:
            memory[EARLIER_CLOCK], memory[DOUBTED] = memory[CLOCK], _left_after(gap, mean)
        else:
            memory[DOUBTED] = 0
            _note_gap(pool, gap)
    elif gap < 0:  # the lanes have taken in counts that the long gap did not age
        memory[DOUBTED] = 0
    if timed or not pool[TIMED]:
        memory[STARTED], memory[CLOCK] = 1 + timed, time / 1e9 if timed else pool[EVENTS]


@inlined
def _gap(pool: Floats, memory: Floats, time: int) -> float:
    """The distance from the key's last event, or −1. Without times, the pool's events count."""
    timed = time != NO_TIME
    if memory[STARTED] != 1 + timed or (pool[TIMED] and not timed):
        return -1.0
    if _undoes_leap(memory, time):
        return float(max(abs(time / 1e9 - memory[EARLIER_CLOCK]), 1e-9))
    return float(abs((time / 1e9 if timed else pool[EVENTS]) - memory[CLOCK]))


@inlined
def _prepare(
    pool: Floats, memory: Floats, prior: Floats, view: int, tied: bool, time: int, scratch: Floats
) -> tuple[Any, float]:
    """Fill the key's aged counts, the pooled mean m and the tilted mean t. With pooled counts N,

        base ∝ N(∞) + prior;   m = Σ weight(r) · (N(r) + Σprior · base)/(ΣN(r) + Σprior)
        t ∝ m · (seen + TILT_EVENTS)/(expected + TILT_EVENTS), where `expected` sums the past m

    Return each lane's total, and the doubt in m as a guide to the long run:

        doubt = Σ(m − base)²/Σ base(1 − base) + 1/(ΣN(∞) + Σprior)
    """
    unit, first = pool[view + UNIT] or 1.0, POOL_FIELDS + tied * WIDTH
    gap = _gap(pool, memory, time)
    kept, added = (load(_KEPT, 0), spread(1.0)) if gap else (spread(1.0), spread(0.0))
    if gap > 0 and pool[view + GAP]:
        added = _by_time(_left_after(gap, pool[view + GAP]))
        kept = kept * added
        if _undoes_leap(memory, time):
            kept = kept / _by_time(memory[DOUBTED])
    strength, n, pooled = 0.0, spread(0.0), spread(0.0)
    for i in range(len(prior)):
        own, at = KEY_FIELDS + i * OUTCOME_FIELDS, SCRATCH + i * OUTCOME_SCRATCH
        counts = load(memory, own) * kept + memory[own + NEW] * added
        store(scratch, at, counts)
        expected = memory[own + EXPECTED] * lane(kept, TILT_LANE)
        scratch[at + _EXPECTED] = expected + memory[own + NEW_EXPECTED] * lane(added, TILT_LANE)
        strength, n = strength + unit * prior[i], n + counts
        pooled = pooled + load(pool, first + i * POOL_OUTCOME_FIELDS)
    scale = 1.0 / (pooled + strength)
    store(scratch, _SCALE, scale)
    weights = (1.0 + load(pool, view + EXPERTS)) * scale * (1 / WIDTH)
    tilts = swing = variance = 0.0
    for i in range(len(prior)):
        at, counts = SCRATCH + i * OUTCOME_SCRATCH, load(pool, first + i * POOL_OUTCOME_FIELDS)
        base = (lane(counts, WIDTH - 1) + unit * prior[i]) * lane(scale, WIDTH - 1)
        mean, pseudocount = _sum(weights * (counts + strength * base)), unit * TILT_EVENTS
        tilt = mean * (
            (scratch[at + TILT_LANE] + pseudocount) / (scratch[at + _EXPECTED] + pseudocount)
        )
        scratch[at + _LONG_RUN], scratch[at + _BASE] = base, strength * base
        scratch[at + _MEAN] = mean
        scratch[at + _TILTED], tilts = tilt, tilts + tilt
        swing, variance = swing + (mean - base) ** 2, variance + base * (1 - base)
    for i in range(len(prior)):
        scratch[SCRATCH + i * OUTCOME_SCRATCH + _TILTED] *= 1 / tilts
    return n * (1 / unit), swing / max(variance, 1e-9) + unit * lane(scale, WIDTH - 1)


@inlined
def _forecast(
    pool: Floats,
    memory: Floats,
    prior: Floats,
    view: int,
    tied: bool,
    time: int,
    counts: Floats,
    learned_prior: Floats,
    scratch: Floats,
) -> tuple[float, float, float, float]:
    """Fill α's two parts. Return α₀, 1/Σtrust, and p's shares for the two centres.

    p is the mean of the experts' forecasts, by trust. With A and H the arithmetic and harmonic
    means of their α₀ (A alone is too sure, and H too wary), and b the centres' share of p,

        1/α₀ = 1/√(A·H) + b² · doubt

    The last term keeps intervals honest while p follows a passing swing of the pooled mean.
    """
    n, doubt = _prepare(pool, memory, prior, view, tied, time, scratch)
    trusts = shares = plains = tilts = sizes = spread(0.0)
    for row in range(ROWS):
        trust = (1.0 + load(pool, view + row * WIDTH)) * (1.0 + load(memory, row * WIDTH))
        inverse = 1.0 / (n + STRENGTHS[row])
        store(scratch, row * WIDTH, inverse)
        trusts, shares = trusts + trust, shares + trust * inverse
        sizes = sizes + trust * (n + STRENGTHS[row])
        if row < PLAIN_ROWS:
            plains = plains + trust * inverse * STRENGTHS[row]
        else:
            tilts = tilts + trust * inverse * STRENGTHS[row]
    per_trust = 1 / _sum(trusts)
    plain, tilted = _sum(plains) * per_trust, _sum(tilts) * per_trust
    total = 1 / (math.sqrt(_sum(shares) / _sum(sizes)) + (plain + tilted) ** 2 * doubt)
    shares = shares * (total * per_trust / (pool[view + UNIT] or 1.0))
    for i in range(len(prior)):
        at = SCRATCH + i * OUTCOME_SCRATCH
        counts[i] = _sum(shares * load(scratch, at))
        learned_prior[i] = total * (plain * scratch[at + _MEAN] + tilted * scratch[at + _TILTED])
    return total, per_trust, plain, tilted


@inlined
def blend(
    pool: Floats,
    memory: Floats,
    prior: Floats,
    time: int,
    counts: Floats,
    learned_prior: Floats,
    scratch: Floats,
) -> None:
    """Fill a key's effective counts and prior, in events of average weight. Their sum is its α.

    At the latest timestamp, this leaves that timestamp's counts out, and reads the pool as it
    stood before. NO_TIME takes in everything, which is what a forecast after an event wants.
    """
    tied = is_tied(pool, time)
    _forecast(pool, memory, prior, tied * VIEW, tied, time, counts, learned_prior, scratch)


@inlined
def learn(
    pool: Floats,
    memory: Floats,
    prior: Floats,
    outcome: int,
    weight: float,
    time: int,
    counts: Floats,
    learned_prior: Floats,
    scratch: Floats,
) -> None:
    """Fill the α that the event is scored against, score it, and count it unless its weight is 0.

    Each weight follows the slope g of ln p(outcome): weight ← weight · (1 + rate · g), and then
    gives up a little to an even spread. For a key's factor, g = p(expert)/p − 1.
    """
    timed, gap = time != NO_TIME, _gap(pool, memory, time)
    tied = learns_from_snapshot(pool, pool[TIES:], time)
    total, per_trust, plain, tilted = _forecast(
        pool, memory, prior, 0, tied, time, counts, learned_prior, scratch
    )
    if weight == 0:
        return
    if timed and not pool[TIMED]:
        pool[GAP] = pool[GAPS] = 0.0  # they were in events
    if timed and ties.renews_snapshot(pool[TIES:], time):
        for j in range(0, UNIT, WIDTH):
            store(pool, VIEW + j, load(pool, j))
        pool[VIEW + UNIT], pool[VIEW + GAP] = pool[UNIT], pool[GAP]
        for i in range(POOL_FIELDS, POOL_FIELDS + len(prior) * POOL_OUTCOME_FIELDS, 2 * WIDTH):
            store(pool, i + WIDTH, load(pool, i))
    draws = draws_of(pool, weight)
    rate = draws * min(max(SHARED_RATE / math.sqrt(1 + pool[EVENTS]), MIN_RATE), 1.0)
    at = SCRATCH + outcome * OUTCOME_SCRATCH
    per_p = total / (counts[outcome] + learned_prior[outcome])
    seen = load(scratch, at) * (1 / (pool[UNIT] or 1.0))
    mean, tilt = scratch[at + _MEAN], scratch[at + _TILTED]
    sums = derivatives = spread(0.0)
    for row in range(ROWS):
        j, centre = row * WIDTH, mean if row < PLAIN_ROWS else tilt
        slope = (seen + STRENGTHS[row] * centre) * load(scratch, j) * per_p - 1.0
        factor = (1.0 + load(memory, j)) * (EXPERTS * per_trust)
        store(
            memory, j, (factor * (1.0 + draws * KEY_RATE * slope) - 1.0) * (1 - draws * KEY_SHARE)
        )
        shared = _nudged(1.0 + load(pool, j), rate * factor * slope)
        store(pool, j, shared)
        sums = sums + shared
    scale, remains = EXPERTS / _sum(sums), 1 - rate * FLOOR
    for j in range(0, EXPERTS, WIDTH):
        store(pool, j, (load(pool, j) * scale - 1.0) * remains)
    for i in range(len(prior)):
        own, at = KEY_FIELDS + i * OUTCOME_FIELDS, SCRATCH + i * OUTCOME_SCRATCH
        pooled, hit = POOL_FIELDS + i * POOL_OUTCOME_FIELDS, 1.0 if i == outcome else 0.0
        # ∂p/∂m. The tilted mean is normalised, so every outcome has a say.
        derivative = (
            plain * hit + tilted * tilt * (hit - scratch[at + _TILTED]) / scratch[at + _MEAN]
        )
        derivatives = derivatives + derivative * (
            load(pool, pooled + tied * WIDTH) + scratch[at + _BASE]
        )
        added = weight * (hit + _NEGLIGIBLE)
        store(pool, pooled, load(pool, pooled) * load(_POOL_KEPT, 0) + added)
        store(memory, own, load(scratch, at))
        memory[own + EXPECTED], same_time = scratch[at + _EXPECTED], gap == 0
        memory[own + NEW] = same_time * memory[own + NEW] + added
        expected = weight * scratch[at + _MEAN]
        memory[own + NEW_EXPECTED] = same_time * memory[own + NEW_EXPECTED] + expected
    slope = (derivatives * load(scratch, _SCALE) - plain * mean) * per_p
    rates = _nudged(1.0 + load(pool, EXPERTS), rate * slope)
    store(pool, EXPERTS, (rates * (WIDTH / _sum(rates)) - 1.0) * remains)
    _keep_time(pool, memory, gap, time)
    set_time(memory, POOL_TIME, time_at(pool, TIES + ties.LATEST) if timed else NO_TIME)
    pool[EVENTS] += 1
    pool[UNIT] += (weight - pool[UNIT]) / pool[EVENTS]
