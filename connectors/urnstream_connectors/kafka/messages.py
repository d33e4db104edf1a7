"""Turning a client's messages into Arrow columns, and those into a batch of records."""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import contiguous
from urnstream.base.errors import Code, Reason, UrnstreamError
from urnstream.contract import Batch, SourceRequest
from urnstream_connectors.formats.framing import FramedRecords, schema_id
from urnstream_connectors.formats.json_records import JsonRecords, field_names
from urnstream_connectors.formats.lines import LINE, line_records
from urnstream_connectors.kafka.driver import Consumer, Field
from urnstream_connectors.kafka.registry import Registry

KEY, TIMESTAMP, HEADERS = "kafka.key", "kafka.timestamp", "kafka.headers."
_PLACES = ("kafka.topic", "kafka.partition", "kafka.offset")
_OWN = (KEY, TIMESTAMP, *_PLACES)
_ALWAYS_KEPT: tuple[Field, ...] = ("value", "offset", "leader_epoch", "timestamp")
_KEPT_ON_REQUEST: tuple[Field, ...] = ("key", "topic", "partition")
_TYPES = {"value": pa.binary(), "key": pa.binary(), "topic": pa.string()}  # others are integers
_SAMPLE = 1000  # of values, and of header names, for a message that lists the columns
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


class MessageDecoder:
    def __init__(self, topics: Sequence[str], request: SourceRequest, registry: str | None) -> None:
        self._origin, self._columns = ",".join(topics), request.columns
        self._fields = [n for n in request.columns if n not in _OWN and not n.startswith(HEADERS)]
        self._lines = request.format == "lines"
        if self._lines and (others := [name for name in self._fields if name != LINE]):
            raise UrnstreamError(
                f"{self._origin} is read as lines, so it has no column {others[0]!r}. "
                f"Take it out of {LINE!r} with --derive."
            )
        self._json = JsonRecords(self._fields)
        self._registry = Registry(registry) if registry else None
        self._framed = (
            FramedRecords(self._fields, self._registry.schema) if self._registry else None
        )
        self._kept = [
            *_ALWAYS_KEPT,
            *(f for f in _KEPT_ON_REQUEST if f"kafka.{f}" in self._columns),
        ]
        self._headers = [name for name in self._columns if name.startswith(HEADERS)]
        self._headers_seen: set[str] = set()
        self.schema = pa.schema(
            {field: _TYPES.get(field, pa.int64()) for field in self._kept}
            | dict.fromkeys(self._headers, pa.binary())
        )

    def columns(self, consumer: Consumer, messages: list[Any]) -> pa.RecordBatch:
        """All that is needed of the messages, whose objects are large and slow to keep."""
        columns = list(map(partial(consumer.column, messages), self._kept))
        pairs = consumer.column(messages if self._headers else messages[:1], "headers")
        headers = [dict(found or ()) for found in pairs]
        if len(self._headers_seen) < _SAMPLE:
            self._headers_seen.update(*headers)
        for name in self._headers:
            header = name.removeprefix(HEADERS)
            columns.append([found.get(header) for found in headers])
        return pa.record_batch(list(map(pa.array, columns, self.schema.types)), schema=self.schema)

    def batch(self, messages: pa.Table, partition_name: Callable[[int], str]) -> Batch:
        """`partition_name` gives a row's `topic/partition`. May raise `RegistryAway`."""
        values, tombstones = contiguous(messages["value"]), []
        if values.null_count:
            tombstones, values = (
                pc.indices_nonzero(values.is_null()).to_pylist(),
                values.fill_null(b""),
            )
        records, unreadable = self._parse(values)
        unreadable |= dict.fromkeys(tombstones, "The message is a tombstone, with no value.")
        columns = {
            name: records[name] if name in self._fields else self._own(name, messages, unreadable)
            for name in self._columns
        }

        def locate(rows: Sequence[int]) -> list[tuple[str, str]]:
            offsets = messages["offset"].to_numpy()
            return [
                (f"{partition_name(row)}@{offsets[row]}", _as_text(values[row].as_py()))
                for row in rows
            ]

        def found() -> list[str]:
            headers = [HEADERS + name for name in sorted(self._headers_seen)]
            return [*self._field_names(values[:_SAMPLE]), *_OWN, *headers]

        return Batch(pa.table(columns), locate, unreadable, self._origin, found)

    def close(self) -> None:
        if self._registry:
            self._registry.close()

    def _parse(self, values: pa.Array) -> tuple[pa.Table, dict[int, str]]:
        if self._lines:
            return line_records(values)
        if self._framed:
            return self._framed.parse(values.to_pylist())
        records, unreadable = self._json.parse(values)
        for row in unreadable:
            if (number := schema_id(values[row].as_py())) is not None:
                unreadable[row] = (
                    f"The message seems to be written with schema {number} of a registry. "
                    "Give --set kafka.registry=URL."
                )
        return records, unreadable

    def _field_names(self, values: pa.Array) -> list[str]:
        if self._lines:
            return [LINE]
        if self._framed:
            values = pa.array(self._framed.whole(values.to_pylist())[0], pa.binary())
        return field_names(values)

    def _own(self, name: str, messages: pa.Table, unreadable: dict[int, str]) -> pa.Array:
        """A column that comes from the message itself, and not from its value."""
        if name in self._headers:
            noun = f"header {name.removeprefix(HEADERS)!r}"
            return _texts(contiguous(messages[name]), noun, "unreadable", unreadable)
        column = contiguous(messages[name.removeprefix("kafka.")])
        if name == TIMESTAMP:  # which is negative if a message has none
            times = pc.if_else(pc.less(column, 0), None, column)
            return times.cast(pa.timestamp("ms", "UTC"))
        if name != KEY:
            return column
        if self._framed:
            keys, failures = self._framed.whole(column.to_pylist())
            column = pa.array(keys, pa.binary())
            for row, reason in failures.items():
                unreadable[row] = Reason(f"The message's key cannot be read. {reason}", "key")
        return _texts(column, "key", "key", unreadable)


def _as_text(data: bytes) -> str:
    """Text from which the bytes can be had again.

    >>> _as_text(b"caf\\xc3\\xa9"), _as_text(b"\\xff\\x00")
    ('café', 'base64:/wA=')
    """
    if not (_CONTROL.search(data) or data.startswith(b"base64:")):
        with suppress(UnicodeDecodeError):
            return data.decode()
    return "base64:" + base64.b64encode(data).decode()


def _texts(column: pa.Array, noun: str, code: Code, unreadable: dict[int, str]) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.string())
    values = column.to_pylist()
    for row, value in enumerate(values):
        if value and value.decode(errors="ignore").encode() != value:
            reason = f"The message's {noun} is not UTF-8 text: {_as_text(value)}"
            unreadable[row], values[row] = Reason(reason, code), None
    return pa.array(values, pa.string())
