from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from support import (
    LABELS,
    START,
    assert_same_rows,
    assert_same_state,
    counts_from_scratch,
    in_pieces,
    stream,
)
from urnstream import DirichletState, UrnstreamError

COLUMNS = {"time": "time", "weight": "weight"}
HALF_LIVES = [(None, {}), (20, {"half_life": 20}), ("2h", {"half_life_seconds": 7200})]


def vector(row, name):
    return [row[f"{name}_{label}"] for label in LABELS]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("half_life", "decay"), HALF_LIVES)
def test_rows_match_the_definition_and_scipy(half_life, decay, shuffled):
    events, prior = stream(150, keys=3, shuffled=shuffled), np.array([2, 0.5, 1])
    state = DirichletState(LABELS, prior, 30, 0.9, half_life, dispersion="model")
    history = defaultdict(list)
    rows = state.update_many(events, **COLUMNS).to_pylist()
    for event, row in zip(events.to_pylist(), rows, strict=True):
        history[event["key"]].append(event)
        counts = counts_from_scratch(history[event["key"]], **decay)
        a = prior + counts
        b = a.sum() - a
        assert (row["key"], row["outcome"]) == (event["key"], event["outcome"])
        assert (row["seq"], row["time"].timestamp()) == (len(history[row["key"]]), event["time"])
        assert row["n"] == pytest.approx(counts.sum(), rel=1e-12)
        assert row["dispersion"] == pytest.approx((a.sum() + 30) / (a.sum() + 1), rel=1e-12)
        assert vector(row, "p") == pytest.approx(a / a.sum(), rel=1e-12)
        assert vector(row, "lower") == pytest.approx(stats.beta.ppf(0.05, a, b), rel=1e-8)
        assert vector(row, "upper") == pytest.approx(stats.beta.ppf(0.95, a, b), rel=1e-8)
        cdf = stats.betabinom.pmf(np.arange(31)[:, None], 30, a, b).cumsum(axis=0)
        assert vector(row, "count_lower") == list((cdf < 0.05).sum(axis=0))
        assert vector(row, "count_upper") == list((cdf < 0.95).sum(axis=0))


@pytest.mark.parametrize(("half_life", "decay"), HALF_LIVES)
def test_before_sees_only_earlier_times(half_life, decay):
    events = stream(300, keys=2)
    state = DirichletState(LABELS, half_life=half_life)
    rows = state.update_many(events, emit="before", **COLUMNS).to_pylist()
    events = events.to_pylist()
    for event, row in zip(events, rows, strict=True):
        past = [e for e in events if e["key"] == event["key"] and e["time"] < event["time"]]
        alpha = 1 + counts_from_scratch(past, now=event["time"], **decay)
        assert vector(row, "p") == pytest.approx(alpha / alpha.sum(), rel=1e-12)


def test_before_is_the_previous_row_without_times():
    events = stream(2000, keys=1)
    after = DirichletState(LABELS).update_many(events).drop_columns(["outcome", "seq"])
    before = DirichletState(LABELS).update_many(events, emit="before")
    assert before["seq"].to_pylist() == list(range(1, 2001))
    assert_same_rows(before.select(after.column_names)[1:], after[:-1])


@pytest.mark.parametrize("half_life", [None, 200, "1d"])
@pytest.mark.parametrize("emit", ["after", "before"])
@pytest.mark.parametrize("seed", range(3))
def test_any_split_and_any_restart_give_the_same_rows(half_life, emit, seed):
    events, options = stream(4000, keys=3, seed=seed), {"emit": emit, **COLUMNS}
    whole = DirichletState(LABELS, half_life=half_life).update_many(events, **options)
    state = DirichletState(LABELS, half_life=half_life)
    assert_same_rows(in_pieces(state, events, seed, **options), whole)


@pytest.mark.parametrize("half_life", [None, 200, "1d"])
def test_one_event_at_a_time_gives_the_same_rows(half_life):
    events = stream(3000, keys=2)
    rows = DirichletState(LABELS, half_life=half_life).update_many(events, **COLUMNS).to_pylist()
    textbook = DirichletState(LABELS, half_life=half_life, dispersion="model")
    assert (
        rows[-1]["dispersion"] > textbook.update_many(events, **COLUMNS)["dispersion"][-1].as_py()
    )
    state = DirichletState(LABELS, half_life=half_life)
    for event, row in zip(events.to_pylist(), rows, strict=True):
        forecasts = [state.update(**event)]
        forecasts += [state.predict(event["key"])] * (row["seq"] % 50 == 0)
        for forecast in forecasts:
            summary = [forecast.seq, forecast.n, forecast.dispersion]
            assert summary == pytest.approx([row["seq"], row["n"], row["dispersion"]], rel=1e-12)
            for name in ("p", "lower", "upper", "count_lower", "count_upper"):
                assert list(getattr(forecast, name)) == pytest.approx(vector(row, name), rel=1e-12)


