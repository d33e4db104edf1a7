"""The commands, as a user runs them."""

import os
import pty
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support import (
    COMMAND,
    LABELS,
    START,
    assert_same_state,
    cli,
    command,
    csv_text,
    json_lines,
    stream,
)
from urnstream import DirichletState

JOB = ["--key", "key", "--outcome", "outcome"]


@pytest.fixture(autouse=True)
def _log():
    Path("log.csv").write_text("key,outcome\na,H\nb,D\na,H\n,A\n")


def on_terminal(*arguments):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "160"}
    with subprocess.Popen([COMMAND, *arguments], stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(reader, 65536):
                shown += chunk
        except OSError:  # Linux reports the end of a terminal's output as an error
            pass
    os.close(reader)
    return shown.decode()


def test_data_goes_to_standard_output_and_the_rest_to_standard_error():
    done = command("replay", "-", *JOB, input=Path("log.csv").read_text())
    assert [row["p_H"] for row in json_lines(done.stdout)] == [2 / 3, 1 / 3, 3 / 4]
    assert "3 accepted, 1 set aside, 2 keys" in done.stderr
    assert "75.0%" in done.stderr


def test_flags_win_over_the_config():
    Path("job.toml").write_text(
        'inputs = "log.csv"\nkey = "key"\noutcome = "outcome"\noutcomes = ["H", "D"]\n'
        "no-intervals = true\nhalf_life = 1\n[prior]\nH = 9\n"
    )
    rows = json_lines(cli("replay", "-c", "job.toml", "--prior", "H=2,D=3").stdout)
    assert (rows[2]["n"], rows[2]["p_H"], len(rows[2])) == (1.5, 3.5 / 6.5, 7)


def test_predict():
    cli("replay", "log.csv", *JOB, "--state", "state")
    done = cli("predict", "state", "a", "new", "--horizon", 1)
    rows = json_lines(done.stdout)
    assert [(row["seq"], row["p_H"], row["count_upper_H"]) for row in rows] == [
        (2, 0.75, 1),
        (0, 0.5, 1),
    ]
    assert "Not seen" in done.stderr
    assert all(p in on_terminal("predict", "state", "a") for p in ("75.0%", "25.0%"))
    top = on_terminal("predict", "state", "a", "--top", "1")
    assert ("75.0%" in top, "25.0%" in top) == (True, False)


def test_merge_adds_states_and_remembers_what_they_read():
    events = stream(100)
    for name, part in (("a", events[:50]), ("b", events[50:])):
        Path(f"{name}.csv").write_text(csv_text(part))
        cli("replay", f"{name}.csv", *JOB, "--state", name, "--dispersion", "model")
    cli("merge", "a", "b", "-o", "both")
    assert cli("replay", "a.csv", "b.csv", *JOB, "--state", "both").stdout == ""
    whole = DirichletState(sorted(LABELS), dispersion="model")
    whole.update_many(events)
    assert_same_state(DirichletState.load("both"), whole)
    assert "counted twice" in cli("merge", "both", "a", "-o", "c.parquet", ok=False).stderr
    Path("log.parquet").write_text("precious")
    assert "not a saved state" in cli("merge", "a", "-o", "log.parquet", ok=False).stderr
    cli("merge", "a", "-o", "copy")
    assert "--key" in cli("replay", "b.csv", *JOB[2:], "--state", "copy", ok=False).stderr
    Path("a.csv").write_text(csv_text(events[:51]))
    cli("replay", "a.csv", *JOB, "--state", "longer")
    assert "counted twice" in cli("merge", "a", "longer", "-o", "c.parquet", ok=False).stderr
    assert "overwrite an input" in cli("merge", "a", "b", "-o", "a", ok=False).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv", *JOB], "missing.csv"),
        (["log.csv"], "Give --outcome"),
        (["log.csv", "--outcome", "result"], "'key', 'outcome'"),
        (["log.csv", *JOB, "--level", "95"], "level is 95"),
        (["log.csv", *JOB, "--emit", "soon"], "--emit after|before"),
        (["log.csv", *JOB, "--half-life", "7d"], "Give --time"),
        (["log.csv", *JOB, "-o", "out.xlsx"], "gives no format"),
        (["log.csv", *JOB, "-c", "typo.toml"], "Did you mean 'horizon'"),
        (["ftp://host/log.csv", *JOB], "No source handles ftp://"),
    ],
)
def test_a_mistake_is_one_message(arguments, message):
    Path("typo.toml").write_text("horizen = 5")
    done = command("replay", *arguments, ok=False)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_a_terminal_gets_progress_and_no_escape_code_or_markup_from_a_key():
    Path("log.csv").write_text("key,outcome\n\x1b]0;x\x07[bold],\x1b[9mH\n")
    shown = on_terminal("replay", "log.csv", *JOB)
    assert "━" in shown
    assert "[bold]" in shown
    shown += on_terminal("replay", "log.csv", *JOB, "-o", "-", "--output-format", "csv")
    assert "\x1b]0" not in shown
    assert "\x1b[9m" not in shown


