"""A copy of a short file is refused, unless an honest file might well be the same."""

import random
import shutil
import time
from pathlib import Path

import pytest

from source_support import read, write
from urnstream import UrnstreamError

HEADER = "key,outcome,time\n"
RNG = random.Random(0)
STATES = RNG.choices(["up", "down"], k=150)

COPIES = {
    "two to the second": ["a,H,2024-01-01T10:00:17", "b,D,2024-01-01T10:03:41"],
    "epochs": ["a,H,1700000017", "a,H,1700000093"],
    "dated": [f"k{i},H,2024-01-{1 + i // 3:02}" for i in range(12)],
    "coin": [f"web,{state}," for state in STATES[:60]],
    "keys at random": [f"k{RNG.randrange(5)},{state}," for state in STATES[:50]],
}
HONEST = {
    "a few": [f"web,{state}," for state in STATES[:20]],
    "quiet": ["web,up,"] * 70 + ["web,down,"] + ["web,up,"] * 70,
    "hosts": [f"host{i},{state}," for i, state in enumerate(STATES)],
    "hosts in rounds": [f"host{i},{state}," for i, state in enumerate(STATES[:30])] * 5,
    "hosts in runs": [f"host{i // 3},{STATES[i // 3]}," for i in range(150)],
    "certificates": [f"host{i},valid,2030-{RNG.randint(1, 12):02}-01" for i in range(40)],
    "two probes": [f"web,up,2024-01-01T10:{minute}:00" for minute in ("00", "15", "30", "45")],
}


def saved(name, lines):
    return write(Path(name), HEADER + "".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_refused_unless_it_is_declared_new(kind):
    lines = COPIES[kind]
    position = read(saved("logs/a.csv", lines)).position
    saved("logs/b.csv", lines)
    saved("grown.csv", [*lines, "z,H,"])
    for target, known in (("logs", None), ("logs", position), ("grown.csv", position)):
        with pytest.raises(
            UrnstreamError, match=r"counted from \S*a\.csv; leave it out.*file\.new"
        ):
            read(target, position=known)
    declared = read("logs", position=position, options={"new": "logs/b.csv"})
    assert len(declared.rows) == len(lines)
    assert read("logs", position=declared.position).rows == []


@pytest.mark.parametrize("kind", HONEST)
def test_daily_files_that_may_well_be_the_same_are_all_counted(kind):
    lines, position = HONEST[kind], None
    for day in range(3):
        saved(f"logs/{day}.csv", lines)
        result = read("logs", position=position)
        position = result.position
        assert len(result.rows) == len(lines)
    assert len(read("logs").rows) == 3 * len(lines)


@pytest.mark.parametrize("name", ["a copy.csv", "a - Copy (2).csv", "a (1).csv", "a.csv.bak"])
def test_a_copy_of_a_few_bare_outcomes_is_known_by_its_name(name):
    position = read(saved("logs/a.csv", HONEST["a few"])).position
    saved(f"logs/{name}", HONEST["a few"])
    for known in (None, position):
        with pytest.raises(UrnstreamError, match="begins with all that was already counted"):
            read("logs", position=known)
    saved(f"logs/{name}", ["other,up,"])
    assert read("logs", position=position).rows == [("other", "up")]


def test_a_copy_of_a_few_bare_outcomes_is_known_by_its_time():
    original = saved("a.csv", HONEST["a few"])
    position = read(original).position
    if not any(entry["born"] for entry in position.values()):
        pytest.skip("this file system does not say when a file was made")
    time.sleep(0.05)
    with pytest.raises(UrnstreamError, match="begins with all that was already counted"):
        read(shutil.copy2(original, "b.csv"), position=position)
