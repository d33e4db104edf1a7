"""A topic never gets an input's rows twice, nor silently lacks some."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from confluent_kafka.admin import ConfigResource

from kafka_support import Topic, both_clients, by_key, unbroken_rows
from support import Live, csv_text, stream, wait_until
from urnstream import UrnstreamError, replay
from urnstream.checkpoints.merging import merge_saved

LOG = Path("log.csv")
EVENTS = stream(300, keys=12)
rows = partial(unbroken_rows, EVENTS)


@pytest.fixture
def job(job, sink):
    return job | {"output": sink.url, "checkpoint_every": "1h"}


def setting(job, **kafka):
    return job | {"kafka": job["kafka"] | kafka}


def count_to(stop, job, **changes):
    LOG.write_text(csv_text(EVENTS[:stop]))
    return replay(LOG, **job | changes).accepted


def test_a_lost_state_does_not_write_a_file_again(job, sink):
    count_to(100, job)
    shutil.rmtree("state")
    for _ in range(2):
        with pytest.raises(UrnstreamError, match=r"twice.*kafka\.append"):
            count_to(200, job)
    assert by_key(sink.rows("read_uncommitted")) == rows(0, 100)
    assert count_to(200, setting(job, append=True)) == 200
    assert count_to(300, job) == 100
    assert len(sink.rows()) == 400


@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
def test_a_topic_is_not_written_twice_without_a_state(address, job, sink, delivery):
    source, job = Topic(address), setting(job, delivery=delivery) | {"state": None}
    source.send(EVENTS)
    replay(source.url, **job)
    with pytest.raises(UrnstreamError, match="twice"):
        replay(source.url, **job)
    assert by_key(sink.rows("read_uncommitted")) == rows()
    with Live(source.url, **setting(job, start="latest")) as live:
        live.wait_for(0)


def test_a_followed_file_is_known_and_another_file_is_welcome(job, sink):
    job["state"] = None
    LOG.write_text(csv_text(EVENTS[:200]))
    with Live(LOG, **job) as live:
        live.wait_for(200)
    live = Live(LOG, **job | {"checkpoint_every": "20ms"})
    with pytest.raises(UrnstreamError, match="twice"), live:
        wait_until(live.result.done)
    Path("next.csv").write_text(csv_text(EVENTS[200:]))
    replay("next.csv", **job)
    assert len(sink.rows()) == 300


@both_clients
def test_rows_of_unknown_origin_are_not_added_to(job, sink):
    sink.send(["{}"])
    with pytest.raises(UrnstreamError, match="does not say from which input"):
        count_to(100, job)


def test_shares_write_to_one_output_keep_their_settings_and_merge(address, job, sink):
    source = Topic(address, partitions=4)
    source.send(EVENTS[:100])
    for share in "01":
        replay(source.url, **setting(job, partitions=f"{share}/2") | {"state": share})
    source.send(EVENTS[100:200])
    assert sum(replay(source.url, **job | {"state": share}).accepted for share in "01") == 100
    with pytest.raises(UrnstreamError, match="twice"):
        replay(source.url, **setting(job, partitions="all") | {"state": "0"})
    merge_saved([Path("0"), Path("1")], Path("both"))
    source.send(EVENTS[200:])
    assert replay(source.url, **job | {"state": "both"}).accepted == 100
    with pytest.raises(UrnstreamError, match="twice"):
        replay(source.url, **job | {"state": "1"})
    assert by_key(sink.rows()) == rows()


def test_a_topic_that_missed_events_is_refused(job, sink):
    count_to(100, job)
    merge_saved([Path("state")], Path("stale"))
    count_to(150, job)
    count_to(200, job, output="out.csv")
    merge_saved([Path("state")], Path("ahead"))
    with pytest.raises(UrnstreamError, match="missed"):
        count_to(300, job)
    for state in ("stale", "ahead"):
        with pytest.raises(UrnstreamError, match="do not end where"):
            count_to(300, job, state=state)
    assert by_key(sink.rows()) == rows(0, 150)


def test_a_merged_copy_goes_on_where_the_topic_ends(job, sink):
    count_to(100, job)
    for earlier, later, stop in (("state", "a", 200), ("a", "b", 300)):
        merge_saved([Path(earlier)], Path(later))
        count_to(stop, job, state=later)
    assert by_key(sink.rows()) == rows()


def test_a_deleted_output_is_refused(job, sink):
    count_to(100, job)
    sink.delete()
    for _ in range(2):
        with pytest.raises(UrnstreamError, match="recreated"):
            count_to(200, job)
    count_to(200, setting(job, append=True))
    assert by_key(sink.rows()) == rows(100, 200)


def test_a_copy_with_another_output_leaves_the_original_running(address, job, sink):
    source, trial = Topic(address), Topic(address)
    source.send(EVENTS[:100])
    replay(source.url, **job)
    shutil.copytree("state", "copy")
    source.send(EVENTS[100:200])
    with Live(source.url, **job) as live:
        live.wait_for(100)
        replay(source.url, **job | {"state": "copy", "output": trial.url})
    source.send(EVENTS[200:])
    replay(source.url, **job)
    assert (by_key(sink.rows()), by_key(trial.rows())) == (rows(), rows(100, 200))


@pytest.mark.parametrize("lost", [1, 2])
def test_a_commits_topic_that_lost_its_tail_is_refused(address, job, sink, lost):
    commits = Topic(address, partitions=1)
    job = setting(job, commits_topic=commits.name)
    count_to(100, job)
    early = commits.messages()
    for stop in (150, 200)[-lost:]:
        count_to(stop, job)
    commits.delete()
    commits.create(1)
    producer = commits.producer()
    for message in early:
        commits.send([message.value()], producer, key=message.key())
    with pytest.raises(UrnstreamError, match=f"ends at transaction 1 of {1 + lost}"):
        count_to(300, job)
    assert by_key(sink.rows()) == rows(0, 200)


@both_clients
def test_a_commits_topic_made_by_hand_works_and_is_checked(address, job, sink, caplog):
    count_to(100, setting(job, commits_topic=Topic(address, partitions=6).name))
    assert "cleanup.policy=compact" in caplog.text
    assert count_to(300, job) == 200
    assert by_key(sink.rows()) == rows()


@both_clients
def test_the_commits_topic_suits_managed_clusters_and_tells_how_far(address, job):
    commits, source = Topic(address, create=False), Topic(address, partitions=1)
    source.send(EVENTS)
    replay(source.url, **setting(job, commits_topic=commits.name))
    [answer] = commits.admin.describe_configs([ConfigResource("topic", commits.name)]).values()
    assert answer.result()["cleanup.policy"].value == "compact"
    assert int(answer.result()["segment.bytes"].value) == 50 << 20
    parts = [m.value() for m in commits.messages() if f"{source.name}/0".encode() in m.key()]
    assert json.loads(parts[-1])["offset"] == 300


@both_clients
def test_an_output_recreated_under_a_running_engine_stops_it(address, job, sink):
    source = Topic(address)
    live = Live(source.url, **job | {"checkpoint_every": "20ms"})
    live.wait_for(0)
    sink.delete()
    sink.create(3)
    source.send(EVENTS)
    with pytest.raises(UrnstreamError, match="recreated"), live:
        wait_until(live.result.done)
