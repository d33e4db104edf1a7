"""Finds a table's header and delimiter: they are the ones that give the names we want."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from urnstream.base.errors import UrnstreamError, quoted
from urnstream_connectors.formats.chunks import BOM, line_bounds
from urnstream_connectors.formats.json_records import NOT_UTF8
from urnstream_connectors.formats.names import find_column, fold, missing_columns

HEADER_WITHIN_LINES = 100
_NO_HEADER = "If it has no header, name its columns with --columns"


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    end: int
    """The offset of the line after it."""

    def places(self, columns: Sequence[str], origin: str) -> list[int]:
        found = (find_column(column, self.names, origin) for column in columns)
        return [place for place in found if place is not None]


def find_header(data: bytes, final: bool, columns: Sequence[str], origin: str) -> Header | None:
    """The header in the first bytes of a file, or None if more of them are needed."""
    bounds, lines = _first_lines(data, final)
    wanted = set(map(fold, columns))

    def merit(header: Header) -> tuple[int, int]:
        names = [name for name in map(fold, header.names) if name]
        return len(wanted.intersection(names)), len(names)

    best = Header([], ",", 0)
    for first in range(len(lines)):
        for delimiter in ",;\t|":
            # The last, empty line is reached only by a quote that is still open.
            rows = csv.reader([*lines[first:], ""], delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error, IndexError):
                names = next(rows)
                best = max(best, Header(names, delimiter, bounds[first + rows.line_num]), key=merit)
        # A name on its own may be a title, with the real header below.
        if merit(best) >= (len(wanted), 2):
            break
    if merit(best)[0] == len(wanted):
        return best
    if not final and len(lines) < HEADER_WITHIN_LINES:
        return None
    missing = [column for column in columns if fold(column) not in map(fold, best.names)]
    if any("\0" in line for line in lines[:2]):
        raise UrnstreamError(f"{origin} is not a CSV, JSON or Parquet file, or is {NOT_UTF8}")
    error = missing_columns(missing, best.names, origin)
    if "\ufffd" in "".join(best.names):
        raise UrnstreamError(f"{error}. The header is {NOT_UTF8}")
    raise UrnstreamError(f"{error}. {_NO_HEADER}") if len(missing) == len(columns) else error


def named_header(
    data: bytes, final: bool, names: Sequence[str], columns: Sequence[str], origin: str
) -> Header | None:
    """For a file without a header: the delimiter is the one that gives a field for each name."""
    if missing := [column for column in columns if find_column(column, names, origin) is None]:
        raise missing_columns(missing, names, origin)
    lines = _first_lines(data, final)[1]

    def rows_that_fit(delimiter: str) -> int:
        count = 0
        with suppress(csv.Error):
            for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
                count += len(row) >= len(names) and not "".join(row[len(names) :]).strip()
        return count

    best = max("\t;|,", key=rows_that_fit)  # a tie goes against the comma, which values also hold
    if rows_that_fit(best):
        return Header(list(names), best, 0)
    if not final and len(lines) < HEADER_WITHIN_LINES:
        return None
    raise UrnstreamError(
        f"{origin} has no row of {len(names)} fields, as --columns has; name every column, in "
        f"order. Its first line is {quoted(lines[0].rstrip(), 200)}"
    )


def _first_lines(data: bytes, final: bool) -> tuple[list[int], list[str]]:
    bounds = line_bounds(data, final)[: HEADER_WITHIN_LINES + 1].tolist()
    lines = data[: bounds[-1]].splitlines(keepends=True)
    return bounds, [line.removeprefix(BOM).decode(errors="replace") for line in lines]
