"""Whole sets of records: reading them from a checkpoint, merging them, and dropping idle keys."""

from pathlib import Path

import numpy as np

from urnstream import blocks, checkpoint
from urnstream.checkpoint import DamagedCheckpoint, Header
from urnstream.errors import UrnstreamError, quoted
from urnstream.kernels.counting import merge_records
from urnstream.kernels.layout import STREAM_CLOCK
from urnstream.model import Model
from urnstream.records import Records


def header_of(records: Records) -> Header:
    return Header(
        settings=records.model.settings(),
        keys=len(records),
        clock=int(records.marks[STREAM_CLOCK]),
        pool=[] if records.pool is None else records.pool.tolist(),
        notes=records.stream_notes.view(np.int64).tolist(),
    )


def restore(records: Records, path: Path, header: Header) -> None:
    saved = Model.checked(header.settings)
    records.model.require_same_counting(saved)
    records.reserve(header.keys)
    records.marks[STREAM_CLOCK] = header.clock
    records.stream_notes = np.array(header.notes, np.int64).view(np.float64)
    if records.pool is not None:
        records.pool[:] = blocks.converted_pool(header.pool, saved, records.model)
    checkpoint.read(
        path,
        header,
        lambda block: blocks.put(records, blocks.converted(block, saved, records.model)),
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
    for block in blocks.blocks(other, np.flatnonzero(slots < 0)):
        blocks.put(records, blocks.converted(block, other.model, model))
    for block in blocks.blocks(other, shared):
        if len(block):
            blocks.put(later := Records(model), blocks.converted(block, other.model, model))
            targets = records.slots_to_write(block["key"])
            merge_records(records.data, records.rule, targets, later.data)
    records.marks[STREAM_CLOCK] = max(records.marks[STREAM_CLOCK], other.marks[STREAM_CLOCK])


def swept(records: Records) -> Records:
    """New records without the expired keys. The old stay as they are, for a snapshot to finish."""
    fresh = Records(records.model)
    fresh.marks[STREAM_CLOCK] = records.marks[STREAM_CLOCK]
    fresh.stream_notes = records.stream_notes
    fresh.pool = None if records.pool is None else records.pool.copy()
    for block in blocks.blocks(records, np.flatnonzero(records.kept())):
        blocks.put(fresh, block)
    return fresh
