"""From a record to p, and to the Beta distribution behind each outcome's intervals.

`pool` is None unless the model is adaptive. `scratch` holds p, the counts and the prior, in turn.
"""

from typing import Any

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.counting import adaptive, context, dispersion, persistence
from urnstream.kernels.counting.counts import FADED, MEAN
from urnstream.kernels.counting.event import Contexts, Pool
from urnstream.kernels.counting.layout import HORIZON, MEASURED, SEQ, copy, extent
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part

OUTCOME_SCRATCH = 12 + adaptive.OUTCOME_SCRATCH
"""For each outcome: p, count and prior; adaptive mode's; `room_ahead`'s 4; `count_event`'s 5."""


@inlined
def _has_own_outcomes(layout: Any) -> bool:
    return bool(extent(layout.labels, 1)[1])


@inlined
def fill_alpha(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    pool: Pool | None,
    time: int,
    scratch: Floats,
) -> None:
    """Put the two parts of α in the scratch. A withdrawn outcome has neither."""
    size = len(prior)
    if pool is not None:
        counts, learned = scratch[size : 2 * size], scratch[2 * size : 3 * size]
        memory = part(record, *extent(layout.memory, k))
        adaptive.blend(pool.numbers, memory, prior, time, counts, learned, scratch[3 * size :])
    else:
        counts = part(record, *extent(layout.counts, k))
        for i in range(size):
            withdrawn = _has_own_outcomes(layout) and not prior[i]
            scratch[size + i] = 0.0 if withdrawn else counts[i]
            scratch[2 * size + i] = prior[i]


@inlined
def sums(size: int, scratch: Floats) -> tuple[float, float]:
    """The sum of the counts in the scratch, and α₀."""
    n = total = 0.0
    for i in range(size):
        n += scratch[size + i]
        total += scratch[size + i] + scratch[2 * size + i]
    return n, total


@inlined
def weights_to_draws(
    record: Floats, layout: Any, k: int, size: int, pool: Pool | None, scratch: Floats
) -> bool:
    """Turn the counts in the scratch into effective draws, and say whether that changed them."""
    event_size, scaled = part(record, *extent(layout.size, k)), size
    if not event_size[MEAN]:
        return False
    # Kish's number ignores a decay that all events share, so FADED counts only up to the half at
    # which it stands in a steady stream. A silent key's intervals then widen.
    typical = event_size[MEAN] * max(1 - event_size[FADED], 0.5)
    if pool is not None:  # all of its α was learned from the weights, in events of average weight
        weight, events = 0.0, record[extent(layout.evidence, k)[0] + dispersion.EVENTS]
        for count in part(record, *extent(layout.counts, k)):
            weight += count
        typical, scaled = max(typical * events / weight, 1.0), 2 * size
    for i in range(scaled):
        scratch[size + i] /= typical
    return True


@inlined
def room_ahead(size: int) -> tuple[int, int]:
    """The start and length of the part of the scratch that `persistence` fills."""
    return (3 + adaptive.OUTCOME_SCRATCH) * size + adaptive.SCRATCH, 4 * size


@inlined
def fill_ahead(record: Floats, layout: Any, k: int, stretch: float, scratch: Floats) -> float:
    """Fill `room_ahead` for an adaptive key's coming counts, and return their α₀."""
    per_count = 1 / (record[extent(layout.size, k)[0] + MEAN] or 1.0)
    sums = part(record, *extent(layout.persistence, k))
    counts = part(record, *extent(layout.counts, k))
    ahead = part(scratch, *room_ahead(k))
    return persistence.fill_alpha(sums, counts, per_count, stretch, scratch, ahead)


@inlined
def _fill_betas(
    evidence: Floats,
    measured: bool,
    parameters: Floats,
    horizon: float,
    size: int,
    total: float,
    scratch: Floats,
    cells: tuple[Floats, Floats, int, int],
) -> float:
    """From the shares q and the α in the scratch, fill the cells' a and b, unless they are empty.

    With the concentration c that an outcome uses, a = cq and b = c(1 − q). Return the mean of
    (c + horizon)/(c + 1).
    """
    a, b, first, stride = cells
    if len(b):
        # The other outcomes are summed on each side, since α₀ − α cancels when α dominates.
        later = 0.0
        for i in range(size - 1, -1, -1):
            b[np.uint64(first + i * stride)] = later
            later += scratch[size + i] + scratch[2 * size + i]
        earlier = 0.0
        for i in range(size):
            cell = np.uint64(first + i * stride)
            a[cell] = alpha = scratch[size + i] + scratch[2 * size + i]
            b[cell] += earlier
            earlier += alpha
    textbook = (total + horizon) / (total + 1)
    if not (measured and dispersion.is_widened(evidence)):
        return textbook
    excess = outcomes = 0.0
    for i in range(size):
        outcomes += scratch[i] > 0
        used = dispersion.concentration(evidence, i, scratch[i], total, parameters[HORIZON])
        if used != total:
            excess += (used + horizon) / (used + 1) - textbook
            if len(b):
                a[first + i * stride] *= used / total
                b[first + i * stride] *= used / total
    return textbook + excess / outcomes


