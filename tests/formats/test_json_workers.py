import json
import os
import sys

import pyarrow.parquet as pq
import pytest

from urnstream import replay
from urnstream_connectors.files import streams
from urnstream_connectors.formats import json_workers

pytestmark = pytest.mark.skipif(os.name != "posix", reason="workers need inherited descriptors")
RECORDS = [{"k": f'é"{i % 7}', "in": {"o": "ab"[i % 3 % 2]}, "other": [i]} for i in range(6000)]


@pytest.fixture
def started(monkeypatch):
    """The processes, which a small log is made to use."""
    monkeypatch.setenv("URNSTREAM_THREADS", "2")
    monkeypatch.setattr(streams, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(json_workers, "LEAST_BLOCK_BYTES", 1)
    monkeypatch.setattr(json_workers, "_FIRST_BYTES", 0)
    processes, start = [], json_workers._Worker.__init__

    def noted(worker):
        start(worker)
        processes.append(worker._process)

    monkeypatch.setattr(json_workers._Worker, "__init__", noted)
    return processes


def check_replay(folder, watch=lambda _: None):
    lines = [json.dumps(record) for record in RECORDS]
    lines.insert(3000, '{"k": broken}')
    (folder / "log.jsonl").write_text("\n".join(lines))
    output, job = folder / "rows.parquet", {"key": "k", "outcome": "in.o", "outcomes": "a,b"}
    summary = replay(folder / "log.jsonl", output=output, watch=watch, **job)
    rows = pq.read_table(output, columns=["key", "outcome"]).to_pylist()
    assert rows == [{"key": record["k"], "outcome": record["in"]["o"]} for record in RECORDS]
    assert summary.rejected == 1
    assert "log.jsonl:3001" in summary.first_reject


def test_workers_give_the_same_records_and_end_with_the_run(tmp_path, started, monkeypatch):
    monkeypatch.setattr(json_workers.json_fields, "of_lines", None)  # so only they can have done it
    check_replay(tmp_path)
    assert 1 <= len(started) <= 3
    assert all(process.returncode is not None for process in started)


def test_a_killed_worker_loses_nothing(tmp_path, started):
    check_replay(tmp_path, lambda _: [process.kill() for process in started])
    assert started


def test_a_worker_that_cannot_start_loses_nothing(tmp_path, started, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "no-python"))
    check_replay(tmp_path)
    assert not started


def test_what_python_prints_as_it_starts_is_not_taken_for_an_answer(tmp_path, started, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Instrumentation is on', flush=True)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(json_workers.json_fields, "of_lines", None)
    check_replay(tmp_path)


def test_the_files_of_a_folder_share_workers(tmp_path, started):
    for day in range(8):
        lines = (json.dumps(record | {"day": day}) + "\n" for record in RECORDS[:2000])
        (tmp_path / f"{day}.jsonl").write_text("".join(lines))
    assert replay(tmp_path, key="k", outcome="in.o", outcomes="a,b").accepted == 16_000
    assert 1 <= len(started) <= 3
