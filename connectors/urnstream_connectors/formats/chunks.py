"""What the text formats share: lines, the limit on a record, and the result of parsing a chunk."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.kernels.text.scanning import places_of
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags, Indices

MAX_RECORD_BYTES = 16 << 20
BOM = "\ufeff".encode()


@dataclass(frozen=True)
class Chunk:
    """The whole records at the start of some bytes."""

    records: pa.Table
    unreadable: Mapping[int, str]
    starts: Indices
    ends: Indices
    used: int
    """The bytes that need not be seen again."""
    found: Callable[[], Sequence[str]]
    lines: Indices | None = None
    """The `line_bounds` of the bytes, if the parser has found them."""


class Parser(Protocol):
    start: int
    """The offset in the file at which records begin."""

    def parse(self, data: bytes, final: bool) -> Chunk:
        """`data` begins between records. Unless it is `final`, it may end within one.

        Several threads may call it at once.
        """


class Malformed(Exception):
    """The record at the start of the data leaves the rest of the file in doubt."""


def line_bounds(data: bytes, final: bool) -> Indices:
    r"""Zero, then the end of each whole line, whether that is LF, CRLF or CR.

    >>> line_bounds(b"a\nb\r\nc\rd", final=False).tolist()
    [0, 2, 5, 7]
    """
    ends = places_of(data, "\n")
    if b"\r" in data:
        returns = places_of(data, "\r")
        returns = returns[returns < len(data) - 1]  # a last one may yet be followed by LF
        alone = returns[np.frombuffer(data, np.uint8)[returns + 1] != ord("\n")]
        ends = np.sort(np.append(ends, alone)) if len(alone) else ends
    if final and data and not data.endswith(b"\n"):
        ends = np.append(ends, len(data) - 1)
    return np.append(0, ends + 1)


def not_blank(data: bytes, bounds: Indices) -> Flags:
    return ~binary.to_flags(pc.ascii_is_space(binary.cut(data, bounds).view(pa.string())))
