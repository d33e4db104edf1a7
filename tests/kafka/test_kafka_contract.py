from pathlib import Path

import pyarrow as pa

from kafka_support import Topic, both_clients
from urnstream.conformance import check_sink, check_source
from urnstream.contract import SinkRequest
from urnstream_connectors.kafka import sink, source


@both_clients
def test_the_source_conforms(address, client):
    topic = Topic(address)

    def append(rows):
        topic.send(pa.Table.from_pylist(rows))

    check_source(source.create, topic.url, append, options={"client": client})


@both_clients
def test_the_sink_conforms(address, client):
    topic = Topic(address)
    request = SinkRequest(topic.url, state=Path("state"), options={"client": client})
    check_sink(sink.create, request, topic.rows)