def test_help_loads_no_heavy_library():
    code = "import sys, urnstream.cli.main; print({'numba', 'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
    assert "--half-life" in command("replay", "--help").stdout


def test_an_empty_cache_compiles_once_and_says_so(monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "cache")
    code = "import urnstream; print(urnstream.DirichletState([0, 1]).update(0, 0).count_upper)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[99 85]\n"
    said = [command("replay", "log.csv", *JOB).stderr for _ in range(2)]
    assert ["Compiling" in text for text in said] == [True, False]


def test_a_replay_on_cached_kernels_loads_no_library_that_it_does_not_use():
    Path("log.csv").write_text("key,outcome\na,H\nb,A\n")
    for _ in range(2):
        environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
        said = command("replay", "log.csv", "--outcome", "outcome", env=environment).stderr
    assert "numba.core" in said
    assert not any(name in said for name in ("scipy.linalg", "pandas.core", "polars"))


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_signal_loses_no_row_in_a_full_unbuffered_pipe(form):
    Path("log.csv").write_text(csv_text(stream(4000)))
    arguments = [COMMAND, "replay", "log.csv", *JOB, "--output-format", form]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=environment) as process:
        start = process.stdout.read(10)
        time.sleep(0.2)  # for the pipe to fill
        process.terminate()
        time.sleep(0.2)  # for the signal to cut the write short
        text = start + process.stdout.read()
    assert len((pl.read_ndjson if form == "jsonl" else pl.read_parquet)(text)) == 4000


def test_a_third_partys_sink_finds_that_arrow_has_pandas():
    Path("extra-1.dist-info").mkdir()
    Path("extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    Path("extra-1.dist-info/entry_points.txt").write_text("[urnstream.sinks]\nextra = extra:create")
    Path("extra.py").write_text(
        "import pandas, pyarrow\n"
        "def create(request):\n"
        "    raise SystemExit(f'nulls: {pyarrow.array(pandas.Series([1.0, None])).null_count}')\n"
    )
    environment = os.environ | {"PYTHONPATH": "."}
    done = command("replay", "log.csv", *JOB, "-o", "extra://", ok=False, env=environment)
    assert "nulls: 1" in done.stderr


def test_a_number_may_begin_with_its_point():
    rows = [cli("replay", "log.csv", *JOB, "--level", text).stdout for text in (".9", "0.9")]
    assert rows[0] == rows[1] != cli("replay", "log.csv", *JOB).stdout


def test_context_may_repeat_and_one_that_tells_nothing_is_named():
    Path("log.csv").write_text("a,b,c,o\n" + "x,y,home,H\nx,y,away,A\nx,y,away,D\n" * 20)
    job = ["--key", "a", "--outcome", "o", "--context", "c", "--context", "b", "--state", "state"]
    cli("replay", "log.csv", *job)
    assert DirichletState.load("state").model.context == ("c", "b")
    assert not cli("predict", "state", "--context", "c=home").stderr.count("c =")
    assert "learned of c = 'Home'" in cli("predict", "state", "--context", "c=Home").stderr


@pytest.mark.parametrize("drifts", [False, True])
def test_the_summary_of_a_default_run_says_when_keys_drift(drifts):
    events = stream(5000)
    events = events if drifts else events.take(np.random.default_rng(0).permutation(5000))
    Path("log.csv").write_text(csv_text(events))
    summary = cli("replay", "log.csv", *JOB).stderr
    assert ("--adaptive" in summary) == drifts


def timed_log(name, days):
    lines = (f"k{day % 3},{'HD'[day * day % 7 % 2]},{START + 86_400 * day},{day}\n" for day in days)
    Path(name).write_text("key,outcome,time,day\n" + "".join(lines))
    return name, "--key", "key", "--outcome", "outcome", "--time", "time"


def test_merge_refuses_a_state_of_the_end_of_another_ones_log():
    for name, days in (("all", range(300)), ("end", range(200, 300)), ("next", range(300, 400))):
        cli("replay", *timed_log(f"{name}.csv", days), "--state", name)
    assert "counted twice" in cli("merge", "all", "end", "-o", "both", ok=False).stderr
    assert "different" not in cli("merge", "all", "next", "-o", "both").stderr


def test_other_columns_in_a_merge_or_a_restart_are_pointed_out():
    cli("replay", *timed_log("a.csv", range(9)), "--state", "a")
    cli("replay", *timed_log("b.csv", range(9, 20)), "--key", "day", "--state", "b")
    assert "different --key: day and key" in cli("merge", "a", "b", "-o", "both").stderr
    restart = cli("replay", "b.csv", "--time", "day", "--state", "a")
    assert "read with --time time. New events go on from them with day" in restart.stderr
