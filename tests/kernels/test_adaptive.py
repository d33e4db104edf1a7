import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernels.adaptive_twin import Twin
from support import LABELS, START, assert_same_rows, cells, cli, csv_text, in_pieces, stream
from urnstream import DirichletState, UrnstreamError


def adaptive(**settings):
    return DirichletState(LABELS, adaptive=True, **settings)


def log_loss(state, events):
    p = cells(state.update_many(events, emit="before"))
    happened = [LABELS.index(label) for label in events["outcome"].to_pylist()]
    return -np.log(p[np.arange(len(p)), happened]).mean()


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_kernel_matches_its_twin(time, shuffled):
    events, twin = stream(400, shuffled=shuffled), Twin([2, 1, 1])
    pauses, wrong = 10**5 * (np.arange(400) // 150), 10**7 * (np.arange(400) % 97 == 96)
    events = events.set_column(2, "time", [events["time"].to_numpy() + pauses + wrong])
    p = cells(adaptive(prior=[2, 1, 1]).update_many(events, time=time, weight="weight"))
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
        forecasts.append(cells(rows[500:]).tolist())
    assert forecasts[0] == forecasts[1] == forecasts[0][:3] * 9


@pytest.mark.parametrize("days", [365, 1, -30 * 365])
@pytest.mark.parametrize("keys", [1, 3])
@pytest.mark.parametrize("previous", [0, 1])
def test_one_wrong_date_leaves_no_mark(days, keys, previous):
    rng, place = np.random.default_rng(0), np.arange(600)
    regimes = [rng.choice(LABELS, 300, p=p) for p in ([0.8, 0.1, 0.1], [0.1, 0.1, 0.8])]
    events, p = {"key": place % keys, "outcome": np.concatenate(regimes)}, []
    for shift in (0, 86400 * days):
        times = {"time": START + 600 * place + shift * (place == 300)}
        p += [cells(adaptive(previous=previous).update_many(events | times, time="time"))]
    assert abs(p[0] - p[1])[350:].max() < 0.02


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
    Path("log.csv").write_text(csv_text(stream(500)))
    job = ["log.csv", "--key", "key", "--outcome", "outcome", "--time", "time", "--adaptive"]
    assert "Learned: " in cli("replay", *job).stderr


@pytest.mark.parametrize(("lasts", "share"), [(10, 1.0), (1000, 0.8)], ids=["bursts", "regimes"])
def test_count_intervals_follow_what_lasts_and_not_what_passes(lasts, share):
    rng, horizon = np.random.default_rng(0), 100
    regime = (rng.random((10, 5000)) < 1 / lasts).cumsum(axis=1)
    theta = rng.dirichlet([1.8, 0.9, 0.3], (10, 5000))[np.arange(10)[:, None], regime]
    outcome = (rng.random((10, 5000, 1)) > theta.cumsum(axis=2)[:, :, :2]).sum(axis=2)
    events = {"key": np.arange(50_000) // 5000, "outcome": np.array(LABELS)[outcome.ravel()]}
    so_far, scores = (outcome == 0).cumsum(axis=1), []
    coming = (so_far[:, horizon:] - so_far[:, :-horizon])[:, horizon:]
    for state in (DirichletState(LABELS), adaptive()):
        rows = state.update_many(events)
        low, high = (
            np.reshape(rows[name], (10, 5000))[:, horizon:-horizon]
            for name in ("count_lower_H", "count_upper_H")
        )
        miss = np.maximum(low - coming, 0) + np.maximum(coming - high, 0)
        scores.append((high - low + 40 * miss).mean())
    assert (miss == 0).mean() > 0.93
    assert scores[1] < share * scores[0]
