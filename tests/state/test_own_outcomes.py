"""Markets, open mode, expiry, the top outcomes, and rows of counts."""

from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from support import (
    LABELS,
    START,
    Live,
    append,
    assert_same_rows,
    cli,
    csv_text,
    in_pieces,
    json_lines,
    read_json_lines,
    stream,
    wait_until,
)
from urnstream import DirichletState, UrnstreamError, replay

MARKETS = {"match": LABELS, "vote": {"Ann": 3, "Bo": 2, "Cy": 1, "Di": 1, "Ed": 0.5}}


def shares(forecast):
    return dict(zip(forecast.outcomes, forecast.p.tolist(), strict=True))


def labelled(size, keys, labels, seed=0):
    events = stream(size, keys, seed)
    drawn = np.random.default_rng(seed).zipf(1.3, size) % labels
    return events.set_column(1, "outcome", pa.array(drawn.astype(str)))


@pytest.mark.parametrize("settings", [{}, {"half_life": "1h"}, {"window": 30}])
@pytest.mark.parametrize("emit", ["after", "before"])
def test_each_market_counts_as_a_state_of_its_own(settings, emit):
    events, options = stream(3000, keys=2), {"time": "time", "emit": emit, "layout": "long"}
    markets = {"k0": dict(zip("DXHA", [2, 0.5, 1, 1], strict=True))}
    rows = in_pieces(DirichletState(LABELS, markets=markets, **settings), events, **options)
    for key, prior in (("k0", markets["k0"]), ("k1", dict.fromkeys(LABELS, 1))):
        ours = pc.field("key") == key
        alone = DirichletState(list(prior), prior, **settings)
        assert_same_rows(rows.filter(ours), alone.update_many(events.filter(ours), **options))


def test_outcomes_come_and_go_and_a_key_closes():
    state = DirichletState(markets=MARKETS)
    assert shares(state.update("vote", "bo", 2.5))["Bo"] == 0.45
    state.withdraw_outcome("vote", "Bo")
    state.add_outcome("vote", "Flo", prior=4.5)
    state.save("state.parquet")
    state = DirichletState.load("state.parquet")
    assert shares(state.predict("vote")) == {
        "Ann": 0.3,
        "Cy": 0.1,
        "Di": 0.1,
        "Ed": 0.05,
        "Flo": 0.45,
    }
    for key, label, message in [
        ("vote", "Bo", "not one of"),
        ("vote", "H", "'Ann'"),
        ("x", "H", "no outcomes"),
    ]:
        with pytest.raises(UrnstreamError, match=message):
            state.update(key, label)
    state.add_outcome("vote", "Bo")
    assert state.posterior("vote").alpha.tolist() == [3, 3.5, 1, 1, 0.5, 4.5]
    state.close("vote")
    with pytest.raises(UrnstreamError, match="Row 1: The key 'vote' is closed"):
        state.update_many({"key": ["match", "vote"], "outcome": ["H", "Ann"]})
    assert [state.predict(key).seq for key in MARKETS] == [0, 1]


def test_memory_follows_each_keys_own_outcomes():
    state = DirichletState(markets={"big": range(2000)} | {key: ["y", "n"] for key in range(1000)})
    assert state.table.records.used() < 10 * (2000 + 2 * 1000)


def test_a_state_can_gain_markets():
    plain = DirichletState(LABELS, window=50)
    plain.update_many(stream(500), time="time", emit="before")
    plain.save("state.parquet")
    state = DirichletState.load("state.parquet", markets={"vote": ["y", "n"]})
    more = stream(100, seed=1)
    assert_same_rows(state.update_many(more), plain.update_many(more, layout="long"))


