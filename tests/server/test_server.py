import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from scipy.stats import dirichlet_multinomial

from servers import COLUMNS, append, live, saved
from support import (
    COMMAND,
    LABELS,
    START,
    command,
    csv_text,
    json_lines,
    read_json_lines,
    stream,
    wait_until,
)
from urnstream import DirichletState, replay
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints import format as checkpoint
from urnstream.server import listening as sockets
from urnstream.server import running, subscriptions
from urnstream.server.listening import listening
from urnstream_connectors.files.follow import Follower

SCRIPT = "<script>window.ran=1</script><img src=x>"


def forecast(client, key, **options):
    return client.get("/forecast", params={"key": key, **options}).raise_for_status().json()


def metrics(client):
    lines = re.findall(r"^urnstream_(\S+) (\S+)$", client.get("/metrics").text, re.M)
    return {name: float(value) for name, value in lines}


def connect(client):
    return socket.create_connection((client.base_url.host, client.base_url.port), timeout=5)


@pytest.mark.parametrize("intervals", [True, False])
def test_a_forecast_is_the_last_row_of_its_key_live_and_saved(intervals):
    Path("held.csv").write_text("key,outcome,position\nk1,H,300\n")
    options = {"quotes": True, "inventory_file": "held.csv", "min_spread": 0.02, "stale": "1d"}
    options |= {"time": "time", "half_life": "2d", "state": "state", "intervals": intervals}
    with live(csv_text(stream(400)), 400, **options) as client:
        answers = client.post("/forecasts", json={"keys": ["k0", "k1"]}).json()
        assert forecast(client, "k1", at=START + 10**7)["bid_H"] is None
    last = {row["key"]: row for row in read_json_lines("rows.jsonl")}
    with saved("state") as client:
        for answer in answers:
            assert forecast(client, answer["key"]) == answer
            row = last[answer["key"]]
            assert row.pop("time")[:19] == answer.pop("time")[:19]
            del row["outcome"], row["kind"], row["revision"]
            assert answer == row | {"seen": True, "position_known": True, "unquoted": None}
            assert answer["bid_H"] < answer["ask_H"]


def test_options_odd_keys_counts_and_search():
    state = DirichletState(LABELS, half_life="1d")
    keys = ["a/b/../c", "東京 é&+%#?", SCRIPT, *(f"k{i}" for i in range(9))]
    for key in [*keys, "k5"]:
        state.update(key, "H", weight=20, time=START)
    state.save("state.parquet")
    with saved("state.parquet") as client:
        options = {"horizon": 7, "level": 0.5, "at": START + 86400}
        for key in [*keys[:3], "new"]:
            answer = forecast(client, key, **options)
            [expected] = state.predict_many([key], **options).to_pylist()
            assert (answer.pop("time") is not None) == answer.pop("seen") == (key != "new")
            assert answer == expected
        answer = client.post("/probability", json={"key": "k0", "counts": {"H": 3, "A": 1}}).json()
        exact = dirichlet_multinomial.pmf([3, 0, 1], [21, 1, 1], 4)
        assert answer["probability"] == pytest.approx(exact)
        pages = [client.get(f"/keys?search=K&limit=4&offset={n}").json() for n in (0, 4, 8, 12)]
        assert {page["total"] for page in pages} == {9}
        assert "".join(entry["key"][1] for p in pages for entry in p["keys"]) == "501234678"
        assert "/events" in client.get("/openapi.json").json()["paths"]


def test_markets_give_long_rows():
    state = DirichletState(markets={"race": ["x", "y", "z"], "bet": ["yes", "no"]})
    state.update("race", "y")
    state.save("state.parquet")
    with saved("state.parquet") as client:
        race, none, bet = client.post("/forecasts", json={"keys": ["race", "?", "bet"]}).json()
        assert race["rows"] + bet["rows"] == state.predict_many(["race", "bet"]).to_pylist()
        assert (race["seen"], bet["seen"], none["seen"], none["rows"]) == (True, False, False, [])
        assert [row["label"] for row in forecast(client, "race", top=1)["rows"]] == ["y"]


