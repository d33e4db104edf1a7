"""A project's folder is copied or moved, with its logs and its state."""

import shutil
import threading
from pathlib import Path

import pytest

import urnstream
from source_support import read, released_position, write

JOB = {"key": "k", "outcome": "o", "outcomes": "a,b", "state": "s", "output": "o.csv"}


def log(count):
    return "k,o\n" + "".join(f"x,{'ab'[i % 3 % 2]}\n" for i in range(count))


def accepted(monkeypatch, folder, name, **settings):
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        return urnstream.replay(name, **JOB | settings).accepted


@pytest.mark.parametrize("count", [2, 150])
@pytest.mark.parametrize("name", ["l.csv", "logs/l.csv"])
@pytest.mark.parametrize("copy", [shutil.copy2, shutil.copy], ids=["same times", "checkout"])
def test_a_copy_of_the_project_goes_on_where_it_stood(monkeypatch, copy, name, count):
    write(Path("v1", name), log(count))
    assert accepted(monkeypatch, "v1", name) == count
    shutil.copytree("v1", "v2", copy_function=copy)
    assert accepted(monkeypatch, "v2", name) == 0
    shutil.copytree("v2", "v3", copy_function=copy)
    write(Path("v3", name), log(count + 1))
    assert accepted(monkeypatch, "v3", name) == 1
    assert len(Path("v3/o.csv").read_text().splitlines()) == 1 + count + 1
    assert accepted(monkeypatch, "v1", name) == 0


def test_a_copy_of_the_state_alone_still_knows_the_log(monkeypatch):
    path = write(Path("one/l.csv"), log(2)).resolve()
    accepted(monkeypatch, "one", "l.csv", output=None)
    shutil.copytree("one/s", "two/s")
    assert accepted(monkeypatch, "two", path, output=None) == 0


def test_a_short_file_in_another_place_is_still_new(monkeypatch):
    for name in ("1/l.csv", "2/l.csv"):
        write(Path("project", name), log(2))
        assert accepted(monkeypatch, "project", name) == 2


def test_a_follower_goes_on_in_a_copy(monkeypatch):
    def follow(folder, count):
        stop = threading.Event()
        with monkeypatch.context() as patch:
            patch.chdir(folder)
            summary = urnstream.run(
                "l.csv", stop=stop, watch=lambda s: s.accepted >= count and stop.set(), **JOB
            )
        return summary.accepted, summary.already_counted

    write(Path("one/l.csv"), log(2))
    assert follow("one", 2) == (2, 0)
    shutil.copytree("one", "two", copy_function=shutil.copy)
    write(Path("two/l.csv"), log(3))
    assert follow("two", 1) == (1, 2)


@pytest.mark.parametrize(("state", "rows"), [("copy/s", 1), ("s", 10)])
def test_a_released_position_goes_with_its_state(state, rows):
    text = ("key,outcome\n" + "café,H\n" * 9).encode("cp1252")
    position = released_position("cp1252", "first")
    write(Path("first/log.csv"), text)
    path = write(Path("copy/log.csv"), text + b"tea,H\n")
    result = read(path, position=position, encoding="cp1252", state=Path(state))
    assert len(result.rows) == rows
