"""A source's records, sorted into events and rejects."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import TypeVar

import numpy as np
import pyarrow as pa

from urnstream import plugins
from urnstream.base.arrays import contiguous, to_arrow
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import MAX_LABEL_BYTES, TEXT, folded
from urnstream.contract import Batch, Position, Source, SourceRequest
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Events, Fields, Receiver
from urnstream.events.times import DateClues, TimeReader
from urnstream.pipeline.batch_cache import BatchCache
from urnstream.pipeline.rejects import NO_REJECTS, rejects_table
from urnstream.pipeline.rejects import REJECTS as REJECTS
from urnstream.pipeline.settings import Settings

MAX_BATCH_ROWS = 131_072
MAX_FOUND_OUTCOMES = 1000

Decoded = TypeVar("Decoded")


@dataclass(frozen=True)
class Step:
    """One batch, decoded."""

    events: Events
    rejects: pa.Table
    position: Position
    progress: float | None
    failure: UrnstreamError | None
    """The bad record that ends the stream just after these events, under `on_error="fail"`."""


class _Unsettled(Exception):
    """A date cannot be read until the whole file has been looked at."""


class Feed:
    def __init__(
        self, settings: Settings, fields: Fields, written: Sequence[Path], follow: bool
    ) -> None:
        schemes = {plugins.scheme_of(target) for target in settings.inputs}
        if len(schemes) != 1:
            raise UrnstreamError("Give at least one input, and all of one kind: files, or a topic.")
        scheme = schemes.pop()
        reread = not follow and settings.finds_outcomes()
        request = SourceRequest(
            *(settings.inputs, fields.names(), follow, reread),
            *(settings.input_format, settings.encoding, written),
            accept_gaps=settings.accept_gaps,
            options=settings.connectors.get(scheme, {}),
        )
        self.source: Source = plugins.factory("source", scheme)(request)
        self.reader = BatchCache(self.source)
        self.piped = any(target == "-" or Path(target).is_fifo() for target in settings.inputs)
        self._settings, self._fields = settings, fields
        self._can_look_ahead = reread or not (follow or self.piped)
        self._clues: dict[str, DateClues] | None = None
        self._first_trouble: tuple[Batch, int, str] | None = None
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
        rows = sorted(problems)
        if batch.partitions is not None:
            partitions = np.delete(batch.partitions, rows)
            behind = sorted({*batch.behind, *np.unique(partitions).tolist()})
            events = replace(events, partitions=partitions, behind=behind)
        if rows and self._settings.on_error == "fail":
            [(where, text)] = batch.locate(rows[:1])
            failure = UrnstreamError(
                f"{where}: {problems[rows[0]]} The record is {quoted(text, 200)}. "
                "Mend it, or use --on-error skip to set it aside."
            )
            position = self.reader.position(unread=len(batch.records) - rows[0])
            return Step(events[: rows[0]], NO_REJECTS, position, batch.progress, failure)
        rejects = NO_REJECTS
        if rows:
            rejects = rejects_table(batch.locate(rows), [problems[row] for row in rows])
        return Step(events, rejects, self.reader.position(), batch.progress, None)

    def find_outcomes(
        self, known: Sequence[str], position: Position | None, stop: Event
    ) -> list[str]:
        """The known labels and those of the good records from the position, where it ends open."""
        name, labels = str(self._fields.outcome), set(known)
        spelled = {folded(label) for label in known}

        def new_labels(decoder: Decoder, times: TimeReader) -> set[str]:
            column = decoder.labels(name)
            if labels.issuperset(filter(None, column.unique().cast(TEXT).to_pylist())) and labels:
                return set()
            decoder.keys(self._fields.key)
            decoder.weights(self._fields.weight)
            decoder.times(self._fields.time, times)
            good = column.take(to_arrow(decoder.good_rows())).unique().cast(TEXT).to_pylist()
            return {o for o in good if folded(o) not in spelled and len(o) <= MAX_LABEL_BYTES}

        self.reader.open(position, keep=True)
        start = self.reader.position()
        while read := self._next(MAX_BATCH_ROWS, new_labels):
            if stop.is_set():
                raise UrnstreamError("Stopped while looking for the outcomes. Nothing was counted.")
            labels |= read[2]
            if len(labels) > max(MAX_FOUND_OUTCOMES, len(known)):
                raise UrnstreamError(
                    f"{name!r} has over {MAX_FOUND_OUTCOMES:,} values, like "
                    f"{listed(sorted(labels)[:3])}. Check --outcome, or give --outcomes or --open."
                )
        self.reader.start_again(start)
        if not labels:
            raise self.nothing_accepted()
        _refuse_twins(labels - set(known))
        return list(known) if len(labels) == len(known) else sorted(labels)

    def nothing_accepted(self) -> UrnstreamError:
        if self._first_trouble is None:
            return UrnstreamError(f"There are no records in {listed(self._settings.inputs)}.")
        batch, row, reason = self._first_trouble
        return UrnstreamError(
            f"No record was accepted. The first is {batch.locate([row])[0][0]}: {reason} "
            f"The columns found are {listed(batch.found(), 50) or 'none'}."
        )

    def _next(
        self, limit: int, decode: Callable[[Decoder, TimeReader], Decoded]
    ) -> tuple[Batch, dict[int, str], Decoded] | None:
        if (batch := self.reader.read(limit)) is None:
            return None
        decoder = Decoder(batch.records, tidy=True, decimal=self._settings.decimal)
        decoder.problems.update(batch.unreadable)
        try:
            decoded = decode(decoder, self._time_reader(batch.origin))
        except _Unsettled:
            self._look_ahead(self.reader.position(unread=len(batch.records)))
            return self._next(limit, decode)
        if decoder.problems and self.reader.recalled:
            self.reader.open(self.reader.position(unread=len(batch.records)))
            return self._next(limit, decode)
        if decoder.problems and self._first_trouble is None:
            self._first_trouble = (batch, *min(decoder.problems.items()))
        return batch, decoder.problems, decoded

    def _time_reader(self, origin: str) -> TimeReader:
        def settle() -> str | None:
            if self._clues is None and self._can_look_ahead:
                raise _Unsettled
            return self._clues[origin].spelling() if self._clues else None

        return TimeReader(self._settings.time_format, self._settings.timezone, settle)

    def _look_ahead(self, position: Position) -> None:
        self._clues = defaultdict(DateClues)
        self.reader.open(None)
        while batch := self.reader.read(MAX_BATCH_ROWS):
            self._clues[batch.origin].add(contiguous(batch.records[self._fields.time]))
        self.reader.open(position)


def _refuse_twins(labels: set[str]) -> None:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[folded(label)].append(label)
    if twins := [label for group in spellings.values() if len(group) > 1 for label in group]:
        raise UrnstreamError(
            f"The outcomes {listed(twins)} differ only in case or accents. In --outcomes, name one "
            "spelling to count them together, or each of them to keep them apart."
        )
