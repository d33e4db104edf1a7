"""Scores against plain computations of their own, and the report."""

import html
import json
import math
from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binom

from support import LABELS, assert_same_rows, cli, stream
from urnstream import DirichletState, UrnstreamError, evaluate
from urnstream.evaluation import page
from urnstream.evaluation.key_errors import KeyErrors
from urnstream.evaluation.means import RunningMeans

COLUMNS = {"key": "key", "outcome": "outcome"}
MODELS = [{}, {"half_life": 20}, {"half_life": "1h"}, {"window": 30}, {"adaptive": True}]


def evaluated(events, **settings):
    pq.write_table(pa.table(events), "log.parquet")
    return evaluate("log.parquet", **COLUMNS | settings)


def forecasts(events, **model):
    state = DirichletState(LABELS, **model)
    return state.update_many(events, time="time", weight="weight", emit="before")


def frequencies(events, now):
    """A flat prior's forecast from the events that came before the time."""
    counts = [
        1 + sum(e["weight"] for e in events if e["outcome"] == label and e["time"] < now)
        for label in LABELS
    ]
    return [count / sum(counts) for count in counts]


def plain_scores(p, outcome):
    y = [label == outcome for label in LABELS]
    gaps = [a - b for a, b in zip(p, y, strict=True)]
    return {
        "log_loss": -math.log(p[y.index(True)]),
        "brier": sum(gap**2 for gap in gaps),
        "rps": sum(gap**2 for gap in accumulate(gaps)) / 2,
    }


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_scores_match_their_definitions(model):
    table, model = stream(300, keys=3), model | {"prior": 0.973}  # no p on the edge of a bin
    events, rows = table.to_pylist(), forecasts(table, **model).to_pylist()
    result = evaluated(table, outcomes=LABELS, time="time", weight="weight", ordered=True, **model)
    sums, gaps = Counter(), Counter()
    for event, row in zip(events, rows, strict=True):
        key, weight = event["key"], event["weight"]
        said = {
            "model": [row[f"p_{label}"] for label in LABELS],
            "flat": frequencies([e for e in events if e["key"] == key], event["time"]),
            "pooled": frequencies(events, event["time"]),
        }
        sums.update({"all": weight, key: weight})
        for who, p in said.items():
            for score, value in plain_scores(p, event["outcome"]).items():
                sums.update({(group, score, who): weight * value for group in ("all", key)})
        for label, p in zip(LABELS, said["model"], strict=True):
            gaps[int(20 * p)] += weight * (p - (label == event["outcome"]))
    for score in ("log_loss", "brier", "rps"):
        for who in ("model", "flat", "pooled"):
            expected = sums["all", score, who] / sums["all"]
            assert result.scores[score][who]["value"] == pytest.approx(expected)
            for row in result.by_key.to_pylist():
                expected = sums[row["key"], score, who] / sums[row["key"]]
                assert row[f"{score}_{who}".removesuffix("_model")] == pytest.approx(expected)
    error = sum(map(abs, gaps.values())) / (3 * sums["all"])
    assert result.scores["calibration_error"]["model"]["value"] == pytest.approx(error)


def test_the_published_ranked_probability_score():
    events = {"key": ["a"], "outcome": ["H"]}
    result = evaluated(events, outcomes=LABELS, prior=[8, 1, 1], ordered=True)
    assert result.scores["rps"]["model"]["value"] == pytest.approx(0.025)
    assert result.scores["rps"]["flat"]["se"] is None
    assert "shorter --horizon" in result.notes[0]


@pytest.mark.parametrize("horizon", [1, 12])
def test_intervals_meet_each_keys_next_events(horizon):
    table, model = stream(400, keys=3), {"horizon": horizon, "level": 0.8, "prior": 0.973}
    result = evaluated(table, outcomes=LABELS, time="time", weight="weight", **model)
    by_key, checks = defaultdict(list), defaultdict(list)
    for row in forecasts(table, **model).to_pylist():
        by_key[row["key"]].append(row)
    for rows, o in ((rows, label) for rows in by_key.values() for label in LABELS):
        for i in range(horizon, len(rows) - horizon + 1):
            count = sum(row["outcome"] == o for row in rows[i : i + horizon])
            for who, (lower, upper) in {
                "model": (rows[i][f"count_lower_{o}"], rows[i][f"count_upper_{o}"]),
                "multinomial": binom.ppf([0.1, 0.9], horizon, rows[i][f"p_{o}"]),
            }.items():
                miss = max(lower - count, 0) + max(count - upper, 0)
                checks[who].append((miss == 0, upper - lower, upper - lower + 10 * miss))
    for who, values in checks.items():
        actual = [scores[who]["value"] for scores in result.intervals.values()]
        assert actual == pytest.approx(np.mean(values, axis=0))


