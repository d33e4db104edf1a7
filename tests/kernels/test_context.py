import math

import numpy as np
import pyarrow as pa
import pytest

from kernels.context_twin import ContextTwin
from support import LABELS, START, cells, stream
from urnstream import DirichletState


def log_loss(events, **settings):
    p = cells(DirichletState(LABELS, **settings).update_many(events, emit="before"))
    return -np.log(p[np.equal.outer(events["outcome"], LABELS)]).mean()


def simulated(size, keys=10, away=0.0, crossed=0.0, previous=0.0, seed=0):
    """Events whose logits add up effects of these sizes, and their true probabilities."""
    rng = np.random.default_rng(seed)
    key, other, hour = (rng.integers(0, values, size) for values in (keys, 20, 4))
    logits = rng.normal(0, 0.4, (keys, 3))[key] + rng.normal(0, away, (20, 3))[other]
    logits += rng.normal(0, crossed, (keys, 4, 3))[key, hour]
    follows, last, outcomes = rng.normal(0, previous, (3, 3)), [0] * keys, []
    for row, k, noise in zip(logits, key, rng.gumbel(size=(size, 3)), strict=True):
        row += follows[last[k]]
        last[k] = (row + noise).argmax()
        outcomes.append(LABELS[last[k]])
    events = {"key": key, "away": other, "hour": hour, "id": np.arange(size)}
    theta = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return events | {"outcome": np.array(outcomes)}, theta


@pytest.mark.parametrize("time", [None, "time"])
def test_the_kernel_matches_its_twin(time):
    rng, events = np.random.default_rng(0), stream(300)
    events = events.append_column("away", pa.array(rng.choice([*"abcd", None], 300)))
    settings = {"prior": [2, 1, 1], "context": ["away"], "previous": 2, "dispersion": "model"}
    before, after = (
        cells(
            DirichletState(LABELS, **settings).update_many(
                events, time=time, weight="weight", emit=emit
            )
        )
        for emit in ("before", "after")
    )
    twin, single = ContextTwin([2, 1, 1], 1, 2), DirichletState(LABELS, **settings)
    for i, event in enumerate(events.to_pylist()):
        key, away, seconds = event["key"], event["away"], event["time"] if time else math.nan
        alpha = twin.alpha(key, [away], seconds)
        assert before[i] == pytest.approx(alpha / alpha.sum(), rel=1e-7)
        twin.learn(key, [away], LABELS.index(event["outcome"]), event["weight"], seconds)
        given = event["outcome"], event["weight"], time and seconds, {"away": away}
        assert single.update(key, *given).p.tolist() == after[i].tolist()
        posterior = single.posterior(key, context={"away": away})
        assert posterior.alpha == pytest.approx(twin.alpha(key, [away]), rel=1e-7)
        assert after[i] == pytest.approx(posterior.alpha / posterior.alpha.sum(), rel=1e-12)


@pytest.mark.parametrize("effect", ["away", "crossed", "previous"])
def test_it_nears_the_truth_and_its_intervals_cover(effect):
    events, theta = simulated(20_000, **{effect: 0.8})
    state = DirichletState(LABELS, context=["away", "hour"], previous=1, horizon=50)
    rows, happened = state.update_many(events, emit="before"), events["outcome"][:, None] == LABELS
    best, ours = (-np.log(p[happened]).mean() for p in (theta, cells(rows)))
    plain = log_loss(events, adaptive=True)
    assert ours - best < 0.2 * (plain - best)
    assert ((cells(rows, "lower_{}") <= theta) & (theta <= cells(rows, "upper_{}"))).mean() > 0.93
    assert (cells(rows, "upper_{}") - cells(rows, "lower_{}")).mean() < 0.3

    held = []
    for key in range(10):
        own = np.flatnonzero(events["key"] == key)
        so_far = np.r_[np.zeros((1, 3)), happened[own].cumsum(axis=0)]
        low, high = (cells(rows, name)[own[:-49]] for name in ("count_lower_{}", "count_upper_{}"))
        held += [(low <= (coming := so_far[50:] - so_far[:-50])) & (coming <= high)]
    assert np.concatenate(held).mean() > 0.93

    found = state.learned()["gains"]
    assert found["all"] == pytest.approx(plain - ours, abs=1e-9)
    gains = {"away": found["columns"]["away"], "crossed": found["columns"]["hour"]} | found
    assert gains.pop(effect) == pytest.approx(plain - ours, rel=0.25)
    assert all(abs(gains.get(name, 0)) < 0.002 for name in ("away", "crossed", "previous"))


def test_a_gain_is_against_the_forecast_with_that_column_missing():
    events = pa.table(simulated(300, away=1.0)[0]).to_pylist()
    state, saved = DirichletState(LABELS, context=["away", "hour"]), []
    for event in events:
        context, at = {n: event[n] for n in ("away", "hour")}, LABELS.index(event["outcome"])
        p = [state.predict(event["key"], context=context | c).p[at] for c in ({}, {"away": None})]
        saved.append(math.log(p[0] / p[1]))
        state.update(event["key"], event["outcome"], context=context)
    assert state.learned()["gains"]["columns"]["away"] == pytest.approx(np.mean(saved))


@pytest.mark.parametrize("size", [3000, 20_000])
@pytest.mark.parametrize("noise", ["id", "hour"])
def test_noise_costs_next_to_nothing(size, noise):
    events, _ = simulated(size, away=0.8)
    assert log_loss(events, context=[noise]) < log_loss(events, adaptive=True) + 0.002
    assert log_loss(events, context=["away", noise]) < log_loss(events, context=["away"]) + 0.002


def test_count_intervals_take_no_notice_of_the_context():
    events, _ = simulated(2000, away=1.0)
    ours, plain = (
        DirichletState(LABELS, adaptive=True, context=context).update_many(events)
        for context in (["away"], [])
    )
    for name in ("count_lower_H", "count_upper_A", "dispersion", "n"):
        assert ours[name] == plain[name]


def test_a_missing_value_and_a_new_one_add_nothing():
    state = DirichletState(LABELS, context=["away"])
    state.update_many(simulated(2000, away=1.0)[0])
    contexts = [None, {}, *({"away": value} for value in (None, "", math.nan, "new"))]
    assert len({tuple(state.predict(0, context=c).upper) for c in contexts}) == 1
    seen = [state.predict(0, context={"away": value}).p.tolist() for value in (3, 3.0, "3", None)]
    assert seen[0] == seen[1] == seen[2] != seen[3]


def test_events_at_one_time_see_none_of_each_other():
    past, forecasts = simulated(500, away=1.0, previous=1.0)[0], []
    for label in "HA":
        state = DirichletState(LABELS, context=["away"], previous=2)
        state.update_many(past | {"time": START + np.arange(500) // 3}, time="time")
        tied = {"key": ["0", "1", "new"] * 9, "away": ["3", "new", "3"] * 9}
        tied |= {"outcome": [label] * 27, "time": [START + 999] * 27}
        forecasts.append(cells(state.update_many(tied, time="time", emit="before")).tolist())
    assert forecasts[0] == forecasts[1] == forecasts[0][:3] * 9