@pytest.mark.parametrize("emit", ["after", "before"])
def test_open_mode_keeps_a_share_for_what_is_unseen(emit):
    events, seen = labelled(1500, 3, 150), defaultdict(Counter)
    rows = iter(in_pieces(DirichletState(prior=0.5, open=True), events, emit=emit).to_pylist())
    for event in events.to_pylist():
        counts = seen[event["key"]]
        counts.update([event["outcome"]] * (emit == "after"))
        total = counts.total() + 0.5 * (len(counts) + 1)
        for label, count in [("", 0), *counts.items()]:
            row = next(rows)
            assert (row["label"], row["p"]) == (label, (count + 0.5) / total)
        counts.update([event["outcome"]] * (emit == "before"))
    assert next(rows, None) is None


@pytest.mark.parametrize("settings", [{"open": True}, {"outcomes": range(40)}])
def test_top_keeps_the_likeliest(settings):
    events, forecasts = labelled(400, 2, 40), defaultdict(list)
    for row in DirichletState(**settings).update_many(events, layout="long").to_pylist():
        forecasts[row["key"], row["seq"]].append(row)
    expected = [r for rows in forecasts.values() for r in sorted(rows, key=lambda r: -r["p"])[:3]]
    assert DirichletState(**settings).update_many(events, top=3).to_pylist() == expected


@pytest.mark.parametrize("settings", [{}, {"window": 5}, {"open": True}, {"adaptive": True}])
def test_expiry_does_not_depend_on_when_memory_is_freed(settings):
    events, options = stream(3000, keys=60), {"time": "time", "emit": "before"}
    states = [DirichletState(LABELS, expire="4h", **settings) for _ in range(2)]
    rows = states[0].update_many(events, top=1, **options)
    assert_same_rows(in_pieces(states[1], events, top=1, **options), rows)
    last = {}
    for event, seq in zip(events.to_pylist(), rows["seq"].to_pylist(), strict=True):
        time, count = last.get(event["key"], (0, 0))
        last[event["key"]] = event["time"], 1 + count * (event["time"] - time <= 4 * 3600)
        assert seq == last[event["key"]][1]
    live = {key: count for key, (time, count) in last.items() if event["time"] - time <= 4 * 3600}
    assert 0 < len(live) == len(states[0]) < 60
    assert {key: states[0].predict(key).seq for key in last} == dict.fromkeys(last, 0) | live


def test_memory_and_checkpoints_level_off_on_endless_new_keys():
    state, used = DirichletState(LABELS, expire="1000s", intervals=False), []
    for start in range(0, 200_000, 5000):
        keys = np.arange(start, start + 5000)
        state.update_many({"key": keys, "outcome": ["H"] * 5000, "t": START + keys}, time="t")
        used.append(len(state.table))
    assert max(used) < 10_000
    state.save("state.parquet")
    assert pq.read_metadata("state.parquet").num_rows <= 1001 + 64
    assert len(DirichletState.load("state.parquet")) == 1001


def test_an_expired_market_stays_listed():
    state = DirichletState(markets=MARKETS, expire="1h")
    state.update("vote", "Ann", time=START)
    for minute in range(120, 240):  # long enough to show that the dates are right
        state.update("match", "H", time=START + 60 * minute)
    state.sweep()
    assert shares(state.predict("vote"))["Ann"] == 0.4
    assert state.update("vote", "Bo", time=START + 14_400).n == 1


def test_rows_of_counts():
    rng = np.random.default_rng(0)
    steady = rng.multinomial(50, [0.5, 0.3, 0.2], 200)
    bursty = rng.multinomial(50, rng.dirichlet([2, 1, 1], 200))
    for counts, widened in ((steady, False), (bursty, True)):
        table = dict(zip("hda", counts.T, strict=True))
        state = DirichletState(LABELS, window=100)
        rows = state.update_many(table, key=None, counts=list("hda")).to_pylist()
        assert state.posterior("all").counts.tolist() == counts[100:].sum(axis=0).tolist()
        assert (rows[-1]["seq"], rows[-1]["outcome"]) == (200, None)
        assert (rows[-1]["dispersion"] > 2) == widened
    Path("log.csv").write_text("k,yes,no,id\na,3,1,007\na,x,1,008\n")
    done = cli("replay", "log.csv", "--key", "k", "--counts", "yes,no", "--keep", "id")
    assert [(row["p_yes"], row["id"]) for row in json_lines(done.stdout)] == [(4 / 6, "007")]
    assert "The count is 'x'" in done.stderr


