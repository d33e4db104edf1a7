import hashlib
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import urnstream
from source_support import drain, read, source_for, write
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files.source import overlaps

ROWS = [(f"k{i}", "HDA"[i % 3]) for i in range(300)]


def save(name, rows=ROWS):
    if name.endswith(".parquet"):
        pq.write_table(pa.table([*zip(*rows, strict=True)], ["key", "outcome"]), name)
    else:
        write(Path(name), "key,outcome\n" + "".join(f"{k},{o}\n" for k, o in rows))
    return name


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_file_and_its_copy_are_both_counted_and_neither_is_hashed(form, monkeypatch):
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data=b"": hashed.append(data) or sha256(data))
    monkeypatch.delattr(hashlib, "file_digest")
    shutil.copy(save(f"a.{form}"), f"b.{form}")
    summary = urnstream.replay([f"a.{form}", f"b.{form}"], key="key", outcome="outcome")
    assert (summary.accepted, summary.already_counted) == (600, 0)
    assert not any(b"k1,D" in data for data in hashed)
    assert "sha256" not in str(read(f"a.{form}", positions="discarded").position)


@pytest.mark.parametrize("positions", ["discarded", "compared"])
@pytest.mark.parametrize("batches", range(1, 7))
def test_it_can_go_back_within_the_run(batches, positions):
    source = source_for(save("a.csv"), save("b.parquet"), save("c.csv"), positions=positions)
    source.open(None)
    for _ in range(batches):
        source.read(150)
    position = source.position(unread=7)
    drain(source)
    source.open(position)
    result = drain(source)
    assert (result.rows, result.already_counted) == ((ROWS * 3)[150 * batches - 7 :], 0)


def test_a_file_that_changes_between_two_passes_is_refused():
    position = read(save("a.csv"), positions="discarded").position
    with pytest.raises(UrnstreamError, match="changed while it was read"):
        read(save("a.csv", ROWS[::-1]), position=position, positions="discarded")


def test_a_sink_can_still_compare_two_runs():
    names = save("a.csv"), save("copy.csv"), save("other.csv", ROWS[::-1])
    first, copy, other = (read(name, positions="compared").position for name in names)
    assert (overlaps(first, copy), overlaps(first, other)) == (True, False)
