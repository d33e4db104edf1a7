"""The forecast from before an event, which sees no event at its time or after it."""

from typing import Any

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.counting import adaptive, forecasting, ties
from urnstream.kernels.counting.event import Pool
from urnstream.kernels.counting.layout import (
    HORIZON,
    PRIOR,
    SEQ,
    STATUS,
    UNLISTED,
    clear,
    copy,
    extent,
)
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.views import part


@inlined
def write_before(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    k: int,
    prior: Floats,
    parameters: Floats,
    pool: Pool | None,
    location: Int64s | None,
    event: Any,
    scratch: Floats,
    blank: Floats,
    out: Any,
    row: int,
) -> None:
    """Call this before the snapshot takes note of the event. `blank` is room for a record.

    An event that is too late for its key's snapshot gets the prior. One that is too late only for
    the pool gets the textbook forecast from its key's counts.
    """
    time, horizon, size = event.time, parameters[HORIZON], len(prior)
    shown, late = record, 0
    # A record that has just been wiped has nothing to hide.
    if len(snapshot) and (event.counted or record[SEQ]):
        shown = snapshot if ties.sees_snapshot(snapshot, time) else record
        late = ties.lateness(snapshot, time) if len(out.lateness) else 0
    if len(out.lateness):
        if pool is not None:
            late |= adaptive.lateness(pool.numbers, part(shown, *extent(layout.memory, k)), time)
        out.lateness[row] = late
    if late & (ties.TOO_LATE | ties.UNPOOLED):
        clear(blank)
        for place in (layout.counts, layout.size):
            at, length = extent(place, k)
            copy(shown, at, blank, at, 0 if late & ties.TOO_LATE else length)
        if location is not None:  # in open mode, even a label is news of an event
            at, named = extent(layout.prior, k)[0], len(parameters) - PRIOR
            copy(record, at, blank, at, named if location[STATUS] == UNLISTED else size)
        shown = blank
    own = prior if location is None else part(shown, extent(layout.prior, k)[0], size)
    if pool is not None and late & ties.UNPOOLED:
        forecasting.write_forecast(
            shown, layout, k, own, parameters, None, time, horizon, scratch, out, row
        )
        first, stride = forecasting.row_cells(out, row, size)
        for cell in range(first, first + size * stride if len(out.a) else first, stride):
            out.count_a[cell], out.count_b[cell] = out.a[cell], out.b[cell]
    else:
        forecasting.write_forecast(
            shown, layout, k, own, parameters, pool, time, horizon, scratch, out, row
        )
    out.seq[row] = record[SEQ] + event.counted
