"""On a log that is out of order, no row depends on an event at its time or after it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import LABELS, START, assert_same_rows, cells, in_pieces, priced
from urnstream import DirichletState, UrnstreamError, replay

ODDS = [f"{label}_odds" for label in LABELS]
BEFORE = {"time": "time", "emit": "before"}
PRICED = {"odds": ODDS, "pending": True, "quotes": True, "min_events": 0}
JOBS = {
    "alarm": ({}, {"alarm": "0.5,0.3,0.2"} | PRICED),
    "change": ({"half_life": "1h"}, {"alarm": "change", "market_prior": "learn"} | PRICED),
    "adaptive": ({"adaptive": True}, PRICED),
    "context": ({"adaptive": True, "previous": 1}, {}),
    "open": ({"open": True}, {"top": 1}),
}
SIZE = 240
DISORDERS = {
    "jittered": lambda rng: np.arange(SIZE) // 3 + rng.integers(0, 4, SIZE),
    "stragglers": lambda rng: np.arange(SIZE) // 4 - rng.choice([0, 0, 0, 0, 0, 1, 9], SIZE),
    "shuffled": lambda rng: rng.integers(0, 80, SIZE),
    "reversed": lambda rng: np.arange(SIZE)[::-1] // 2,
}


def changed(events, **columns):
    return pa.table({name: events[name] for name in events.column_names} | columns)


def rows_of(events, model, **options):
    state = DirichletState(["H"] if model.get("open") else LABELS, **model)
    return state.update_many(events, **BEFORE | options).drop_columns("outcome")


@pytest.mark.parametrize("disorder", DISORDERS)
@pytest.mark.parametrize("job", JOBS)
def test_later_outcomes_change_no_column(job, disorder):
    (model, options), rng = JOBS[job], np.random.default_rng(0)
    times = START + 10 * DISORDERS[disorder](rng)
    is_price = (rng.random(SIZE) < 0.3) & ("pending" in options)
    events, outcomes = changed(priced(SIZE, keys=3), time=times), rng.choice(LABELS, SIZE)

    def rows(outcomes):
        return rows_of(changed(events, outcome=pa.array(outcomes, mask=is_price)), model, **options)

    plain = rows(outcomes)
    assert disorder == "reversed" or max(plain["n"].to_pylist()) > 10
    for time in np.unique(times)[::2]:
        others = rows(np.where(times < time, outcomes, rng.choice(LABELS, SIZE)))
        assert others.filter(times <= time).equals(plain.filter(times <= time)), time


@pytest.mark.parametrize("job", JOBS)
def test_late_events_give_the_same_rows_however_they_are_cut(job):
    model, options = JOBS[job]
    events = changed(priced(SIZE), time=START + DISORDERS["jittered"](np.random.default_rng(0)))
    state = DirichletState(["H"] if model.get("open") else LABELS, **model)
    rows = in_pieces(state, events, **BEFORE | options).drop_columns("outcome")
    assert_same_rows(rows, rows_of(events, model, **options))


def test_a_price_that_is_too_late_has_no_stake_quote_or_alarm():
    events = changed(priced(4, keys=1), time=START + np.r_[1, 2, 3, 1], outcome=[*"HHH", None])
    [row] = rows_of(events, {}, alarm="change", **PRICED)[-1:].to_pylist()
    assert (row["kind"], row["n"], row["market_H"] > 0) == ("price", 0, True)
    assert [row[name] for name in ("edge_H", "stake_H", "ask_H", "alarm")] == [None] * 4


def test_an_event_too_late_for_the_pool_gets_its_own_keys_forecast():
    events = {"key": [*"aaabbba"], "outcome": [*"HHDAAAH"], "time": START + np.r_[1:4, 7:10, 4]}
    adaptive, textbook = (rows_of(events, model)[-1:] for model in ({"adaptive": True}, {}))
    assert_same_rows(adaptive, textbook)
    assert cells(adaptive).tolist() == [[3 / 6, 2 / 6, 1 / 6]]


@pytest.mark.parametrize(
    ("settings", "keys"),
    [
        ({"emit": "before"}, 1),
        ({"emit": "before", "adaptive": True}, 50),
        ({"odds": ODDS, "market_prior": "learn"}, 50),
    ],
)
def test_a_replay_whose_times_go_back_asks_to_be_sorted(settings, keys):
    events = changed(priced(200, keys), time=START + np.r_[100:200, :100])
    pq.write_table(events, "log.parquet")
    job = {"key": "key", "outcome": "outcome", "time": "time", "outcomes": LABELS} | settings
    with pytest.raises(UrnstreamError, match=r"would use later events.*--sort"):
        replay("log.parquet", output="out.parquet", **job)
    assert replay("log.parquet", output="sorted.parquet", sort=True, **job).accepted == 200


def test_a_table_whose_times_go_back_is_refused_and_changes_nothing(caplog):
    events = changed(priced(200, keys=1), time=START + np.r_[100:200, :100])
    state = DirichletState(LABELS)
    with pytest.raises(UrnstreamError, match="would use later events"):
        state.update_many(events, **BEFORE)
    assert len(state) == 0
    for call in (events[:100], events[100:]):
        assert len(state.update_many(call, **BEFORE)) == 100
    assert "forecasts use later events" in caplog.text


@pytest.mark.parametrize("model", [{}, {"adaptive": True}], ids=str)
@pytest.mark.parametrize("per_time", [1, 50])
def test_one_wrong_date_stops_nothing(model, per_time):
    times = START + np.arange(400) // per_time
    times[100] += 10**8
    rows = rows_of(changed(priced(400, keys=1), time=times), model, alarm="change")
    assert rows["alarm"][-200:].null_count == 0
    assert len(set(rows["p_H"][-200:].to_pylist())) >= 200 // per_time * 0.9


def test_a_merged_key_hides_its_events_from_an_earlier_one():
    state, other = DirichletState(LABELS), DirichletState(LABELS)
    for each in (state, other):
        each.update("k", "H", time=START + 9)
    state.merge(other)
    events = {"key": ["k"] * 3, "outcome": ["H"] * 3, "time": START + np.r_[5, 9, 10]}
    assert state.update_many(events, **BEFORE)["n"].to_pylist() == [0, 0, 4]
