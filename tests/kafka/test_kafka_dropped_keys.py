"""`--catch-up` repeats each `state drop` where it was made."""

import shutil
from pathlib import Path

import pytest

from kafka_support import by_key
from support import LABELS, assert_same_state, csv_text, stream
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.checkpoints.dropping import drop_saved
from urnstream.pipeline import drops

EVENTS = stream(200, keys=6)


@pytest.fixture
def job(job, sink):
    return job | {"output": sink.url, "catch_up": True}


@pytest.mark.parametrize("kind", ["topic", "file"])
def test_keys_are_dropped_again_where_they_were(source, sink, job, kind):
    twin, rows = DirichletState(LABELS), []

    def run(start, stop, **changes):
        rows.extend(twin.update_many(EVENTS[start:stop]).to_pylist())
        source.send(EVENTS[start:stop])
        Path("log.csv").write_text(csv_text(EVENTS[:stop]))
        return replay(source.url if kind == "topic" else "log.csv", **job | changes)

    def drop(*keys):
        assert drop_saved(Path("state"), keys) == twin.drop(*keys) == [*keys]

    run(0, 40)
    shutil.copytree("state", "backup")
    drop("k0")
    drop("k1", "k2")
    run(40, 80)
    drop("k0")
    run(80, 120)
    assert run(120, 160, state="new").caught_up == 120
    assert run(160, 200, state="backup").caught_up == 120
    assert by_key(sink.rows()) == by_key(rows)
    assert_same_state(DirichletState.load("backup"), twin)


def test_a_key_that_was_dropped_from_the_archive_stays_away(source, job, monkeypatch):
    job["kafka"]["start"] = "earliest"
    Path("log.csv").write_text("key,outcome\ngone,H\nk0,D\n")
    replay("log.csv", **job | {"output": None, "catch_up": False})
    for backup in ("first", "second"):
        shutil.copytree("state", backup)
    drop_saved(Path("state"), ["gone"])
    source.send(EVENTS[:50])
    replay(source.url, **job)
    monkeypatch.setattr(drops, "MOST_BYTES", 10)
    source.send(EVENTS[50:])
    assert "gone" not in replay(source.url, **job | {"state": "first"}).state
    with pytest.raises(UrnstreamError, match="backup from after that `state drop`"):
        replay(source.url, **job | {"state": "second"})
