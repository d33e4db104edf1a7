"""A replay with a state, of a log whose writer is in the middle of a line."""

from pathlib import Path

import pytest

from support import Live, append, read_json_lines
from urnstream import UrnstreamError, replay

JOB = {"key": "key", "outcome": "outcome", "outcomes": "home,draw,away", "state": "state"}
ROWS = [("a", "home"), ("é", "away"), ("c", "draw")]
SPLIT = {"key": "split_part(line, ' ', 1)", "outcome": "split_part(line, ' ', 2)"}
LOGS = {
    "csv": ("key,outcome\r\n", "{},{}\r\n", {}),
    "kept": ("key,outcome,note\n", "{},{},late\n", {"keep": "note"}),
    "quoted": ("key,note,outcome\n", '{},"x,y",{}\n', {}),
    "filtered": ("key,outcome,n\n", "{},{},12\n", {"where": "n = '12'"}),
    "json": ("", '{{"key":"{}","in":{{}},"outcome":"{}"}}\n', {}),
    "lines": ("", "{} {} GET /\n", {"input_format": "lines", "derive": SPLIT}),
}


def events(output="out.jsonl"):
    return [(row["key"], row["outcome"]) for row in read_json_lines(output)]


@pytest.mark.parametrize("kind", LOGS)
def test_a_replay_after_every_byte_counts_each_event_once(kind):
    header, line, settings = LOGS[kind]
    first, second, third = (line.format(*row) for row in ROWS)
    Path("log").write_bytes((header + first).encode())
    for piece in [b"", *(bytes([byte]) for byte in second.encode()), third.encode()]:
        append("log", piece)
        replay("log", output="out.jsonl", **JOB, **settings)
    assert events() == ROWS


@pytest.mark.parametrize("fragment", ["b,ho", "b,home"])
def test_a_fragment_is_remembered_by_a_run_that_finds_nothing_new(fragment):
    Path("log.csv").write_text(f"key,outcome\na,away\n{fragment}")
    first = replay("log.csv", output="out.jsonl", **JOB)
    Path("log.csv").rename("moved.csv")
    assert replay("moved.csv", output="out.jsonl", **JOB).rejected == 0
    append("moved.csv", "b,home \n"[len(fragment) :])
    assert first.accepted + replay("moved.csv", output="out.jsonl", **JOB).accepted == 2
    assert events() == [("a", "away"), ("b", "home")]


def test_a_fragment_of_several_lines_is_read_again_from_its_open_quote():
    Path("log.csv").write_text('key,note,outcome\na,,away\nb,"one\ntw')
    replay("log.csv", output="out.jsonl", **JOB)
    append("log.csv", 'o",home\n')
    replay("log.csv", output="out.jsonl", **JOB)
    assert events() == [("a", "away"), ("b", "home")]


@pytest.mark.parametrize("before", ["", "a,away,1\n"])
def test_a_fragment_that_was_counted_as_another_event_stops_the_run(before):
    Path("log.csv").write_text(f"key,outcome,stake\n{before}b,home,2")
    replay("log.csv", weight="stake", **JOB)
    append("log.csv", "5\nc,draw,1\n")
    with pytest.raises(UrnstreamError, match=r"log\.csv was counted before.*--accept-gaps"):
        replay("log.csv", **JOB)
    assert replay("log.csv", accept_gaps=True, **JOB).accepted == 1
    assert replay("log.csv", **JOB).accepted == 0


@pytest.mark.parametrize(("fragment", "new"), [("b,ho", 2), ("b,home,x", 1)])
def test_a_live_run_takes_over_from_a_fragment(fragment, new):
    Path("log.csv").write_text(f"key,outcome,note\na,away,\n{fragment}")
    replay("log.csv", output="out.jsonl", **JOB)
    with Live("log.csv", output="out.jsonl", **JOB) as live:
        live.wait_for(0)
    with Live("log.csv", output="out.jsonl", **JOB) as live:
        live.wait_for(0)
        append("log.csv", "b,home,xy\nc,draw,\n"[len(fragment) :])
        live.wait_for(new)
    assert events() == [("a", "away"), ("b", "home"), ("c", "draw")]


def test_a_label_that_is_cut_short_among_few_new_lines_is_no_outcome():
    Path("log.csv").write_text("key,outcome\n" + "a,home\na,draw\nb,away\n" * 100)
    job = JOB | {"outcomes": None}
    for text, accepted in (("", 300), ("a,home\nb,aw", 1), ("ay\n", 1)):
        append("log.csv", text)
        summary = replay("log.csv", **job)
        assert (summary.accepted, summary.state.outcomes) == (accepted, ("away", "draw", "home"))