def test_threads_do_not_change_rows(monkeypatch):
    events = stream(250_000, keys=50)
    monkeypatch.setenv("URNSTREAM_THREADS", "4")
    threaded = DirichletState(LABELS).update_many(events)
    monkeypatch.setenv("URNSTREAM_THREADS", "1")
    assert_same_rows(threaded, DirichletState(LABELS).update_many(events))


def test_threads_can_share_a_state():
    state = DirichletState(LABELS, intervals=False)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: state.update(i % 500, "H"), range(5000)))
    assert state.predict_many()["n"].to_pylist() == [10] * 500


def test_final_counts_ignore_arrival_order_under_a_half_life_in_time():
    events, states = stream(500), []
    for order in (np.arange(500), np.random.default_rng(1).permutation(500)):
        states.append(DirichletState(LABELS, half_life=timedelta(hours=1), dispersion="model"))
        states[-1].update_many(events.take(order), **COLUMNS)
    assert_same_state(*states)
    assert states[0].late_events == 0 < states[1].late_events


def test_a_quiet_key_returns_to_its_prior():
    state = DirichletState(LABELS, prior={"H": 2}, half_life="1h")
    state.update("k", "A", weight=8, time=START)
    assert state.predict("k", at=START + 7200).n == 2
    assert state.predict("k", at=START + 10**7).p.tolist() == [0.5, 0.25, 0.25]
    assert state.predict("k").n == 8


def test_a_gap_of_centuries_decays():
    state = DirichletState(LABELS, half_life="150y")
    state.update("k", "H", time="1700-01-01")
    assert state.update("k", "H", time="2000-01-01").n == pytest.approx(1.25, abs=1e-4)


def test_long_layout_holds_the_same_numbers():
    events = stream(40)
    wide = DirichletState(LABELS).update_many(events).to_pylist()
    long = DirichletState(LABELS).update_many(events, layout="long").to_pylist()
    names = ["p", "lower", "upper", "count_lower", "count_upper"]
    assert long == [
        {name: row[name] for name in ("key", "outcome", "seq", "n", "dispersion")}
        | {"label": label}
        | {name: row[f"{name}_{label}"] for name in names}
        for row in wide
        for label in LABELS
    ]


def test_without_intervals():
    state = DirichletState(LABELS, intervals=False)
    assert state.update("k", "H").lower is None
    assert state.update_many(stream(3)).column_names[5:] == ["p_H", "p_D", "p_A"]
    assert state.predict("k", level=0.5).upper[0] == pytest.approx(stats.beta.ppf(0.75, 2, 2))


def test_the_rest_does_not_cancel_beside_a_huge_count():
    state = DirichletState(["a", "b"], prior=1e-3, level=0.5, dispersion="model")
    forecast = state.update("k", "a", weight=1e15)
    assert forecast.upper[1] == pytest.approx(stats.gamma.ppf(0.75, 1e-3) / 1e15, rel=1e-8, abs=0)
    assert (forecast.lower[0], forecast.count_lower[0]) == (1, 100)


def test_a_single_outcome_is_certain():
    forecast = DirichletState(["only"]).update("k", "only")
    assert (forecast.p[0], forecast.lower[0], forecast.count_lower[0]) == (1, 1, 100)


def test_an_unseen_key_gives_the_prior_and_is_not_added():
    state = DirichletState(LABELS, prior=[11, 6, 7])
    assert state.predict("new").count_upper[0] == 68
    assert state.posterior("new").alpha.tolist() == [11, 6, 7]
    assert ("new" in state, len(state), len(state.predict_many())) == (False, 0, 0)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("weight", float("nan"), "weight is"),
        ("weight", -1.0, "weight is '?-1"),
        ("weight", float("inf"), "weight is"),
        ("weight", None, "weight is"),
        ("outcome", "X", "'X' is not one of"),
        ("outcome", None, "outcome"),
        ("key", None, "key"),
        ("key", "k" * 5000, "too long"),
        ("time", None, "time is"),
        ("time", 4_000_000_000, "in the future"),
    ],
)
def test_a_refused_event_or_batch_changes_nothing(column, value, message):
    state = DirichletState(LABELS, half_life="1d")
    state.update_many(stream(20, keys=2), **COLUMNS)
    before, rows = state.predict_many(), stream(30, keys=9).to_pylist()
    rows[17][column] = value
    with pytest.raises(UrnstreamError, match=f"Row 17: .*{message}"):
        state.update_many(pa.Table.from_pylist(rows), **COLUMNS)
    with pytest.raises(UrnstreamError, match=message):
        state.update(**rows[17])
    assert state.predict_many().equals(before)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        pa.Table.to_pandas,
        pa.Table.to_pydict,
        lambda table: table.to_pandas().astype("category").assign(unused=object()),
        lambda table: pl.from_arrow(table).cast(
            {"key": pl.Categorical, "outcome": pl.Enum(LABELS)}
        ),
        lambda table: pa.concat_tables([table[:7], table[7:]]),
        lambda table: table.to_batches()[0],
        lambda table: table.set_column(0, "key", table["key"].cast(pa.string_view())),
    ],
)
def test_every_kind_of_table(convert):
    events = stream(60)[5:]
    expected = DirichletState(LABELS).update_many(events, **COLUMNS)
    assert_same_rows(DirichletState(LABELS).update_many(convert(events), **COLUMNS), expected)


