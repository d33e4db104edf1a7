"""`state info`, dropping keys, and the manual's query."""

import json
import os
import re
import time
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from soak import stored_rows
from support import (
    LABELS,
    ROOT,
    Live,
    append,
    assert_same_rows,
    assert_same_state,
    cli,
    csv_text,
    stream,
)
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.dropping import drop_saved
from urnstream.checkpoints.saving import header_of
from urnstream.checkpoints.store import Store

LOG, STATE = Path("log.csv"), Path("state")
JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": STATE}


def without(key, events):
    return events.filter(pc.field("key") != key)


def keys_in_files():
    return {
        key for file in STATE.glob("*.parquet*") for key in pq.read_table(file)["key"].to_pylist()
    }


def checkpointed(turns):
    """Gives the state after each checkpoint. All but the first hold only some keys."""
    state, rng = DirichletState(LABELS), np.random.default_rng(0)
    with closing(Store(STATE)) as store:
        for turn in range(turns):
            keys = rng.integers(0, 220, 20) if turn else np.arange(200)
            state.update_many(pa.table({"key": keys, "outcome": rng.choice(LABELS, len(keys))}))
            header = header_of(state.table)
            header.sources["test"] = {"turn": turn}
            store.begin(state, whole=False)(header)
            yield state


@pytest.mark.parametrize(
    "settings", [{}, {"window": 20}, {"half_life": "1d", "expire": "300d"}, {"open": True}]
)
def test_a_dropped_key_is_as_one_never_seen(settings):
    events, options = stream(600), {"time": "time", "emit": "before"}
    state, twin = DirichletState(LABELS, **settings), DirichletState(LABELS, **settings)
    state.update_many(events[:400], **options)
    twin.update_many(without("k1", events[:400]), **options)
    assert state.drop("k1", "unknown") == ["k1"]
    assert "k1" not in state
    assert_same_rows(*(one.update_many(events[400:], **options) for one in (state, twin)))


def test_drop_leaves_the_positions_alone():
    events = stream(300)
    LOG.write_text(csv_text(events[:200]))
    replay(LOG, output="out.csv", quotes=True, **JOB)
    before = checkpoint.open_newest(STATE, checkpoint.read_header)
    assert "'k9'" in cli("state", "drop", STATE, "k1", "k9").stderr
    assert keys_in_files() == {"k0", "k2", "k3", "k4"}
    after = checkpoint.open_newest(STATE, checkpoint.read_header)
    assert (after.sources, after.sinks, after.job) == (before.sources, before.sinks, before.job)
    assert "no key 'k1'" in cli("state", "drop", STATE, "k1", ok=False).stderr

    LOG.write_text(csv_text(events))
    summary, twin = replay(LOG, output="out.csv", **JOB), DirichletState(LABELS)
    twin.update_many(pa.concat_tables([without("k1", events[:200]), events[200:]]))
    assert (summary.accepted, len(stored_rows(Path("out.csv")))) == (100, 300)
    assert_same_state(summary.state, twin)


def test_a_coming_events_price_goes_with_its_key():
    job = JOB | {"pending": True, "odds": "h,d,a", "output": "out.jsonl"}
    LOG.write_text("key,outcome,h,d,a\ngone,,2,4,4\nkept,,2,4,4\n")
    replay(LOG, **job)
    assert drop_saved(STATE, ["gone"]) == ["gone"]
    append(LOG, "gone,H,,,\nkept,H,,,\n")
    replay(LOG, **job)
    gone, kept = stored_rows(Path("out.jsonl"))[2:]
    assert (gone["edge_H"], kept["edge_H"] is None) == (None, False)


