"""Counting batches of valid events.

Counting is serial and quick. Intervals are slow, and are left to the other threads.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa

from urnstream.base.arrays import Floats, Int32s, to_arrow
from urnstream.base.labels import TEXT
from urnstream.base.threads import ahead, in_parallel
from urnstream.events.fields import Events
from urnstream.events.times import TIMESTAMP
from urnstream.kernels.counting.layout import DATA_WANTED, QUEUE_WANTED, WATERMARK
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES
from urnstream.state.records import Records
from urnstream.state.rows import NO_PLAN, Extras, Forecasts, RowLayout

_CELLS_PER_JOB = 200_000
_MIN_WIDE_ROWS = 2000  # a wide job costs some microseconds for each column


def count(
    records: Records, plan: Floats, batches: Iterable[Events], form: RowLayout, schema: pa.Schema
) -> pa.Table:
    step = _CELLS_PER_JOB // (8 if records.model.markets else records.defaults)
    step = max(step, _MIN_WIDE_ROWS if form.wide else 1)
    parts = (batch[i : i + step] for batch in batches for i in range(0, len(batch), step))
    numbered = ahead(lambda part: (part, records.index.numbers(part.keys, add=True)), parts)
    jobs = (job for part, slots in numbered for job in _count(records, plan, part, slots, form))
    done = (pa.RecordBatch.from_arrays(columns, schema=schema) for columns in in_parallel(jobs))
    return pa.Table.from_batches(done, schema)


def add(records: Records, events: Events) -> None:
    """Count without making rows."""
    for _ in _count(
        records,
        NO_PLAN,
        events,
        records.index.numbers(events.keys, add=True),
        RowLayout(wide=False),
    ):
        pass


def _count(
    records: Records, plan: Floats, events: Events, slots: Int32s, form: RowLayout
) -> Iterator[Callable[[], list[pa.Array]]]:
    looks_back = form.before or bool(form.stage and form.stage.needs_earlier)
    records.open_slots(slots, hold=looks_back and len(events.times) > 0)
    count_events = records.count_events(PLAIN=not looks_back and events.weights.ndim == 1)
    while len(slots):
        cells = len(slots) * records.defaults
        if records.model.markets:
            cells = min(_CELLS_PER_JOB, 2 * MAX_OUTCOMES * len(slots))
        out, done, short = Forecasts(records, len(slots), cells, plan, form.stage), 0, True
        clock = int(records.counters[WATERMARK])
        while short:
            wanted = records.counters[DATA_WANTED], records.counters[QUEUE_WANTED]
            done = count_events(
                *(
                    records.data,
                    records.held,
                    records.parameters,
                    records.section_array,
                    records.counters,
                ),
                *(records.pool, records.queues, records.locations),
                *(slots, events.outcomes, events.weights.ravel(), events.times),
                *(form.before, form.wide, done, out.earlier, records.scratch, *out.buffers),
            )
            if short := wanted != (records.counters[DATA_WANTED], records.counters[QUEUE_WANTED]):
                records.reserve(len(records))
        part = events[:done]
        extras = (
            form.stage.step(records, slots[:done], part, out, form, clock) if form.stage else Extras
        )
        yield partial(_columns, records.labels.texts(), out, part, form, extras)
        events, slots = events[done:], slots[done:]


def _columns(
    labels: pa.Array, out: Forecasts, events: Events, form: RowLayout, extras: Callable[[], Extras]
) -> list[pa.Array]:
    tallied = events.outcomes[0] < 0
    outcome = pa.nulls(len(events), TEXT) if tallied else labels.take(to_arrow(events.outcomes))
    leading = [events.keys.cast(TEXT), outcome]
    leading += [to_arrow(events.times).view(TIMESTAMP)] if len(events.times) else []
    return out.columns(len(events), form, leading, events.kept, extras())
