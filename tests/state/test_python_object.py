"""A state behaves as other Python objects do."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from support import LABELS, START, assert_same_rows, assert_same_state, reloaded, stream
from urnstream import DirichletState, UrnstreamError
from urnstream.events.fields import Events
from urnstream.kernels.counting.event import QUERY, RESULT
from urnstream.state.forecasts import Wanted
from urnstream.state.records import Records


@pytest.mark.parametrize("settings", [{"adaptive": True}, {"open": True, "window": 5}], ids=str)
@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), reloaded],
)
def test_a_copy_is_independent_and_goes_on_alike(duplicate, settings):
    events, state = stream(200), DirichletState(LABELS, **settings)
    state.update_many(events[:100], time="time")
    twin, stood = duplicate(state), state.predict_many()
    rows = twin.update_many(events[100:], time="time", emit="before")
    assert_same_rows(state.predict_many(), stood)
    assert_same_rows(state.update_many(events[100:], time="time", emit="before"), rows)


def test_save_replaces_only_a_saved_state(tmp_path):
    state = DirichletState(LABELS)
    (notes := tmp_path / "notes.parquet").write_text("mine")
    for path, message in ((notes, "notes.parquet"), ("hdfs://bucket/state.parquet", "hdfs://")):
        with pytest.raises(UrnstreamError, match=message):
            state.save(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("settings", [{}, {"open": True}], ids=str)
@pytest.mark.parametrize("step", ["reserve", "open_slots", "kernel"])
def test_an_interruption_leaves_whole_keys(settings, step, monkeypatch):
    state, size = DirichletState(LABELS, **settings), 300_000
    events = pa.table({"key": np.arange(size), "outcome": ["H"] * size})
    real = getattr(Records, step)

    def interrupted(records, *arguments, **options):
        if len(records) > 70_000:
            raise KeyboardInterrupt
        return real(records, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Records, step, interrupted)
        state.update_many(events)
    counted = len(state)
    assert 0 < counted < size
    assert set(state.predict_many()["seq"].to_pylist()) == {1}
    assert state.predict(size - 1).seq == 0
    state.update_many(events[counted:])
    assert (len(state), set(state.predict_many()["seq"].to_pylist())) == (size, {1})


@pytest.mark.parametrize(
    "settings", [{"half_life": "1h"}, {"window": "1h"}, {"expire": "1h"}], ids=str
)
def test_a_record_that_is_no_result_gets_a_forecast_and_changes_nothing(settings):
    state, twin = (DirichletState(LABELS, **settings) for _ in range(2))
    seconds = START + np.array([0, 60, 3650, 9000, 120])
    kinds = [RESULT, RESULT, QUERY, QUERY, RESULT]
    events = Events(
        pa.array(["k"] * 5, pa.large_string()), np.zeros(5, np.int32), np.empty(0), seconds * 10**9
    )
    [batch] = state.table.count([replace(events, kinds=np.array(kinds, np.int32))], Wanted())
    expected = [
        twin.update("k", "H", time=time) if kind == RESULT else twin.predict("k", at=time)
        for time, kind in zip(seconds.tolist(), kinds, strict=True)
    ]
    assert batch.after.p.tolist() == [p for forecast in expected for p in forecast.p]
    assert_same_state(state, twin)
