import shutil
import signal
import time
from pathlib import Path

import pytest

from kafka_support import Fault, Topic, both_clients, by_key, each_client_live, unbroken_rows
from support import Live, append, csv_text, stream, wait_until
from urnstream import UrnstreamError, replay
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.merging import merge_saved
from urnstream_connectors.kafka.transactions import Transactions

LOG = Path("log.csv")
EVENTS = stream(600, keys=7)


@pytest.fixture
def job(job):
    return job | {"checkpoint_every": "20ms"}


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
@both_clients
def test_rows_are_partitioned_as_java_would(address, job, delivery):
    sink = Topic(address, create=False)
    job["kafka"]["delivery"] = delivery
    LOG.write_text("key,outcome\n21,H\nfoobar,D\nabc,A\n")
    replay(LOG, output=sink.url, **job)
    murmur2 = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107}
    expected = {key: (code & 0x7FFFFFFF) % len(sink.partitions()) for key, code in murmur2.items()}
    assert {message.key(): message.partition() for message in sink.messages()} == expected


@pytest.mark.parametrize(
    ("client", "moment"),
    [
        *(
            ("confluent-kafka", moment)
            for moment in ("checkpoint", "before commit", "after commit")
        ),
        ("kafka-python", "before commit"),
    ],
)
def test_a_failure_at_each_step_of_the_commit(address, job, moment, monkeypatch):
    sink, rejects = Topic(address), Topic(address)
    job |= {"output": sink.url, "rejects": rejects.url, "checkpoint_every": "1h"}
    LOG.write_text(csv_text(EVENTS[:100]))
    replay(LOG, **job)
    LOG.write_text(csv_text(EVENTS) + "k0,?,0,1\n")
    commit, write = Transactions._commit, checkpoint.write

    def failing_commit(self, producer, position):
        if position["number"] < 2 or moment == "after commit":
            commit(self, producer, position)
        if position["number"] == 2:
            raise Fault

    def failing_write(path, header, *rest):
        if moment == "checkpoint" and header.sinks["kafka"]["number"] == 2:
            raise Fault
        write(path, header, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Transactions, "_commit", failing_commit)
        patch.setattr(checkpoint, "write", failing_write)
        with pytest.raises(Fault):
            replay(LOG, **job)
    assert len(sink.rows("read_uncommitted")) == 600
    assert replay(LOG, **job).accepted == (0 if moment == "after commit" else 500)
    assert by_key(sink.rows()) == unbroken_rows(EVENTS)
    assert [reject["text"] for reject in rejects.rows()] == ["k0,?,0,1"]


def test_a_damaged_checkpoint_whose_rows_were_committed_is_refused(address, job):
    sink, job["checkpoint_every"] = Topic(address), "1h"
    LOG.write_text(csv_text(EVENTS))
    replay(LOG, output=sink.url, **job)
    checkpoint.newest(Path("state")).write_bytes(b"PAR1")
    with pytest.raises(UrnstreamError, match="write them twice"):
        replay(LOG, output=sink.url, **job)
    assert by_key(sink.rows()) == unbroken_rows(EVENTS)


def test_a_restart_is_refused_if_the_record_of_commits_is_gone(address, job):
    sink, commits = Topic(address), Topic(address, partitions=1)
    job["kafka"]["commits_topic"] = commits.name
    LOG.write_text(csv_text(EVENTS[:100]))
    replay(LOG, output=sink.url, **job)
    commits.expire(commits.messages()[-1].offset() + 1)
    LOG.write_text(csv_text(EVENTS))
    with pytest.raises(UrnstreamError, match="no longer says"):
        replay(LOG, output=sink.url, **job)
    merge_saved([Path("state")], Path("copy"))
    replay(LOG, output=sink.url, **job | {"state": "copy"})
    assert by_key(sink.rows()) == unbroken_rows(EVENTS)


@both_clients
def test_a_restart_does_not_wait_for_a_killed_transaction_to_time_out(address, job):
    sink = Topic(address)
    LOG.write_text(csv_text(EVENTS[:100]))
    replay(LOG, output=sink.url, **job)
    position = checkpoint.read_header(checkpoint.newest(Path("state"))).sinks["kafka"]
    # A restart that waited for this would outlast the test's own limit.
    ids = {"transactional.id": f"{position['id']}-a", "transaction.timeout.ms": 900_000}
    killed = sink.producer(**ids)
    killed.init_transactions()
    killed.begin_transaction()
    killed.produce(position["topic"], str(position["number"] + 1), position["id"])
    assert killed.flush(30) == 0
    LOG.write_text(csv_text(EVENTS))
    assert replay(LOG, output=sink.url, **job).accepted == 500


@both_clients
def test_a_zombie_is_fenced(address, job):
    source, sink = Topic(address), Topic(address)
    job |= {"output": sink.url, "checkpoint_every": "1h"}
    source.send(EVENTS[:100])
    zombie = Live(source.url, **job)
    zombie.wait_for(100)
    with pytest.raises(UrnstreamError, match="Another process is using"):
        replay(source.url, **job)
    shutil.copytree("state", "taken-over")
    with Live(source.url, **job | {"state": "taken-over"}) as heir:
        heir.wait_for(100)
        source.send(EVENTS[100:])
        heir.wait_for(600)
        with pytest.raises(UrnstreamError, match="fenced"), zombie:
            pass
    assert by_key(sink.rows()) == unbroken_rows(EVENTS)


def test_the_broker_stops_and_starts_again(own_broker, job):
    source = Topic(own_broker.address)
    source.send(EVENTS[:300])
    with each_client_live(source, job) as runs:
        for live, _ in runs:
            live.wait_for(300)
        own_broker.stop(signal.SIGTERM)
        own_broker.start()
        source.send(EVENTS[300:])
        for live, _ in runs:
            live.wait_for(600)
    assert [by_key(sink.rows()) for _, sink in runs] == [unbroken_rows(EVENTS)] * 2


@both_clients
def test_a_stalled_broker_holds_the_stream_back(own_broker, job, monkeypatch):
    monkeypatch.setattr("urnstream.pipeline.loop.MAX_BATCH_ROWS", 5000)
    sink, size = Topic(own_broker.address), 400_000
    LOG.write_text("key,outcome\n")
    job |= {"checkpoint_every": "1h", "intervals": False, "output": sink.url}
    with Live(LOG, **job) as live:
        live.wait_for(0)
        with own_broker.stalled():
            append(LOG, "".join(f"{'k' * 100}{i % 9},H\n" for i in range(size)))
            wait_until(lambda: live.summary.accepted)
            held = -1
            while held != live.summary.accepted:
                held = live.summary.accepted
                time.sleep(1)
            assert held < size / 2
            live.stop()
    assert len(sink.messages()) == live.summary.accepted >= held
