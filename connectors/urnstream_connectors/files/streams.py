"""The bytes of a file or a pipe, decompressed and in UTF-8, a block at a time."""

import io
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files.inputs import Input
from urnstream_connectors.formats.compression import DAMAGED, Unsupported, decompressed
from urnstream_connectors.formats.text_encodings import as_utf8

BLOCK_BYTES = 8 << 20
CHECKED_BYTES = 4096  # at each end of a file, to tell that it was overwritten
WAIT_SECONDS = 0.1

Blocks = Generator[bytes, None, None]
"""An empty block means that nothing has arrived yet."""


class Overwritten(UrnstreamError):
    """The file no longer holds the bytes that were read from it."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Reports a failure of the disk or of a library as a fault of the named input."""
    try:
        yield
    except UnicodeError as error:
        raise UrnstreamError(f"cannot decode {name}: {error}; check --encoding") from None
    except Unsupported as error:
        raise UrnstreamError(f"cannot read {name}: {error}") from None
    except (OSError, *DAMAGED) as error:
        reason = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
        raise UrnstreamError(f"cannot read {name}: {reason}") from None


class Stream:
    """One pass over an input."""

    def __init__(self, source: Input, *, complete: bool = True, block_bytes: int = 0) -> None:
        """An input that is not `complete` may end within a character."""
        self._complete, self._block_bytes = complete, block_bytes or BLOCK_BYTES
        self._input = source
        self.bytes_read = 0
        """Counted before decompression, to compare with the file's size."""

    def raw(self) -> Blocks:
        """Decompressed, as the first bytes tell and not the name."""
        return self._unblocked(self._decompress())

    def text(self) -> Blocks:
        """Also in UTF-8. Bytes that are not text stay invalid, to spoil only their own field."""
        return self._unblocked(self._transcode())

    def _unblocked(self, blocks: Blocks) -> Blocks:
        return _in_background(blocks) if self._input.size is None else blocks

    def _open(self) -> AbstractContextManager[io.BufferedReader]:
        return self._input.open()

    def _decompress(self) -> Blocks:
        regular = self._input.size is not None
        with reading(self._input.name), self._open() as file:
            watched = regular and self._complete and not self._input.remote and os.name == "posix"
            check = _unchanged(file.fileno(), self._input.name) if watched else lambda: None
            for block in decompressed(file, self._block_bytes, eager=not regular):
                check()
                self.bytes_read = file.tell() if regular else 0
                yield block
            if not file.closed:  # Arrow closes what it has unpacked, and notices a cut itself
                check()

    def _transcode(self) -> Blocks:
        with reading(self._input.name), closing(self._decompress()) as blocks:
            yield from as_utf8(blocks, self._input.encoding, complete=self._complete)


def still_holds(descriptor: int, pieces: Iterable[tuple[int, bytes]]) -> bool:
    """Whether an open file has each of these pieces at its offset."""
    return all(os.pread(descriptor, len(piece), start) == piece for start, piece in pieces)


def _unchanged(descriptor: int, name: str) -> Callable[[], None]:
    """A check that the file still has what are now its first and last bytes. It may grow."""
    size = os.fstat(descriptor).st_size
    length = min(size, CHECKED_BYTES)
    ends = {start: os.pread(descriptor, length, start) for start in (0, size - length)}

    def check() -> None:
        if not still_holds(descriptor, ends.items()):
            raise UrnstreamError(
                f"{name} was cut short or overwritten while it was read; run again once it is "
                "complete, or follow it with `urnstream run`"
            )

    return check


def _in_background(blocks: Blocks) -> Blocks:
    """Reads in a thread, because opening or reading a pipe can block for ever."""
    arrived: queue.Queue[bytes | Exception | None] = queue.Queue(maxsize=16)
    closed = threading.Event()

    def send(item: bytes | Exception | None) -> bool:
        while not closed.is_set():
            with suppress(queue.Full):
                arrived.put(item, timeout=WAIT_SECONDS)
                return True
        return False

    def pump() -> None:
        try:
            with closing(blocks):
                all(map(send, blocks))
            send(None)
        except Exception as error:
            send(error)

    threading.Thread(target=pump, name="urnstream-pipe", daemon=True).start()
    try:
        while True:
            items = []
            with suppress(queue.Empty):
                items.append(arrived.get(timeout=WAIT_SECONDS))
            items += [arrived.get() for _ in range(arrived.qsize())]
            yield b"".join(item for item in items if isinstance(item, bytes))
            if items and items[-1] is None:
                return
            if items and isinstance(items[-1], Exception):
                raise items[-1]
    finally:
        closed.set()
