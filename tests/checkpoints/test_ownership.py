"""No command replaces or deletes a file that is not plainly its own to replace."""

import gzip
import shutil
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from support import Live, cli, csv_text, priced, read_json_lines
from urnstream import DirichletState, UrnstreamError, backtest, evaluate, fit, replay

JOB = {"key": "key", "outcome": "outcome", "outcomes": "H,D,A"}
ODDS = "H_odds,D_odds,A_odds"
SHARED = Path("urnstream.rejects.jsonl")


def follow(**settings):
    with Live("log.csv", **JOB, **settings) as live:
        live.wait_for(60)


def predict(name):
    DirichletState(["H", "D"]).save("saved.parquet")
    cli("predict", "saved.parquet", "k0", "-o", name)


def merge(name):
    DirichletState(["H", "D"]).save("saved.parquet")
    cli("merge", "saved.parquet", "-o", name)


def stateful(name):
    shutil.rmtree("fresh", ignore_errors=True)
    replay("log.csv", **JOB, output=name, state="fresh")


WRITERS = {
    "replay": lambda name: replay("log.csv", **JOB, output=name),
    "replay with a state": stateful,
    "run": lambda name: follow(output=name),
    "rejects, none": lambda name: replay("log.csv", **JOB, rejects=name),
    "rejects, some": lambda name: replay("bad.csv", **JOB, rejects=name),
    "predict": predict,
    "merge": merge,
    "fit": lambda name: fit("log.csv", **JOB, output=name),
    "evaluate": lambda name: evaluate("log.csv", **JOB, report=name),
    "backtest": lambda name: backtest("log.csv", **JOB, odds=ODDS, report=name),
}
TABLES = ["out.csv", "out.tsv", "out.jsonl", "out.csv.gz", "out.jsonl.zst", "out.parquet"]


@pytest.fixture(autouse=True)
def _logs():
    Path("log.csv").write_text(csv_text(priced(60)))
    Path("bad.csv").write_text("key,outcome\na,H\na,first\n")
    Path("worse.csv").write_text("key,outcome\na,H\na,second\n")


def content(name):
    path = Path(name)
    return {file: file.read_bytes() for file in (path.rglob("*") if path.is_dir() else [path])}


def assert_refused(write, name, message):
    before = content(name)
    with pytest.raises(UrnstreamError, match=message):
        write(name)
    assert content(name) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_logs_and_notes_are_refused(writer):
    Path("old.csv").write_text("key,outcome,seq\na,H,1\n")
    Path("old.csv.gz").write_bytes(gzip.compress(b"key,outcome\na,H\n"))
    Path("notes.jsonl").write_text('{"position":"long","text":"sell","reason":"news","by":"me"}\n')
    Path("blank-first.csv").write_text("\nprecious\n")
    pq.write_table(pa.table({"key": ["a"], "outcome": ["H"]}), "old.parquet")
    for name in ("old.csv", "old.csv.gz", "notes.jsonl", "blank-first.csv", "old.parquet"):
        assert_refused(WRITERS[writer], name, "exists, and is not")


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["kept.csv", "kept.parquet", "state/checkpoint-*.parquet"])
def test_what_another_state_committed_is_refused(writer, name):
    output = "kept.csv" if "*" in name else name
    replay("log.csv", **JOB, output=output, state="state")
    name = str(max(Path().glob(name)))
    assert_refused(WRITERS[writer], name, "committed|exists, and is not|folder|other data")


@pytest.mark.parametrize("writer", WRITERS)
def test_an_address_makes_no_folder(writer):
    for name in ("s4://bucket/out.parquet", Path("s4://bucket/out.parquet")):
        with pytest.raises(UrnstreamError, match="s4://"):
            WRITERS[writer](name)
    assert not Path("s4:").exists()


@pytest.mark.parametrize(
    ("writer", "names"),
    [
        *((writer, TABLES) for writer in ("replay", "replay with a state", "predict")),
        ("rejects, some", TABLES),
        ("merge", ["out.parquet"]),
        ("fit", ["out.toml"]),
        ("evaluate", ["out.html"]),
        ("backtest", ["out.html"]),
    ],
)
def test_a_rerun_replaces_its_own_output_or_an_empty_file(writer, names):
    for name in names:
        Path(name).touch()
        WRITERS[writer](name)
        first = content(name)
        WRITERS[writer](name)
        assert content(name) == first
        assert all(first.values())


def test_forecasts_give_way_to_forecasts_of_other_settings():
    replay("log.csv", **JOB, output="out.csv", time="time", keep="H_odds")
    replay("log.csv", **JOB, output="out.csv", top=1, intervals=False, output_format="jsonl")
    assert len(read_json_lines("out.csv")) == 60


def test_a_fitted_config_that_was_added_to_is_refused():
    WRITERS["fit"]("job.toml")
    Path("job.toml").write_text(Path("job.toml").read_text() + 'state = "live"\n')
    assert_refused(WRITERS["fit"], "job.toml", "as fit wrote it")


def test_a_report_takes_the_place_of_no_other_page_or_device():
    Path("index.html").write_text('<!doctype html>\n<html lang="en"><title>Mine</title>')
    assert_refused(WRITERS["evaluate"], "index.html", "is not a report")
    pytest.importorskip("posix").mkfifo("pipe")
    with pytest.raises(UrnstreamError, match="is not a report"):
        WRITERS["evaluate"]("pipe")


