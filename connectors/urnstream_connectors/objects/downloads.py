"""Fetches objects in blocks, ahead of the reader, in bounded memory."""

import io
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice, pairwise

from urnstream.base.objects import Info, ObjectPath, ranged_file

_BLOCK_BYTES = 4 << 20
_BLOCKS_AHEAD = 12
_BLOCKS_KEPT = 32
_THREADS = 8


@dataclass(frozen=True)
class Remote:
    """An object, in the version that was listed."""

    path: ObjectPath
    info: Info
    downloads: "Downloads" = field(compare=False)

    def open(self) -> io.BufferedReader:
        def read(start: int, end: int) -> memoryview:
            number, offset = divmod(start, _BLOCK_BYTES)
            return self.downloads.block(self, number)[offset : offset + end - start]

        return ranged_file(self.info.st_size, read)


class Downloads:
    """Blocks are kept, since a file is opened to tell what it is, and again to read it."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "download")
        self._blocks: OrderedDict[tuple[Remote, int], Future[memoryview]] = OrderedDict()
        self._next: dict[Remote, Remote] = {}
        self._last: tuple[Remote, int] | None = None

    def expect(self, order: Sequence[Remote]) -> None:
        self._next = dict(pairwise(order))

    def block(self, remote: Remote, number: int) -> memoryview:
        wanted = self._fetch(remote, number)
        # Only for a reader that goes straight on. Parquet's jumps between its columns.
        if self._last == (remote, number - 1) or (number == 0 and self._last != (remote, 0)):
            for block in islice(self._after(remote, number), _BLOCKS_AHEAD):
                self._fetch(*block)
        self._last = remote, number
        return wanted.result()

    def clear(self) -> None:
        while self._blocks:
            self._blocks.popitem()[1].cancel()
        self._last = None

    def _after(self, remote: Remote | None, number: int) -> Iterator[tuple[Remote, int]]:
        while remote:
            for later in range(number + 1, -(-remote.info.st_size // _BLOCK_BYTES)):
                yield remote, later
            remote, number = self._next.get(remote), -1

    def _fetch(self, remote: Remote, number: int) -> Future[memoryview]:
        key, start = (remote, number), number * _BLOCK_BYTES
        if (block := self._blocks.pop(key, None)) is None:
            end = min(start + _BLOCK_BYTES, remote.info.st_size)
            block = self._threads.submit(remote.path.read_range, remote.info, start, end)
        self._blocks[key] = block
        if len(self._blocks) > _BLOCKS_KEPT:
            self._blocks.popitem(last=False)[1].cancel()
        return block
