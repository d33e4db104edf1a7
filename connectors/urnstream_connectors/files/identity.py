"""The one rule by which a replay and a follower know a file that was counted.

A file that begins with the counted bytes is that file, if chance cannot explain the match.
Otherwise the file system or the name must say so too. docs/checkpoints.md has the rule.
"""

import ctypes
import os
import re
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from operator import ne

from urnstream_connectors.files.fingerprint import SAMPLE_RECORDS, Entry, records_of
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.rotation import is_rotated, plain_name
from urnstream_connectors.files.surprise import bits_of_order, has_fixed_order, is_heartbeat
from urnstream_connectors.formats.partitions import partitions_of

LONG_RECORDS = 200
LONG_REPETITIVE_RECORDS = 5000
_LEAST_CHANGES = 8
_LEAST_LANDMARKS = 3
_LEAST_DATED, _LEAST_TO_THE_SECOND = 8, 2
_LEAST_BITS = 40  # a state may compare a million pairs of files
_CLOCK_TICK_NS = 20_000_000

_EPOCH = rb"(?<![\d.])1\d{9}(\d{3}){0,3}(?!\d)"
_DATE = rb"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
DATED = re.compile(rb"%b|%b" % (_DATE, _EPOCH))
_MIDNIGHT = rb"0?0:00(?![:.]?\d*[1-9])"  # which is how many programs write a bare date
TIMED = re.compile(rb"(%b)[T ,;\t](?!%b)\d\d?:\d\d|%b" % (_DATE, _MIDNIGHT, _EPOCH))
_SECONDS = re.compile(rb"\d:\d\d:(?!00)\d\d|%b" % _EPOCH)
_COPY_NAME = re.compile(
    r"^copy of |([ _-]+copy( \(?\d+\)?)?| \((copy|\d+)\))(?=\.|$)|\.(bak|backup|orig)$", re.I
)

_STATX = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_FDCWD, _STATX_BTIME, _STATX_BYTES, _BTIME_OFFSET = -100, 0x800, 256, 80


class Link(IntEnum):
    """What ties a file to an entry, apart from its content. Higher is surer."""

    NONE = 0
    NAME = 1
    PATH = 2
    INODE = 3


def place(file: Input) -> Entry:
    """Where a file is now, as its entry records it."""
    if file.remote:  # an object cannot be renamed, so only its address ties it to an entry
        return {"path": file.path, "inode": None, "born": None, "modified": None}
    found: Entry = {"path": file.path, "from_state": None if file.is_copy else file.from_state}
    with suppress(OSError):
        status = os.stat(file.path)
        found |= {"inode": status.st_ino, "born": _born(file.path), "modified": status.st_mtime_ns}
    return found


def stamp(file: Input) -> str | None:
    """Changes whenever the file does. None if it is so fresh that a change might not show."""
    if file.remote:
        info = file.remote.info
        return f"{info.version.replace(':', '')}:{info.st_size}:{int(info.st_mtime * 1e9)}"
    with suppress(OSError):
        status = os.stat(file.path)
        if time.time_ns() - status.st_ctime_ns >= _CLOCK_TICK_NS:
            return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    return None


def link(entry: Entry, now: Entry) -> Link:
    """How the place of a file, `now`, follows from the one in an entry."""
    old, new = entry["path"], now["path"]
    born = "born" if now.get("born") else "modified"
    known = entry.get("inode") is not None
    if known and all(entry[field] == now.get(field) for field in ("inode", born)):
        return Link.NONE if entry.get("replaced") and old == new else Link.INODE
    if old == new:
        return Link.NONE if entry.get("replaced") else Link.PATH
    if "inode" not in entry:
        return Link.NAME  # an older checkpoint cannot rule out a renaming
    folders = [os.path.dirname(path) for path in (old, new)]
    names = [plain_name(path) for path in (old, new)]
    same_time = known and entry["modified"] == now.get("modified")
    if folders[0] == folders[1]:
        # Each rotation changes a file's number, and one may compress it.
        renumbered = len({re.sub(r"\.\d+$", "", name) for name in names}) == 1
        compressed = old.endswith(names[0]) and not new.endswith(names[1])
        moved = names[0] == names[1] or is_rotated(new, old)
        moved |= renumbered and (same_time or compressed)
    else:
        # Folders that differ only in numbers are a series, such as one for each day.
        series = len({re.sub(r"\d+", "0", folder) for folder in folders}) == 1
        moved = names[0] == names[1] and (same_time or not series)
    return Link.NAME if moved else Link.NONE


