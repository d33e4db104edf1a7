"""Reading format 1 as format 2. The numbers here are places in those formats, and never change."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.model.settings import Model

_POOL_STAMP = 135
_KEY_MEMORY = 58


def header_from_1(header: dict[str, Any]) -> dict[str, Any]:
    pool = np.array(header["pool"], np.float64).view(np.int64).tolist()
    if pool:
        whole, fraction = divmod(header["pool"][_POOL_STAMP], 1)
        latest = int(whole) * 10**9 + round(fraction * 1e6) * 1000
        pool[_POOL_STAMP : _POOL_STAMP + 1] = [latest, latest - 1]
    stages = {}
    if notes := header.pop("notes"):
        run = np.float64(notes[0] != NO_TIME).view(np.int64).item()
        stages["market_prior"] = [run, notes[0], max(notes[0] - 1, NO_TIME), *notes[1:]]
    return header | {"pool": pool, "stages": stages}


def block_from_1(block: pa.RecordBatch, settings: dict[str, Any], job: dict[str, Any]) -> Any:
    columns = dict(zip(block.schema.names, block.columns, strict=True))
    model = Model.checked(settings)
    sizes = np.zeros(len(block)) if job.get("counts") else _event_sizes(block, model)
    columns["size"] = _lists(np.column_stack([sizes, 0 * sizes]))
    prefixes = [""]  # and `held_`, for each record as it stood before its latest timestamp
    if (held := columns.pop("held_time", None)) is not None:
        prefixes.append("held_")
        time = np.asarray(held.cast(pa.int64()).fill_null(0))
        times = np.column_stack([time, time - 1]).view(np.float64)
        columns["held_head"] = _lists(np.column_stack([np.asarray(held.is_valid()), times]))
        columns["held_size"] = columns["size"]
    for prefix in prefixes if model.window else ():
        memory = columns.pop(f"{prefix}memory")
        offsets = np.r_[0, np.cumsum(pc.list_value_length(memory))]
        values = np.insert(np.asarray(memory.flatten()), np.repeat(offsets[:-1] + 4, 2), 0.0)
        offsets += 2 * np.arange(len(offsets))
        columns[f"{prefix}window"] = pa.ListArray.from_arrays(offsets.astype(np.int32), values)
    for prefix in prefixes if model.adaptive else ():
        memory = np.asarray(columns[f"{prefix}memory"].flatten())
        memory = memory.reshape(len(block), _KEY_MEMORY + 11 * len(model.outcomes))
        columns[f"{prefix}memory"] = _lists(np.insert(memory, [_KEY_MEMORY] * 3, 0.0, axis=1))
        # Count intervals shared θ's errors, which stand in until they have their own.
        columns[f"{prefix}count_evidence"] = columns[f"{prefix}evidence"]
        columns[f"{prefix}persistence"] = _lists(np.zeros((len(block), 4 + len(model.outcomes))))
    if len(notes := np.asarray(columns.pop("notes").flatten())):
        notes = notes.reshape(len(block), -1)
        columns["stage_stale"] = _lists(notes[:, :2])
        columns["stage_alarm"] = _lists(np.hstack([np.zeros((len(block), 5)), notes[:, 2:]]))
    return pa.record_batch(columns)


def _event_sizes(block: pa.RecordBatch, model: Model) -> Floats:
    """Format 1 has no squared weights, except in a window. Elsewhere the mean weight stands in."""

    def sums(name: str, power: int = 1) -> Any:
        values, rows = np.asarray(block[name].flatten()), pc.list_parent_indices(block[name])
        return np.bincount(np.asarray(rows), values**power, len(block))

    seq, n = np.asarray(block["seq"], float), sums("counts")
    tested = np.asarray(pc.list_element(block["evidence"], 0))
    events = np.where(tested, tested, seq)
    if model.half_life and not model.half_life.timed:
        kept = 0.5 ** (1 / model.half_life.length)
        events = (1 - kept**seq) / (1 - kept) if kept < 1 else events
    with np.errstate(all="ignore"):
        sizes = sums("window_weights", 2) / n if model.window else n / events
    if model.half_life and model.half_life.timed:
        sizes = np.maximum(sizes, 1)  # how much has been forgotten is not known
    # More draws tested than events means rows of counts, which are no weights.
    return np.where((n > 0) & (tested <= seq) & (abs(sizes - 1) > 1e-6), sizes, 0.0)


def _lists(matrix: Floats) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, matrix.flatten())
