"""A Parquet folder can be read by its name while a part of it is unfinished."""

import os
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from urnstream.contract import SinkRequest
from urnstream_connectors.files import parquet_sink
from urnstream_connectors.files.sink import create

ROWS = pa.table({"n": [1, 2, 3]})
FOLDER = "out[1].parquet"
PART = "part-000000000000000.parquet"


@pytest.fixture(autouse=True)
def _every_write_goes_to_a_draft(monkeypatch):
    monkeypatch.setattr(parquet_sink, "_ROW_GROUP_BYTES", 1)


def opened(folder, position=None):
    sink = create(SinkRequest(folder, state=Path("state")))
    sink.open(ROWS.schema, position)
    return sink


def commit_and_write_on(sink):
    sink.write(ROWS)
    (cut := sink.prepare()).sync()
    sink.write(ROWS)
    return cut.position


def test_readers_see_only_the_committed_rows():
    with closing(opened("out.parquet")) as sink:
        commit_and_write_on(sink)
        assert os.listdir("out.parquet") == [PART]
        for read in (pl.read_parquet, pq.read_table, pd.read_parquet, duckdb.read_parquet):
            assert len(read("out.parquet")) == len(ROWS)


@pytest.mark.parametrize("parent_is_writable", [True, False])
def test_a_restart_removes_the_draft_that_a_crash_left(parent_is_writable, monkeypatch):
    Path(FOLDER).mkdir()
    other = Path(f".other.parquet.{PART}.draft")
    other.touch()
    monkeypatch.setattr(os, "access", lambda *_: parent_is_writable)
    position = commit_and_write_on(crashed := opened(FOLDER))
    [draft] = {*Path().rglob("*.draft")} - {other}
    assert draft.parent == Path("." if parent_is_writable else FOLDER)
    opened(FOLDER, position).close()
    assert [*Path().rglob("*.draft")] == [other]
    assert pq.read_table(FOLDER) == ROWS
    crashed.close()
