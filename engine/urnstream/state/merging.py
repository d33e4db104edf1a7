"""Adding one state's records to another's."""

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.kernels.counting import watermark
from urnstream.kernels.counting.layout import (
    CLOCK,
    HALVINGS_PER_NANOSECOND,
    KEPT_PER_EVENT,
    SEEN,
    SEQ,
)
from urnstream.kernels.counting.sections import Side
from urnstream.state import moves, record_rows
from urnstream.state.records import Records


def merge(records: Records, other: Records) -> None:
    """As if the other's events had come afterwards."""
    model = records.model
    model.require_same_counting(other.model)
    if model.adaptive:
        raise UrnstreamError(
            "Adaptive states cannot be merged, since each has learned from its own keys. "
            "Replay the events together, or use fixed settings from `urnstream fit`."
        )
    slots = records.find(other.texts())
    shared = np.flatnonzero(slots >= 0)
    if len(shared) and not all(section.merge for section in records.sections):
        raise UrnstreamError(
            f"Both states hold {quoted(other.texts()[shared[0]].as_py())}. With a window or "
            "markets, merge states that have different keys, or replay the events together."
        )
    if other.stages.has_lists(shared):
        raise UrnstreamError(
            "Both states hold a key with pending events, positions or a test for change, which "
            "cannot be added up. Merge states that have different keys, or replay them together."
        )
    for block in record_rows.blocks(other, np.flatnonzero(slots < 0)):
        record_rows.put(records, record_rows.converted(block, other.model, model))
    for block in filter(len, record_rows.blocks(other, shared)):
        record_rows.put(later := Records(model), record_rows.converted(block, other.model, model))
        targets = records.slots_to_write(block["key"])
        rows = _matrix(records)
        rows[targets] = _merged(records, rows[targets], _matrix(later))
        moves.take_over(records.stages, targets, later.stages)
    if other.stream[watermark.WATERMARK] > records.stream[watermark.WATERMARK]:
        stream = watermark.fresh(other.stream[watermark.WATERMARK])
        stream[watermark.DROP_LINE] = records.stream[watermark.DROP_LINE]
        stream[watermark.CONFIRMED] = max(records.expiry_time(), other.expiry_time())
        records.stream = stream


def _matrix(records: Records) -> Floats:
    width = records.width(records.defaults)
    return records.data[: len(records) * width].reshape(-1, width)


def _merged(records: Records, ours: Floats, theirs: Floats) -> Floats:
    parameters, k = records.parameters, records.defaults
    clocks, seen = (
        [np.where(rows[:, SEQ], rows[:, field].view(np.int64), NO_TIME) for rows in (ours, theirs)]
        for field in (CLOCK, SEEN)
    )
    now = np.maximum(*clocks)
    ages = [np.where(c == NO_TIME, 0, now.view(np.uint64) - c.view(np.uint64)) for c in clocks]
    kept = [np.exp2(-parameters[HALVINGS_PER_NANOSECOND] * age) for age in ages]
    kept[0] *= parameters[KEPT_PER_EVENT] ** theirs[:, SEQ]
    # A key that was silent between the two states for too long started afresh.
    span = 1e9 * records.model.durations.get("expire", np.inf)
    ours = np.where((ages[0] > span)[:, None], 0, ours)
    counts = slice(records.layout.counts[0], records.layout.counts[0] + k)

    merged, start = np.empty_like(ours), 0
    for section in records.sections:
        columns = slice(start, start := start + section.key_fields + section.outcome_fields * k)
        pairs = zip((ours, theirs), kept, strict=True)
        sides = (Side(rows[:, columns], rows[:, counts], share[:, None]) for rows, share in pairs)
        assert section.merge
        merged[:, columns] = section.merge(*sides)
    merged[:, SEQ] = ours[:, SEQ] + theirs[:, SEQ]
    merged[:, CLOCK], merged[:, SEEN] = now.view(np.float64), np.maximum(*seen).view(np.float64)
    return merged
