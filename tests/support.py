"""Streams, slow obvious twins and comparisons that several test files share."""

import io
import json
import logging
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from urnstream import DirichletState, UrnstreamError, run
from urnstream.cli.main import app
from urnstream.cli.messages import MESSAGES

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("urnstream"))
LABELS = ["H", "D", "A"]
START = 1_600_000_000


def stream(size, keys=5, seed=0, shuffled=False):
    """Events with drifting probabilities, uneven weights and many ties in time."""
    rng = np.random.default_rng(seed)
    home = 0.45 + 0.4 * np.sin(np.arange(size) / (30 * keys))
    outcome = np.where(rng.random(size) < home, 0, rng.integers(1, 3, size))
    seconds = START + np.cumsum(rng.integers(0, 2, size) * rng.integers(1, 600, size))
    return pa.table(
        {
            "key": [f"k{key}" for key in rng.integers(0, keys, size)],
            "outcome": np.array(LABELS)[outcome],
            "time": rng.permutation(seconds) if shuffled else seconds,
            "weight": rng.choice([0.0, 0.25, 1.0, 3.5], size),
        }
    )


def priced(size, keys=3, bias=0.0, margin=1.05):
    """Events with decimal odds, from a market that underrates H by `bias`."""
    rng, events = np.random.default_rng(0), stream(size, keys)
    theta = rng.dirichlet([120, 60, 60], size)
    happened = (rng.random((size, 1)) > theta.cumsum(axis=1)[:, :2]).sum(axis=1)
    odds = 1 / (margin * (theta + bias * np.array([-1, 0.5, 0.5])))
    columns = {"key": events["key"], "time": events["time"], "outcome": np.array(LABELS)[happened]}
    return pa.table(columns | {f"{o}_odds": x for o, x in zip(LABELS, odds.T, strict=True)})


def counts_from_scratch(history, half_life=None, half_life_seconds=None, now=None):
    """One key's counts, as the sum over its whole history that the model defines."""
    counts = dict.fromkeys(LABELS, 0.0)
    for age, event in enumerate(reversed(history)):
        weight = event.get("weight", 1.0)
        if half_life:
            weight *= 2 ** (-age / half_life)
        if half_life_seconds:
            clock = max([now or 0, *(other["time"] for other in history)])
            weight *= 2 ** (-(clock - event["time"]) / half_life_seconds)
        counts[event["outcome"]] += weight
    return np.array(list(counts.values()))


def cells(rows, name="p_{}"):
    """A matrix of the columns that have this name, one for each of the LABELS."""
    return np.column_stack([rows[name.format(label)] for label in LABELS])


def assert_same_rows(actual, expected):
    assert actual.column_names == expected.column_names
    assert len(actual) == len(expected)
    for name in expected.column_names:
        if pa.types.is_floating(expected[name].type):
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-12, err_msg=name)
        else:
            assert actual[name].cast(expected[name].type).equals(expected[name]), name


def assert_same_state(actual, expected):
    assert_same_rows(actual.predict_many().sort_by("key"), expected.predict_many().sort_by("key"))


def reloaded(state):
    state.save(file := io.BytesIO())
    file.seek(0)
    return DirichletState.load(file)


def in_pieces(state, events, seed=0, **options):
    """The rows of `update_many` on random pieces, with the state saved and loaded after each."""
    cuts, parts = sorted(np.random.default_rng(seed).integers(0, len(events), 15)), []
    for start, end in pairwise([0, *cuts, len(events)]):
        parts.append(state.update_many(events[start:end], **options))
        state.save("state.parquet")
        state = DirichletState.load("state.parquet")
    return pa.concat_tables(parts)


def csv_text(table, header=True):
    rows = [table.column_names] * header + [row.values() for row in table.to_pylist()]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_json_lines(path):
    return json_lines(Path(path).read_text())


def append(path, content):
    with open(path, "ab") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def append_records(path, start, stop):
    """Records by their numbers, under a header. Every tenth is bad."""
    with open(path, "a") as file:
        file.write("" if file.tell() else "key,outcome\n")
        for i in range(start, stop):
            file.write(f"k{i % 7},{f'bad{i}' if i % 10 == 9 else 'HDA'[i * i % 11 % 3]}\n")


def cli(*arguments, ok=True):
    """A command within this process, which saves a second of imports."""
    log = logging.getLogger("urnstream")
    log.addHandler(MESSAGES)
    log.setLevel(logging.INFO)
    try:
        done = CliRunner().invoke(app, [*map(str, arguments)])
    finally:
        log.removeHandler(MESSAGES)
        log.setLevel(logging.NOTSET)
    expected = SystemExit if ok else SystemExit | UrnstreamError
    if not isinstance(done.exception, expected | None):
        raise done.exception
    stderr = done.stderr + str(done.exception or "")
    assert (done.exit_code == 0) == ok, stderr
    return SimpleNamespace(stdout=done.stdout, stderr=stderr)


def command(*arguments, ok=True, **options):
    """The installed command, for what needs a process: its input, environment or exit."""
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=180, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == ok, done.stderr
    return done


def skip_unless_required(variable, reason):
    """For a server or a program that is missing. CI sets the variable, so that nothing skips."""
    (pytest.fail if os.environ.get(variable) else pytest.skip)(str(reason))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


class Live:
    """`urnstream.run` on a thread. Leaving the block stops it, and raises what it raised."""

    def __init__(self, source, **settings):
        self.summary, self._stop, self._thread = None, threading.Event(), ThreadPoolExecutor(1)
        watch = partial(setattr, self, "summary")
        self.result = self._thread.submit(run, source, stop=self._stop, watch=watch, **settings)

    def wait_for(self, accepted, rejected=0):
        def reached():
            if self.result.done():
                self.result.result()
            return (
                self.summary
                and self.summary.accepted + self.summary.rejected >= accepted + rejected
            )

        wait_until(reached)
        assert (self.summary.accepted, self.summary.rejected) == (accepted, rejected)

    def stop(self):
        self._stop.set()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop()
        self._thread.shutdown()
        if kind is None:
            self.result.result()
