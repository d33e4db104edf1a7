"""Reads CSV records: the regular ones with Arrow, in bulk, and the others with `csv`.

Arrow gets only records that both would read alike, so a record's result does not depend on its
neighbours.
"""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from urnstream.base.arrays import contiguous, distinct
from urnstream.contract import Categorical
from urnstream.kernels.text.scanning import places_of
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.binary import Flags, Indices
from urnstream_connectors.formats.chunks import BOM, MAX_RECORD_BYTES, Chunk, Malformed, line_bounds
from urnstream_connectors.formats.csv_header import Header
from urnstream_connectors.formats.json_records import NOT_UTF8
from urnstream_connectors.formats.names import fold

MAX_RECORD_LINES = 10_000
_MANY_VALUES = 1000
_DICTIONARY = pa.dictionary(pa.int32(), pa.binary())
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_ESCAPED = re.compile(r'\\([\\"])')

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))


class _Unfinished(Exception):
    """The record goes on past the data that has arrived."""


class CsvParser:
    def __init__(self, header: Header, columns: Sequence[str], origin: str) -> None:
        self.start = header.end
        self._columns = list(columns)
        self._names = header.names
        self._delimiter = header.delimiter
        self._places = header.places(columns, origin)
        places = zip(self._places, columns, strict=True)
        self._repeating = {str(place) for place, name in places if isinstance(name, Categorical)}
        self._wanted = [fold(column) for column in columns]
        names = [name.strip().encode().lower() for name in header.names]
        self._not_data = binary.pack([b"\x1a", *filter(None, names)])
        mark = re.escape(header.delimiter)
        self._beside_quote = np.isin(np.arange(256), list(f'"\r\n{header.delimiter}'.encode()))
        self._space_before = re.compile(rf'(?:^|{mark}) +"')
        self._space_after = re.compile(rf'" +(?={mark}|[\r\n]|$)')

    def parse(self, data: bytes, final: bool) -> Chunk:
        bounds = line_bounds(data, final)
        firsts, afters, bulk = self._in_bulk(data, bounds)
        if len(firsts) == len(bounds) - 1:  # each line is a regular record
            return self._chunk(bulk, {}, bounds[:-1], bounds[1:], bounds[-1], bounds)
        # For each line, the line after the record that starts there. Zero where none does.
        after = np.zeros(len(bounds), np.int64)
        after[firsts] = afters
        # Each run of lines between regular records is read one record at a time.
        gaps = np.flatnonzero(np.append(0, afters) != np.append(firsts, len(bounds) - 1))
        singles: dict[int, Sequence[bytes | None]] = {}
        reasons: dict[int, str] = {}
        dropped = np.zeros(len(bounds), np.bool_)
        line, end = 0, len(bounds) - 1
        for start in np.append(0, afters)[gaps].tolist():
            line = max(line, start)
            while line < end and not after[line]:
                try:
                    count, fields = self._split(data, bounds[line:], final)
                    values = self._values(fields)
                except _Unfinished:
                    end = line
                    break
                except Malformed:
                    if not line:
                        raise
                    end = line  # the records before it are delivered first
                    break
                except csv.Error:
                    count, values = 1, "a quote is not closed, or is followed by more text"
                if count > 1:
                    dropped[line + 1 : line + count] = True
                if isinstance(values, str):
                    reasons[line], values = values, [None] * len(self._columns)
                if values:
                    singles[line], after[line] = values, line + count
                line += count
        dropped[end:] = True
        kept = (after > 0) & ~dropped
        lines = np.flatnonzero(kept)
        columns = bulk
        if singles or len(lines) != len(firsts):
            row = np.where(kept, kept.cumsum() - 1, -1)
            bulk_rows, single_rows = row[firsts], row[list(singles)]
            packed = [binary.pack([v[i] for v in singles.values()]) for i in range(len(bulk))]
            columns = [
                binary.scatter([(bulk_rows, many.cast(few.type)), (single_rows, few)], len(lines))
                for many, few in zip(bulk, packed, strict=True)
            ]
            reasons = dict(zip(row[list(reasons)].tolist(), reasons.values(), strict=True))
        starts, ends = bounds[lines], bounds[after[lines]]
        return self._chunk(columns, reasons, starts, ends, bounds[end], bounds)

    def _chunk(
        self,
        columns: list[pa.Array],
        unreadable: dict[int, str],
        starts: Indices,
        ends: Indices,
        used: int,
        lines: Indices,
    ) -> Chunk:
        table = pa.table([*map(binary.as_strings, columns)], self._columns)
        return Chunk(table, unreadable, starts, ends, int(used), lambda: self._names, lines)

    def _in_bulk(self, data: bytes, bounds: Indices) -> tuple[Indices, Indices, list[pa.Array]]:
        """The first line, the line after, and the values of each regular record."""
        edges, regular = self._delimit(data, bounds)
        texts = binary.cut(data, bounds[edges])
        if BOM[:1] in data:  # left by joining files; Arrow drops only one that comes first
            regular &= ~binary.to_flags(pc.starts_with(texts, BOM))
        width = len(self._names)
        if len(edges) < len(bounds) and len(long := np.flatnonzero(np.diff(edges) > 1)):
            # A first line that is a whole row by itself may have opened its quote by accident.
            firsts = binary.cut(data, bounds).take(binary.to_indices(edges[long]))
            marks = pc.count_substring(firsts, self._delimiter)
            regular[long] &= np.array(marks) != width - 1
        texts = binary.select(texts, regular)
        fields = self._with_arrow(texts, width)
        if fields is None and len(texts):
            counts = self._count_fields(texts)
            # Some programs end every row with a delimiter, but not the header.
            width = int(np.clip(np.bincount(counts).argmax(), width, 2 * width))
            regular[regular] = counts == width
            fields = self._with_arrow(binary.select(texts, counts == width), width)
        if fields is None:
            return edges[:0], edges[:0], [binary.pack([])] * len(self._columns)
        ordinary = self._ordinary(fields)
        columns = [fields[place] for place in self._places]
        if not ordinary.all():  # decoded, since a dictionary would keep the odd values
            regular[regular] = ordinary
            columns = [binary.select(column.cast(pa.binary()), ordinary) for column in columns]
        return edges[:-1][regular], edges[1:][regular], columns

    def _delimit(self, data: bytes, bounds: Indices) -> tuple[Indices, Flags]:
        """The lines at which records seem to start, and which of those are properly quoted."""
        edges = np.arange(len(bounds))
        regular = np.ones(len(bounds) - 1, np.bool_)
        if b'"' not in data:
            return edges, regular
        codes, places = np.frombuffer(data, np.uint8), places_of(data, '"')
        # A quote may open after a delimiter or a quote, and close before one. At either end of the
        # data, clipping makes it its own neighbour.
        may_open, may_close = (
            self._beside_quote.take(codes.take(places + side, mode="clip")) for side in (-1, 1)
        )
        quotes = np.searchsorted(places, bounds)
        even = np.flatnonzero(quotes & 1 == 0)
        longest, whole = np.diff(even, append=len(bounds)).max(), quotes[even[-1]]
        if longest <= MAX_RECORD_LINES and may_open[:whole:2].all() and may_close[1:whole:2].all():
            return even, regular[: len(even) - 1]
        line = np.repeat(edges[:-1], np.diff(quotes))
        closes = (np.arange(len(line)) - quotes[line]) & 1
        regular[line[~np.where(closes, may_close[: len(line)], may_open[: len(line)])]] = False
        return edges, regular & (np.diff(quotes) & 1 == 0)

    def _count_fields(self, texts: pa.Array) -> Indices:
        data, bounds = binary.unpack(texts)
        marks = data == ord(self._delimiter)
        marks &= binary.unquoted(data)
        counts: Indices = np.add.reduceat(marks, bounds[:-1], dtype=np.int32) + 1
        return counts

    def _with_arrow(self, texts: pa.Array, width: int) -> dict[int, pa.Array] | None:
        """The wanted fields and any beyond the header's, if every record has `width` fields.

        Values that repeat come as a dictionary, so that each later check sees each of them once.
        """
        data, _ = binary.unpack(texts)
        names = [str(place) for place in sorted({*self._places, *range(len(self._names), width)})]
        types = {name: _DICTIONARY if name in self._repeating else pa.binary() for name in names}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(width))),
                    use_threads=False,
                    block_size=len(data) + 1,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(include_columns=names, column_types=types),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(texts):
            return None
        fields = {name: contiguous(table[name]) for name in names}
        for name, values in fields.items():
            if len(distinct(values)) > max(_MANY_VALUES, len(values) // 4):
                self._repeating.discard(name)
        return {int(name): values for name, values in fields.items()}

    def _ordinary(self, fields: dict[int, pa.Array]) -> Flags:
        """False for a record that may be empty, a header, too long or not UTF-8."""
        first = fields[self._places[0]]
        trimmed = pc.ascii_trim_whitespace(distinct(first).view(pa.string()))
        names = pc.is_in(pc.ascii_lower(trimmed).view(pa.binary()), self._not_data)
        odd = binary.by_row(binary.to_flags(names), first)
        if (blank := binary.by_row(binary.lengths(trimmed) == 0, first)).any():
            for field in fields.values():
                rest = pc.ascii_trim(distinct(field).view(pa.string()), " \t\x1a")
                blank &= binary.by_row(binary.lengths(rest) == 0, field)
            odd |= blank
        for place, field in fields.items():
            values = distinct(field)
            if place >= len(self._names):
                odd |= binary.by_row(binary.lengths(values) > 0, field)
            try:
                if binary.unpack(values)[0].max(initial=0) > 127:
                    values.cast(pa.string())
            except pa.ArrowInvalid:
                beyond_ascii = pc.match_substring_regex(values, r"[\x80-\xff]")
                odd |= binary.by_row(binary.to_flags(beyond_ascii), field)
        return ~odd

    def _split(self, data: bytes, bounds: Indices, final: bool) -> tuple[int, list[str]]:
        """The number of lines and the fields of the record at the first bound."""
        first = data[bounds[0] : bounds[1]].removeprefix(BOM)
        text, width = first.decode(errors="surrogateescape"), len(self._names)
        if '"' not in text:
            return 1, next(csv.reader([text], delimiter=self._delimiter))
        too_long = None
        # Quotes within quotes are doubled or, as Spark writes them, follow a backslash.
        for backslashes in (False, True):
            with suppress(csv.Error):
                count, fields = self._quoted(text, data, bounds, final, backslashes=backslashes)
                if not "".join(fields[width:]).strip():
                    return count, fields
                too_long = too_long or (count, fields)
        # Most writers of tabs never quote, so there a quote that does not pair up is only text.
        if self._delimiter == "\t" and text.count("\t") == width - 1:
            return 1, text.rstrip("\r\n").split("\t")
        if too_long:
            return too_long
        raise csv.Error

    def _quoted(
        self, text: str, data: bytes, bounds: Indices, final: bool, *, backslashes: bool
    ) -> tuple[int, list[str]]:
        """As `_split`, for a record whose first line is `text`, if its quotes are in order."""
        count, width = 1, len(self._names)
        respelled = _with_doubled_quotes if backslashes else str

        def lines() -> Iterator[str]:
            nonlocal count
            yield respelled(text)
            # Only a line with a quote can end the record, so go straight to the next one.
            last = bounds[min(len(bounds) - 1, MAX_RECORD_LINES)]
            while (quote := data.find(b'"', start := bounds[count], last)) >= 0:
                count = int(bounds.searchsorted(quote, "right"))
                more = data[start : bounds[count]].decode(errors="surrogateescape")
                yield respelled('"' + more)[1:]  # it begins within quotes
            full = len(bounds) > MAX_RECORD_LINES or len(data) - bounds[0] >= MAX_RECORD_BYTES
            if not (final or full):
                raise _Unfinished

        spaced = bool(self._space_before.search(text))
        rows = csv.reader(lines(), delimiter=self._delimiter, strict=True, skipinitialspace=spaced)
        try:
            fields = next(rows)
        except csv.Error:
            count, tight = 1, [self._space_after.sub('"', respelled(text))]
            rows = csv.reader(tight, delimiter=self._delimiter, strict=True, skipinitialspace=True)
            fields = next(rows)
        if count > 1 and (len(fields) < width or self._each_a_row(data, bounds[: count + 1])):
            raise csv.Error  # more likely two stray quotes, with good records between them
        return count, fields

    def _each_a_row(self, data: bytes, bounds: Indices) -> bool:
        """Whether these lines have just two quotes, and each has the header's width."""
        marks = len(self._names) - 1
        # Prose has commas, so it takes more lines and more of them on each.
        least = 1 if self._delimiter == "\t" else 2 if len(bounds) > 3 else 8
        mark = self._delimiter.encode()
        if marks < least or data.count(b'"', bounds[0], bounds[-1]) > 2:
            return False
        return all(data.count(mark, *line) == marks for line in pairwise(bounds))

    def _values(self, fields: list[str]) -> list[bytes | None] | str:
        """The wanted values, nothing for a row that is not a record, or why it is unreadable."""
        if not "".join(fields).strip(" \t\x1a"):  # Ctrl-Z ends some files from Windows
            return []
        names = [fold(field) for field in fields]
        if all(name in names for name in self._wanted):
            if [names[place] for place in self._places if place < len(names)] == self._wanted:
                return []
            # A value may happen to be a column's name, so it takes two names to make a header.
            if len(set(filter(None, names)).intersection(map(fold, self._names))) > 1:
                raise Malformed("a second header has the columns in other places; split the file")
        if any(names[len(self._names) :]):
            return f"{len(fields)} fields, but the header has {len(self._names)}"
        try:
            return [fields[i].encode() if i < len(fields) else None for i in self._places]
        except UnicodeError:
            return NOT_UTF8


def _with_doubled_quotes(text: str) -> str:
    """Text whose quoted parts escape with a backslash, as standard CSV would have it."""

    def unescaped(escape: re.Match[str]) -> str:
        return '""' if escape[1] == '"' else "\\"

    return _QUOTED.sub(lambda quoted: _ESCAPED.sub(unescaped, quoted[0]), text)
