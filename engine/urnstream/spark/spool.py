"""A replay's valid events, dealt into groups and set down where the executors can read them."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.arrays import to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.contract import Position
from urnstream.events.fields import Events, Fields
from urnstream.events.times import TIMESTAMP
from urnstream.markets.columns import column_names
from urnstream.pipeline.feed import MAX_BATCH_ROWS, Step
from urnstream.pipeline.ordering import sorted_steps
from urnstream.pipeline.recovery import Recovered
from urnstream.pipeline.settings import split
from urnstream.spark import parcels

ORDER = "urnstream_order"
EVENTS_PER_PAGE = 250_000
_ENTRIES = pa.schema({"group": pa.int32(), "step": pa.int64(), "parcel": pa.binary()})


class Spool:
    """A Parquet file of parcels. Step −1 is the starting counts, and the others are events."""

    def __init__(self, opened: Recovered, folder: Path, groups: int) -> None:
        self._opened, self._groups, settings = opened, groups, opened.settings
        self.path = folder / "events.parquet"
        self.accepted = self.rejected = 0
        self.failure: UrnstreamError | None = None
        counts = _numbered("count", len(split(settings.counts) or ()))
        numbers = column_names(settings.odds) + column_names(settings.inventory)
        self.fields = Fields(
            key=["key"],
            outcome=None if counts else "outcome",
            time=settings.time and "time",
            weight=settings.weight and "weight",
            counts=counts,
            keep=[*_numbered("kept", len({*map(str, split(settings.keep) or ())})), ORDER],
            numbers=_numbered("number", len(numbers)),
        )

    def fill(self, before_first_event: Callable[[], None]) -> Position:
        """Read to the end, or to the record that fails the run. Rejects go to their sink."""
        opened = self._opened
        read = partial(opened.feed.read, MAX_BATCH_ROWS, opened.state)
        steps: Iterator[Step] = iter(read, None)
        if opened.settings.sort:
            steps = sorted_steps(read, opened.state, MAX_BATCH_ROWS)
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
                opened.outputs.write(opened.schema.empty_table(), step.rejects)
                self.accepted += len(step.events)
                self.rejected += len(step.rejects)
                position, self.failure = step.position, step.failure
                if self.failure:
                    break
        return position

    def _table(self, events: Events) -> pa.Table:
        fields, order = self.fields, np.arange(self.accepted, self.accepted + len(events))
        columns = {"key": events.keys.cast(TEXT)}
        if fields.outcome:
            labels = self._opened.state.records.labels.texts()
            columns["outcome"] = labels.take(to_arrow(events.outcomes))
        if fields.time:
            columns["time"] = to_arrow(events.times).view(TIMESTAMP)
        if fields.weight:
            columns["weight"] = events.weights
        columns |= {name: events.weights[:, i] for i, name in enumerate(fields.counts)}
        columns |= {name: events.numbers[:, i] for i, name in enumerate(fields.numbers)}
        return pa.table(columns | dict(zip(fields.keep, [*events.kept, order], strict=True)))


def _numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(count)]
