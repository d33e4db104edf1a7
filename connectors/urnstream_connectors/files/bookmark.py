"""Where a follower stands among the files that have had one name, and which it must read next."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from urnstream.contract import Position
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.ledger import BOOKMARK, index_of, new_key, prefixes
from urnstream_connectors.files.rotation import Version, beside, is_rotated, series, version
from urnstream_connectors.files.streams import Blocks, Stream
from urnstream_connectors.files.trail import EDGE_BYTES, Entry, Trail, digest, leads

REMEMBERED_FILES = 32
_HISTORY_FILES = 8
_COPYING_NS = 5 * 10**9


@dataclass(frozen=True)
class Next:
    version: Version | None
    """None while the followed name stands for no file."""
    key: str | None = None
    """The entry to go on from."""
    gap: str | None = None


class Bookmark:
    """A position with the entries that a replay keeps, and one more for the followed name.

    That one lists the `keys` of the last files read. Of the newest it has the `inode`, the time
    `since` which a change is news, and whether it is `done`: rotated, and read to its end.
    """

    def __init__(self, file: Input, written: Sequence[Path], position: Position | None) -> None:
        self._file, self._written = file, written
        self.position: Position = dict(position or {})
        own = [key for key, entry in self.position.items() if entry["path"] == file.path]
        marks = [key for key in own if key.startswith(BOOKMARK)]
        self._key = marks[-1] if marks else BOOKMARK + digest(f"{file}{time.time_ns()}".encode())
        if not marks:
            live, others = version(file), beside(file, (), written)
            # What was rotated before the first run is history, which is for a replay to read.
            times = [v.modified_ns for v in (live, *others) if v]
            stamp = self.position[own[-1]].get("stamp") if own else None
            since = int(stamp.split(":")[2]) if stamp else max(times, default=0)
            inode = live.inode if live and not own else 0
            mark = {"keys": own[-1:], "inode": inode, "since": since, "done": not own}
            old = [v for v in others if is_rotated(v, file) and v.modified_ns <= since]
            # Compressing one of them later may give it a new time.
            history = [_head(v) for v in sorted(old, key=lambda v: -v.modified_ns)[:_HISTORY_FILES]]
            self.position[self._key] = mark | {
                "path": file.path,
                "header": None,
                "history": history,
            }

    @property
    def mark(self) -> Entry:
        mark: Entry = self.position[self._key]
        return mark

    def note(self, **details: object) -> None:
        self.position = self.position | {self._key: self.mark | details}

    def with_entry(self, key: str | None, entry: Entry, **details: object) -> Position:
        """The position once the file being read has this entry."""
        key = key or new_key(entry, self.position)
        keys = [*(other for other in self.mark["keys"] if other != key), key]
        mark = self.mark | details | {"keys": keys[-REMEMBERED_FILES:], "done": False}
        position = self.position | {key: entry | {"path": self._file.path}, self._key: mark}
        for old in keys[:-REMEMBERED_FILES]:
            del position[old]
        return position

    def others(self, *inodes: int) -> list[Version]:
        return beside(self._file, {self.mark["inode"], *inodes}, self._written)

    def next(self, finished: int = 0) -> Next:
        """`finished` is the inode of a file that was read to its end, and is still held open."""
        live, others, mark = version(self._file), self.others(finished), self.mark
        if last := next((other for other in others if other.inode == finished), None):
            return self._after(last, others, live)
        gap = None
        if mark["keys"]:
            key = mark["keys"][-1]
            if holder := self._holder(key, others, None if mark["done"] else live):
                return Next(holder, key)
            entry = self.position[key]
            if not mark["done"] and (copy := self._short_copy(entry, others)):
                return self._after(copy, others, live)
            if not mark["done"]:
                gap = (
                    f"{self._file.name} was replaced or cut short, and no file beside it begins "
                    f"with the {entry.get('lines', 0):,} lines that were read, so any lines "
                    "after those are lost"
                )
        if news := self.news(others):
            first = min(news, key=lambda other: other.modified_ns)
            news = [other for _, other in series(first, others, self._file) if other in news]
        return self._first(news, live, gap)

    def news(self, others: Sequence[Version]) -> list[Version]:
        """The rotated files that have changed since the last read, and were never read."""
        mark = self.mark
        return [
            other
            for other in others
            if (is_rotated(other, self._file) and other.modified_ns > mark["since"])
            or (other.inode == mark["inode"] and not mark["keys"] and other.file.size)
            if not self._matches(other, mark["keys"]) and _head(other) not in mark["history"]
        ]

    def _after(self, last: Version, others: Sequence[Version], live: Version | None) -> Next:
        family = series(last, others, self._file)
        place = [other for _, other in family].index(last)
        later = [
            other
            for _, other in family[place + 1 :]
            if other.modified_ns > self.mark["since"] or not self._matches(other, self.mark["keys"])
        ]
        gap = f"the file that was rotated after {last.file.name} is missing, and its lines are lost"
        return self._first(later, live, gap if family[place][0] else None)

    def _first(self, rotated: list[Version], live: Version | None, gap: str | None) -> Next:
        # Between a copy and the truncation that follows it, the same lines are in both files.
        fresh = len(rotated) == 1 and time.time_ns() - rotated[0].modified_ns < _COPYING_NS
        if fresh and live and _begins_with(live, rotated[0]):
            rotated = []
        first = rotated[0] if rotated else live
        replayed = self.position.keys() - self.mark["keys"]
        keys = self._matches(first, list(replayed)) if first else []
        return Next(first, keys[-1] if keys else None, gap)

    def _holder(self, key: str, others: Sequence[Version], live: Version | None) -> Version | None:
        """The file that an entry stands for. Several begin alike if little of it was read."""
        inode, since = self.mark["inode"], self.mark["since"]
        live = live if live and self._matches(live, [key]) else None
        # A file changes only forwards in time, so it is the first to have changed since.
        for other in sorted(
            others,
            key=lambda v: (v.inode != inode, v.modified_ns < since, abs(v.modified_ns - since)),
        ):
            rotated = is_rotated(other, self._file) and other.modified_ns > since
            rival = None if other.inode == inode else live
            holds = (rotated or not rival) and self._matches(other, [key])
            if holds and not (rival and _begins_with(rival, other)):
                return other
        return live

    def _short_copy(self, entry: Entry, others: Sequence[Version]) -> Version | None:
        """A copy that was taken just before the last lines that were read had been written."""
        for other in others:
            if (
                is_rotated(other, self._file)
                and self.mark["since"] - other.modified_ns < _COPYING_NS
            ):
                trail = _trail(other)
                if trail.size < entry["bytes"] and entry["lead"] in leads(trail.head):
                    return other
        return None

    def _matches(self, other: Version, keys: Sequence[str]) -> list[str]:
        """Those of the entries that the file begins with, the longest last."""
        index = index_of({key: self.position[key] for key in keys if not key.startswith(BOOKMARK)})
        return list(prefixes(_content(other), index)) if index else []


def _content(other: Version) -> Blocks:
    return Stream(other.file, complete=False).text()


def _head(other: Version) -> str:
    with closing(_content(other)) as blocks:
        return digest(next(blocks, b"")[:EDGE_BYTES])


def _trail(other: Version) -> Trail:
    trail = Trail()
    with closing(_content(other)) as blocks:
        for block in blocks:
            trail = trail.plus(block)
    return trail


def _begins_with(longer: Version, shorter: Version) -> bool:
    trail = _trail(shorter)
    if not trail.size:
        return False
    return any(prefixes(_content(longer), index_of({"copy": trail.entry([], [])})))
