import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernels.adaptive_twin import Twin
from support import LABELS, assert_same_rows, command, csv_text, in_pieces, stream
from urnstream import DirichletState, UrnstreamError


def adaptive(**settings):
    return DirichletState(LABELS, adaptive=True, **settings)


def probabilities(rows):
    return np.column_stack([rows[f"p_{label}"] for label in LABELS])


def log_loss(state, events):
    p = probabilities(state.update_many(events, emit="before"))
    happened = [LABELS.index(label) for label in events["outcome"].to_pylist()]
    return -np.log(p[np.arange(len(p)), happened]).mean()


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_kernel_matches_its_twin(time, shuffled):
    events, twin = stream(400, shuffled=shuffled), Twin([2, 1, 1])
    p = probabilities(adaptive(prior=[2, 1, 1]).update_many(events, time=time, weight="weight"))
    single = adaptive(prior=[2, 1, 1])
    for event, row in zip(events.to_pylist(), p, strict=True):
        seconds = event["time"] if time else math.nan
        twin.learn(event["key"], LABELS.index(event["outcome"]), event["weight"], seconds)
        alpha = sum(twin.blend(event["key"], math.nan))
        assert row == pytest.approx(alpha / alpha.sum(), rel=1e-8)
        assert single.update(**event | {"time": time and seconds}).p.tolist() == row.tolist()
    assert single.posterior(event["key"]).alpha == pytest.approx(alpha, rel=1e-8)


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("emit", ["after", "before"])
def test_it_resumes_exactly(time, emit):
    events, options = stream(2000), {"time": time, "emit": emit}
    assert_same_rows(
        in_pieces(adaptive(), events, **options), adaptive().update_many(events, **options)
    )


def test_events_at_one_time_see_none_of_each_other():
    past = stream(500).select(["key", "outcome", "time"])
    now, forecasts = past["time"][-1].as_py() + 60, []
    for label in "HA":
        tied = pa.table(
            {"key": ["k0", "k1", "new"] * 9, "outcome": [label] * 27, "time": [now] * 27}
        )
        rows = adaptive().update_many(pa.concat_tables([past, tied]), time="time", emit="before")
        forecasts.append(probabilities(rows[500:]).tolist())
    assert forecasts[0] == forecasts[1] == forecasts[0][:3] * 9


def test_it_learns_to_pool_and_to_forget():
    rng = np.random.default_rng(0)
    alike = {
        "key": rng.integers(0, 2000, 10_000),
        "outcome": rng.choice(LABELS, 10_000, p=[0.8, 0.15, 0.05]),
    }
    state, entropy = adaptive(), -sum(p * math.log(p) for p in (0.8, 0.15, 0.05))
    assert log_loss(state, pa.table(alike)) < entropy + 0.02
    assert state.predict("unseen").p == pytest.approx([0.8, 0.15, 0.05], abs=0.03)
    assert state.learned()["mean"] == pytest.approx([0.8, 0.15, 0.05], abs=0.02)
    drifting = stream(10_000)
    fixed = min(log_loss(DirichletState(LABELS, half_life=h), drifting) for h in (4, 8, 16, 64))
    assert log_loss(adaptive(), drifting) < fixed + 0.001


def test_its_checkpoint_holds_its_dirichlet_and_outcomes_can_move():
    state = adaptive()
    state.update_many(stream(300))
    state.save("state.parquet")
    alpha = state.posterior(state.keys()[0]).alpha
    assert pq.read_table("state.parquet")["alpha"][0].as_py() == alpha.tolist()
    moved = DirichletState.load("state.parquet", outcomes=LABELS[::-1])
    assert moved.posterior(state.keys()[0]).alpha[::-1] == pytest.approx(alpha, rel=1e-12)
    with pytest.raises(UrnstreamError, match="adaptive"):
        DirichletState.load("state.parquet", adaptive=False)
    with pytest.raises(UrnstreamError, match="cannot be merged"):
        state.merge(moved)


def test_the_summary_says_what_it_learned():
    job = ["-", "--key", "key", "--outcome", "outcome", "--time", "time", "--adaptive"]
    assert "Learned: " in command("replay", *job, input=csv_text(stream(500))).stderr
