"""Rejects go on into an output that was begun before they had a code."""

from pathlib import Path

import polars as pl
import pytest

from support import append
from urnstream import replay
from urnstream.pipeline.rejects import REJECTS


@pytest.mark.parametrize(
    ("name", "read", "gains_code"),
    [
        ("bad.csv", pl.read_csv, False),
        ("bad.parquet", pl.read_parquet, False),
        ("bad.jsonl", pl.read_ndjson, True),
    ],
)
def test_an_output_without_codes_is_continued(name, read, gains_code, monkeypatch):
    def open_without_code(sink, position):
        sink.open(REJECTS.remove(REJECTS.get_field_index("code")), position)
        return ["position", "text", "reason"]

    job = {"outcome": "o", "outcomes": ["x"], "state": "state", "rejects": name}
    Path("log.csv").write_text("o\nx\nfirst\n")
    with monkeypatch.context() as earlier:
        earlier.setattr("urnstream.pipeline.outputs.open_rejects", open_without_code)
        replay("log.csv", **job)
    for text in ("second", "third"):
        append("log.csv", f"{text}\n")
        replay("log.csv", **job)
    assert read(name)["text"].to_list() == ["first", "second", "third"]
    assert ("code" in read(name).columns) == gains_code