def copy_marks(where: Entry, *, of_twin: bool = False) -> set[object]:
    """Marks by which to find a file from a copy of it. `of_twin` gives those to look for.

    Either the names differ only as `a.csv` and `a (1).csv` do, or one file was written where it
    lies and the other was later given its time, as by `cp -p`.
    """
    folder, name = os.path.dirname(where["path"]), plain_name(where["path"])
    marks: set[object] = {(folder, _COPY_NAME.sub("", name))}
    if where.get("born") and where.get("modified"):
        given_its_time = 1000 * where["born"] > where["modified"] + _CLOCK_TICK_NS
        marks.add((where["modified"], given_its_time != of_twin))
    return marks


def in_other_partition(entry: Entry, path: str) -> bool:
    old, new = partitions_of(entry["path"]), partitions_of(path)
    return any(old[name] != new[name] for name in old.keys() & new.keys())


def beyond_chance(entry: Entry, sample: Sequence[bytes]) -> bool:
    """Whether two logs could not share the entry's records. `sample` is how they begin."""
    shared = sample[: records_of(entry) + 1]
    if records_of(entry) >= SAMPLE_RECORDS and mostly(TIMED, shared):
        return True
    predictable = is_heartbeat(shared) and not mostly(DATED, shared)
    return _is_long(entry, shared) and (not predictable or _varies_later(entry))


def hardly_repeated(entry: Entry, sample: Sequence[bytes]) -> bool:
    """Whether another log would hardly have the entry's records, though it could."""
    if _is_long(entry, shared := sample[: records_of(entry) + 1]):
        return True
    dated = {record: found[0] for record in shared if (found := DATED.search(record))}
    least = _LEAST_TO_THE_SECOND if mostly(_SECONDS, shared) else _LEAST_DATED
    # Dates out of order are not the events' own, and may be the same in tomorrow's file.
    in_order = [*dated.values()] == sorted(dated.values())
    return (in_order and len(dated) >= least) or bits_of_order(shared) >= _LEAST_BITS


def mostly(pattern: re.Pattern[bytes], sample: Sequence[bytes]) -> bool:
    """Whether at least half of the first records have the pattern."""
    found = [bool(pattern.search(record)) for record in sample[:SAMPLE_RECORDS]]
    return 2 * sum(found) >= max(1, len(found))


def _is_long(entry: Entry, shared: Sequence[bytes]) -> bool:
    varied = sum(map(ne, shared, shared[1:])) >= _LEAST_CHANGES
    return records_of(entry) >= (LONG_RECORDS if varied else LONG_REPETITIVE_RECORDS)


def _varies_later(entry: Entry) -> bool:
    """Whether a log that begins predictably has chance in it further on."""
    last = [entry["last"][i : i + 4].encode() for i in range(0, len(entry["last"]), 4)]
    return len(entry.get("landmarks", ())) >= _LEAST_LANDMARKS or not has_fixed_order(last)


def _born(path: str) -> float | None:
    """A deleted file's inode goes to the next new one, but its time of creation does not."""
    if _STATX is None:
        return getattr(os.stat(path), "st_birthtime", None)
    status = ctypes.create_string_buffer(_STATX_BYTES)  # Python's stat lacks it on Linux
    _STATX(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, status)
    seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
    return int(seconds * 10**6 + nanoseconds // 1000) or None
