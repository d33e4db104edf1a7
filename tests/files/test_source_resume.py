import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from source_support import drain, read, source_for, write
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files import identity, streams

TEXT = ["csv", "jsonl", "json"]
ALL = [*TEXT, "parquet"]


def rows(*span):
    return [(f"k{i}", "HDA"[i % 3]) for i in range(*span)]


def save(path, events):
    records = [{"key": key, "outcome": outcome} for key, outcome in events]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=7)
        return path
    texts = {
        ".csv": "Title\r\nkey,outcome\r\n" + "".join(f"{k},{o}\r\n" for k, o in events),
        ".jsonl": "".join(json.dumps(record) + "\n" for record in records),
        ".json": json.dumps(records, indent=1),
    }
    return write(path, texts[path.suffix])


@pytest.mark.parametrize("seed", range(10))
def test_stopping_anywhere_loses_and_doubles_nothing(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(streams, "BLOCK_BYTES", rng.choice([50, 300, 10_000]))
    for name in ["a.csv", "b.csv", "c.jsonl", "d.json", "e.parquet", "f.parquet"]:
        save(tmp_path / name, rows(20))
    places, position = [], None
    while True:
        source = source_for(tmp_path)
        source.open(position)
        for _ in range(rng.randrange(1, 20)):
            if (batch := source.read(rng.randrange(1, 9))) is None:
                assert places == read(tmp_path).places
                assert len(source.position()) == 6
                return
            places += [place for place, _ in batch.locate(range(len(batch.records)))]
        unread = rng.randrange(len(batch.records) + 1)
        del places[len(places) - unread :]
        position = json.loads(json.dumps(source.position(unread)))
        source.close()


@pytest.mark.parametrize("extension", ALL)
def test_a_moved_or_gzipped_file_is_not_read_again(tmp_path, extension):
    path = save(tmp_path / f"log.{extension}", rows(300))
    first = read(path).position
    packed = write(tmp_path / f"old/x.{extension}.gz", gzip.compress(path.read_bytes()))
    for target in (path, packed, path.with_stem("moved")):
        if not target.exists():
            path.rename(target)
        again = read(target, position=first)
        assert (again.rows, again.position.keys()) == ([], first.keys())
        assert again.already_counted == 300


def test_an_unchanged_file_is_not_even_opened(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "_CLOCK_TICK_NS", -(10**9))
    path = save(tmp_path / "log.csv", rows(3))
    position = read(path).position
    monkeypatch.delattr(streams.Stream, "text")
    assert read(path, position=position).position == position


@pytest.mark.parametrize("count", [1, 3000])
@pytest.mark.parametrize("extension", TEXT)
def test_a_file_that_grew_and_was_rotated_continues(tmp_path, extension, count):
    path = save(tmp_path / f"log.{extension}", rows(count))
    position = read(path).position
    save(path, rows(count + 2)).rename(path.with_stem("a"))
    save(path, rows(9000, 9002))
    result = read(tmp_path, position=position)
    assert result.rows == rows(count, count + 2) + rows(9000, 9002)
    assert result.position.keys() > position.keys()


@pytest.mark.parametrize("extension", ALL)
def test_files_that_begin_alike_are_distinct_and_all_remembered(tmp_path, extension):
    one = save(tmp_path / f"one.{extension}", [*rows(2500), ("x", "H")])
    two = save(tmp_path / f"two.{extension}", [*rows(2500), ("y", "H")])
    result = read(two, position=read(one).position)
    assert len(result.rows) == 2501
    assert read(two, one, position=result.position).rows == []


def test_the_same_parquet_bytes_in_another_partition_are_new(tmp_path):
    data = save(tmp_path / "x.parquet", rows(2)).read_bytes()
    one, two = (write(tmp_path / f"day={day}/x.parquet", data) for day in "12")
    position = read(one, columns=["day"]).position
    assert read(two, columns=["day"], position=position).rows == [("2",)] * 2


EDITS = {
    "first": lambda old: [("x", "H"), *old[1:]],
    "last": lambda old: [*old[:-1], ("x", "H")],
    "deleted": lambda old: old[1:],
    "truncated": lambda old: old[:2],
    "prepended": lambda old: rows(100, 103) + old,
}


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("extension", ALL)
def test_an_edit_is_refused_but_new_content_is_read(tmp_path, extension, edit, count):
    path = save(tmp_path / f"log.{extension}", rows(count))
    position = read(path).position
    with pytest.raises(UrnstreamError, match="already counted"):
        read(save(path, EDITS[edit](rows(count))), position=position)
    assert read(save(path, rows(200, 230)), position=position).rows == rows(200, 230)


@pytest.mark.parametrize("good", [0, 2])
def test_a_bad_line_after_the_position_can_be_mended(tmp_path, good):
    path = save(tmp_path / "log.csv", [*rows(good), ("a,b", "H"), ("z", "H")])
    source = source_for(path)
    source.open(None)
    assert list(source.read(9).unreadable) == [good]
    position = source.position(unread=2)
    drain(source)
    assert read(save(path, rows(5)), position=position).rows == rows(good, 5)


def test_a_last_line_may_be_ended_later_but_not_continued(tmp_path):
    path = write(tmp_path / "log.csv", "key,outcome\na,Home")
    position = read(path).position
    result = read(write(path, "key,outcome\na,Home\nb,Away"), position=position)
    assert (result.rows, result.lines) == ([("b", "Away")], [3])
    with pytest.raises(UrnstreamError, match=r"log.csv:2 was read before it was complete"):
        read(write(path, "key,outcome\na,Homer\nb,Away\n"), position=position)
