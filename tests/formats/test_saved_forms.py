"""A log as people really save it gives the rows of the clean one, or a message with the remedy."""

import json
import os
import time
import unicodedata
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import assert_same_rows, read_json_lines
from urnstream import UrnstreamError, backtest, evaluate, replay

JOB = {"key": "key", "outcome": "outcome", "time": "time", "weight": "weight"}
ROWS = [
    ("007", "é", "2021-03-24T17:05:00Z", "0.5"),
    ("1234567890123456789", "1", "2021-03-25T17:05:00Z", "1234.5"),
    ("NA", "null", "2021-04-01T17:05:00Z", "2"),
    ("1.10", "é", "2021-04-02T17:05:00Z", "1"),
]
CLEAN = "key,outcome,time,weight\n" + "".join(",".join(row) + "\n" for row in ROWS)
RECORDS = [dict(zip(JOB, row, strict=True)) for row in ROWS]


def rows_of(name, content, **settings):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    summary = replay(name, output="out.parquet", **JOB | settings)
    assert summary.rejected == 0
    return pq.read_table("out.parquet")


@contextmanager
def machine_in(zone):
    try:
        with patch.dict(os.environ, TZ=zone):
            time.tzset()
            yield
    finally:
        time.tzset()


def european(text):
    text = text.replace(",", ";").replace("0.5", "0,5").replace("1234.5", "1.234,5")
    return text.replace("2021-03-24T", "24.03.2021 ").replace("2021-04-01T", "01.04.21 ")


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"), {}),
        ("a.csv", "Results, spring 2021\n\n" + CLEAN.replace("key,out", " KEY ,Out"), {}),
        ("a.csv", CLEAN.replace(",", " | "), {}),
        ("a.tsv", CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("a.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv", european(CLEAN), {"decimal": "comma"}),
        ("a.csv", CLEAN.replace("1234.5", '"1,234.5"'), {"decimal": "point"}),
        ("a.csv", CLEAN.replace("T17:05:00Z", " 18:05 +01:00"), {}),
        ("a.csv", CLEAN.replace("17:05:00Z", "12:05"), {"timezone": "America/Lima"}),
        (
            "a.csv",
            unicodedata.normalize("NFD", CLEAN).replace("null", "NULL"),
            {"outcomes": "1,null,é"},
        ),
        ("a.json", json.dumps(RECORDS, indent=2), {}),
        (
            "a.json",
            "\n".join(
                json.dumps(r | {"x": x}) for r, x in zip(RECORDS, [1, "a", [], {}], strict=True)
            ),
            {},
        ),
        (
            "a.jsonl",
            "\n".join(map(json.dumps, RECORDS)).replace('"1"', "1").replace('"1.10"', "1.10"),
            {},
        ),
    ],
)
def test_forms_give_the_clean_rows(name, content, settings):
    expected = rows_of("clean.csv", CLEAN)
    assert expected["key"].to_pylist() == [row[0] for row in ROWS]
    with machine_in("Asia/Tokyo"):
        assert_same_rows(rows_of(name, content, **settings), expected)


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (european(CLEAN).replace("1.234,5", "1,234"), "--decimal"),
        ("key,outcome,time,weight\na,b,01/02/2021,1\n", "--time-format"),
    ],
)
def test_what_is_in_doubt_names_its_option(content, remedy):
    with pytest.raises(UrnstreamError, match=remedy):
        rows_of("a.csv", content, on_error="fail")


def test_parquet_types_nulls_and_partitions():
    table = {"city": ["Oslo", "Rio", "Rio"], "id": [7, 2**62 + 1, None], "won": [True, False, True]}
    pq.write_to_dataset(pa.table(table), "log", partition_cols=["city"])
    summary = replay("log", key="city,id", outcome="won", keep="id", output="out.jsonl")
    rows = read_json_lines("out.jsonl")
    assert [(row["key"], row["outcome"]) for row in rows] == [
        ("Oslo|7", "true"),
        (f"Rio|{2**62 + 1}", "false"),
    ]
    assert (rows[1]["id"], summary.rejected) == (str(2**62 + 1), 1)


def test_scores_and_backtests_read_the_same_forms():
    frame = pl.DataFrame({"o": ["y", "n"] * 20, "w": 1.125, "y": 1.875, "n": 2.125})
    frame.write_csv("a.csv")
    frame.write_csv("b.csv", separator=";", decimal_comma=True)
    Path("b.toml").write_bytes('\ufeffinputs = "b.csv"\r\ndecimal = "comma"\r\n'.encode())
    job = {"outcome": "o", "weight": "w"}
    assert evaluate(config="b.toml", **job).scores == evaluate("a.csv", **job).scores
    job |= {"odds": "y,n"}
    assert backtest(config="b.toml", **job).figures == backtest("a.csv", **job).figures
