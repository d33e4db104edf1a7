"""From a record to p, and to the Beta distribution behind each outcome's intervals.

`pool` is None unless the model is adaptive. `scratch` holds p, the counts and the prior, in turn.
"""

from typing import Any

from urnstream.base.arrays import Floats
from urnstream.kernels.counting import adaptive, dispersion
from urnstream.kernels.counting.counts import FADED, MEAN
from urnstream.kernels.counting.layout import HORIZON, MEASURED, SEQ, copy, extent
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part


@inlined
def fill_alpha(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    pool: Floats | None,
    time: int,
    scratch: Floats,
) -> None:
    """Put the two parts of α in the scratch. A withdrawn outcome has neither."""
    size = len(prior)
    if pool is not None:
        counts, learned = scratch[size : 2 * size], scratch[2 * size : 3 * size]
        memory = part(record, *extent(layout.memory, k))
        adaptive.blend(pool, memory, prior, time, counts, learned, scratch[3 * size :])
    else:
        counts = part(record, *extent(layout.counts, k))
        for i in range(size):
            scratch[size + i] = counts[i] if prior[i] else 0.0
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
    record: Floats, layout: Any, k: int, size: int, pool: Floats | None, scratch: Floats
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
def forecast(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Floats | None,
    time: int,
    horizon: float,
    scratch: Floats,
    cells: tuple[Floats, Floats, Floats],
    first: int,
    stride: int,
) -> tuple[float, float]:
    """Fill the cells' p and, unless they are empty, their a and b.

    Outcome i goes to cell `first + i * stride`. With the concentration c that it uses, and its
    share q of α in effective draws, a = cq and b = c(1 − q). Without weights q is p. Return the sum
    of the counts, and the mean of (c + horizon)/(c + 1).
    """
    (p, a, b), size = cells, len(prior)
    fill_alpha(record, layout, k, prior, pool, time, scratch)
    n, total = sums(size, scratch)
    for i in range(size):
        p[first + i * stride] = scratch[i] = (scratch[size + i] + scratch[2 * size + i]) / total
    if parameters[MEASURED] and weights_to_draws(record, layout, k, size, pool, scratch):
        total = sums(size, scratch)[1]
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
        cell, share = first + i * stride, 1.0
        outcomes += scratch[i] > 0
        if parameters[MEASURED]:
            evidence = part(record, *extent(layout.evidence, k))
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
def write_forecast(
    record: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Floats | None,
    time: int,
    horizon: float,
    scratch: Floats,
    out: Any,
    row: int,
) -> None:
    """`forecast` into a row of some `Buffers`."""
    size = len(prior)
    first, stride = (row, len(out.seq)) if out.by_outcome else (row * size, 1)
    if layout.labels[3]:
        first, stride = out.offsets[row], 1
        out.offsets[row + 1] = first + size
    cells = out.p, out.a, out.b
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
