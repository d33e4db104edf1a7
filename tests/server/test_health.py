import time

import pyarrow as pa
import pytest

from servers import append, live
from support import wait_until
from urnstream.server.engine import Engine
from urnstream.server.rejecting import RecentRejects

REJECT = pa.table({"position": ["log:1"], "reason": ["It is bad."], "code": ["key"]})


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_a_run_that_rejects_everything_says_so_at_once_and_recovers(caplog):
    with live("key,outcome\n" + "a,X\n" * 30 + ",H\n" * 2) as client:
        wait_until(lambda: client.get("/healthz").json()["status"] == "rejecting")
        answer, status = client.get("/healthz"), client.get("/status").json()
        assert answer.status_code == 503
        assert answer.json()["detail"].startswith("32 of the last 32 records were set aside.")
        assert [row["code"] for row in status["recent_rejects"]][1:3] == ["missing", "outcome"]
        assert status["rejects"] == "rows.jsonl.rejects.jsonl"
        append("a,Y\n" + "a,H\n" * 10)
        wait_until(lambda: client.get("/healthz").status_code == 200)
        logged = [message.split(": ")[1] for message in caplog.messages if "set aside" in message]
        assert logged == ["in.csv:2", "in.csv:32"]


@pytest.mark.parametrize(
    ("batches", "fails"),
    [
        ([(0, 1)], False),
        ([(0, 1)] * 5, True),
        ([(1, 1)] * 50, False),
        ([(10**6, 0), (0, 10)], False),
        ([(10**6, 0)] + [(0, 1)] * 20, True),
        ([(0, 10**6)] + [(1, 0)] * 5, False),
        ([(10**4, 0), (0, 100)], False),
        ([(5, 1000)] * 3, True),
    ],
)
def test_only_recent_records_count(clock, batches, fails):
    recent, accepted, rejected = RecentRejects(), 0, 0
    for good, bad in batches:
        clock[0], accepted, rejected = clock[0] + 2, accepted + good, rejected + bad
        recent.note(accepted, rejected, REJECT if bad else None)
    assert bool(recent.complaint()) == fails


def test_filtered_records_are_shown_and_are_no_fault():
    with live("key,outcome\n" + "a,H\n" * 30, where="key = 'b'") as client:
        wait_until(lambda: "urnstream_events_filtered_total 30.0" in client.get("/metrics").text)
        assert client.get("/healthz").status_code == 200


def test_a_slow_feed_has_a_rate(clock):
    engine = Engine()
    for second in range(100):
        clock[0], engine.accepted = clock[0] + 1, second // 4
        engine._sample()
    assert engine.status()["events_per_minute"] == 15
