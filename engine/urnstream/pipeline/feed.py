"""A source's records, sorted into events and rejects."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from urnstream import plugins
from urnstream.base.arrays import contiguous, distinct, to_arrow
from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import MAX_LABEL_BYTES, TEXT, as_seen, folded
from urnstream.contract import Batch, Categorical, Position, Source, SourceRequest
from urnstream.events import dates
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Events, Fields, Receiver
from urnstream.events.times import TimeReader
from urnstream.pipeline.batch_cache import BatchCache
from urnstream.pipeline.fragments import Fragments
from urnstream.pipeline.rejects import NO_REJECTS, explained, rejects_table
from urnstream.pipeline.settings import Settings, split
from urnstream.pipeline.shaped_source import ShapedBatch, ShapedSource, shape_of

MAX_BATCH_ROWS = 131_072
MAX_FOUND_OUTCOMES = 1000
_LONG_LOG_RECORDS = 200  # in a shorter one, a label may well come first in the last record

Decoded = TypeVar("Decoded")

log = logging.getLogger("urnstream")


@dataclass(frozen=True)
class Step:
    """One batch, decoded."""

    events: Events
    rejects: pa.Table
    position: Position
    progress: float | None
    failure: UrnstreamError | None
    """The bad record that ends the stream just after these events, under `on_error="fail"`."""
    filtered: int = 0


class _Unsettled(Exception):
    """A date cannot be read until the whole file has been looked at."""


class Feed:
    def __init__(
        self,
        settings: Settings,
        fields: Fields,
        written: Sequence[Location],
        follow: bool,
        **details: Any,
    ) -> None:
        """`details` are further fields of the source's request."""
        schemes = {plugins.scheme_of(target) for target in settings.inputs}
        if len(schemes) != 1:
            raise UrnstreamError("Give at least one input, and all of one kind: files, or a topic.")
        scheme = schemes.pop()
        reread = not follow and settings.finds_outcomes()
        # Spaces are part of a line, and may be what its fields are found by.
        shape = shape_of(settings, fields.names(), tidy=settings.input_format != "lines")
        request = SourceRequest(
            *(settings.inputs, shape.inputs if shape else _columns(fields), follow, reread),
            *(settings.input_format, settings.encoding or "utf-8", written),
            accept_gaps=settings.accept_gaps,
            options=settings.connectors.get(scheme, {}),
            header=split(settings.columns) or (),
            **details,
        )
        self.source: Source = plugins.factory("source", scheme)(request)
        self.reader = BatchCache(ShapedSource(self.source, shape) if shape else self.source)
        self.fragments = Fragments(fields, self.source, accept_gaps=settings.accept_gaps)
        self.piped = any(target == "-" or Path(target).is_fifo() for target in settings.inputs)
        self._settings, self._fields = settings, fields
        self._can_look_ahead = reread or not (follow or self.piped)
        self._clues: dict[str, dates.DateClues] | None = None
        self._origins: set[str] = set()
        self._unseen = {*fields.keep, *fields.context}
        self._first_trouble: tuple[Batch, int, str] | None = None
        self._first_filtered: Batch | None = None
        self._time_reader("")  # so that a bad format or zone is refused before anything is read

    def read(
        self, limit: int, state: Receiver, arrived: Callable[[], None] = lambda: None
    ) -> Step | None:
        """The next batch, or None at the end. `arrived` is called before it is decoded."""

        def decode(decoder: Decoder, times: TimeReader) -> Events:
            arrived()
            return decoder.events(self._fields, state, times)

        read = self._next(limit, decode)
        if read is None:
            return None
        batch, problems, events = read
        if self.fragments.was_counted(batch, problems):
            return Step(events[:0], NO_REJECTS, self.reader.position(), batch.progress, None)
        rows, shaped = sorted(problems), batch if isinstance(batch, ShapedBatch) else None
        if batch.partitions is not None:
            partitions = np.delete(batch.partitions, rows)
            behind = sorted({*batch.behind, *np.unique(partitions).tolist()})
            events = replace(events, partitions=partitions, behind=behind)
        if rows and self._settings.on_error == "fail":
            [(where, text)], [reason] = self._explain(batch, rows[:1], problems)
            failure = UrnstreamError(
                f"{where}: {reason} The record is {quoted(text, 200)}. "
                "Mend it, or use --on-error skip to set it aside."
            )
            end = shaped.start_of_record(rows[0]) if shaped else rows[0]
            position = self.reader.position(unread=len(batch.records) - end)
            filtered = shaped.filtered_before(end) if shaped else 0
            return Step(events[:end], NO_REJECTS, position, batch.progress, failure, filtered)
        rejects = rejects_table(*self._explain(batch, rows, problems)) if rows else NO_REJECTS
        filtered = len(shaped.rows.filtered) if shaped else 0
        return Step(events, rejects, self.reader.position(), batch.progress, None, filtered)

    def _explain(
        self, batch: Batch, rows: Sequence[int], problems: dict[int, str]
    ) -> tuple[list[tuple[str, str]], list[str]]:
        """Each row's position and text, and the reason against it."""
        located, names, reasons = batch.locate(rows), self._fields.names(), []
        if not isinstance(batch, ShapedBatch) and "." not in "".join(names):
            return located, [problems[row] for row in rows]
        for row, (_, text) in zip(rows, located, strict=True):
            reason = explained(problems[row], text, names, self._settings.explode)
            shaped = isinstance(batch, ShapedBatch) and batch.with_element(reason, row)
            reasons.append(shaped or reason)
        return located, reasons

    def find_outcomes(
        self, known: Sequence[str], position: Position | None, stop: Event
    ) -> list[str]:
        """The known labels, and those of the good records from the position on.

        The source is left open at that position.
        """
        name, labels = str(self._fields.outcome), set(known)
        spelled = {folded(label) for label in known}

        def new_labels(decoder: Decoder, times: TimeReader) -> set[str]:
            column = decoder.labels(name, blank="" if self._fields.pending else None, named=known)
            decoder.keys(self._fields.key)  # so that the cache knows the commonest rejects
            present = distinct(column).unique().cast(TEXT).to_pylist()
            if labels and labels.issuperset(filter(None, present)):
                return set()
            decoder.weights(self._fields.weight)
            decoder.times(self._fields.time, times)
            good = column.take(to_arrow(decoder.good_rows())).unique().cast(TEXT).to_pylist()
            return {o for o in good if o and folded(o) not in spelled and len(o) <= MAX_LABEL_BYTES}

        self.reader.open(position, keep=True)
        start, records = self.reader.position(), 0
        while read := self._next(MAX_BATCH_ROWS, new_labels):
            if stop.is_set():
                raise UrnstreamError("Stopped while looking for the outcomes. Nothing was counted.")
            batch, _, found = read
            records += len(batch.records)
            long = records + getattr(self.source, "already_counted", 0) > _LONG_LOG_RECORDS
            if batch.unterminated and len(batch.records) == 1 and long:
                # The start of a known label is that label, cut short. So the record is set aside.
                found = {new for new in found if not any(old.startswith(new) for old in labels)}
            labels |= found
            if len(labels) > max(MAX_FOUND_OUTCOMES, len(known)):
                raise UrnstreamError(
                    f"{name!r} has over {MAX_FOUND_OUTCOMES:,} values, like "
                    f"{listed(sorted(labels)[:3])}. Check --outcome, or give --outcomes or --open."
                )
        self.reader.start_again(start)
        if not labels:
            raise self.nothing_accepted()
        # Of new labels that look the same, one stands for all: the plain one, if it is there.
        new = sorted(labels - set(known), key=lambda label: (label == as_seen(label), label))
        labels = {*known, *{as_seen(label): label for label in new}.values()}
        _refuse_twins(labels - set(known))
        return list(known) if len(labels) == len(known) else sorted(labels)

    def nothing_accepted(self) -> UrnstreamError:
        if self._first_trouble is None and self._first_filtered:
            given = (f"--{name}" for name in ("explode", "where") if getattr(self._settings, name))
            return UrnstreamError(
                f"Every record was filtered out. Check {' and '.join(given)}. "
                f"The columns found are {listed(self._first_filtered.found(), 50) or 'none'}."
            )
        if self._first_trouble is None:
            options = self._settings.connectors.get(self.source.name, {})
            since = f" from {self.source.name}.start on" if "start" in options else ""
            return UrnstreamError(
                f"There are no records in {listed(self._settings.inputs)}{since}."
            )
        batch, row, reason = self._first_trouble
        [(where, _)], [reason] = self._explain(batch, [row], {row: reason})
        return UrnstreamError(
            f"No record was accepted. The first is {where}: {reason} "
            f"The columns found are {listed(batch.found(), 50) or 'none'}."
        )

    def _next(
        self, limit: int, decode: Callable[[Decoder, TimeReader], Decoded]
    ) -> tuple[Batch, dict[int, str], Decoded] | None:
        if (batch := self.reader.read(limit)) is None:
            return None
        if isinstance(batch, ShapedBatch) and len(batch.rows.filtered):
            self._first_filtered = self._first_filtered or batch
        decoder = Decoder(batch.records, tidy=True, decimal=self._settings.decimal)
        decoder.problems.update(batch.unreadable)
        try:
            self._check_seconds(batch)
            decoded = decode(decoder, self._time_reader(batch.origin))
        except _Unsettled:
            self._look_ahead(self.reader.position(unread=len(batch.records)))
            return self._next(limit, decode)
        if decoder.problems and not self.reader.can_locate(decoder.problems):
            self.reader.open(self.reader.position(unread=len(batch.records)))
            return self._next(limit, decode)
        if decoder.problems and self._first_trouble is None:
            self._first_trouble = (batch, *min(decoder.problems.items()))
        if self._unseen and len(decoder.problems) < len(batch.records) and self._check_kept(batch):
            return self._next(limit, decode)
        # A stop at a bad record needs a position within its batch, which only the source can give.
        self.reader.keep(batch, [] if self._settings.on_error == "fail" else [*decoder.problems])
        return batch, decoder.problems, decoded

    def _check_seconds(self, batch: Batch) -> None:
        """Seconds from some start begin small. Times that begin at 45292 or 202401 may be dates."""
        name = self._fields.time
        if batch.origin in self._origins or not (name and len(batch.records)):
            return
        first = contiguous(batch.records[name][:1])
        if not self._settings.time_format and (rival := dates.rival_of_seconds(first)):
            if self._clues is None and self._can_look_ahead:
                raise _Unsettled
            # A live feed is judged by its very first record, so no later one can stop it.
            clues = self._clues and self._clues[batch.origin]
            if clues.mostly_fit(rival) if clues else not self.reader.resumed:
                raise UrnstreamError(dates.rival_complaint(batch.origin, rival))
        self._origins.add(batch.origin)

    def _check_kept(self, batch: Batch) -> bool:
        """Refuse an optional field that no record has. True if the batch must be read again."""
        names, self._unseen = _absent(self._unseen, batch), set()
        if not names or not (found := batch.found()):
            return False
        if self.reader.resumed or not self._can_look_ahead:  # other records may well have it
            log.warning("No record so far has %s", self._lacking(names, found))
            return False
        position = self.reader.position(unread=len(batch.records))
        while names and (later := self.reader.read(MAX_BATCH_ROWS)):
            names = _absent(names, later)
        if names:
            raise UrnstreamError(f"No record has {self._lacking(names, found)}")
        self.reader.open(position)
        return True

    def _lacking(self, names: set[str], found: Sequence[str]) -> str:
        context = names.intersection(self._fields.context)
        kept = "--event-id" if names == {self._fields.event_id} else "--keep"
        option, shown = "--context" if context else kept, listed(sorted(context or names))
        return f"{shown}, which {option} names. The fields are {listed(found, 50)}."

    def _time_reader(self, origin: str) -> TimeReader:
        def settle() -> str | None:
            if self._clues is None and self._can_look_ahead:
                raise _Unsettled
            return self._clues[origin].spelling() if self._clues else None

        return TimeReader(self._settings.time_format, self._settings.timezone, settle, lenient=True)

    def _look_ahead(self, position: Position) -> None:
        self._clues = defaultdict(dates.DateClues)
        self.reader.open(None)
        while batch := self.reader.read(MAX_BATCH_ROWS):
            self._clues[batch.origin].add(contiguous(batch.records[self._fields.time]))
        self.reader.open(position)


def _columns(fields: Fields) -> list[str]:
    others = {fields.time, *fields.keep, *chain(*fields.numbers.values())}
    labels = {*fields.key, fields.outcome, *fields.context} - others
    return [Categorical(name) if name in labels else name for name in fields.names()]


def _absent(names: set[str], batch: Batch) -> set[str]:
    """Those of the names that have no value in the batch, and are not among its fields."""
    empty = {name for name in names if batch.records[name].null_count == len(batch.records)}
    if not empty:
        return empty
    # Only JSON, which comes as plain text, needs a name in its exact case.
    found = set(batch.found())
    loosely = {name.strip().casefold() for name in found}
    typed = {name for name in empty if batch.records[name].type != pa.string()}
    return empty - found - {name for name in typed if name.casefold() in loosely}


def _refuse_twins(labels: set[str]) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[folded(label)].append(label)
    if twins := [label for group in spellings.values() if len(group) > 1 for label in group]:
        raise UrnstreamError(
            f"The outcomes {listed(twins)} differ only in case, accents, spaces or final zeros. In "
            "--outcomes, name one spelling to count them together, or each to keep them apart."
        )
