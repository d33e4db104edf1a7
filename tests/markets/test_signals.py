"""Signals in the rows of a replay or a run."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from support import (
    LABELS,
    START,
    Live,
    append,
    assert_same_rows,
    cells,
    cli,
    csv_text,
    in_pieces,
    json_lines,
    priced,
    read_json_lines,
    stream,
)
from urnstream import DirichletState, UrnstreamError, markets, replay

JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "output": "out.parquet"}
ODDS, LOG = "H_odds,D_odds,A_odds", Path("log.csv")


def rows_of(events, **settings):
    LOG.write_text(csv_text(events))
    replay(LOG, **JOB | settings)
    return pq.read_table("out.parquet")


@pytest.mark.parametrize("emit", ["after", "before"])
def test_columns_are_the_functions_and_odds_meet_the_earlier_forecast(emit):
    events = priced(600)
    settings = {"time": "time", "dispersion": "model", "emit": emit, "fee": 0.03, "kelly": 0.5}
    rows = rows_of(
        events, odds=ODDS, margin="shin", quotes=True, inventory=ODDS, risk_aversion=0.1, **settings
    )
    before = DirichletState(LABELS).update_many(events, time="time", emit="before")
    alpha, own = (cells(r, "p_{}") * (np.c_[r["n"]] + 3) for r in (before, rows))
    book = cells(events, "{}_odds")
    odds = markets.net_odds(1 / book, fee=0.03)
    expected = {"market": markets.implied(book, "shin"), "odds": odds}
    expected |= markets.edges(alpha, odds)._asdict()
    expected |= {"stake": markets.kelly(cells(before, "p_{}"), odds, 0.5)}
    expected |= markets.quotes(own, book, events=rows["n"], fee=0.03, risk_aversion=0.1)._asdict()
    for name, values in expected.items():
        np.testing.assert_allclose(cells(rows, name + "_{}"), values, atol=1e-9, err_msg=name)


def test_the_long_layout_and_restarts_give_the_same_signals():
    events = priced(900)
    settings = {"time": "time", "odds": ODDS, "market_prior": "learn", "alarm": "0.5,0.3,0.2"}
    settings |= {"quotes": True, "stale": "30m", "inventory": ODDS, "intervals": False}
    wide = rows_of(events, **settings)
    long = rows_of(events, layout="long", **settings)
    for name in ("bid", "edge", "blend"):
        np.testing.assert_array_equal(long[name], cells(wide, name + "_{}").ravel())
    for size in (1, 300, 301, 900):
        pieces = rows_of(events[:size], state="state", **settings)
    assert_same_rows(pieces, wide)
    ours = pl.from_arrow(wide).filter(key="k0")
    expected = markets.alarm([LABELS.index(label) for label in ours["outcome"]], [0.5, 0.3, 0.2])
    assert (ours["alarm_p"].to_list(), ours["alarm"].to_list()) == (
        expected.p_value.tolist(),
        expected.raised.tolist(),
    )


def test_measured_dispersion_widens_quotes():
    events = stream(3000, keys=1)
    rows = [rows_of(events, quotes=True, dispersion=kind)[-1:] for kind in ("model", "auto")]
    textbook, measured = (row["ask_H"][0].as_py() - row["bid_H"][0].as_py() for row in rows)
    assert measured > 3 * textbook
    state = DirichletState(LABELS)
    state.update_many(events)
    assert state.widened("k0").sum() < state.posterior("k0").alpha.sum() / 10


def test_a_stale_key_is_not_quoted():
    times = [("a", 0), ("a", 10), ("a", 500), ("a", 500), ("a", 510), *[("b", 900)] * 3, ("a", 520)]
    LOG.write_text("key,outcome,t\n" + "".join(f"{key},H,{START + t}\n" for key, t in times))
    replay(LOG, time="t", quotes=True, min_events=0, stale="1m", **JOB)
    quoted = pq.read_table("out.parquet")["bid_H"].is_valid().to_pylist()
    assert quoted == [1, 1, 0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("bias", [0, 0.12])
def test_the_blend_trusts_a_fair_market_and_finds_a_planted_bias(bias):
    events = priced(20_000, keys=10, bias=bias)
    rows = rows_of(events, odds=ODDS, market_prior="learn", time="time")
    happened = np.c_[rows["outcome"]] == LABELS
    market, blend = (-np.log(cells(rows, n)[happened]).mean() for n in ("market_{}", "blend_{}"))
    if bias:
        assert blend < market - 0.015
        assert (cells(rows, "blend_{}") - cells(rows, "market_{}"))[-2000:, 0].mean() > 0.7 * bias
    else:
        assert blend < market + 0.001


def test_a_given_strength():
    LOG.write_text("key,outcome,h,d,a\nk,H,2,4,4\nk,H,2,4,4\n")
    replay(LOG, odds="h,d,a", market_prior=9, **JOB)
    assert pq.read_table("out.parquet")["blend_H"].to_pylist() == [0.5, 0.55]


def test_bad_odds_give_null_signals_and_the_event_still_counts():
    books = ["2,3,4", ",3,4", "0,3,4", "4,4,4", "evens,3,4", '"1,9",3,4']
    LOG.write_text(
        "o,B365H,B365D,B365A\n" + "".join(f"{'HDA'[i % 3]},{b}\n" for i, b in enumerate(books))
    )
    done = cli("replay", LOG, "--outcome", "o", "--odds", "B365H,B365D,B365A")
    rows = json_lines(done.stdout)
    assert [row["odds_H"] for row in rows] == [2, None, None, None, None, pytest.approx(1.9)]
    assert (rows[3]["stake_A"], rows[3]["confidence_D"], rows[-1]["seq"]) == (None, None, 6)
    assert "4 events had missing, invalid or crossed odds" in done.stderr


@pytest.mark.parametrize("own", [False, True])
def test_the_inventory_file_is_followed(own):
    Path("held.csv").write_text("key,outcome,position\n")
    Path("markets.csv").write_text("key,outcome\nk,H\nk,A\n")
    LOG.write_text("key,outcome\nk,H\n")
    job = JOB | {"output": "out.jsonl", "layout": "long", "markets": "markets.csv" if own else None}
    with Live(
        LOG, quotes=True, min_events=0, max_position=5, inventory_file="held.csv", **job
    ) as live:
        live.wait_for(1)
        Path("held.csv").write_text("key,outcome,position\nk,H,3\nk,H,2\nother,A,9\n")
        append(LOG, "k,A\n")
        live.wait_for(2)
    rows = read_json_lines("out.jsonl")
    assert [(row["seq"], row["label"]) for row in rows if row["bid"] is None] == [(2, "H")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"odds": "x,y,z", "outcomes": None}, "Say which is which"),
        ({"odds": "x,y"}, "Say which is which"),
        ({"odds": "x,y,z", "market_prior": "some"}, "market_prior"),
        ({"inventory": "x,y,z"}, "needs --quotes"),
        ({"tick": 0.1}, "--tick needs --quotes"),
        ({"alarm": "0.5,0.5,0.5"}, "sum to 1"),
        ({"quotes": True, "stale": "5m"}, "needs --time"),
    ],
)
def test_bad_settings(settings, message):
    LOG.write_text("key,outcome,x,y,z\nk,H,2,3,4\nk,D,2,3,4\nk,A,2,3,4\n")
    with pytest.raises(UrnstreamError, match=message):
        replay(LOG, **JOB | settings)


def test_alarm_probabilities_go_by_position_even_if_they_look_like_labels():
    LOG.write_text("o\n" + "1\n1\n1\n1\n2\n2\n2\n3\n3\n4\n" * 50)
    replay(LOG, outcome="o", outcomes="1,2,3,4", alarm="0.4,0.3,0.2,0.1", output="out.parquet")
    assert not any(pq.read_table("out.parquet")["alarm"].to_pylist())


@pytest.mark.parametrize("odds", [ODDS, "A=A_odds,H=H_odds,D=D_odds"])
def test_keys_with_outcomes_of_their_own_get_the_same_signals(odds):
    events, options = priced(300), {"time": "time", "layout": "long", "quotes": True}
    options |= {"odds": odds, "inventory": odds, "market_prior": 20, "alarm": "H=0.5,D=0.3,A=0.2"}
    listed = {"k0": LABELS, "k1": LABELS[::-1], "k2": [*LABELS, "X"]}
    own, shared = (
        pl.from_arrow(state.update_many(events, **options)).sort("key", "seq", "label")
        for state in (DirichletState(markets=listed), DirichletState(LABELS))
    )
    assert_same_rows(*(rows.filter(pl.col("key") != "k2").to_arrow() for rows in (own, shared)))
    unpriced = own.filter(key="k2").select("market", "stake", "alarm", "bid")
    assert unpriced.null_count().row(0) == (len(unpriced),) * 4


def test_update_many_gives_the_signals_of_a_replay():
    events = priced(300)
    options = {
        "time": "time",
        "odds": ODDS,
        "quotes": True,
        "stale": "30m",
        "market_prior": "learn",
    }
    assert_same_rows(
        in_pieces(DirichletState(LABELS), events, **options), rows_of(events, **options)
    )


@pytest.mark.parametrize("key", ["junk", "a"])
@pytest.mark.parametrize("place", [0, 100])
def test_a_date_in_2099_does_not_end_quoting(key, place):
    keys, times = ["a"] * 200, list(range(START, START + 200))
    keys[place], times[place] = key, 4_070_908_800
    events = {"key": keys, "outcome": ["H"] * 200, "time": times}
    rows = DirichletState(LABELS).update_many(events, time="time", quotes=True, stale="1m")
    assert rows["bid_H"][place + 40 :].null_count == 0


def test_stakes_and_quotes_count_a_heavy_event_as_one_draw():
    events = priced(200).append_column("w", [[50.0] * 200])
    plain, heavy = (
        DirichletState(LABELS).update_many(events, weight=w, odds=ODDS, quotes=True, min_events=0)
        for w in (None, "w")
    )
    for name in ("bid_H", "ask_D", "confidence_H", "stake_A"):
        np.testing.assert_allclose(heavy[name], plain[name], atol=1e-9)
