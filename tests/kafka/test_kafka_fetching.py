"""Reading a topic that is far ahead, has no leader yet, or is replaced meanwhile."""

from contextlib import closing, suppress

from confluent_kafka import Consumer, KafkaError, KafkaException

from kafka_support import Topic, both_clients
from support import wait_until
from urnstream import UrnstreamError
from urnstream.contract import SourceRequest
from urnstream_connectors.kafka import source, watcher
from urnstream_connectors.kafka.driver import OutOfRange


def batches(topic):
    with closing(source.create(SourceRequest([topic.url], ["n"]))) as reader:
        reader.open(None)
        return [batch.records["n"].to_pylist() for batch in iter(lambda: reader.read(10**6), None)]


def test_a_backlog_comes_in_large_batches(address, monkeypatch):
    monkeypatch.setattr(source, "_WAIT_SECONDS", 30)  # however slow the machine
    topic = Topic(address)
    producer = topic.producer()
    for n in range(60_000):
        producer.produce(topic.name, f'{{"n": {n}}}', partition=n % 3, timestamp=1 + n)
    assert producer.flush(60) == 0
    found = batches(topic)
    assert [n for batch in found for n in batch] == [*map(str, range(60_000))]
    assert len(found[0]) >= 10_000
    assert len(found[1]) >= 10_000


def test_a_partition_without_a_leader_is_waited_for(address, monkeypatch):
    refusals = [KafkaException(KafkaError(KafkaError.NOT_LEADER_FOR_PARTITION))] * 2

    class Early(Consumer):
        def get_watermark_offsets(self, *arguments):
            if refusals:
                raise refusals.pop()
            return super().get_watermark_offsets(*arguments)

    topic = Topic(address, 1)
    topic.send(['{"n": 1}'])
    monkeypatch.setattr("confluent_kafka.Consumer", Early)
    assert [n for batch in batches(topic) for n in batch] == ["1"]
    assert not refusals


@both_clients
def test_no_message_of_a_recreated_topic_is_read_before_the_watcher_looks(
    address, client, monkeypatch
):
    monkeypatch.setattr(watcher, "_WATCH_SECONDS", 3600)
    topic, found = Topic(address, 1), []
    topic.send(['{"n": "old"}'])
    request = SourceRequest([topic.url], ["n"], follow=True, options={"client": client})
    with closing(source.create(request)) as reader:

        def read():
            found.extend(reader.read(9).records["n"].to_pylist())
            return found

        reader.open(None)
        wait_until(read)
        topic.delete()
        topic.create(1)
        topic.send(['{"n": "new"}'] * 5)
        with suppress(UrnstreamError):  # which says that it was recreated
            for _ in range(20):
                read()
    assert found == ["old"]


def test_a_cut_that_only_the_clients_positions_report_is_acted_on(address, monkeypatch):
    """kafka-python tells whichever call comes next, and a slow broker's answer misses each poll."""

    def positions():
        raise OutOfRange

    request = SourceRequest([Topic(address).url], ["n"], True, options={"client": "kafka-python"})
    with closing(source.create(request)) as reader:
        reader.open(None)
        [topic] = reader._readers
        monkeypatch.setattr(stuck := topic.consumer, "positions", positions)
        reader.read(10)
        assert topic.consumer is not stuck
