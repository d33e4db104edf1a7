"""Prices, positions and contracts over HTTP."""

import time

import pytest

from servers import append, live, saved
from support import LABELS, cli, csv_text, json_lines, stream, wait_until
from urnstream import DirichletState

FEED = "key,outcome,H,D,A,buy\nk,H,,,,\nk,,2,4,4,\nk,,2.5,,,10\n"
TRADING = {"pending": True, "odds": "H,D,A", "quotes": True, "min_events": 1, "state": "state"}
TRADING |= {"fill": "buy", "alarm": "change", "market_prior": 96}


def get(client, path, **asked):
    return client.get(path, params={"key": "k", **asked}).raise_for_status().json()


def test_a_pending_price_a_position_and_its_profit():
    with live(FEED.replace(",10", ',"{""H"": 10}"'), 3, **TRADING) as client:
        answer = get(client, "/forecast")
        assert [answer[name] for name in ("market_H", "blend_H", "position_H")] == [
            0.5,
            49 / 97,
            10,
        ]
        assert (answer["bid_H"] < 0.5 < answer["ask_H"], answer["alarm"]) == (True, False)
        append("k,H,,,,\n")
        wait_until(lambda: client.get("/status").json()["profit"] == 6)
        assert "urnstream_profit 6.0\n" in client.get("/metrics").text
        answer, asked = get(client, "/forecast"), get(client, "/forecast", odds="1.5,4.2,7")
        assert (answer["unquoted"], answer["profit"], answer["position_H"]) == ("no price", 6, 0)
        assert client.get("/forecast?key=k&odds=2,2").status_code == 422
    [predicted] = json_lines(cli("predict", "state", "k", "--odds", "1.5,4.2,7").stdout)
    assert predicted == {name: asked[name] for name in predicted}
    assert predicted["bid_H"] > 0.5


def test_a_dead_feed_has_no_quotes_even_once_its_run_has_gone():
    settings = {"quotes": True, "min_events": 1, "stale": "1s", "state": "state"}
    with live("key,outcome\nk,H\n", 1, **settings):
        pass
    time.sleep(1)  # for the key to go stale
    with saved("state") as client:
        answer = get(client, "/forecast")
    assert (answer["bid_H"], answer["unquoted"]) == (None, "stale")


def test_contracts_on_counts():
    events, state = stream(600, keys=1), DirichletState(LABELS)
    state.update_many(events)
    draws = state.predictive("k0", 10)
    with live(csv_text(events), 600) as client:
        rows = get(client, "/predictive", key="k0", m=10, more_than=7)["rows"]
        assert [row["probability"] for row in rows] == [draws.sf(label, 7) for label in LABELS]
        points = get(client, "/predictive", key="k0", m=10, values="H=3,D=1", more_than=14.5)
        assert points["probability"] == pytest.approx(draws.total([3, 1, 0]).sf(14.5))
        whole = get(client, "/predictive", key="k0", m=300, values="6,1,0")
        assert (whole["totals"][-1], sum(whole["probabilities"])) == (1800, pytest.approx(1))
        assert client.get("/predictive?key=k0&m=100000&values=3,1,0").status_code == 422
