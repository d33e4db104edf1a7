"""A checkpoint of any released format opens, whole, and goes on as an unbroken run would.

The files in the numbered folders were saved by the release of their format from the first half of
EVENTS, or the weighted ones from its first 30. They are never written again.
"""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

from support import LABELS, ROOT, assert_same_rows, csv_text
from urnstream import DirichletState, replay

EVENTS = {
    "key": [f"k{i % 3}" for i in range(1200)],
    "outcome": [LABELS[(i // 90 + (i * i % 7 == 2)) % 3] for i in range(1200)],
    "time": [1_600_000_000 + 60 * ((i + 3) // 6) for i in range(1200)],
    "stake": [50.0] * 1200,
    "size": [1.0 + i * i % 11 for i in range(1200)],
    **{
        f"{label}_odds": [2.5 + (i + j) % 3 / 5 for i in range(1200)]
        for j, label in enumerate(LABELS)
    },
}
OPTIONS = {"time": "time", "emit": "before"}
MODELS = {
    "half-life": {"half_life": "2h", "prior": [3, 2, 1]},
    "window": {"window": 40},
    "adaptive": {"adaptive": True},
    "markets": {"markets": {"k0": ["X", *LABELS]}, "expire": "1d"},
}
WEIGHTED = {"stakes": ({}, "stake"), "sizes": ({"window": "3h"}, "size")}
SIGNALS = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "time": "time", "quotes": True}
SIGNALS |= {"stale": "30s", "alarm": "0.4,0.3,0.3", "odds": "H_odds,D_odds,A_odds"}
SIGNALS |= {"market_prior": "learn", "intervals": False}


def events(part):
    return {name: values[part] for name, values in EVENTS.items()}


@pytest.mark.parametrize("name", MODELS)
def test_format_1(name):
    unbroken = DirichletState(LABELS, **MODELS[name])
    unbroken.update_many(events(slice(600)), **OPTIONS)
    opened = DirichletState.load(ROOT / f"tests/checkpoints/1/{name}.parquet")
    rows = [state.update_many(events(slice(600, None)), **OPTIONS) for state in (opened, unbroken)]
    if name == "adaptive":  # format 1 had not measured how long a key's swings last
        ahead = [n for n in rows[0].column_names if n.startswith(("count_", "dispersion"))]
        assert rows[0]["dispersion"].to_numpy().min() > 10, "the keys are still widened"
        rows = [table.drop_columns(ahead) for table in rows]
    assert_same_rows(*rows)


@pytest.mark.parametrize("name", WEIGHTED)
def test_format_1_gains_the_sizes_of_its_events(name):
    settings, weight = WEIGHTED[name]
    settings = settings | {"outcomes": LABELS, "horizon": 5}
    unbroken = DirichletState(**settings)
    unbroken.update_many(events(slice(30)), time="time", weight=weight)
    opened = DirichletState.load(ROOT / f"tests/checkpoints/1/{name}.parquet")
    assert_same_rows(opened.predict_many(), unbroken.predict_many())


def test_format_1_keeps_what_signals_remember():
    shutil.copytree(ROOT / "tests/checkpoints/1/signals", "state")
    Path("all.csv").write_text(csv_text(pa.table(EVENTS)))
    Path("rest.csv").write_text(csv_text(pa.table(events(slice(600, None)))))
    replay("all.csv", output="unbroken.csv", **SIGNALS)
    replay("rest.csv", output="rows.csv", state="state")
    assert_same_rows(pa.csv.read_csv("rows.csv"), pa.csv.read_csv("unbroken.csv")[600:])
