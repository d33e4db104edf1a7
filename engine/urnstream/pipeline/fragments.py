"""A last line with no line end, which may be whole, or may be a writer's unfinished fragment.

It is read like any other, and the position notes what was counted of it. If it grows, the source
gives it again with that note, so that its event is counted once.
"""

import hashlib
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa

from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.contract import Batch, Position, Source
from urnstream.events.fields import Fields


class Fragments:
    def __init__(self, fields: Fields, source: Source, *, accept_gaps: bool) -> None:
        self._names = replace(fields, keep=()).names()  # a kept value is no part of the event
        self._source, self._accept_gaps = source, accept_gaps
        self._notes: dict[str, Mapping[str, str]] = {}

    def was_counted(self, batch: Batch, bad_rows: Collection[int]) -> bool:
        """Whether an earlier run has counted this batch, as a fragment. Call it for each one."""
        if not (batch.unterminated or batch.note):
            return False
        note, earlier = self._note_on(batch, bad_rows), batch.note
        if earlier and not (note and all(earlier.get(n, note[n]) == note[n] for n in note)):
            self._report_change(batch)
        if batch.unterminated:
            self._notes[batch.unterminated] = earlier or note
        return bool(earlier)

    def noted(self, position: Position) -> Position:
        """The position as a checkpoint must have it."""
        with_notes = getattr(self._source, "with_notes", None)
        return with_notes(position, self._notes) if with_notes and self._notes else position

    def _note_on(self, batch: Batch, bad_rows: Collection[int]) -> dict[str, str]:
        """A hash of each of the events' values, or nothing if there is no event."""
        rows = [row for row in range(len(batch.records)) if row not in bad_rows]
        events = batch.records.take(rows) if rows else None
        return {name: _digest(events[name]) for name in self._names} if events else {}

    def _report_change(self, batch: Batch) -> None:
        change = (
            f"The last line that was read of {batch.origin} was counted before it was complete, "
            "and has grown into another event."
        )
        if not self._accept_gaps:
            raise UrnstreamError(
                f"{change} Start again with a new state, or give --accept-gaps to keep what was "
                "counted. `urnstream run` waits for a line's end."
            )
        logging.getLogger("urnstream").warning("%s Keeping what was counted.", change)


def _digest(column: pa.ChunkedArray) -> str:
    values = (column.cast(TEXT) if pa.types.is_temporal(column.type) else column).to_pylist()
    tidied = [value.strip() if isinstance(value, str) else value for value in values]
    return hashlib.sha256(ascii(tidied).encode()).hexdigest()[:12]
