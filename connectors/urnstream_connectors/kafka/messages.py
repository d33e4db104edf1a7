"""Turning messages into a batch of records."""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from urnstream.base.errors import Reason
from urnstream.contract import Batch
from urnstream_connectors.formats.json_records import JsonRecords, field_names
from urnstream_connectors.kafka.driver import Field

KEY, TIMESTAMP = "kafka.key", "kafka.timestamp"

_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


class MessageDecoder:
    def __init__(self, topic: str, columns: Sequence[str]) -> None:
        self._topic, self._columns = topic, columns
        self._fields = [name for name in columns if name not in (KEY, TIMESTAMP)]
        self._json = JsonRecords(self._fields)

    def batch(self, column: Callable[[Field], list[Any]]) -> Batch:
        """`column` gives one field of every message."""
        values = column("value")
        tombstones = [row for row, v in enumerate(values) if v is None] if None in values else []
        for row in tombstones:
            values[row] = b""
        texts = pa.array(values, pa.binary())
        records, unreadable = self._json.parse(texts)
        unreadable |= dict.fromkeys(tombstones, "The message is a tombstone, with no value.")
        columns = {name: records[name] for name in self._fields}
        if KEY in self._columns:
            columns[KEY] = _text_keys(column("key"), unreadable)
        if TIMESTAMP in self._columns:
            times = [time if time >= 0 else None for time in column("timestamp")]
            columns[TIMESTAMP] = pa.array(times, pa.timestamp("ms", "UTC"))

        def locate(rows: Sequence[int]) -> list[tuple[str, str]]:
            partitions, offsets = column("partition"), column("offset")
            return [
                (f"{self._topic}/{partitions[row]}@{offsets[row]}", _as_text(values[row]))
                for row in rows
            ]

        return Batch(
            pa.table({name: columns[name] for name in self._columns}),
            locate,
            unreadable,
            origin=self._topic,
            found=lambda: [*field_names(texts), KEY, TIMESTAMP],
        )


def _as_text(data: bytes) -> str:
    """Text from which the bytes can be had again.

    >>> _as_text(b"caf\\xc3\\xa9"), _as_text(b"\\xff\\x00")
    ('café', 'base64:/wA=')
    """
    if not (_CONTROL.search(data) or data.startswith(b"base64:")):
        with suppress(UnicodeDecodeError):
            return data.decode()
    return "base64:" + base64.b64encode(data).decode()


def _text_keys(keys: list[bytes | None], unreadable: dict[int, str]) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return pa.array(keys, pa.binary()).cast(pa.string())
    for row, key in enumerate(keys):
        if key and key.decode(errors="ignore").encode() != key:
            unreadable[row] = Reason(f"The message's key is not UTF-8 text: {_as_text(key)}", "key")
            keys[row] = None
    return pa.array(keys, pa.string())
