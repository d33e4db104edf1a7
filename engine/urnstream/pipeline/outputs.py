"""Where a run's rows and rejects go."""

import logging
import math
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa

from urnstream import plugins
from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Prepared, Sink, SinkRequest
from urnstream.pipeline.continuing import open_rows
from urnstream.pipeline.destinations import rejects_target
from urnstream.pipeline.rejects import REJECTS, open_rejects
from urnstream.pipeline.settings import Settings

log = logging.getLogger("urnstream")


def create_sink(target: str, settings: Settings, **details: Any) -> Sink:
    scheme = plugins.scheme_of(target)
    state = location(settings.state) if settings.state else None
    options = settings.connectors.get(scheme, {})
    request = SinkRequest(target, state=state, options=options, **details)
    sink: Sink = plugins.factory("sink", scheme)(request)
    return sink


def write_once(rows: pa.Table, target: str, settings: Settings) -> None:
    with closing(create_sink(target, settings, format=settings.output_format)) as sink:
        sink.open(rows.schema, None)
        sink.write(rows)
        prepared = sink.prepare(last=True)
        prepared.sync()
        prepared.commit()


class Outputs:
    """The two sinks, which open, cut and close together. The one for rows is optional."""

    def __init__(self, settings: Settings, *, continues: bool, merged: bool) -> None:
        self._settings, self._warned = settings, False
        create = partial(
            create_sink,
            settings=settings,
            continues=continues,
            merged=merged,
            single_cut=bool(settings.sort),
            shared={},
        )
        self._rejects = create(rejects_target(settings), only_if_used=True)
        self._rows = settings.output and create(
            settings.output, format=settings.output_format, set_aside=self._set_aside
        )
        self._sinks = [sink for sink in (self._rows, self._rejects) if sink]

    @property
    def longest_cut_seconds(self) -> float:
        return min(getattr(sink, "longest_cut_seconds", math.inf) for sink in self._sinks)

    @property
    def usual_cut_seconds(self) -> float:
        return getattr(self._rows, "usual_cut_seconds", math.inf)

    @property
    def checks_input(self) -> bool:
        return hasattr(self._rows, "check_input")

    def declare(self, settings: dict[str, Any]) -> None:
        if declare := getattr(self._rows, "declare", None):
            declare(settings)

    def open(self, schema: pa.Schema, positions: dict[str, Position]) -> None:
        if self._rows:
            position = positions.get(self._rows.name)
            self._write_rows = open_rows(self._rows, position, schema, self._settings)
        self._reject_columns = open_rejects(self._rejects, positions.get(self._rejects.name))

    def check_input(self, sources: dict[str, Position]) -> None:
        """Raise if the output already holds rows of the input up to these positions."""
        if check := getattr(self._rows, "check_input", None):
            check(sources)

    def write(self, rows: pa.Table, rejects: pa.Table) -> None:
        if self._rows and len(rows):
            self._write_rows(rows)
        if len(rejects):
            self._rejects.write(rejects.select(self._reject_columns))

    def prepare(self, *, last: bool) -> dict[str, Prepared]:
        return {sink.name: sink.prepare(last=last) for sink in self._sinks}

    def close(self) -> None:
        try:
            self._rejects.close()
        finally:
            if self._rows:
                self._rows.close()

    def _set_aside(self, place: str, text: str, reason: str) -> None:
        """A row that the output cannot hold goes to the rejects. Its event stays counted."""
        if self._settings.on_error == "fail":
            raise UrnstreamError(f"{place}: {reason} Or use --on-error skip to set it aside.")
        if not self._warned:
            log.warning("%s Such rows go to %s.", reason, rejects_target(self._settings))
            self._warned = True
        reject = {"position": place, "text": text, "reason": reason, "code": "output"}
        self._rejects.write(pa.Table.from_pylist([reject], REJECTS).select(self._reject_columns))
