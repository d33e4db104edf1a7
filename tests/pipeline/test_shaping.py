"""A shaped feed gives the rows of the plain log that a script in front of it would have made."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import soak
from support import (
    ROOT,
    START,
    Live,
    assert_same_rows,
    assert_same_state,
    in_pieces,
    read_json_lines,
)
from urnstream import DirichletState, UrnstreamError, backtest, evaluate, fit, plugins, replay
from urnstream.contract import Batch

MOVES = ["down", "flat", "up"]
SHAPE = {"explode": "mc.rc", "derive": ["key=mc.id || '/' || mc.rc.id"], "moves": True}
SHAPE |= {"where": "mc.rc.ltp IS NOT NULL", "key": "key", "outcome": "mc.rc.ltp", "time": "pt"}


def messages(size, seed=0, first=0):
    rng = random.Random(seed)

    def runner():
        return {"id": rng.randrange(3), "ltp": rng.choice([None, 1.5, 2.0, 9.5, 10.0])}

    def market():
        return {"id": rng.choice("ab"), "rc": [runner() for _ in range(rng.randrange(4))]}

    return [
        {"pt": START + i, "mc": [market() for _ in range(rng.randrange(3))] or None}
        for i in range(first, first + size)
    ]


def by_script(records, expire=float("inf")):
    """The events, and how many elements or empty records are left out."""
    events, previous, filtered = [], {}, 0
    for record in records:
        runners = [(m["id"], r) for m in record["mc"] or () for r in m["rc"]]
        filtered += sum(runner["ltp"] is None for _, runner in runners) + (not runners)
        for market, runner in runners:
            key, price, time = f"{market}/{runner['id']}", runner["ltp"], record["pt"]
            if price is None:
                continue
            if key in previous and time - previous[key][1] <= expire:
                move = "up" if price > previous[key][0] else "down"
                move = "flat" if price == previous[key][0] else move
                events.append({"key": key, "outcome": move, "time": time})
            previous[key] = price, time
    return pa.Table.from_pylist(events), filtered


def expected_rows(records, **model):
    return DirichletState(MOVES, **model).update_many(by_script(records)[0], time="time")


def write(records, name="log.jsonl", mode="w"):
    with Path(name).open(mode) as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return name


@pytest.mark.parametrize("most_rows", [7, 100_000])
@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_any_format_and_batch_size(batch_rows, form, most_rows):
    batch_rows(most_rows)
    records = messages(150)
    write(records)
    pq.write_table(pa.Table.from_pylist(records), "log.parquet", row_group_size=40)
    pd.DataFrame([r | {"mc": json.dumps(r["mc"])} for r in records]).to_csv("log.csv")
    summary = replay(f"log.{form}", output="rows.parquet", **SHAPE)
    rows = pq.read_table("rows.parquet")
    assert_same_rows(rows, expected_rows(records))
    assert (summary.rejected, summary.filtered) == (0, by_script(records)[1])
    assert summary.accepted == len(rows) + 6 == len(rows) + summary.tallies["first_values"]


TABLES = {
    "arrow": pa.Table.from_pylist,
    "pandas": pd.DataFrame,
    "pandas of arrays": lambda records: pa.Table.from_pylist(records).to_pandas(),
    "polars": pl.DataFrame,
    "dict": lambda records: {name: [r[name] for r in records] for name in ("pt", "mc")},
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind):
    records = messages(100)
    rows = DirichletState(MOVES).update_many(TABLES[kind](records), **SHAPE)
    assert_same_rows(rows, expected_rows(records))


def test_previous_values_are_saved_with_the_state():
    records = messages(40)
    rows = in_pieces(DirichletState(MOVES), pa.Table.from_pylist(records), **SHAPE)
    assert_same_rows(rows, expected_rows(records))


def test_a_bad_row_of_a_table_is_named_and_nothing_is_counted():
    state = DirichletState(MOVES)
    with pytest.raises(UrnstreamError, match=r"Row 1: .*'high'"):
        state.update_many({"p": [[1, 2, 3], [4, "high"]]}, None, "p", explode="p", moves=True)
    assert len(state) == 0
    with pytest.raises(UrnstreamError, match="--explode mc"):
        state.update_many(pa.Table.from_pylist(messages(9)), None, "mc.id")


def test_a_merged_state_goes_on_from_the_later_value():
    first, second = DirichletState(MOVES), DirichletState(MOVES)
    first.update_many({"p": [1, 1]}, None, "p", moves=True)
    second.update_many({"p": [9]}, None, "p", moves=True)
    rows = first.merge(second).update_many({"p": [5]}, None, "p", moves=True)
    assert rows.select(["outcome", "seq"]).to_pylist() == [{"outcome": "down", "seq": 2}]


def test_an_expired_key_begins_again_whenever_memory_is_freed():
    records = messages(200)
    state = DirichletState(MOVES, expire="6s")
    rows = state.update_many(pa.Table.from_pylist(records), **SHAPE)
    assert rows["outcome"].to_pylist() == by_script(records, expire=6)[0]["outcome"].to_pylist()

    def trade(key, price, time):
        table = {"key": [key], "outcome": [price], "t": [START + time]}
        return state.update_many(table, time="t", moves=True)["outcome"].to_pylist()

    assert trade("a/0", 5, 1000) == trade("lone", 1, 900) == []
    state.table.drop_by((START + 1000) * 10**9)
    assert (len(state.table), trade("a/0", 6, 1001)) == (1, ["up"])


def test_a_record_that_is_no_result_leaves_the_previous_value_alone():
    Path("log.csv").write_text("p,book\n,3\n5,\n,2.5\n4,\n")
    odds = "down=book,flat=book,up=book"
    replay("log.csv", outcome="p", moves=True, pending=True, odds=odds, output="rows.jsonl")
    rows = read_json_lines("rows.jsonl")
    found = [(row["kind"], row["outcome"]) for row in rows if row["kind"] != "requote"]
    assert found == [("price", None), ("price", None), ("result", "down")]


def test_moves_follow_the_sorted_order():
    records = messages(80)
    summary = replay(write(records[::-1]), output="rows.parquet", sort=True, **SHAPE)
    assert_same_rows(pq.read_table("rows.parquet"), expected_rows(records))
    assert summary.filtered == by_script(records)[1]


def test_a_restart_inherits_the_shape_even_from_a_run_that_gave_no_row():
    first = [{"pt": START - 1, "mc": [{"id": "a", "rc": [{"id": 0, "ltp": 3.0}]}]}]
    idle, records = [{"pt": START, "mc": None}], messages(60)
    replay(write(first), state="state", output="rows.parquet", **SHAPE)
    assert replay(write(idle, "idle.jsonl"), state="state", output="rows.parquet").filtered == 1
    replay(write(records[:30], mode="a"), state="state", output="rows.parquet")
    with Live(write(records[30:], mode="a"), state="state", output="rows.parquet") as live:
        live.wait_for(len(by_script(first + records)[0]) - len(by_script(first + records[:30])[0]))
    assert_same_rows(pq.read_table("rows.parquet"), expected_rows(first + records))


BEGUN = {"key": "k", "outcome": "c", "columns": "k,o,n", "where": "lower(k) <> 'z'", "keep": "m"}
BEGUN |= {"derive": ["u=upper(o)", "c=u || 'x'", "m=n"], "state": "state"}


@pytest.mark.parametrize(
    ("change", "refused"),
    [
        ({"where": "(LOWER( k )!='z')"}, None),
        ({"derive": ["m=n || n", "v = upper( o )", "c=v||'x'"]}, None),
        ({"where": "lower(k) <> 'Z'"}, "--where"),
        ({"where": ""}, "--where"),
        ({"derive": ["u=lower(o)", "c=u || 'x'", "m=n"]}, "--derive"),
        ({"derive": [*BEGUN["derive"], "k=n"]}, "--derive"),
        ({"columns": "o,k,n"}, "--columns"),
        ({"explode": "n"}, "--explode"),
        ({"moves": True}, "--moves"),
    ],
)
def test_a_restart_refuses_only_what_changes_the_counts_meaning(change, refused):
    Path("log.csv").write_text("a,p,1\n")
    replay("log.csv", **BEGUN)
    Path("log.csv").write_text("a,p,1\na,p,2\n")
    if refused:
        with pytest.raises(UrnstreamError, match=f"counted with {refused}"):
            replay("log.csv", **BEGUN | change)
    else:
        assert replay("log.csv", **BEGUN | change).state.predict("a").seq == 2


def test_moves_with_a_derived_context():
    records = messages(120)
    job = SHAPE | {"derive": [*SHAPE["derive"], "odd=pt::INT % 2"], "previous": 1}
    with pytest.raises(UrnstreamError, match=r"'od', which --context names.*'odd'"):
        replay(write(records), context="od", **job)
    replay(write(records), context="odd", state="state", output="rows.parquet", **job)
    plain = by_script(records)[0]
    plain = plain.append_column("odd", [plain["time"].to_numpy() % 2])
    expected = DirichletState(MOVES, context=["odd"], previous=1).update_many(plain, time="time")
    assert_same_rows(pq.read_table("rows.parquet"), expected)
    with pytest.raises(UrnstreamError, match="counted with --derive"):
        replay("log.jsonl", state="state", derive=[*SHAPE["derive"], "odd=pt::INT % 3"])


TROUBLED = """{"r": []}
{"r": [{"o": "x"}, {"o": "skip"}, {"o": "y"}]}
{"r": [{"o": "skip"}, {"o": "x"}, {"o": ["y"]}, {}, {"o": "y"}]}
{"r": 5}
{"r": [
{"r": {"o": "x", "n": NaN}}
"""
PICKY = {"explode": "r", "outcome": "r.o", "rejects": "bad.jsonl"}


def test_a_bad_element_is_set_aside_alone():
    Path("log.jsonl").write_text(TROUBLED)
    summary = replay("log.jsonl", where="r.o IS DISTINCT FROM 'skip'", **PICKY)
    assert (summary.accepted, summary.filtered, summary.state.outcomes) == (5, 3, ("x", "y"))
    bad, lines = read_json_lines("bad.jsonl"), TROUBLED.splitlines()
    assert [(r["position"], r["text"]) for r in bad] == [
        (f"log.jsonl:{line}", lines[line - 1]) for line in (3, 3, 4, 5)
    ]
    assert ["element 3" in bad[0]["reason"], "element 4" in bad[1]["reason"]] == [True, True]


def test_failing_commits_no_part_of_a_record():
    Path("log.jsonl").write_text(TROUBLED)
    settings = PICKY | {"where": "r.o IS DISTINCT FROM 'skip'", "outcomes": "x,y", "state": "s"}
    for _ in range(2):
        with pytest.raises(UrnstreamError, match=r"log.jsonl:3: .*element 3"):
            replay("log.jsonl", on_error="fail", **settings)
        assert DirichletState.load("s").predict("all").seq == 2
    assert replay("log.jsonl", **settings).state.predict("all").seq == 5


def test_rejects_grow_with_a_record_and_not_with_its_square():
    record = json.dumps({"r": [{"o": "x"}, *[{"other": "z" * 50}] * 2000]})
    Path("log.jsonl").write_text(record)
    replay("log.jsonl", **PICKY)
    texts = [row["text"] for row in read_json_lines("bad.jsonl")]
    assert (len(texts), texts[0], max(map(len, texts[1:]))) == (2000, record, 2000)


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
def test_an_array_that_is_not_exploded_is_pointed_out(name):
    write(messages(20))
    pq.write_table(pa.Table.from_pylist(messages(20)), "log.parquet")
    with pytest.raises(UrnstreamError, match=r"'mc' is an array. Give --explode mc "):
        replay(name, outcome="mc.id", where="mc.id IS NULL OR true", derive="x=1", keep="x")


def test_a_source_that_knows_nothing_of_shaping(monkeypatch):
    records = messages(50)

    class Plain:
        name = "plain"

        def __init__(self, request):
            self.columns = request.columns

        def open(self, position):
            self.next = (position or {}).get("next", 0)

        def read(self, limit):
            rows = records[self.next : self.next + min(limit, 9)]
            self.next += len(rows)
            table = pa.table({name: [json.dumps(r[name]) for r in rows] for name in self.columns})
            return Batch(table, lambda chosen: [("", "")] * len(chosen)) if rows else None

        def position(self, unread=0):
            return {"next": self.next - unread}

        def close(self):
            pass

    others = plugins.factory
    monkeypatch.setattr(plugins, "factory", lambda *a: Plain if "plain" in a else others(*a))
    replay("plain://", output="rows.parquet", **SHAPE)
    assert_same_rows(pq.read_table("rows.parquet"), expected_rows(records))


@pytest.mark.parametrize("as_table", [False, True])
def test_scores_and_fits_are_those_of_the_plain_log(as_table):
    records = messages(300)
    raw = pa.Table.from_pylist(records) if as_table else write(records)
    plain = by_script(records)[0]
    columns = {"key": "key", "outcome": "outcome", "time": "time"}
    scores, expected = evaluate(raw, **SHAPE), evaluate(plain, **columns)
    assert (scores.scores, scores.to_dict()["events"]) == (expected.scores, len(plain))
    fitted = fit(raw, **SHAPE)
    assert fitted.settings["prior"] == fit(plain, **columns).settings["prior"]
    Path("fitted.toml").write_text(fitted.to_toml())
    assert replay(write(records), config="fitted.toml").filtered == by_script(records)[1]

    odds = {"odds": "down=evens,flat=evens,up=evens"}
    bets = backtest(raw, **SHAPE | {"derive": [*SHAPE["derive"], "evens=2.75"]}, **odds)
    plain = plain.append_column("evens", [[2.75] * len(plain)])
    assert bets.figures == backtest(plain, **columns, **odds).figures


@pytest.mark.parametrize("judge", [evaluate, fit])
def test_first_values_alone_cannot_be_judged(judge):
    with pytest.raises(UrnstreamError, match="second value"):
        judge(pa.table({"k": ["a", "b"], "p": [1, 2]}), key="k", outcome="p", moves=True)


SAMPLES = {
    "access-log": (2, {"/": "2xx 2xx", "/static": "3xx 4xx 2xx", "/api": "2xx 2xx 5xx 4xx 2xx"}),
    "trades": (2, {"AAA": "flat down up up", "BBB": "up flat up"}),
    "exchange": (3, {"1.10|11": "down flat", "1.10|12": "up down", "1.20|11": "up"}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_shipped_configs(name):
    Path("examples").symlink_to(ROOT / "examples")
    summary = replay(config=ROOT / f"config/{name}.toml", output="rows.jsonl")
    outcomes = {}
    for row in read_json_lines("rows.jsonl"):
        assert row["time"].startswith("2024-03-04")
        outcomes[row["key"]] = f"{outcomes.get(row['key'], '')} {row['outcome']}".strip()
    assert (summary.rejected, summary.filtered, outcomes) == (0, *SAMPLES[name])


def test_kill_9(tmp_path):
    feed, state, stop, records = soak.Files(tmp_path), tmp_path / "state", threading.Event(), []
    options = {name: SHAPE[name] for name in ("explode", "where", "outcome", "time")}
    options |= {"derive": SHAPE["derive"][0], "outcomes": ",".join(MOVES)}
    feed.arguments += ["--moves", *(f"--{name}={value}" for name, value in options.items())]

    def grow():
        while not stop.wait(0.02):
            feed.send(more := messages(10, seed=len(records), first=len(records)))
            records.extend(more)

    with ThreadPoolExecutor(1) as thread:
        growing = thread.submit(grow)
        try:
            torn = [soak.kill_once(feed, state, at, random.Random(1)) for at in soak.MOMENTS]
        finally:
            stop.set()
    growing.result()
    unbroken = DirichletState(MOVES, half_life=soak.MODEL["half_life"])
    expected = unbroken.update_many(by_script(records)[0], time="time").drop_columns("time")
    with soak.running(feed.arguments, state) as process:
        soak.wait_for(lambda: soak.counted(state) >= len(expected), process, pause=0.05)
        process.terminate()
        assert process.wait(60) == 0
    assert any(torn)
    found = soak.differences(feed.rows(), expected.to_pylist())
    assert found == {"lost": 0, "doubled": 0, "wrong": 0}
    assert_same_state(DirichletState.load(state), unbroken)
