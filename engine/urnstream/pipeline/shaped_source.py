"""A source whose batches are shaped, and whose positions still fall between whole records."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from urnstream.base.errors import Reason, UrnstreamError, code_of, listed, quoted
from urnstream.base.labels import TEXT
from urnstream.contract import Batch, Position, Source
from urnstream.events.shaping import Rows, Shape
from urnstream.pipeline.settings import DECLARED, Settings, split

_FIRST_RECORDS = 1024
_RECORDS_BEFORE_WARNING = 1000
_REPEATED_CHARACTERS = 2000

log = logging.getLogger("urnstream")


def shape_of(settings: Settings, names: Sequence[str], *, tidy: bool) -> Shape | None:
    """None where records are taken as they are."""
    if not (settings.explode or settings.derive or settings.where):
        return None
    return Shape(names, settings.explode, settings.derive or (), settings.where, tidy=tidy)


def require_same_shape(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Refuse a restart's settings if they would count other records, or other values of them."""

    def refuse(name: str) -> NoReturn:
        raise UrnstreamError(
            f"The state was counted with --{name} {quoted(old.get(name), 400)}, not "
            f"{quoted(new.get(name), 400)}, and its counts would mean something else. Leave the "
            "option out to go on as before, or use another --state."
        )

    before, after = (job.get("columns") or [] for job in (old, new))
    if any(name and name in after and after.index(name) != before.index(name) for name in before):
        refuse("columns")
    if all(old.get(name) == new.get(name) for name in ("derive", "where")):
        return
    first, second = (
        Shape([], None, job.get("derive", ()), job.get("where"), tidy=True) for job in (old, new)
    )
    if first.definition(None) != second.definition(None):
        refuse("derive" if old.get("where") == new.get("where") else "where")
    fixed = [n for n, d in DECLARED.items() if d["restart"] == "fixed" and "COL" in d["metavar"]]
    for given in filter(None, map(old.get, (*fixed, "counts", "context"))):
        names = [given, *(split(given) or ())] if isinstance(given, str) else given
        if any(first.definition(name) != second.definition(name) for name in names):
            refuse("derive")


@dataclass(frozen=True, kw_only=True)
class ShapedBatch(Batch):
    """A row for each record or element that was not filtered out."""

    rows: Rows

    def start_of_record(self, row: int) -> int:
        return int(self.rows.records.searchsorted(self.rows.records[row]))

    def filtered_before(self, row: int) -> int:
        """How many are behind the position that leaves this row unread."""
        return int((self.rows.filtered < self.rows.records[row]).sum()) if row else 0

    def with_element(self, reason: str, row: int) -> str:
        if not (element := self.rows.elements[row]):
            return reason
        return Reason(f"{reason} It is element {element} of its record.", code_of(reason))


class ShapedSource:
    def __init__(self, source: Source, shape: Shape) -> None:
        self.name, self._source, self._shape = source.name, source, shape
        self._records = np.empty(0, np.int64)  # of the last batch's rows
        self._size = self._total = 0
        self._most_records = _FIRST_RECORDS
        self._unfilled = set(shape.read_by_sql)
        self._found: Sequence[str] = ()

    def open(self, position: Position | None) -> None:
        self._source.open(position)

    def read(self, limit: int) -> Batch | None:
        """One record's elements are never parted, so a batch may have more rows than the limit."""
        shape = self._shape
        batch = self._source.read(min(limit, self._most_records) if shape.explode else limit)
        if batch is None:
            self._warn_of_unfilled()
            return None
        self._size = len(batch.records)
        if not self._size:  # and so its columns' types mean nothing
            nothing = pa.table([pa.nulls(0, TEXT)] * len(shape.names), shape.names)
            return replace(batch, records=nothing)
        table, rows = shape.apply(batch.records, batch.unreadable)
        self._records, self._total = rows.records, self._total + self._size
        elements = max(1, len(table) + len(rows.filtered))
        self._most_records = max(1, limit * self._size // (2 * elements))
        self._unfilled -= rows.filled
        if self._unfilled:
            self._found = batch.found()
            if self._total >= _RECORDS_BEFORE_WARNING:
                self._warn_of_unfilled()
        return ShapedBatch(
            table,
            partial(_locate, batch, rows),
            rows.problems,
            batch.origin,
            lambda: [*batch.found(), *shape.derived],
            batch.progress,
            None if batch.partitions is None else batch.partitions[rows.records],
            batch.behind,
            batch.unterminated,
            batch.note,
            rows=rows,
        )

    def position(self, unread: int = 0) -> Position:
        """Leaving every row unread goes back to the batch's start, before what was filtered."""
        if unread:
            unread = self._size - (
                int(self._records[-unread]) if unread < len(self._records) else 0
            )
        return self._source.position(unread)

    def close(self) -> None:
        self._source.close()

    def _warn_of_unfilled(self) -> None:
        """In JSON a misspelt name is only a field that is always null."""
        known = {name.strip().casefold() for name in self._found}
        names = sorted(name for name in self._unfilled if name.casefold() not in known)
        if names and self._total:
            log.warning(
                "No record so far has %s, which an expression names. The fields are %s.",
                *(listed(names), listed(self._found, 50)),
            )
        self._unfilled = set()


def _locate(batch: Batch, rows: Rows, chosen: Sequence[int]) -> list[tuple[str, str]]:
    """A long record is given whole only once, or its bad elements would multiply its size."""
    records = rows.records[list(chosen)].tolist()
    distinct = list(dict.fromkeys(records))
    places, located = dict(zip(distinct, batch.locate(distinct), strict=True)), []
    for record in records:
        located.append(places[record])
        position, text = places[record]
        if len(text) > _REPEATED_CHARACTERS:
            places[record] = position, text[: _REPEATED_CHARACTERS - 1] + "…"
    return located
