"""Each type of value gives the text that its user would type, and a bad one costs only itself."""

import uuid
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import Live, read_json_lines
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Fields
from urnstream.events.times import TimeReader

ID = uuid.UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
JOB = {"key": "k", "outcome": "o", "output": "out.jsonl"}


def replayed(text, name="log.csv", **settings):
    if text is not None:
        Path(name).write_text(text)
    summary = replay(name, **JOB | settings)
    rejects = read_json_lines(summary.rejects) if summary.rejected else []
    rows = read_json_lines("out.jsonl")
    return [(row["key"], row["outcome"]) for row in rows], [reject["code"] for reject in rejects]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (ID, str(ID)),
        (pd.Period("2020-01"), "2020-01"),
        (pd.Period("2020Q3"), "2020Q3"),
        (pd.Interval(0, 5), "(0, 5]"),
        (np.float16(0.1), "0.1"),
        (np.float16(2048), "2048"),
        (np.float32(0.1), "0.1"),
        (Decimal("1.50"), "1.50"),
        (date(2020, 1, 2), "2020-01-02"),
        (time(9, 30), "09:30:00"),
        (datetime(2020, 1, 2, 3, 4, 10), "2020-01-02 03:04:10"),
        (datetime(2020, 1, 2, 3, 4, 5, 500_000, UTC), "2020-01-02 03:04:05.5+00:00"),
        (pd.Timestamp("2020-01-02", tz="Asia/Kolkata"), "2020-01-02 00:00:00+05:30"),
        (b"bytes", "bytes"),
    ],
)
def test_a_key_is_the_same_however_it_comes(value, text):
    state = DirichletState(["x"])
    assert state.update(value, "x").key == text
    series = pd.Series([value] * 2)
    columns = [[value] * 2, series]
    if series.dtype != np.float16:
        columns.append(series.astype("category"))
    for column in columns:
        rows = state.update_many({"key": column, "outcome": ["x", "x"]})
        assert rows["key"].to_pylist() == [text] * 2
    assert state.predict(value).seq == state.predict(text).seq == 1 + 2 * len(columns)


@pytest.mark.parametrize(
    "value", [timedelta(1), np.timedelta64(5, "D"), [1], {"a": 1}, 1j, b"\xff"]
)
def test_what_has_no_text_is_refused(value):
    state = DirichletState(["x"])
    for call in (
        lambda: state.update(value, "x"),
        lambda: state.update("a", "x", time=value),
        lambda: state.update_many({"key": [value], "outcome": ["x"]}),
    ):
        with pytest.raises(UrnstreamError):
            call()


def test_parquet_uuids_and_half_floats():
    table = {"k": pa.array([ID.bytes, None], pa.uuid()), "o": np.array([0.1, 1], np.float16)}
    pq.write_table(pa.table(table), "log.parquet")
    assert replayed(None, "log.parquet") == ([(str(ID), "0.1")], ["missing"])


def not_utf8(good):
    return pa.array([good, b"\xff", good])


@pytest.mark.parametrize(
    "spoilt",
    [
        {"k": not_utf8(b"a")},
        {"k": not_utf8(b"a").view(pa.string())},
        {"o": not_utf8(b"x")},
        {"w": not_utf8(b"1")},
        {"t": not_utf8(b"2020-01-01")},
        {"note": not_utf8(b"fine")},
        {"w": ["1", "1e999", "1"]},
        {"w": pa.array([1, 2**64 - 1, 1], pa.uint64())},
        {"w": np.array([1, np.nan, 1], np.float16)},
        {"t": pa.array([1, 2**64 - 1, 1], pa.uint64())},
        {"t": [1, np.inf, 1]},
        {"t": ["20200101", "9" * 400, "20200101"]},
        {"t": pa.array([1, 2**31 - 1, 1], pa.date32())},
        {"t": pa.array([1, 2**62, 1], pa.timestamp("ms"))},
        {"t": pa.array([1, 2**62, 1], pa.timestamp("ms", "Europe/Paris"))},
    ],
)
@pytest.mark.parametrize("copies", [1, 20])
def test_one_bad_value_costs_only_its_record(spoilt, copies):
    good = {"k": "a", "o": "x", "w": 1, "t": 1, "note": ""}
    table = pa.table({name: [value] * 3 for name, value in good.items()} | spoilt)
    pq.write_table(pa.concat_tables([table] * copies), "log.parquet")
    rows, codes = replayed(None, "log.parquet", weight="w", time="t", keep="note")
    assert (rows, len(codes)) == ([("a", "x")] * 2 * copies, copies)


