"""Remembers how far each file has been read, and finds the entry that a file goes on from."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from encodings.aliases import aliases
from itertools import chain, count
from typing import NamedTuple, Protocol

import pyarrow as pa

from urnstream.base.buckets import StoreError
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Position
from urnstream_connectors.files import excerpts, fingerprint, identity
from urnstream_connectors.files.fingerprint import Entry, Prefix, leads, records_of
from urnstream_connectors.files.identity import (
    DATED,
    TIMED,
    Link,
    beyond_chance,
    hardly_repeated,
    in_other_partition,
    mostly,
)
from urnstream_connectors.files.inputs import Input, input_at
from urnstream_connectors.files.landmarks import coincide, landmarks, searched_records
from urnstream_connectors.files.rotation import is_rotated
from urnstream_connectors.files.streams import Blocks
from urnstream_connectors.files.surprise import repeats_itself
from urnstream_connectors.formats.text_encodings import is_encoding

FOLLOWED = "following:"
"""Begins the key of an entry that stands for a followed name, and not for a file."""
_BACKUP = re.compile(r"(~|\.bak|\.orig)$")  # an editor renames the old file, and writes a new one


class Reader(Protocol):
    """Reads one input, in one format."""

    file: Input

    def content(self, encoding: str) -> Blocks:
        """The bytes that an entry made in this encoding describes."""

    @property
    def sample(self) -> list[bytes]:
        """Its first records, as its entries sample them."""

    def long_sample(self) -> list[bytes]:
        """Many more of them, in which to look for counted records that have moved."""

    def first_batch(self) -> pa.Table | None:
        """Its first records, parsed. They are not thereby read."""

    def open(self, entry: Entry | None) -> int:
        """Go to the record after those of an entry, and give their number."""

    def read(self, limit: int) -> Batch | None:
        """As for a source, with `progress` through this input alone."""

    def entry(self, unread: int) -> Entry | None:
        """What has been read, if any record has."""

    def close(self) -> None: ...


class Match(NamedTuple):
    """An entry whose bytes a file begins with. The greatest is the one to go on from."""

    records: int
    link: Link
    key: str
    proven: bool
    """By the content alone."""
    encoding: str


class Start(NamedTuple):
    key: str | None = None
    """The file's own entry. A new file has none, and nor has a copy."""
    entry: Entry | None = None
    """What has been counted of it."""


