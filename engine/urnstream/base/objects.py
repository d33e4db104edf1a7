"""Addresses in a bucket, with the part of `pathlib.Path` that makes sense there."""

import io
import mmap
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple, Self, TypeVar

from urnstream.base.buckets import Conflict, StoreError, request
from urnstream.base.errors import UrnstreamError, quoted

Result = TypeVar("Result")

SCHEMES = ("s3", "gs", "az")
ABSENT = ""
"""The version of an object that does not exist."""
_LARGEST_REQUEST_BYTES = 2 << 30
_LARGEST_READ_BYTES = 8 << 20
_UPLOAD_PIECE_BYTES = 32 << 20


class Info(NamedTuple):
    """The first two are named as in `os.stat_result`."""

    st_size: int
    st_mtime: float
    version: str
    """Its ETag."""


@dataclass(frozen=True, order=True)
class ObjectPath:
    """An object, or a folder: the prefix of some objects' keys.

    >>> path = ObjectPath.parse("s3://logs/2024/") / "a.csv"
    >>> str(path), path.suffix, path.parent.key
    ('s3://logs/2024/a.csv', '.csv', '2024')
    """

    bucket: str
    """With its scheme."""
    key: str

    @classmethod
    def parse(cls, url: str) -> Self:
        found = re.fullmatch(r"(\w+://[\w.-]+)((?:/[^/\x00-\x1f\x7f]+)*)/*", url)
        if not found or {".", ".."} & {*found[2].split("/")}:
            raise UrnstreamError(
                f"{quoted(url, 200)} is not an address in a bucket. Write s3://bucket/path."
            )
        return cls(found[1], found[2][1:])

    def __str__(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.bucket, posixpath.normpath(f"/{self.key}/{name}").lstrip("/"))

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> Self:
        return self / ".."

    @property
    def parents(self) -> list[Self]:
        return [self.parent, *self.parent.parents] if self.key else []

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def resolve(self) -> Self:
        return self

    def info(self) -> Info | None:
        with suppress(FileNotFoundError):
            return self.stat()
        return None

    def stat(self) -> Info:
        if not self.key:
            raise FileNotFoundError(str(self))
        return _info(self._request(lambda store: store.head(self.key)))

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self) -> bool:
        return self.info() is not None

    def is_dir(self) -> bool:
        return bool(self.first_objects())

    def iterdir(self) -> Iterator[Self]:
        """Objects and folders. A folder that does not exist is empty."""
        found = self._request(lambda store: store.list_with_delimiter(self.key))
        keys = {*found["common_prefixes"], *(meta["path"] for meta in found["objects"])}
        return (type(self)(self.bucket, key) for key in keys - {self.key})

    def glob(self, pattern: str) -> Iterator[Self]:
        """Within this folder only."""
        return (path for path in self.iterdir() if fnmatchcase(path.name, pattern))

    def objects(self) -> dict[Self, Info]:
        """All that lie below, at any depth."""
        return self._listed(lambda store: store.list(self.key).collect())

    def first_objects(self) -> dict[Self, Info]:
        """Some of those, for the price of one request."""
        return self._listed(lambda store: next(store.list(self.key), []))

    def open(self, mode: str = "rb") -> io.BufferedReader:
        """For reading. If the object is replaced meanwhile, a read raises."""
        assert mode == "rb"
        info = self.stat()
        return ranged_file(info.st_size, lambda start, end: self.read_range(info, start, end))

    def read_range(self, info: Info, start: int, end: int) -> memoryview:
        options = {"range": (start, end), "if_match": info.version}
        return memoryview(self._request(lambda store: store.get(self.key, options=options).bytes()))

    def read_bytes(self) -> bytes:
        return bytes(self._request(lambda store: store.get(self.key).bytes()))

    def read_text(self, errors: str = "strict") -> str:
        return self.read_bytes().decode(errors=errors)

    def write_text(self, text: str) -> None:
        self.put(text.encode())

    def put_file(self, file: IO[bytes], replaces: str | None = None) -> str:
        """As `put`. The file is mapped, so that it is neither copied nor held in memory."""
        file.flush()
        if not file.seek(0, io.SEEK_END):
            return self.put(b"", replaces)
        return self.put(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), replaces)

    def put(
        self, data: bytes | memoryview, replaces: str | None = None, *, patient: bool = True
    ) -> str:
        """Write the object, and give its version. Raise `Conflict` unless it `replaces` that."""
        size, mark = len(data), {"upload": uuid.uuid4().hex}
        mode: Any = {None: "overwrite", ABSENT: "create"}.get(replaces, {"e_tag": replaces})
        if size > _LARGEST_REQUEST_BYTES and replaces is not None:
            # The library cannot put a condition on an upload in pieces, so it is checked first.
            found = self.info()
            if replaces != (found.version if found else ABSENT):
                raise Conflict(f"Another process has written {self}. Stop it, and run again.")
            mode = "overwrite"

        def send(store: Any) -> Any:
            return store.put(
                self.key, data, mode=mode, attributes=mark, chunk_size=_UPLOAD_PIECE_BYTES
            )

        try:
            return str(request(self.bucket, self, send, size=size, patient=patient)["e_tag"])
        except FileNotFoundError:
            raise StoreError(f"There is no bucket {self.bucket}. Create it first.") from None
        except Conflict:
            # If an answer was lost, the next try has met the first one's object.
            with suppress(FileNotFoundError):
                there = self._request(lambda store: store.get(self.key, options={"head": True}))
                if mark.items() <= there.attributes.items():
                    return str(there.meta["e_tag"])
            raise

    def unlink(self, missing_ok: bool = True) -> None:
        """S3 does not tell whether the object was there."""
        with suppress(FileNotFoundError):
            self._request(lambda store: store.delete(self.key))

    def _listed(self, send: Callable[[Any], Any]) -> dict[Self, Info]:
        # A console makes a folder as an empty object with the folder's own key.
        found = (meta for meta in self._request(send) if meta["path"] != self.key)
        return {type(self)(self.bucket, meta["path"]): _info(meta) for meta in found}

    def _request(self, send: Callable[[Any], Result]) -> Result:
        try:
            return request(self.bucket, self, send)
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such object", str(self)) from None


def is_object(target: str) -> bool:
    return target.startswith(tuple(f"{scheme}://" for scheme in SCHEMES))


def ranged_file(size: int, read: Callable[[int, int], memoryview]) -> io.BufferedReader:
    """A file over `read(start, end)`, which may give less than it is asked for."""
    return io.BufferedReader(_Ranges(size, read), 1 << 16)


class _Ranges(io.RawIOBase):
    def __init__(self, size: int, read: Callable[[int, int], memoryview]) -> None:
        self._size, self._read, self._offset = size, read, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset := offset + (0, self._offset, self._size)[whence]) < 0:
            raise OSError("seek before the start")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        end = min(self._size, self._offset + min(len(buffer), _LARGEST_READ_BYTES))
        if end <= self._offset:
            return 0
        data = self._read(self._offset, end)
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def _info(meta: Any) -> Info:
    return Info(meta["size"], meta["last_modified"].timestamp(), meta["e_tag"])
