"""The Kafka sink: a JSON message for each row, keyed by the row's first column."""

from itertools import islice

import pyarrow as pa

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Prepared, Sink, SinkRequest
from urnstream_connectors.formats.text_rows import jsonl
from urnstream_connectors.kafka.driver import Cluster
from urnstream_connectors.kafka.options import read_options, split_address
from urnstream_connectors.kafka.transactions import Transactions


def create(request: SinkRequest) -> Sink:
    return KafkaSink(request)


class KafkaSink:
    """A run's rows and rejects share their transactions, so that they commit as one."""

    name = "kafka"

    def __init__(self, request: SinkRequest) -> None:
        servers, self._topic = split_address(request.target)
        if request.format not in (None, "jsonl"):
            raise UrnstreamError("Kafka messages are JSON. Leave out --output-format.")
        cluster = Cluster(servers, read_options(request.options))
        self._transactions: Transactions = request.shared.setdefault(
            self.name, Transactions(cluster, resumable=request.state is not None)
        )
        if self._transactions.cluster.servers != servers:
            raise UrnstreamError("Rows and rejects commit together, so give them the same brokers.")

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        self._transactions.open(self._topic, position)

    def write(self, rows: pa.Table) -> None:
        keys = iter(rows.column(0).cast(pa.large_binary()).to_pylist())
        for block in jsonl(rows):
            values = bytes(block()).split(b"\n")[:-1]
            self._transactions.send(self._topic, list(islice(keys, len(values))), values)

    def prepare(self, *, last: bool = False) -> Prepared:
        return self._transactions.cut()

    def close(self) -> None:
        self._transactions.close()
