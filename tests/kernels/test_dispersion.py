import numpy as np
import pyarrow as pa
import pytest
from scipy.signal import lfilter

from urnstream import DirichletState

# Draws are outcomes' numbers, with a row for each key.
CENTRE = np.array([0.6, 0.3, 0.1])


def draw(theta, rng):
    cumulative = theta.cumsum(axis=-1)[..., :-1]
    return (rng.random((*theta.shape[:-1], 1)) > cumulative).sum(axis=-1)


def calm(keys, events, theta=CENTRE):
    return np.random.default_rng(1).choice(len(theta), (keys, events), p=theta)


def regimes(keys, events, length=20, strength=2):
    rng = np.random.default_rng(2)
    levels = rng.dirichlet(strength * CENTRE, (keys, events + 1))
    regime = (rng.random((keys, events)) < 1 / length).cumsum(axis=1)
    return draw(levels[np.arange(keys)[:, None], regime], rng)


def drift(keys, events):
    rng = np.random.default_rng(3)
    odds = np.exp(rng.normal(0, 0.04, (keys, events, 3)).cumsum(axis=1))
    return draw(odds / odds.sum(axis=2, keepdims=True), rng)


def new_state(outcomes=3, **settings):
    return DirichletState([str(i) for i in range(outcomes)], **settings)


def feed(state, draws, weights=1.0):
    """The output's numeric columns, each shaped like the draws. Events are a minute apart."""
    key, event = np.indices(draws.shape).reshape(2, -1)
    events = {
        "key": pa.array(key).cast(pa.string()),
        "outcome": pa.array(draws.ravel()).cast(pa.string()),
        "weight": np.broadcast_to(weights, draws.shape).ravel(),
        "time": pa.array(event * 60, pa.timestamp("s")),
    }
    table = state.update_many(pa.table(events), weight="weight", time="time")
    table = table.drop_columns(["key", "outcome", "time"])
    return {name: table[name].to_numpy().reshape(draws.shape) for name in table.column_names}


def effective(weights, kept):
    """What turns the counts into Kish's draws after each event, or 1 while every weight is 1."""
    weighted = np.maximum.accumulate((weights != 1) & (weights != 0), axis=-1)
    n, squares = (lfilter([1], [1, -kept], weights**power) for power in (1, 2))
    with np.errstate(invalid="ignore"):
        scale = n / np.maximum(lfilter([1], [1, -(kept**2)], weights**2), squares / 2)
    return np.where(weighted, scale, 1.0)


def widened(draws, weights=1.0, **settings):
    state = new_state(intervals=False, **settings)
    rows, life, horizon = feed(state, draws, weights), state.model.half_life, state.model.horizon
    kept = 0.5 ** ((60 if life.timed else 1) / life.length) if life else 1
    total = sum(state.model.prior) + rows["n"] * effective(
        np.broadcast_to(weights, draws.shape), kept
    )
    excess = rows["dispersion"] / ((total + horizon) / (total + 1)) - 1
    assert (excess > -1e-9).all()
    return excess > 1e-9


def coverage(draws, weights, **settings):
    """From each key's 1,000th event on: a change cannot be covered before it first shows."""
    rows = feed(new_state(horizon=100, **settings), draws, weights)
    held = []
    for i in range(3):
        so_far = (draws == i).cumsum(axis=1)
        count = so_far[:, 1100:] - so_far[:, 1000:-100]
        lower, upper = (rows[f"count_{end}_{i}"][:, 1000:-100] for end in ("lower", "upper"))
        held.append((lower <= count) & (count <= upper))
    return float(np.mean(held))


def random_weights(shape, sigma):
    rng = np.random.default_rng(4)
    return rng.lognormal(0, sigma, shape) * (rng.random(shape) > 0.1)


def running_mean(values, gains):
    """An exponential mean, as a sum over its whole history."""
    kept = np.r_[np.cumprod(1 - np.array(gains)[:0:-1])[::-1], 1]
    return (np.array(gains) * kept) @ np.array(values)


