"""Fingerprints of what has been read of a file. They hold hashes, and none of its text."""

import hashlib
import re
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from urnstream_connectors.files.surprise import fields_of, is_surprising
from urnstream_connectors.formats.chunks import line_bounds

EDGE_BYTES = 1 << 14
SAMPLE_RECORDS = 16
OPENING_RECORDS = 128
_CLOSING_RECORDS = 64
_RUN_BYTES = 16  # the marks of eight records
_LEAST_EDITS, _RECORDS_PER_EDIT = 2, 64  # so two to four places, by the length of the sample

Entry = dict[str, Any]
_RECORD_END = re.compile(rb"[\r\n]|\},")
# An indented JSON field says little about its record, so its line is joined to the one above.
_INDENT = re.compile(rb"[\r\n]+[ \t]+(?![ \t{])")


@dataclass(frozen=True)
class Prefix:
    """The first `size` bytes of a file."""

    size: int = 0
    lines: int = 0
    head: bytes = b""
    tail: bytes = b""
    hasher: Any = field(default_factory=hashlib.sha256)
    """None where no fingerprint is wanted."""

    @classmethod
    def of(cls, blocks: Iterable[bytes]) -> "Prefix":
        return reduce(cls.plus, blocks, cls())

    def begins(self, content: Generator[bytes, None, None]) -> bool:
        return self.size > 0 and any(matching(content, lambda _: {"it": self.entry([], [])}))

    def plus(self, data: bytes, lines: int | None = None) -> "Prefix":
        """`lines` are the line ends in the data, if the caller knows them."""
        if hasher := self.hasher and self.hasher.copy():
            hasher.update(data)
        if lines is None:
            lines = len(line_bounds(data, False)) - 1 + data.endswith(b"\r")
        lines -= self.tail[-1:] + data[:1] == b"\r\n"
        head = self.head + data[: EDGE_BYTES - len(self.head)]
        tail = (self.tail + data[-EDGE_BYTES:])[-EDGE_BYTES:]
        return Prefix(self.size + len(data), self.lines + lines, head, tail, hasher)

    def extent(self) -> Entry:
        """Where these bytes end. Without a hasher, only the last of them are vouched for."""
        check = self.hasher.hexdigest() if self.hasher else zlib.crc32(self.tail)
        return {"bytes": self.size, "lines": self.lines, "sha256" if self.hasher else "crc": check}

    def entry(self, first: list[bytes], last: list[bytes]) -> Entry:
        """What recognises these bytes, and an edited form of their first and last records."""
        return {
            "head": digest(self.head),
            "lead": leads(self.head)[-1],
            **self.extent(),
            "opening": _marks(text.rstrip(b"}") for text in first[:OPENING_RECORDS]).hex(),
            "last": _marks(last[-_CLOSING_RECORDS:]).hex(),
        }


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def leads(head: bytes) -> list[str]:
    """Hashes of the first 1, 2, 4... bytes: a few look-ups find an entry of any length."""
    return [digest(head[: 1 << power]) for power in range(len(head).bit_length())]


def records_of(entry: Entry) -> int:
    """An entry from an older checkpoint has only its lines, which are near enough to compare."""
    return int(entry.get("rows") or entry.get("records") or entry.get("lines", 0))


def matching(
    content: Generator[bytes, None, None], candidates: Callable[[bytes], Mapping[str, Entry]]
) -> Iterator[str]:
    """The keys of the entries that the content begins with. Its head chooses the candidates."""
    with closing(content) as blocks:
        data, size, hasher = b"", 0, hashlib.sha256()
        while len(data) < EDGE_BYTES and (block := next(blocks, b"")):
            data += block
        for key, entry in sorted(
            candidates(data[:EDGE_BYTES]).items(), key=lambda item: item[1]["bytes"]
        ):
            while size < entry["bytes"] and (data := data or next(blocks, b"")):
                hasher.update(part := data[: entry["bytes"] - size])
                size, data = size + len(part), data[len(part) :]
            if hasher.hexdigest() == entry["sha256"]:
                yield key


def rough_records(text: bytes) -> list[bytes]:
    """Pieces that are about one record each, in any text format."""
    return [piece for piece in map(bytes.strip, _RECORD_END.split(_INDENT.sub(b"", text))) if piece]


@lru_cache(maxsize=1)  # a live file is asked after each batch, and its head soon stops changing
def first_records(head: bytes) -> list[bytes]:
    return rough_records(head)


