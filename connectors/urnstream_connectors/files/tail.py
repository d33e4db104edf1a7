"""The bytes of one file that may still be growing."""

import os
import time
from contextlib import AbstractContextManager, nullcontext
from io import BufferedReader

from urnstream_connectors.files import streams
from urnstream_connectors.files.changes import Changes
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.files.streams import (
    CHECKED_BYTES,
    WAIT_SECONDS,
    Blocks,
    Overwritten,
    Stream,
    reading,
    still_holds,
)
from urnstream_connectors.formats.compression import SIGNATURE_BYTES, is_compressed


class Tail(Stream):
    """Holds the file open, so that it can be read to its end under any name or none."""

    def __init__(self, file: Input) -> None:
        super().__init__(file)
        self._file = open(file.path, "rb")  # noqa: SIM115
        self.status = os.fstat(self._file.fileno())
        """As of the last read."""
        self._packed = is_compressed(os.pread(self._file.fileno(), SIGNATURE_BYTES, 0))
        self.ending = False
        """Set to finish at the end of the file, instead of waiting there."""
        self._changes = Changes(self._file.fileno())
        self._first = self._last = b""

    def close(self) -> None:
        self._changes.close()
        self._file.close()

    def _open(self) -> AbstractContextManager[BufferedReader]:
        return nullcontext(self._file)

    def _decompress(self) -> Blocks:
        if self._packed:
            yield from super()._decompress()
            return
        with reading(self._input.name):
            while (block := self._next_block()) or not self.ending:
                yield block

    def _next_block(self) -> bytes:
        descriptor, offset = self._file.fileno(), self.bytes_read
        deadline = time.monotonic() + WAIT_SECONDS
        while (status := os.fstat(descriptor)).st_size == offset and time.monotonic() < deadline:
            self._changes.wait(max(0.0, deadline - time.monotonic()))
        size = min(max(0, status.st_size - offset), streams.BLOCK_BYTES)
        block = os.pread(descriptor, size, offset)
        # Checked after the read, so that a block from other content is never passed on.
        if not still_holds(descriptor, [(0, self._first), (offset - len(self._last), self._last)]):
            raise Overwritten
        self._first += block[: CHECKED_BYTES - len(self._first)]
        self._last = (self._last + block[-CHECKED_BYTES:])[-CHECKED_BYTES:]
        self.status, self.bytes_read = status, offset + len(block)
        return block
