"""Slips that must be met with their cause and their remedy."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urnstream
from source_support import write
from urnstream.base.errors import UrnstreamError

JOB = {"key": "k", "outcome": "o", "outcomes": "a,b", "state": "s"}


@pytest.mark.parametrize("start", ["", "x,a\n" * 1_100_000], ids=["early", "late"])
def test_an_inherited_encoding_is_not_applied_to_utf8(start):
    old = write(Path("old.csv"), "k,o\ncafé,a\n".encode("cp1252"))
    urnstream.replay(old, encoding="cp1252", **JOB)
    same = write(Path("same.csv"), "k,o\ncafé,b\n".encode("cp1252"))
    assert urnstream.replay(same, **JOB).accepted == 1
    new = write(Path("new.csv"), f"k,o\n{start}café,a\n")
    with pytest.raises(UrnstreamError, match=r"looks like UTF-8.*--encoding utf-8"):
        urnstream.replay(new, **JOB)
    state = urnstream.replay(new, encoding="utf-8", **JOB).state
    assert "café" in state
    assert "cafÃ©" not in state


def test_an_encoding_that_is_given_is_obeyed():
    log = write(Path("l.csv"), "k,o\ncafé,a\n")
    assert "cafÃ©" in urnstream.replay(log, encoding="cp1252", **JOB).state


def test_a_copy_of_a_state_is_not_said_to_have_written_the_output():
    urnstream.replay(write(Path("l.csv"), "k,o\nx,a\n"), output="o.csv", **JOB)
    shutil.copytree("s", "s2")
    for path in Path("s").glob("checkpoint-*"):
        path.unlink()
    with pytest.raises(UrnstreamError, match=r"/s committed, whose checkpoints are gone.*s2 is a"):
        urnstream.replay("l.csv", output="o.csv", **JOB)


def test_a_renamed_output_needs_its_name_back():
    urnstream.replay(write(Path("l.csv"), "k,o\nx,a\n"), output="o.csv", **JOB)
    Path("o.csv").rename("new.csv")
    with pytest.raises(UrnstreamError, match="if it was renamed, give it its old name back"):
        urnstream.replay("l.csv", output="new.csv", **JOB)


def test_a_state_needs_a_binary_file():
    state = urnstream.DirichletState(["a", "b"])
    state.save("state.parquet")
    with pytest.raises(UrnstreamError, match="mode 'wb'"):
        state.save(io.StringIO())
    with open("state.parquet") as file, pytest.raises(UrnstreamError, match="mode 'rb'"):
        urnstream.DirichletState.load(file)


def test_tables_are_spoken_of_as_tables():
    table = pd.DataFrame({"k": ["x"], "o": ["a"]})
    with pytest.raises(UrnstreamError, match="update_many"):
        urnstream.replay(table, key="k", outcome="o")
    with pytest.raises(UrnstreamError, match="The table has no rows"):
        urnstream.evaluate(table[:0], key="k", outcome="o")
