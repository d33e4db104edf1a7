"""Wrong dates on some keys expire no others, and a real pause still does."""

import numpy as np
import pytest

from support import LABELS, START, reloaded
from urnstream import DirichletState

DAY, YEAR = 86_400, 31_536_000


def count(state, name, keys, start, seconds=1):
    """One event for each of so many keys."""
    events = {"key": [f"{name}{i}" for i in range(keys)], "outcome": ["H"] * keys}
    times = START + start + seconds * np.arange(keys)
    return state.update_many(events | {"t": times}, time="t")["seq"].to_pylist()


@pytest.mark.parametrize("junk", [3, 30, 34, 500])
def test_junk_dates_at_the_end_hide_no_key(junk):
    state = DirichletState(LABELS, expire="1d")
    count(state, "real", 5, 0)
    count(state, "junk", junk, 3 * YEAR)
    merged = DirichletState(LABELS, expire="1d")
    merged.merge(state)
    for each in (state, reloaded(state), merged):
        assert [each.predict(f"real{i}").seq for i in range(5)] == [1] * 5
        assert len(each.predict_many()) == len(each) == 5 + junk


def test_scattered_junk_dates_at_the_end_hide_no_key():
    state, days = DirichletState(LABELS, expire="1d"), np.random.default_rng(0).random(500) * 999
    count(state, "real", 5, 0)
    for number, day in enumerate(days):
        state.update(f"junk{number}", "H", time=START + YEAR + int(day * DAY))
    assert [state.predict(f"real{i}").seq for i in range(5)] == [1] * 5


@pytest.mark.parametrize(("junk", "after"), [(1, 0), (2, 0), (1, 9), (2, 9), (3, 50), (40, 50)])
def test_each_of_a_run_of_junk_dates_is_counted(junk, after):
    state = DirichletState(LABELS, expire="1d")
    count(state, "real", 50, 0)
    count(state, "junk", junk, 3 * YEAR)
    count(state, "real", after, 50)
    assert state.stray_dates == junk


@pytest.mark.parametrize(("real", "junk"), [(50, 20_000), (5000, 100)])
def test_many_keys_dated_far_ahead_cost_the_others_nothing(real, junk):
    state = DirichletState(LABELS, expire="1d")
    count(state, "real", real, 0)
    count(state, "junk", junk, 3 * YEAR)
    state = reloaded(state)
    assert count(state, "real", real, real) == [2] * real


def test_a_real_pause_expires_and_frees_keys_once_the_stream_has_run_on():
    state = DirichletState(LABELS, expire="1d")
    count(state, "old", 5000, 0)
    count(state, "new", 40, YEAR)
    assert state.predict("old0", at=START + YEAR).seq == 0
    count(state, "later", 200, YEAR + 60, seconds=DAY // 100)
    assert len(state) == 101
    state.sweep()
    assert len(state.table) < 200


def test_short_bursts_of_new_keys_do_not_pile_up():
    state = DirichletState(LABELS, expire="1h")
    for day in range(20):
        count(state, f"{day}-", 1000, day * DAY)
    state.sweep()
    assert (len(state), len(state.table)) == (2000, 2000)  # the last leap is still in doubt
