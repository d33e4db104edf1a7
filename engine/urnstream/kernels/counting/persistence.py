"""Where an adaptive key's next `horizon` events will fall: how much of its present state will last.

The forecast q aims at the next event, and so follows bursts that are over long before the horizon.
Count intervals therefore centre on l + λ(q − l), where l is the key's long-run frequencies. λ is
the slope of a regression of later outcomes y − l on d = q − l, with weights that fall by 1 − gain
at each event between the two. Running means of d, d·l and d² give its sums with no queue.
"""

from urnstream.base.arrays import Floats
from urnstream.kernels.counting import adaptive
from urnstream.kernels.runtime.jit import inlined

EXPECTED, SQUARED, COVARIANCE, VARIANCE, KEY_FIELDS = range(5)
OUTCOME_FIELDS = 1  # the running mean of d

POOLED_EVENTS = 8.0  # the long-run frequencies start from so many of the pooled mean
FIRST_SLOPE, FIRST_VARIANCE = 0.5, 1.0  # worth about a hundred events that are 10% from l
MEMORY_HORIZONS = 50.0


@inlined
def fill_alpha(
    sums: Floats, counts: Floats, per_count: float, stretch: float, scratch: Floats, ahead: Floats
) -> float:
    """From q's α in the scratch, fill `ahead` with the centre, its α, and l. Return its α₀.

    `stretch` is the horizon over the model's own. What lasts for τ events has λ ≈ τ/(τ + horizon),
    which carries λ over. The two concentrations blend as variances do.
    """
    size, total, draws = len(counts), 0.0, POOLED_EVENTS
    for i in range(size):
        total += scratch[size + i] + scratch[2 * size + i]
        draws += counts[i] * per_count
    slope = (sums[COVARIANCE] + FIRST_SLOPE * FIRST_VARIANCE) / (sums[VARIANCE] + FIRST_VARIANCE)
    slope = min(max(slope, 0.0), 1.0)
    if stretch != 1:
        slope /= slope + (1 - slope) * stretch
    near, far, per_draw = slope / total, 1 - slope, 1 / draws
    blended = 1 / (near + far * per_draw)
    for i in range(size):
        pooled = POOLED_EVENTS * adaptive.long_run(scratch[3 * size :], i)
        ahead[3 * size + i] = lasting = (counts[i] * per_count + pooled) * per_draw
        ahead[i] = near * (scratch[size + i] + scratch[2 * size + i]) + far * lasting
        ahead[size + i], ahead[2 * size + i] = ahead[i] * blended, 0.0
    return blended


@inlined
def observe(sums: Floats, q: Floats, lasting: Floats, outcome: int, horizon: float) -> None:
    """Take in an event, given the q and l that stood before it."""
    gain, expected, squared = 2 / (horizon + 1), 0.0, 1e-100
    for i in range(len(q)):
        d = q[i] - lasting[i]
        sums[KEY_FIELDS + i] += gain * (d - sums[KEY_FIELDS + i])
        expected, squared = expected + d * lasting[i], squared + d * d
    sums[EXPECTED] += gain * (expected - sums[EXPECTED])
    sums[SQUARED] += gain * (squared - sums[SQUARED])
    kept = 1 - 1 / (MEMORY_HORIZONS * horizon)
    sums[COVARIANCE] = sums[COVARIANCE] * kept + sums[KEY_FIELDS + outcome] - sums[EXPECTED]
    sums[VARIANCE] = sums[VARIANCE] * kept + sums[SQUARED]