def slow_dispersions(outcomes, weights, horizon, half_life):
    """The kernel's formulas, with every mean taken afresh at each event."""
    span = max(horizon, 30)
    counts, odds, result = np.zeros(3), 0.0, []
    hits, forecasts, excesses, recent_gains, error_gains, excess_gains = ([] for _ in range(6))

    def error(p):
        x_bar, p_bar = (running_mean(values, error_gains) for values in (hits, forecasts))
        return (x_bar - p_bar) + (p - p_bar)

    draws, scales = counts, effective(weights, 0.5 ** (1 / half_life))
    for outcome, weight, scale in zip(outcomes, weights, scales, strict=True):
        total = draws.sum() + 3
        p = (draws + 1) / total
        if weight:
            n, was_on = len(hits) + 1, odds >= 300
            odds += 64 / (n + 64) ** 2
            if hits and (overall := np.mean(hits, axis=0)[outcome]):
                odds *= (
                    0.65 * overall + 0.35 * running_mean(hits, recent_gains)[outcome]
                ) / overall
            odds = min(odds, 30_000)
            excesses.append(error(p) ** 2 - p * (1 - p) / min(span, 2 * n) if hits else 0 * p)
            hits.append(np.eye(3)[outcome])
            forecasts.append(p)
            recent_gains.append(1 / min(n, 4 + n / 16, max(horizon, 64)))
            error_gains.append(1 / min(n, span / 2))
            excess_gains.append(1 / min(n, 10 * span))
            if was_on and odds < 300:
                excess = running_mean(excesses, excess_gains).sum()
                odds = 300 if excess > (p * (1 - p)).sum() / (total + 1) else 15
        counts = counts * 0.5 ** (1 / half_life) + weight * np.eye(3)[outcome]
        draws = scale * counts
        total = draws.sum() + 3
        p, used = (draws + 1) / total, np.full(3, total)
        if odds >= 300:
            variance = p * (1 - p)
            noise = variance / min(span, 2 * len(hits))
            squared = 0.75 * (running_mean(excesses, excess_gains) + noise) + 0.25 * error(p) ** 2
            correlation = np.maximum((1.25 * squared - noise) / variance, 1e-300)
            used = np.minimum(total, np.maximum(1 / correlation - 1, 0.1 / variance))
        result.append(np.mean((used + horizon) / (used + 1)))
    return result


@pytest.mark.parametrize(("horizon", "half_life"), [(5, 20), (40, None), (1000, 200)])
def test_matches_the_slow_twin(horizon, half_life):
    draws = np.hstack([regimes(1, 300), calm(1, 900)])
    weights = random_weights(draws.shape, 0.5)
    settings = {"horizon": horizon, "half_life": half_life}
    assert widened(draws, weights, **settings).any()
    rows = feed(new_state(intervals=False, **settings), draws, weights)
    expected = slow_dispersions(draws[0], weights[0], horizon, half_life or np.inf)
    np.testing.assert_allclose(rows["dispersion"][0], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("theta", "weights", "settings"),
    [
        ([0.5, 0.5], 1.0, {}),
        ([0.995, 0.005], 1.0, {"prior": 0.01, "horizon": 1}),
        (CENTRE, 0.1, {"prior": 100, "half_life": 8}),
        (CENTRE, 50.0, {"horizon": 10_000}),
        (CENTRE, None, {"half_life": "1h"}),
        (np.full(20, 0.05), None, {}),
    ],
)
def test_independent_draws_are_left_alone(theta, weights, settings):
    draws = calm(1000, 400, theta)
    weights = random_weights(draws.shape, 3) if weights is None else weights
    assert widened(draws, weights, outcomes=len(theta), **settings).any(axis=1).mean() <= 0.01