def test_the_markets_file_is_followed():
    table, log = Path("markets.csv"), Path("log.csv")
    table.write_text("Key;Outcome;Prior\nvote;Ann;2,5\nvote;Bo;\nrain;y;\nrain;n;\n")
    log.write_text("key,outcome\nvote,Bo\nvote,Cy\n")
    job = {"key": "key", "outcome": "outcome", "state": "state", "output": "out.jsonl"}
    with Live(log, markets=table, **job) as live:
        live.wait_for(1, rejected=1)
        table.write_text("key,outcome,status\nvote,Bo,\nvote,Cy,\nrain,y,closed\nrain,n,\n")
        wait_until(lambda: "Cy" in live.summary.state.predict("vote").outcomes)
        append(log, "vote,Cy\nvote,Ann\nrain,n\n")
        live.wait_for(2, rejected=3)
    rows = [(row["label"], row["p"]) for row in read_json_lines("out.jsonl")]
    assert rows == [("Ann", 2.5 / 4.5), ("Bo", 2 / 4.5), ("Bo", 0.5), ("Cy", 0.5)]
    assert "Cy" in cli("predict", "state", "vote").stdout


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,y,1,", "listed twice"),
        ("a,n,0,", "prior is 0"),
        ("a,n,many,", "prior is 'many'"),
        ("a,,1,", "'outcome' is missing"),
        ("a,n,1,gone", "status is 'gone'"),
        ("b,n,1,withdrawn", "'b' needs"),
    ],
)
def test_a_bad_table_is_named_by_row(row, message):
    Path("markets.csv").write_text(f"key,outcome,prior,status\na,y,1,\n{row}\n")
    Path("log.csv").write_text("key,outcome\na,y\n")
    with pytest.raises(UrnstreamError, match=f"markets.csv:3: .*{message}"):
        replay("log.csv", key="key", outcome="outcome", markets="markets.csv")


def test_open_mode_has_limits():
    state = DirichletState(open=True)
    with pytest.raises(UrnstreamError, match=r"Row 10000: .* 10,000 outcomes already"):
        state.update_many({"outcome": range(10_001)}, key=None)
    with pytest.raises(UrnstreamError, match="too long"):
        state.update_many({"outcome": ["x" * 5000]}, key=None)
    assert len(state) == 0


def test_a_label_past_the_limit_is_set_aside_and_batches_follow_their_cells():
    labels = [*range(10_002), 5, 10_001]
    Path("log.csv").write_text("k,o\n" + "".join(f"a,{label}\n" for label in labels) + "b,10001\n")
    sizes = []
    job = {"key": "k", "outcome": "o", "open": True, "intervals": False, "top": 1}
    summary = replay("log.csv", watch=lambda summary: sizes.append(len(summary.rows)), **job)
    assert (summary.accepted, summary.rejected, sum(sizes)) == (10_002, 3, 10_002)
    assert max(sizes) <= 2000  # two million cells, as the key gains a label with each event


def test_open_mode_matches_named_outcomes_in_any_case_and_names_other_twins(caplog):
    state = DirichletState(["yes"], open=True)
    state.update_many({"outcome": ["YES", "no", "yes", "No"]}, key=None)
    assert state.posterior("all").counts.tolist() == [0, 2, 1, 1]
    assert "'no', 'No' are counted apart" in caplog.text
    with pytest.raises(UrnstreamError, match="is open"):
        state.add_outcome("all", "maybe")


def test_sorting_keeps_labels_while_expired_keys_are_swept(batch_rows, monkeypatch):
    monkeypatch.setattr("urnstream.state.key_table._FIRST_SWEEP_NUMBERS", 0)
    batch_rows(50)
    events = labelled(1000, 40, 300)
    Path("log.csv").write_text(csv_text(events))
    job = {"key": "key", "outcome": "outcome", "time": "time", "top": 1, "output": "out.parquet"}
    replay("log.csv", open=True, expire="1h", sort=True, **job)
    assert pq.read_table("out.parquet")["outcome"].to_pylist() == events["outcome"].to_pylist()


