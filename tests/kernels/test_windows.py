import math
from collections import defaultdict

import pyarrow as pa
import pytest

from support import LABELS, START, assert_same_rows, assert_same_state, in_pieces, stream
from urnstream import DirichletState, UrnstreamError

COLUMNS = {"time": "time", "weight": "weight"}


def in_window(history, window, now=0):
    if isinstance(window, int):
        return history[-window:]
    clock = max([now, *(event["time"] for event in history)])
    return [event for event in history if clock - event["time"] < 3 * 3600]


def totals(events):
    return [math.fsum(e["weight"] for e in events if e["outcome"] == label) for label in LABELS]


@pytest.mark.parametrize("window", [1, 25, "3h"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_counts_are_those_of_the_last_events(window, shuffled):
    events, history = stream(700, keys=3, shuffled=shuffled), defaultdict(list)
    rows = DirichletState(LABELS, window=window).update_many(events, **COLUMNS).to_pylist()
    one_by_one = DirichletState(LABELS, window=window)
    for event, row in zip(events.to_pylist(), rows, strict=True):
        history[event["key"]].append(event)
        counts = totals(in_window(history[event["key"]], window))
        assert row["n"] == sum(counts)
        expected = [(1 + count) / (3 + sum(counts)) for count in counts]
        assert [row[f"p_{o}"] for o in LABELS] == one_by_one.update(**event).p.tolist() == expected


@pytest.mark.parametrize("window", [25, "3h"])
def test_before_sees_the_window_as_it_stood(window):
    events = stream(300, keys=2)
    rows = DirichletState(LABELS, window=window).update_many(events, emit="before", **COLUMNS)
    events = events.to_pylist()
    for event, n in zip(events, rows["n"].to_pylist(), strict=True):
        past = [e for e in events if e["key"] == event["key"] and e["time"] < event["time"]]
        assert n == sum(totals(in_window(past, window, event["time"])))


@pytest.mark.parametrize("window", [40, "3h"])
@pytest.mark.parametrize("emit", ["after", "before"])
def test_restarts_change_no_row(window, emit):
    events, options = stream(3000, keys=4), {"emit": emit, **COLUMNS}
    whole = DirichletState(LABELS, window=window).update_many(events, **options)
    assert_same_rows(in_pieces(DirichletState(LABELS, window=window), events, **options), whole)


def test_a_huge_weight_leaves_no_trace():
    state = DirichletState(LABELS, window=3)
    for weight in (1e17, 0.1, 0.2):
        state.update("k", "H", weight)
    assert state.update("k", "D", 0).n == pytest.approx(0.3, rel=1e-15)


def test_a_window_empties_with_time_and_survives_reordering():
    state = DirichletState(LABELS, window="1h")
    state.update("k", "H", time=START)
    state.update("k", "A", time=START + 1800)
    assert [state.predict("k", at=START + s).n for s in (0, 3599, 3600, 5400)] == [2, 2, 1, 0]
    state.save("state.parquet")
    state = DirichletState.load("state.parquet", outcomes=["X", "A", "D", "H"])
    state.update("k", "X", time=START + 3600)
    assert state.posterior("k").counts.tolist() == [1, 1, 0, 0]
    with pytest.raises(UrnstreamError, match="future"):
        state.update("k", "X", time="2200-01-01")


def test_memory_follows_the_window_and_not_the_stream():
    state = DirichletState(LABELS, window=10, intervals=False)
    state.update_many(stream(50_000, keys=2))
    assert state.table.records.used() < 1000


def test_only_different_keys_merge():
    events = stream(200, keys=2)
    first, second, whole = (DirichletState(LABELS, window=9) for _ in range(3))
    whole.update_many(events)
    for state, key in ((first, "k0"), (second, "k1")):
        state.update_many(events.filter(pa.compute.field("key") == key))
    assert_same_state(first.merge(second), whole)
    with pytest.raises(UrnstreamError, match="Both states hold 'k1'"):
        first.merge(second)


@pytest.mark.parametrize("settings", [{"window": 2.5}, {"window": 5, "half_life": 5}])
def test_bad_windows(settings):
    with pytest.raises(UrnstreamError, match="window"):
        DirichletState(LABELS, **settings)
