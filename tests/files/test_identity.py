import gzip
import json
import random
import shutil
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import urnstream
from source_support import HEADER, read, released_position, source_for, write
from urnstream.base.errors import UrnstreamError


def lines(*span):
    return "".join(f"k{i},{'HDA'[i % 3]}\n" for i in range(*span))


def timed(*span):
    return "".join(f"2024-01-01 {i // 60:02}:{i % 60:02},H\n" for i in range(*span))


class Runs:
    def __init__(self, position=None):
        self.position = position

    def __call__(self, *targets, **request):
        """The numbers of records read, and skipped."""
        result = read(*targets, position=self.position, **request)
        self.position = json.loads(json.dumps(result.position))
        return len(result.rows), result.already_counted


@pytest.mark.parametrize("name", ["logs/{}.csv", "logs/{}/web.csv", "logs/web.csv.{}"])
@pytest.mark.parametrize("way", ["each", "folder", "deleted"])
def test_small_files_that_begin_alike_are_all_counted(way, name):
    rng, run, total = random.Random(0), Runs(), 0
    for hour in range(40):
        events = rng.choices(["web,up\n", "web,down\n"], [9, 1], k=rng.randrange(1, 6))
        path = write(Path(name.format(hour)), HEADER + "".join(events))
        assert run("logs" if way == "folder" else path) == (len(events), total)
        total += len(events) * (way == "folder")
        if way == "deleted":
            path.unlink()
            time.sleep(0.011)  # file times tick coarsely


@pytest.mark.parametrize("move", ["renamed", "compressed", "other disk"])
def test_a_small_file_is_known_after_a_move(move):
    run, path = Runs(), write(Path("in/log.csv"), HEADER + lines(2))
    run(path)
    data = write(path, HEADER + lines(3)).read_bytes()
    if move == "renamed":
        moved = path.rename("anything.csv")
    elif move == "compressed":
        moved = write(Path("in/log.csv.1.gz"), gzip.compress(data))
    else:
        moved = write(Path("done/log.csv"), data)
    path.unlink(missing_ok=True)
    assert run(moved) == (1, 2)


def test_a_small_file_that_takes_over_a_name_is_new():
    run, path = Runs(), write(Path("log.csv"), HEADER + lines(2))
    run(path)
    path.rename("log.csv.1")
    assert run(write(path, HEADER + lines(3))) == (3, 0)
    assert run("log.csv*") == (0, 5)


@pytest.mark.parametrize(("text", "count"), [(lines, 300), (timed, 20)])
def test_copies_of_a_long_log_are_counted_once(text, count):
    run = Runs()
    shutil.copy(write(Path("logs/a.csv"), HEADER + text(count)), "logs/b.csv")
    assert run("logs") == (count, count)
    write(Path("logs/longer.csv"), HEADER + text(count + 5))
    write(Path("logs/shorter.csv"), HEADER + text(count - 2))
    assert run("logs") == (5, 4 * count - 2)
    write(Path("logs/a.csv"), HEADER + text(count + 6))
    assert run("logs/a.csv") == (1, count + 5)


@pytest.mark.parametrize("hosts", ["in order", "at random", "one"])
def test_a_file_that_is_overwritten_daily_is_new(hosts):
    rng, run = random.Random(1), Runs()
    for _ in range(30):
        names = {"in order": range(1000), "at random": rng.choices(range(5), k=1000)}
        states = rng.choices(["up", "down"], [9, 1], k=1000)
        rows = map("host{},{}\n".format, names.get(hosts, [0] * 1000), states)
        assert run(write(Path("today.csv"), HEADER + "".join(rows))) == (1000, 0)


