"""Where a parsed chunk lies in its file: for positions, and for the line of a bad record."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from urnstream_connectors.files.fingerprint import Prefix
from urnstream_connectors.formats.binary import Indices
from urnstream_connectors.formats.chunks import Chunk, line_bounds


@dataclass(frozen=True)
class Piece:
    """A chunk, with its bytes and the prefix up to them."""

    chunk: Chunk
    data: bytes
    before: Prefix

    @cached_property
    def _lines(self) -> Indices:
        return line_bounds(self.data, False) if self.chunk.lines is None else self.chunk.lines

    def up_to(self, row: int, prefix: Prefix) -> Prefix:
        """A prefix that ends within the piece, taken on to the end of a row."""
        ends = [prefix.size - self.before.size, self.chunk.ends[row]]
        data, (first, last) = self.data[slice(*ends)], self._lines.searchsorted(ends, "right")
        return prefix.plus(data, int(last - first) if data.endswith(b"\n") else None)

    def locate(self, origin: str, first: int, rows: Sequence[int]) -> list[tuple[str, str]]:
        """The `file:line` and the text of some rows, which are numbered from row `first`."""
        chosen = np.asarray(rows, np.int64) + first
        starts, ends = self.chunk.starts[chosen], self.chunk.ends[chosen]
        # A first LF may be the second half of a CRLF that the prefix has counted already.
        above = self.before.plus(self.data[:1]).lines - (self.data[:1] in b"\r\n")
        lines = above + np.searchsorted(self._lines, starts, "right")
        return [
            (f"{origin}:{line}", self.data[start:end].rstrip(b"\r\n").decode(errors="replace"))
            for line, start, end in np.column_stack([lines, starts, ends]).tolist()
        ]
