"""The alarm that tests each key against its own past."""

import numpy as np
import pyarrow as pa
import pytest

from support import LABELS, assert_same_rows, in_pieces, stream
from urnstream import DirichletState


def alarms(outcomes, keys=None, **options):
    events = pa.table(
        {"outcome": outcomes, "key": np.zeros(len(outcomes)) if keys is None else keys}
    )
    state = DirichletState(range(max(outcomes) + 1), intervals=False)
    return np.array(state.update_many(events, alarm="change", **options)["alarm"])


@pytest.mark.parametrize("history", [300, 5000, 200_000])
def test_an_outage_raises_it_soon_and_it_clears(history):
    rng = np.random.default_rng(history)
    before, after = (rng.random(size) < 0.02 for size in (history, 1000))
    raised = alarms(np.r_[before, np.ones(500), after].astype(int))[history - 1 :]
    assert 0 < raised.argmax() <= 8
    assert not raised[[400, -1]].any()  # a long outage is steady too
    assert raised[520]


@pytest.mark.parametrize("p", [[0.98, 0.02], [0.5, 0.5], [0.6, 0.25, 0.1, 0.05]], ids=str)
def test_false_alarms_on_independent_draws(p):
    keys, events, level = 500, 1000, 0.2
    outcomes = np.random.default_rng(0).choice(len(p), keys * events, p=p)
    raised = alarms(outcomes, np.arange(keys).repeat(events), alarm_level=level)
    assert 0 < raised.reshape(keys, events).any(axis=1).mean() <= level


@pytest.mark.parametrize("model", [{}, {"open": True}], ids=str)
def test_it_survives_restarts(model):
    events, options = stream(3000, keys=2), {"alarm": "change", "time": "time", "emit": "before"}
    expected = DirichletState(LABELS, **model).update_many(events, **options)
    assert_same_rows(in_pieces(DirichletState(LABELS, **model), events, **options), expected)
    assert any(expected["alarm"].to_pylist())
