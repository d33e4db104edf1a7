import ctypes
import gzip
import json
import os
import random
import shutil
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from source_support import HEADER, read, source_for, write
from support import COMMAND, append
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.files import changes, follow, succession, tail
from urnstream_connectors.files.source import overlaps

LOG = Path("log.csv")
SAME = "web,up\n"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    # Without inotify, whose closing would take most of the time of hundreds of restarts.
    monkeypatch.setattr(changes, "ctypes", SimpleNamespace(CDLL=lambda _: None))
    monkeypatch.setattr(follow, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(follow, "WAIT_SECONDS", 0.002)
    monkeypatch.setattr(tail, "WAIT_SECONDS", 0.002)


def keys(*span):
    return [f"k{i}" for i in range(*span)]


def lines(*span):
    return "".join(f"{key},H\n" for key in keys(*span))


def add(text, path=LOG):
    append(path, text)


def rotate(how, keep_time=False):
    """As logrotate does, with its `delaycompress` for a way that ends in gz."""
    for old in sorted(Path().glob("log.csv.*"), key=lambda p: -int(p.name.split(".")[2])):
        new = f"log.csv.{int(old.name.split('.')[2]) + 1}"
        if how.endswith("gz") and old.suffix != ".gz":
            write(Path(f"{new}.gz"), gzip.compress(old.read_bytes()))
            if keep_time:
                shutil.copystat(old, f"{new}.gz")
            old.unlink()
        else:
            old.rename(new + ".gz" * (old.suffix == ".gz"))
    if how.startswith("rename"):
        LOG.rename("log.csv.1")
        LOG.touch()
    else:
        shutil.copy(LOG, "log.csv.1")
        os.truncate(LOG, 0)


class Following:
    def __init__(self, path=LOG, position=None, **request):
        self.path, self.request, self.keys = path, request, []
        self.start(position)

    def start(self, position):
        self.source = source_for(self.path, follow=True, **self.request)
        self.source.open(position)

    def stop(self):
        position = json.loads(json.dumps(self.source.position()))
        self.source.close()
        return position

    def step(self, limit=100):
        self.keys += self.source.read(limit).records["key"].to_pylist()

    def expect_at_least(self, count):
        deadline = time.monotonic() + 60
        while len(self.keys) < count:
            assert time.monotonic() < deadline
            self.step(1)

    def expect(self, expected):
        deadline = time.monotonic() + 60
        while len(self.keys) < len(expected) and time.monotonic() < deadline:
            self.step()
        for _ in range(3):
            self.step()
        assert self.keys == expected


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("name", "encoding", "text"),
    [
        ("log.csv", "utf-8", '\ufeffkey,outcome\r\né€,H\r\n"b\nc",D\r\n'),
        ("log.csv", "utf-16", 'key,outcome\né€,H\n"b\nc",D\n'),
        ("log", "utf-8", '{"key":"é€"}\n{"key":"b\\nc"}\n'),
    ],
)
def test_a_file_that_comes_a_byte_at_a_time(name, encoding, text, restart):
    feed = Following(write(Path(name), ""), encoding=encoding)
    data = text.encode(encoding)
    for byte in data[:-1]:
        add(bytes([byte]), name)
        feed.step()
        if restart:
            feed.start(feed.stop())
    feed.expect(["é€"])
    add(data[-1:], name)
    feed.expect(["é€", "b\nc"])


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("read_first", [0, 2])
@pytest.mark.parametrize("how", ["rename", "rename-gz", "copy", "copy-gz"])
def test_several_rotations_are_read_in_order(how, read_first, header, stopped):
    write(Path("log.csv.1"), HEADER + "history,H\n")
    feed = Following(write(LOG, HEADER + lines(read_first)))
    feed.expect(keys(read_first))
    position = feed.stop() if stopped else None
    time.sleep(0.02)  # file times tick coarsely
    add(lines(read_first, 5))
    for first in (5, 10, 15):
        rotate(how)
        add(header + lines(first, first + 5))
    if stopped:
        feed.start(position)
    feed.expect(keys(20))


@pytest.mark.parametrize("seed", range(8))
def test_crashes_between_any_two_reads(seed):
    rng = random.Random(seed)
    how = ["rename", "rename-gz", "copy", "copy-gz"][seed % 4]
    feed, count = Following(write(LOG, HEADER + lines(1))), 1
    feed.expect(keys(1))
    for _ in range(150):
        action = rng.random()
        if action < 0.25:
            add(lines(count, count := count + rng.randrange(1, 4)))
        elif action < 0.3:
            rotate(how)
            add(rng.choice([HEADER, ""]))
        elif action < 0.45:
            feed.start(feed.stop())
        else:
            feed.step(rng.randrange(1, 4))
    feed.expect(keys(count))


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("how", ["rename", "copy"])
def test_a_fresh_rotated_file_that_the_live_one_repeats_is_read(how, stopped, monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 3 * 10**8)
    feed = Following(write(LOG, ""))
    position = feed.stop() if stopped else None
    time.sleep(0.02)  # file times tick coarsely
    add(HEADER + SAME * 2)
    rotate(how)
    add(HEADER + SAME * 3)
    if stopped:
        feed.start(position)
    feed.expect(["web"] * 5)