def test_a_drop_that_fails_at_each_step_leaves_a_sound_state(
    partial_checkpoints, monkeypatch, tmp_path
):
    for turn in count():
        (tmp_path / str(turn)).mkdir()
        monkeypatch.chdir(tmp_path / str(turn))
        *_, state = checkpointed(4)
        (STATE / ".abandoned.parquet").write_bytes(checkpoint.newest(STATE).read_bytes())
        assert state.drop("7") == ["7"]
        calls, finished = count(), False
        with monkeypatch.context() as patch, suppress(OSError):
            for name in ("replace", "unlink"):

                def failing(*paths, original=getattr(os, name), calls=calls, turn=turn):  # noqa: B008
                    if next(calls) == turn:
                        raise OSError("the disk failed")
                    original(*paths)

                patch.setattr(os, name, failing)
            finished = drop_saved(STATE, ["7"]) == ["7"]
        drop_saved(STATE, ["7"])
        assert_same_state(DirichletState.load(STATE), state)
        assert "7" not in keys_in_files()
        assert "8" in DirichletState.load(checkpoint.path_of(STATE, 3)), "the way back is whole"
        if finished:
            break
    assert turn >= 5


def test_drop_from_a_saved_file():
    state = DirichletState(LABELS)
    state.update_many(stream(50, keys=2))
    state.save("saved.parquet")
    assert drop_saved(Path("saved.parquet"), ["k0"]) == ["k0"]
    assert DirichletState.load("saved.parquet").keys() == ["k1"]
    with pytest.raises(UrnstreamError, match="no checkpoint at missing"):
        drop_saved(Path("missing"), ["k0"])
    assert not Path("missing").exists()


def test_a_run_refuses_a_drop_and_allows_a_look():
    began = time.time()
    LOG.write_text(csv_text(stream(50)))
    replay(LOG, output="out.csv", half_life=9, **JOB)
    with Live(LOG, output="out.csv", **JOB) as live:
        live.wait_for(0)
        for path in (STATE, checkpoint.newest(STATE)):
            with pytest.raises(UrnstreamError, match="Another process is using"):
                drop_saved(path, ["k0"])
        with pytest.raises(UrnstreamError, match="A run holds this state"):
            live.summary.state.drop("k0")
        facts = json.loads(cli("state", "info", STATE, "--json").stdout)
    assert live.summary.state.drop("k0") == ["k0"]
    assert (facts["keys"], facts["settings"]["half_life"]) == (5, 9)
    assert facts["read"] == [{"name": str(LOG.resolve()), "records": 50}]
    output = Path("out.csv").resolve()
    assert facts["wrote"] == [{"name": str(output), "bytes": output.stat().st_size}]
    assert 0 <= facts["age_seconds"] <= time.time() - began + 1
    text = cli("state", "info", STATE).stdout
    assert f"{LOG.resolve()}: 50 records" in text
    assert f"{sum(file.stat().st_size for file in STATE.glob('checkpoint-*')):,} bytes" in text


def test_info_gives_the_settings_as_flags_and_parquet_in_rows():
    LOG.write_text(csv_text(stream(50)))
    Path("markets.csv").write_text("key,outcome\nk9,H\nk9,A\n")
    replay(LOG, output="out.parquet", intervals=False, markets="markets.csv", **JOB)
    lines = [line.split(maxsplit=1) for line in cli("state", "info", STATE).stdout.splitlines()]
    settings = {text for heading, text in lines if heading == "setting"}
    assert {"--no-intervals", "--markets markets.csv", "--key key", "--prior 1"} < settings
    assert not any("--previous" in text for text in settings)
    assert lines[-1] == ["wrote", f"{Path('out.parquet').resolve()}: 150 rows"]


def test_the_manuals_query_gives_each_key_once(partial_checkpoints):
    manual = (ROOT / "docs/checkpoints.md").read_text()
    [query] = re.findall(r"^```sql\n(.*?)^```", manual, re.M | re.S)

    def check(state):
        expected = [
            (key, state.predict(key).seq, state.posterior(key).alpha.tolist())
            for key in state.keys()  # noqa: SIM118
        ]
        assert sorted(duckdb.connect().sql(query).fetchall()) == sorted(expected)

    for state in checkpointed(12):
        check(state)
    # A key that has gone, as by expiry, is still in the checkpoint before.
    state.drop("7")
    with closing(Store(STATE)) as store:
        store.continue_from(path := checkpoint.newest(STATE), checkpoint.read_header(path))
        store.begin(state, whole=True)(header_of(state.table))
    assert "7" in keys_in_files()
    check(state)