class Ledger:
    def __init__(self, position: Position | None, reader: Callable[[Input], Reader]) -> None:
        self.position: Position = dict(position or {})
        self._reader = reader
        # Indexes, so that a file is not compared with every entry. They may list stale keys.
        self._by_lead: dict[str, set[str]] = defaultdict(set)
        self._by_path: dict[str, set[str]] = defaultdict(set)
        self._by_copy_mark: dict[object, set[str]] = defaultdict(set)
        self._by_run: dict[bytes, str] = {}
        self._by_time = excerpts.TimeIndex()
        self._encodings: set[str] = set()
        self.update(self.position, self.position)

    def update(self, position: Position, changed: Iterable[str]) -> None:
        self.position = position
        for key in changed:
            if not key.startswith(FOLLOWED):
                entry = position[key]
                self._by_lead[entry["lead"]].add(key)
                self._by_path[entry["path"]].add(key)
                self._by_run.update(dict.fromkeys(fingerprint.opening_runs(entry), key))
                self._by_time.add(key, entry)
                self._note_copy_marks(key, entry)
                self._encodings.add(entry.get("encoding", "utf-8"))

    def finish(self, key: str, position: Position, reader: Reader) -> None:
        """Later files of this run need not be compared with one that any log might repeat."""
        entry = position[key]
        if found := _landmarks(reader, records_of(entry)):
            position = position | {key: entry | {"landmarks": found}}
        self._note_copy_marks(key, entry)
        telling = any(
            test(position[key], reader.sample) for test in (beyond_chance, hardly_repeated)
        )
        self.update(position, [key] if telling else [])

    def _note_copy_marks(self, key: str, entry: Entry) -> None:
        for mark in identity.copy_marks(entry):
            self._by_copy_mark[mark].add(key)

    def with_entry(self, key: str | None, entry: Entry) -> tuple[str, Position]:
        """The entry's key, and the position in which its file has taken over its path."""
        if key is None:
            # Named after the file's first bytes, and kept from run to run as the file grows.
            numbered = (f"{entry['head']}-{n}" for n in count(len(self.position) + 1))
            keys = chain([entry["head"]], numbered)
            key = next(key for key in keys if key not in self.position)
        earlier = {k: self.position[k] | {"replaced": True} for k in self._at(entry["path"])}
        return key, self.position | earlier | {key: entry}

    def unchanged(self, file: Input) -> int | None:
        """The number of its records, if the file was read to its end and not touched since."""
        for entry in (self.position[key] for key in self._at(file.path)):
            counted = "records" in entry or "rows" in entry
            if counted and entry.get("stamp") and entry["stamp"] == identity.stamp(file):
                return records_of(entry)
        return None

    def matches(
        self, reader: Reader, keys: Collection[str], once: str | None = None
    ) -> list[Match]:
        """The entries that the file may stand for, the best last. All were `once` at that path."""
        return [found for found in self._alike(reader, keys, once) if found.link or found.proven]

    def _alike(
        self, reader: Reader, keys: Collection[str] | None = None, once: str | None = None
    ) -> list[Match]:
        """The entries that the file begins with, if only by chance."""
        if not self._by_lead:
            return []
        file, now, found = reader.file, identity.place(reader.file), {}
        for encoding in self._encodings_to_try(reader):
            for key in self._prefixes(reader, encoding, keys):
                entry = self.position[key]
                link = identity.link(entry, now)
                if once and is_rotated(file.path, once):
                    link = max(link, Link.NAME)
                elsewhere = in_other_partition(entry, file.path)
                if link < Link.PATH and (file.is_copy or elsewhere):
                    continue
                proven = beyond_chance(entry, reader.sample)
                if key not in found:
                    found[key] = Match(records_of(entry), link, key, proven, encoding)
        return sorted(found.values())

    def counted(self, match: Match) -> Entry:
        """The entry to open a reader at. It names the encoding in which it matched."""
        entry: Entry = self.position[match.key]
        return entry | {"encoding": match.encoding}

    def find(self, reader: Reader, without: Collection[str] = ()) -> Start:
        """Where to go on in a file. Some entries may be known to stand for other files."""
        return self._start(reader, [m for m in self._alike(reader) if m.key not in without])

    def _start(self, reader: Reader, alike: list[Match]) -> Start:
        # The file's own entry goes before a longer one that it matches only by name and by chance.
        least = Link.INODE if any(match.link == Link.INODE for match in alike) else Link.NAME
        for match in reversed([match for match in alike if match.link >= least or match.proven]):
            own = match.link == Link.INODE or not self._lies_elsewhere(match.key, reader.file)
            if own or match.proven:
                return Start(match.key if own else None, self.counted(match))
        return Start()

    def find_or_refuse(self, reader: Reader, inputs: Iterable[Input]) -> Start:
        """As `find`, but a file that only looks like a counted one is not taken as new."""
        file, alike = reader.file, self._alike(reader)
        start = self._start(reader, alike)
        if start.key or file.is_copy:
            return start
        if not start.entry:
            self._refuse_copy(reader, alike)
        for key in self._at(file.path):
            if not start.entry or records_of(start.entry) < records_of(self.position[key]):
                self._refuse_edit(reader, key, inputs)
        return start if start.entry else self._find_overlap(reader)

    def _refuse_copy(self, reader: Reader, alike: list[Match]) -> None:
        """For a file that begins like a counted one, where that alone proves nothing."""
        file, longest = reader.file, [self.position[match.key] for match in alike[-1:]]
        originals = [entry for entry in longest if hardly_repeated(entry, reader.sample)]
        marks = identity.copy_marks(identity.place(file), of_twin=True)
        if suspects := {
            key: entry
            for key in chain(*(self._by_copy_mark.get(mark, ()) for mark in marks))
            if (entry := self.position[key])["path"] != file.path
            if "replaced" not in entry and marks & identity.copy_marks(entry)
        }:
            copied = fingerprint.matching(reader.content(file.encoding), lambda _: suspects)
            originals += [suspects[key] for key in copied]
        for entry in originals:
            if not in_other_partition(entry, file.path):
                cause = f"begins with all that was already counted from {entry['path']}"
                raise _refusal(file, cause, "")

    def _find_overlap(self, reader: Reader) -> Start:
        """Refuse a file that shares only some counted records, unless it is an earlier copy."""
        if not (self._by_run or self._by_time):
            return Start()
        file = reader.file
        similar = {self._by_run.get(run) for run in fingerprint.runs(reader.sample)}
        for key in sorted(filter(None, similar)):
            entry = self.position[key]
            shares = bool(fingerprint.shared_places(entry, reader.sample, dated=False))
            shares &= entry["path"] != file.path and not in_other_partition(entry, file.path)
            if shares and beyond_chance(entry, reader.sample):
                original = self._original(key, file)
                if original and (part := _earlier_copy(reader, original, entry)):
                    return Start(None, part)
                # Parquet files are often compacted into one with a new name.
                edited = "rows" in entry or fingerprint.resembles(entry, reader.sample, dated=False)
                if mostly(TIMED, reader.sample) or (edited and not original):
                    raise _repeated(file, entry)
        if self._by_time and (records := reader.first_batch()):
            for key in self._by_time.overlapped(records):
                if not in_other_partition(self.position[key], file.path):
                    raise _repeated(file, self.position[key])
        return Start()

    def _refuse_edit(self, reader: Reader, key: str, inputs: Iterable[Input]) -> None:
        if self.matches(reader, [key]):
            return  # it only begins like a short file that was renamed
        file, entry, sample = reader.file, self.position[key], reader.long_sample()
        if (
            fingerprint.resembles(entry, sample, mostly(DATED, sample))
            or coincide(entry.get("landmarks", ()), _landmarks(reader, records_of(entry)))
            or ((records := reader.first_batch()) and excerpts.repeats(entry, records))
        ):
            # The likeness may be chance, if the counted file is another input under a new name.
            others = (self._reader(other) for other in inputs if other != file and other.size)
            if mostly(TIMED, sample) or not any(self.matches(other, [key]) for other in others):
                raise _refusal(file, "has changed in the part that was already counted")

    def _at(self, path: str) -> list[str]:
        """The entry of the last file that was read at a path. Older checkpoints have several."""
        entries = ((key, self.position[key]) for key in sorted(self._by_path.get(path, ())))
        return [key for key, entry in entries if entry["path"] == path and "replaced" not in entry]

    def _original(self, key: str, like: Input, path: str | None = None) -> Reader | None:
        """The entry's file, if it is still at its path, or at the one given."""
        entry = self.position[key]
        if path is None and entry.get("replaced"):
            return None
        if file := input_at(path or entry["path"], like):
            with _unless_unreadable():
                form = None if "rows" in entry else "csv"  # any text format has the same content
                reader = self._reader(replace(file, format=form))
                untouched = entry.get("stamp") and entry["stamp"] == identity.stamp(file)
                if untouched or self.matches(reader, [key]):
                    return reader
        return None

    def _lies_elsewhere(self, key: str, file: Input) -> bool:
        """Whether the entry's file is still at its own path, or was renamed in its folder."""
        entry = self.position[key]
        if entry["path"] != file.path and self._original(key, file):
            return True
        if entry.get("inode") not in (None, identity.place(file).get("inode")):
            with suppress(OSError), os.scandir(os.path.dirname(entry["path"])) as folder:
                paths = [other.path for other in folder if other.inode() == entry.get("inode")]
                return any(
                    self._original(key, file, path) for path in paths if not _BACKUP.search(path)
                )
        return False

    def _encodings_to_try(self, reader: Reader) -> list[str]:
        """So that a change of encoding does not make a counted file look new."""
        file = reader.file
        encodings = [file.encoding, *sorted(self._encodings)]
        # An older checkpoint does not say which encoding it was made in.
        old = [k for k in self._at(file.path) if not {"encoding", "rows"} & set(self.position[k])]
        if old and not self._prefixes(reader, file.encoding, old):
            encodings += filter(is_encoding, sorted(set(aliases.values())))
        return list(dict.fromkeys(encodings))

    def _prefixes(self, reader: Reader, encoding: str, keys: Collection[str] | None) -> list[str]:
        def candidates(head: bytes) -> Position:
            found = (key for lead in leads(head) for key in self._by_lead.get(lead, ()))
            return {key: self.position[key] for key in found if keys is None or key in keys}

        with nullcontext() if encoding == reader.file.encoding else _unless_unreadable():
            return list(fingerprint.matching(reader.content(encoding), candidates))
        return []


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    """Content that cannot be read matches nothing. A store's silence proves no such thing."""
    try:
        yield
    except StoreError:
        raise
    except UrnstreamError:
        pass


