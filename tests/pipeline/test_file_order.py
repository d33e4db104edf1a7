"""Files that are given newest first lose no event in silence."""

from pathlib import Path

import pytest

from support import START
from urnstream import UrnstreamError, replay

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
