"""The objects that an address, a prefix or a pattern stands for."""

import glob
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import NamedTuple

from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import Info, ObjectPath


class Listing(NamedTuple):
    root: ObjectPath
    """As much of the target as has no wildcard."""
    below: dict[ObjectPath, Info]
    """Every object under the root, or the root itself if it is one."""
    matches: list[ObjectPath]


def listing(target: str) -> Listing:
    path = ObjectPath.parse(target)
    # An empty object may only mark a folder.
    info = None if target.endswith("/") else path.info()
    if info and (info.st_size or not path.is_dir()):
        return Listing(path, {path: info}, [path])
    names = path.key.split("/") if path.key else []
    plain = list(takewhile(lambda name: glob.escape(name) == name, names))
    root = ObjectPath(path.bucket, "/".join(plain))
    below = root.objects()
    matches = [p for p, info in below.items() if info.st_size and _fits(p.key.split("/"), names)]
    if not matches:
        raise UrnstreamError(f"no object matches {target}")
    return Listing(root, below, matches)


def _fits(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the key, or a folder that it lies in.

    >>> [_fits(["a", "b", "c.csv"], p.split("/")) for p in ("a/**/*.csv", "*/b", "a/*.csv")]
    [True, True, False]
    """
    if not pattern or not names:
        return not pattern
    if pattern[0] == "**":
        return _fits(names, pattern[1:]) or _fits(names[1:], pattern)
    same = names[0] == pattern[0] or fnmatchcase(names[0], pattern[0])
    return same and _fits(names[1:], pattern[1:])