def test_a_refilled_file_of_identical_lines_cannot_be_told_from_a_backup(monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 0)
    feed = Following(write(LOG, HEADER + SAME * 2))
    feed.expect(["web"] * 2)
    position = feed.stop()
    time.sleep(0.02)  # file times tick coarsely
    add(SAME)
    rotate("copy")
    add(HEADER + SAME * 4)
    with pytest.raises(UrnstreamError, match=r"all of log\.csv\.1.*backup.*--accept-gaps"):
        Following(position=position)
    feed = Following(position=position, accept_gaps=True)
    feed.expect(["web"] * 5)
    Following(position=feed.stop()).expect([])
    Path("log.csv.1").unlink()
    Following(position=position).expect(["web"] * 2)


def test_a_backup_of_varied_lines_is_passed_over(monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 0)
    feed = Following(write(LOG, HEADER + SAME * 300 + "web,down\n" + SAME))
    feed.expect(["web"] * 302)
    position = feed.stop()
    time.sleep(0.02)  # file times tick coarsely
    shutil.copy(LOG, "log.csv.1")
    add(SAME)
    Following(position=position).expect(["web"])


def test_a_copy_whose_original_is_about_to_be_truncated_is_read_once(monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 3600 * 10**9)  # however slow this test is
    feed = Following(write(LOG, ""))
    position = feed.stop()
    time.sleep(0.02)  # file times tick coarsely
    add(HEADER + SAME * 2)
    shutil.copy(LOG, "log.csv.1")
    feed.start(position)
    for _ in range(5):
        feed.step()
    write(LOG, "next,H\n")
    feed.expect(["web", "web", "next"])


@pytest.mark.parametrize("seed", range(5))
def test_renamed_files_of_identical_lines_are_each_read_once(seed, monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 5 * 10**7)
    monkeypatch.setattr(succession, "RECENT_FILES", 4)
    rng = random.Random(seed)
    feed, count = Following(write(LOG, HEADER + SAME)), 1
    feed.expect(["web"])
    for _ in range(8):
        position = feed.stop() if rng.random() < 0.5 else None
        for _ in range(rng.randrange(1, 4)):
            time.sleep(0.011)  # file times tick coarsely
            more, first = rng.randrange(2), rng.randrange(1, 4)
            add(SAME * more)
            rotate("rename-gz" if seed else "rename", keep_time=True)
            time.sleep(0.011)
            add(HEADER + SAME * first)
            count += more + first
        for old in Path().glob("log.csv.[4-9]*"):
            old.unlink()
        if position:
            feed.start(position)
        feed.expect(["web"] * count)


def rotate_heartbeats(how, counts):
    """Compression loses the times."""
    for count in counts:
        time.sleep(0.02)  # file times tick coarsely
        rotate(how)
        add(HEADER + SAME * count)


def compress_newest_first():
    for old in sorted(Path().glob("log.csv.?")):
        time.sleep(0.02)
        write(Path(f"{old}.gz"), gzip.compress(old.read_bytes()))
        old.unlink()


@pytest.mark.parametrize("stopped", [False, True])
def test_identical_lines_whose_times_were_lost_are_read_in_the_order_of_their_names(stopped):
    feed = Following(write(LOG, HEADER + SAME * 2))
    feed.expect(["web"] * 2)
    position = feed.stop() if stopped else None
    add(SAME)
    rotate_heartbeats("rename", [4, 3, 1])
    compress_newest_first()
    if stopped:
        feed.start(position)
    feed.expect(["web"] * 11)


def test_an_older_file_that_could_pass_for_the_last_one_read_stops_the_run():
    feed = Following(write(LOG, HEADER + SAME * 5))
    feed.expect(["web"] * 5)
    rotate_heartbeats("rename", [2])
    feed.expect(["web"] * 7)
    position = feed.stop()
    add(SAME)
    rotate_heartbeats("rename", [4, 1])
    compress_newest_first()
    with pytest.raises(UrnstreamError, match=r"log\.csv\.3\.gz .* lost its time.*move away"):
        Following(position=position)
    Path("log.csv.3.gz").unlink()
    Following(position=position, accept_gaps=True).expect(["web"] * 6)


