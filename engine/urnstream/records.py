"""Every key's record in memory, and as Arrow columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.arrays import grown, to_arrow
from urnstream.kernels.counting import CLOCK, COUNTS, NO_TIME, SEQ, merge_records
from urnstream.kernels.dispersion import KEY_FIELDS, OUTCOME_FIELDS
from urnstream.kernels.jit import Floats, Int32s, Int64s
from urnstream.keys import KeyIndex
from urnstream.model import Model
from urnstream.times import TIMESTAMP

_CELLS_PER_BLOCK = 1 << 21


def record_width(outcomes: int) -> int:
    return COUNTS + outcomes + KEY_FIELDS + OUTCOME_FIELDS * outcomes


@dataclass(frozen=True)
class Block:
    """A copy of some keys' records. `held` has no rows unless ties in time were kept apart."""

    keys: pa.Array
    records: Floats
    held: Floats

    def to_arrow(self, model: Model) -> pa.RecordBatch:
        evidence = COUNTS + len(model.outcomes)
        counts = self.records[:, COUNTS:evidence]
        held = self.held if len(self.held) else np.empty((len(self.records), 0))
        columns = {
            "key": self.keys,
            "alpha": _lists(counts + model.prior),
            "counts": _lists(counts),
            "seq": to_arrow(self.records[:, SEQ].astype(np.int64)),
            "time": _clocks(self.records[:, CLOCK].view(np.int64).copy()),
            "evidence": _lists(self.records[:, evidence:]),
            "held_time": _clocks(_held_times(held)),
            "held": _lists(held[:, COUNTS:]),
        }
        return pa.RecordBatch.from_pydict(columns)

    @classmethod
    def from_arrow(cls, batch: pa.RecordBatch) -> "Block":
        def matrix(name: str) -> Floats:
            return np.asarray(batch[name].flatten()).reshape(len(batch), -1)

        def clocks(name: str) -> Floats:
            return np.asarray(batch[name].cast(pa.int64()).fill_null(NO_TIME)).view(np.float64)

        seq = np.asarray(batch["seq"], np.float64)
        records = np.column_stack([seq, clocks("time"), matrix("counts"), matrix("evidence")])
        held = records[:0]
        if matrix("held").size:
            in_use = np.asarray(batch["held_time"].is_valid(), np.float64)
            held = np.column_stack([in_use, clocks("held_time"), matrix("held")])
        return cls(batch["key"], records, held)

    @classmethod
    def joined(cls, blocks: Sequence["Block"]) -> "Block":
        records = np.concatenate([block.records for block in blocks])
        held = records[:0]
        if any(len(block.held) for block in blocks):
            held = np.concatenate(
                [b.held if len(b.held) else np.zeros_like(b.records) for b in blocks]
            )
        return cls(pa.concat_arrays([block.keys for block in blocks]), records, held)

    def relabelled(self, old: tuple[str, ...], new: tuple[str, ...]) -> "Block":
        """The same records with their outcomes reordered, and zeros for any new outcome."""
        if old == new:
            return self
        place = np.array([*map({label: i for i, label in enumerate(new)}.get, old)])
        key_fields = COUNTS + len(new) + np.arange(KEY_FIELDS)
        outcome_fields = place[:, None] * OUTCOME_FIELDS + np.arange(OUTCOME_FIELDS)
        first = COUNTS + len(new) + KEY_FIELDS
        columns = np.r_[:COUNTS, COUNTS + place, key_fields, first + outcome_fields.ravel()]

        def moved(records: Floats) -> Floats:
            result = np.zeros((len(records), record_width(len(new))))
            result[:, columns] = records
            return result

        return Block(self.keys, moved(self.records), moved(self.held))


class Records:
    """A row of numbers for each key, at the slot that the index gives the key."""

    def __init__(self, outcomes: int) -> None:
        self.index = KeyIndex()
        self.values = np.zeros((0, record_width(outcomes)))
        self.held = self.values.copy()
        self.changed: NDArray[np.bool_] = np.zeros(0, np.bool_)
        """The slots that have been written since a checkpoint last took them."""
        self.before_write: Callable[[Int32s], None] | None = None
        self.block_rows = max(1, _CELLS_PER_BLOCK // record_width(outcomes))

    def __len__(self) -> int:
        return len(self.index)

    def slots_to_write(self, keys: pa.Array, *, hold: bool = False) -> Int32s:
        slots = self.index.numbers(keys, add=True)
        self.reserve(len(self), hold=hold)
        if before_write := self.before_write:
            before_write(slots)
        self.changed[slots] = True
        return slots

    def reserve(self, keys: int, *, hold: bool = False) -> None:
        self.values = grown(self.values, keys)
        self.changed = grown(self.changed, keys)
        if hold or len(self.held):
            self.held = grown(self.held, keys)

    def lookup(self, keys: pa.Array) -> Floats:
        """A copy of the keys' records, fresh ones for those not seen."""
        slots = self.index.numbers(keys, add=False)
        records = np.zeros((len(slots), self.values.shape[1]))
        records[slots >= 0] = self.values[slots[slots >= 0]]
        return records

    def take(self, slots: NDArray[np.integer]) -> Block:
        held = self.held
        held = held.take(slots, axis=0) if len(held) else held
        return Block(
            self.index.texts().take(to_arrow(slots)), self.values.take(slots, axis=0), held
        )

    def blocks(self) -> Iterator[Block]:
        """Copies of all the records, a bounded number at a time."""
        for start in range(0, len(self), self.block_rows):
            yield self.take(np.arange(start, min(start + self.block_rows, len(self))))

    def put(self, block: Block) -> None:
        slots = self.slots_to_write(block.keys, hold=len(block.held) > 0)
        self.values[slots] = block.records
        if len(self.held):
            self.held[slots] = block.held if len(block.held) else 0

    def absorb(self, block: Block, rule: Floats) -> None:
        slots = self.slots_to_write(block.keys, hold=len(block.held) > 0)
        if len(block.held):
            new = self.values[slots, SEQ] == 0
            self.held[slots[new]] = block.held[new]
        merge_records(self.values, rule, slots, block.records)


def _held_times(held: Floats) -> Int64s:
    if not held.size:
        return np.full(len(held), NO_TIME)
    return np.where(held[:, SEQ] > 0, held[:, CLOCK].view(np.int64), NO_TIME)


def _clocks(times: Int64s) -> pa.Array:
    valid = pa.py_buffer(np.packbits(times != NO_TIME, bitorder="little"))
    return pa.Array.from_buffers(TIMESTAMP, len(times), [valid, pa.py_buffer(times)])


def _lists(matrix: Floats) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(matrix.flatten()))