@pytest.mark.parametrize("name", ["part-00000.parquet", "part-000000000000000.parquet", "notes"])
def test_a_parquet_folder_of_other_things_is_refused(name):
    Path("table.parquet").mkdir()
    pq.write_table(pa.table({"price": [1.5]}), f"table.parquet/{name}")
    assert_refused(stateful, "table.parquet", "exists, and is not")


def test_a_resumed_parquet_folder_drops_only_its_own_parts():
    job = partial(replay, **JOB, output="out.parquet", state="state")
    job("log.csv")
    others = [Path("out.parquet", name) for name in ("part-99999.parquet", ".part-1.parquet.crc")]
    for other in others:
        other.write_text("precious")
    job("bad.csv")
    assert [other.read_text() for other in others] == ["precious"] * 2


def test_an_output_is_known_as_a_states_from_afar_through_a_link_and_after_a_rename():
    replay("log.csv", **JOB, output="a/b/out.csv", state="far/away/state")
    Path("link.csv").symlink_to("a/b/out.csv")
    assert_refused(WRITERS["replay"], "link.csv", "far/away/state committed")
    replay("log.csv", **JOB, output="out.csv", state="state")
    Path("state").rename("renamed")
    assert_refused(WRITERS["replay"], "out.csv", "renamed committed")
    Path(".out.csv.state").unlink()
    assert_refused(stateful, "out.csv", "renamed committed")


@pytest.mark.parametrize("remove", [partial(shutil.rmtree, "state"), Path("out.csv").unlink])
def test_an_output_is_free_once_it_or_its_state_is_removed(remove):
    replay("log.csv", **JOB, output="out.csv", state="state")
    remove()
    for _ in range(2):
        replay("bad.csv", **JOB, output="out.csv")
    assert len(Path("out.csv").read_text().splitlines()) == 2


def test_a_copy_of_a_state_cuts_off_no_row_of_the_original():
    replay("log.csv", **JOB, output="out.csv", state="state")
    shutil.copytree("state", "copy")
    replay("bad.csv", **JOB, output="out.csv", state="state")
    write = partial(replay, "worse.csv", **JOB, state="copy")
    assert_refused(lambda name: write(output=name), "out.csv", "state committed")


def test_a_states_rejects_are_its_own():
    replay("bad.csv", **JOB, state="state")
    assert_refused(WRITERS["rejects, none"], "state/rejects.jsonl", "state committed")
    replay("log.csv", **JOB, state="clean", rejects="later.jsonl")
    Path("later.jsonl").write_text("notes")
    write = partial(replay, "bad.csv", **JOB, state="clean")
    assert_refused(lambda name: write(rejects=name), "later.jsonl", "exists, and is not")


def test_a_first_reject_that_a_crash_cut_short_is_dropped():
    replay("log.csv", **JOB, state="state")
    Path("state/rejects.jsonl").write_text('{"position":"bad.csv:3","text":"a,fi')
    replay("bad.csv", **JOB, state="state")
    [reject] = read_json_lines("state/rejects.jsonl")
    assert reject["text"] == "a,first"


def test_the_shared_rejects_of_an_earlier_run_are_kept(caplog):
    def texts():
        files = Path().glob("*.rejects.jsonl")
        return {file.name: [row["text"] for row in read_json_lines(file)] for file in files}

    replay("bad.csv", **JOB)
    evaluate("log.csv", **JOB)
    replay("bad.csv", **JOB)
    assert texts() == {SHARED.name: ["a,first"]}
    evaluate("worse.csv", **JOB)
    assert texts() == {SHARED.name: ["a,second"], "urnstream.1.rejects.jsonl": ["a,first"]}
    assert "have moved to urnstream.1.rejects.jsonl" in caplog.text


def test_a_clean_rerun_removes_the_rejects_of_the_output_that_it_replaces():
    assert Path(replay("bad.csv", **JOB, output="out.csv").rejects).exists()
    assert not Path(replay("log.csv", **JOB, output="out.csv").rejects).exists()


def test_a_new_state_is_refused_among_data_but_not_beside_notes():
    Path("logs").mkdir()
    shutil.copy("bad.csv", "logs")
    for write in (merge, lambda name: replay("log.csv", **JOB, state=name)):
        with pytest.raises(UrnstreamError, match="a folder of its own"):
            write("logs")
    Path("logs/bad.csv").rename("logs/notes.md")
    assert replay("log.csv", **JOB, state="logs", output="logs/out.csv").accepted == 60
    assert Path("logs/notes.md").read_text() == Path("bad.csv").read_text()


@pytest.mark.parametrize("output", ["rows.csv", "rows.parquet"])
def test_the_rows_of_a_lost_state_are_kept_aside(output):
    for day, text in enumerate(["o\nH\nA\n", "o\nA\n"]):
        shutil.rmtree("state", ignore_errors=True)
        Path(f"day{day}.csv").write_text(text)
        replay(f"day{day}.csv", outcome="o", state="state", output=output)
    read = pq.read_table if output.endswith("parquet") else pyarrow.csv.read_csv
    assert [len(read(name)) for name in (f".{output}.replaced", output)] == [2, 1]
