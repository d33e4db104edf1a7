"""Telling a new file from counted records in another form."""

import csv
import random
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import urnstream
from source_support import read, source_for, write
from urnstream.base.errors import UrnstreamError

JOB = {"key": "k", "outcome": "o", "state": "s"}


def statuses(rng, rows, hosts, up, order="fixed"):
    names = [i % hosts if order == "fixed" else rng.randrange(hosts) for i in range(rows)]
    return [f"host{name},{'up' if rng.random() < up else 'down'}\n" for name in names]


def today(lines):
    return write(Path("today.csv"), "key,outcome\n" + "".join(lines))


@pytest.mark.parametrize("order", ["fixed", "random"])
@pytest.mark.parametrize(
    "kind", [(1000, 20, 0.995), (1000, 1000, 0.98), (20, 20, 0.9), (1000, 2, 0.99), (300, 1, 0.99)]
)
def test_a_file_of_mostly_good_news_is_new_each_day(kind, order):
    rng, position, seen = random.Random(0), None, []
    for _ in range(40):
        if (lines := statuses(rng, *kind, order)) not in seen:
            result = read(today(lines), position=position)
            assert len(result.rows) == len(lines)
            position = result.position
            seen.append(lines)


@pytest.mark.parametrize("row", [0, 5, -1])
@pytest.mark.parametrize(
    "kind", [(1000, 20, 0.995, "random"), (1000, 1000, 0.9), (1000, 1, 0.5), (40, 20, 0.5)]
)
def test_an_edit_of_a_distinctive_log_is_refused(kind, row):
    lines = statuses(random.Random(0), *kind)
    position = read(today(lines)).position
    lines[row] = "host0,slow\n"
    with pytest.raises(UrnstreamError, match=r"--set file\.new=today\.csv"):
        read(today(lines), position=position)


@pytest.mark.parametrize("edit", ["changed", "removed", "added"])
@pytest.mark.parametrize("hosts", [1, 20])
def test_an_edit_of_a_quiet_log_is_known_by_its_rare_records(hosts, edit):
    lines = statuses(random.Random(0), 3000, hosts, 0.997)
    position = read(today(lines)).position
    lines[700:701] = {"changed": ["host0,slow\n"], "removed": [], "added": [lines[700]] * 2}[edit]
    with pytest.raises(UrnstreamError, match="has changed in the part that was already counted"):
        read(today(lines), position=position)


def test_a_copy_of_a_long_quiet_log_is_known_by_its_rare_records():
    lines = ["web,down\n" if i in (4000, 4700, 5100) else "web,up\n" for i in range(6000)]
    position = read(today(lines)).position
    assert read(write(Path("b.csv"), today(lines).read_text()), position=position).rows == []


def events(count, seed=0):
    rng, start = random.Random(seed), datetime(2024, 1, 1)
    return [
        {"k": f"k{rng.randrange(9)}", "o": rng.choice("abc"), "t": start + timedelta(seconds=i)}
        for i in range(count)
    ]


def save(name, rows, spell=datetime.isoformat, **dialect):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), name)
        return name
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(row | {"t": spell(row["t"])} for row in rows)
    return name


RESAVED = {
    "column": lambda name, rows: save(name, [row | {"note": "x"} for row in rows]),
    "index": lambda name, rows: save(name, [{"i": i} | row for i, row in enumerate(rows)]),
    "quotes": lambda name, rows: save(name, rows, quoting=csv.QUOTE_ALL),
    "semicolons": lambda name, rows: save(name, rows, delimiter=";"),
    "times": lambda name, rows: save(name, rows, spell=lambda time: f"{time}+00:00"),
}


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("way", RESAVED)
def test_a_log_that_is_saved_again_is_refused(way, time):
    urnstream.replay(save("l.csv", events(1000)), time=time, **JOB)
    with pytest.raises(UrnstreamError, match="already counted"):
        urnstream.replay(RESAVED[way]("l.csv", events(1010)), **JOB)
    assert urnstream.replay(RESAVED[way]("l.csv", events(1000, 1)), **JOB).accepted == 1000


