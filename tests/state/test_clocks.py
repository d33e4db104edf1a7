"""No one event, and no one partition, moves a clock for good."""

import time as wall_clock
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from support import LABELS, START, assert_same_rows, counts_from_scratch, in_pieces, stream
from urnstream import DirichletState
from urnstream.events.fields import Events
from urnstream.state.forecasts import Wanted

DAY, YEAR = 86_400, 31_536_000
TIMED = [
    {"half_life": "7d"},
    {"window": "7d"},
    {"expire": "7d"},
    {"expire": "7d", "window": 40},
    {"expire": "7d", "open": True},
]


def steady(size, keys=1, step=3600):
    """Events an hour apart that are nearly all H."""
    rng = np.random.default_rng(0)
    return [
        {"key": f"k{i % keys}", "outcome": "HHHHHHHHDA"[rng.integers(10)], "time": START + step * i}
        for i in range(size)
    ]


def count(events, settings, **options):
    state = DirichletState(["H"] if settings.get("open") else LABELS, **settings)
    table = pa.Table.from_pylist(events)
    return state, state.update_many(table, time="time", layout="long", **options)


def forecasts(rows, since):
    late = [row for row in rows.to_pylist() if since <= row["time"].timestamp() < START + YEAR]
    return {(row["time"], row["label"]): (row["p"], row["lower"], row["n"]) for row in late}


@pytest.mark.parametrize("settings", TIMED, ids=str)
@pytest.mark.parametrize(
    "places", [[0], [200], [100, 200], [200, 200], [197, 200], [0, 0]], ids=str
)
def test_a_mistyped_year_is_overruled(settings, places):
    clean = steady(400)
    dirty = list(clean)
    for place in reversed(places):
        dirty.insert(
            place, clean[place] | {"outcome": "A", "time": clean[place]["time"] + 2 * YEAR}
        )
    (_, expected), (state, rows) = count(clean, settings), count(dirty, settings)
    since = clean[places[-1] + 10]["time"]
    ours, theirs = forecasts(rows, since), forecasts(expected, since)
    assert ours.keys() == theirs.keys()
    for cell, values in theirs.items():
        assert ours[cell] == pytest.approx(
            values, abs=len(places) if "window" in settings else 1e-9
        )
        assert ours[cell][0] == pytest.approx(values[0], abs=0.025 * len(places))
    assert state.predict("k0").seq == len(dirty)
    assert state.stray_dates == len(places)


@pytest.mark.parametrize("settings", TIMED, ids=str)
@pytest.mark.parametrize("emit", ["after", "before"])
def test_wrong_dates_and_pauses_give_the_same_rows_however_they_are_cut(settings, emit):
    rng, events = np.random.default_rng(1), steady(300, keys=2)
    for event, pause in zip(events, np.cumsum(rng.random(300) < 0.03), strict=True):
        event["time"] += int(9 * DAY * pause + YEAR * rng.choice([0, 1, -1], p=[0.94, 0.04, 0.02]))
    state, rows = count(events, settings, emit=emit)
    fresh = DirichletState(**state.model.settings())
    options = {"time": "time", "layout": "long", "emit": emit}
    assert_same_rows(in_pieces(fresh, pa.Table.from_pylist(events), **options), rows)
    if emit == "after":
        single = DirichletState(**state.model.settings())
        assert [p for event in events for p in single.update(**event).p] == rows["p"].to_pylist()


def test_a_live_event_a_few_minutes_ahead_leaves_a_short_window_alone():
    state, now = DirichletState(LABELS, window="1m"), int(wall_clock.time()) - 100
    for second in range(100):
        state.update("k", "A" if second == 40 else "H", time=now + second + 280 * (second == 40))
    assert state.posterior("k").counts.tolist() == [59, 0, 0]