def test_many_outcomes_are_left_alone():
    theta = 1 / np.arange(1, 201)
    assert widened(calm(200, 300, theta / theta.sum()), outcomes=200).any(axis=1).mean() <= 0.01


def test_long_streams_are_left_alone():
    assert widened(calm(100, 20_000)).any(axis=1).mean() <= 0.01


@pytest.mark.parametrize("draws", [regimes(20, 3000), regimes(20, 3000, 300, 5), drift(20, 3000)])
@pytest.mark.parametrize(
    ("weights", "half_life"), [(1.0, None), (50.0, 500), (None, None), (1.0, "8h")]
)
def test_intervals_hold_where_the_textbook_fails(draws, weights, half_life):
    weights = random_weights(draws.shape, 0.7) if weights is None else weights
    assert coverage(draws, weights, half_life=half_life, dispersion="model") < 0.8
    assert 0.93 <= coverage(draws, weights, half_life=half_life) <= 0.985


def test_bursts_are_noticed_within_one_horizon():
    assert widened(regimes(100, 200, strength=1), horizon=200)[:, -1].mean() > 0.8


def test_bursts_are_noticed_after_a_long_calm():
    draws = np.hstack([calm(20, 20_000), regimes(20, 1000, length=50)])
    assert widened(draws)[:, -1].mean() >= 0.9


def test_a_key_that_calms_down_gets_the_textbook_intervals_back():
    flags = widened(np.hstack([regimes(20, 1000), calm(20, 20_000)]))
    assert flags[:, 999].all()
    assert flags[:, -1].mean() <= 0.1


def test_theta_widens_at_horizon_one_and_p_stays():
    default, textbook = (
        feed(new_state(horizon=1, dispersion=mode), regimes(5, 1000)) for mode in ("auto", "model")
    )
    np.testing.assert_array_equal(default["p_0"], textbook["p_0"])
    wide, narrow = (rows["upper_0"] - rows["lower_0"] for rows in (default, textbook))
    assert (wide[:, -1] > 3 * narrow[:, -1]).all()


def test_a_rare_outcome_keeps_its_upper_bound():
    draws = np.zeros((1, 3000), np.int64)
    draws[0, -40:] = 1
    default, textbook = (feed(new_state(2, dispersion=mode), draws) for mode in ("auto", "model"))
    assert default["count_upper_1"][0, -1] > textbook["count_upper_1"][0, -1]
    assert (default["upper_1"] >= textbook["upper_1"]).all()


def test_events_of_weight_zero_are_no_evidence():
    draws = np.hstack([calm(1, 500), np.full((1, 500), 2)])
    assert widened(draws).any()
    assert not widened(draws, np.repeat([1.0, 0.0], 500)).any()


def test_evidence_survives_reopening_with_another_horizon():
    state = new_state()
    feed(state, regimes(1, 3000, length=200))
    state.save("state.parquet")
    reopened = DirichletState.load("state.parquet", horizon=300)
    asked = state.predict("0", horizon=300).dispersion
    assert asked > 10
    assert reopened.predict("0").dispersion == pytest.approx(asked, rel=0.2)


@pytest.mark.parametrize("order", [1, -1])
def test_merging_keeps_a_key_widened(order):
    states = [new_state(), new_state()]
    for state, draws in zip(states, [regimes(1, 2000), calm(1, 2000)][::order], strict=True):
        feed(state, draws)
    assert states[0].merge(states[1]).predict("0").dispersion > 2


def test_merged_independent_draws_are_left_alone():
    parts = np.split(calm(500, 900), 3, axis=1)
    first, second = new_state(intervals=False), new_state(intervals=False)
    feed(first, parts[0])
    feed(second, parts[1])
    rows = feed(first.merge(second), parts[2])
    textbook = (rows["n"] + 3 + 100) / (rows["n"] + 3 + 1)
    assert (rows["dispersion"] > textbook + 1e-9).any(axis=1).mean() <= 0.01
