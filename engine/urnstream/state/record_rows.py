"""Records as Arrow rows, which is how they are saved, merged and moved.

Each section is a list column of its own name. The snapshot for ties has the same with `held_` in
front. `StageStates` names its own columns.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import (
    NO_TIME,
    Floats,
    Int64s,
    allocate,
    offsets_of,
    to_arrow,
    values_of,
    with_nulls,
)
from urnstream.base.labels import TEXT
from urnstream.events.times import TIMESTAMP
from urnstream.kernels.counting import adaptive, layout, window
from urnstream.kernels.counting.event import Pool
from urnstream.kernels.counting.layout import CLOCK, ROOM, SEEN, SEQ, SIZE, START, STATUS
from urnstream.kernels.counting.runs import gather, scatter
from urnstream.kernels.counting.sections import HISTORY, Section, sections_for
from urnstream.kernels.runtime.lanes import WIDTH
from urnstream.model.settings import Model
from urnstream.state import pool
from urnstream.state.counter import alpha_parts
from urnstream.state.records import Records, Slots, features_of

_NUMBERS_PER_BLOCK = 1 << 20
_STATUSES = ["unlisted", "listed", "closed"]
_QUEUE = {"stamps": np.int64, "outcomes": np.float64, "weights": np.float64}
_IN_SNAPSHOT = {*(section.name for section in HISTORY), "prior"}


class Moment(NamedTuple):
    """What decides the columns and the `alpha` of all the blocks that are taken together."""

    pool: Pool | None
    """Without its contexts, since `alpha` is the key's own."""
    timed: bool
    stages: tuple[str, ...]

    @classmethod
    def of(cls, records: Records) -> "Moment":
        shared = None if records.pool is None else Pool(records.pool.numbers.copy(), None)
        return cls(shared, len(records.snapshots) > 0, records.stages.names())


