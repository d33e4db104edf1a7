"""Arrow columns as lines of text."""

import math

import numpy as np

from urnstream.base.arrays import Bytes, Floats, Int64s
from urnstream.kernels.runtime.jit import inlined, lean_kernel
from urnstream.kernels.runtime.memory import address_of, peek, poke, put_bytes
from urnstream.kernels.runtime.views import part
from urnstream.kernels.text.digits import DRAFT, begin_draft, finish_drafts, put_float, put_integer

# A column is described by these numbers. Most are addresses; VALID is 0 where nothing is null.
KIND, VALUES, VALID, OFFSET, TEXT, TEXT_END, PREFIX, PREFIX_LENGTH = range(8)
FLOAT64, INT32, INT64, BARE_TEXT, QUOTED_TEXT, NOTHING = range(6)
GROUP = 32  # rows whose floats are drafted together

_QUOTE = ord('"')
_NULL = int.from_bytes(b"null", "little")


@inlined
def _put_cell(at: int, column: Int64s, row: int, draft: int, null_length: int) -> int:
    kind, values, row = column[KIND], column[VALUES], row + column[OFFSET]
    if not column[VALID] or peek(column[VALID] + (row >> 3), np.uint8) >> (row & 7) & 1:
        if kind == FLOAT64:
            if math.isfinite(peek(values + 8 * row, np.float64)):
                return put_float(at, draft)
        elif kind == INT32:
            return put_integer(at, peek(values + 4 * row, np.int32) + 0)
        elif kind == INT64:
            return put_integer(at, peek(values + 8 * row, np.int64))
        elif kind == NOTHING:
            return at
        else:
            start, end = peek(values + 8 * row, np.int64), peek(values + 8 * row + 8, np.int64)
            quoted = int(kind == QUOTED_TEXT)
            poke(at, _QUOTE)
            at = put_bytes(at + quoted, column[TEXT] + start, end - start, column[TEXT_END])
            poke(at, _QUOTE)
            return at + quoted
    poke(at, _NULL)
    return at + null_length


@lean_kernel
def fill_lines(
    columns: Int64s,
    prefixes: Bytes,
    null_length: int,
    first_row: int,
    end_row: int,
    scales: Floats,
    drafts: Floats,
    out: Bytes,
) -> int:
    """Write each column's prefix and cell, row after row, and return the number of bytes.

    A null, NaN or infinity is the start of `null`. `prefixes` ends in SLACK spare bytes,
    and `drafts` has a GROUP of drafts for each column, the last of which is NOTHING.
    """
    at = address_of(out)
    for top in range(first_row, end_row, GROUP):
        rows = min(GROUP, end_row - top)
        for i in range(len(columns)):
            if columns[i, KIND] == FLOAT64:
                values = columns[i, VALUES] + 8 * (columns[i, OFFSET] + top)
                for row in range(rows):
                    draft = part(drafts, DRAFT * (GROUP * i + row), DRAFT)
                    begin_draft(peek(values + 8 * row, np.float64), scales, draft)
        for i in range(len(columns)):
            if columns[i, KIND] == FLOAT64:
                finish_drafts(part(drafts, DRAFT * GROUP * i, DRAFT * GROUP), rows)
        for row in range(rows):
            for i in range(len(columns)):
                column, place = columns[i], address_of(drafts) + 8 * DRAFT * (GROUP * i + row)
                prefix = address_of(prefixes) + column[PREFIX]
                at = put_bytes(at, prefix, column[PREFIX_LENGTH], 2**63 - 1)
                at = _put_cell(at, column, top + row, place, null_length)
    return int(at - address_of(out))
