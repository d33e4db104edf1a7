"""Records as Arrow rows, which is how they are saved, merged and moved."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import NO_TIME, Floats, Int64s, allocate, offsets_of, to_arrow, values_of
from urnstream.base.labels import TEXT
from urnstream.events.times import TIMESTAMP
from urnstream.kernels.counting import adaptive, layout, window
from urnstream.kernels.counting.layout import CLOCK, COUNTS, ROOM, SEEN, SEQ, SIZE, START, STATUS
from urnstream.kernels.counting.runs import gather, scatter
from urnstream.model.settings import Model
from urnstream.state.records import Records, Slots, sections_of
from urnstream.state.rows import alpha_parts

_NUMBERS_PER_BLOCK = 1 << 20
_STATUSES = ["unlisted", "listed", "closed"]
_QUEUE = {"window_stamps": np.int64, "window_outcomes": np.float64, "window_weights": np.float64}


def rows_per_block(records: Records) -> int:
    return max(1, _NUMBERS_PER_BLOCK * len(records) // max(records.used(), 1))


def blocks(records: Records, slots: Slots | None = None) -> Iterator[pa.RecordBatch]:
    """The records at the slots, or all, a bounded number at a time. There is always a block."""
    count = len(records) if slots is None else len(slots)
    for start in range(0, max(count, 1), step := rows_per_block(records)):
        places = np.arange(start, min(start + step, count))
        yield take(
            records, places if slots is None else slots[places], records.pool, len(records.held) > 0
        )


def _runs(records: Records, locations: Int64s) -> Iterator[tuple[str, Int64s, Int64s]]:
    """Each section's name, its starts in the arena, and its offsets in a list column."""
    starts = locations[:, START]
    for name, (for_key, for_outcome) in records.sections.items():
        if name != "head":
            yield name, starts, offsets_of(for_key + for_outcome * locations[:, SIZE])
        starts = starts + for_key + for_outcome * locations[:, ROOM]


def take(records: Records, slots: Slots, pool: Floats | None, with_held: bool) -> pa.RecordBatch:
    data, held, locations = records.data, records.held, records.locations_of(slots)
    heads, keys = locations[:, START], records.index.texts().take(to_arrow(slots))
    head = _heads(data, heads)
    columns = {
        "seq": to_arrow(head[:, SEQ].astype(np.int64)),
        "time": _times(head, CLOCK),
        "seen": _times(head, SEEN),
        **({"held_time": _times(_heads(held, heads), CLOCK)} if with_held else {}),
    }
    for name, starts, offsets in _runs(records, locations):
        values = _gathered(data, starts, offsets)
        if name == "labels":
            columns["outcomes"] = _lists(offsets, records.labels.texts().take(values.astype(int)))
            columns["status"] = pa.array(_STATUSES).take(locations[:, STATUS])
            continue
        columns[name] = _lists(offsets, values)
        if with_held:
            columns[f"held_{name}"] = _lists(offsets, _gathered(held, starts, offsets))
        if name == "memory" and (queues := records.queues) is not None:
            base, first, length = (data[starts + i].astype(np.int64) for i in range(3))
            entries = _gathered(
                queues, base + first * window.ENTRY, window.ENTRY * offsets_of(length)
            )
            for i, (column, kind) in enumerate(_QUEUE.items()):
                field = entries[i :: window.ENTRY].copy().view(kind)
                columns[column] = _lists(offsets_of(length), field)
    notes = records.notes[slots]
    columns["notes"] = _lists(np.arange(len(slots) + 1) * notes.shape[1], notes.ravel())
    counts = np.asarray(columns["counts"].values)
    if pool is not None:
        alpha = np.add(*alpha_parts(records, slots, pool)[1:])
    elif "prior" in columns:
        prior = np.asarray(columns["prior"].values)
        alpha = np.where(prior, counts + prior, 0)
    else:
        alpha = (counts.reshape(-1, records.defaults) + records.model.prior).ravel()
    return pa.record_batch(
        {"key": keys, "alpha": _lists(offsets_of(locations[:, SIZE]), alpha), **columns}
    )


