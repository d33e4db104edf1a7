"""Scoring takes tables, and never rests on a leak."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support import LABELS, START, command, csv_text, priced
from urnstream import backtest, evaluate, fit

JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "time": "time"}


def coins(keys):
    """Fair coins at times 100, 99, 100, of which the first and the last fall alike."""
    flips = np.random.default_rng(0).choice(["H", "A"], (3000, 2))
    return {
        "key": keys * 3000,
        "outcome": flips[:, [0, 1, 0]].ravel(),
        "time": (START + 10 * np.arange(3000)[:, None] + [1, 0, 1]).ravel(),
    }


@pytest.mark.parametrize(
    ("keys", "model"),
    [(["x", "y", "z"], {"adaptive": True}), (["x"] * 3, {"half_life": 1, "prior": 0.5})],
)
def test_no_score_beats_a_fair_coin(keys, model):
    result = evaluate(coins(keys), **JOB | model | {"outcomes": ["H", "A"]})
    assert result.scores["log_loss"]["model"]["value"] > 0.69
    assert "as with --sort" in result.notes[-1]


def test_a_pipe_that_is_out_of_order_is_refused():
    log = csv_text(pl.DataFrame(coins(["x"] * 3))[:9].to_arrow())
    done = command("evaluate", "-", "--outcome", "outcome", "--time", "time", input=log, ok=False)
    assert "Give --sort" in done.stderr


@pytest.mark.parametrize("convert", [pl.from_arrow, lambda table: table.to_pandas()])
def test_a_table_scores_as_its_file_does(convert):
    events, odds = priced(400), "H_odds,D_odds,A_odds"
    Path("log.csv").write_text(csv_text(events))
    table = convert(events)
    assert evaluate(table, **JOB).scores == evaluate("log.csv", **JOB).scores
    assert (
        backtest(table, odds=odds, **JOB).figures == backtest("log.csv", odds=odds, **JOB).figures
    )
    assert fit(table, **JOB).settings | {"inputs": ["log.csv"]} == fit("log.csv", **JOB).settings


def test_polars_categories_score_as_their_text_does():
    events = pl.DataFrame(coins(["x", "y", "z"]))
    coded = events.cast({"key": pl.Categorical, "outcome": pl.Enum(LABELS)})
    assert evaluate(coded, **JOB).scores == evaluate(events, **JOB).scores
