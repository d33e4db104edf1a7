"""Messages in Confluent's framing: a zero byte, a schema's id in four bytes, and then the record.

Every column is text, as in JSON, so that its type is the same under each version of a schema.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np
import pyarrow as pa

from urnstream.base.errors import printable
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.json_records import JsonRecords

FRAME_BYTES = 5
_UNKNOWN_SECONDS = 1.0  # an id that is unknown now may be given out later
_encode = msgspec.json.encode

Parsed = tuple[pa.Table, dict[int, str]]
"""A row for each message, and the reason for each row left unreadable."""


class Schema(NamedTuple):
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: Mapping[str, str]
    """The schemas that it needs, by name, each after those that it needs itself."""


class Reader(Protocol):
    """Reads the messages of one schema, each with its frame."""

    def record(self, message: bytes, *, whole: bool) -> Any:
        """What JSON would hold, perhaps without the fields that are not wanted. Or ValueError."""

    def columns(self, messages: list[bytes]) -> Parsed | None:
        """The same as going through `record`, where there is a quicker way."""


def frame(number: int) -> bytes:
    return number.to_bytes(FRAME_BYTES, "big")


def schema_id(message: bytes) -> int | None:
    """
    >>> schema_id(frame(7) + b"record"), schema_id(b'{"a": 1}')
    (7, None)
    """
    framed = len(message) >= FRAME_BYTES and message[0] == 0
    return int.from_bytes(message[1:FRAME_BYTES], "big", signed=True) if framed else None


def plain_float(value: float, *, single: bool = False) -> float | int:
    """With no digit that its writer did not mean: 2.1 and not 2.0999999, 3 and not 3.0."""
    if value.is_integer() and abs(value) < 2**63:
        return int(value)
    return float(str(np.float32(value))) if single else value


def broken(number: int | None, cause: object) -> str:
    """The reason for setting aside a message of this schema."""
    said = printable(str(cause) or type(cause).__name__)[:200].rstrip(".")
    return f"The message does not fit its schema, {number}: {said}."


class FramedRecords:
    """Reads the given columns. A message with no frame is read as JSON."""

    def __init__(self, columns: Sequence[str], find: Callable[[int], Schema | None]) -> None:
        self._columns, self._find = columns, find
        self._json = JsonRecords(columns)
        self._readers: dict[int, Reader] = {}
        self._unknown: set[int] = set()
        self._unknown_since = 0.0

    def parse(self, messages: list[bytes]) -> Parsed:
        groups = _by_schema(messages)
        readers = [self._reader(number) for number in groups]
        if len(groups) <= 1:
            return self._parse(readers[0] if groups else _Json(0), messages)
        tables, unreadable = [], dict[int, str]()
        for reader, rows in zip(readers, groups.values(), strict=True):
            table, reasons = self._parse(reader, [messages[row] for row in rows])
            tables.append(table)
            unreadable |= {rows[row]: reason for row, reason in reasons.items()}
        order = binary.to_indices(np.concatenate([*groups.values()]).argsort())
        return pa.concat_tables(tables).take(order) if self._columns else tables[0], unreadable

    def whole(self, messages: Sequence[bytes | None]) -> tuple[list[bytes | None], dict[int, str]]:
        """Each framed message as JSON, or as bare text if it holds only text. Others are kept."""
        texts: dict[bytes | None, bytes | None] = {}
        reasons: dict[bytes | None, str] = {}
        for message in filter(None, set(messages)):
            if (number := schema_id(message)) is not None:
                reader = self._reader(number)
                try:
                    record = reader.record(message, whole=True)
                    if isinstance(record, msgspec.Raw) and bytes(record).startswith(b'"'):
                        record = msgspec.json.decode(record)
                    texts[message] = record.encode() if type(record) is str else _encode(record)
                except (msgspec.DecodeError, ValueError, RecursionError) as error:
                    texts[message], reasons[message] = None, _reason(message, error)
        failures = {
            row: reasons[message] for row, message in enumerate(messages) if message in reasons
        }
        return [texts.get(message, message) for message in messages], failures

    def _parse(self, reader: Reader, messages: list[bytes]) -> Parsed:
        if parsed := reader.columns(messages):
            return parsed
        texts, reasons = [], {}
        for row, message in enumerate(messages):
            try:
                texts.append(_encode(reader.record(message, whole=False)))
            except (ValueError, RecursionError) as error:
                texts.append(b"{}")
                reasons[row] = _reason(message, error)
        table, unreadable = self._json.parse(pa.array(texts, pa.binary()))
        return table, unreadable | reasons

    def _reader(self, number: int | None) -> Reader:
        if number is None:
            return _Json(0)
        if time.monotonic() - self._unknown_since > _UNKNOWN_SECONDS:
            self._unknown, self._unknown_since = set(), time.monotonic()
        if number not in self._readers:
            if number < 0 or number in self._unknown or not (schema := self._find(number)):
                self._unknown.add(number)
                return _Unusable(f"The registry has no schema {number}, which the message names.")
            try:
                self._readers[number] = _reader_of(schema, self._columns)
            except ValueError as error:
                said = printable(str(error))[:300]
                self._readers[number] = _Unusable(f"Schema {number} cannot be used: {said}")
        return self._readers[number]


def _reader_of(schema: Schema, columns: Sequence[str]) -> Reader:
    """The libraries are in an extra, and slow to import."""
    if schema.kind == "AVRO":
        from urnstream_connectors.formats.avro_reader import AvroReader

        return AvroReader(schema, columns)
    if schema.kind == "PROTOBUF":
        from urnstream_connectors.formats.protobuf_reader import ProtobufReader

        return ProtobufReader(schema, columns)
    if schema.kind == "JSON":
        return _Json(FRAME_BYTES)
    raise ValueError(f"it is {schema.kind}, and not Avro, Protobuf or JSON Schema.")


def _by_schema(messages: list[bytes]) -> Mapping[int | None, Sequence[int]]:
    heads = list(map(itemgetter(slice(FRAME_BYTES)), messages))
    numbers = {head: schema_id(head) for head in set(heads)}
    if len(distinct := set(numbers.values())) <= 1:
        return dict.fromkeys(distinct, range(len(messages)))
    groups = defaultdict(list)
    for row, head in enumerate(heads):
        groups[numbers[head]].append(row)
    return groups


def _reason(message: bytes, error: Exception) -> str:
    return str(error) if isinstance(error, _NoSchema) else broken(schema_id(message), error)


class _Json:
    def __init__(self, skipped_bytes: int) -> None:
        self._skipped = skipped_bytes

    def record(self, message: bytes, *, whole: bool) -> Any:
        return msgspec.Raw(message[self._skipped :])

    def columns(self, messages: list[bytes]) -> None:
        return None


class _NoSchema(ValueError):
    """The fault is the schema's, and not the message's."""


class _Unusable:
    """Stands for a schema that cannot be had, and gives its reason for each message."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def record(self, message: bytes, *, whole: bool) -> Any:
        raise _NoSchema(self._reason)

    def columns(self, messages: list[bytes]) -> None:
        return None
