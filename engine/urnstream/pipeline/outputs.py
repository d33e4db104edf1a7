"""Where a run's rows and rejects go."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from urnstream import plugins
from urnstream.contract import Position, Prepared, Sink, SinkRequest
from urnstream.pipeline.destinations import rejects_target
from urnstream.pipeline.feed import REJECTS
from urnstream.pipeline.settings import Settings


def create_sink(target: str, settings: Settings, **details: Any) -> Sink:
    scheme = plugins.scheme_of(target)
    state = Path(settings.state) if settings.state else None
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

    def __init__(self, settings: Settings, *, continues: bool) -> None:
        target = rejects_target(settings)
        create = partial(create_sink, settings=settings, continues=continues, shared={})
        self._rejects = create(target, only_if_used=True)
        self._rows = settings.output and create(settings.output, format=settings.output_format)
        self._sinks = [sink for sink in (self._rows, self._rejects) if sink]

    def open(self, schema: pa.Schema, positions: dict[str, Position]) -> None:
        for sink in self._sinks:
            sink.open(schema if sink is self._rows else REJECTS, positions.get(sink.name))

    def write(self, rows: pa.Table, rejects: pa.Table) -> None:
        if self._rows and len(rows):
            self._rows.write(rows)
        if len(rejects):
            self._rejects.write(rejects)

    def prepare(self, *, last: bool) -> dict[str, Prepared]:
        return {sink.name: sink.prepare(last=last) for sink in self._sinks}

    def close(self) -> None:
        try:
            self._rejects.close()
        finally:
            if self._rows:
                self._rows.close()
