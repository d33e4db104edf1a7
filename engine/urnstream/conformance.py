"""Checks of a connector against the contract. Each raises `AssertionError` at the first breach."""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.contract import (
    Batch,
    Position,
    Prepared,
    Sink,
    SinkRequest,
    Source,
    SourceRequest,
    Uncommitted,
)

Row = dict[str, Any]

_SCHEMA = pa.schema({"key": TEXT, "outcome": TEXT, "seq": pa.int64()})
_LIMIT = 7
_LONGEST_READ_SECONDS = 2.0


def check_source(
    create: Callable[[SourceRequest], Source],
    target: str,
    append: Callable[[list[Row]], object],
    *,
    options: Mapping[str, Any] | None = None,
    follows: bool = True,
    patience_seconds: float = 30.0,
) -> None:
    """`target` starts empty, and `append` adds records to it with a `key` and an `outcome`.

    Only each key's order is checked, since partitions may interleave.
    """
    request = SourceRequest([target], ["key", "outcome"], options=options or {})

    @contextmanager
    def opened(position: Position | None, follow: bool = False) -> Iterator[Source]:
        with _closed_twice(create(replace(request, follow=follow))) as source:
            source.open(position)
            yield source

    def batches(source: Source) -> Iterator[Batch]:
        deadline = time.monotonic() + patience_seconds
        while (batch := source.read(_LIMIT)) is not None:
            _require(time.monotonic() < deadline, "the source neither finished nor gave records")
            _check_batch(batch)
            yield batch

    def drain(source: Source) -> list[Row]:
        return [row for batch in batches(source) for row in batch.records.to_pylist()]

    def rest(position: Position | None) -> list[Row]:
        with opened(position) as source:
            return drain(source)

    records = _rows(0, 20, "key", "outcome")
    append(records)
    read: list[Row] = []
    with opened(None) as source:
        resume_points = [(0, source.position(), _stored(source.position()))]
        for batch in batches(source):
            read += batch.records.to_pylist()
            size = len(batch.records)
            for unread in {0, size // 2, size} if size and len(resume_points) < 7 else ():
                position = source.position(unread)
                resume_points.append((len(read) - unread, position, _stored(position)))
        end = _stored(source.position())
    _same(read, records, "a first reading")
    _require(bool(end), "the position has no entry for what was read")
    for count, position, copy in resume_points:
        _require(position == copy, "a position changed after it was told")
        _same(read[:count] + rest(copy), records, f"resuming after {count} records")
    with _closed_twice(create(replace(request, reread=True))) as source:
        for _ in range(2):
            source.open(None)
            _same(drain(source), records, "opening the same source again")
            source.close()
    with opened(end) as source:
        _same(drain(source), [], "resuming at the end")
        _require(end.keys() <= source.position().keys(), "the position lost an entry")
    append(added := _rows(20, 25, "key", "outcome"))
    _same(rest(end), added, "resuming after more was added")
    if not follows:
        return

    with opened(end, follow=True) as source:
        read = []
        for more in (_rows(25, 30, "key", "outcome"), []):
            for batch in batches(source):
                read += batch.records.to_pylist()
                if len(read) >= len(added):
                    break
            began, idle = time.monotonic(), source.read(_LIMIT)
            _require(idle is not None, "a followed source finished instead of giving an idle batch")
            _require(time.monotonic() - began < _LONGEST_READ_SECONDS, "an idle read took too long")
            _same(read + (idle.records.to_pylist() if idle else []), added, "following")
            if more:
                append(more)
                added = added + more


def check_sink(
    create: Callable[[SinkRequest], Sink], request: SinkRequest, stored: Callable[[], Sequence[Row]]
) -> None:
    """The request needs a `state` and an empty target. `stored` gives the rows that a reader sees.

    A crash is played by closing the sink early, so whether `sync` reaches the disk is not checked.
    """

    @contextmanager
    def opened(position: Position | None) -> Iterator[Sink]:
        with _closed_twice(create(replace(request, continues=bool(position), shared={}))) as sink:
            sink.open(_SCHEMA, position)
            yield sink

    def cut(sink: Sink, start: int, stop: int, last: bool = False) -> Prepared:
        if stop > start:
            sink.write(pa.Table.from_pylist(_rows(start, stop), _SCHEMA))
        return sink.prepare(last=last)

    def finish(prepared: Prepared, delay_seconds: float = 0.0) -> Position:
        time.sleep(delay_seconds)
        prepared.sync()
        position = _stored(prepared.position)
        prepared.commit()
        return position

    def expect(count: int, when: str) -> None:
        rows = [{name: row[name] for name in ("key", "outcome")} for row in stored()]
        _same(rows, _rows(0, count, "key", "outcome"), when)

    with opened(None) as sink, ThreadPoolExecutor(1) as thread:
        finish(cut(sink, 0, 0))
        finishing = thread.submit(finish, cut(sink, 0, 5), 0.1)
        sink.write(pa.Table.from_pylist(_rows(5, 9), _SCHEMA))
        first = finishing.result()
    with opened(first) as sink:
        second = finish(cut(sink, 5, 10))
    expect(10, "resuming with rows written past the cut")

    with opened(second) as sink:
        prepared = cut(sink, 10, 15)
        prepared.sync()
        unsure = _stored(prepared.position)
    try:
        with opened(unsure) as sink:
            third = finish(cut(sink, 15, 20))
    except Uncommitted:
        with opened(second) as sink:
            third = finish(cut(sink, 10, 20))
    expect(20, "resuming at a cut that had its sync and no commit")

    with opened(third) as sink:
        finish(cut(sink, 20, 25, last=True))
    expect(25, "the last cut")
    # The engine goes back like this when the newest checkpoint is damaged.
    with suppress(UrnstreamError), opened(third) as sink:
        finish(cut(sink, 20, 25, last=True))
    expect(25, "resuming at the cut before the last")
    with suppress(UrnstreamError), opened(None):
        pass
    expect(25, "opening without a position and writing nothing")


@contextmanager
def _closed_twice(connector: Any) -> Iterator[Any]:
    try:
        _require(isinstance(connector.name, str), "the connector's name is not text")
        yield connector
    finally:
        connector.close()
        connector.close()


def _rows(start: int, stop: int, *names: str) -> list[Row]:
    rows = ({"key": f"é{i % 4}", "outcome": f"o{i}", "seq": i // 4 + 1} for i in range(start, stop))
    return [{name: row[name] for name in names or row} for row in rows]


def _check_batch(batch: Batch) -> None:
    size = len(batch.records)
    _require(size <= _LIMIT, f"a batch has {size} records, over the limit of {_LIMIT}")
    _require(set(batch.records.column_names) == {"key", "outcome"}, "a batch has other columns")
    _require(not batch.unreadable, f"good records were called unreadable: {batch.unreadable}")
    partitions = batch.partitions
    _require(partitions is None or len(partitions) == size, "partitions is not one for each record")
    places = {place for place, _ in batch.locate(range(size))}
    _require(len(places) == size, "locate does not give each record a position of its own")


def _stored(position: Position) -> Position:
    """The position as it would come back from a checkpoint."""
    copy: Position = json.loads(json.dumps(position, default=repr))
    _require(copy == position, f"a position is not plain JSON: {position!r}")
    return copy


def _same(actual: Sequence[Row], expected: Sequence[Row], when: str) -> None:
    ours, theirs = (sorted(rows, key=lambda row: str(row["key"])) for rows in (actual, expected))
    found = [[row["outcome"] for row in rows] for rows in (ours, theirs)]
    _require(ours == theirs, f"{when} gave the records {found[0]}, not {found[1]}")


def _require(condition: bool, breach: str) -> None:
    if not condition:
        raise AssertionError(breach)
