"""The Kafka sink: a JSON message for each row, keyed by the row's first column."""

import json
from itertools import islice
from typing import Any

import pyarrow as pa

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.contract import Position, Prepared, Sink, SinkRequest
from urnstream_connectors.formats.text_rows import jsonl
from urnstream_connectors.kafka.history import Sources
from urnstream_connectors.kafka.options import split_address
from urnstream_connectors.kafka.writer import Writer

_HEADER_BYTES = 200  # more than a batch of one message adds to its key and value
_LONGEST_ESCAPE_BYTES = 6  # of one character in JSON


def create(request: SinkRequest) -> Sink:
    return KafkaSink(request)


class KafkaSink:
    name = "kafka"

    def __init__(self, request: SinkRequest) -> None:
        servers, self._topic = split_address(request.target)
        if request.format not in (None, "jsonl"):
            raise UrnstreamError("Kafka messages are JSON. Leave out --output-format.")
        self._request, self._leads = request, False
        self._writer: Writer = request.shared.setdefault(self.name, Writer(servers, request))
        if self._writer.cluster.servers != servers:
            raise UrnstreamError("Rows and rejects commit together, so give them the same brokers.")
        self._writer.message_bytes[self._topic] = 0

    @property
    def longest_cut_seconds(self) -> float:
        """A transaction lasts from one cut until the next has its checkpoint."""
        return self._writer.cluster.options.timeout_seconds / 3

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._leads = self._writer.output is None
        if self._leads:
            self._writer.open(self._topic, self._request, position)
        self._room = self._writer.message_bytes[self._topic] - _HEADER_BYTES

    def check_input(self, sources: Sources) -> None:
        self._writer.check_input(sources)

    def write(self, rows: pa.Table) -> None:
        all_keys = iter(rows.column(0).cast(pa.large_binary()).to_pylist())
        for block in jsonl(rows):
            values = bytes(block()).split(b"\n")[:-1]
            keys = list(islice(all_keys, len(values)))
            # A value holds its key, so only one of over half the room can be too large.
            if 2 * max(map(len, values), default=0) > self._room:
                keys, values = self._fitted(keys, values)
            self._writer.send(self._topic, keys, values)

    def prepare(self, *, last: bool = False) -> Prepared:
        return self._writer.cut() if self._leads else self._writer.last_cut

    def close(self) -> None:
        self._writer.close()

    def _fitted(self, keys: list[bytes], values: list[bytes]) -> tuple[list[bytes], list[bytes]]:
        """The messages without those that are too large. A reject is split, and a row set aside."""
        fitted: list[tuple[bytes, bytes]] = []
        for key, value in zip(keys, values, strict=True):
            if len(key) + len(value) <= self._room:
                fitted.append((key, value))
            elif self._request.only_if_used:
                fitted += [(key, part) for part in _parts(json.loads(value), self._room - len(key))]
            else:
                self._request.set_aside(
                    f"{self._topic}: the row of {quoted(key.decode())}",
                    value.decode(),
                    f"The row takes {len(key) + len(value):,} bytes, and a message of "
                    f"{self._topic!r} has room for {self._room:,}. Raise its max.message.bytes.",
                )
        return [key for key, _ in fitted], [value for _, value in fitted]


def _parts(reject: dict[str, Any], room: int) -> list[bytes]:
    """Messages whose `text`s, joined in the order of `part`, are the reject's. So with `reason`."""

    def encoded(fields: dict[str, Any]) -> bytes:
        return json.dumps(reject | fields, ensure_ascii=False).encode()

    text, reason = reject["text"] or "", reject["reason"]
    frame = encoded({"text": "", "reason": "", "part": 1 << 40, "parts": 1 << 40})
    size = max(1, (room - len(frame)) // (2 * _LONGEST_ESCAPE_BYTES))
    starts = range(0, max(len(text), len(reason)), size)
    return [
        encoded(
            {"text": text[start : start + size], "reason": reason[start : start + size]}
            | {"part": number, "parts": len(starts)}
        )
        for number, start in enumerate(starts, 1)
    ]
