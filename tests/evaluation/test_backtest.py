import json
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from support import LABELS, cli, csv_text, priced
from urnstream import UrnstreamError, backtest

LOG = Path("log.csv")
JOB = {"key": "key", "outcome": "outcome", "odds": "H_odds,D_odds,A_odds"}


def test_figures_match_a_plain_loop(batch_rows):
    batch_rows(97)
    events, counts, profits, bets, losses = priced(800), defaultdict(Counter), [0], 0, [0, 0]
    LOG.write_text(csv_text(events))
    for event in events.to_pylist():
        seen, result = counts[event["key"]], event["outcome"]
        p = {o: (seen[o] + 1) / (seen.total() + 3) for o in LABELS}
        odds = {o: 1 + 0.98 * (event[f"{o}_odds"] - 1) for o in LABELS}
        backed = [o for o in LABELS if p[o] * odds[o] > 1.05]
        won = event[f"{result}_odds"] * (result in backed) - len(backed)
        profits.append(profits[-1] + won - 0.02 * max(won, 0))
        bets += len(backed)
        losses[0] -= math.log(p[result]) / 800
        losses[1] += math.log(1.05 * event[f"{result}_odds"]) / 800
        seen[result] += 1
    found = backtest(LOG, commission=0.02, **JOB).figures
    drawdown = max(np.maximum.accumulate(profits) - profits)
    names = ("bets", "profit", "return", "drawdown", "log_loss", "market_log_loss")
    expected = [bets, profits[-1], profits[-1] / bets, drawdown, *losses]
    assert [found[name] for name in names] == pytest.approx(expected)
    assert found["profit_se"] == pytest.approx(np.diff(profits).std() * 800**0.5, rel=0.5)


@pytest.mark.parametrize(("bias", "sign"), [(0, -1), (0.12, 1)])
def test_it_loses_to_a_fair_market_and_beats_a_biased_one(bias, sign):
    LOG.write_text(csv_text(priced(30_000, bias=bias)))
    found = backtest(LOG, time="time", **JOB).figures
    assert sign * found["return"] > 3 * found["return_se"]


def test_the_command():
    LOG.write_text(csv_text(priced(500)))
    arguments = ["backtest", LOG, *(f"--{name}={value}" for name, value in JOB.items())]
    found = json.loads(cli(*arguments, "--json", "--kelly", 0.25, "--report", "r.html").stdout)
    assert 0 < found["turnover"] < 0.25 * found["events"] == 125
    assert "Would these bets have paid?" in Path("r.html").read_text()
    assert "worst drawdown" in cli(*arguments).stdout


def test_a_log_that_runs_backwards_must_be_sorted():
    events = priced(300)
    LOG.write_text(csv_text(events))
    expected = backtest(LOG, time="time", **JOB).figures
    LOG.write_text(csv_text(events.sort_by([("time", "descending")])))
    with pytest.raises(UrnstreamError, match="--sort"):
        backtest(LOG, time="time", **JOB)
    assert backtest(LOG, time="time", sort=True, **JOB).figures == expected


@pytest.mark.parametrize("pooled", [{"adaptive": True}, {"market_prior": "learn"}])
def test_learning_across_keys_needs_the_whole_log_in_order(pooled):
    LOG.write_text(csv_text(priced(300).sort_by("key")))
    assert backtest(LOG, time="time", **JOB).figures["bets"] > 0
    with pytest.raises(UrnstreamError, match="--sort"):
        backtest(LOG, time="time", **JOB, **pooled)


def test_a_backtest_whose_only_result_has_no_usable_odds():
    """The first price fills a quote, so there is a trade to settle and no log loss to compare."""
    log = pa.table({"won": [None, "y"], "y": [0.1, 0.6], "n": [0.92, 0.1]})
    job = {"outcome": "won", "outcomes": "y,n", "odds": "y,n", "pending": True}
    with pytest.raises(UrnstreamError, match="No event has usable odds"):
        backtest(log, quotes=True, min_events=0, odds_format="price", **job)
