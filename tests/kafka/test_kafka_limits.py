"""A broker's limits on size, time and access stop no job."""

import base64
import csv
import random
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from confluent_kafka.admin import AclOperation, ResourceType
from kafka.producer.transaction_manager import TransactionManager

from kafka_support import EVENT, Fault, Topic, both_clients, by_key, each_client_live, unbroken_rows
from support import Live, csv_text, json_lines, read_json_lines, stream, wait_until
from urnstream import UrnstreamError, replay
from urnstream.checkpoints import format as checkpoint
from urnstream_connectors.kafka import spool, transactions
from urnstream_connectors.kafka.driver import Cluster
from urnstream_connectors.kafka.options import Options
from urnstream_connectors.kafka.producer import LastingProducer

LOG = Path("log.csv")
SMALL = {"max.message.bytes": "100000"}
BINARY = random.Random(0).randbytes(200_000)


def recovered(text):
    return base64.b64decode(text[7:]) if text.startswith("base64:") else text.encode()


@pytest.mark.parametrize("config", [{}, SMALL], ids=["default", "small"])
@both_clients
def test_a_large_binary_message_is_set_aside_whole(address, job, config):
    source, rejects = Topic(address, partitions=1), Topic(address, config=config)
    source.send([EVENT, BINARY, EVENT])
    summary = replay(source.url, rejects=rejects.url, **job)
    assert (summary.accepted, summary.rejected) == (2, 1)
    parts = rejects.rows()
    assert [part.get("part", 1) for part in parts] == [*range(1, parts[0].get("parts", 1) + 1)]
    assert recovered("".join(part["text"] for part in parts)) == BINARY


def test_a_rejects_file_of_any_format_keeps_the_bytes(address):
    source, values = Topic(address, partitions=1), [b"\xff\xfe", b"\x00\x1b", b"base64:", b"a\r\nb"]
    source.send([EVENT, *values])
    for name in ("r.csv", "r.jsonl", "r.parquet"):
        replay(source.url, outcome="outcome", rejects=name)
    with Path("r.csv").open(newline="") as file:
        tables = [[*csv.DictReader(file)], read_json_lines("r.jsonl")]
    for rejects in (*tables, pq.read_table("r.parquet").to_pylist()):
        assert [recovered(reject["text"]) for reject in rejects] == values


@pytest.mark.parametrize("readable", [True, False])
@both_clients
def test_a_topic_with_small_messages_or_a_hidden_limit(own_broker, job, readable):
    sink = Topic(own_broker.address, 1, config=SMALL if readable else {})
    events = stream(5000, keys=7)
    if not readable:
        sink.deny(AclOperation.DESCRIBE_CONFIGS)
    LOG.write_text(csv_text(events))
    replay(LOG, output=sink.url, **job)
    assert by_key(sink.rows()) == unbroken_rows(events)


def test_a_row_too_large_for_its_topic_is_set_aside(address, job, caplog):
    sink, notes = Topic(address, config=SMALL), ["a", "b" * 99_000, "c" * 150_000, "d"]
    LOG.write_text("key,outcome,note\n" + "".join(f"k,H,{note}\n" for note in notes))
    assert replay(LOG, output=sink.url, keep="note", **job).accepted == 4
    assert [row["seq"] for row in sink.rows()] == [1, 2, 4]
    [reject] = read_json_lines("state/rejects.jsonl")
    assert [(row["seq"], row["note"]) for row in json_lines(reject["text"])] == [(3, notes[2])]
    assert "max.message.bytes" in caplog.text


@both_clients
def test_a_group_that_the_acls_forbid_stops_nothing(own_broker, job, caplog, watchful):
    topic = Topic(own_broker.address)
    topic.deny(AclOperation.ALL, ResourceType.GROUP)
    job["kafka"]["group"] = topic.name
    with Live(topic.url, checkpoint_every="20ms", **job) as live:
        topic.send([EVENT])
        wait_until(lambda: "Only lag tools" in caplog.text or live.result.done())
        topic.send([EVENT])
        live.wait_for(2)
    assert caplog.text.count("Only lag tools") == 1


def test_a_feed_outlasts_its_transactional_ids(forgetful_broker, job):
    source, events = Topic(forgetful_broker.address), stream(90)
    with each_client_live(source, job | {"checkpoint_every": "20ms"}) as runs:
        for stop in (30, 60, 90):
            source.send(events[stop - 30 : stop])
            for live, sink in runs:
                live.wait_for(stop)
                wait_until(lambda stop=stop, sink=sink: len(sink.rows()) == stop)
            time.sleep(3.5 if stop == 30 else 0)
    assert [by_key(sink.rows()) for _, sink in runs] == [unbroken_rows(events)] * 2


def test_commits_come_before_a_transaction_times_out(address, job):
    source, sink = Topic(address), Topic(address)
    job["kafka"]["timeout_seconds"] = 5
    source.send([EVENT])
    with Live(source.url, output=sink.url, checkpoint_every="1h", **job):
        wait_until(sink.rows, 30)


@pytest.mark.parametrize("moment", ["never", "checkpoint", "sending"])
def test_a_sort_is_sent_in_short_transactions(address, job, moment, monkeypatch):
    sink, events = Topic(address, partitions=1), stream(400, keys=7)
    LOG.write_text(csv_text(events))
    job |= {"time": "time", "sort": True, "output": sink.url}
    monkeypatch.setattr(spool, "_PIECE_MESSAGES", 100)
    monkeypatch.setattr(transactions, "_SPOOLED_TRANSACTION_SECONDS", 0)
    send, sent = LastingProducer.send, []

    def fail(*_):
        raise Fault

    def failing_send(self, topic, keys, values):
        send(self, topic, keys, values)
        sent.extend(values if topic == sink.name else ())
        if len(sent) > 200:
            self.flush()
            fail()

    if moment != "never":
        with monkeypatch.context() as patch:
            patch.setattr(LastingProducer, "send", failing_send)
            if moment == "checkpoint":
                patch.setattr(checkpoint, "write", fail)
            with pytest.raises(Fault):
                replay(LOG, **job)
        assert len(sink.rows()) == (200 if moment == "sending" else 0)
    replay(LOG, **job)
    replay(LOG, **job | {"state": None, "output": "whole.jsonl"})
    assert sink.rows() == read_json_lines("whole.jsonl")
    # Each transaction's marker takes an offset.
    assert sink.messages()[-1].offset() >= 400 + 2
    assert not [*Path("state").glob(".kafka-spool-*")]


def test_kafka_python_without_the_hook_for_fencing_is_refused(address, monkeypatch):
    monkeypatch.delattr(TransactionManager, "_supports_epoch_bump")
    LOG.write_text("outcome\nH\nD\n")
    with pytest.raises(UrnstreamError, match="version of kafka-python"):
        replay(LOG, outcome="outcome", output=Topic(address).url, kafka={"client": "kafka-python"})


@both_clients
def test_one_refused_message_fails_its_whole_transaction(address, client):
    topic, cluster = Topic(address, config=SMALL), Cluster(address, Options(client=client))
    # As if the topic's limit was lowered after the producer read it.
    with closing(cluster.producer(topic.name, [1_000_000])) as producer:

        def transact():
            producer.begin()
            producer.send(topic.name, [b"a", b"b"], [BINARY, b"small"])
            producer.flush()
            producer.commit()

        with pytest.raises(UrnstreamError, match=r"(?i)too ?large"), cluster.writing():
            transact()
    assert topic.messages() == []
