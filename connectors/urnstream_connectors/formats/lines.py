"""Reads text that has no structure, such as an access log: each line is the column `line`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import valid_text
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.chunks import BOM, Chunk, line_bounds, not_blank
from urnstream_connectors.formats.json_records import NOT_UTF8

LINE = "line"


class LineParser:
    def __init__(self, head: bytes, columns: Sequence[str], origin: str) -> None:
        if b"\0" in head[:4]:
            raise UrnstreamError(f"{origin} is {NOT_UTF8}")
        if others := [column for column in columns if column != LINE]:
            raise UrnstreamError(
                f"{origin} is read as lines, so its only column is {LINE!r}; take {others[0]!r} "
                f"""out of it, as in --derive "{others[0]}=split_part(line, ' ', 1)\""""
            )
        self.start = len(BOM) if head.startswith(BOM) else 0

    def parse(self, data: bytes, final: bool) -> Chunk:
        bounds = line_bounds(data, final)
        kept = not_blank(data, bounds)
        table, unreadable = line_records(binary.select(binary.cut(data, bounds), kept))
        starts, ends = bounds[:-1][kept], bounds[1:][kept]
        return Chunk(table, unreadable, starts, ends, int(bounds[-1]), lambda: [LINE])


def line_records(texts: pa.Array) -> tuple[pa.Table, dict[int, str]]:
    """A row for each text of a binary array, and the reason for each row left unreadable."""
    lines, invalid = valid_text(pc.ascii_rtrim(texts.view(pa.string()), "\r\n"))
    unreadable = dict.fromkeys(np.flatnonzero(invalid).tolist(), NOT_UTF8)
    return pa.table([lines.cast(pa.string())], [LINE]), unreadable
