import time
from pathlib import Path

import pytest
from kafka.errors import KafkaConnectionError, LogTruncationError
from kafka.net.transport import KafkaSSLTransport

from broker import PASSWORD, USER
from kafka import KafkaConsumer
from kafka_support import EVENT, Topic, both_clients, by_key, unbroken_rows
from support import LABELS, Live, assert_same_state, command, read_json_lines, stream, wait_until
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.checkpoints.merging import merge_saved


@pytest.fixture
def job(job):
    return job | {"output": "out.jsonl"}


def written():
    return read_json_lines("out.jsonl")


@both_clients
def test_a_replay_stops_at_the_end_and_goes_on_from_there(address, job):
    topic, events = Topic(address, partitions=8), stream(600, keys=3)  # so some stay empty
    job["outcomes"] = None
    for part in (events[:400], events[400:], events[:0]):
        topic.send(part, topic.producer(**{"compression.type": "lz4"}))
        assert replay(topic.url, **job).accepted == len(part)
    assert by_key(written()) == unbroken_rows(events, outcomes=sorted(LABELS))


@both_clients
def test_only_committed_input_counts_and_markers_end_a_replay(address, job):
    topic = Topic(address, partitions=1)
    producer = topic.transactional_producer()
    for outcome, end in zip("HDAD", ["commit", "abort", "commit", "abort"], strict=True):
        producer.begin_transaction()
        topic.send([EVENT.replace("H", outcome)], producer)
        getattr(producer, f"{end}_transaction")()
    producer.begin_transaction()
    topic.send([EVENT], producer)
    assert len(topic.rows("read_uncommitted")) == 5
    replay(topic.url, **job)
    assert [row["outcome"] for row in written()] == ["H", "A"]
    # Only markers and aborted messages expire here, which is no gap.
    topic.expire(8)
    producer.commit_transaction()
    with Live(topic.url, **job) as live:
        live.wait_for(1)


@both_clients
def test_rejects_advance_the_position_and_the_group(address, job):
    topic = Topic(address, partitions=1)
    job["kafka"]["group"] = topic.name
    topic.send([None, b"{", b"\xff", b"", '{"key": "a"}'], key="k")
    with Live(topic.url, **job) as live:
        live.wait_for(0, rejected=5)
    topic.send([EVENT])
    with Live(topic.url, **job) as live:
        live.wait_for(1)
    rejects = read_json_lines("state/rejects.jsonl")
    assert [r["position"] for r in rejects] == [f"{topic.name}/0@{offset}" for offset in range(5)]
    assert "tombstone" in rejects[0]["reason"]
    assert topic.group_offsets() == {0: 6}


def test_fail_stops_just_before_the_bad_message(address, job):
    topic = Topic(address, partitions=1)
    topic.send([EVENT, EVENT, "{", EVENT])
    with pytest.raises(UrnstreamError, match="/0@2"):
        replay(topic.url, on_error="fail", **job)
    assert replay(topic.url, **job).rejected == 1
    assert [row["seq"] for row in written()] == [1, 2, 3]


@both_clients
def test_key_and_time_from_the_message(address, job):
    topic = Topic(address, partitions=1)
    now = int(time.time())
    for key in ("é", None, b"\xff"):
        topic.send(['{"outcome": "D"}'], key=key, timestamp=1000 * now)
    summary = replay(topic.url, **job | {"key": "kafka.key", "time": "kafka.timestamp"})
    assert summary.rejected == 2
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now))
    assert [(row["key"], row["time"]) for row in written()] == [("é", moment)]


@both_clients
def test_latest_skips_the_past_once_and_new_partitions_are_read_whole(address, job, watchful):
    topic = Topic(address, partitions=1)
    job["kafka"]["start"] = "latest"
    topic.send([EVENT] * 5)
    with Live(topic.url, **job) as live:
        live.wait_for(0)
    topic.send([EVENT])
    with Live(topic.url, **job) as live:
        live.wait_for(1)
        topic.grow(2)
        topic.send([EVENT] * 2, partition=1)
        live.wait_for(3)
    assert len(written()) == 3


def test_processes_split_a_topic(address, job):
    topic, events, whole = Topic(address), stream(300, keys=30), DirichletState(LABELS)
    topic.send(events)
    for name, partitions in (("a", "0/2"), ("b", "1")):
        job["kafka"]["partitions"] = partitions
        assert 0 < replay(topic.url, **job | {"state": name, "output": None}).accepted < 300
    whole.update_many(events)
    assert_same_state(merge_saved([Path("a"), Path("b")], Path("both")), whole)


