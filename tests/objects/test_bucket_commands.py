"""The other commands on a bucket, and what they may replace there."""

import json
import threading
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from soak import stored_rows
from support import LABELS, Live, assert_same_state, cli, csv_text, stream, wait_until
from urnstream import DirichletState, UrnstreamError, evaluate, replay
from urnstream.base.durable import location
from urnstream.checkpoints.dropping import drop_saved
from urnstream.server.following import Following

JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS}


def written(name, size, seed=0, extra=""):
    Path(name).write_text(csv_text(stream(size, seed=seed)) + extra)
    return name


def test_save_load_merge_predict_and_info(store, prefix):
    first = replay(written("a.csv", 300), state=f"{prefix}/a", **JOB).state
    second = replay(written("b.csv", 300, seed=1), **JOB).state
    DirichletState(LABELS).save(f"{prefix}/b.parquet")
    second.save(f"{prefix}/b.parquet")
    assert_same_state(DirichletState.load(f"{prefix}/b.parquet"), second)
    cli("merge", f"{prefix}/a", f"{prefix}/b.parquet", "-o", f"{prefix}/both")
    cli("predict", f"{prefix}/both", "-o", f"{prefix}/now.parquet")
    rows = pq.read_table(f"{prefix[5:]}/now.parquet", filesystem=store.files)
    assert rows.to_pylist() == first.merge(second).predict_many().to_pylist()
    assert replay("a.csv", state=f"{prefix}/both", **JOB).already_counted == 300
    facts = json.loads(cli("state", "info", f"{prefix}/both", "--json").stdout)
    assert (facts["keys"], facts["inputs"]) == (5, ["a.csv"])


def test_evaluate(store, prefix):
    store.write(f"{prefix}/a.csv", Path(written("a.csv", 300)).read_bytes())
    ours, theirs = evaluate(prefix, **JOB, report="report.html"), evaluate("a.csv", **JOB)
    assert ours.scores == theirs.scores


def test_serve_follows_new_checkpoints(prefix):
    replay(written("a.csv", 30), state=prefix, **JOB)
    engine, stop = Following(location(prefix)), threading.Event()
    thread = threading.Thread(target=engine.follow, args=[stop])
    thread.start()
    try:
        replay(written("b.csv", 20, seed=1), state=prefix, **JOB)
        wait_until(lambda: engine.accepted == 50)
    finally:
        stop.set()
        thread.join()


def test_a_run_keeps_out_another_and_a_drop(prefix):
    with Live(written("a.csv", 30), state=prefix, **JOB) as live:
        live.wait_for(30)
        with pytest.raises(UrnstreamError, match="Another process is using"):
            replay("a.csv", state=prefix, **JOB)
        with pytest.raises(UrnstreamError, match="Another process is using"):
            drop_saved(location(prefix), ["k0"])
    assert drop_saved(location(prefix), ["k0"]) == ["k0"]
    for path in location(prefix).glob("checkpoint-*"):
        assert "k0" not in pq.read_table(path.open())["key"].to_pylist()
    assert replay("a.csv", state=prefix, **JOB).already_counted == 30


@pytest.mark.parametrize("in_bucket", ["state", "output"])
def test_a_bucket_beside_a_disk(prefix, in_bucket):
    places = {"state": "state", "output": "out.parquet"}
    places[in_bucket] = f"{prefix}/{places[in_bucket]}"
    for seed in range(2):
        replay(written(f"{seed}.csv", 30, seed), **places, **JOB)
    assert len(stored_rows(location(places["output"]))) == 60
    with pytest.raises(UrnstreamError, match="committed"):
        replay("0.csv", output=places["output"], state="other", **JOB)


def test_an_output_on_disk_is_not_taken_from_a_run_that_lives(prefix):
    job = JOB | {"state": prefix, "output": "rows/out.csv"}
    with Live(written("a.csv", 30), **job) as live:
        live.wait_for(30)
        with pytest.raises(UrnstreamError, match="Another process is writing rows"):
            replay("a.csv", **job)
    assert replay("a.csv", **job).already_counted == 30


def test_rejects_lie_beside_an_output_until_a_clean_run(prefix):
    output = f"{prefix}/out.parquet"
    summary = replay(written("a.csv", 30, extra="k,?,1,1\n"), output=output, **JOB)
    assert [row["text"] for row in stored_rows(location(summary.rejects))] == ["k,?,1,1"]
    replay(written("a.csv", 20), output=output, **JOB)
    assert [*location(prefix).objects()] == [location(output)]
    replay(written("a.csv", 10), output=output, state=f"{prefix}/state", **JOB)
    assert len(stored_rows(location(output))) == 10
    assert not location(output).is_file()


def test_what_is_not_ours_stays(store, prefix):
    pq.write_table(stream(5), "events.parquet")
    for name in ("events.parquet", "table.parquet/part-000000000000000.parquet"):
        store.write(f"{prefix}/{name}", Path("events.parquet").read_bytes())
    log, own = written("a.csv", 30), {"output": f"{prefix}/out.parquet", "state": f"{prefix}/s"}
    state = replay(log, **own, **JOB).state
    before = location(prefix).objects()
    for settings, message in [
        ({"output": f"{prefix}/events.parquet"}, "left as it is"),
        ({"rejects": f"{prefix}/events.parquet"}, "left as it is"),
        ({"output": f"{prefix}/table.parquet", "state": "new"}, "left as it is"),
        ({"output": own["output"], "state": "new"}, f"the state {prefix}/s committed"),
        ({"output": f"{own['output']}/part-000000000000000.parquet"}, "committed"),
        ({"output": own["output"]}, "is a folder"),
        ({"output": f"{prefix}/out.csv"}, "must be Parquet"),
        ({"state": f"{prefix}/events.parquet"}, "is a file"),
        ({"state": f"{prefix}/table.parquet"}, "holds other data"),
    ]:
        with pytest.raises(UrnstreamError, match=message):
            replay(log, **settings, **JOB)
    for name in ("events.parquet", "s/checkpoint-000000000002.parquet", "s"):
        with pytest.raises(UrnstreamError, match=r"left as it is|is a folder"):
            state.save(f"{prefix}/{name}")
    after = location(prefix).objects()
    assert {path: info for path, info in after.items() if path.name != ".lock"} == {
        path: info for path, info in before.items() if path.name != ".lock"
    }
