"""Reading files only as far as another state has read them, for `--catch-up`."""

import time
from dataclasses import replace

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Position, Source, Uncommitted
from urnstream_connectors.files.fingerprint import Entry, records_of, same_file
from urnstream_connectors.files.ledger import FOLLOWED

_IDLE_SECONDS = 5.0


def tally(position: Position) -> object:
    """Equal for two positions that have read the same records."""
    return sorted((records_of(entry), entry["opening"]) for entry in _files(position).values())


class Bounded:
    """Files are read one after another, so it is enough to count their records."""

    def __init__(self, source: Source, until: Position, *, follows: bool) -> None:
        self._follows = follows
        self._source, self.name, self._until = source, source.name, list(_files(until).values())
        self._total = sum(map(records_of, self._until))

    def open(self, position: Position | None) -> None:
        self._source.open(position)
        self._idle_seconds = 0.0
        self._left = self._total - _records(position or {})
        if self._left < 0:
            raise Uncommitted

    def read(self, limit: int) -> Batch | None:
        if self._left <= 0:
            self._require_same_bytes()
            return None
        began = time.monotonic()
        batch = self._source.read(min(limit, self._left))
        if batch and len(batch.records):
            self._left, self._idle_seconds = self._left - len(batch.records), 0.0
        elif self._follows and self._idle_seconds > _IDLE_SECONDS:
            return None  # a followed file that is too short
        else:
            self._idle_seconds += time.monotonic() - began
        return batch and replace(batch, progress=1 - self._left / self._total)

    def position(self, unread: int = 0) -> Position:
        return self._source.position(unread)

    def close(self) -> None:
        self._source.close()

    def _require_same_bytes(self) -> None:
        for entry in _files(self.position()).values():
            if not any(_same_records(entry, other) for other in self._until):
                raise UrnstreamError(
                    f"{entry['path']} is not what the output's rows were made from. "
                    "Give --catch-up the same files, in the same order, and a new state."
                )


def _same_records(a: Entry, b: Entry) -> bool:
    # The end of the last line may have been written after that line was read.
    return same_file(a, b) and a["last"] == b["last"] and abs(a["bytes"] - b["bytes"]) <= 2


def _files(position: Position) -> dict[str, Entry]:
    return {key: entry for key, entry in position.items() if not key.startswith(FOLLOWED)}


def _records(position: Position) -> int:
    return sum(map(records_of, _files(position).values()))
