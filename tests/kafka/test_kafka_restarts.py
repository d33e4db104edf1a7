"""What a restart reads, after its settings, its client or its topic's log have changed."""

import signal
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path

import pytest
from confluent_kafka import TopicCollection
from msgspec.structs import replace

from kafka import KafkaAdminClient
from kafka_support import CLIENTS, Topic, both_clients, by_key, unbroken_rows
from support import LABELS, stream, wait_until
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.store import Store
from urnstream.contract import SourceRequest
from urnstream_connectors.kafka.source import create

EVENTS = stream(200, keys=12)
JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": "state"}


def header():
    return checkpoint.read_header(checkpoint.newest(Path("state")))


def rewrite(**positions):
    saved, state = header(), DirichletState.load("state")
    with closing(Store(Path("state"))) as store:
        store.continue_from(checkpoint.newest(Path("state")), saved)
        store.begin(state, whole=True)(replace(saved, **positions))


def id_as_spelled_by(client, topic):
    if client == "confluent-kafka":
        answers = topic.admin.describe_topics(TopicCollection([topic.name]))
        return str(answers[topic.name].result().topic_id)
    with closing(KafkaAdminClient(bootstrap_servers=topic.address)) as admin:
        return str(admin.describe_topics([topic.name])[0]["topic_id"])


def first_format(topic, client):
    """The source's position as the first release wrote it."""
    spelled = id_as_spelled_by(client, topic)
    entries = header().sources["kafka"].items()
    return {"kafka": {name: {"offset": entry["offset"], "id": spelled} for name, entry in entries}}


@pytest.mark.parametrize(
    ("client", "delivery"), [*product(CLIENTS, ["exactly-once"]), (CLIENTS[0], "at-least-once")]
)
def test_first_release_positions_go_on_with_the_other_client(address, client, delivery):
    source, sink = Topic(address), Topic(address)
    [other] = set(CLIENTS) - {client}
    source.send(EVENTS[:100])
    if delivery == "exactly-once":
        replay(source.url, output=sink.url, kafka={"client": other}, **JOB)
        position = {name: header().sinks["kafka"][name] for name in ("id", "number", "topic")}
    else:  # that release kept no record of such a run
        kafka = {"delivery": delivery, "commits_topic": Topic(address, create=False).name}
        replay(source.url, output=sink.url, kafka=kafka, **JOB)
        position = {}
    rewrite(sources=first_format(source, other), sinks={"kafka": position})
    source.send(EVENTS[100:])
    assert replay(source.url, output=sink.url, kafka={"client": client}, **JOB).accepted == 100
    assert by_key(sink.rows()) == unbroken_rows(EVENTS)
    assert header().sinks["kafka"]["settings"]["delivery"] == delivery


@both_clients
def test_a_first_release_share_must_be_named_once(address, client):
    topic, share = Topic(address), {"client": client, "partitions": "0/2"}
    topic.send(EVENTS)
    replay(topic.url, kafka=share, **JOB)
    rewrite(sources=first_format(topic, client))
    with pytest.raises(UrnstreamError, match=r"only partitions 0, 2.*kafka\.partitions"):
        replay(topic.url, **JOB)
    assert replay(topic.url, kafka=share, **JOB).accepted == 0
    assert replay(topic.url, **JOB).accepted == 0


def test_a_restart_inherits_the_settings_that_it_leaves_out(address, client):
    source, sink, commits = Topic(address, 2), Topic(address), Topic(address, create=False)
    kafka = {"partitions": "0/2", "group": source.name, "commits_topic": commits.name}
    kafka |= {"delivery": "at-least-once", "timeout_seconds": 30, "client": client}
    source.send(EVENTS[:10], partition=0)
    replay(source.url, output=sink.url, kafka=kafka, **JOB)
    before = header().sinks
    source.grow(4)
    for partition in range(4):
        source.send(EVENTS[: partition + 1], partition=partition)
    assert replay(source.url, output=sink.url, kafka={"client": client}, **JOB).accepted == 1 + 3
    assert header().sinks == before
    assert source.group_offsets() == {0: 11, 2: 3}


def test_a_log_that_was_cut_back_and_has_regrown(forgetful_broker, caplog):
    """Both clients, and both running and stopped, share one restart of the broker."""
    topic = Topic(forgetful_broker.address, partitions=1)
    segment = forgetful_broker.data / f"{topic.name}-0" / f"{0:020}.log"
    topic.send(EVENTS[:50])
    size = segment.stat().st_size
    topic.send(EVENTS[50:100])

    def read(source, count):
        keys = []
        wait_until(lambda: keys.extend(source.read(count).records["key"]) or len(keys) >= count)
        return [key.as_py() for key in keys]

    with ExitStack() as stack:
        running = []
        for client in CLIENTS:
            replay(topic.url, kafka={"client": client}, **JOB | {"state": client})
            options = {"client": client}
            request = SourceRequest([topic.url], ["key"], True, accept_gaps=True, options=options)
            running.append(stack.enter_context(closing(create(request))))
            running[-1].open(None)
            read(running[-1], 100)
        forgetful_broker.stop(signal.SIGKILL)
        with segment.open("r+b") as file:
            file.truncate(size)
        forgetful_broker.start()
        topic.send(EVENTS[100:180])
        for source in running:
            caplog.clear()
            assert read(source, 80) == EVENTS[100:180]["key"].to_pylist()
            assert "offsets 50 to 99" in caplog.text
    for client in CLIENTS:
        job = JOB | {"state": client, "kafka": {"client": client}}
        with pytest.raises(UrnstreamError, match=r"cut back.*50 to 99.*--accept-gaps"):
            replay(topic.url, **job)
        assert replay(topic.url, accept_gaps=True, **job).accepted == 80
        assert replay(topic.url, **job).accepted == 0
