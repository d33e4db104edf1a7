"""A restart that leaves a setting out gives the rows of one that names it again."""

import shutil
from pathlib import Path

import pytest

from support import LABELS, Live, priced
from urnstream import UrnstreamError, replay
from urnstream.pipeline.settings import DECLARED

LOG = Path("log.dat")
COMMON = {"key": "key", "time": "time", "time_format": "day-first", "timezone": "Asia/Tokyo"}
COMMON |= {"encoding": "cp1252", "decimal": "comma", "input_format": "csv", "sort": True}
JOBS = [
    {"outcome": "outcome", "weight": "w", "outcomes": LABELS, "prior": "3,2,1", "horizon": 7}
    | {"level": 0.8, "half_life": "9d", "expire": "90d", "dispersion": "model", "emit": "before"}
    | {"layout": "long", "keep": "w", "quotes": True, "tick": 0.02, "spread_sds": 2, "stale": "3d"}
    | {"min_spread": 0.04, "min_events": 2, "inventory": "w,w,H_odds", "risk_aversion": 0.0001}
    | {"max_position": 2000, "alarm": "0.4,0.3,0.3", "alarm_level": 0.9, "margin": "power"}
    | {"odds": "H_odds,D_odds,A_odds", "market_prior": 9, "kelly": 0.5, "fee": 0.01}
    | {"commission": 0.02},
    {"outcome": "outcome", "markets": "markets.csv", "open": True, "window": 9, "top": 2}
    | {"quotes": True, "inventory_file": "held.csv", "intervals": False},
    {"counts": "H_odds,D_odds,A_odds"},
    {"outcome": "outcome", "adaptive": True},
    {"outcome": "outcome", "previous": 2, "context": "key,w"},
    {"columns": "key,time,outcome,w,H_odds,D_odds,A_odds", "where": "outcome <> 'void'"}
    | {"derive": "x=replace(H_odds, '9', '')", "outcome": "x", "moves": True},
    {"outcome": "outcome", "outcomes": LABELS, "pending": True, "event_id": "time", "quotes": True}
    | {"odds": "H_odds,D_odds,A_odds", "lay": "H_odds,D_odds,A_odds", "odds_format": "decimal"}
    | {"min_events": 0, "cross": True, "fill": "w,w,H_odds"},
]
SAME_EACH_TIME = {"output", "output_format", "rejects", "state", "checkpoint_every"}


def write_log(size):
    lines = ["key;time;outcome;w;H_odds;D_odds;A_odds"]
    for i, event in enumerate(priced(60).to_pylist()[:size]):
        odds = ";".join(f"{event[f'{o}_odds']:.3f}".replace(".", ",") for o in LABELS)
        lines.append(
            f"é{event['key']};{(i ^ 1) % 12 + 1}/{i // 12 + 1}/2020;{event['outcome']};1,250;{odds}"
        )
    LOG.write_text("\n".join(lines) + "\n", "cp1252")


def test_the_jobs_cover_every_setting():
    elsewhere = {"on_error", "accept_gaps", "catch_up", "explode"}
    assert elsewhere.union(COMMON, SAME_EACH_TIME, *JOBS) == set(DECLARED)


@pytest.mark.parametrize("job", JOBS, ids=lambda job: list(job)[-1])
def test_each_setting_left_out_in_turn(job):
    Path("markets.csv").write_text("key,outcome\nék0,H\nék0,D\nék0,A\n", "cp1252")
    Path("held.csv").write_text("key,outcome,position\nék0,H,500\n", "cp1252")
    write_log(36)
    settings = COMMON | job
    replay(LOG, state="first/state", output="first/rows.jsonl", **settings)
    write_log(60)
    found = {}
    for left_out in [None, *settings]:
        folder = shutil.copytree("first", f"without-{left_out}")
        given = {name: value for name, value in settings.items() if name != left_out}
        summary = replay(LOG, state=f"{folder}/state", output=f"{folder}/rows.jsonl", **given)
        assert (summary.accepted, summary.rejected) == (24, 0), left_out
        found[left_out] = Path(folder, "rows.jsonl").read_text()
    assert [name for name in settings if found[name] != found[None]] == []


def test_a_named_format_does_not_follow_the_state_to_other_kinds_of_file():
    Path("a.dat").write_text("o\nH\n")
    Path("b.jsonl").write_text('{"o": "H"}\n')
    replay("a.dat", outcome="o", input_format="csv", state="state")
    assert replay("b.jsonl", state="state").state.predict("all").seq == 2


def test_a_state_is_never_made_under_an_address():
    LOG.write_text("o\nH\n")
    with pytest.raises(UrnstreamError, match="hdfs://"):
        replay(LOG, outcome="o", state="hdfs://bucket/state")
    assert list(Path().iterdir()) == [LOG]


def test_a_state_that_has_counted_nothing_keeps_none_of_its_settings():
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": "state"}
    Path("log.csv").write_text("key,outcome\n")
    with Live("log.csv", half_life=5, **job) as live:
        live.wait_for(0)
    Path("log.csv").write_text("key,outcome\n" + "a,H\n" * 3)
    assert replay("log.csv", window=2, **job).state.predict("a").n == 2
