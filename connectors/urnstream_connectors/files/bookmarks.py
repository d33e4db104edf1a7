"""Stands in for the ledger in a run without a state, which counts every file that it is given."""

from collections.abc import Iterable

from urnstream.contract import Position
from urnstream_connectors.files.fingerprint import Entry, digest
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.ledger import Ledger, Reader, Start


class Bookmarks(Ledger):
    """Knows a file by its path alone, which is enough to go back within one run."""

    def update(self, position: Position, changed: Iterable[str]) -> None:
        self.position = position

    def finish(self, key: str, position: Position, reader: Reader) -> None:
        self.position = position

    def with_entry(self, key: str | None, entry: Entry) -> tuple[str, Position]:
        key = _key(entry["path"])
        return key, self.position | {key: entry}

    def find(self, reader: Reader, without: Iterable[str] = ()) -> Start:
        key = _key(reader.file.path)
        return Start(key, self.position.get(key))

    def find_or_refuse(self, reader: Reader, inputs: Iterable[Input]) -> Start:
        return self.find(reader)

    def _at(self, path: str) -> list[str]:
        return [key] if (key := _key(path)) in self.position else []


def _key(path: str) -> str:
    return digest(ascii(path).encode())