@pytest.mark.parametrize("name", ["l.csv", "l.parquet"])
def test_the_added_column_may_be_in_use(name):
    urnstream.replay(save(name, events(1000)), time="t", **JOB)
    with pytest.raises(UrnstreamError, match="already counted"):
        urnstream.replay(RESAVED["column"](name, events(1000)), keep="note", **JOB)


def test_a_log_that_grew_over_several_runs_is_known_when_saved_again():
    for count in (3, 20, 100):
        urnstream.replay(save("l.csv", events(count)), time="t", **JOB)
    with pytest.raises(UrnstreamError, match="already counted"):
        urnstream.replay(RESAVED["quotes"]("other.csv", events(50)), **JOB)


@pytest.mark.parametrize("name", ["l.csv", "next.csv", "next.parquet"])
@pytest.mark.parametrize("span", [(1500, 2500), (500, 1500), (0, 3000)])
def test_an_export_that_overlaps_a_counted_one_is_refused(span, name):
    rows = events(3000)
    urnstream.replay(save("l.csv", rows[1000:2000]), time="t", **JOB)
    with pytest.raises(UrnstreamError, match="already counted"):
        urnstream.replay(save(name, rows[slice(*span)]), **JOB)
    assert urnstream.replay(save(name, rows[2000:]), **JOB).accepted == 1000


def test_quiet_logs_that_share_a_clock_are_all_counted():
    for host in "abc":
        rows = [row | {"k": "web", "o": "up", "host": host} for row in events(100)]
        summary = urnstream.replay(save(f"{host}.csv", rows), time="t", outcomes="up,down", **JOB)
        assert summary.accepted == 100


def test_times_that_python_cannot_hold_do_not_stop_the_comparison():
    times = pa.array([1_700_000_000 * 10**9 + 7 * i for i in range(40)], pa.timestamp("ns", "UTC"))
    far = pa.array([2**62] * 40, pa.timestamp("us"))
    table = pa.table({"key": ["x"] * 40, "outcome": [*"ab" * 20], "t": times, "far": far})
    pq.write_table(table, "a.parquet")
    pq.write_table(table[5:], "b.parquet")
    source = source_for("*.parquet", columns=table.column_names)
    source.open(None)
    assert len(source.read(100).records) == 40
    with pytest.raises(UrnstreamError, match="already counted"):
        source.read(100)


def test_exports_that_run_backwards_are_compared_too():
    rows = events(1500)
    urnstream.replay(save("a.csv", rows[999::-1]), time="t", **JOB)
    with pytest.raises(UrnstreamError, match="already counted"):
        urnstream.replay(save("b.csv", rows[:499:-1]), **JOB)


def test_numbered_hosts_are_names_only_beside_a_status():
    rng, position = random.Random(0), None
    for _ in range(10):
        lines = [line.removeprefix("host") for line in statuses(rng, 1000, 1000, 0.98)]
        position = read(today(lines), position=position).position
    lines = [f"{number},up\n" for number in range(300)]
    position = read(today(lines)).position
    with pytest.raises(UrnstreamError, match="already counted"):
        read(today(["edited,up\n", *lines[1:]]), position=position)


@pytest.mark.parametrize("seed", range(5))
def test_a_new_log_of_the_same_day_is_new_though_its_dates_are_written_with_midnight(seed):
    rng, log = random.Random(seed), Path("logs/log.csv")
    log.parent.mkdir()
    for _ in range(2):
        events = (f"s{rng.randrange(3)},{rng.choice('ab')}" for _ in range(300))
        write(log, "day,k,o\n" + "".join(f"2024-01-01 00:00:00,{event}\n" for event in events))
        assert urnstream.replay("logs", **JOB).accepted == 300
        log.rename("logs/log.csv.1")
