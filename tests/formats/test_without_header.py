"""Text that does not name its columns: `--columns`, and `--input-format lines`."""

import gzip
from pathlib import Path

import pytest

from support import Live, command, json_lines, read_json_lines
from urnstream import UrnstreamError, replay


def pairs(name, **settings):
    replay(name, key="k", outcome="o", output="rows.jsonl", **settings)
    return [(row["key"], row["outcome"]) for row in read_json_lines("rows.jsonl")]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a,1,x\nb,2,y\n", "a"),
        ("\ufeffa;1,5;x\r\nb;2,5;y", "a"),
        ("a,b,c\t1\tx\nb\t2\ty\n", "a,b,c"),
        ('"a\nz",1,x\n\nb,2,y\n', "a\nz"),
        ("k,n,o\na,1,x\nb,2,y\n", "a"),
        ("[a]|1|x|\nb|2|y|\n", "[a]"),
    ],
)
def test_the_first_row_is_a_record(text, first):
    Path("log").write_bytes(text.encode())
    assert pairs("log", columns="k,n,o") == [(first, "x"), ("b", "y")]


@pytest.mark.parametrize(
    ("columns", "words"),
    [(None, "--columns"), ("k,o", "no row of 2 fields"), ("k,n,p", "no column 'o'")],
)
def test_names_that_do_not_fit(columns, words):
    Path("log.csv").write_text("a,1,x\nb,2,y\n")
    with pytest.raises(UrnstreamError, match=words):
        pairs("log.csv", columns=columns)


def test_from_a_pipe():
    done = command("replay", "-", "--columns=k,o", "--key=k", "--outcome=o", input="a,x\nb,y\n")
    assert [row["key"] for row in json_lines(done.stdout)] == ["a", "b"]


def test_lines_are_taken_whole():
    Path("log.gz").write_bytes(gzip.compress(b'\xef\xbb\xbf{"a", x\r\n\n \xff\n  b,"y\n c'))
    derive = ["k='<' || line || '>'", "o=right(line, 1)"]
    found = pairs("log.gz", input_format="lines", derive=derive, rejects="bad.jsonl")
    assert found == [('<{"a", x>', "x"), ('<  b,"y>', "y"), ("< c>", "c")]
    assert [row["position"] for row in read_json_lines("bad.jsonl")] == ["log.gz:3"]
    with pytest.raises(UrnstreamError, match="only column is 'line'"):
        pairs("log.gz", input_format="lines")


@pytest.mark.parametrize("form", [{"input_format": "lines"}, {"columns": "line"}], ids=str)
def test_following_a_rotation_and_going_on_from_other_files(form):
    log = Path("access.log")
    with Live(log, outcome="line", outcomes="x,y", state="state", **form) as live:
        log.write_text("x\ny\n")
        live.wait_for(2)
        log.rename("access.log.1")
        log.write_text("y\ny\ny\n")
        live.wait_for(5)
    Path("other.2").write_text("x\nx\nx\nx\n")
    assert replay(["access.log.1", "other.2"], state="state").state.predict("all").seq == 9