@pytest.mark.parametrize("keep_time", [False, True])
def test_a_new_file_that_repeats_one_from_before_the_first_run(keep_time):
    write(Path("log.csv.1"), HEADER + SAME * 2)
    position = Following(write(LOG, "")).stop()
    time.sleep(0.02)  # file times tick coarsely
    add(HEADER + SAME * 2)
    time.sleep(0.02)
    for _ in range(2):
        rotate("rename-gz", keep_time)
    if not keep_time:
        with pytest.raises(UrnstreamError, match="whether it was rotated before the first run"):
            Following(position=position)
        Path("log.csv.3.gz").unlink()
    Following(position=position, accept_gaps=not keep_time).expect(["web"] * 2)


def test_a_run_that_was_held_up_notices_a_file_refilled_with_the_same_lines(monkeypatch):
    monkeypatch.setattr(succession, "_COPYING_NS", 0)
    feed = Following(write(LOG, HEADER + SAME * 2))
    feed.expect(["web"] * 2)
    time.sleep(0.02)  # file times tick coarsely
    add(SAME * 3)
    rotate_heartbeats("copy", [3])
    feed.expect(["web"] * 8)


@pytest.mark.parametrize("how", ["rename-gz", "copy-gz"])
@pytest.mark.parametrize("day", [SAME * 5000, lines(20) * 15], ids=["one host", "rounds"])
def test_a_replay_skips_no_long_log_of_heartbeats(day, how):
    position = read(write(LOG, HEADER + day)).position
    for days in (1, 2, 1, 3):
        time.sleep(0.011)  # file times tick coarsely
        rotate(how)
        add(HEADER + day * days)
        try:
            result = read("log.csv*", position=position)
        except UrnstreamError as error:
            assert "--set file.new=" in str(error)  # noqa: PT017
            result = read("log.csv*", position=position, options={"new": "log.csv*"})
        assert len(result.rows) == days * day.count("\n")
        position = result.position


def test_a_renamed_file_goes_on_from_its_own_entry_and_not_that_of_its_new_name():
    write(Path("log.csv.1"), HEADER + SAME * 3)
    write(LOG, HEADER + SAME * 2)
    position = read("log.csv*").position
    add(SAME)
    rotate_heartbeats("rename-gz", [2])
    assert len(read("log.csv*", position=position).rows) == 3


@pytest.mark.parametrize("names", ["log-2024010{}.csv", "log.csv.2024-01-0{}", "log.csv.{}"])
def test_dated_and_rising_names(names):
    feed = Following(write(LOG, HEADER + lines(1)))
    feed.expect(keys(1))
    position = feed.stop()
    write(Path("log-2.csv"), HEADER + "another feed,H\n")
    for day in (1, 2, 3):
        LOG.rename(names.format(day))
        time.sleep(0.02)  # file times tick coarsely
        add(HEADER + lines(day, day + 1))
    feed.start(position)
    feed.expect(keys(4))


def test_the_writer_goes_on_in_the_renamed_file(monkeypatch):
    feed = Following(write(LOG, HEADER + lines(1)))
    feed.expect(keys(1))
    LOG.rename("old.csv")
    feed.start(feed.stop())
    LOG.touch()
    for _ in range(20):
        feed.step()
    monkeypatch.setattr(follow, "QUIET_SECONDS", 3600)
    add(lines(1, 2), "old.csv")
    add(HEADER + lines(3, 4))
    feed.expect(keys(2))
    add(lines(2, 3), "old.csv")
    feed.expect(keys(3))
    monkeypatch.setattr(follow, "QUIET_SECONDS", 0.01)
    feed.expect(keys(4))
    add(lines(9, 10), "old.csv")
    feed.expect([*keys(4), "k9"])


@pytest.mark.parametrize("stopped", [False, True])
def test_lines_added_late_to_a_rotated_file_are_read_once(stopped):
    feed = Following(write(LOG, HEADER + lines(1)))
    for count in (1, 2):
        feed.expect(keys(count))
        rotate("rename")
        add(lines(count, count + 1))
    feed.expect(keys(3))
    position = feed.stop() if stopped else None
    add(lines(3, 6), "log.csv.2")
    if stopped:
        feed.start(position)
    feed.expect_at_least(4)
    feed.start(feed.stop())
    feed.expect(keys(6))
    add(lines(6, 7))
    feed.expect(keys(7))
    assert read("log.csv*", position=feed.stop()).rows == []


