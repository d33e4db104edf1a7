"""Turning messages into a batch of records."""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from urnstream.base.errors import Code, Reason, UrnstreamError
from urnstream.contract import Batch, SourceRequest
from urnstream_connectors.formats.framing import FramedRecords, schema_id
from urnstream_connectors.formats.json_records import JsonRecords, field_names
from urnstream_connectors.formats.lines import LINE, line_records
from urnstream_connectors.kafka.driver import Field
from urnstream_connectors.kafka.registry import Registry

Column = Callable[[Field], list[Any]]
"""Gives one field of every message."""

KEY, TIMESTAMP, HEADERS = "kafka.key", "kafka.timestamp", "kafka.headers."
_PLACES: dict[str, tuple[Field, pa.DataType]] = {
    "kafka.topic": ("topic", pa.string()),
    "kafka.partition": ("partition", pa.int64()),
    "kafka.offset": ("offset", pa.int64()),
}
_OWN = (KEY, TIMESTAMP, *_PLACES)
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

    def batch(self, column: Column) -> Batch:
        """May raise `RegistryAway`."""
        values = column("value")
        tombstones = [row for row, v in enumerate(values) if v is None] if None in values else []
        for row in tombstones:
            values[row] = b""
        records, unreadable = self._parse(values)
        unreadable |= dict.fromkeys(tombstones, "The message is a tombstone, with no value.")
        columns = {
            name: records[name] if name in self._fields else self._own(name, column, unreadable)
            for name in self._columns
        }

        def locate(rows: Sequence[int]) -> list[tuple[str, str]]:
            topics, partitions, offsets = column("topic"), column("partition"), column("offset")
            return [
                (f"{topics[row]}/{partitions[row]}@{offsets[row]}", _as_text(values[row]))
                for row in rows
            ]

        def found() -> list[str]:
            headers = {HEADERS + name for pairs in column("headers") for name, _ in pairs or ()}
            return [*self._field_names(values[:1000]), *_OWN, *sorted(headers)]

        return Batch(pa.table(columns), locate, unreadable, self._origin, found)

    def close(self) -> None:
        if self._registry:
            self._registry.close()

    def _parse(self, values: list[bytes]) -> tuple[pa.Table, dict[int, str]]:
        if self._lines:
            return line_records(pa.array(values, pa.binary()))
        if self._framed:
            return self._framed.parse(values)
        records, unreadable = self._json.parse(pa.array(values, pa.binary()))
        for row in unreadable:
            if (number := schema_id(values[row])) is not None:
                unreadable[row] = (
                    f"The message seems to be written with schema {number} of a registry. "
                    "Give --set kafka.registry=URL."
                )
        return records, unreadable

    def _field_names(self, values: list[bytes]) -> list[str]:
        if self._lines:
            return [LINE]
        texts = self._framed.whole(values)[0] if self._framed else values
        return field_names(pa.array(texts, pa.binary()))

    def _own(self, name: str, column: Column, unreadable: dict[int, str]) -> pa.Array:
        """A column that comes from the message itself, and not from its value."""
        if name in _PLACES:
            return pa.array(column(_PLACES[name][0]), _PLACES[name][1])
        if name == TIMESTAMP:
            times = [time if time >= 0 else None for time in column("timestamp")]
            return pa.array(times, pa.timestamp("ms", "UTC"))
        if name == KEY:
            keys = column("key")
            if self._framed:
                keys, failures = self._framed.whole(keys)
                for row, reason in failures.items():
                    unreadable[row] = Reason(f"The message's key cannot be read. {reason}", "key")
            return _texts(keys, "key", "key", unreadable)
        header = name.removeprefix(HEADERS)
        found = [dict(pairs).get(header) if pairs else None for pairs in column("headers")]
        return _texts(found, f"header {header!r}", "unreadable", unreadable)


def _as_text(data: bytes) -> str:
    """Text from which the bytes can be had again.

    >>> _as_text(b"caf\\xc3\\xa9"), _as_text(b"\\xff\\x00")
    ('café', 'base64:/wA=')
    """
    if not (_CONTROL.search(data) or data.startswith(b"base64:")):
        with suppress(UnicodeDecodeError):
            return data.decode()
    return "base64:" + base64.b64encode(data).decode()


def _texts(
    values: list[bytes | None], noun: str, code: Code, unreadable: dict[int, str]
) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return pa.array(values, pa.binary()).cast(pa.string())
    for row, value in enumerate(values):
        if value and value.decode(errors="ignore").encode() != value:
            reason = f"The message's {noun} is not UTF-8 text: {_as_text(value)}"
            unreadable[row], values[row] = Reason(reason, code), None
    return pa.array(values, pa.string())
