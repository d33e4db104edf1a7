"""Whole sets of records: reading them from a checkpoint, merging them, and dropping idle keys."""

from pathlib import Path

import numpy as np

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import DamagedCheckpoint, Header
from urnstream.kernels.counting.layout import WATERMARK
from urnstream.kernels.counting.loops import merge_records
from urnstream.model.settings import Model
from urnstream.state import record_rows
from urnstream.state.records import Records


def header_of(records: Records) -> Header:
    return Header(
        settings=records.model.settings(),
        keys=len(records),
        clock=int(records.counters[WATERMARK]),
        pool=[] if records.pool is None else records.pool.tolist(),
        notes=records.stream_notes.view(np.int64).tolist(),
    )


def restore(records: Records, path: Path, header: Header) -> None:
    saved = Model.checked(header.settings)
    records.model.require_same_counting(saved)
    records.reserve(header.keys)
    records.counters[WATERMARK] = header.clock
    records.stream_notes = np.array(header.notes, np.int64).view(np.float64)
    if records.pool is not None:
        records.pool[:] = record_rows.converted_pool(header.pool, saved, records.model)
    checkpoint.read(
        path,
        header,
        lambda block: record_rows.put(records, record_rows.converted(block, saved, records.model)),
    )
    if len(records) != header.keys:
        raise DamagedCheckpoint(
            f"{path} has {len(records):,} of its {header.keys:,} keys. Open it in its own folder."
        )


def merge(records: Records, other: Records) -> None:
    model = records.model
    model.require_same_counting(other.model)
    if model.adaptive:
        raise UrnstreamError(
            "Adaptive states cannot be merged, since each has learned from its own keys. "
            "Replay the events together, or use fixed settings from `urnstream fit`."
        )
    slots = records.index.numbers(other.index.texts(), add=False)
    shared = np.flatnonzero(slots >= 0)
    if len(shared) and (model.window or model.markets):
        raise UrnstreamError(
            f"Both states hold {quoted(other.index.texts()[shared[0]].as_py())}. With a window or "
            "markets, merge states that have different keys, or replay the events together."
        )
    for block in record_rows.blocks(other, np.flatnonzero(slots < 0)):
        record_rows.put(records, record_rows.converted(block, other.model, model))
    for block in record_rows.blocks(other, shared):
        if len(block):
            record_rows.put(
                later := Records(model), record_rows.converted(block, other.model, model)
            )
            targets = records.slots_to_write(block["key"])
            merge_records(records.data, records.parameters, targets, later.data)
    records.counters[WATERMARK] = max(records.counters[WATERMARK], other.counters[WATERMARK])


def swept(records: Records) -> Records:
    """New records without the expired keys. The old stay as they are, for a snapshot to finish."""
    fresh = Records(records.model)
    fresh.counters[WATERMARK] = records.counters[WATERMARK]
    fresh.stream_notes = records.stream_notes
    fresh.pool = None if records.pool is None else records.pool.copy()
    for block in record_rows.blocks(records, np.flatnonzero(records.kept())):
        record_rows.put(fresh, block)
    return fresh