def test_keys_and_labels_are_text():
    state = DirichletState([1, 2, "Win"])
    state.update(7, 1.0)
    state.update_many({"key": [7.0], "outcome": ["1"]})
    state.update_many(pd.DataFrame({"key": ["7", 7, 2**63 + 1], "outcome": [np.int8(2), "WIN", 1]}))
    assert state.keys() == ["7", str(2**63 + 1)]
    assert state.posterior(np.int64(7)).counts.tolist() == [2, 1, 1]


def test_unused_categories_are_not_keys():
    keys = pd.Categorical(["b", "b", "c"], categories=["a", "c", "b"])
    state = DirichletState(LABELS)
    state.update_many(pd.DataFrame({"key": keys, "outcome": "H"}))
    assert state.keys() == ["b", "c"]


def test_keys_of_several_columns_never_collide():
    state = DirichletState(LABELS)
    table = {"x": ["a|b", "a", "a\\", "a"], "y": ["c", "b|c", "b", "b"], "outcome": ["H"] * 4}
    assert state.update_many(table, key=["x", "y"])["seq"].to_pylist() == [1] * 4
    assert [state.predict(key).seq for key in (("a", "b|c"), "a|b")] == [1, 1]
    assert state.update_many(table, key=None)["seq"].to_pylist() == [1, 2, 3, 4]


@pytest.mark.parametrize("half_life", [None, 30, "3h"])
def test_merging_equals_counting_in_turn(half_life):
    events = stream(400, keys=40)
    first, whole = (
        DirichletState(LABELS, 2, half_life=half_life, dispersion="model") for _ in "ab"
    )
    second = DirichletState(LABELS[::-1], half_life=half_life)
    whole.update_many(events, **COLUMNS)
    first.update_many(events[:30], **COLUMNS)
    second.update_many(events[30:], **COLUMNS)
    assert_same_state(first.merge(second), whole)


def test_merging_other_keys_keeps_their_measured_dispersion():
    other = DirichletState(LABELS)
    other.update_many(stream(3000, keys=2))
    assert other.predict("k0").dispersion > 2
    assert_same_state(DirichletState(LABELS).merge(other), other)


def test_merging_refuses_counts_that_mean_something_else():
    with pytest.raises(UrnstreamError, match="half_life 7d, not none"):
        DirichletState(LABELS).merge(DirichletState(LABELS, half_life="7d"))
    with pytest.raises(UrnstreamError, match="outcomes 'X'"):
        DirichletState(LABELS).merge(DirichletState(["H", "X"]))


@pytest.mark.parametrize(
    "settings",
    [
        *({"outcomes": bad} for bad in ("HDA", [], ["H", "H"], ["H", ""], None)),
        *({"prior": bad} for bad in (0, float("nan"), [1, 2], {"X": 1}, "many")),
        *({"horizon": bad} for bad in (0, 2.5, 10**7, None)),
        *({"level": bad} for bad in (95, 0, float("nan"))),
        *({"half_life": bad} for bad in (0, -3, "7 fortnights", "", timedelta(0), float("inf"))),
        {"dispersion": "wide"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(UrnstreamError, match=next(iter(settings))):
        DirichletState(**{"outcomes": LABELS, **settings})


def test_a_missing_column_lists_those_found():
    with pytest.raises(UrnstreamError, match=r"no column 'team'.*'key', 'outcome'"):
        DirichletState(LABELS).update_many(stream(3), key="team")


@pytest.mark.parametrize("key", [("a|b", "c\\"), (np.int8(7), 1.0, True), (np.str_("|"),)])
def test_a_key_of_several_parts_is_spelled_as_in_a_table(key):
    columns = {str(place): [part] for place, part in enumerate(key)}
    rows = DirichletState(LABELS).update_many(columns | {"outcome": ["H"]}, key=list(columns))
    assert DirichletState(LABELS).update(key, "H").key == rows["key"][0].as_py()