def test_bad_requests_name_their_cause():
    cases = [
        ("/forecast", None, 422, "key"),
        ("/forecast?key=a&level=nan", None, 422, "level"),
        ("/forecast?key=a&horizon=1000001", None, 422, "horizon"),
        ("/forecast?key=a&horizn=1", None, 422, "horizn"),
        ("/events?key=a&at=teatime", None, 422, "teatime"),
        ("/forecast?key=%ff", None, 400, "UTF-8"),
        ("/forecast?key=" + "a" * 40_000, None, 414, "query"),
        ("/keys?limit=1001", None, 422, "limit"),
        ("/forecasts", {"keys": ["a"] * 1001}, 422, "1000"),
        ("/forecasts", {"keys": ["\ud800"]}, 422, "nicode"),
        ("/forecasts", {"keys": ["a"] * 40, "horizon": 10**6}, 422, "shorter horizon"),
        ("/forecasts", {"keys": ["a" * 4000] * 100}, 413, "body"),
        ("/probability", {"key": "a", "counts": {"X": 1}}, 422, "'X'"),
        ("/probability", {"key": "a", "counts": {"H": 10**6, "A": 1}}, 422, "sum to 1,000,001"),
    ]
    with live() as client:
        assert client.post("/forecasts", data={"keys": "a"}).status_code == 415
        client.headers["Content-Type"] = "application/json"
        for path, body, status, cause in cases:
            answer = client.post(path, content=json.dumps(body)) if body else client.get(path)
            assert (answer.status_code, cause in answer.text) == (status, True), answer.text
        assert client.get("/keys", headers={"Host": "localhost.example"}).status_code == 403
        assert client.get("/keys", headers={"Host": "localhost:1"}).status_code == 200


def test_other_hosts_need_a_token_and_a_token_guards_the_data(monkeypatch):
    with monkeypatch.context() as patch, ExitStack() as stack:
        patch.setattr(socket, "create_server", None)  # so that a failure exposes nothing
        with pytest.raises(UrnstreamError, match="URNSTREAM_TOKEN"):
            stack.enter_context(listening(running.Running(), "0.0.0.0", 0))
    monkeypatch.setenv("URNSTREAM_TOKEN", "sesame")
    with live() as client:
        for path in ("/forecast?key=a", "/events?key=a", "/keys", "/metrics", "/status"):
            assert client.get(path, headers={"Authorization": "Bearer sesam"}).status_code == 401
        assert client.get("/keys", headers={"Authorization": "Bearer sesame"}).status_code == 200
        assert client.get("/healthz").status_code == 200


def test_metrics_count_rejects_by_reason():
    rows = ["a,H,1,1", "a,X,1,1", "a,Y,1,1", ",H,1,1", "a,H,soon,1", "a,H,1,-1", "a,H,1,1,1,1"]
    text = "\n".join(["key,outcome,time,w", *rows, "k" * 5000 + ",H,1,1", "b,D,1,1\n"])
    with live(text, 2, time="time", weight="w", state="state") as client:
        found = metrics(client)
    rejected = {name.split('"')[1]: n for name, n in found.items() if "reason" in name}
    assert rejected == {"outcome": 2, "expression": 0} | dict.fromkeys(
        ["missing", "time", "weight", "unreadable", "key"], 1
    )
    assert (found["events_accepted_total"], found["keys"], found["source_lag_bytes"]) == (2, 2, 0)
    for name in ("events_per_second", "latency_seconds_sum", "checkpoint_duration_seconds"):
        assert found[name] > 0
    assert 0 <= found["checkpoint_age_seconds"] < 60


def test_health_fails_when_stuck_or_not_committing_but_not_when_quiet(monkeypatch):
    def reaches(status, code):
        def reached():
            answer = client.get("/healthz")
            return (answer.json()["status"], answer.status_code) == (status, code)

        wait_until(reached, 20)

    monkeypatch.setattr(running, "STUCK_SECONDS", 0.6)
    gate = threading.RLock()

    def gated(function):
        return lambda *arguments: (gate.acquire(), gate.release(), function(*arguments))[-1]

    with live(state="state", checkpoint_every="0.05s") as client:
        time.sleep(0.8)  # quiet for longer than a stuck run may be
        reaches("ok", 200)
        with gate, monkeypatch.context() as patch:
            patch.setattr(Follower, "read", gated(Follower.read))
            reaches("stuck", 503)
            append("a,H\n")
            assert metrics(client)["source_lag_bytes"] == 4
        reaches("ok", 200)
        with gate:
            monkeypatch.setattr(checkpoint, "write", gated(checkpoint.write))
            append("a,H\n")
            reaches("not committing", 503)
        reaches("ok", 200)


def test_a_reader_waits_for_a_whole_update_and_the_server_does_not():
    with live() as client, ThreadPoolExecutor(1) as thread:
        state = client.engine.answerer.state
        with state.lock:
            state.update("a", "H")
            asking = thread.submit(client.post, "/forecasts", json={"keys": ["a", "b"]})
            time.sleep(0.2)  # for the asking to reach the lock
            assert client.get("/metrics").status_code == 200
            state.update("b", "H")
        assert [answer["seq"] for answer in asking.result().json()] == [1, 1]


