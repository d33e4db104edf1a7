"""Files that survive a crash, on a disk or in a bucket."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ABSENT, ObjectPath, is_object

Location = Path | ObjectPath


def location(given: str | os.PathLike[str] | ObjectPath) -> Location:
    """A path, or an address in a bucket."""
    if isinstance(given, ObjectPath):
        return given
    return (
        ObjectPath.parse(given)
        if isinstance(given, str) and is_object(given)
        else local_path(given)
    )


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses an address, which would otherwise make a folder with a name such as `s3:`."""
    if address := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", os.fspath(given)):
        raise UrnstreamError(
            f"A {address[1]}:// address cannot be used here. Give a path on this machine."
        )
    return Path(given)


@contextmanager
def replacing(path: Location, kind: str = "draft", *, new: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and durable.

    A `new` object is created only if it is absent. On a disk, the caller's lock sees to that.
    """
    if isinstance(path, ObjectPath):
        with tempfile.TemporaryFile() as upload:
            yield upload
            path.put_file(upload, ABSENT if new else None)
        return
    draft = draft_of(path, kind)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def draft_of(path: Path, kind: str = "draft") -> Path:
    """Hidden, so that readers of the folder pass over it."""
    return path.with_name(f".{path.name}.{kind}")


def publish(draft: Path, path: Path) -> None:
    os.replace(draft, path)
    sync(path.parent)


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on disk."""
    if os.name == "nt" and path.is_dir():
        return  # Windows cannot open a folder, and flushes only a file that is open for writing
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
