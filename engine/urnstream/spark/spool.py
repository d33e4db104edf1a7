"""A replay's valid events, dealt into groups and set down where the executors can read them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.arrays import to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position
from urnstream.events.fields import Events
from urnstream.pipeline.feed import MAX_BATCH_ROWS, Step
from urnstream.pipeline.ordering import sorted_steps
from urnstream.pipeline.packing import pack
from urnstream.pipeline.recovery import Recovered
from urnstream.spark import parcels

ORDER = "urnstream_order"
EVENTS_PER_PAGE = 250_000
_ENTRIES = pa.schema({"group": pa.int32(), "step": pa.int64(), "parcel": pa.binary()})


class Spool:
    """A Parquet file of parcels. Step −1 is the starting counts, and the others are events."""

    def __init__(self, opened: Recovered, folder: Path, groups: int) -> None:
        self._opened, self._groups = opened, groups
        self.path = folder / "events.parquet"
        self.accepted = self.rejected = self.filtered = 0
        self.failure: UrnstreamError | None = None

    def fill(self, before_first_event: Callable[[], None]) -> Position:
        """Read to the end, or to the record that fails the run. Rejects go to their sink."""
        opened = self._opened
        read = partial(opened.feed.read, MAX_BATCH_ROWS, opened.state.table)
        steps: Iterator[Step] = iter(read, None)
        if opened.job.settings.sort:
            steps = sorted_steps(read, opened.state.table, MAX_BATCH_ROWS)
        position = opened.feed.reader.position()
        with pq.ParquetWriter(self.path, _ENTRIES, use_dictionary=False) as writer:

            def write(step: int, entries: list[tuple[int, bytes]]) -> None:
                groups, packed = zip(*entries, strict=True)
                writer.write_batch(
                    pa.record_batch([groups, [step] * len(groups), packed], _ENTRIES)
                )

            for entry in parcels.starting_counts(opened.state, self._groups):
                write(-1, [entry])
            for number, step in enumerate(steps):
                if len(step.events):
                    if not self.accepted:
                        before_first_event()
                    groups = parcels.groups_of(step.events.keys, self._groups)
                    parts = parcels.split(self._table(step.events), groups)
                    write(number, [(group, parcels.packed(part)) for group, part in parts])
                opened.outputs.write(opened.job.layout.schema.empty_table(), step.rejects)
                self.accepted += len(step.events)
                self.rejected += len(step.rejects)
                self.filtered += step.filtered
                position, self.failure = step.position, step.failure
                if self.failure:
                    break
        return position

    def _table(self, events: Events) -> pa.Table:
        """With each event's place in the input as its last kept column."""
        order = to_arrow(np.arange(self.accepted, self.accepted + len(events)))
        return pack(replace(events, kept=[*events.kept, order]), self._opened.state.table)