@pytest.mark.parametrize("settings", TIMED, ids=str)
def test_a_real_pause_ages_a_key_at_once_and_for_good(settings):
    events = steady(130)
    for event in events[100:]:
        event["time"] += YEAR
    rows, alone = count(events, settings)[1], count(events[100:], settings)[1]
    for name in ("label", "p"):
        assert rows[name][-len(alone) :].to_pylist() == pytest.approx(alone[name].to_pylist())


@pytest.mark.parametrize("early", [[500], [500, 510], [510, 500]], ids=str)
def test_an_event_that_only_came_early_is_counted_when_its_time_comes(early):
    events = steady(600)
    for place in early:
        events.insert(100, events.pop(place))
    state = count(events, {"half_life": "1d"})[0]
    expected = counts_from_scratch(events, half_life_seconds=DAY)
    assert state.posterior("k0").counts == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("span", ["5m", "2h", "2d"])
@pytest.mark.parametrize("forgetting", ["half_life", "window"])
def test_reversed_and_shuffled_logs_keep_their_final_counts(forgetting, span):
    events, options = stream(20_000, keys=400), {"time": "time", "weight": "weight"}
    orders = [
        np.arange(20_000),
        np.arange(20_000)[::-1],
        np.random.default_rng(0).permutation(20_000),
    ]
    found = []
    for order in orders:
        state = DirichletState(LABELS, **{forgetting: span})
        state.update_many(events.take(order), **options)
        found.append(state.predict_many().sort_by("key"))
    for name in ("n", "p_H", "seq"):
        for other in found[1:]:
            np.testing.assert_allclose(other[name], found[0][name], rtol=1e-9, atol=1e-150)


def test_a_long_window_takes_a_reversed_log_and_then_lets_it_go_in_order():
    size, state = 300_000, DirichletState(LABELS, window=f"{300_000}s", intervals=False)
    times = START + np.r_[np.arange(size)[::-1], size + np.arange(0, 2 * size, 1000)]
    rows = state.update_many(
        {"key": 0 * times, "outcome": ["H"] * len(times), "t": times}, time="t"
    )
    expected = [((times[: i + 1] > times[i] - size).sum()) for i in range(size, len(times), 37)]
    assert rows["n"].to_pylist()[size::37] == expected


@pytest.mark.parametrize("place", [0, 500, 1000])
def test_a_junk_key_expires_no_other(place):
    events = steady(1000, keys=50, step=60)
    events.insert(place, {"key": "junk", "outcome": "H", "time": START + 3 * YEAR})
    state = count(events, {"expire": "1d"})[0]
    assert [state.predict(f"k{i}").seq for i in range(50)] == [20] * 50
    assert (len(state), state.stray_dates) == (51, 1)


def test_a_key_starts_afresh_by_its_own_times_alone():
    events = steady(6000, keys=30, step=200)
    skewed = sorted(events, key=lambda e: ((e["time"] - START) // (5 * DAY), int(e["key"][1:]) % 3))
    state = DirichletState(LABELS, expire="1d")
    rows = in_pieces(state, pa.Table.from_pylist(skewed), time="time")
    order = [("key", "ascending"), ("seq", "ascending")]
    expected = DirichletState(LABELS).update_many(pa.Table.from_pylist(events), time="time")
    assert_same_rows(rows.sort_by(order), expected.sort_by(order))


def test_a_partition_that_is_behind_holds_the_watermark():
    state = DirichletState(LABELS, expire="100s")

    def read(partition, seconds, behind):
        keys = pa.array([f"{partition}-{second}" for second in seconds], pa.large_string())
        events = Events(keys, np.zeros(len(keys), np.int32), np.empty(0), (START + seconds) * 10**9)
        partitions = np.full(len(keys), partition, np.int32)
        list(state.table.count([replace(events, partitions=partitions, behind=behind)], Wanted()))
        state.sweep()

    read(1, np.arange(10), [0, 1])
    read(0, np.arange(6000), [0, 1])
    assert len(state) == len(state.table) == 6010
    read(1, np.arange(10, 6000), [0, 1])
    assert (len(state), len(state.table) < 400) == (202, True)