@inlined
def _apply_context(
    contexts: Contexts | None, key: Floats, tied: bool, size: int, scratch: Floats
) -> bool:
    if contexts is None:
        return False
    n, total = sums(size, scratch)
    context.apply(contexts, key, tied, size, n, total, scratch)
    return True


@inlined
def forecast(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Pool | None,
    time: int,
    horizon: float,
    scratch: Floats,
    cells: tuple[Floats, Floats, Floats, Floats, Floats],
    first: int,
    stride: int,
) -> tuple[float, float]:
    """Fill the cells' p, θ's a and b and, in adaptive mode, the a and b of the coming counts.

    Outcome i goes to cell `first + i * stride`. Return the sum of the key's counts, and the
    dispersion of those to come.
    """
    (p, a, b, count_a, count_b), size, measured = cells, len(prior), parameters[MEASURED] != 0
    fill_alpha(record, layout, k, prior, pool, time, scratch)
    n, total = sums(size, scratch)
    for i in range(size):
        scratch[i] = (scratch[size + i] + scratch[2 * size + i]) / total
        p[np.uint64(first + i * stride)] = scratch[i]
    if measured and weights_to_draws(record, layout, k, size, pool, scratch):
        total = sums(size, scratch)[1]
        for i in range(size):
            scratch[i] = (scratch[size + i] + scratch[2 * size + i]) / total
    evidence, out = part(record, *extent(layout.evidence, k)), (a, b, first, stride)
    if pool is None:
        return n, _fill_betas(evidence, measured, parameters, horizon, size, total, scratch, out)

    ahead, its_total = part(scratch, 0, 3 * size), total
    if measured:
        its_total = fill_ahead(record, layout, k, horizon / parameters[HORIZON], scratch)
        ahead = part(scratch, *room_ahead(size))
    errors, to = part(record, *extent(layout.count_evidence, k)), (count_a, count_b, first, stride)
    spread = _fill_betas(errors, measured, parameters, horizon, size, its_total, ahead, to)
    key, tied = part(record, *extent(layout.previous, k)), adaptive.is_tied(pool.numbers, time)
    if _apply_context(pool.contexts, key, tied, size, scratch):
        measured = False  # the key's errors are in part what the context has just explained
        for i in range(size):
            p[first + i * stride] = scratch[i]
    if len(b):
        _fill_betas(evidence, measured, parameters, horizon, size, total, scratch, out)
    return n, spread


@inlined
def row_cells(out: Any, row: int, size: int) -> tuple[int, int]:
    """A row's first cell in some `Buffers` and the step to its next, where keys share outcomes."""
    return (row, len(out.seq)) if out.by_outcome else (row * size, 1)


@inlined
def write_forecast(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Pool | None,
    time: int,
    horizon: float,
    scratch: Floats,
    out: Any,
    row: int,
) -> None:
    """`forecast` into a row of some `Buffers`."""
    size = len(prior)
    first, stride = row_cells(out, row, size)
    if _has_own_outcomes(layout):
        first, stride = out.offsets[row], 1
        out.offsets[row + 1] = first + size
    cells = out.p, out.a, out.b, out.count_a, out.count_b
    out.seq[row] = record[SEQ]
    out.n[row], out.dispersion[row] = forecast(
        record, layout, k, prior, parameters, pool, time, horizon, scratch, cells, first, stride
    )
    if len(out.counts):
        copy(scratch, size, out.counts, first, size)
        copy(scratch, 2 * size, out.prior, first, size)


@inlined
def write_labels(record: Floats, layout: Any, k: int, size: int, out: Any, row: int) -> None:
    labels = part(record, *extent(layout.labels, k))
    for i in range(size):
        out.labels[out.offsets[row] + i] = labels[i]
