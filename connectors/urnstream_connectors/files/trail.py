"""Fingerprints of what has been read of a file. They hold hashes, and none of its text."""

import hashlib
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

import numpy as np

EDGE_BYTES = 1 << 14
SAMPLE_RECORDS = 16
OPENING_RECORDS = 128

Entry = dict[str, Any]
_RECORD_END = re.compile(rb"[\r\n]|\},")
# An indented JSON field says little about its record, so its line is joined to the one above.
_INDENT = re.compile(rb"[\r\n]+[ \t]+(?![ \t{])")


@dataclass(frozen=True)
class Trail:
    """The first `size` bytes of a file."""

    size: int = 0
    lines: int = 0
    head: bytes = b""
    tail: bytes = b""
    hasher: Any = field(default_factory=hashlib.sha256)

    def plus(self, data: bytes) -> "Trail":
        hasher = self.hasher.copy()
        hasher.update(data)
        codes = np.frombuffer(data, np.uint8)
        feeds = codes == ord("\n")
        lines = np.count_nonzero(feeds) - (self.tail[-1:] + data[:1] == b"\r\n")
        if b"\r" in data:
            lines += np.count_nonzero((codes == ord("\r")) & ~np.append(feeds[1:], False))
        head = self.head + data[: EDGE_BYTES - len(self.head)]
        tail = (self.tail + data[-EDGE_BYTES:])[-EDGE_BYTES:]
        return Trail(self.size + len(data), self.lines + int(lines), head, tail, hasher)

    def entry(self, first: list[bytes], last: list[bytes]) -> Entry:
        """What recognises these bytes, and an edited form of their first and last records."""
        return {
            "head": digest(self.head),
            "lead": leads(self.head)[-1],
            "bytes": self.size,
            "sha256": self.hasher.hexdigest(),
            "first": _marks(first[:SAMPLE_RECORDS]).hex(),
            "opening": _marks(text.rstrip(b"}") for text in first[:OPENING_RECORDS]).hex(),
            "last": _marks(last[-SAMPLE_RECORDS:]).hex(),
        }


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def leads(head: bytes) -> list[str]:
    """Hashes of the first 1, 2, 4... bytes: a few look-ups find an entry of any length."""
    return [digest(head[: 1 << power]) for power in range(len(head).bit_length())]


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
    """Whether two entries seem to have read one file, perhaps to different lengths."""
    if a["bytes"] == b["bytes"]:
        return bool(a["sha256"] == b["sha256"])
    short, long = sorted((a, b), key=lambda entry: entry["bytes"])
    if short["bytes"] >= EDGE_BYTES:
        return bool(a["head"] == b["head"])
    return bool(short["opening"] and long["opening"].startswith(short["opening"]))


def resembles(entry: Entry, records: list[bytes]) -> bool:
    """Whether the records look like an edited form of those that the entry has read."""
    first, last, new = bytes.fromhex(entry["first"]), bytes.fromhex(entry["last"]), _marks(records)
    # A mark is two bytes. Less than half a sample could turn up anywhere by chance.
    if any(len(run) >= SAMPLE_RECORDS and run in new for run in (first, last)):
        return True
    old, top = (np.frombuffer(run, np.uint16).tolist() for run in (first, new[: len(first) + 8]))
    shared = sum(block.size for block in SequenceMatcher(None, old, top).get_matching_blocks())
    return 2 * shared >= max(1, min(len(old), len(top) - 1))


def _marks(records: Iterable[bytes]) -> bytes:
    return np.fromiter(map(zlib.crc32, records), np.uint32).astype("<u2").tobytes()
