"""Hashes of the values at each end of a file, by which its records are known in any spelling."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import NO_TIME, contiguous
from urnstream.base.labels import TEXT
from urnstream.events.times import TimeReader
from urnstream_connectors.files.fingerprint import SAMPLE_RECORDS, Entry, digest, records_of
from urnstream_connectors.files.identity import DATED
from urnstream_connectors.files.surprise import SAMPLED_RECORDS, Row, is_surprising

EXCERPT_RECORDS = 32
_ENDS = "first_values", "last_values"
_MOST_TRIES = 256  # a great many records may share a time
_TIMES = TimeReader("day-first", lenient=True)  # any one order will do to compare by

Excerpt = dict[str, Any]
"""The number of its `records`, a hash of each of its `columns`, and its first `time`, if any."""


def excerpt_of(records: pa.Table) -> Excerpt:
    columns = {name: digest(repr(values).encode())[:12] for name, values in _plain(records).items()}
    time = next(iter(_time_columns(records).values()), None)
    return {"records": len(records), "columns": columns, "time": time}


class Ends:
    """Keeps excerpts of the first and the last records that a reader gives out."""

    def __init__(self) -> None:
        self._first: list[pa.Table] = []
        self._wanted = EXCERPT_RECORDS
        self._last: list[pa.Table] = []
        self._entry: Entry = {}

    @classmethod
    def resumed(cls, entry: Entry, first_batch: Callable[[], pa.Table | None]) -> Self:
        ends = cls()
        ends._entry = {end: entry[end] for end in _ENDS if entry.get(end)}
        if not ends._has_first(EXCERPT_RECORDS) and (records := first_batch()):
            ends.add(records[: records_of(entry)])
        if records_of(entry) > EXCERPT_RECORDS - ends._wanted:
            ends._wanted = 0  # the next records do not follow on from those
        ends._last = []
        return ends

    def add(self, records: pa.Table) -> None:
        self._last = [*self._last[-1:], records[-EXCERPT_RECORDS:]]  # a last batch may be short
        if self._wanted:
            self._first.append(records[: self._wanted])
            self._wanted -= len(self._first[-1])

    def entry(self, counted: int, *, with_last: bool) -> Entry:
        if self._first and counted and not self._has_first(min(counted, EXCERPT_RECORDS)):
            self._entry["first_values"] = excerpt_of(_joined(self._first)[:counted])
        if with_last and sum(map(len, self._last)) >= SAMPLE_RECORDS and counted > EXCERPT_RECORDS:
            self._entry["last_values"] = excerpt_of(_joined(self._last)[-EXCERPT_RECORDS:])
        return self._entry

    def _has_first(self, count: int) -> bool:
        return bool(self._entry.get("first_values", {}).get("records") == count)


def repeats(entry: Entry, records: pa.Table) -> bool:
    """Whether a file that took over the name of a counted one begins with the same values."""
    if not (excerpt := entry.get("first_values")):
        return False
    start = records[: excerpt["records"]]
    timed = excerpt["columns"].keys() & _time_columns(start)
    return _agree(excerpt, excerpt_of(start)) and (bool(timed) or _is_distinctive(start, records))


class TimeIndex:
    """Finds counted records by their times, wherever among others they lie."""

    def __init__(self) -> None:
        self._by_time: dict[int, dict[tuple[str, str], Excerpt]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._by_time)

    def add(self, key: str, entry: Entry) -> None:
        for end in _ENDS:
            excerpt = entry.get(end)
            if excerpt and excerpt["time"] is not None and excerpt["records"] >= SAMPLE_RECORDS:
                self._by_time[excerpt["time"]][key, end] = excerpt

    def overlapped(self, records: pa.Table) -> Iterator[str]:
        """The keys of the entries whose first or last records are among these."""
        for name, first in [*_time_columns(records).items()][:1]:
            if min(first, _time_columns(records[-1:]).get(name, first)) > max(self._by_time):
                return  # it comes after them all, as the next log usually does
            times = _TIMES.column(contiguous(records[name]))
            for row in np.flatnonzero(np.isin(times, [*self._by_time]))[:_MOST_TRIES].tolist():
                rest, found = records[row:], dict[int, Excerpt]()
                for (key, _), excerpt in self._by_time[int(times[row])].items():
                    if (count := excerpt["records"]) not in found:
                        found[count] = excerpt_of(rest[:count])
                    if _agree(excerpt, found[count]) and _is_distinctive(rest[:count], rest):
                        yield key


def _joined(batches: list[pa.Table]) -> pa.Table:
    """A column may be a dictionary in only some of them."""
    schema = pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in batches[0].schema
    )
    return pa.concat_tables(batch.cast(schema) for batch in batches)


def _agree(one: Excerpt, other: Excerpt) -> bool:
    """In the columns that both runs have used, since an option may have added one."""
    ours, theirs = one["columns"], other["columns"]
    names = ours.keys() & theirs.keys()
    return bool(names) and all(ours[name] == theirs[name] for name in names)


def _is_distinctive(shared: pa.Table, log: pa.Table) -> bool:
    rows = _rows(log[:SAMPLED_RECORDS])
    return len(shared) >= SAMPLE_RECORDS and is_surprising(rows[: len(shared)], rows)


def _rows(records: pa.Table) -> list[Row]:
    """With the steps between times in place of them, since two logs may share a clock's ticks."""
    columns = _plain(records)
    for name in _time_columns(records):
        times = _TIMES.column(contiguous(records[name])).tolist()
        steps = [f"{(later - time) / 1e9:f}" for time, later in pairwise(times)]
        columns[name] = [*steps, *steps[-1:]] or [""]
    return [*zip(*columns.values(), strict=True)]


def _plain(records: pa.Table) -> dict[str, list[str]]:
    times = _time_columns(records)
    return {
        name: [_spelling(value, name in times) for value in _texts(records[name])]
        for name in records.column_names
    }


def _spelling(text: str, is_time: bool) -> str:
    if is_time and (time := _TIMES.one(text)) != NO_TIME:
        return str(time)
    with suppress(ValueError):
        return repr(float(text)).removesuffix(".0")
    return text


def _time_columns(records: pa.Table) -> dict[str, int]:
    """Each with its first time."""
    firsts = {name: "".join(_texts(records[name][:1])) for name in records.column_names}
    dated = (name for name, text in firsts.items() if DATED.search(ascii(text).encode()))
    return {name: time for name in dated if (time := _TIMES.one(firsts[name])) != NO_TIME}


def _texts(column: pa.ChunkedArray) -> list[str]:
    # Python's times have fewer digits and years than Arrow's. A bad value is the decoder's to tell.
    with suppress(ValueError, OverflowError, pa.ArrowException):
        values = (column.cast(TEXT) if pa.types.is_temporal(column.type) else column).to_pylist()
        return ["" if value is None else str(value).strip() for value in values]
    return [""] * len(column)
