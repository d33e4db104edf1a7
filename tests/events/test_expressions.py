"""`--derive` and `--where`, against the same rules written in Python."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import command, json_lines, read_json_lines
from urnstream import DirichletState, UrnstreamError, replay

DELAYS = "k,o,delay\na,x,20\nb,y,NA\nc,x,3\nd,y,\ne,x, 15.4\nf,y,15\n"


def run_on(text, name="log.csv", **settings):
    """The summary, the rows and the rejects."""
    Path(name).write_text(text)
    settings = {"key": "k", "outcome": "o", "output": "rows.jsonl"} | settings
    summary = replay(name, rejects="bad.jsonl", **settings)
    bad = read_json_lines("bad.jsonl") if summary.rejected else []
    return summary, read_json_lines("rows.jsonl"), bad


@pytest.mark.parametrize(
    ("where", "kept", "failing"),
    [
        ("CAST(delay AS DOUBLE) > 15", "ae", "b"),
        ("TRY_CAST(delay AS DOUBLE) > 15", "ae", ""),
        ("delay <> 'NA' AND delay::DOUBLE > 15", "ae", ""),
        ("delay = 'NA' OR delay::DOUBLE > 15 AND o = 'x'", "abe", ""),
        ("delay = 15", "f", "b"),
        ("delay IN (3, 15.40)", "ce", "b"),
        ("left(delay, 4) <> 15", "ace", "b"),
        ("nullif(delay, 15) IS NULL", "df", "b"),
        ("delay IS NULL", "d", ""),
        ("delay = ''", "d", ""),
        ("delay = '15.4'", "e", ""),
        ("len([x FOR x IN string_split(delay, '.') IF x <> k]) = 2 -- a fraction", "e", ""),
        ("true", "abcdef", ""),
    ],
)
def test_each_record_is_kept_filtered_or_set_aside(where, kept, failing):
    summary, rows, bad = run_on(DELAYS, where=where)
    assert "".join(row["key"] for row in rows) == kept
    assert [(r["position"], r["text"], r["code"]) for r in bad] == [
        ("log.csv:3", "b,y,NA", "expression") for _ in failing
    ]
    assert all("'delay' is 'NA'" in reject["reason"] for reject in bad)
    assert summary.filtered == 6 - len(kept) - len(failing)


def test_an_error_that_duckdb_cannot_catch_also_sets_aside_one_record():
    text = "k,zone\na,UTC\nb,Nowhere/Else\nc,Asia/Tokyo\n"
    derive = "o=hour(timezone(zone, TIMESTAMPTZ '2024-01-01 01:00:00Z'))"
    _, rows, bad = run_on(text, derive=derive)
    assert ([row["outcome"] for row in rows], len(bad)) == (["1", "10"], 1)


def test_derived_columns_build_on_each_other_and_may_take_an_inputs_name():
    derive = ["d=TRY_CAST(delay AS DOUBLE)", "o=if(d > 15, upper(o), o)", "half=d / 2"]
    _, rows, _ = run_on(DELAYS, derive=derive, where="d IS NOT NULL", keep="half", outcomes="x,y,X")
    expected = [("X", "10"), ("x", "1.5"), ("X", "7.7"), ("y", "7.5")]
    assert [(row["outcome"], row["half"]) for row in rows] == expected


def test_a_filtered_record_gives_no_label_and_cannot_fail():
    summary, rows, _ = run_on(DELAYS, derive={"n": "delay::DOUBLE"}, where="o = 'x'", weight="n")
    assert (summary.state.outcomes, summary.rejected) == (("x",), 0)
    assert [row["n"] for row in rows] == [20, 3, 15.4]


@pytest.mark.parametrize("copies", [1, 100])
def test_nested_names_and_json_held_as_text(copies):
    records = [
        {"k": "a", "payload": '{"o": "x"}', "user": {"Id": 1.10, "id": 2}, "legs": [1.50, "é"]},
        {"k": "b", "payload": {"o": "y"}, "user.Id": 7, "legs": []},
        {"k": "c", "payload": "{"},
    ]
    text = "".join(json.dumps(record) + "\n" for record in records).replace("1.1", "1.10")
    derive = ["o=payload->>'o'", "u=user.Id", "last=legs->>'$[#-1]'", "whole=legs"]
    _, rows, bad = run_on(text * copies, "log.jsonl", derive=derive, keep="u,last,whole")
    assert [(r["outcome"], r["u"], r["last"], r["whole"]) for r in rows] == copies * [
        ("x", "1.10", "é", '[1.5, "\\u00e9"]'),
        ("y", "7", None, "[]"),
    ]
    assert [reject["code"] for reject in bad] == ["expression"] * copies


def test_typed_columns_need_no_cast():
    table = pa.table({"k": ["a", "b"], "delay": [20, 3], "s": [{"legs": [1, 2]}, {"legs": [5]}]})
    pq.write_table(table, "log.parquet")
    settings = {"key": "k", "outcome": "o", "derive": "o=list_sum(s.legs)", "where": "delay > 15"}
    assert replay("log.parquet", **settings).state.outcomes == ("3",)
    rows = DirichletState(["3"]).update_many(table, **settings, keep="o")
    assert rows.select(["key", "o"]).to_pylist() == [{"key": "a", "o": 3}]


@pytest.mark.parametrize(
    ("where", "cast"),
    [
        ("delay > 15", "CAST(delay AS DOUBLE) > 15"),
        ("o <> 'é' AND abs(delay) > 1", "o <> 'é' AND abs(CAST(delay AS DOUBLE)) > 1"),
        ("delay * k > 1", "CAST(delay AS DOUBLE) * CAST(k AS DOUBLE) > 1"),
    ],
)
def test_the_message_shows_the_cast_to_write(where, cast):
    with pytest.raises(UrnstreamError) as error:
        run_on(DELAYS, where=where)
    assert str(error.value).endswith(f"write: {cast}")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("count(*)", "aggregate"),
        ("geomean(delay::DOUBLE)", "other rows"),
        ("lag(o) OVER ()", "window"),
        ("(SELECT 1)", "subquery"),
        ("o IN (FROM 'log.csv')", "subquery"),
        ("random()", "volatile"),
        ("now()", "volatile"),
        ("age(delay::TIMESTAMP)", "volatile"),
        ("current_setting('threads')", "volatile"),
        ("ago(INTERVAL 1 DAY)", "clock"),
        ("current_date", "changes"),
        ("unnest([1, 2])", "--explode"),
        ("COLUMNS(*)", "not a column"),
        ("o FROM other", "not one SQL expression"),
        ("o; SELECT 1", "not one SQL expression"),
        ("o, k", "not one SQL expression"),
        ("o +", "syntax error"),
        ("o.lower()", r"lower\(o"),
        ("no_such(o)", "no_such"),
        ("regexp_extract(o, '(')", "missing"),
        ("read_text('log.csv')", "table function"),
        ("dely", "no column 'dely'"),
    ],
)
def test_refused_before_anything_is_counted(sql, words):
    with pytest.raises(UrnstreamError, match=words):
        run_on(DELAYS, derive=f"x={sql}", keep="x")
    assert not Path("rows.jsonl").exists()


def test_duckdb_can_reach_no_file_and_cannot_be_told_to():
    from urnstream.events import sql

    Path("log.csv").write_text(DELAYS)
    for query in ("FROM 'log.csv'", "SET enable_external_access = true"):
        with pytest.raises(sql.Error, match=r"disabled|locked"):
            sql._query(query)


def test_a_misspelt_json_field_is_pointed_out(caplog):
    text = '{"k": "a", "o": "x", "type": "t"}\n'
    with pytest.raises(UrnstreamError, match=r"filtered out. Check --where.*'type'"):
        run_on(text, "log.jsonl", where="typ = 't'")
    assert "No record so far has 'typ'" in caplog.text


def test_the_command_ignores_the_machines_zone_and_counts_what_it_filtered(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    Path("log.csv").write_text("t,o\n2024-01-01T01:00:00Z,x\n2024-01-01T02:00:00Z,y\n")
    derive = ["--derive", "z=t::TIMESTAMPTZ", "--derive", "k=hour(z)"]
    done = command("replay", "log.csv", "--key=k", "--outcome=o", *derive, "--where=k < 2")
    assert [row["key"] for row in json_lines(done.stdout)] == ["1"]
    assert "1 filtered" in done.stderr


def test_duckdb_is_needed_only_for_expressions():
    Path("log.jsonl").write_text('{"o": [1, 2]}\n')
    script = (
        "import sys; sys.modules['duckdb'] = None; from urnstream import replay\n"
        "print(replay('log.jsonl', outcome='o', explode='o', moves=True).accepted)\n"
        "replay('log.jsonl', outcome='o', where='true')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "2\n"
    assert "pip install '.[sql]'" in done.stderr
