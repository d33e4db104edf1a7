"""Parsing a finished file's next blocks on other threads."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cache, partial

from urnstream.base.threads import in_parallel, thread_count
from urnstream_connectors.files.streams import Blocks
from urnstream_connectors.formats.chunks import Chunk, Malformed, Parser

_LARGEST_HEAP_PIECE_BYTES = 31 << 20
_MOST_THREADS = 8  # more would only wait for the one that reads, each with its blocks in memory


class ParsingAhead:
    """Blocks are cut at line ends, and parsed on the guess that each begins with a record.

    The reader asks for the very same bytes only if that is so, so a wrong guess costs only time.
    """

    def __init__(self, parser: Parser) -> None:
        self.start, self._parser = parser.start, parser
        self._guess: tuple[bytes, Chunk | None] = b"", None

    def parse(self, data: bytes, final: bool) -> Chunk:
        block, chunk = self._guess
        return chunk if chunk and data is block and not final else self._parser.parse(data, final)

    def blocks(self, source: Blocks) -> Blocks:
        _keep_freed_blocks()
        jobs = (partial(self._tried, block) for block in _whole_lines(source))
        with (
            closing(source),
            closing(in_parallel(jobs, min(thread_count(), _MOST_THREADS))) as guesses,
        ):
            for self._guess in guesses:
                yield self._guess[0]

    def _tried(self, block: bytes) -> tuple[bytes, Chunk | None]:
        with suppress(Malformed):
            return block, self._parser.parse(block, False)
        return block, None


@cache
def _keep_freed_blocks() -> None:
    """glibc keeps freed memory only up to twice the largest piece so far, so show it a large one.

    Otherwise it gives each block back to the system, and maps the next afresh.
    """
    bytes(_LARGEST_HEAP_PIECE_BYTES)


def _whole_lines(blocks: Blocks) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        end = block.rfind(b"\n") + 1 or len(block)
        yield b"".join([rest, memoryview(block)[:end]]) if rest else block[:end]
        rest = block[end:]
    if rest:
        yield rest
