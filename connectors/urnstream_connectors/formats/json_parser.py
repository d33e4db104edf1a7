"""Cuts a JSON file into the texts of its records: one a line, or the objects of an array."""

import re
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags, Indices
from urnstream_connectors.formats.chunks import BOM, Chunk, Malformed, line_bounds, not_blank
from urnstream_connectors.formats.json_records import (
    NOT_UTF8,
    JsonRecords,
    field_names,
    outside_strings,
)
from urnstream_connectors.formats.json_workers import Workers

# An array of objects, or objects that each take several lines, as jq prints them.
_DOCUMENT = re.compile(rb'\s*(\[\s*[{\]n\r\n]|\{[ \t]*[\r\n]\s*")')
_OBJECT, _JOIN = re.compile(rb"[ \t]*\{"), re.compile(rb"\}[ \t]*\{")


class JsonParser:
    def __init__(
        self, head: bytes, columns: Sequence[str], origin: str, workers: Workers | None
    ) -> None:
        """`head` is the start of the file, with at least two characters that are not blank."""
        if b"\0" in head[:4]:
            raise UrnstreamError(f"{origin} is {NOT_UTF8}")
        self.start = len(BOM) if head.startswith(BOM) else 0
        self._by_braces = bool(_DOCUMENT.match(head, self.start))
        self._records = JsonRecords(columns, workers)

    def parse(self, data: bytes, final: bool) -> Chunk:
        bounds, kept = (_objects if self._by_braces else _lines)(data, final)
        texts = binary.select(binary.cut(data, bounds), kept)
        table, unreadable = self._records.parse(texts)
        all_lines = None if self._by_braces else bounds
        if not self._by_braces:
            # Objects may share a line. Looking only where reading failed costs other files nothing.
            ends = np.append(bounds, len(data))
            lines = [*np.flatnonzero(kept)[list(unreadable)], len(bounds) - 1]
            if joins := [at for i in lines for at in _joins(data, ends[i], ends[i + 1])]:
                bounds = np.union1d(bounds, joins)
                kept = not_blank(data, bounds)
                texts = binary.select(binary.cut(data, bounds), kept)
                table, unreadable = self._records.parse(texts)
        starts, ends = bounds[:-1][kept], bounds[1:][kept]
        return Chunk(
            table, unreadable, starts, ends, int(bounds[-1]), lambda: field_names(texts), all_lines
        )


def _lines(data: bytes, final: bool) -> tuple[Indices, Flags]:
    bounds = line_bounds(data, final)
    return bounds, not_blank(data, bounds)


def _joins(data: bytes, start: int, end: int) -> list[int]:
    """The places in a line where one outermost object ends, and another follows it."""
    if not (_JOIN.search(data, start, end) and _OBJECT.match(data, start, end)):
        return []
    codes = outside_strings(data[start:end])
    braces = np.flatnonzero((codes == ord("{")) | (codes == ord("}")))
    depth = np.cumsum(np.where(codes[braces] == ord("{"), 1, -1))
    closed = (start + braces[depth == 0] + 1).tolist()
    return list(takewhile(lambda place: _OBJECT.match(data, place, end), closed))


def _objects(data: bytes, final: bool) -> tuple[Indices, Flags]:
    """Cuts around outermost braces, and around the punctuation between them.

    Counting only braces needs no memory of earlier chunks, so reading can resume at any record.
    """
    codes = outside_strings(data)
    brackets = (codes | 32 == ord("{")) | (codes | 32 == ord("}"))  # square ones too
    places = np.flatnonzero(brackets | (codes == ord(",")) | (codes == ord("\n")))
    marks = codes[places]
    opens, closes = marks == ord("{"), marks == ord("}")
    depth = np.cumsum(opens.view(np.int8) - closes.view(np.int8))
    # After a stray brace, or a line break within quotes, the count means nothing.
    torn = np.flatnonzero((np.frombuffer(data, np.uint8) == ord("\n")) & (codes == 0))
    doubt = min([len(data), *torn[:1], *places[depth < 0][:1]])
    outer = (depth == opens) & (places < doubt)
    is_bound = np.zeros(len(data) + 1, np.bool_)
    is_bound[0] = is_bound[places[outer & ~closes]] = is_bound[places[outer & ~opens] + 1] = True
    bounds = np.flatnonzero(is_bound)
    if len(bounds) == 1 and (doubt < len(data) or (final and data.strip())):
        raise Malformed("the braces or quotes of this JSON record do not match; mend it")
    return bounds, not_blank(data, bounds) & ~np.isin(codes[bounds[:-1]], list(b"[],"))
