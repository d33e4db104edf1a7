import numpy as np
import pytest

from urnstream import DirichletState
from urnstream.server import history
from urnstream.server.answers import Answerer
from urnstream.server.engine import Engine


class Sampled:
    """A history that is sampled by hand."""

    def __init__(self, state):
        self.answerer, self.history = Answerer(state, {}), history.History(Engine())

    def sample(self, outage=False):
        self.history._sample(self.answerer, deadline=0 if outage else np.inf)

    def points(self, key):
        return self.history.of(key, 0)["points"]


def test_a_point_stands_until_the_next_but_not_through_an_outage():
    past = Sampled(state := DirichletState(["no", "yes"]))
    state.update("a", "yes")
    past.sample()
    past.sample()
    assert past.history.of("a", 0)["last_event"] is None
    state.update("a", "yes")
    past.sample()
    past.sample(outage=True)
    first, second, third = past.points("a")
    assert [point["p"][1] for point in (first, second)] == pytest.approx([2 / 3, 3 / 4])
    assert first["from"] < first["until"] == second["from"] == second["until"] < third["from"]
    assert first["from"] < past.history.of("a", 0)["last_event"] <= second["from"]
    assert len(past.history.of("a", third["from"])["points"]) == 1


def test_it_is_bounded_and_keeps_the_watched_and_the_active(monkeypatch):
    for name, most in {"MAX_POINTS": 4, "MAX_ACTIVE": 2, "MAX_WATCHED": 1}.items():
        monkeypatch.setattr(history, name, most)
    past = Sampled(state := DirichletState(["no", "yes"]))
    for key in "abcde":
        state.update(key, "no")
    past.points("a")
    past.points("b")
    for _ in range(10):
        state.update("d", "yes")
        state.update("e", "no")
        past.sample()
    assert [len(past.points(key)) for key in "abcde"] == [0, 1, 0, 4, 4]


def test_keys_that_expire_do_not_pass_on_their_events():
    past = Sampled(state := DirichletState(["no", "yes"], expire="10s"))
    for time, key in enumerate("aaab"):
        state.update(key, "yes", time=time)
    past.sample()
    for time in (8, 12.5, 12.6):
        state.update("c", "no", time=time)
    past.sample()
    assert past.points("a") == []
    assert [bool(past.history.of(key, 0)["last_event"]) for key in "bc"] == [False, True]