def test_lookups_that_wait_together_get_their_own_answers():
    keys = [f"é /+&{i}" for i in range(1, 9)]
    text = "key,outcome\n" + "".join(f"{key},H\n" * int(key[-1]) for key in keys)
    with live(text, 36) as client, ThreadPoolExecutor(8) as threads:
        with client.engine.answerer.state.lock:
            answers = threads.map(lambda key: forecast(client, key), keys)
            time.sleep(0.2)  # for the asking to reach the lock
        assert [(a["key"], a["seq"]) for a in answers] == [(key, int(key[-1])) for key in keys]


def test_subscribers_get_the_latest_and_are_bounded(monkeypatch):
    def status():
        with client.stream("GET", "/events?key=a") as answer:
            return answer.status_code

    monkeypatch.setattr(subscriptions, "MAX_SUBSCRIBERS", 2)
    with live() as client, connect(client) as deaf:
        deaf.sendall(b"GET /events?key=a HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with client.stream("GET", "/events?key=a&key=b") as answer:
            events = (json.loads(x[6:]) for x in answer.iter_lines() if x.startswith("data: "))
            assert [next(events)["key"], next(events)["key"]] == ["a", "b"]
            append("a,H\n" * 5000)
            later = [*iter(lambda: next(events)["seq"], 5000)]
            assert len(later) < 10
            assert 0 not in later
            assert status() == 429
            deaf.close()
            wait_until(lambda: status() == 200, 10)


def test_connections_are_bounded(monkeypatch):
    monkeypatch.setattr(sockets, "MAX_CONNECTIONS", 1)
    with live() as client, connect(client) as slow:
        slow.sendall(b"GET /keys HT")
        with pytest.raises(httpx.TransportError):
            client.get("/keys")


def test_an_idle_connection_is_dropped_and_frees_its_place(monkeypatch):
    monkeypatch.setattr(sockets, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(sockets, "PATIENCE_SECONDS", 1)
    with live() as client, connect(client) as slow:
        slow.sendall(b"GET /keys HT")
        assert slow.recv(1) == b""
        assert client.get("/keys").status_code == 200


def test_serve_follows_checkpoints_and_outlives_bad_ones():
    def count(name, events):
        Path(name).write_text("key,outcome\n" + events)
        replay(name, state="state", **COLUMNS)

    count("first.csv", "a,H\n")
    with saved("state") as client:
        count("second.csv", "a,D\na,A\n")
        wait_until(lambda: forecast(client, "a")["seq"] == 3)
        checkpoint.path_of(Path("state"), 99).write_bytes(b"PAR1")
        wait_until(lambda: "damaged" in client.get("/healthz").json()["detail"])
        shutil.rmtree("state")
        wait_until(lambda: "no checkpoint" in client.get("/healthz").json()["detail"])
        assert forecast(client, "a")["seq"] == 3
        count("third.csv", "b,D\n")
        wait_until(lambda: client.get("/healthz").json()["status"] == "ok")
        assert forecast(client, "b")["seen"]


def test_the_commands():
    Path("in.csv").write_text("key,outcome\na,H\n")
    line = "run in.csv --key key --outcome outcome --outcomes H,A --serve 0 --log-format json"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    token = os.environ | {"URNSTREAM_TOKEN": "sesame"}
    with subprocess.Popen([COMMAND, *line.split()], env=token, **pipes) as process:
        try:
            address = json.loads(process.stderr.readline())["message"].split()[-1]
            process.stdout.readline()
            headers = {"Authorization": "Bearer sesame"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False) as client:
                wait_until(lambda: client.get("/healthz").is_success)
                assert forecast(client, "a")["seq"] == 1
            DirichletState(LABELS).save("s.parquet")
            taken = command("serve", "s.parquet", "--port", client.base_url.port, ok=False)
            assert "in use. Give another port" in taken.stderr
        finally:
            process.terminate()
        logs = process.stderr.read()
    assert process.returncode == 0
    assert "1 accepted" in json_lines(logs)[-1]["message"]
    assert "sesame" not in logs
    code = "import sys; sys.modules['fastapi'] = None; from urnstream.cli.main import main; main()"
    assert (
        "pip install '.[serve]'"
        in subprocess.run([sys.executable, "-c", code, "serve", "s"], **pipes).stderr
    )