@pytest.mark.parametrize("settings", [{"outcomes": LABELS}, {"open": True}], ids=str)
def test_batch_size_changes_nothing(settings, batch_rows):
    settings = settings | {"time": "time", "weight": "weight", "horizon": 10}
    whole = evaluated(stream(2500), **settings).to_dict()
    batch_rows(37)
    assert evaluated(stream(2500), **settings).to_dict() == whole


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_later_events_change_no_earlier_forecast(model):
    table, cut = stream(600), 300
    cut += table["outcome"].to_pylist()[cut:].index("H")
    outcomes = table["outcome"].to_pylist()[:cut] + ["A"] * (600 - cut)
    changed = table.set_column(1, "outcome", [outcomes])
    one, other = (forecasts(t, horizon=10, **model).drop(["outcome"]) for t in (table, changed))
    assert_same_rows(one[: cut + 1], other[: cut + 1])
    assert one["p_A"][-1] != other["p_A"][-1]


def test_a_row_of_counts_scores_as_simultaneous_events():
    counts = np.random.default_rng(0).integers(0, 4, (40, 3))
    columns = dict(zip("npq", counts.T, strict=True))  # two of the names are the output's too
    tallied = evaluated({"key": [*"ab"] * 20, **columns}, outcome=None, counts="n,p,q")
    time, outcome = np.divmod(np.repeat(np.arange(120), counts.ravel()), 3)
    single = evaluated({"key": time % 2, "outcome": outcome, "time": time}, time="time")
    for score, entries in single.scores.items():
        for who, entry in entries.items():
            assert tallied.scores[score][who]["value"] == pytest.approx(entry["value"])
    assert (tallied.intervals, len(tallied.notes)) == ({}, 1)


def test_a_new_label_scores_as_the_unseen_outcome():
    scores = evaluated({"key": [*"aaaab"], "outcome": [*"xxyyx"]}, open=True).scores["log_loss"]
    own = -np.log([1, 2 / 3, 1 / 4, 2 / 6, 1]).mean()
    assert [scores[who]["value"] for who in scores] == pytest.approx([own] * 3)


def test_listed_markets_score_as_shared_outcomes_do():
    lines = [f"k{key},{label}" for key in range(5) for label in LABELS]
    Path("markets.csv").write_text("\n".join(["key,outcome", *lines]))
    settings = {"time": "time", "horizon": 10, "ordered": True, "expire": "20m"}
    shared = evaluated(stream(500), outcomes=LABELS, **settings)
    assert_same_rows(
        evaluated(stream(500), markets="markets.csv", **settings).by_key, shared.by_key
    )


@pytest.mark.parametrize("shared_by", ["neighbours", "keys"])
def test_standard_errors_match_the_spread_of_correlated_means(shared_by):
    rng, index, means, errors = np.random.default_rng(0), np.arange(6000), [], []
    keys = index % 50
    for _ in range(200):
        values = rng.normal(size=120)[keys if shared_by == "keys" else index // 50]
        running = RunningMeans(2)
        running.add(np.column_stack([values, np.ones(6000)]), keys)
        means.append(running.mean(0, per=1))
        errors.append(running.error(0, per=1))
    assert np.mean(errors) == pytest.approx(np.std(means), rel=0.2)


def test_each_keys_standard_error_allows_for_its_runs():
    rng, keys, running = np.random.default_rng(0), np.arange(600_000) // 2000, KeyErrors()
    weights = rng.choice([0.0, 1.0, 3.0], len(keys))
    values = weights * rng.normal(5, 1, len(keys) // 10).repeat(10)
    running.add(keys, values, weights)
    sums = np.bincount(keys, values), np.bincount(keys, weights)
    assert running.errors(*sums).mean() == pytest.approx(np.std(sums[0] / sums[1]), rel=0.15)


def test_the_command_prints_json_and_keeps_labels_as_text():
    key, label = "</script><b>[red]", '"><img src=x>'
    rows = [json.dumps({"key": key, "outcome": [label, "ok"][i % 2]}) for i in range(2000)]
    Path("log.jsonl").write_text("\n".join(rows))
    Path("job.toml").write_text('key = "key"\noutcome = "outcome"\nstate = "s"\noutput = "o.csv"')
    done = cli("evaluate", "log.jsonl", "-c", "job.toml", "--json", "--report", "r.html")
    assert json.loads(done.stdout, parse_constant=pytest.fail)["by_key"][0]["key"] == key
    assert sorted(path.name for path in Path().iterdir()) == ["job.toml", "log.jsonl", "r.html"]
    body = Path("r.html").read_text().partition("<script>")[0]
    for markup in ("</script", "<img"):
        assert markup not in body
        assert html.escape(markup) in body
    assert key in cli("evaluate", "log.jsonl", "-c", "job.toml", "--no-intervals").stdout


def test_refusals(monkeypatch):
    with pytest.raises(UrnstreamError, match="--outcomes"):
        evaluated(stream(10), ordered=True)
    with pytest.raises(UrnstreamError, match="weight of 0"):
        evaluated({"key": ["a"], "outcome": ["H"], "w": [0]}, weight="w")
    Path("link.html").symlink_to("log.parquet")
    with pytest.raises(UrnstreamError, match="is an input"):
        evaluate("*.parquet", **COLUMNS, report="link.html")
    monkeypatch.setattr(page, "find_spec", lambda _: None)
    with pytest.raises(UrnstreamError, match=r"pip install '\.\[report\]'"):
        evaluate("missing.csv", report="r.html")
