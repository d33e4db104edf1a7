"""`fit` finds what was planted, and its config means to the engine what it meant to the search."""

import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import cli, json_lines, stream
from urnstream import UrnstreamError, evaluate, fit, replay
from urnstream.evaluation import fitting


def fitted(events, **settings):
    pq.write_table(pa.table(events), "log.parquet")
    return fit("log.parquet", **{"key": "key", "outcome": "outcome"} | settings)


def urns(prior, half_life=np.inf, timed=False, keys=300, steps=200):
    """Each event is drawn from the very forecast that these settings give."""
    rng, counts, parts = np.random.default_rng(0), np.zeros((keys, len(prior))), []
    clock, every = np.full(keys, 1.6e9), np.arange(keys)
    for _ in range(steps):
        gaps = rng.choice([1, 10, 900], keys)
        clock = clock + gaps
        counts *= 2 ** (-gaps[:, None] / half_life) if timed else 1
        alpha = (counts + prior).cumsum(axis=1)
        outcome = (rng.random((keys, 1)) * alpha[:, -1:] > alpha).sum(axis=1)
        counts *= 1 if timed else 2 ** (-1 / half_life)
        counts[every, outcome] += 1
        parts.append(pa.table({"key": every, "outcome": outcome, "time": clock}))
    return pa.concat_tables(parts)


@pytest.mark.parametrize("half_life", [np.inf, 12])
def test_a_planted_prior_and_half_life_are_found(half_life):
    found = fitted(urns([4, 2, 1], half_life), time="time").settings
    assert found["prior"] == pytest.approx([4, 2, 1], rel=0.2)
    assert found.get("half_life", np.inf) == pytest.approx(half_life, rel=0.2)


def test_a_planted_half_life_in_time_is_found():
    found = fitted(urns([2, 1], 1200, timed=True), time="time").settings
    assert float(found["half_life"].removesuffix("m")) == pytest.approx(20, rel=0.2)


def test_the_strength_is_capped_where_keys_are_alike():
    result = fitted(urns([6e9, 4e9], keys=100, steps=2000), outcomes=["0", "1", "never"])
    assert result.capped
    assert "half_life" not in result.settings
    assert result.settings["prior"] == pytest.approx([600, 400, 0], abs=10)


@pytest.mark.parametrize(
    ("events", "settings"),
    [
        (stream(3000), {"time": "time", "weight": "weight"}),
        (stream(3000), {"outcome": None, "counts": "weight,time"}),
        (urns([2, 1], 1200, timed=True, keys=30).take(np.arange(5888) ^ 32), {"time": "time"}),
    ],
    ids=["ties and weights", "counts", "late events"],
)
def test_the_engine_scores_the_config_as_the_search_did(events, settings):
    result = fitted(events, output="fitted.toml", **settings)
    scores = evaluate(config="fitted.toml").scores["log_loss"]
    assert result.log_loss == pytest.approx(scores["model"]["value"], rel=1e-8)
    assert result.flat_log_loss == pytest.approx(scores["flat"]["value"], rel=1e-8)


@pytest.mark.parametrize(("keys", "steps", "kept"), [(1000, 20, 125), (4, 1500, 4)])
def test_a_long_log_is_sampled_whatever_the_batch_size(keys, steps, kept, batch_rows, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_EVENTS", 4000)
    events = urns([1, 1], keys=keys, steps=steps)
    result = fitted(events)
    assert result.keys == pytest.approx(kept, rel=0.05)
    assert result.events == min(result.keys * steps, 4000)
    batch_rows(333)
    assert fitted(events).settings == result.settings


def test_replay_takes_the_printed_config_with_any_labels():
    labels = sorted(['a"b', "c\\d", "e,f=g", "h\ni", "j\x7fk", "😀"])
    pq.write_table(pa.table({"what happened": labels * 5}), "log.parquet")
    done = cli("fit", "log.parquet", "--outcome", "what happened")
    assert "flat prior" in done.stderr
    assert tomllib.loads(done.stdout)["outcomes"] == labels
    Path("fitted.toml").write_text(done.stdout)
    rows = json_lines(cli("replay", "-c", "fitted.toml").stdout)
    assert [row["outcome"] for row in rows] == labels * 5


def test_refusals():
    with pytest.raises(UrnstreamError, match="is an input"):
        fitted(stream(10), output="log.parquet")
    with pytest.raises(UrnstreamError, match="share their outcomes"):
        fitted(stream(10), open=True)
    assert fitted(stream(1).drop(["weight"]), time="time", output="one.toml").events == 1
    with pytest.raises(UrnstreamError, match="is an input"):
        fit(config="one.toml", output="one.toml")


def test_the_config_reads_the_log_as_the_fit_did():
    Path("log.csv").write_text("outcome;w;time\nH;1,250;2\nA;2,500;1\nH;0,750;3\n")
    reading = {
        "outcome": "outcome",
        "weight": "w",
        "time": "time",
        "decimal": "comma",
        "sort": True,
    }
    fit("log.csv", output="fitted.toml", **reading)
    summary = replay(config="fitted.toml")
    assert (summary.accepted, summary.state.late_events) == (3, 0)