@pytest.mark.parametrize("gap", ["Offsets 2 to 3 .* expired", "recreated"])
@both_clients
def test_a_gap_is_named_and_can_be_accepted(address, job, gap):
    topic = Topic(address, partitions=1)
    topic.send([EVENT] * 2)
    replay(topic.url, **job)
    if gap == "recreated":
        topic.delete()
        topic.create(1)
        topic.send([EVENT] * 3)
    else:
        topic.send([EVENT] * 5)
        topic.expire(4)
    with pytest.raises(UrnstreamError, match=f"{gap}.*--accept-gaps"):
        replay(topic.url, **job)
    assert replay(topic.url, accept_gaps=True, **job).accepted == 3


@both_clients
def test_a_topic_recreated_under_a_running_engine_stops_it(address, job, watchful):
    topic = Topic(address, partitions=1)
    topic.send([EVENT] * 2)
    live = Live(topic.url, **job)
    live.wait_for(2)
    topic.delete()
    topic.create(1)
    topic.send([EVENT] * 5)
    with pytest.raises(UrnstreamError, match=r"recreated|has no topic"), live:
        wait_until(live.result.done)
    assert len(written()) == 2


@both_clients
@pytest.mark.timeout(30, func_only=True)  # the clients' own limits are longer
def test_no_broker_or_no_topic_is_said_without_a_long_wait(address, nowhere, job, impatient):
    with pytest.raises(UrnstreamError, match=r"Cannot reach Kafka at 127\.0\.0\.1"):
        replay(f"kafka://{nowhere}/bets", **job)
    with pytest.raises(UrnstreamError, match="has no topic 'absent'"):
        replay(f"kafka://{address}/absent", **job)


@both_clients
def test_sasl_over_tls_keeps_its_secret(own_broker, client, monkeypatch):
    source, sink = Topic(own_broker.address), Topic(own_broker.address)
    source.send([EVENT])
    Path("job.toml").write_text(
        f'outcome = "outcome"\nstate = "state"\n[kafka]\nsecurity-protocol = "SASL_SSL"\n'
        f'sasl-username = "{USER}"\nssl-cafile = "{own_broker.certificate}"\n'
    )
    urls = [f"kafka://{own_broker.secure_address}/{topic.name}" for topic in (source, sink)]
    arguments = ["replay", urls[0], "-o", urls[1], "-c", "job.toml", f"--set=kafka.client={client}"]
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "wrong-" + PASSWORD)
    said = command(*arguments, ok=False).stderr
    assert "authentication" in said.lower()
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", PASSWORD)
    said += command(*arguments).stderr
    assert len(sink.rows()) == 1
    assert PASSWORD not in said
    assert not any(PASSWORD.encode() in path.read_bytes() for path in Path("state").iterdir())


def test_a_refusal_that_arrives_with_the_hang_up_still_names_the_cause(own_broker, monkeypatch):
    receive = KafkaSSLTransport._sock_recv
    monkeypatch.setattr(KafkaSSLTransport, "_sock_recv", lambda t: time.sleep(0.3) or receive(t))
    monkeypatch.setenv("KAFKA_SASL_PASSWORD", "wrong-" + PASSWORD)
    table = {"client": "kafka-python", "security_protocol": "SASL_SSL", "sasl_username": USER}
    table["ssl_cafile"] = str(own_broker.certificate)
    with pytest.raises(UrnstreamError, match=r"(?i)authentication"):
        replay(f"kafka://{own_broker.secure_address}/bets", outcome="outcome", kafka=table)


@pytest.mark.parametrize(
    ("url", "table", "message"),
    [
        ("kafka://me:secret@{}/bets", {}, "KAFKA_SASL_PASSWORD"),
        ("kafka://{}/bets", {"sasl_password": "secret"}, "KAFKA_SASL_PASSWORD"),
        ("kafka://{}", {}, "kafka://host:port/topic"),
        ("kafka://{}/bets", {"partitions": "3/3"}, "partitions is '3/3'"),
        ("kafka://{}/bets", {"strat": "latest"}, "unknown field `strat`"),
    ],
)
def test_bad_settings(nowhere, url, table, message):
    with pytest.raises(UrnstreamError, match=message) as raised:
        replay(url.format(nowhere), outcome="outcome", kafka=table)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("call", ["poll", "position"])
@pytest.mark.parametrize("fault", [KafkaConnectionError("refused"), LogTruncationError({})])
def test_a_fault_that_kafka_python_lets_out_loses_no_message(address, call, fault, monkeypatch):
    topic, real = Topic(address), getattr(KafkaConsumer, call)
    faults = [fault]

    def failing(*arguments):
        if faults:
            raise faults.pop()
        return real(*arguments)

    # The marker at the end is what makes the source ask for its position.
    producer = topic.transactional_producer()
    producer.begin_transaction()
    topic.send([EVENT] * 3, producer, partition=0)
    producer.commit_transaction()
    wait_until(topic.messages)
    monkeypatch.setattr(KafkaConsumer, call, failing)
    job = {"outcome": "outcome", "outcomes": LABELS, "kafka": {"client": "kafka-python"}}
    assert (replay(topic.url, **job).accepted, faults) == (3, [])