@pytest.mark.parametrize("text", [lines, timed])
def test_a_file_that_was_edited_and_renamed_is_refused(text):
    run, path = Runs(), write(Path("log.csv"), HEADER + text(300))
    run(path)
    path.unlink()
    write(Path("mended.csv"), HEADER + text(3) + text(4, 310))
    with pytest.raises(UrnstreamError, match=r"already counted from .*log\.csv.*file\.new"):
        run("mended.csv")
    assert run("mended.csv", options={"new": "mended.csv"}) == (309, 0)
    assert run("mended.csv", options={"new": "mended.csv"}) == (0, 309)


def test_dated_records_show_an_edit_of_many_lines():
    run, path = Runs(), write(Path("log.csv"), HEADER + timed(900))
    run(path)
    for edited in (timed(900).replace("1,H", "1,D").replace("5,H", "5,D"), timed(800, 1000)):
        with pytest.raises(UrnstreamError, match="already counted"):
            run(write(path, HEADER + edited))


def test_parquet_that_was_rewritten_under_another_name_is_refused():
    run, table = Runs(), pa.table({"key": range(400), "outcome": ["H"] * 400})
    pq.write_table(table[:300], "part-a.parquet")
    run("*.parquet")
    Path("part-a.parquet").unlink()
    pq.write_table(table, "part-b.parquet")
    with pytest.raises(UrnstreamError, match="already counted"):
        run("*.parquet")


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(
    "encodings", [("cp1252", "utf-8"), ("utf-8", "cp1252"), ("cp1252", "cp850")]
)
def test_another_encoding_counts_nothing_twice(encodings, renamed):
    run, path = Runs(), write(Path("log.csv"), (HEADER + "café,H\n" * 9).encode("cp1252"))
    run(path, encoding=encodings[0])
    write(path, path.read_bytes() + b"tea,H\n")
    path = path.rename("other.csv") if renamed else path
    assert run(path, encoding=encodings[1]) == (1, 9)
    assert run(path, encoding=encodings[0]) == (0, 10)


@pytest.mark.parametrize("bad", ["", "a,b,c\n"])
def test_the_summary_leaves_out_what_the_search_for_labels_read(bad):
    settings = {"key": "key", "outcome": "outcome", "state": "state", "output": "rows.csv"}
    write(Path("logs/a.csv"), HEADER + lines(300))
    assert urnstream.replay("logs", **settings).already_counted == 0
    write(Path("logs/a.csv"), HEADER + lines(310))
    write(Path("logs/b.csv"), HEADER + lines(500, 505) + bad)
    write(Path("logs/c.csv"), HEADER + lines(310))
    summary = urnstream.replay("logs", **settings)
    assert (summary.accepted, summary.already_counted) == (15, 610)


@pytest.mark.parametrize("name", ["log.csv", "renamed.csv"])
def test_a_released_replay_resumes(name):
    write(Path(name), HEADER + '"a\nb",H\n\n' + lines(5))
    write(Path("log.jsonl"), '{"key":"a"}\n{"key":"b"}\n')
    result = read(name, "log.jsonl", position=released_position("replay"))
    assert result.rows == [("k3", "H"), ("k4", "D"), ("b", None)]
    assert result.already_counted == 5


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_released_position_resumes_in_any_encoding(encoding):
    write(Path("log.csv"), (HEADER + "café,H\n" * 9 + "tea,H\n").encode("cp1252"))
    assert read("log.csv", position=released_position("cp1252"), encoding=encoding).rows == [
        ("tea", "H")
    ]


def test_a_released_position_still_shows_an_edit():
    with pytest.raises(UrnstreamError, match="already counted"):
        read(write(Path("log.csv"), HEADER + lines(5)), position=released_position("replay"))


def test_a_released_follower_resumes_after_a_rotation():
    position = released_position("follow")
    write(Path("log.csv.1"), HEADER + lines(4))
    write(Path("log.csv"), lines(4, 6))
    source, keys = source_for("log.csv", follow=True), []
    source.open(position)
    for _ in range(50):
        if len(keys) < 3:
            keys += source.read(9).records["key"].to_pylist()
    source.close()
    assert (keys, source.already_counted) == (["k3", "k4", "k5"], 3)
