"""The Kafka sink: a message for each row, keyed by the row's first column."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.contract import Position, Prepared, Sink, SinkRequest, Written
from urnstream_connectors.formats import binary
from urnstream_connectors.formats.framing import frame
from urnstream_connectors.formats.text_rows import jsonl
from urnstream_connectors.kafka.catch_up import written
from urnstream_connectors.kafka.history import Sources
from urnstream_connectors.kafka.options import Options, split_address
from urnstream_connectors.kafka.registry import Registry
from urnstream_connectors.kafka.topics import Topics
from urnstream_connectors.kafka.writer import Writer

_HEADER_BYTES = 200  # more than a batch of one message adds to its key and value
_LONGEST_ESCAPE_BYTES = 6  # of one character in JSON
_AVRO_CELLS = 200_000  # encoded at a time

Encode = Callable[[pa.Table], Iterator[pa.Array]]
"""Gives the values of the rows' messages, some at a time."""


def create(request: SinkRequest) -> Sink:
    return KafkaSink(request)


class KafkaSink:
    name = "kafka"

    def __init__(self, request: SinkRequest) -> None:
        servers, self._topic = split_address(request.target)
        if "," in self._topic:
            raise UrnstreamError("Rows go to one topic. Name only one in the output's address.")
        if request.format not in (None, "jsonl"):
            raise UrnstreamError(
                "Kafka messages are JSON. Leave out --output-format. "
                "For Avro, give --set kafka.output_format=avro."
            )
        self._request, self._leads = request, False
        self._writer: Writer = request.shared.setdefault(self.name, Writer(servers, request))
        if self._writer.cluster.servers != servers:
            raise UrnstreamError("Rows and rejects commit together, so give them the same brokers.")
        self._writer.message_bytes[self._topic] = 0

    usual_cut_seconds = 0.1  # a reader of committed rows waits this long for them

    @property
    def longest_cut_seconds(self) -> float:
        """A transaction lasts from one cut until the next has its checkpoint."""
        return self._writer.cluster.options.timeout_seconds / 3

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._leads = self._writer.output is None
        if self._leads:
            self._writer.open(self._topic, self._request, position)
        self._room = self._writer.message_bytes[self._topic] - _HEADER_BYTES
        self._encode: Encode = _json_messages
        options = self._writer.cluster.options
        if options.output_format == "avro" and not self._request.only_if_used:
            self._encode = _avro_encoder(self._topic, schema, options)

    def check_input(self, sources: Sources) -> None:
        self._writer.check_input(sources)

    def declare(self, settings: dict[str, Any]) -> None:
        self._writer.row_settings = settings

    def written(self, source: str, start: Position, saved: Position | None) -> Written | None:
        cluster, saved = self._writer.cluster, saved or {}
        commits = saved.get("topic", cluster.options.commits_topic)
        with cluster.connecting(), closing(cluster.admin()) as admin:
            return written(Topics(cluster, admin), commits, self._topic, source, start, saved)

    def write(self, rows: pa.Table) -> None:
        for values in self._encode(rows):
            part, rows = rows[: len(values)], rows[len(values) :]
            messages = part.column(0).cast(pa.large_binary()).to_pylist(), values.to_pylist()
            # A value holds its key, so only one of over half the room can be too large.
            if 2 * pc.max(pc.binary_length(values)).as_py() > self._room:
                messages = self._fitted(*messages, part)
            self._writer.send(self._topic, *messages)

    def prepare(self, *, last: bool = False) -> Prepared:
        return self._writer.cut() if self._leads else self._writer.last_cut

    def close(self) -> None:
        self._writer.close()

    def _fitted(
        self, keys: list[bytes], values: list[bytes], rows: pa.Table
    ) -> tuple[list[bytes], list[bytes]]:
        """The messages without those that are too large. A reject is split, and a row set aside."""
        fitted: list[tuple[bytes, bytes]] = []
        for row, (key, value) in enumerate(zip(keys, values, strict=True)):
            if len(key) + len(value) <= self._room:
                fitted.append((key, value))
            elif self._request.only_if_used:
                fitted += [(key, part) for part in _parts(json.loads(value), self._room - len(key))]
            else:
                [[text]] = _json_messages(rows[row : row + 1])
                self._request.set_aside(
                    f"{self._topic}: the row of {quoted(key.decode())}",
                    text.as_py().decode(),
                    f"The row takes {len(key) + len(value):,} bytes, and a message of "
                    f"{self._topic!r} has room for {self._room:,}. Raise its max.message.bytes.",
                )
        return [key for key, _ in fitted], [value for _, value in fitted]


def _json_messages(rows: pa.Table) -> Iterator[pa.Array]:
    """Unlike `bytes.split`, these steps leave the interpreter to the other threads."""
    for block in jsonl(rows):
        lines = block()
        ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1
        yield pc.binary_slice(binary.cut(lines, np.append(0, ends)), 0, -1)


def _avro_encoder(topic: str, schema: pa.Schema, options: Options) -> Encode:
    if not options.registry:
        raise UrnstreamError("Avro output needs a schema registry. Give --set kafka.registry=URL.")
    with closing(Registry(options.registry)) as registry:
        from urnstream_connectors.formats.avro_rows import AvroRows  # from the registry's extra

        avro = AvroRows(schema)
        head = frame(registry.register(f"{topic}-value", avro.schema, options.timeout_seconds))

    def encode(rows: pa.Table) -> Iterator[pa.Array]:
        for part in filter(len, rows.to_batches(max(1, _AVRO_CELLS // rows.num_columns))):
            yield pa.array([head + record for record in avro.encode(part)], pa.large_binary())

    return encode


def _parts(reject: dict[str, Any], room: int) -> list[bytes]:
    """Messages whose `text`s, joined in the order of `part`, are the reject's. So with `reason`."""

    def encoded(fields: dict[str, Any]) -> bytes:
        return json.dumps(reject | fields, ensure_ascii=False).encode()

    text, reason = reject["text"] or "", reject["reason"]
    empty = encoded({"text": "", "reason": "", "part": 1 << 40, "parts": 1 << 40})
    size = max(1, (room - len(empty)) // (2 * _LONGEST_ESCAPE_BYTES))
    starts = range(0, max(len(text), len(reason)), size)
    return [
        encoded(
            {"text": text[start : start + size], "reason": reason[start : start + size]}
            | {"part": number, "parts": len(starts)}
        )
        for number, start in enumerate(starts, 1)
    ]
