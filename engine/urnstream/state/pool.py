"""What the keys of an adaptive state share: making it, reading it, and saving its context rows.

The pool's numbers are few, and go in a checkpoint's header. The rows of context values may be many,
so they go in blocks of their own, whose `key` is null.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int64s, to_arrow
from urnstream.base.labels import TEXT
from urnstream.events.context import codes_of
from urnstream.kernels.counting import adaptive, context
from urnstream.kernels.counting import context_table as table
from urnstream.kernels.counting.event import Contexts, Pool
from urnstream.kernels.runtime.lanes import WIDTH
from urnstream.model.settings import Model

COLUMNS = ("context", "held_context")
MOST_NUMBERS = 1 << 25
"""In all the rows of a state's context values. Memory is taken only as they are used."""
_NUMBERS_PER_BLOCK = 1 << 20


def fresh(model: Model) -> Pool:
    k = len(model.outcomes)
    pooled = adaptive.POOL_FIELDS + adaptive.POOL_OUTCOME_FIELDS * k
    if not model.contextual:
        return Pool(np.zeros(pooled), None)
    columns, width = len(model.context), WIDTH * (1 + k)
    views = 2 * (1 + columns + model.previous)
    buckets = 1 << max(MOST_NUMBERS // (views * table.WAYS * width), 1).bit_length() - 1
    most_rows = views * buckets * table.WAYS
    weights = context.BLOCKS * WIDTH * (1 + views) + context.GAINS + columns + 2
    numbers = _aligned(pooled + weights, pooled)
    contexts = Contexts(
        values=np.zeros(columns),
        labels=codes_of(pa.array(model.outcomes, TEXT)),
        views=views,
        buckets=buckets,
        weights=numbers[pooled:],
        tags=np.zeros(most_rows, np.int64),
        rows=_aligned(2 * (1 + most_rows) * width),
        used=np.zeros(1, np.int64),
        work=_aligned(context.OUTCOME_WORK * k + context.VIEW_WORK * views),
        places=np.zeros((views, context.VIEW_PLACES), np.int64),
    )
    return Pool(numbers, contexts)


def _aligned(length: int, place: int = 0) -> Floats:
    """Zeros with a cache line starting at the place, since lanes that straddle two are slow."""
    memory = np.zeros(length + WIDTH)
    return memory[(-memory.ctypes.data // 8 - place) % WIDTH :][:length]


def learned(pool: Pool, model: Model) -> dict[str, Any]:
    """With context, `gains` is the mean log loss that each part of it has saved."""
    found = _learned_settings(pool.numbers, len(model.outcomes))
    if pool.contexts is None:
        return found
    sums = _sums(pool.contexts)
    gain, *gains, previous = (sums[context.GAINS :] / (sums[context.SCORED] or 1)).tolist()
    columns = dict(zip(model.context, gains, strict=True))
    gains_of = {"all": gain, "columns": columns, "previous": previous if model.previous else None}
    return found | {"gains": gains_of}


def _learned_settings(pool: Floats, outcomes_count: int) -> dict[str, Any]:
    """The long-run pooled mean, and the medians by shared weight of strength and half-life."""

    def median(values: Any, weights: Floats) -> float:
        order = np.argsort(values)
        return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])

    long_run = adaptive.POOL_FIELDS + WIDTH - 1  # the lane that never forgets
    counts = pool[long_run :: adaptive.POOL_OUTCOME_FIELDS][:outcomes_count]
    weights = 1 + pool[: adaptive.EXPERTS].reshape(adaptive.ROWS, WIDTH)
    by_events, by_time = np.split(weights.sum(axis=0), [len(adaptive.EVENT_LIVES)])
    half_life, unit = median(adaptive.EVENT_LIVES, by_events), "events"
    if by_time.sum() > by_events.sum() and pool[adaptive.GAP]:
        half_life = median(adaptive.TIME_LIVES, by_time) * float(pool[adaptive.GAP])
        unit = "seconds" if pool[adaptive.TIMED] else "events of any key"
    pooled = median(adaptive.POOL_LIVES, 1 + pool[adaptive.EXPERTS : adaptive.UNIT])
    return {
        "mean": (counts / counts.sum()).tolist() if counts.any() else None,
        "strength": median(adaptive.STRENGTHS, weights.sum(axis=1)),
        "half_life": half_life if half_life < np.inf else None,
        "half_life_unit": unit,
        "pool_half_life": pooled if pooled < np.inf else None,
    }


def _sums(contexts: Contexts) -> Floats:
    return contexts.weights[context.BLOCKS * WIDTH * (1 + contexts.views) :]


def _halves(contexts: Contexts) -> Floats:
    """The rows as they are, and as they were before their latest timestamps."""
    return contexts.rows.reshape(2, -1, WIDTH * (1 + len(contexts.labels)))


def copied_rows(contexts: Contexts, wanted: NDArray[np.bool_] | None = None) -> list[Floats]:
    """The wanted rows, or all, and their snapshots. Only the latest timestamp's need one."""
    now, snapshots = _halves(contexts)[:, 1 : 1 + contexts.used[0]]
    wanted = np.ones(len(now), np.bool_) if wanted is None else wanted
    timestamp = _sums(contexts)[context.TIMESTAMPS] or -1
    return [now[wanted], snapshots[wanted & (now[:, table.TIMESTAMP] == timestamp)]]


def blocks(copies: list[Floats], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for name, rows in zip(COLUMNS, copies, strict=True):
        for start in range(0, len(rows), step := max(_NUMBERS_PER_BLOCK // rows.shape[1], 1)):
            flat = to_arrow(rows[start : start + step].ravel())
            columns = {field.name: pa.nulls(1, field.type) for field in schema}
            columns[name] = pa.ListArray.from_arrays([0, len(flat)], flat)
            yield pa.record_batch(columns, schema)


def put_rows(contexts: Contexts, column: str, rows: Floats) -> None:
    """Each takes the place in its bucket that it had, from any row that is there."""
    codes, places = (rows[:, field].astype(np.int64) for field in (table.CODE, table.PLACE))
    views, ways = np.divmod(places, table.WAYS)
    if len(rows) and not 0 <= views.min() <= views.max() < contexts.views:
        raise ValueError("its context values do not fit its columns")
    cells = (views * contexts.buckets + codes % contexts.buckets) * table.WAYS + ways
    new = np.unique(cells[contexts.tags[cells] == 0])
    contexts.tags[new] = contexts.used[0] + 1 + np.arange(len(new))
    contexts.used[0] += len(new)
    numbers = contexts.tags[cells] % (1 << table.ROW_BITS)
    contexts.tags[cells] = codes >> table.SPARE_BITS << table.ROW_BITS | numbers
    _halves(contexts)[COLUMNS.index(column), numbers] = rows


class Changes:
    """Chooses the context rows for checkpoints that hold only some of the keys.

    Each row is assigned to a key, in turn. It is saved when it has changed, and whenever that key
    is saved. Successive checkpoints cover all the keys, and so all the rows.
    """

    def __init__(self) -> None:
        self._slots: Int64s = np.zeros(0, np.int64)
        self._events = 0.0

    def take(self, pool: Pool, keys: NDArray[np.bool_]) -> list[Floats]:
        """Copies of the rows that go with the wanted keys."""
        assert pool.contexts is not None
        used, since = pool.contexts.used[0], self._events
        self._events = pool.numbers[adaptive.EVENTS]
        if not len(keys):
            return copied_rows(pool.contexts)
        self._slots = np.r_[self._slots, np.arange(len(self._slots), used) % len(keys)]
        changed = _halves(pool.contexts)[0, 1 : 1 + used, table.LAST] > since
        return copied_rows(pool.contexts, changed | keys[self._slots])
