"""Several topics in one state, the order of their messages, and the messages' own columns."""

import json
import random
import time
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pytest

from kafka_support import Topic, both_clients
from support import LABELS, Live, read_json_lines
from urnstream import UrnstreamError, replay
from urnstream.contract import SourceRequest
from urnstream_connectors.kafka import merge, reader
from urnstream_connectors.kafka.source import create

NOW = 1000 * int(time.time() - 3600)
JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "output": "out.jsonl"}

STAMPED = pa.schema({"timestamp": pa.int64(), "partition": pa.int64(), "n": pa.int64()})


def url(*topics):
    return f"kafka://{topics[0].address}/" + ",".join(topic.name for topic in topics)


def fill(places, numbers):
    """Message n has the time NOW + n, and goes to one of the (topic, partition) places."""
    choose, producer = random.Random(0).choice, places[0][0].producer()
    for n in numbers:
        topic, partition = choose(places)
        value = json.dumps({"key": "k", "outcome": "H", "order": n})
        producer.produce(topic.name, value, partition=partition, timestamp=NOW + n)
    assert producer.flush(60) == 0


def kept(name):
    return [row[name] for row in read_json_lines("out.jsonl")]


@both_clients
def test_a_backlog_is_taken_in_time_order_in_little_memory(address, client, monkeypatch):
    monkeypatch.setattr(merge, "_MEMORY_BYTES", 200_000)
    monkeypatch.setattr(reader, "MAX_MESSAGES", 200)
    prices, results = Topic(address, 3), Topic(address, 2)
    places = [*[(prices, 0)] * 8, (prices, 2), (results, 0), (results, 1)]
    job = JOB | {"state": "state", "keep": "order", "kafka": {"client": client}}
    fill(places, range(2000))
    with Live(url(results, prices), **job) as live:
        live.wait_for(2000)
    fill(places, range(2000, 3000))
    assert replay([prices.url, results.url], **job).accepted == 1000
    assert kept("order") == [*map(str, range(3000))]


def test_a_live_result_does_not_overtake_its_price(address):
    prices, results = Topic(address, 1), Topic(address, 1)
    producer = prices.producer()
    with Live(url(results, prices), keep="kafka.topic", **JOB) as live:
        live.wait_for(0)
        for n in range(40):
            topic = (prices, results)[n % 2]
            topic.send(['{"key": "k", "outcome": "H"}'], producer, timestamp=NOW + n)
        live.wait_for(40)
    assert kept("kafka.topic") == [prices.name, results.name] * 20


@pytest.mark.parametrize("seed", range(20))
def test_the_order_does_not_depend_on_how_messages_arrive(seed):
    rng = random.Random(seed)
    logs = {
        p: [(n // 2 + rng.randrange(4), p, n) for n in range(rng.randrange(40))] for p in range(4)
    }
    expected, heads = [], {p: list(log) for p, log in logs.items()}
    while any(heads.values()):
        expected.append(heads[min(log[0] for log in heads.values() if log)[1]].pop(0))
    merged, taken = merge.TimeMerge(range(4), STAMPED), []
    while any(logs.values()) or any(merged.counts.values()):
        p, count = rng.randrange(4), rng.randrange(1, 9)
        run, logs[p] = logs[p][:count], logs[p][count:]
        if run:
            merged.add(p, pa.record_batch([*zip(*run, strict=True)], STAMPED))
        merged.release([p for p in logs if logs[p]])
        messages, partitions = merged.peek(rng.randrange(9))
        merged.drop(Counter(partitions.tolist()))
        taken += [tuple(message.values()) for message in messages.to_pylist()]
    assert taken == expected


def test_a_wrong_clock_holds_no_partition_back():
    merged = merge.TimeMerge([0, 1], STAMPED)
    merged.add(0, pa.record_batch([[NOW, 1000 * NOW, NOW + 2], [0] * 3, [0, 1, 3]], STAMPED))
    merged.add(1, pa.record_batch([[NOW + 1, NOW + 3], [1] * 2, [2, 4]], STAMPED))
    merged.release([])
    assert merged.peek(9)[0]["n"].to_pylist() == [0, 1, 2, 3, 4]


def test_partitions_keep_their_numbers_and_are_behind_until_read(address):
    a, b, c = (Topic(address, 2) for _ in range(3))
    position, numbers = None, {}
    for topics in ([a], [b, a], [c, b], [c, b, a]):
        fill([(topic, p) for topic in topics for p in (0, 1)], range(60))
        request = SourceRequest([url(*topics)], ["kafka.topic", "kafka.partition"])
        with closing(create(request)) as source:
            source.open(position)
            batches = list(iter(lambda source=source: source.read(7), None))
            position = json.loads(json.dumps(source.position()))
        for done, batch in enumerate(batches, 1):
            for record, number in zip(batch.records.to_pylist(), batch.partitions, strict=True):
                assert numbers.setdefault(tuple(record.values()), number) == number
            assert set(batch.behind) == {p for later in batches[done:] for p in later.partitions}
    assert sorted(numbers.values()) == [*range(6)]


@both_clients
def test_columns_from_the_message(address, client):
    topic = Topic(address, 2)
    for headers in (
        [("won", b"D"), ("won", b"H")],
        None,
        {"won": b"\xff"},
        {"won": "A", "x": None},
    ):
        topic.send(["{}"], partition=1, headers=headers)
    job = JOB | {"key": "kafka.topic,kafka.partition", "outcome": "kafka.headers.won"}
    replay(topic.url, keep="kafka.offset", kafka={"client": client}, **job)
    assert (kept("outcome"), kept("kafka.offset")) == (["H", "A"], ["0", "3"])
    assert kept("key") == [f"{topic.name}|1"] * 2
    missing, binary = read_json_lines("out.jsonl.rejects.jsonl")
    assert (missing["code"], binary["position"]) == ("missing", f"{topic.name}/1@2")
    assert "header 'won' is not UTF-8" in binary["reason"]


def test_lines_of_text_are_shaped_with_the_columns_of_their_messages(address):
    topic = Topic(address, 1)
    topic.send(["a H", "b D", "c A"], headers={"site": "eu"})
    derive = ["key=kafka.headers.site || line[1]", "outcome=split_part(line, ' ', 2)"]
    replay(topic.url, input_format="lines", derive=derive, where="kafka.offset > 0", **JOB)
    assert (kept("key"), kept("outcome")) == (["eub", "euc"], ["D", "A"])


@pytest.mark.parametrize(
    ("read", "written", "message"),
    [("a", "a", "its own output"), ("a,b", "b", "its own output"), ("a", "b,c", "one topic")],
)
def test_an_output_is_one_topic_that_is_no_input(nowhere, job, read, written, message):
    with pytest.raises(UrnstreamError, match=message):
        replay(f"kafka://{nowhere}/{read}", output=f"kafka://{nowhere}/{written}", **job)


def test_the_inputs_are_of_one_cluster(address, nowhere):
    with pytest.raises(UrnstreamError, match="one cluster"):
        replay([f"kafka://{nowhere}/a", f"kafka://{address}/a"], **JOB)
