"""The files beside a live one, and the order in which rotation made them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from urnstream.base.durable import Location
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.formats.compression import EXTENSION

_DIGITS = re.compile(r"\d+")
_SMALLEST_DATE = 100_000
_AFTER_EXTENSION = r"[._-]\d[\dT:._-]*"  # a rotation's number or date
_ROTATED = re.compile(rf"(.+\.[A-Za-z]\w*){_AFTER_EXTENSION}")


@dataclass(frozen=True)
class Version:
    """The followed file, or one that may once have had its name."""

    file: Input
    inode: int
    modified_ns: int

    @property
    def label(self) -> str:
        return plain_name(self.file.path)


def plain_name(path: str) -> str:
    """A file's name, as it was before any compression."""
    return EXTENSION.sub("", os.path.basename(path))


def version(file: Input) -> Version | None:
    with suppress(FileNotFoundError):
        status = os.stat(file.path)
        return Version(replace(file, size=status.st_size), status.st_ino, status.st_mtime_ns)
    return None


def beside(file: Input, inodes: Collection[int], written: Sequence[Location]) -> list[Version]:
    """The other files of the folder that are named like this one, or have one of the inodes."""
    path, live = Path(file.path), version(file)
    found: dict[str, Version] = {}
    # While a file is being compressed both forms exist, and the plain one sorts first.
    for entry in sorted(os.scandir(path.parent), key=lambda entry: entry.name):
        related = entry.name.startswith(path.stem) or entry.inode() in inodes
        if related and entry.is_file() and Path(entry.path).resolve() not in written:
            name = os.path.join(os.path.dirname(file.name), entry.name)
            other = version(replace(file, name=name, path=entry.path))
            if other and entry.name != path.name and not (live and live.inode == other.inode):
                found.setdefault(other.label, other)
    return list(found.values())


def is_rotated(other: str, original: str) -> bool:
    """Going by its name: `a.csv.1`, `a.csv-20240101`, `a.1.csv`, `a-2024-01-01.csv`."""
    path, name = Path(original), plain_name(other)
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    inside = r"(\.\d+|[._-]\d{4}[\dT:._-]{2,})"
    return bool(re.fullmatch(rf"{stem}({suffix}{_AFTER_EXTENSION}|{inside}{suffix})", name))


def series(member: Version, others: Sequence[Version], file: Input) -> list[tuple[int, Version]]:
    """The files named like `member`, oldest first, each with how many are missing after it.

    Names give the order, since late writes and compression disturb the times.
    """
    own = len(_DIGITS.findall(Path(file.path).stem))

    def numbers(other: Version) -> list[int]:
        return [int(digits) for digits in _DIGITS.findall(other.label)[own:]]

    shape = _DIGITS.sub("0", member.label)
    family = [
        other
        for other in others
        if _DIGITS.sub("0", other.label) == shape
        and (other == member or is_rotated(other.file.path, file.path))
    ]
    family.sort(key=numbers)
    counted = len(numbers(member)) == 1 and numbers(member)[0] < _SMALLEST_DATE
    if not (counted and is_rotated(member.file.path, file.path)):
        return [(0, other) for other in family]
    times = [other.modified_ns for other in family if not EXTENSION.search(other.file.path)]
    upwards = len(times) > 1 and all(a < b for a, b in pairwise(times))
    family = family if upwards else family[::-1]
    places = [numbers(other)[0] for other in family]
    places.append(places[-1] + 1 if upwards else min(0, places[-1] - 1))
    return [(abs(b - a) - 1, v) for (a, b), v in zip(pairwise(places), family, strict=True)]


def oldest_first(files: Sequence[Input], sample: Callable[[Input], list[bytes]]) -> list[Input]:
    """With `a.csv.2.gz` and `a.csv.1` just before `a.csv`, if that is among the files."""
    by_path = {file.path: file for file in files if file.size is not None}  # not pipes
    rotated = defaultdict(list)
    for file in by_path.values():
        match = _ROTATED.fullmatch(EXTENSION.sub("", file.path))
        if match and match[1] in by_path:
            known = None if file.remote else version(file)
            rotated[by_path[match[1]]].append(Version(file, 0, known.modified_ns if known else 0))
    earlier: dict[Input, list[Input]] = {}
    for live, family in rotated.items():
        members = [other.file for other in family]
        if live.remote or not _begin_alike([*map(sample, [*members, live])]):
            earlier[live] = [other.file for _, other in series(family[0], family, live)] + members
    moved = {file for members in earlier.values() for file in members}
    ordered = (f for file in files if file not in moved for f in (*earlier.get(file, ()), file))
    return list(dict.fromkeys([*ordered, *files]))


def _begin_alike(samples: list[list[bytes]]) -> bool:
    """As heartbeats do. Their order hardly matters, and they are told apart only newest first."""
    return any(len(a) > 1 and a == b[: len(a)] for a, b in pairwise(sorted(samples)))