def test_a_changed_table_applies_to_the_events_that_follow_it():
    table, log = Path("markets.csv"), Path("log.csv")
    table.write_text("key,outcome\ne,red\ne,blue\n")
    log.write_text("key,outcome\ne,red\n")
    with Live(log, markets=table, key="key", outcome="outcome") as live:
        live.wait_for(1)
        table.write_text("key,outcome\ne,blue\nnew,a\n")
        append(log, "e,red\nnew,a\n")
        live.wait_for(2, rejected=1)
    assert live.summary.state.predict("e").outcomes == ("blue",)
    assert "new" in live.summary.state


def test_columns_of_counts_do_not_swap_when_outcomes_move():
    Path("log.csv").write_text("a,b\n10,0\n")
    replay("log.csv", counts="a,b", outcomes="win,lose", state="state")
    Path("log.csv").write_text("a,b\n10,0\n10,0\n")
    with pytest.raises(UrnstreamError, match="Give --counts in the new"):
        replay("log.csv", outcomes="lose,win", state="state")
    state = replay("log.csv", counts="b,a", outcomes="lose,win", state="state").state
    assert state.posterior("all").counts.tolist() == [0, 20]


@pytest.mark.parametrize(
    "settings",
    [
        {"markets": {}},
        {"markets": {}, "expire": "20m", "window": 5},
        {"open": True, "expire": "20m", "intervals": False},
        {"expire": "20m", "half_life": "1h"},
    ],
)
def test_single_updates_equal_tables_while_markets_change(settings, monkeypatch):
    monkeypatch.setattr("urnstream.state.key_table._FIRST_SWEEP_NUMBERS", 50)
    rng = np.random.default_rng(0)
    single, batched = (DirichletState(LABELS, **settings) for _ in range(2))

    def attempt(action, *arguments, **options):
        try:
            return action(*arguments, **options)
        except UrnstreamError:
            return None

    counted = 0
    for event in stream(600, keys=8).to_pylist():
        key, label = event["key"], str(rng.choice([*LABELS, "X", "h"]))
        if rng.random() < 0.1:
            changes = [("add_outcome", "X"), ("withdraw_outcome", label), ("set_outcomes", LABELS)]
            name, *rest = [*changes, ("close",)][rng.integers(4)]
            for state in (single, batched):
                attempt(getattr(state, name), key, *rest)
        table = pa.Table.from_pylist([event | {"outcome": label}])
        rows = attempt(batched.update_many, table, weight="weight", time="time", layout="long")
        forecast = attempt(single.update, key, label, event["weight"], event["time"])
        assert (rows is None) == (forecast is None)
        counted += rows is not None
        other = f"k{rng.integers(8)}"
        pairs = [(single.predict(other, 7), batched.predict_many([other], 7, layout="long"))]
        for ours, theirs in pairs + [(forecast, rows)] * bool(forecast):
            assert (ours.seq, *ours.outcomes) == (
                theirs["seq"][0].as_py(),
                *theirs["label"].to_pylist(),
            )
            for name in {"p", "dispersion", "lower", "count_upper"} & {*theirs.column_names}:
                np.testing.assert_allclose(getattr(ours, name), theirs[name], rtol=1e-12)
    assert counted > 250


def test_a_forecast_made_while_outcomes_are_being_listed_is_not_remembered():
    state = DirichletState(markets={"race": ["a", "b"]})
    assert ("race" in state, "other" in state) == (True, False)
    state.set_outcomes("race", (o for o in "abcd" if o not in state.predict("race").outcomes))
    assert state.predict("race").outcomes == ("c", "d")
    with pytest.raises(UrnstreamError, match="not one of"):
        state.update("race", "a")
