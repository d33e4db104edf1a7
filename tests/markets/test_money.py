"""The numbers that money is put on, against optimisers and sums done by hand."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.optimize import minimize

from support import LABELS, cli, json_lines, priced
from urnstream import DirichletState, UrnstreamError, backtest, replay
from urnstream.markets import kelly, quotes

BACK, LAY = ["H_back", "D_back", "A_back"], ["H_lay", "D_lay", "A_lay"]


def row_for(back, lay=None, prior=1.0, **options):
    columns = dict(zip(BACK + LAY, [*back, *(lay or [None] * 3)], strict=True))
    events = pa.Table.from_pylist([{"key": "k", "outcome": None} | columns])
    options |= {"odds": BACK, "lay": lay and LAY, "pending": True}
    return DirichletState(LABELS, prior).update_many(events, **options).to_pylist()[0]


def values(row, name):
    return np.array([row[f"{name}_{label}"] for label in LABELS], float)


def test_quotes_lie_around_the_blend():
    row = row_for([1.25, 6, 12], prior=30, market_prior=10_000, quotes=True, min_events=0)
    assert row["blend_H"] == pytest.approx(0.76, abs=0.005)
    assert (row["bid_H"], row["ask_H"]) == (0.75, 0.77)


def test_min_events_counts_events_and_not_their_decayed_weight():
    pq.write_table(priced(60, keys=1), "log.parquet")
    summary = replay("log.parquet", outcome="outcome", half_life=5.3, quotes=True)
    assert summary.tallies["unquoted: too few events"] == 9
    assert summary.rows["bid_H"].null_count == 9


@pytest.mark.parametrize(
    ("held", "no_bid", "no_ask"),
    [([1000, 0], [1, 0], [0, 1]), ([1000, 1000], [0, 0], [0, 0]), ([-990, 10], [0, 1], [1, 0])],
)
def test_the_limit_is_on_net_exposure(held, no_bid, no_ask):
    bid, ask = quotes([50, 50], held, max_position=1000, risk_aversion=0)
    assert (np.isnan(bid).tolist(), np.isnan(ask).tolist()) == (no_bid, no_ask)


def test_an_inventory_key_that_never_comes_is_reported(caplog):
    Path("held.csv").write_text("key,outcome,position\nk0,H,5\nK-1,H,5\n")
    pq.write_table(priced(20), "log.parquet")
    replay("log.parquet", key="key", outcome="outcome", quotes=True, inventory_file="held.csv")
    assert "positions in 'K-1'," in caplog.text


@pytest.mark.parametrize(
    ("form", "book"),
    [
        (None, [1.25, 5, 20]),
        (None, [0.8, 0.2, 0.05]),
        ("cents", [80, 20, 5]),
        ("american", [-400, "+400", 1900]),
        ("fractional", ["1/4", "4-1", "19/1"]),
    ],
)
def test_formats(form, book):
    assert values(row_for(book, odds_format=form), "odds") == pytest.approx([1.25, 5, 20])


@pytest.mark.parametrize("rows", [1, 500])
@pytest.mark.parametrize(
    ("book", "fits"),
    [("97,2,2", "cents"), ("-400,400,1900", "american"), ("1/4,4/1,19/1", "fract")],
)
def test_a_feed_in_another_format_stops_with_no_stake(book, fits, rows):
    Path("log.csv").write_text("o,H,D,A\n" + f"H,{book}\n" * rows)
    job = ["log.csv", "--outcome", "o", "--outcomes", "H,D,A", "--odds", "H,D,A"]
    done = cli("replay", *job, ok=False)
    assert f"They fit {fits}" in done.stderr
    assert not any(row["stake_H"] for row in json_lines(done.stdout))


def test_mid_prices_a_little_under_one_are_no_arbitrage():
    row = row_for([0.495, 0.3, 0.2], prior=[495, 300, 200])
    assert values(row, "market") == pytest.approx(np.array([0.495, 0.3, 0.2]) / 0.995)
    assert values(row, "stake") == pytest.approx(0, abs=1e-9)


def test_the_mid_is_the_market_and_quotes_stay_behind_the_book():
    book = {"back": [0.52, 0.31, 0.2], "lay": [0.48, 0.29, 0.2], "prior": [800, 100, 100]}
    row = row_for(**book, quotes=True, min_events=0)
    assert values(row, "market") == pytest.approx([0.5, 0.3, 0.2])
    assert (row["bid_H"], row["ask_D"]) == (0.51, 0.3)
    assert row_for(**book, quotes=True, min_events=0, cross=True)["bid_H"] > 0.75
    assert row["lay_edge_D"] == pytest.approx(0.9 / 0.71 - 1)


def growth(p, gains, commission):
    return p @ np.log(np.maximum(1 + gains - commission * np.maximum(gains, 0), 1e-300))


@pytest.mark.parametrize("commission", [0, 0.05, 0.3])
@pytest.mark.parametrize("seed", range(6))
def test_kelly_on_both_sides_matches_an_optimiser(seed, commission):
    rng = np.random.default_rng(seed)
    p, mid = rng.dirichlet([6, 6, 6], 2)
    ask, bid = mid + rng.uniform(0.005, 0.03, 3), mid - rng.uniform(0.005, 0.03, 3)

    def worth(bought, sold):
        return growth(p, bought - bought @ ask - sold + sold @ bid, commission)

    row = row_for(list(ask), list(bid), prior=1000 * p, commission=commission)
    ours = worth(values(row, "stake") / ask, values(row, "lay_stake") / (1 - bid))
    backs_only = worth(kelly(p, 1 / ask, commission=commission) / ask, np.zeros(3))
    for found, most_sold in ((ours, 9), (backs_only, 0)):
        bounds = [(0, 9)] * 3 + [(0, most_sold)] * 3
        starts = rng.uniform(0, 0.2, (6, 6))
        best = max(
            -minimize(lambda x: -worth(x[:3], x[3:]), x, method="SLSQP", bounds=bounds).fun
            for x in starts
        )
        assert best - 1e-9 <= found <= best + 1e-3


def test_predict_gives_the_signals_of_a_price_record():
    pq.write_table(priced(200), "log.parquet")
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "market_prior": "learn"}
    job |= {"odds": "H_odds,D_odds,A_odds", "fee": 0.01, "kelly": 0.5}
    state = replay("log.parquet", state="state", **job).state
    price = {"key": ["k1"], "outcome": [""], "H_odds": [1.5], "D_odds": [4.2], "A_odds": [7]}
    job.pop("outcomes")
    [expected] = state.update_many(pa.table(price), pending=True, quotes=True, **job).to_pylist()
    for odds in ("1.5,4.2,7", "A=7,H=1.5,D=4.2"):
        [row] = json_lines(cli("predict", "state", "k1", "--odds", odds, "--quotes").stdout)
        assert row.pop("unquoted") is None
        assert row == pytest.approx({name: expected[name] for name in row})
        assert {"bid_H", "stake_A", "blend_D"} < set(row)
    assert "Say which" in cli("predict", "state", "k1", "--odds", "2,2", ok=False).stderr
    replay("log.parquet", state="plain", outcome="outcome", outcomes=LABELS)
    assert "format" in cli("predict", "plain", "--odds", "97,2,2", ok=False).stderr


def test_a_backtest_fills_the_quotes_that_the_market_crosses():
    # We quote 0.49/0.51 on both. A book of 0.40 and 0.62 sells us y, and buys n from us.
    log = {"won": ["y", "n", "y"], "y": [0.4, 0.4, 0.5], "n": [0.62, 0.62, 0.52]}
    job = {"outcome": "won", "outcomes": "y,n", "odds": "y,n", "prior": 1e7, "quotes": True}
    found = backtest(pa.table(log), min_events=0, risk_aversion=0, **job).to_dict()
    assert (found["fills"], found["profit"]) == (4, pytest.approx(2 * 0.51 - 2 * 0.49))
    assert found["drawdown"] == pytest.approx(2 * 0.49)
    with pytest.raises(UrnstreamError, match="--quotes"):
        backtest(pa.table(log), **job | {"quotes": False, "tick": 0.02})
