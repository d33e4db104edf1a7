"""The functions of `urnstream.markets`."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

from urnstream import UrnstreamError
from urnstream.markets import alarm, edges, implied, kelly, ladder, net_odds, quotes, risk

RNG = np.random.default_rng


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (lambda: implied([2.7, 2.3, 4.4]), [0.35873804, 0.42112726, 0.22013470]),
        (lambda: implied([2.7, 2.3, 4.4], "shin"), [0.35934392, 0.42324385, 0.21741223]),
        (lambda: implied([2.6, 2.4, 4.3], "Shin"), [0.37299406, 0.40477941, 0.22222653]),
        (lambda: kelly([0.5, 0.3, 0.2], [2.6, 3.2, 3.0]).round(6), [0.246032, 0.093651, 0]),
        (lambda: kelly([0.9, 0.06, 0.04], [1.5, 4, 8], 0.5), [0.354, 0, 0.002]),
        (lambda: net_odds([0.5, 0.2], fee=0.08, commission=0.5), [1 + 6 / 13, 0.5 + 0.5 / 0.2128]),
    ],
)
def test_reference_values(found, expected):
    assert found() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("outcomes", [2, 3, 20])
def test_margins_solve_their_equations(outcomes):
    rng = RNG(outcomes)
    prices = rng.dirichlet(np.ones(outcomes), 300) ** rng.uniform(0.6, 1, (300, 1))
    power, shin = implied(1 / prices, "power"), implied(prices, "shin")
    assert power.sum(axis=1) == pytest.approx(1, abs=1e-12)
    assert shin.sum(axis=1) == pytest.approx(1, abs=1e-12)
    assert np.ptp(np.log(power) / np.log(prices), axis=1).max() < 1e-8
    z = (prices**2 / prices.sum(axis=1, keepdims=True) - shin**2) / (shin * (1 - shin))
    assert np.ptp(z, axis=1).max() < 1e-8


@pytest.mark.parametrize(
    "book", [[2, np.nan], [0, 2], [2.3, 2.3], [0.6, 1.5], [1, 9], [np.inf, 1.1]]
)
def test_unusable_books_give_nan(book):
    assert np.isnan(implied(book, "shin")).all()


@pytest.mark.parametrize("seed", range(12))
def test_kelly_matches_an_optimiser(seed):
    rng, k = RNG(seed), 2 + seed % 4
    p, odds = (
        rng.dirichlet(np.full(k, 3)),
        np.maximum(rng.uniform(0.85, 1.05) / rng.dirichlet(np.full(k, 3)), 1.01),
    )

    def loss(stakes):
        return -p @ np.log(np.maximum(1 - stakes.sum() + stakes * odds, 1e-12))

    budget = optimize.LinearConstraint(np.ones(k), ub=1)
    best = optimize.minimize(
        loss, np.full(k, 0.05), bounds=[(0, 1)] * k, constraints=budget, tol=1e-14
    )
    assert kelly(p, odds) == pytest.approx(best.x, abs=1e-4)
    assert loss(kelly(p, odds)) <= best.fun + 1e-10


def test_edges_and_their_confidence():
    rng = RNG(0)
    alpha = 10 ** rng.uniform(-2, 6, (3000, 2))
    theta = stats.beta.ppf(rng.uniform(0.001, 0.999, 3000), *alpha.T).clip(1e-4, 1 - 1e-4)
    odds = 1 / np.column_stack([theta, 1 - theta])
    edge, confidence = edges(alpha, odds)
    assert edge == pytest.approx(alpha / alpha.sum(axis=1, keepdims=True) * odds - 1)
    below = special.betainc(*alpha.T, theta)
    assert confidence[:, 0] == pytest.approx(np.where(edge[:, 0] > 0, 1 - below, below), abs=1e-8)
    assert edges([3, 5], [1.5, 9]).confidence[0] == pytest.approx(
        float(mpmath.betainc(3, 5, 0, 2 / 3, True))
    )


def test_ladders():
    assert ladder(0.01).tolist() == [cents / 100 for cents in range(1, 100)]
    assert ladder("tapered")[[0, 98, 99, 100, -1]].tolist() == [0.001, 0.099, 0.1, 0.11, 0.999]
    odds = (1 / ladder("betfair")[::-1]).round(2).tolist()
    assert [odds[0], odds[-1], *odds[99:101]] == [1.01, 1000, 2, 2.02]
    assert {3.05, 4.1, 6.2, 10.5, 21, 32, 55, 110} < set(odds)


@pytest.mark.parametrize("tick", [0.01, 0.001, 0.05, "tapered", "betfair"])
@pytest.mark.parametrize("outcomes", [2, 3, 12])
@pytest.mark.parametrize("spread_sds", [0, 1.5])
def test_quotes_never_cross_or_give_an_arbitrage(tick, outcomes, spread_sds):
    rng, shape = RNG(outcomes), (4000, outcomes)
    alpha = np.ceil(rng.dirichlet(np.ones(outcomes), 4000) * 20) * 10.0 ** rng.integers(
        0, 14, (4000, 1)
    )
    inventory = rng.normal(size=shape) * rng.choice([0, 100, 1e4, 1e9], (4000, 1))
    bid, ask = quotes(alpha, inventory, tick=tick, spread_sds=spread_sds, fee=0.02 * spread_sds)
    assert np.isfinite(bid + ask).mean() > 0.1
    assert not (bid >= ask).any()
    assert (np.nan_to_num(bid).sum(axis=1) <= 1).all()
    assert (np.nan_to_num(ask, nan=1).sum(axis=1) >= 1).all()
    for side in (bid, ask):
        assert np.isin(side[np.isfinite(side)], ladder(tick)).all()


def test_the_spread_and_the_skew():
    alpha, held, fine = np.array([500, 300, 200]), np.array([10, 0, -5]), {"tick": 1e-6}
    p = alpha / 1000
    bid, ask = quotes(alpha, spread_sds=2, min_spread=0.01, fee=0.07, **fine)
    width = 4 * np.sqrt(p * (1 - p) / 1001) + 0.01 + 0.14 * p * (1 - p)
    assert ask - bid == pytest.approx(width, abs=3e-6)
    middle = sum(quotes(alpha, held, risk_aversion=0.001, **fine)) / 2
    assert middle == pytest.approx(p - 0.001 * (np.diag(p) - np.outer(p, p)) @ held, abs=2e-5)


def test_sides_are_withheld():
    bid, ask = quotes([50, 30, 20], [5, -5, 4], max_position=10)
    assert (np.isnan(bid).tolist(), np.isnan(ask).tolist()) == ([1, 0, 0], [0, 1, 0])
    bid, _ = quotes([[2, 2], [20, 20], [20, 20]], stale=[False, False, True])
    assert np.isnan(bid[:, 0]).tolist() == [True, False, True]


def test_risk_matches_enumeration():
    alpha, payoff, m = np.array([3, 2, 1.5, 4]), np.array([1.3, -1, 0.2, -1]), 9
    splits = np.array([c for c in itertools.product(range(m + 1), repeat=4) if sum(c) == m])
    found = risk(alpha, payoff, m, level=0.9, loss_limit=50)
    laws = (stats.dirichlet_multinomial(alpha, m), stats.multinomial(m, alpha / alpha.sum()))
    for profit, law in zip((found.uncertain, found.known), laws, strict=True):
        chances, losses = law.pmf(splits), -(splits @ payoff)
        var = min(loss for loss in losses if chances[losses > loss + 1e-9].sum() <= 0.1)
        shortfall = min(t + chances @ np.maximum(losses - t, 0) / 0.1 for t in losses)
        sd = np.sqrt(chances @ losses**2 - (chances @ losses) ** 2)
        expected = [-chances @ losses, sd, var, shortfall, 50 / shortfall]
        assert list(vars(profit).values()) == pytest.approx(expected, rel=1e-9)
    assert found.exact


def test_risk_samples_what_it_cannot_enumerate():
    found = risk(np.full(8, 500), np.arange(8) - 3.5, 1000)
    assert not found.exact
    assert found.uncertain.value_at_risk == pytest.approx(1.645 * found.uncertain.sd, rel=0.01)


def test_the_alarm_is_the_bayes_factor():
    p, outcomes = np.array([0.5, 0.3, 0.2]), RNG(0).integers(0, 3, 400)
    counts, found = np.bincount(outcomes), alarm(outcomes, p, strength=30)
    expected = stats.dirichlet_multinomial.logpmf(counts, 30 * p, 400) - stats.multinomial.logpmf(
        counts, 400, p
    )
    assert found.log_bayes_factor[-1] == pytest.approx(expected)
    assert found.raised[-1]


def test_false_alarms_stay_within_the_level():
    p = [0.5, 0.3, 0.2]
    runs = RNG(0).choice(3, (2000, 3000), p=p)
    assert 0.005 < np.mean([alarm(run, p, level=0.05).raised.any() for run in runs]) < 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: implied([2, 2], "additive"), "additive"),
        (lambda: kelly([0.5, 0.6], [2, 2]), "sum to 1"),
        (lambda: kelly([0.5, 0.5], [2, 2, 2]), "one for each outcome"),
        (lambda: quotes([1, 0]), "alpha holds 0"),
        (lambda: quotes([9, 9], tick=2), "tick is 2"),
        (lambda: quotes([9, 9], fee=-1), "fee is -1"),
        (lambda: alarm([0, 2], [0.5, 0.5]), "0 to 1"),
        (lambda: alarm([0, 1], [[0.5, 0.5], [0.9, 0.1]]), "p has 2 rows"),
        (lambda: risk([1, 1], [1, np.nan], 5), "finite payoff"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(UrnstreamError, match=message):
        call()
