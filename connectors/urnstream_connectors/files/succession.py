"""Where a follower stands among the files that have had one name, and which it must read next."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from urnstream.base.durable import Location
from urnstream.contract import Position
from urnstream_connectors.files.fingerprint import (
    EDGE_BYTES,
    SAMPLE_RECORDS,
    Entry,
    Prefix,
    digest,
    leads,
)
from urnstream_connectors.files.identity import DATED, Link, mostly, place
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.ledger import FOLLOWED, Ledger, Match, Start
from urnstream_connectors.files.moving import relocated
from urnstream_connectors.files.rotation import Version, beside, is_rotated, series, version
from urnstream_connectors.files.streams import Blocks, Stream
from urnstream_connectors.files.surprise import has_fixed_order, repeats_itself
from urnstream_connectors.files.text_reader import TextReader
from urnstream_connectors.formats.compression import EXTENSION

RECENT_FILES = 32
"""How many files are watched for late lines. Older entries keep only what shows an exact copy."""
_HISTORY_FILES = 8  # of those from before the first run, the newest are remembered by their heads
_COPYING_NS = 5 * 10**9  # the longest that a truncation is taken to follow its copy


@dataclass(frozen=True)
class Next:
    version: Version | None
    """None while the followed name stands for no file."""
    start: Start = field(default_factory=Start)
    gap: str | None = None
    remedy: str = "put the file back, or give --accept-gaps to go on"


class Succession:
    """Puts the files in order. The ledger says which is which.

    Beside an entry for each file, the position has a `cursor` for the followed name:

        keys      the entries of the last files that were read, oldest first
        inode     that of the last one
        since     when the last one was last changed
        done      whether it has been rotated, and read to its end
        header    its CSV header
        history   hashes of the heads of files that were rotated before the first run
    """

    def __init__(self, file: Input, written: Sequence[Location], position: Position | None) -> None:
        self._file, self._written = file, written
        self._ledger = Ledger(relocated(position, [file]), _reader)
        self._seen: set[Version] = set()
        own = [key for key, entry in self.position.items() if entry["path"] == file.path]
        cursors = [key for key in own if key.startswith(FOLLOWED)]
        own.sort(key=lambda key: "replaced" not in self.position[key])
        self._key = (
            cursors[-1] if cursors else FOLLOWED + digest(f"{file}{time.time_ns()}".encode())
        )
        if not cursors:
            live, others = version(file), beside(file, (), written)
            # What was rotated before the first run is history, which is for a replay to read.
            times = [v.modified_ns for v in (live, *others) if v]
            stamp = self.position[own[-1]].get("stamp") if own else None
            since = int(stamp.split(":")[2]) if stamp else max(times, default=0)
            inode = live.inode if live and not own else 0
            cursor = {"keys": own[-1:], "inode": inode, "since": since, "done": not own}
            old = [
                v for v in others if is_rotated(v.file.path, file.path) and v.modified_ns <= since
            ]
            # Compressing one of them later may give it a new time.
            history = [_head(v) for v in sorted(old, key=lambda v: -v.modified_ns)[:_HISTORY_FILES]]
            self.position[self._key] = cursor | {
                "path": file.path,
                "from_state": file.from_state,
                "header": None,
                "history": history,
            }

    @property
    def position(self) -> Position:
        return self._ledger.position

    def save(self, position: Position) -> None:
        self._ledger.update(position, position[self._key]["keys"])

    @property
    def cursor(self) -> Entry:
        cursor: Entry = self.position[self._key]
        return cursor

    def note(self, **details: object) -> None:
        self.save(self.position | {self._key: self.cursor | details})

    def with_entry(self, key: str | None, entry: Entry, **details: object) -> Position:
        """The position once the file being read has this entry."""
        key, position = self._ledger.with_entry(key, entry | {"path": self._file.path})
        keys = [*(other for other in self.cursor["keys"] if other != key), key]
        cursor = self.cursor | details | {"keys": keys[-RECENT_FILES:], "done": False}
        for old in keys[:-RECENT_FILES]:
            position[old] = position[old] | {"opening": "", "last": "", "first_values": None}
        return position | {self._key: cursor}

    def late(self, quiet_ns: int, inode: int, key: str | None) -> Next | None:
        """A file that was left earlier and has changed since, other than the one being read."""
        keys = self.cursor["keys"] if self.cursor["done"] else self.cursor["keys"][:-1]
        entries = [self.position[earlier] for earlier in keys]
        left = {(entry.get("modified"), entry.get("size")) for entry in entries}
        inodes = [entry["inode"] for entry in entries if "inode" in entry]
        for other in self.others(*inodes) if keys else ():
            changed = other not in self._seen and (other.modified_ns, other.file.size) not in left
            settled = abs(time.time_ns() - other.modified_ns) >= quiet_ns
            if changed and settled and other.inode != inode:
                self._seen.add(other)
                sure = [*filter(_is_sure, self._matches(other, self.cursor["keys"]))]
                if sure and sure[-1].key in keys and sure[-1].key != key:
                    return Next(other, Start(sure[-1].key, self._ledger.counted(sure[-1])))
        return None

    def others(self, *inodes: int) -> list[Version]:
        """The files that may once have had the followed name."""
        return beside(self._file, {self.cursor["inode"], *inodes}, self._written)

    def next(self, finished: int = 0) -> Next:
        """`finished` is the inode of a file that was read to its end, and is still held open."""
        live, others, cursor = version(self._file), self.others(finished), self.cursor
        if last := next((other for other in others if other.inode == finished), None):
            return self._after(last, others, live)
        gap = None
        if cursor["keys"]:
            key = cursor["keys"][-1]
            if resumed := self._resume(key, others, None if cursor["done"] else live):
                return resumed
            entry = self.position[key]
            if not cursor["done"] and (copy := self._short_copy(entry, others)):
                return self._after(copy, others, live)
            if not cursor["done"]:
                gap = (
                    f"{self._file.name} was replaced or cut short, and no file beside it begins "
                    f"with the {entry.get('lines', 0):,} lines that were read, so any lines "
                    "after those are lost"
                )
        if not cursor["keys"] and (doubted := [*filter(self._may_repeat_history, others)]):
            first = series(doubted[0], doubted, self._file)[0][1]
            return _in_doubt(Next(first), "was rotated before the first run", "the old files")
        if unread := self.unread(others):
            first = min(unread, key=lambda other: other.modified_ns)
            unread = [other for _, other in series(first, others, self._file) if other in unread]
        return self._first(unread, live, gap)

    def unread(self, others: Sequence[Version]) -> list[Version]:
        """The rotated files that have changed since the last read, and were never read."""
        cursor = self.cursor
        return [
            other
            for other in others
            if (
                is_rotated(other.file.path, self._file.path) and other.modified_ns > cursor["since"]
            )
            or (other.inode == cursor["inode"] and not cursor["keys"] and other.file.size)
            if not self._matches(other, cursor["keys"]) and not self._is_history(other)
        ]

    def _is_history(self, other: Version) -> bool:
        """Whether it was rotated before the first run. A later file may repeat such a one."""
        if _head(other) not in self.cursor["history"]:
            return False
        if not self._repeats_since(other, self.cursor["since"]):
            return True
        return _lost_its_time(other) and not self._may_repeat_history(other)

    def _may_repeat_history(self, other: Version) -> bool:
        """Whether it looks like a file from before the first run, and nothing tells if it is."""
        if not (_lost_its_time(other) and self._repeats_since(other, self.cursor["since"])):
            return False
        if not (known := self.cursor["history"].count(head := _head(other))):
            return False
        records, twins = _reader(other.file).sample, [*map(_head, self.others())].count(head)
        return twins > known or len(set(records)) < len(records)

    def may_have_refilled(self, since: int) -> bool:
        """Whether the live file may since have been copied, emptied and filled with like lines."""
        return any(self._repeats_since(other, since) for other in self.others())

    def _repeats_since(self, other: Version, since: int) -> bool:
        """Whether it is a rotated file of monotonous lines, and has changed since then."""
        rotated = is_rotated(other.file.path, self._file.path)
        return rotated and other.modified_ns > since and _is_monotonous(other)

    def _after(self, last: Version, others: Sequence[Version], live: Version | None) -> Next:
        """The file that followed `last`, which has been read to its end."""
        family = series(last, others, self._file)
        index = [other for _, other in family].index(last)
        later = [
            other
            for _, other in family[index + 1 :]
            if other.modified_ns > self.cursor["since"]
            or _lost_its_time(last)
            or not self._matches(other, self.cursor["keys"])
        ]
        gap = f"the file that was rotated after {last.file.name} is missing, and its lines are lost"
        return self._first(later, live, gap if family[index][0] else None)

    def _first(self, rotated: list[Version], live: Version | None, gap: str | None) -> Next:
        """The oldest of the unread `rotated` files, or else the live one."""
        if len(rotated) == 1 and live and _may_be_copying(live, rotated[0]):
            if _is_monotonous(rotated[0]):
                return Next(None, gap=gap)  # only waiting tells whether a truncation is to come
            rotated = []
        if not (first := rotated[0] if rotated else live):
            return Next(None, gap=gap)
        # Only a replay can have read it. A followed file is in `keys`, or has lost its `opening`.
        followed = [key for key, entry in self.position.items() if entry.get("opening") == ""]
        start = self._ledger.find(_reader(first.file), {*followed, *self.cursor["keys"]})
        return Next(first, start, gap)

    def _resume(self, key: str, others: Sequence[Version], live: Version | None) -> Next | None:
        """In the file that an entry stands for. Several begin alike if little of it was read."""
        inode, since = self.cursor["inode"], self.cursor["since"]
        matches = self._matches(live, [key]) if live else []
        live, surely_live = live if matches else None, any(map(_is_sure, matches))
        # The inode of a file that was compressed goes to a later one, so its birth must agree too.
        born = self.position[key].get("born")
        renamed = [v for v in others if v.inode == inode and place(v.file).get("born") == born]
        # Failing that it is the oldest file that has changed since the last read, or the nearest.
        nearest = sorted(others, key=lambda v: (v.modified_ns < since, abs(v.modified_ns - since)))
        holders = [] if renamed else self._holders_without_times(key, nearest)
        if holders and self._may_be_earlier(holders[0]):
            if surely_live and live and self._rotates_by_renaming():
                return self._resumed_in(live, key)
            if live or len(holders) > 1:
                before = "the files from before the one that was being read"
                return _in_doubt(self._resumed_in(holders[0], key), "was read to its end", before)
        for other in dict.fromkeys([*renamed, *holders, *nearest]):
            recent = other.modified_ns > since if surely_live else other.modified_ns >= since
            rotated = recent and is_rotated(other.file.path, self._file.path)
            rival = None if other in renamed else live
            holds = (rotated or not rival) and self._matches(other, [key])
            if holds and not (rival and surely_live and _begins_with(rival, other)):
                return self._resumed_in(other, key)
            if holds and rival and _is_monotonous(other):
                if _may_be_copying(rival, other):
                    return Next(None)
                doubt = (
                    f"{rival.file.name} begins with all of {other.file.name}, and repeats itself"
                )
                remedy = "move that away if it is a backup, or give --accept-gaps to read both"
                return replace(self._resumed_in(other, key), gap=doubt, remedy=remedy)
        return self._resumed_in(live, key) if live else None

    def _holders_without_times(self, key: str, others: Sequence[Version]) -> list[Version]:
        """The files that an entry may stand for, oldest first, if their times cannot tell."""
        recent = [
            other
            for other in others
            if is_rotated(other.file.path, self._file.path)
            and other.modified_ns >= self.cursor["since"]
        ]
        if not any(map(_lost_its_time, recent)):
            return []
        holders = [other for other in recent if self._matches(other, [key])]
        family = series(holders[0], others, self._file) if holders else []
        return [other for _, other in family if other in holders]

    def _may_be_earlier(self, other: Version) -> bool:
        """Whether it may be a file from before the last one read, and only compressed since."""
        return _lost_its_time(other) and (
            _head(other) in self.cursor["history"]
            or bool(self._matches(other, self.cursor["keys"][:-1]))
        )

    def _rotates_by_renaming(self) -> bool:
        """Under copy-and-truncate, no file that was read is older than the live one."""
        births = [self.position[key].get("born") for key in self.cursor["keys"]]
        return all(births) and min(births) < births[-1]

    def _resumed_in(self, file: Version, key: str) -> Next:
        # It may have been rotated again since it was matched.
        for match in self._matches(file, [key]):
            return Next(file, Start(key, self._ledger.counted(match)))
        return Next(None)

    def _short_copy(self, entry: Entry, others: Sequence[Version]) -> Version | None:
        """A copy that was taken just before the last lines that were read had been written."""
        for other in others:
            if (
                is_rotated(other.file.path, self._file.path)
                and self.cursor["since"] - other.modified_ns < _COPYING_NS
            ):
                prefix = Prefix.of(_content(other))
                if prefix.size < entry["bytes"] and entry["lead"] in leads(prefix.head):
                    return other
        return None

    def _matches(self, other: Version, keys: Sequence[str]) -> list[Match]:
        return self._ledger.matches(_reader(other.file), keys, self._file.path) if keys else []


def _reader(file: Input) -> TextReader:
    return TextReader(file, [])


def _content(other: Version) -> Blocks:
    return Stream(other.file, complete=False).text()


def _head(other: Version) -> str:
    with closing(_content(other)) as blocks:
        return digest(next(blocks, b"")[:EDGE_BYTES])


def _begins_with(longer: Version, shorter: Version) -> bool:
    return Prefix.of(_content(shorter)).begins(_content(longer))


def _may_be_copying(live: Version, rotated: Version) -> bool:
    """Whether the live file may have been copied to this one, and not yet truncated."""
    ours, theirs = (place(other.file).get("born") for other in (live, rotated))
    renamed = bool(ours and theirs and theirs < ours)  # a copy is younger than its original
    fresh = abs(time.time_ns() - rotated.modified_ns) < _COPYING_NS
    return fresh and not renamed and _begins_with(live, rotated)


def _lost_its_time(other: Version) -> bool:
    """Whether its time may be that of its compression. gzip gives it one from before its birth."""
    packed = bool(EXTENSION.search(other.file.path))
    return packed and other.modified_ns // 1000 >= (place(other.file).get("born") or 0)


def _in_doubt(guess: Next, doubt: str, to_move: str) -> Next:
    if guess.version is None:
        return guess
    return replace(
        guess,
        gap=f"{guess.version.file.name} repeats another file's lines, and lost its time when it "
        f"was compressed, so nothing tells whether it {doubt}",
        remedy=f"move away {to_move}, and give --accept-gaps to read the rest",
    )


def _is_monotonous(other: Version) -> bool:
    """Whether the next file might well begin with the same lines, as a log of heartbeats does."""
    records = _reader(other.file).sample
    few = len(set(records)) < SAMPLE_RECORDS or repeats_itself(records)
    return few and has_fixed_order(records) and not mostly(DATED, records)


def _is_sure(match: Match) -> bool:
    return match.proven or match.link == Link.INODE
