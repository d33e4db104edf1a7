"""In a live run, quotes are withdrawn or renewed when no event comes to do it."""

from pathlib import Path

import polars as pl
import pytest

from support import Live, append, json_lines, wait_until
from urnstream import replay

FEED, ROWS = Path("feed.csv"), Path("rows.jsonl")
JOB = {"key": "key", "outcome": "won", "quotes": True, "min_events": 1, "output": ROWS}
JOB |= {"state": "state", "checkpoint_every": "0.05s"}


def rows(count):
    def whole():
        return json_lines(ROWS.read_text().rpartition("\n")[0]) if ROWS.exists() else []

    wait_until(lambda: len(whole()) >= count)
    return whole()


@pytest.mark.parametrize("time", [None, "time"])
def test_a_dead_feed_is_withdrawn_once_by_the_wall_clock(time):
    FEED.write_text("key,time,won\nk,2020-01-01,y\n")
    job = JOB | {"outcomes": "y,n", "stale": "0.5s", "time": time}
    with Live(FEED, **job):
        quoted, withdrawn = rows(2)
    assert (quoted["kind"], withdrawn["kind"]) == ("result", "requote")
    assert (quoted["bid_y"] > 0, withdrawn["bid_y"], withdrawn["seq"]) == (True, None, 1)
    with Live(FEED, **job) as live:
        live.wait_for(0)
        append(FEED, "k,2020-01-01,y\n")
        assert [row["kind"] for row in rows(3)[:3]] == ["result", "requote", "result"]
        assert rows(3)[2]["bid_y"] > 0


def test_a_changed_position_sends_a_row_for_its_key_alone():
    FEED.write_text("key,won\na,y\nb,y\n")
    Path("held.csv").write_text("key,outcome,position\n")
    job = JOB | {"outcomes": "y,n", "inventory_file": "held.csv"}
    with Live(FEED, **job):
        rows(2)
        Path("held.csv").write_text("key,outcome,position\nb,y,500\n")
        rows(3)
    Path("held.csv").write_text("key,outcome,position\n")
    with Live(FEED, **job):
        _, flat, long, flat_again = rows(4)
    assert (long["key"], long["kind"], flat_again["revision"]) == ("b", "requote", 2)
    assert long["bid_y"] < flat["bid_y"] == flat_again["bid_y"]


def test_closing_a_market_withdraws_its_quotes():
    FEED.write_text("key,won\na,y\n")
    Path("markets.csv").write_text("key,outcome,status\na,y,\na,n,\n")
    with Live(FEED, markets="markets.csv", **JOB):
        rows(2)
        Path("markets.csv").write_text("key,outcome,status\na,y,closed\na,n,closed\n")
        assert [row["bid"] is None for row in rows(4)] == [False, False, True, True]


def test_a_run_can_go_on_from_a_replay_into_the_same_output():
    FEED.write_text("key,time,won\nk,2020-01-01,y\n")
    job = JOB | {"outcomes": "y,n", "stale": "0.3s", "time": "time"}
    replay(FEED, **job)
    with Live(FEED, **job):
        assert rows(2)[1]["bid_y"] is None


def test_a_requote_names_no_event_and_so_quotes_none():
    FEED.write_text("key,id,won,y,n\nk,1,,1.9,1.9\nk,2,,3,1.4\nk,1,y,,\n")
    prices = {"pending": True, "event_id": "id", "odds": "y,n", "market_prior": 99, "min_events": 0}
    with Live(FEED, outcomes="y,n", **JOB | prices):
        requote = rows(4)[3]
    assert (requote["kind"], requote["id"], requote["bid_y"]) == ("requote", None, None)


def test_a_live_run_reports_an_inventory_key_that_it_has_not_seen(caplog):
    FEED.write_text("key,won\na,y\n")
    Path("held.csv").write_text("key,outcome,position\n")
    with Live(FEED, outcomes="y,n", inventory_file="held.csv", **JOB):
        rows(1)
        Path("held.csv").write_text("key,outcome,position\nA,y,500\n")
        wait_until(lambda: "positions in 'A'" in caplog.text)


@pytest.mark.parametrize(
    ("name", "read"), [("out.csv", pl.read_csv), ("out.parquet", pl.read_parquet)]
)
@pytest.mark.parametrize("replay_first", [True, False])
def test_a_replay_and_a_run_go_on_with_each_others_file(name, read, replay_first):
    held = Path("held.csv")
    job = JOB | {"outcomes": "y,n", "inventory_file": held, "output": name}
    FEED.write_text("key,won\n")
    held.write_text("key,outcome,position\n")

    def add(key):
        append(FEED, f"{key},y\n")

    def replayed():
        add("a")
        replay(FEED, **job)

    def counted_rows():
        if name.endswith("csv"):
            return Path(name).exists() and Path(name).read_text().count("\n") - 1
        return sum(len(read(part.read_bytes())) for part in Path(name).glob("part-*"))

    def followed():
        add("b")
        with Live(FEED, **job) as live:
            live.wait_for(1)
            held.write_text("key,outcome,position\nb,y,500\n")
            wait_until(lambda: counted_rows() == 2 + replay_first)

    for step in (replayed, followed) if replay_first else (followed, replayed):
        step()
    written = read(name).sort("key", maintain_order=True)
    assert written.select("key", "outcome").rows() == [("a", "y"), ("b", "y"), ("b", None)]
    assert written["bid_y"][2] < written["bid_y"][1] == written["bid_y"][0]
    if replay_first:
        assert "kind" not in written.columns
    else:
        assert written.select("kind", "revision").rows() == [*[("result", 0)] * 2, ("requote", 1)]
