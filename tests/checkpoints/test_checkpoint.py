import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import LABELS, assert_same_rows, assert_same_state, stream
from urnstream import DirichletState, UrnstreamError
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.saving import header_of
from urnstream.checkpoints.store import Store

PATH = Path("state.parquet")


@pytest.fixture
def saved():
    state = DirichletState(LABELS, prior=[3, 2, 1], half_life="30d")
    state.update_many(stream(3000, keys=3), time="time", emit="before")
    state.save(PATH)
    return state


def test_a_checkpoint_is_plain_parquet(saved):
    table = pq.read_table(PATH)
    assert table["key"].to_pylist() == saved.keys()
    assert table["alpha"].to_pylist() == [
        p.alpha.tolist() for p in map(saved.posterior, saved.keys())
    ]
    header = json.loads(table.schema.metadata[b"urnstream"])
    assert (header["format_version"], header["settings"]["half_life"]) == (2, "30d")


def test_an_empty_state_round_trips():
    DirichletState(LABELS, horizon=7).save(PATH)
    state = DirichletState.load(PATH)
    assert (len(state), state.model.horizon) == (0, 7)


def test_reordered_outcomes_keep_their_counts_prior_and_dispersion(saved):
    expected = saved.predict_many()
    rows = DirichletState.load(PATH, outcomes=["A", "H", "D"]).predict_many()
    assert_same_rows(rows.select(expected.column_names), expected)


def test_a_new_prior_and_outcome_leave_the_counts_alone(saved):
    posterior = DirichletState.load(PATH, outcomes=["X", *LABELS], prior=5).posterior("k0")
    assert posterior.alpha.tolist() == [5, *(saved.posterior("k0").counts + 5)]


@pytest.mark.parametrize("change", [{"half_life": "1d"}, {"outcomes": ["H", "D"]}])
def test_changes_of_meaning_are_refused(saved, change):
    with pytest.raises(UrnstreamError, match=next(iter(change))):
        DirichletState.load(PATH, **change)


def test_damage_is_refused_or_harmless(saved):
    sound, rng, refused = PATH.read_bytes(), np.random.default_rng(0), 0
    for place in rng.choice(len(sound), 400, replace=False):
        flipped = bytearray(sound)
        flipped[place] ^= 1 << rng.integers(8)
        PATH.write_bytes(flipped if place % 10 else sound[:place])
        try:
            state = DirichletState.load(PATH)
        except checkpoint.DamagedCheckpoint:
            refused += 1
        else:
            assert state.model == saved.model
            assert_same_state(state, saved)
    assert refused > 100


def test_other_files_are_named(saved, monkeypatch):
    with pytest.raises(UrnstreamError, match="no checkpoint at missing"):
        DirichletState.load("missing")
    pq.write_table(stream(3), "events.parquet")
    with pytest.raises(UrnstreamError, match="not a checkpoint"):
        DirichletState.load("events.parquet")
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", 0)
    with pytest.raises(UrnstreamError, match="Upgrade"):
        DirichletState.load(PATH)


def test_partial_checkpoints_add_up_while_the_stream_goes_on(partial_checkpoints):
    state, folder, rng = DirichletState(LABELS), Path("state"), np.random.default_rng(0)

    def count(keys):
        state.update_many(pa.table({"key": keys, "outcome": rng.choice(LABELS, len(keys))}))

    count(np.arange(1000))
    partial = 0
    with closing(Store(folder)) as store:
        for turn in range(25):
            expected = DirichletState(LABELS).merge(state)
            write = store.begin(state, whole=False)
            count(rng.integers(0, 1000 + 10 * turn, 60))
            write(header_of(state.table))
            assert_same_state(DirichletState.load(folder), expected)
            assert len(store.newest_first()) <= 11
            partial += pq.read_metadata(store.newest_first()[0]).num_rows < 400
    assert partial == 24


def test_load_moves_on_when_a_run_prunes_its_checkpoint(saved, monkeypatch):
    folder, read = Path("live"), checkpoint.read
    saved.save(first := checkpoint.path_of(folder, 1))

    def pruned_meanwhile(path, *rest):
        if path == first:
            first.rename(checkpoint.path_of(folder, 2))
        read(path, *rest)

    monkeypatch.setattr(checkpoint, "read", pruned_meanwhile)
    assert_same_state(DirichletState.load(folder), saved)
