"""A state that has counted nothing keeps none of its settings."""

from pathlib import Path

from support import LABELS, Live
from urnstream import replay


def test_a_setting_may_give_way_to_one_that_excludes_it():
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": "state"}
    Path("log.csv").write_text("key,outcome\n")
    with Live("log.csv", half_life=5, **job) as live:
        live.wait_for(0)
    Path("log.csv").write_text("key,outcome\n" + "a,H\n" * 3)
    assert replay("log.csv", window=2, **job).state.predict("a").n == 2