def test_lines_that_were_read_between_the_copy_and_the_truncation():
    feed = Following(write(LOG, HEADER + lines(50)))
    shutil.copy(LOG, "log.csv.1")
    add(lines(50, 52))
    feed.expect(keys(52))
    feed.start(feed.stop())
    feed.expect(keys(52))
    write(LOG, lines(52, 54))
    feed.expect(keys(54))


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("count", [1, 3, 9])
def test_other_content_under_the_same_inode_is_a_gap(count, stopped, caplog):
    feed = Following(write(LOG, HEADER + lines(100, 103)))
    feed.expect(keys(100, 103))
    position = feed.source.position()
    write(LOG, HEADER + lines(200, 200 + count))
    with pytest.raises(UrnstreamError, match=r"log.csv was replaced.* 4 lines.*--accept-gaps"):
        feed.start(position) if stopped else feed.expect(keys(5))
    feed = Following(position=position, accept_gaps=True)
    feed.expect(keys(200, 200 + count))
    assert caplog.text.count("log.csv was replaced") == 1
    Following(position=feed.stop()).expect([])


def test_a_rotation_between_a_restart_and_its_first_read():
    feed = Following(write(LOG, HEADER + lines(2)))
    feed.expect(keys(2))
    feed.start(feed.stop())
    add(lines(2, 3))
    rotate("copy")
    add(HEADER + lines(3, 9))
    feed.expect(keys(9))


def test_a_missing_rotation_is_a_gap():
    feed = Following(write(LOG, HEADER + lines(1)))
    feed.expect(keys(1))
    for count in (1, 2, 3):
        rotate("rename-gz")
        add(lines(count, count + 1))
    Path("log.csv.2.gz").unlink()
    with pytest.raises(UrnstreamError, match="is missing"):
        feed.expect(keys(4))
    Following(position=feed.stop(), accept_gaps=True).expect(keys(2, 4))


@pytest.mark.parametrize("inotify", [True, False])
def test_a_write_ends_the_wait(monkeypatch, inotify):
    if inotify:
        monkeypatch.setattr(changes, "ctypes", ctypes)
    feed = Following(write(LOG, HEADER + lines(1)))
    feed.expect(keys(1))
    monkeypatch.setattr(tail, "WAIT_SECONDS", 3600)  # which would outlast the test's limit
    threading.Timer(0.05, add, [lines(1, 2)]).start()
    feed.step()
    assert feed.keys == keys(2)


def test_a_replay_knows_every_file_that_was_followed(monkeypatch):
    monkeypatch.setattr(succession, "RECENT_FILES", 3)
    feed = Following(write(LOG, HEADER))
    for count in range(8):
        add(lines(count, count + 1))
        feed.expect(keys(count + 1))
        rotate("rename")
    position = feed.stop()
    assert sum(bool(entry.get("opening")) for entry in position.values()) <= 3
    result = read("log.csv*", position=position)
    assert (result.rows, result.already_counted) == ([], 8)


def test_replay_and_follow_take_over_from_each_other():
    position = read(write(LOG, HEADER + lines(2))).position
    add(lines(2, 3))
    rotate("rename")
    add(HEADER + lines(3, 4))
    feed = Following(position=position)
    feed.expect(keys(2, 4))
    add(lines(4, 5))
    result = read("log.csv.1", LOG, position=feed.stop())
    assert result.rows == [("k4", "H")]
    Following(position=result.position).expect([])


@pytest.mark.parametrize(
    "targets", [["a.parquet"], ["a.csv.gz"], ["packed"], ["."], ["log.csv", "packed"], ["*.csv"]]
)
def test_what_cannot_be_followed(targets):
    for name in ("a.parquet", "a.csv.gz", "log.csv"):
        write(Path(name), "")
    write(Path("packed"), gzip.compress(b"a"))
    with pytest.raises(UrnstreamError, match=r"cannot follow .*replay"):
        source_for(*targets, follow=True)


def test_a_wrong_name_is_reported(caplog):
    with pytest.raises(UrnstreamError, match=r"cannot read log\.csv"):
        Following()
    Following(write(LOG, "key,result\na,H\n")).expect([])
    assert caplog.text.count("has no column 'outcome'") == 1


@pytest.mark.parametrize(("short", "long"), [(1, 2), (3, 3), (5, 200), (200, 5000), (4000, 5000)])
def test_one_file_overlaps_itself_at_any_length(short, long):
    a, b = (read(write(LOG, HEADER + lines(count))).position for count in (short, long))
    assert overlaps(a, b)
    assert overlaps(b, a)
    other = read(write(LOG, HEADER + lines(min(short - 1, 30)) + lines(9000, 9100))).position
    assert not overlaps(a, other)


def test_standard_input_is_answered_line_by_line():
    arguments = [COMMAND, "run", "-", "--key=key", "--outcome=outcome", "--outcomes=H,D"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for seq, text in enumerate([b"key,outcome\na,H\n", b"a,D\n"], 1):
            process.stdin.write(text)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["seq"] == seq
    assert process.returncode == 0
