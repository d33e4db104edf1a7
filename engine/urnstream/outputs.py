"""Where a run's rows and rejects go."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from urnstream import plugins
from urnstream.contract import Position, Prepared, Sink, SinkRequest
from urnstream.errors import UrnstreamError
from urnstream.feed import REJECTS
from urnstream.settings import Settings


def rejects_target(settings: Settings) -> str:
    if settings.rejects:
        return settings.rejects
    if settings.state:
        return str(Path(settings.state) / "rejects.jsonl")
    output = _path(settings.output)
    if output and (output.is_file() or not output.exists()):
        return f"{output}.rejects.jsonl"
    return "urnstream.rejects.jsonl"


def written_paths(settings: Settings) -> list[Path]:
    targets = (settings.output, rejects_target(settings), settings.state)
    paths = [path.resolve() for target in targets if (path := _path(target))]
    if len(set(paths)) < len(paths) or settings.output == rejects_target(settings):
        raise UrnstreamError(
            "The output, the rejects and the state overlap. Give each its own path."
        )
    for table in filter(None, (settings.markets, settings.inventory_file)):
        if Path(table).resolve() in paths:
            raise UrnstreamError(f"The run would write over {table}. Give another output.")
    if any(target in settings.inputs and not _path(target) for target in {*targets} - {"-"}):
        raise UrnstreamError("The input would be fed its own output. Give another topic.")
    return paths


def _path(target: str | None) -> Path | None:
    return (
        Path(target) if target and target != "-" and plugins.scheme_of(target) == "file" else None
    )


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
