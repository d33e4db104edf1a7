"""`kafka.start`: from an archive to the live topic, with each event counted once."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from kafka_support import Topic, both_clients, by_key, unbroken_rows
from support import LABELS, Live, csv_text, read_json_lines, stream
from urnstream import UrnstreamError, replay

EVENTS = stream(90, keys=2)
ROWS = EVENTS.to_pylist()
BEGAN = int(time.time()) - 3600
JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": "state"}
# The archive has events 0 to 59, and the topic those from 30 on. Partition 2 stays empty.
OVERLAP = [sum(row["key"] == f"k{p}" for row in ROWS[30:60]) for p in (0, 1)]


def moment(event):
    return datetime.fromtimestamp(BEGAN + event, UTC)


def filled(address):
    topic = Topic(address)
    producer = topic.producer()
    for n, row in enumerate(ROWS[30:], 30):
        place = {"partition": int(row["key"][1]), "timestamp": 1000 * (BEGAN + n)}
        producer.produce(topic.name, json.dumps(row), **place)
    assert producer.flush(60) == 0
    places = [TopicPartition(topic.name, *place) for place in enumerate(OVERLAP)]
    asked = [ConsumerGroupTopicPartitions(topic.name, places)]
    topic.admin.alter_consumer_group_offsets(asked)[topic.name].result()
    return topic


@pytest.fixture(scope="module")
def topic(address):
    return filled(address)


@pytest.mark.parametrize("kind", ["time", "offsets", "group"])
@both_clients
def test_an_archive_and_then_the_topic(topic, client, kind):
    start = {
        "time": moment(60).isoformat(),
        "offsets": f"0:{OVERLAP[0]}, {topic.name}/1:{OVERLAP[1]}",
        "group": f"group:{topic.name}",
    }[kind]
    Path("archive.csv").write_text(csv_text(EVENTS[:60]))
    replay("archive.csv", output="out.jsonl", **JOB)
    for accepted, kafka in ((30, {"start": start}), (0, {"start": moment(30)})):
        kafka["client"] = client
        assert replay(topic.url, output="out.jsonl", kafka=kafka, **JOB).accepted == accepted
    assert by_key(read_json_lines("out.jsonl")) == unbroken_rows(EVENTS)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("yesterday", "Give earliest, latest, a time"),
        ("20260301", "Give earliest, latest, a time"),
        ("2200-01-01", "has not come"),
        ("0:1", "leaves out .*/1"),
        ("0:1,1:500", "before offset 500"),
        ("other/0:1", "Name one of the run's topics"),
        ("group:misspelled", "no offsets"),
    ],
)
def test_a_start_that_would_mislead_is_refused(topic, start, message):
    with pytest.raises(UrnstreamError, match=message):
        replay(topic.url, kafka={"start": start}, **JOB)


def test_a_start_that_has_expired_is_a_gap(address):
    topic = filled(address)
    topic.expire(OVERLAP[0] + 2)
    for number, start in enumerate((moment(60), f"group:{topic.name}")):
        job = JOB | {"state": str(number), "kafka": {"start": start}}
        with pytest.raises(UrnstreamError, match=r"/0 .*--accept-gaps"):
            replay(topic.url, **job)
        assert replay(topic.url, accept_gaps=True, **job).accepted == 28


@pytest.mark.parametrize("outcomes", [LABELS, None])
def test_a_state_with_other_counts_must_be_told_where_to_start(topic, outcomes):
    Path("archive.csv").write_text(csv_text(EVENTS[:30]))
    job = JOB | {"outcomes": outcomes}
    replay("archive.csv", **job)
    with pytest.raises(UrnstreamError, match=r"may hold the same events.*kafka\.start=earliest"):
        replay(topic.url, **job)
    assert replay(topic.url, kafka={"start": "earliest"}, **job).accepted == 60
    assert replay(topic.url, **job).accepted == 0


def test_a_topic_and_then_files_that_may_be_its_archive(address):
    (topic := Topic(address)).send(EVENTS[:30])
    replay(topic.url, **JOB)
    for name, first in (("archive.csv", 0), ("later.csv", 30), ("last.csv", 60)):
        Path(name).write_text(csv_text(EVENTS[first : first + 30]))
    with pytest.raises(UrnstreamError, match=r"has counted a topic.*file\.new=archive\.csv"):
        replay("archive.csv", **JOB)
    assert replay("later.csv", file={"new": "later.csv"}, **JOB).accepted == 30
    assert replay("last.csv", **JOB).accepted == 30


def test_an_empty_topic_cannot_overlap_an_archive(address):
    Path("archive.csv").write_text(csv_text(EVENTS[:30]))
    replay("archive.csv", **JOB)
    with Live((topic := Topic(address)).url, **JOB) as live:
        live.wait_for(0)
        topic.send(EVENTS[30:])
        live.wait_for(60)
    assert live.summary.accepted == 60
