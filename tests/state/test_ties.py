"""Under emit="before", nothing sees an event that shares its timestamp."""

import numpy as np
import pyarrow as pa
import pytest

from support import LABELS, START, assert_same_rows, stream
from urnstream import DirichletState

PAST = stream(200, keys=3).select(["key", "outcome", "time"])
NOW = PAST["time"][-1].as_py() + 100


@pytest.mark.parametrize(
    ("settings", "keys"),
    [({}, ["k0"] * 3), ({"half_life": "1h"}, ["k0"] * 3), ({"adaptive": True}, ["k0", "k1", "k2"])],
)
def test_a_tie_stays_hidden_when_another_time_comes_between(settings, keys):
    last_rows = []
    for first in "HA":
        state = DirichletState(LABELS, **settings)
        state.update_many(PAST, time="time")
        tied = {"key": keys, "outcome": [first, "D", "D"], "time": [NOW, NOW - 1, NOW]}
        last_rows.append(
            state.update_many(tied, time="time", emit="before", alarm="0.4,0.3,0.3")[-1:]
        )
    assert_same_rows(*last_rows)


@pytest.mark.parametrize("settings", [{}, {"open": True}, {"adaptive": True}], ids=str)
@pytest.mark.parametrize("one_by_one", [False, True])
def test_a_tie_is_hidden_however_the_first_event_was_counted(settings, one_by_one):
    events = pa.table({"key": ["k", "k"], "outcome": ["H", "D"], "time": [START, START]})
    options = {"time": "time", "emit": "before", "top": 1}
    state = DirichletState(LABELS, **settings)
    if one_by_one:
        state.update("k", "H", time=START)
    else:
        state.update_many(events[:1], time="time")
    expected = DirichletState(LABELS, **settings).update_many(events, **options)[1:]
    assert_same_rows(state.update_many(events[1:], **options), expected)


def test_a_wrong_date_does_not_freeze_the_forecasts():
    times = np.r_[START + 10**8, START + np.arange(100)]
    events = {"key": ["k"] * 101, "outcome": ["H"] * 101, "time": times}
    rows = DirichletState(LABELS).update_many(events, time="time", emit="before")
    assert rows["n"].to_pylist()[-50:] == list(range(51, 101))


@pytest.mark.parametrize("time", [None, "time"])
def test_the_alarm_stands_as_it_did_before_the_event(time):
    events = stream(300, keys=1)
    after, before = (
        DirichletState(LABELS).update_many(events, time=time, emit=emit, alarm="0.5,0.3,0.2")
        for emit in ("after", "before")
    )
    stamps = events["time"].to_numpy() if time else np.arange(300)
    for name, start in (("alarm_log_factor", 0), ("alarm_p", 1)):
        expected = np.r_[start, after[name]][stamps.searchsorted(stamps)]
        assert before[name].to_pylist() == expected.tolist()


@pytest.mark.parametrize(
    "settings", [{}, {"half_life": "1h"}, {"window": 9}, {"open": True}], ids=str
)
@pytest.mark.parametrize(
    "times", [[100, 101, 100], [100, 101, 102, 100, 102], [*range(200, 100, -1)]], ids=len
)
def test_a_late_event_sees_neither_its_tie_nor_a_later_one(settings, times):
    def forecasts(outcomes):
        events = {"key": ["k"] * len(times), "outcome": outcomes, "time": NOW + np.array(times)}
        rows = DirichletState(LABELS, **settings).update_many(
            events, time="time", emit="before", layout="long"
        )
        return rows["p"].to_numpy().reshape(len(times), -1)

    plain = forecasts(["H"] * len(times))
    for row, time in enumerate(times):
        changed = forecasts(["H" if other < time else "A" for other in times])
        assert changed[row].tolist() == plain[row].tolist()


def test_a_late_event_keeps_all_the_history_that_is_known_to_be_earlier():
    times = START + np.array([1, 2, 4, 3, 3, 4, 2, 5])
    events = {"key": ["k"] * 8, "outcome": ["H"] * 8, "time": times}
    rows = DirichletState(LABELS).update_many(events, time="time", emit="before")
    assert rows["n"].to_pylist() == [0, 1, 2, 2, 2, 2, 0, 7]
