"""Reads a file source to its end, for tests."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from urnstream.contract import SourceRequest
from urnstream_connectors.files.source import create

HEADER = "key,outcome\n"


@dataclass
class Result:
    rows: list = field(default_factory=list)
    """A tuple for each record, or None for an unreadable one."""
    places: list = field(default_factory=list)
    texts: list = field(default_factory=list)
    reasons: list = field(default_factory=list)
    position: dict | None = None
    already_counted: int = 0

    @property
    def lines(self):
        return [int(place.rpartition(":")[2]) for place in self.places]


def source_for(*targets, columns=("key", "outcome"), **request):
    return create(SourceRequest([str(target) for target in targets], columns, **request))


def drain(source, limit=1000):
    result = Result()
    while (batch := source.read(limit)) is not None:
        assert len(batch.records) <= limit
        batch.records.validate(full=True)
        for i, row in enumerate(batch.records.to_pylist()):
            if i in batch.unreadable:
                assert set(row.values()) == {None}
                result.reasons.append(batch.unreadable[i])
            result.rows.append(None if i in batch.unreadable else tuple(row.values()))
        for place, text in batch.locate(range(len(batch.records))):
            result.places.append(place)
            result.texts.append(text)
    result.position = source.position()
    result.already_counted = source.already_counted
    return result


def read(*targets, position=None, limit=1000, **request):
    source = source_for(*targets, **request)
    try:
        source.open(position)
        return drain(source, limit)
    finally:
        source.close()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def released_position(name, folder="."):
    """A position that version 0.1 wrote, with its logs moved to the folder."""
    text = (Path(__file__).parent / "files/released_positions.json").read_text()
    return json.loads(text.replace("/logs", str(Path(folder).resolve())))[name]
