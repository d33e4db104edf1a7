"""Prices and fills that come before their results."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import LABELS, assert_same_rows, csv_text, in_pieces, priced, reloaded
from urnstream import DirichletState, UrnstreamError, backtest, evaluate, replay

ODDS = [f"{label}_odds" for label in LABELS]
SIGNALS = {"odds": ODDS, "market_prior": "learn", "quotes": True, "time": "time"}
BOOK = {"outcome": "won", "key": "key", "outcomes": "y,n", "pending": True, "odds": "y,n"}


def split_feed(joined, *, ids):
    """Two stale prices and the true one for each event. With ids, three events are open at once."""
    events, records = joined.to_pylist(), []
    for number, event in enumerate(events):
        event["id"] = f"match {number}"
    for group in np.array_split(events, len(events) // 3 if ids else len(events)):
        for scale in (0.9, 0.95, 1):
            stamp = {"outcome": None, "time": group[0]["time"]}
            records += [e | stamp | {name: e[name] * scale for name in ODDS} for e in group]
        records += [event | dict.fromkeys(ODDS) for event in group]
    return pa.Table.from_pylist(records)


def results_of(rows, like):
    return rows.filter(pa.compute.equal(rows["kind"], "result")).select(like.column_names)


def rows_of(text, **settings):
    Path("log.csv").write_text(text)
    summary = replay("log.csv", output="out.parquet", **BOOK | settings)
    return pq.read_table("out.parquet").to_pydict(), summary


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    "model", [{}, {"half_life": "1h"}, {"window": 20}, {"adaptive": True}, {"markets": {}}], ids=str
)
def test_a_split_feed_gives_the_signals_of_the_joined_one(model, ids):
    joined = priced(300)
    expected = DirichletState(LABELS, **model).update_many(joined, **SIGNALS)
    options = SIGNALS | {"pending": True, "event_id": "id" if ids else None}
    rows = in_pieces(DirichletState(LABELS, **model), split_feed(joined, ids=ids), **options)
    assert_same_rows(results_of(rows, expected), expected)
    names = ["key", "seq", "kind", "revision", *["label"] * ("markets" in model)]
    assert len(rows.group_by(names).aggregate([])) == len(rows)


def test_scores_and_bets_are_those_of_the_joined_log():
    joined = priced(600, bias=0.1)
    split, common = split_feed(joined, ids=True), {"key": "key", "outcome": "outcome"}
    pending = common | {"pending": True, "event_id": "id"}
    last_prices = split.filter(np.arange(len(split)) % 12 >= 6)
    found = backtest(last_prices, odds=ODDS, **pending).figures
    assert found == pytest.approx(backtest(joined, odds=ODDS, **common).figures)
    assert found["bets"] > 50
    quoting = {"quotes": True, "min_events": 0, "max_position": 1}
    assert backtest(last_prices, odds=ODDS, **pending, **quoting).figures["bets"] > 50
    assert (
        evaluate(split, **pending).to_dict()["scores"]
        == evaluate(joined, **common).to_dict()["scores"]
    )


def test_a_price_far_in_the_future_ages_nothing_for_good():
    text = "key,time,won,y,n\nk,2024-01-01,y,,\nk,2024-01-02,,1.9,1.9\nk,2024-01-01,y,,\n"
    rows, _ = rows_of(text, time="time", half_life="1d")
    assert (rows["n"], rows["seq"]) == ([1, 0.5, 2], [1, 1, 2])


def test_no_price_a_repeated_result_and_a_late_price():
    text = "key,id,won,y,n\nk,1,y,,\nk,1,y,,\nk,1,,1.9,1.9\nk,2,,1.9,1.9\nk,,,1.9,1.9\n"
    rows, summary = rows_of(text, event_id="id", quotes=True, min_events=0)
    assert rows["kind"] == ["result", "requote", "price", "price"]
    assert (rows["seq"], rows["id"]) == ([1, 1, 1, 1], ["1", "1", "1", "2"])
    assert rows["market_y"] == [None, None, None, 0.5]
    assert [bid is None for bid in rows["bid_y"]] == [False, True, True, False]
    assert (summary.tallies["repeated_results"], summary.tallies["late_prices"]) == (1, 1)
    assert "'id' is missing" in summary.first_reject


def test_pending_prices_are_bounded():
    prices = "".join(f"k,{number},,1.9,1.9\n" for number in range(1030))
    rows, summary = rows_of(f"key,id,won,y,n\n{prices}k,5,y,,\nk,6,y,,\n", event_id="id")
    assert (summary.tallies["dropped_prices"], rows["market_y"][-2:]) == (6, [None, 0.5])


FILLS = """key,id,won,y,n,buy_y,buy_n
k,1,,0.5,0.55,,
k,1,,0.4,,100,
k,2,,0.6,0.45,,
k,2,,,0.45,,-10
k,1,y,,,,
k,2,n,,,,
"""
TRADING = {"event_id": "id", "fill": "buy_y,buy_n", "quotes": True, "min_events": 0}


def test_fills_skew_quotes_at_once_and_results_settle_them():
    rows, _ = rows_of(FILLS, commission=0.1, **TRADING)
    assert rows["kind"] == ["price", "fill", "price", "fill", "result", "result"]
    assert rows["position_y"] == [0, 100, 100, 100, 0, 0]
    assert rows["position_n"] == [0, 0, 0, -10, -10, 0]
    assert rows["profit"] == pytest.approx([0, 0, 0, 0, 54, 54 - 5.5])
    assert rows["bid_y"][1] < rows["bid_y"][0]
    assert rows["bid_n"][1] > rows["bid_n"][0]


def test_a_restart_after_any_record_changes_no_row():
    expected, lines = rows_of(FILLS, **TRADING)[0], FILLS.splitlines(keepends=True)
    for cut in range(2, len(lines)):
        for text in ("".join(lines[:cut]), FILLS):
            Path("log.csv").write_text(text)
            replay("log.csv", state="state", output="parts.parquet", **BOOK | TRADING)
        assert pq.read_table("parts.parquet").to_pydict() == expected
        for folder in ("state", "parts.parquet"):
            shutil.rmtree(folder)


def test_a_key_with_a_position_does_not_expire():
    days = "".join(f"k{i},2024-01-{1 + i // 1000:02},y,,,,\n" for i in range(20_000))
    head = "key,time,won,y,n,buy_y,buy_n\nheld,2024-01-01,,0.4,,10,\n"
    text = f"{head}{days}held,2024-01-21,y,,,,\n"
    rows, _ = rows_of(text, time="time", expire="1d", fill="buy_y,buy_n")
    assert rows["profit"][-1] == pytest.approx(6)


def test_sorting_keeps_prices_with_their_results():
    split = split_feed(priced(90).set_column(1, "time", [np.arange(90) + 10**9]), ids=False)
    Path("a.csv").write_text(csv_text(split).replace("None", ""))
    late_first = split.take(np.argsort(-np.array(split["time"]), kind="stable"))
    Path("b.csv").write_text(csv_text(late_first).replace("None", ""))
    settings = SIGNALS | {"key": "key", "outcome": "outcome", "pending": True, "sort": True}
    for name in "ab":
        replay(f"{name}.csv", output=f"{name}.parquet", **settings)
    assert_same_rows(pq.read_table("b.parquet"), pq.read_table("a.parquet"))


def test_one_column_may_hold_each_markets_book():
    Path("markets.csv").write_text("key,outcome\nrace,Red\nrace,Blue\nrace,Grey\nset,1\nset,2\n")
    Path("log.jsonl").write_text(
        '{"key": "race", "book": {"Grey": 4, "Red": 2, "Blue": 4}}\n'
        '{"key": "set", "book": {"2": 5, "1": 1.25}}\n'
        '{"key": "other", "book": {"x": 2}}\n'
        '{"key": "race", "won": "Red"}\n'
    )
    settings = {"key": "key", "outcome": "won", "markets": "markets.csv", "pending": True}
    summary = replay("log.jsonl", odds="book", output="out.parquet", **settings)
    race = [0.5, 0.25, 0.25]
    assert pq.read_table("out.parquet")["market"].to_pylist() == [*race, 0.8, 0.2, *race]
    assert summary.rejected == 1


def test_without_the_flag_the_reject_names_it():
    _, summary = rows_of("key,won,y,n\nk,y,1.9,1.9\nk,,1.9,1.9\n", pending=None)
    assert "--pending" in summary.first_reject
    with pytest.raises(UrnstreamError, match="--event-id needs --pending"):
        rows_of("key,won,y,n\nk,y,1.9,1.9\n", pending=None, event_id="key")


HEAD = "key,id,won,y,n,buy_y,buy_n\n"


@pytest.mark.parametrize("quantity", ['"1,000"', "ten", "1O", "inf"])
def test_a_fill_that_is_no_number_is_set_aside_and_spoils_no_price(quantity):
    text = f"{HEAD}k,1,,0.6,0.44,,\nk,1,,0.6,,{quantity},\nk,1,y,,,NA,\n"
    rows, summary = rows_of(text, **TRADING)
    assert (rows["kind"], rows["market_y"][1]) == (["price", "result"], pytest.approx(0.6 / 1.04))
    assert "'buy_y', 'buy_n' is not a number" in summary.first_reject


def test_a_late_fill_needs_a_price_of_its_own():
    rows, summary = rows_of(f"{HEAD}k,1,y,0.2,0.84,,\nk,1,,,,10,\nk,1,,0.2,,10,\n", **TRADING)
    assert (rows["profit"], summary.tallies["unbooked_fills"]) == ([0, 0, 8], 1)


def test_a_fill_alone_cannot_tell_cents_from_decimal_odds():
    text = f"{HEAD}k,1,,60,,10,\nk,1,y,,,,\n"
    with pytest.raises(UrnstreamError, match="--odds-format"):
        rows_of(text, **TRADING)
    assert rows_of(text, odds_format="cents", **TRADING)[0]["profit"] == [0, 4]


def test_swapped_sides_stop_the_run():
    with pytest.raises(UrnstreamError, match="Swap the columns"):
        rows_of("key,won,y,n,a,b\n" + "k,,0.48,0.48,0.52,0.52\n" * 5, lay="y=a,n=b")


@pytest.mark.parametrize("change", [{"pending": False}, {"event_id": ""}, {"fill": ""}], ids=str)
def test_a_restart_may_not_strand_a_position(change):
    Path("log.csv").write_text(f"{HEAD}k,1,,0.4,,10,\n")
    replay("log.csv", state="state", **BOOK | TRADING)
    with pytest.raises(UrnstreamError, match="holds positions"):
        replay("log.csv", state="state", **change)


def test_a_closed_market_takes_the_result_that_settles_it():
    lines = ['{"key": "k", "book": {"y": 2, "n": 1.9}, "got": {"y": 10, "x": 1}}\n']
    settings = BOOK | {"odds": "book", "fill": "got", "markets": "markets.csv", "state": "state"}
    found = []
    for status in ("", "closed", "closed"):
        Path("markets.csv").write_text(f"key,outcome,status\nk,y,{status}\nk,n,{status}\n")
        Path("log.jsonl").write_text("".join(lines))
        found.append(replay("log.jsonl", **settings))
        lines.append('{"key": "k", "won": "y"}\n')
    assert found[0].tallies["unmatched_fills"] == 1
    assert found[1].rows["profit"].to_pylist() == [5, 5]
    assert "is closed" in found[2].first_reject


def test_a_result_learns_from_the_context_of_its_price():
    joined = priced(120).append_column("id", [np.arange(120)])
    joined = joined.append_column("venue", [[f"v{o}" for o in joined["outcome"].to_pylist()]])
    records = []
    for pair in np.array_split(joined.to_pylist(), 60):
        records += [event | {"outcome": None} for event in pair]
        records += [event | {"venue": None} for event in pair]
    expected = DirichletState(LABELS, context="venue").update_many(joined, emit="before")
    options = {"emit": "before", "pending": True, "event_id": "id"}
    rows = DirichletState(LABELS, context="venue").update_many(
        pa.Table.from_pylist(records), **options
    )
    assert_same_rows(results_of(rows, expected), expected)


@pytest.mark.parametrize("how", [{"where": "outcome <> 'D'"}, {"pending": True, "event_id": "id"}])
def test_a_backtest_that_never_sees_the_draws_cannot_tell(how):
    events = priced(900).append_column("id", [np.arange(900)])
    text = csv_text(events)
    Path("log.csv").write_text(text.replace(",D,", ",,") if "pending" in how else text)
    backtest(
        "log.csv",
        outcome="outcome",
        odds=ODDS,
        outcomes=LABELS,
        prior=[3e4, 1, 2e4],
        report="r.html",
        **how,
    )
    assert "This log cannot tell" in Path("r.html").read_text()


def test_a_repeat_is_caught_for_thousands_of_results_and_the_memory_of_them_is_bounded():
    state, options = DirichletState(LABELS), {"pending": True, "event_id": "id"}

    def kinds(ids):
        events = {"key": ["k"] * len(ids), "outcome": ["H"] * len(ids), "id": np.array(ids)}
        return set(state.update_many(events, **options)["kind"].to_pylist())

    for end in (5000, 10_241, 25_000):
        assert kinds(range(state.predict("k").seq, end)) == {"result"}
        state = reloaded(state)
        assert kinds(range(max(end - 8192, 0), end)) == {"requote"}
    assert kinds(range(10_000)) == {"result"}
