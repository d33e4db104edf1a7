"""An output is removed, emptied or renamed under a live run."""

import shutil
import threading
import time
from itertools import count
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import urnstream
from source_support import write
from support import append, read_json_lines
from urnstream.base.errors import UrnstreamError

JOB = {"key": "k", "outcome": "o", "outcomes": "a,b", "state": "s", "rejects": "bad.jsonl"}


def remove(path, kept):
    """With a copy kept aside, to see which rows it held."""
    (shutil.copytree if path.is_dir() else shutil.copy)(path, kept)
    (shutil.rmtree if path.is_dir() else Path.unlink)(path)


def empty(path, kept):
    remove(path, kept) if path.is_dir() else shutil.copy(path, kept)
    path.mkdir() if kept.is_dir() else path.write_bytes(b"")


def replace(path, kept):
    path.rename(kept)
    path.mkdir() if kept.is_dir() else path.touch()


def follow(output, meddle, **settings):
    """Meddles once the first two lines are committed, then adds two more."""
    log, stop = write(Path("l.csv"), "k,o\nk0,a\nk1,?\n"), threading.Event()
    looks, meddled = count(), threading.Event()

    def watch(summary):
        if summary.accepted == 2:
            stop.set()
        elif summary.accepted and not meddled.is_set():
            time.sleep(0.02)  # so that a commit is due by the next look
            if next(looks) and summary.commits.open_since is None:
                meddle()
                meddled.set()
                append(log, "k2,a\nk3,?\n")

    job = JOB | {"output": output, "checkpoint_every": "0.01s"} | settings
    return urnstream.run(log, stop=stop, watch=watch, **job)


def keys(path):
    if path.suffix == ".jsonl":
        return [reject["text"][:2] for reject in read_json_lines(path)]
    return (pq.read_table if path.is_dir() else pyarrow.csv.read_csv)(path)["key"].to_pylist()


@pytest.mark.parametrize("meddle", [remove, empty, Path.rename, replace])
@pytest.mark.parametrize("name", ["o.csv", "o.parquet", "bad.jsonl"])
def test_the_run_stops_and_the_next_one_writes_the_missing_rows(name, meddle):
    path, kept, output = Path(name), Path(f"old-{name}"), name.replace("bad.jsonl", "o.csv")
    with pytest.raises(UrnstreamError, match=f"{name} was removed, renamed or changed.*Run again"):
        follow(output, lambda: meddle(path, kept))
    assert urnstream.replay("l.csv", output=output, **JOB).accepted == 1
    assert keys(kept) + keys(path) == (["k1", "k3"] if name == "bad.jsonl" else ["k0", "k2"])


def test_without_a_state_only_a_lost_output_stops_the_run():
    follow("o.csv", lambda: Path("o.csv").rename("kept.csv"), state=None)
    assert keys(Path("kept.csv")) == ["k0", "k2"]
    with pytest.raises(UrnstreamError, match="was removed"):
        follow("o.csv", Path("o.csv").unlink, state=None)


def test_an_output_that_begins_with_a_hole_is_not_added_to():
    log = write(Path("l.csv"), "k,o\n" + "x,a\n" * 100)
    urnstream.replay(log, output="o.csv", **JOB)
    with open("o.csv", "r+b") as file:
        file.write(bytes(100))
    with pytest.raises(UrnstreamError, match="no longer as the last checkpoint left it"):
        urnstream.replay(log, output="o.csv", **JOB)