def last_records(tail: bytes) -> list[bytes]:
    """At least a sample's worth, if there are that many."""
    records = rough_records(tail[-EDGE_BYTES // 8 :])
    return records if len(records) > SAMPLE_RECORDS + 1 else rough_records(tail)


def same_file(a: Entry, b: Entry) -> bool:
    """Whether two entries seem to have read one log, perhaps from or to different places."""
    end = a.get("last_values")
    if end and end["time"] is not None and (end, a["last"]) == (b.get("last_values"), b["last"]):
        return True
    if a["bytes"] == b["bytes"]:
        return bool(a["sha256"] == b["sha256"])
    short, long = sorted((a, b), key=lambda entry: entry["bytes"])
    if short["bytes"] >= EDGE_BYTES:
        return bool(a["head"] == b["head"])
    return bool(short["opening"] and long["opening"].startswith(short["opening"]))


def opening_runs(entry: Entry) -> list[bytes]:
    """Runs of records by which an edited form of the entry's file can be looked up."""
    opening, last = bytes.fromhex(entry["opening"]), bytes.fromhex(entry["last"])
    found = opening[:_RUN_BYTES], opening[_RUN_BYTES : 2 * _RUN_BYTES], last[-_RUN_BYTES:]
    return [run for run in found if len(run) == _RUN_BYTES]


def runs(records: list[bytes]) -> set[bytes]:
    """Each run near the start that `opening_runs` might have given."""
    spellings = _spellings(records[: 2 * OPENING_RECORDS])
    return {marks[i : i + _RUN_BYTES] for marks in spellings for i in range(0, len(marks), 2)}


def resembles(entry: Entry, records: list[bytes], dated: bool) -> bool:
    """Whether the records look like an edited form of those that the entry has read.

    A new log shares no `dated` records with an old one. It may share most undated ones, as when
    the same hosts are up on two days, so what they share must be surprising.
    """
    if not (places := shared_places(entry, records, dated)):
        return False
    shared = fields_of([records[place] for place in places])
    # From past any header, but not from so late that only the closing records are left to judge by.
    start = min(places[0], OPENING_RECORDS)
    return dated or is_surprising(shared, fields_of(records[start:]))


def shared_places(entry: Entry, records: list[bytes], dated: bool) -> list[int]:
    """Where the records have either end of what the entry has read, with only a few edits."""
    whole, trimmed = _spellings(records)
    old, last = (_numbers(bytes.fromhex(entry[end])) for end in ("opening", "last"))
    found: set[int] = set()
    for run, marks in ((old[: SAMPLE_RECORDS if dated else None], trimmed), (last, whole)):
        # A short or repetitive run could turn up anywhere by chance.
        varied = len(run) >= 3 * SAMPLE_RECORDS and len(set(run)) >= SAMPLE_RECORDS
        telling = varied or (dated and len(run) >= SAMPLE_RECORDS // 2)
        if telling and (start := marks.find(np.array(run, "<u2").tobytes())) >= 0:
            found.update(range(start // 2, start // 2 + len(run)))
    new = _numbers(trimmed[: 4 * OPENING_RECORDS])
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()[:-1]
    shared = sum(block.size for block in blocks)
    length, edits = min(len(old), len(new) - 1), len(blocks) - 1
    if blocks and len(set(old)) < SAMPLE_RECORDS <= len(old):
        # Stretches of a repetitive log match anywhere, so every record out of place is an edit.
        edits = max(length, blocks[-1].b + blocks[-1].size - 1) - shared
    few_edits = dated or edits <= _LEAST_EDITS + len(old) // _RECORDS_PER_EDIT
    if (few_edits and 2 * shared >= max(1, length)) or (dated and shared >= SAMPLE_RECORDS // 2):
        found.update(*(range(block.b, block.b + block.size) for block in blocks))
    return sorted(found)


def _spellings(records: list[bytes]) -> tuple[bytes, bytes]:
    """The marks as an entry's `last` has them, and as its `opening` does."""
    return _marks(records), _marks(text.rstrip(b"}") for text in records)


def _numbers(marks: bytes) -> list[int]:
    return list(np.frombuffer(marks, "<u2").tolist())


def _marks(records: Iterable[bytes]) -> bytes:
    """A two-byte hash of each record."""
    return np.fromiter(map(zlib.crc32, records), np.uint32).astype("<u2").tobytes()