def _landmarks(reader: Reader, records: int) -> list[int]:
    """Among the first records of a long text file. Other files are told apart without them."""
    long_text = records >= identity.LONG_RECORDS and reader.file.format != "parquet"
    if not (long_text and repeats_itself(reader.sample)):
        return []
    return landmarks(searched_records(reader.content(reader.file.encoding))[:records])


def _earlier_copy(reader: Reader, original: Reader, entry: Entry) -> Entry | None:
    """An entry for all of a file, if it is a copy of the start of a counted one."""
    encoding = reader.file.encoding
    prefix = Prefix.of(reader.content(encoding))
    part = prefix.entry([], []) | {"encoding": encoding}
    if prefix.size >= entry["bytes"] or not prefix.begins(original.content(encoding)):
        return None
    return part if beyond_chance(part, reader.sample) else None


def _repeated(file: Input, entry: Entry) -> UrnstreamError:
    cause = f"repeats records that were already counted from {entry['path']}"
    return _refusal(file, f"{cause}, but is not a copy of it")


def _refusal(file: Input, cause: str, mend: str = "restore it or ") -> UrnstreamError:
    return UrnstreamError(
        f"{file.name} {cause}; {mend}leave it out, start again with a new state, or, if "
        f"its records are all new, give --set {shlex.quote(f'file.new={file.name}')}"
    )
