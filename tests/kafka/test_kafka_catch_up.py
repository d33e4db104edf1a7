"""A lost state or a restored backup joins its output topic again, with each row there once."""

import shutil
import threading
from pathlib import Path

import pytest

from kafka_support import Topic, both_clients, by_key, unbroken_rows
from support import LABELS, Live, append, csv_text, read_json_lines, stream, wait_until
from urnstream import UrnstreamError, replay
from urnstream.pipeline import loop

LOG = Path("log.csv")
EVENTS = stream(300, keys=12)
ROWS = unbroken_rows(EVENTS)


@pytest.fixture
def job(job, sink):
    return job | {"output": sink.url, "catch_up": True}


@both_clients
def test_a_lost_state_and_then_a_backup(address, source, sink, job):
    rejects = Topic(address)
    job["rejects"] = rejects.url
    source.send(EVENTS[:100])
    source.send(["{"])
    replay(source.url, **job)
    shutil.move("state", "backup")
    source.send(EVENTS[100:200])
    with Live(source.url, **job) as live:
        live.wait_for(100)
    assert live.summary.caught_up == 100
    source.send(EVENTS[200:])
    with pytest.raises(UrnstreamError, match=r"twice.*--catch-up"):
        replay(source.url, **job | {"state": "backup", "catch_up": False})
    summary = replay(source.url, **job | {"state": "backup"})
    assert (summary.caught_up, summary.accepted) == (100, 100)
    assert by_key(sink.rows()) == ROWS
    assert len(rejects.rows()) == 1


@pytest.mark.parametrize("follow", [False, True])
def test_a_file_that_has_grown(sink, job, follow):
    job["outcomes"] = LABELS if follow else None
    LOG.write_text(csv_text(EVENTS[:100]) + "k0,,0,1\n")
    replay(LOG, **job | {"state": None, "catch_up": False, "rejects": "first.jsonl"})
    append(LOG, csv_text(EVENTS[100:], header=False))
    if follow:
        with Live(LOG, **job) as live:
            live.wait_for(200)
    else:
        assert replay(LOG, **job).accepted == 200
    assert replay(LOG, **job).accepted == 0
    assert by_key(sink.rows()) == unbroken_rows(EVENTS, outcomes=job["outcomes"] or sorted(LABELS))
    assert len(read_json_lines("state/rejects.jsonl")) == 1


def test_another_file_is_refused(sink, job):
    LOG.write_text(csv_text(EVENTS[:100]))
    replay(LOG, **job)
    for state, events in (("other", EVENTS[1:]), ("shorter", EVENTS[:50])):
        LOG.write_text(csv_text(events))
        with pytest.raises(UrnstreamError, match=r"not what the .*rows.* were made from"):
            replay(LOG, **job | {"state": state})
    assert len(sink.rows()) == 100


def test_other_settings_and_expired_input_are_refused(address, sink, job):
    source = Topic(address, 1)
    source.send(EVENTS)
    replay(source.url, **job)
    shutil.rmtree("state")
    for name, value in (("prior", 0.5), ("weight", "weight"), ("emit", "before")):
        with pytest.raises(UrnstreamError, match=f"written with --{name} "):
            replay(source.url, **job | {name: value})
    source.expire(5)
    with pytest.raises(UrnstreamError, match=r"0 to 4 .* expired.*--catch-up cannot"):
        replay(source.url, accept_gaps=True, **job)
    assert len(sink.rows("read_uncommitted")) == 300


def test_an_archive_must_be_counted_first_and_the_start_is_remembered(source, sink, job):
    LOG.write_text(csv_text(EVENTS[:100]))
    source.send(EVENTS[50:100])
    replay(LOG, **job | {"output": None, "catch_up": False})
    shutil.copytree("state", "archive")
    with Live(source.url, **job | {"kafka": {"start": "latest"}}) as live:
        live.wait_for(0)
        source.send(EVENTS[100:200])
        live.wait_for(100)
    source.send(EVENTS[200:])
    with pytest.raises(UrnstreamError, match="also rest on file input"):
        replay(source.url, **job | {"state": "empty"})
    assert replay(source.url, **job | {"state": "archive"}).accepted == 100
    assert by_key(sink.rows()) == unbroken_rows(EVENTS, start=100)


def test_a_catch_up_that_is_cut_short_goes_on(source, sink, job, monkeypatch):
    source.send(EVENTS[:200])
    replay(source.url, **job | {"kafka": {"delivery": "at-least-once"}})
    shutil.rmtree("state")
    source.send(EVENTS[200:])
    stop, count = threading.Event(), loop._Loop._count
    with monkeypatch.context() as patch:
        patch.setattr(loop, "MAX_BATCH_ROWS", 30)
        patch.setattr(loop._Loop, "_count", lambda *arguments: stop.set() or count(*arguments))
        assert 0 < loop.run(source.url, stop=stop, **job).caught_up < 200
    with pytest.raises(UrnstreamError, match="--catch-up"):
        replay(source.url, **job | {"catch_up": False})
    assert replay(source.url, **job).accepted == 100
    assert by_key(sink.rows()) == ROWS


def test_one_share_takes_its_own_place(source, sink, job):
    source.send(EVENTS[:200])
    for share in "01":
        replay(source.url, **job | {"state": share, "kafka": {"partitions": f"{share}/2"}})
    source.send(EVENTS[200:])
    with pytest.raises(UrnstreamError, match="2 states have written"):
        replay(source.url, **job)
    for share, state in (("0", "0"), ("1", "new")):
        replay(source.url, **job | {"state": state, "kafka": {"partitions": f"{share}/2"}})
    assert by_key(sink.rows()) == ROWS


def test_requotes_are_not_taken_for_rows_of_the_input(source, sink, job):
    held = Path("held.csv")
    held.write_text("key,outcome,position\n")
    job |= {"quotes": True, "min_events": 0, "inventory_file": held, "checkpoint_every": "20ms"}
    source.send(EVENTS[:200])
    with Live(source.url, **job) as live:
        live.wait_for(200)
        Path("new.csv").write_text("key,outcome,position\nk0,H,90\nk1,H,90\n")
        Path("new.csv").replace(held)
        wait_until(lambda: len(sink.rows()) > 200)
    shutil.rmtree("state")
    source.send(EVENTS[200:])
    with Live(source.url, **job) as live:
        live.wait_for(100)
    results = [(row["key"], row["seq"]) for row in sink.rows() if row["kind"] == "result"]
    assert sorted(results) == sorted((row["key"], row["seq"]) for row in ROWS)


def test_a_file_is_no_output_to_catch_up_with():
    LOG.write_text(csv_text(EVENTS))
    with pytest.raises(UrnstreamError, match="records its input"):
        replay(LOG, outcome="outcome", output="out.csv", state="state", catch_up=True)
