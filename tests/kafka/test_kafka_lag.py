from contextlib import closing
from functools import partial

import pytest

from kafka_support import Topic, both_clients
from support import stream, wait_until
from urnstream.contract import SourceRequest
from urnstream_connectors.kafka.source import create


@both_clients
def test_lag_is_what_the_topic_holds_unread(address, client):
    topic = Topic(address)
    topic.send(stream(50))
    request = SourceRequest([topic.url], ["key"], follow=True, options={"client": client})
    with closing(create(request)) as source:
        source.open(None)
        wait_until(lambda: source.lag() == (50, "messages"))
        wait_until(lambda: len(source.read(1).records))
        wait_until(lambda: source.lag() == (49, "messages"))


@pytest.mark.parametrize("moment", ["replay", "backlog", "burst"])
@both_clients
def test_a_partition_is_behind_until_its_last_record_is_read(address, client, moment):
    topic, unread = Topic(address, partitions=4), {0: 30, 1: 5, 3: 12}
    producer = topic.transactional_producer()

    def fill():
        producer.begin_transaction()
        for partition, count in unread.items():
            topic.send([f'{{"key": "{partition}"}}'] * count, producer, partition=partition)
        producer.commit_transaction()
        assert len(topic.messages()) == 47

    request = SourceRequest([topic.url], ["key"], moment != "replay", options={"client": client})
    with closing(create(request)) as source:
        steps = [partial(source.open, None), fill]
        for step in steps if moment == "burst" else steps[::-1]:
            step()
        while any(unread.values()):
            batch = source.read(4)
            assert batch.partitions.tolist() == [*map(int, batch.records["key"].to_pylist())]
            for partition in batch.partitions:
                unread[partition] -= 1
            if len(batch.records) == 4 or moment != "burst":
                assert {p for p in unread if unread[p]} <= set(batch.behind) <= set(unread)
        wait_until(lambda: not (batch := source.read(4)) or not batch.behind)