def put(records: Records, block: pa.RecordBatch) -> None:
    """Replace the keys' records. A ValueError means that the block does not fit the model."""
    with_held = "held_time" in block.schema.names
    slots = records.slots_to_write(block["key"].cast(TEXT), hold=with_held)
    if records.locations is not None:
        sizes = np.asarray(pc.list_value_length(block["outcomes"]), np.int64)
        starts = _allocate(records, layout.DATA_TOP, layout.DATA_WANTED, records.width(sizes))
        status = np.asarray(pc.index_in(block["status"], pa.array(_STATUSES)))
        records.locations[slots] = np.column_stack([starts, sizes, sizes, status])
    data, held, locations = records.data, records.held, records.locations_of(slots)
    heads = locations[:, START]
    data[heads + SEQ] = block["seq"]
    data[heads + CLOCK], data[heads + SEEN] = _bits(block["time"]), _bits(block["seen"])
    if len(notes := np.asarray(block["notes"].flatten())):
        noted = slots[np.asarray(pc.list_value_length(block["notes"])) > 0]
        records.keep_notes(len(notes) // len(noted))[noted] = notes.reshape(len(noted), -1)
    if len(held):
        held[heads + SEQ] = with_held and block["held_time"].is_valid()
        held[heads + CLOCK] = _bits(block["held_time"]) if with_held else 0
    for name, starts, offsets in _runs(records, locations):
        if name == "labels":
            labels = records.labels.numbers(block["outcomes"].flatten().cast(TEXT), add=True)
            _scatter(data, starts, offsets, to_arrow(labels.astype(np.float64)))
            continue
        _scatter(data, starts, offsets, block[name].flatten())
        if with_held:
            _scatter(held, starts, offsets, block[f"held_{name}"].flatten())
        if name == "memory" and records.queues is not None:
            length = np.asarray(pc.list_value_length(block["window_stamps"]), np.int64)
            base = _allocate(records, layout.QUEUE_TOP, layout.QUEUE_WANTED, window.ENTRY * length)
            for field, values in enumerate((base, 0 * base, length, length)):
                data[starts + field] = values
            fields = [np.asarray(block[column].flatten()).view(np.float64) for column in _QUEUE]
            entries = to_arrow(np.column_stack(fields).ravel())
            _scatter(records.queues, base, window.ENTRY * offsets_of(length), entries)


def converted(block: pa.RecordBatch, old: Model, new: Model) -> pa.RecordBatch:
    """A block of one model as a block of another, whose outcomes may be reordered or more."""
    if old.markets or (old.outcomes == new.outcomes and not new.markets):
        return block
    columns, k = dict(zip(block.schema.names, block.columns, strict=True)), len(new.outcomes)
    place = np.array([*map({label: i for i, label in enumerate(new.outcomes)}.get, old.outcomes)])

    def rows(matrix: Any) -> pa.Array:
        return _lists(np.arange(len(block) + 1) * matrix.shape[1], matrix.flatten())

    for name, column in columns.items():
        if fields := sections_of(old).get(name.removeprefix("held_")):
            matrix = np.asarray(column.flatten()).reshape(-1, fields[0] + fields[1] * len(place))
            columns[name] = rows(_reordered(matrix, fields, place, k))
        elif name == "notes":
            columns[name] = rows(np.empty((len(block), 0)))
        elif name == "window_outcomes":
            moved = place[np.asarray(column.flatten(), int)].astype(np.float64)
            columns[name] = _lists(offsets_of(np.asarray(pc.list_value_length(column))), moved)
    if new.markets:
        columns["prior"] = columns["held_prior"] = rows(np.tile(new.prior, (len(block), 1)))
        columns["outcomes"] = pa.repeat(pa.scalar(new.outcomes, pa.list_(TEXT)), len(block))
        columns["status"] = pa.repeat(_STATUSES[layout.UNLISTED], len(block))
    return pa.record_batch(columns)


def converted_pool(pool: list[float], old: Model, new: Model) -> Floats:
    fields = (adaptive.POOL_FIELDS, adaptive.POOL_OUTCOME_FIELDS)
    place = np.array([new.outcomes.index(label) for label in old.outcomes])
    return np.asarray(_reordered(np.array([pool]), fields, place, len(new.outcomes))[0])


def _reordered(matrix: Floats, fields: tuple[int, int], place: Int64s, outcomes: int) -> Floats:
    for_key, for_outcome = fields
    moved = for_key + place[:, None] * for_outcome + np.arange(for_outcome)
    result = np.zeros((len(matrix), for_key + for_outcome * outcomes))
    result[:, np.r_[:for_key, moved.ravel()].astype(int)] = matrix
    return result


def _allocate(records: Records, top: int, wanted: int, lengths: Int64s) -> Int64s:
    offsets: Int64s = records.counters[top] + offsets_of(lengths)
    records.counters[top] = records.counters[wanted] = offsets[-1]
    records.reserve(len(records))
    return offsets[:-1]


def _gathered(arena: Floats, starts: Int64s, offsets: Int64s) -> Floats:
    flat = allocate(offsets[-1], np.float64)
    gather(arena, np.ascontiguousarray(starts), offsets, flat)
    return flat


def _scatter(arena: Floats, starts: Int64s, offsets: Int64s, flat: pa.Array) -> None:
    if len(flat) != offsets[-1] or flat.type != pa.float64():
        raise ValueError("its rows do not fit its outcomes")
    scatter(arena, np.ascontiguousarray(starts), offsets, values_of(flat, np.float64))


def _heads(arena: Floats, starts: Int64s) -> Floats:
    return _gathered(arena, starts, COUNTS * np.arange(len(starts) + 1)).reshape(-1, COUNTS)


def _times(head: Floats, field: int) -> pa.Array:
    times = head[:, field].copy().view(np.int64)
    valid = np.packbits((times != NO_TIME) & (head[:, SEQ] > 0), bitorder="little")
    return pa.Array.from_buffers(TIMESTAMP, len(times), [pa.py_buffer(valid), pa.py_buffer(times)])


def _bits(times: pa.Array) -> Floats:
    return np.asarray(times.cast(pa.int64()).fill_null(NO_TIME)).view(np.float64)


def _lists(offsets: Int64s, values: Any) -> pa.Array:
    values = values if isinstance(values, pa.Array) else to_arrow(values)
    return pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), values)
