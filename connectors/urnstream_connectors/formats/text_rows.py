"""Output rows as CSV or JSON Lines."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import (
    Int64s,
    allocate,
    holds_any,
    text_array,
    text_bytes,
    text_lengths,
    values_of,
)
from urnstream.base.labels import TEXT
from urnstream.kernels.runtime.memory import SLACK
from urnstream.kernels.text import digits, lines

_BLOCK_BYTES = 4 << 20
_KINDS = {pa.int32(): lines.INT32, pa.int64(): lines.INT64}
_TEXTS = lines.BARE_TEXT, lines.QUOTED_TEXT
_LINE_END = lines.NOTHING, 0, 0, 0, 0, 0
_CONTROL = r"[\x00-\x08\x0a-\x1f\x7f-\x9f]"
_FORMULA = r"^[\s\v\x85\pZ]*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER = r"^[+-]\d*\.?\d*$"

Escape = Callable[[pa.Array], tuple[int, pa.Array]]
Block = Callable[[], bytes | memoryview]
"""Gives some whole lines. Any thread may call it."""


def jsonl(rows: pa.Table, *, terminal: bool = False) -> Iterator[Block]:
    rows = _printable(rows) if terminal else rows
    names = [b",%b:" % msgspec.json.encode(name) for name in rows.column_names]
    return _blocks(rows, [b"{" + names[0][1:], *names[1:], b"}\n"], _json_text, len("null"))


def csv(rows: pa.Table, *, header: bool, separator: str, terminal: bool = False) -> Iterator[Block]:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def escape(texts: pa.Array) -> tuple[int, pa.Array]:
        return lines.BARE_TEXT, _csv_quoted(_inert(texts), separator)

    rows = _printable(rows) if terminal else rows
    if header:
        names = escape(text_array(rows.column_names))[1].to_pylist()
        yield f"{separator.join(names)}\n".encode
    prefixes = [b"", *[separator.encode()] * (rows.num_columns - 1), b"\n"]
    yield from _blocks(rows, prefixes, escape, 0)


def _blocks(
    rows: pa.Table, prefixes: Sequence[bytes], escape: Escape, null_length: int
) -> Iterator[Block]:
    joined = np.frombuffer(b"".join(prefixes) + bytes(SLACK), np.uint8)
    lengths = np.array([*map(len, prefixes)])
    places = np.column_stack([lengths.cumsum() - lengths, lengths])
    row_bytes = joined.size + digits.LONGEST * len(prefixes)  # at most, apart from texts
    step = max(lines.GROUP, _BLOCK_BYTES // row_bytes)

    def fill(columns: list[tuple[int, pa.Array]], described: Int64s, part: range) -> memoryview:
        texts = (column[part.start : part.stop] for kind, column in columns if kind in _TEXTS)
        out = allocate(len(part) * row_bytes + sum(len(text_bytes(t)) for t in texts), np.uint8)
        drafts = allocate(len(prefixes) * lines.GROUP * digits.DRAFT, np.float64)
        layout = described, joined, null_length
        size = lines.fill_lines(*layout, part.start, part.stop, digits.scales(), drafts, out)
        return out.data[:size]

    for batch in filter(len, rows.to_batches()):
        columns = [_ready(column, escape) for column in batch.columns]
        described = np.hstack([[*starmap(_described, columns), _LINE_END], places])
        for start in range(0, len(batch), step):
            yield partial(fill, columns, described, range(len(batch))[start : start + step])


def _ready(column: pa.Array, escape: Escape) -> tuple[int, pa.Array]:
    """The column as a kind that the kernel can write."""
    if pa.types.is_floating(column.type):
        return lines.FLOAT64, column if column.type == pa.float64() else column.cast(pa.float64())
    if (kind := _KINDS.get(column.type)) is not None:
        return kind, column
    if pa.types.is_timestamp(column.type):
        return escape(_iso(column))
    if pa.types.is_primitive(column.type) and not pa.types.is_temporal(column.type):
        return lines.BARE_TEXT, column.cast(TEXT)
    return escape(column.cast(TEXT))


def _described(kind: int, column: pa.Array) -> tuple[int, ...]:
    valid, values, *rest = column.buffers()
    text = rest[0].address if rest and rest[0] else 0
    end = text + rest[0].size if text else 0
    return kind, values.address, valid.address if column.null_count else 0, column.offset, text, end


def _json_text(texts: pa.Array) -> tuple[int, pa.Array]:
    codes = text_bytes(texts)
    if codes.min(initial=32) >= 32 and not holds_any(codes, b'"\\'):
        return lines.QUOTED_TEXT, texts
    encoded = texts.dictionary_encode()
    escaped = (msgspec.json.encode(text).decode() for text in encoded.dictionary.to_pylist())
    return lines.BARE_TEXT, text_array(escaped).take(encoded.indices)


def _csv_quoted(texts: pa.Array, separator: str) -> pa.Array:
    marks, lengths = f'"\r\n{separator}', text_lengths(texts)
    if lengths.all() and not holds_any(text_bytes(texts), marks.encode()):
        return texts
    doubled = pc.replace_substring(texts, '"', '""')
    quoted = pc.utf8_replace_slice(doubled, 0, 0, '"')
    quoted = pc.binary_replace_slice(quoted, 2**62, 2**62, '"')
    return pc.if_else(pc.match_substring_regex(texts, f"^$|[{marks}]"), quoted, texts)


def _inert(texts: pa.Array) -> pa.Array:
    codes, starts = text_bytes(texts), values_of(texts, np.int64)
    firsts = codes.take(starts - starts[:1], mode="clip") if len(codes) else codes
    firsts = firsts.view(np.int8)  # so that all beyond ASCII, where more spaces are, is negative
    if not ((firsts < ord("0")) | (firsts == ord("=")) | (firsts == ord("@"))).any():
        return texts
    risky = pc.and_not(*(pc.match_substring_regex(texts, p) for p in (_FORMULA, _SIGNED_NUMBER)))
    return pc.if_else(risky, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _printable(rows: pa.Table) -> pa.Table:
    columns = [
        pc.replace_substring_regex(column, _CONTROL, "\ufffd")
        if column.type in (TEXT, pa.string())
        else column
        for column in rows.columns
    ]
    return pa.table(columns, [re.sub(_CONTROL, "\ufffd", name) for name in rows.column_names])


def _iso(times: pa.Array) -> pa.Array:
    """As 2021-03-24T17:05:00.5Z. This is several times quicker than a format string."""
    texts = times.cast(pa.timestamp("ns")).cast(TEXT)
    texts = pc.ascii_rtrim(pc.ascii_rtrim(pc.binary_replace_slice(texts, 10, 11, "T"), "0"), ".")
    return pc.binary_replace_slice(texts, 99, 99, "Z")