def test_numbers_that_differ_in_final_zeros_are_one_outcome():
    text = "k,o\na,1\na,10\na,1.0\na,10.00\n"
    with pytest.raises(UrnstreamError, match=r"'1', '1.0', '10', '10.00' differ"):
        replayed(text)
    assert [o for _, o in replayed(text, outcomes="1,10")[0]] == ["1", "10", "1", "10"]
    assert [o for _, o in replayed(text, outcomes="1,1.0,10")[0]] == ["1", "10", "1.0", "10"]


def test_a_null_mark_is_missing_unless_it_is_named():
    text = "k,o\na,x\na,\\N\n\\N,x\n"
    assert replayed(text) == ([("a", "x")], ["missing"] * 2)
    assert replayed(text, outcomes=["x", "\\N"]) == ([("a", "x"), ("a", "\\N")], ["missing"])


def test_keys_that_look_the_same_are_one():
    keys = ["Café X", "Café\xa0X", "Cafe\u0301 X", "\ufeffCafé\u202fX\u200b"]
    assert replayed("k,o\n" + "".join(f"{key},x\n" for key in keys))[0] == [("Café X", "x")] * 4


def test_outcomes_that_look_the_same_are_one():
    assert replayed("k,o\na,e\u0301\na,é\n")[0] == [("a", "é")] * 2
    assert replayed("k,o\na,\uff57in\n", outcomes=["win"])[0] == [("a", "win")]


@pytest.mark.parametrize("weight", ["1.234,5", "1\xa0234,5", "1\u202f234,5", "1'234,5"])
def test_thousands_marks_ask_for_the_decimal_and_are_then_read(weight):
    Path("log.csv").write_text(f"k;o;w\na;x;{weight}\n")
    with pytest.raises(UrnstreamError, match="--decimal"):
        replay("log.csv", weight="w", **JOB)
    assert replay("log.csv", weight="w", decimal="comma", **JOB).state.predict("a").n == 1234.5


def test_a_key_that_the_state_has_keeps_its_spelling():
    state = DirichletState(["x"])
    state.update("a\xa0b", "x")
    table = pa.table({"k": ["a\xa0b", "c\xa0d"], "o": ["x", "x"]})
    fields = Fields.of("k", "o", None, None, (), ())
    events = Decoder(table, tidy=True).events(fields, state.table, TimeReader())
    assert events.keys.to_pylist() == ["a\xa0b", "c d"]


@pytest.mark.parametrize("on_error", ["skip", "fail"])
@pytest.mark.parametrize(
    ("value", "cause"), [('[{"o": 1}]', "'in' is an array.*--explode"), ('"{}"', "'in' is text")]
)
def test_a_path_into_an_array_or_text_is_explained(value, cause, on_error):
    with pytest.raises(UrnstreamError, match=cause):
        replayed(f'{{"k": "a", "in": {value}}}', "log.json", outcome="in.o", on_error=on_error)


@pytest.mark.parametrize("outcomes", [None, ["x"]])
def test_a_kept_field_must_be_in_some_record(outcomes, batch_rows):
    batch_rows(2)
    text = '{"k": "a", "o": "x"}\n' * 5 + '{"k": "a", "o": "x", "note": 1}\n'
    with pytest.raises(UrnstreamError, match="No record has 'Note'"):
        replayed(text, "log.jsonl", keep="Note", outcomes=outcomes)
    replayed(text, "log.jsonl", keep="note", outcomes=outcomes)
    assert [row["note"] for row in read_json_lines("out.jsonl")] == [None] * 5 + ["1"]


def test_a_live_feed_warns_of_a_kept_field_that_has_not_come(caplog):
    Path("log.jsonl").write_text('{"k": "a", "o": "x"}\n')
    with Live("log.jsonl", outcomes=["x"], keep="note", **JOB) as live:
        live.wait_for(1)
    assert "No record so far has 'note'" in caplog.text


def test_each_reject_has_the_code_of_its_reason():
    lines = ["k,o,w,t", "a,x,1,1", "a,x,1,1,1", ",x,1,1", "a,y,1,1", f"{'k' * 5000},x,1,1"]
    text = "\n".join([*lines, "a,x,1,soon", "a,x,-1,1"])
    codes = replayed(text, outcomes=["x"], weight="w", time="t")[1]
    assert codes == ["unreadable", "missing", "outcome", "key", "time", "weight"]
