"""Files to files: whatever stops a run, the rows end up as those of one that nothing stopped."""

import errno
import itertools
import os
import resource
import signal
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from soak import FLAGS, MODEL, Files, counted, differences, running, soak, stored_rows, wait_for
from support import Live, append_records, assert_same_state, command, wait_until
from urnstream import DirichletState, replay
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints import format as checkpoint
from urnstream.contract import Uncommitted
from urnstream_connectors.files import parquet_sink, text_sink

LOG, STATE = Path("log.csv"), Path("state")
add = partial(append_records, LOG)
OUTPUTS = [Path("out.csv"), Path("out.parquet")]
both_outputs = pytest.mark.parametrize("output", OUTPUTS, ids=str)


def resume(output):
    return replay(LOG, output=output, state=STATE, **MODEL)


def assert_as_unbroken(output):
    unbroken = replay(LOG, output="whole.parquet", rejects="whole.jsonl", **MODEL)
    rows, expected = stored_rows(output), stored_rows(Path("whole.parquet"))
    assert differences(rows, expected) == {"lost": 0, "doubled": 0, "wrong": 0}
    assert [row["key"] for row in rows] == [row["key"] for row in expected]
    assert stored_rows(STATE / "rejects.jsonl") == stored_rows(Path("whole.jsonl"))
    assert_same_state(DirichletState.load(STATE), unbroken.state)


def test_the_comparison_sees_a_loss_that_a_duplicate_hides():
    rows = [{"key": "a", "seq": seq, "n": 1.0} for seq in (1, 2, 3)]
    found = differences([rows[0], rows[0], rows[2] | {"n": 1.1}], rows)
    assert found == {"lost": 1, "doubled": 1, "wrong": 1}


@both_outputs
def test_kill_9(tmp_path, output):
    report = soak(Files(tmp_path, output), tmp_path, kills=3, seed=len(output.name))
    assert report["during a checkpoint"] >= 1
    assert report["rejects"] > 0
    assert [report[n] for n in ("lost", "doubled", "wrong", "rejects lost or doubled")] == [0] * 4


def torn_write(rows, file, *_, **__):
    file.write(b"half a ro")
    file.flush()


STEPS = {
    "write": [(text_sink, "_write"), (pq.ParquetWriter, "write_table")],
    "fsync": [(os, "fsync")],
    "rename": [(os, "replace")],
    "unlink": [(os, "unlink")],
}


def fail_once(patch, step, turn):
    """The disk is full at one call of a step. The list that is returned fills when that happens."""
    calls, fired = itertools.count(), []
    for owner, name in STEPS[step]:
        original = getattr(owner, name)

        def failing(*arguments, original=original, name=name, **options):
            if next(calls) != turn:
                return original(*arguments, **options)
            fired.append(name)
            if name == "_write":
                torn_write(*arguments)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        patch.setattr(owner, name, failing)
    return fired


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("output", [*OUTPUTS, Path("large.parquet")], ids=str)
def test_a_failure_at_each_step_of_a_commit(tmp_path, monkeypatch, output, step, resumed):
    if output.stem == "large":
        monkeypatch.setattr(parquet_sink, "_ROW_GROUP_BYTES", 1)
    for turn in itertools.count():
        (tmp_path / str(turn)).mkdir()
        monkeypatch.chdir(tmp_path / str(turn))
        add(0, 20)
        if resumed:
            resume(output)
            add(20, 40)
        with monkeypatch.context() as patch:
            fired = fail_once(patch, step, turn)
            try:
                resume(output)
            except (OSError, UrnstreamError) as error:
                assert fired, error  # noqa: PT017
            else:
                assert not fired, "a failure went unreported"
                break
        add(40, 50)
        resume(output)
        assert_as_unbroken(output)
    assert turn >= 2


@both_outputs
def test_a_full_disk(output):
    add(0, 20)
    resume(output)
    add(20, 5000)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    arguments = ["run", LOG, "-o", output, "--state", STATE, *FLAGS]
    assert "too large" in command(*arguments, ok=False, preexec_fn=limit).stderr
    resume(output)
    assert_as_unbroken(output)


@both_outputs
@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_newest_checkpoint(output, damage, caplog):
    for start in (0, 20):
        add(start, start + 20)
        resume(output)
    path = checkpoint.newest(STATE)
    data = bytearray(path.read_bytes())
    counts = pq.read_metadata(path).row_group(0).column(2)
    data[counts.data_page_offset + counts.total_compressed_size - 5] ^= 1
    path.write_bytes(data if damage == "flipped" else data[: len(data) // 2])
    assert resume(output).accepted == 18
    assert "is damaged" in caplog.text
    assert_as_unbroken(output)


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_commits_and_exits(number, busy):
    output, total = Path("out.csv"), 1_500_000 if busy else 20
    LOG.write_text("key,outcome\n" + "a,H\nb,D\n" * (total // 2))
    # Only the stop can have committed the rows, since no other checkpoint falls due.
    with running([LOG, "-o", output, "--no-intervals"], STATE, every="1h") as process:
        wait_for(lambda: output.exists() and output.stat().st_size > 500, process, pause=0.001)
        process.send_signal(number)
        assert process.wait(60) == 0
    done = counted(STATE)
    assert 0 < done < total if busy else done == total
    with output.open("rb") as file:
        assert sum(1 for _ in file) == done + 1
    summary = replay(LOG, state=STATE)
    assert summary.accepted == total - done
    assert summary.state.predict_many()["seq"].to_pylist() == [total // 2] * 2


@both_outputs
@pytest.mark.parametrize("events", [0, 1, 2])
def test_a_restart_after_few_events(output, events):
    for start, stop in [(0, events), (events, events), (events, 5)]:
        add(start, stop)
        with Live(LOG, output=output, state=STATE, **MODEL) as live:
            live.wait_for(stop - start)
    assert_as_unbroken(output)


def test_a_state_whose_output_disowns_every_checkpoint_never_starts_empty(monkeypatch):
    for start in (0, 20):
        add(start, start + 20)
        resume(OUTPUTS[0])
    kept, real = checkpoint.numbers_in(STATE), text_sink.TextFile.open

    def disowning(self, schema, position):
        if position:
            raise Uncommitted
        real(self, schema, position)

    with monkeypatch.context() as patch:
        patch.setattr(text_sink.TextFile, "open", disowning)
        with pytest.raises(UrnstreamError, match="lost rows"):
            resume(OUTPUTS[0])
    assert checkpoint.numbers_in(STATE) == kept
    assert resume(OUTPUTS[0]).accepted == 0
    assert_as_unbroken(OUTPUTS[0])


def test_a_second_process_is_refused():
    add(0, 5)
    with Live(LOG, output=OUTPUTS[0], state=STATE, **MODEL) as live:
        live.wait_for(5)
        second = command("run", LOG, "-o", OUTPUTS[0], "--state", STATE, *FLAGS, ok=False)
        assert "Another process" in second.stderr
        add(5, 8)
        live.wait_for(8)
    assert_as_unbroken(OUTPUTS[0])


def test_a_slow_feed_does_not_pile_up_files():
    output = OUTPUTS[1]
    for start in (0, 4):
        add(start, start)
        with Live(LOG, output=output, state=STATE, checkpoint_every="0.01s", **MODEL):
            for count in range(start + 1, start + 5):
                add(count - 1, count)
                wait_until(lambda count=count: counted(STATE) == count)
    assert checkpoint.numbers_in(STATE)[-1] > 8
    assert len(list(output.iterdir())) == 1
    assert len(list(STATE.iterdir())) <= 3
    assert_as_unbroken(output)
