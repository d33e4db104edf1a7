"""Logs that are out of order lose no event in silence."""

from pathlib import Path

import pytest
from pyarrow import csv

from support import START, cli
from urnstream import DirichletState, UrnstreamError, replay

DAY = 86_400
JOB = {"key": "key", "outcome": "outcome", "time": "time", "half_life": "7d", "output": "out.csv"}


def saved(name, *events):
    lines = (f"{key},{'HD'[day % 2]},{START + DAY * day}\n" for key, day in events)
    Path(name).write_text("key,outcome,time\n" + "".join(lines))
    return name


def daily(key, *span):
    return [(key, day) for day in range(*span)]


@pytest.mark.parametrize("state", [None, "state"])
@pytest.mark.parametrize("rare", [[90], [70, 71]], ids=len)
def test_events_that_would_be_left_out_stop_the_replay(rare, state):
    files = [
        saved("new.csv", *[("rare", day) for day in rare], *daily("busy", 60, 160)),
        saved("between.csv", *daily("busy", 30, 60)),
        saved("old.csv", *daily("rare", 30), *daily("busy", 30)),
    ]
    with pytest.raises(UrnstreamError, match=r"1 of the keys .* oldest first, or give --sort"):
        replay(files, state=state, **JOB | {"output": "first.csv"})
    expected = sum(2 ** ((day - rare[-1]) / 7) for day in (*range(30), *rare))
    for remedy in (replay(files, sort=True, **JOB), replay(files[::-1], **JOB)):
        assert remedy.state.predict("rare").n == pytest.approx(expected)


@pytest.mark.parametrize(
    "first",
    [
        daily("a", 100),
        [("b", 50), *daily("a", 100)],
        [*daily("a", 100), ("b", 900), ("c", 900), ("d", 900)],
    ],
    ids=["other keys", "a date that is reached", "wrong dates"],
)
def test_files_that_cover_the_same_days_are_no_mistake(first):
    second = saved("second.csv", *daily("b", 20), ("b", 80), *daily("b", 21, 60))
    summary = replay([saved("first.csv", *first), second], **JOB)
    assert summary.accepted == len(first) + 60


def test_a_key_that_has_been_far_out_of_order_keeps_its_latest_events():
    """Two sparse logs of the same years. The second carries on from before the first one's end."""
    first, second = [*range(0, 1000, 50), 2000, 2001], [*range(10, 2000, 50)]
    files = [saved(f"{len(days)}.csv", *(("k", day) for day in days)) for days in (first, second)]
    expected = sum(2 ** ((day - 2001) / 7) for day in first + second)
    assert replay(files, **JOB).state.predict("k").n == pytest.approx(expected)


def test_a_log_far_out_of_order_that_would_lose_an_event_stops():
    events = [("rare", 90), *daily("rare", 20), *daily("busy", 50, 100), *daily("busy", 50)]
    with pytest.raises(UrnstreamError, match=r"1 of them look like wrong dates.* --sort"):
        replay(saved("log.csv", *events), **JOB)
    state = DirichletState([*"HD"], half_life="7d")
    with pytest.raises(UrnstreamError, match=r"1 of them look like wrong dates.* sorted"):
        state.update_many(csv.read_csv("log.csv"), time="time")
    assert len(state) == 0


def test_a_wrong_date_in_an_ordered_log_is_reported_as_left_out():
    saved("log.csv", *daily("k", 50), ("k", 900), *daily("k", 50, 100))
    options = (f"--{name.replace('_', '-')}={value}" for name, value in JOB.items())
    assert "1 events were left out of the counts" in cli("replay", "log.csv", *options).stderr


def test_a_log_that_is_sorted_by_key_has_no_stray_dates():
    state = replay(saved("log.csv", *daily("a", 100), *daily("b", 100)), **JOB).state
    assert (state.stray_dates, state.left_out_events) == (0, 0)


@pytest.mark.parametrize("given", ["folder", "shell", "reversed"])
@pytest.mark.parametrize("ends", [[".10", ".2", ".1", ""], ["-20240101", "-20240102", ""]], ids=len)
def test_a_rotated_log_is_read_oldest_first_unless_its_files_are_put_in_order(ends, given):
    Path("logs").mkdir()
    names = [saved(f"logs/a.csv{end}", (f"k{day}", day)) for day, end in enumerate(ends)]
    inputs = {"folder": "logs", "shell": sorted(names), "reversed": sorted(names)[::-1]}[given]
    order = inputs if given == "reversed" else names
    assert replay(inputs, **JOB).state.keys() == [f"k{names.index(name)}" for name in order]


def test_a_reversed_log_is_told_to_be_sorted_and_not_to_have_wrong_dates():
    saved("log.csv", *daily("k", 900, 0, -1))
    options = (f"--{name.replace('_', '-')}={value}" for name, value in JOB.items())
    summary = cli("replay", "log.csv", *options).stderr
    assert "See --sort" in summary
    assert "may be wrong" not in summary