def rows_per_block(records: Records) -> int:
    return max(1, _NUMBERS_PER_BLOCK * len(records) // max(records.used(), 1))


def blocks(records: Records, slots: Slots | None = None) -> Iterator[pa.RecordBatch]:
    """The records at the slots, or all, a bounded number at a time. There is always a block."""
    count, moment = len(records) if slots is None else len(slots), Moment.of(records)
    for start in range(0, max(count, 1), step := rows_per_block(records)):
        places = np.arange(start, min(start + step, count))
        yield (block := take(records, places if slots is None else slots[places], moment))
    if records.pool and records.pool.contexts:
        yield from pool.blocks(pool.copied_rows(records.pool.contexts), block.schema)


def _runs(records: Records, locations: Int64s) -> Iterator[tuple[Section, Int64s, Int64s]]:
    """Each section, its starts in the arena, and its offsets in a list column."""
    starts = locations[:, START]
    for section in records.sections:
        lengths = section.key_fields + section.outcome_fields * locations[:, SIZE]
        yield section, starts, offsets_of(lengths)
        starts = starts + section.key_fields + section.outcome_fields * locations[:, ROOM]


def take(records: Records, slots: Slots, moment: Moment) -> pa.RecordBatch:
    data, locations = records.data, records.locations_of(slots)
    columns: dict[str, Any] = {"key": records.index.texts().take(to_arrow(slots)), "alpha": None}
    for section, starts, offsets in _runs(records, locations):
        name, values = section.name, _gathered(data, starts, offsets)
        if name == "head":
            head = values.reshape(-1, section.key_fields)
            columns["seq"] = to_arrow(head[:, SEQ].astype(np.int64))
            columns["time"], columns["seen"] = _times(head, CLOCK), _times(head, SEEN)
        elif name == "labels":
            columns["outcomes"] = _lists(offsets, records.labels.texts().take(values.astype(int)))
            columns["status"] = pa.array(_STATUSES).take(locations[:, STATUS])
        else:
            columns[name] = _lists(offsets, values)
        if moment.timed and name in _IN_SNAPSHOT:
            columns[f"held_{name}"] = _lists(offsets, _gathered(records.snapshots, starts, offsets))
        if section.has_queue and (queues := records.queues) is not None:
            fields = window.BASE, window.FIRST, window.LENGTH
            base, first, length = (data[starts + i].astype(np.int64) for i in fields)
            entries = window.ENTRY * offsets_of(length)
            queue = _gathered(queues, base + first * window.ENTRY, entries)
            for i, (part, kind) in enumerate(_QUEUE.items()):
                field = queue[i :: window.ENTRY].copy().view(kind)
                columns[f"{name}_{part}"] = _lists(offsets_of(length), field)
    for name in moment.stages:
        columns[name] = records.stages.column(name, slots)
    if records.model.contextual:
        columns |= dict.fromkeys(pool.COLUMNS, pa.nulls(len(slots), pa.list_(pa.float64())))
    counts = np.asarray(columns["counts"].values)
    if moment.pool is not None:
        parts = alpha_parts(records, slots, moment.pool)
        alpha = parts.counts + parts.prior
    elif "prior" in columns:
        prior = np.asarray(columns["prior"].values)
        alpha = np.where(prior, counts + prior, 0)
    else:
        alpha = (counts.reshape(-1, records.defaults) + records.model.prior).ravel()
    return pa.record_batch(columns | {"alpha": _lists(offsets_of(locations[:, SIZE]), alpha)})


def restore(records: Records, block: pa.RecordBatch, old: Model) -> None:
    """Take in a block that was kept under the model `old`."""
    if records.pool and records.pool.contexts and block["key"].null_count:
        place, k = _places(old, records.model), records.defaults
        for name in pool.COLUMNS:
            rows = np.asarray(block[name].flatten()).reshape(-1, WIDTH * (1 + len(place)))
            pool.put_rows(records.pool.contexts, name, _reordered(rows, (WIDTH, WIDTH), place, k))
        block = block.filter(block["key"].is_valid())
    put(records, converted(block, old, records.model))


def put(records: Records, block: pa.RecordBatch) -> None:
    """Replace the keys' records. A ValueError means that the block does not fit the model."""
    names = set(block.schema.names)
    slots = records.slots_to_write(block["key"].cast(TEXT), timed="held_head" in names)
    if records.locations is not None:
        sizes = np.asarray(pc.list_value_length(block["outcomes"]), np.int64)
        starts = _allocate(records, layout.DATA_TOP, layout.DATA_WANTED, records.width(sizes))
        status = np.asarray(pc.index_in(block["status"], pa.array(_STATUSES)))
        records.locations[slots] = np.column_stack([starts, sizes, sizes, status])
    data, snapshots = records.data, records.snapshots
    for section, starts, offsets in _runs(records, records.locations_of(slots)):
        name = section.name
        if name == "head":
            data[starts + SEQ] = block["seq"]
            for field, column in ((CLOCK, "time"), (SEEN, "seen")):
                missing = np.where(data[starts + SEQ], NO_TIME, 0).view(np.float64)
                times = np.asarray(block[column].cast(pa.int64()).fill_null(0)).view(np.float64)
                data[starts + field] = np.where(block[column].is_valid(), times, missing)
        elif name == "labels":
            labels = records.labels.numbers(block["outcomes"].flatten().cast(TEXT), add=True)
            _scatter(data, starts, offsets, to_arrow(labels.astype(np.float64)))
        elif name in names or name in _IN_SNAPSHOT:
            _scatter(data, starts, offsets, block[name].flatten())
        else:  # the state was saved before any setting ran on time, so no leap is in doubt
            _scatter(data, starts, offsets, to_arrow(np.zeros(offsets[-1])))
        if len(snapshots) and name in _IN_SNAPSHOT:
            none = to_arrow(np.zeros(offsets[-1])) if "held_head" not in names else None
            _scatter(
                snapshots,
                starts,
                offsets,
                block[f"held_{name}"].flatten() if none is None else none,
            )
        if section.has_queue and name in names:
            _put_queues(records, starts, [block[f"{name}_{part}"] for part in _QUEUE])
    for name in block.schema.names:
        records.stages.put(name, slots, block[name])


def _put_queues(records: Records, starts: Int64s, columns: list[pa.Array]) -> None:
    length = np.asarray(pc.list_value_length(columns[0]), np.int64)
    base = _allocate(records, layout.QUEUE_TOP, layout.QUEUE_WANTED, window.ENTRY * length)
    fields = window.BASE, window.FIRST, window.LENGTH, window.CAPACITY
    for field, values in zip(fields, (base, 0 * base, length, length), strict=True):
        records.data[starts + field] = values
    entries = np.column_stack([np.asarray(column.flatten()).view(np.float64) for column in columns])
    assert records.queues is not None
    _scatter(records.queues, base, window.ENTRY * offsets_of(length), to_arrow(entries.ravel()))


def converted(block: pa.RecordBatch, old: Model, new: Model) -> pa.RecordBatch:
    """A block of one model as a block of another, whose outcomes may be reordered or more."""
    if not len(block) or old.markets or (old.outcomes == new.outcomes and not new.markets):
        return block
    columns, k = dict(zip(block.schema.names, block.columns, strict=True)), len(new.outcomes)
    place = _places(old, new)
    for section in sections_for(features_of(old)):
        fields = section.key_fields, section.outcome_fields
        for name in columns.keys() & {section.name, f"held_{section.name}"}:
            columns[name] = lists_of(_reordered(matrix_of(columns[name]), fields, place, k))
        if section.has_queue and (queue := columns.get(f"{section.name}_outcomes")) is not None:
            moved = place[np.asarray(queue.flatten(), int)].astype(np.float64)
            offsets = offsets_of(np.asarray(pc.list_value_length(queue)))
            columns[f"{section.name}_outcomes"] = _lists(offsets, moved)
    if new.markets:
        columns["prior"] = columns["held_prior"] = lists_of(np.tile(new.prior, (len(block), 1)))
        columns["outcomes"] = pa.repeat(pa.scalar(new.outcomes, pa.list_(TEXT)), len(block))
        columns["status"] = pa.repeat(_STATUSES[layout.UNLISTED], len(block))
    return pa.record_batch(columns)


def converted_pool(numbers: Floats, old: Model, new: Model) -> Floats:
    fields = (adaptive.POOL_FIELDS, adaptive.POOL_OUTCOME_FIELDS)
    pooled, weights = np.split(numbers, [fields[0] + fields[1] * len(old.outcomes)])
    moved = _reordered(pooled[None], fields, _places(old, new), len(new.outcomes))
    return np.concatenate([moved[0], weights])


def _places(old: Model, new: Model) -> Int64s:
    """Where each of the old outcomes is among the new."""
    return np.array([*map({label: i for i, label in enumerate(new.outcomes)}.get, old.outcomes)])


def matrix_of(column: pa.Array) -> Floats:
    """Of a list column that is not empty, and whose rows are all as long."""
    return np.asarray(column.flatten()).reshape(len(column), -1)


def lists_of(matrix: Floats) -> pa.Array:
    return _lists(np.arange(len(matrix) + 1) * matrix.shape[1], matrix.flatten())


def _reordered(matrix: Floats, fields: tuple[int, int], place: Int64s, outcomes: int) -> Floats:
    for_key, for_outcome = fields
    moved = for_key + place[:, None] * for_outcome + np.arange(for_outcome)
    result = np.zeros((len(matrix), for_key + for_outcome * outcomes))
    result[:, np.r_[:for_key, moved.ravel()].astype(int)] = matrix
    return result


def _allocate(records: Records, top: int, wanted: int, lengths: Int64s) -> Int64s:
    offsets: Int64s = records.counters[top] + offsets_of(lengths)
    records.counters[top] = records.counters[wanted] = offsets[-1]
    records.reserve()
    return offsets[:-1]


def _gathered(arena: Floats, starts: Int64s, offsets: Int64s) -> Floats:
    flat = allocate(offsets[-1], np.float64)
    gather(arena, np.ascontiguousarray(starts), offsets, flat)
    return flat


def _scatter(arena: Floats, starts: Int64s, offsets: Int64s, flat: pa.Array) -> None:
    if len(flat) != offsets[-1] or flat.type != pa.float64():
        raise ValueError("its rows do not fit its outcomes")
    scatter(arena, np.ascontiguousarray(starts), offsets, values_of(flat, np.float64))


def _times(head: Floats, field: int) -> pa.Array:
    times = head[:, field].copy().view(np.int64)
    valid = (times != NO_TIME) & ((head[:, SEQ] > 0) | (times != 0))
    return with_nulls(times, valid).view(TIMESTAMP)


def _lists(offsets: Int64s, values: Any) -> pa.Array:
    values = values if isinstance(values, pa.Array) else to_arrow(values)
    return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), values)
