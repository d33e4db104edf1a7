"""Context values in memory, in checkpoints, and through each way of asking."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from servers import saved
from support import LABELS, START, assert_same_rows, cli, csv_text, in_pieces, stream
from urnstream import DirichletState, UrnstreamError, evaluate, replay
from urnstream.checkpoints import store
from urnstream.checkpoints.saving import header_of
from urnstream.state import pool

SETTINGS = {"context": ["away", "id"], "previous": 2}


def matches(size, **options):
    events, rng = stream(size, **options), np.random.default_rng(1)
    hint = np.where(rng.random(size) < 0.6, events["outcome"], rng.choice(LABELS, size))
    return events.append_column("away", pa.array(hint)).append_column("id", [np.arange(size)])


@pytest.fixture
def small_table(monkeypatch):
    monkeypatch.setattr(pool, "MOST_NUMBERS", 1 << 15)


@pytest.mark.parametrize("time", [None, "time"])
@pytest.mark.parametrize("emit", ["after", "before"])
def test_it_resumes_exactly_while_values_are_given_up(small_table, time, emit):
    events, options = matches(2000), {"time": time, "emit": emit, "weight": "weight"}
    whole = DirichletState(LABELS, **SETTINGS).update_many(events, **options)
    assert_same_rows(in_pieces(DirichletState(LABELS, **SETTINGS), events, **options), whole)


def test_unique_ids_fill_only_their_own_share(small_table):
    state, sizes = DirichletState(LABELS, **SETTINGS), []
    events = matches(20_000)
    for half in (events[:10_000], events[10_000:]):
        state.update_many(half)
        state.save("state.parquet")
        sizes.append(len(pq.read_table("state.parquet")["context"].combine_chunks().flatten()))
    assert sizes[0] == sizes[1] < pool.MOST_NUMBERS
    assert state.predict("k0", context={"away": "D"}).p[1] > 2 * state.predict("k0").p[1]


def test_checkpoints_of_some_keys_hold_the_values_that_they_need(small_table, partial_checkpoints):
    events, state = matches(2000, keys=200), DirichletState(LABELS, **SETTINGS)
    state.update_many(events[:1000], time="time")
    with closing(store.Store(Path("state"))) as folder:
        write = folder.begin(state, whole=False)
        for start in range(1000, 1400, 20):
            rows = state.update_many(events[start : start + 20], time="time", emit="before")
            write(header_of(state.table))  # late, as the committing thread may be
            opened = DirichletState.load("state")
            again = opened.update_many(events[start : start + 20], time="time", emit="before")
            assert_same_rows(again, rows)
            write = folder.begin(state, whole=False)
    files = sorted(Path("state").glob("checkpoint-*"))
    assert 1 < len(files) < 15
    assert len(pq.read_metadata(files[-1]).metadata[b"urnstream"]) < 15_000


def test_outcomes_can_move_and_the_context_cannot_change():
    state, context = DirichletState(LABELS, **SETTINGS), {"away": "D"}
    state.update_many(matches(500))
    state.save("state.parquet")
    moved = DirichletState.load("state.parquet", outcomes=LABELS[::-1])
    expected = state.update("k0", "A", context=context).p
    assert moved.update("k0", "A", context=context).p[::-1] == pytest.approx(expected, rel=1e-9)
    more = DirichletState.load("state.parquet", outcomes=[*LABELS, "X"])
    assert more.predict("k0", context=context).p.argmax() == 1
    for change in ({"context": ["away"]}, {"previous": 1}):
        with pytest.raises(UrnstreamError, match=f"kept with {next(iter(change))}"):
            DirichletState.load("state.parquet", **change)


@pytest.mark.parametrize("how", ["expire", "drop"])
def test_a_key_that_has_gone_leaves_nothing_of_its_own(how):
    state, context = DirichletState(LABELS, expire="30d", **SETTINGS), {"away": "D"}
    state.update_many(matches(500), time="time")
    if how == "drop":
        state.drop("k0")
    for day in range(60 * (how == "expire")):
        state.update("k1", "H", time=START + 86400 * day)
    old, new = (state.predict(key, context=context).p.tolist() for key in ("k0", "new"))
    assert old == new
    assert old[1] > state.predict("new").p[1]


def test_a_restart_reads_the_columns_that_the_state_knows():
    events, job = matches(600), {"key": "key", "outcome": "outcome", "outcomes": LABELS}
    for name, part in {"first": events[:300], "second": events[300:]}.items():
        Path(f"{name}.csv").write_text(csv_text(part))
    replay("first.csv", state="state", context="away,id", previous=2, **job)
    replay("second.csv", state="state", output="rows.parquet")
    whole = DirichletState(LABELS, **SETTINGS).update_many(events)
    assert_same_rows(pq.read_table("rows.parquet"), whole[300:])


def test_sorting_and_rejects_keep_each_event_with_its_context():
    events = matches(400, shuffled=True)
    Path("log.csv").write_text(
        csv_text(events[:9]) + "k0,?,1,1,H,0\n" + csv_text(events[9:], False)
    )
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "time": "time", "sort": True}
    replay("log.csv", output="rows.parquet", **job, **SETTINGS)
    expected = DirichletState(LABELS, **SETTINGS).update_many(events.sort_by("time"), time="time")
    assert_same_rows(pq.read_table("rows.parquet"), expected)


def test_the_summary_says_what_helped_and_predict_takes_a_context():
    Path("log.csv").write_text(csv_text(matches(2000)))
    job = ["log.csv", "--key", "key", "--outcome", "outcome", "--context", "away,id"]
    summary = cli("replay", *job, "--state", "state").stderr
    state = DirichletState.load("state")
    gains = state.learned()["gains"]
    assert f"away {gains['columns']['away']:.4f}" in summary
    row = json.loads(cli("predict", "state", "k0", "--context", "away=D").stdout)
    assert row["p_D"] == state.predict("k0", context={"away": "D"}).p[state.outcomes.index("D")]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DirichletState(LABELS, previous=9), "0 to 8"),
        (lambda: DirichletState(LABELS, previous=1, half_life=5), "half_life and previous"),
        (lambda: DirichletState(LABELS, context="away", open=True), "name those in outcomes"),
        (lambda: DirichletState(LABELS, context="away").predict("k", context={"awy": 1}), "'awy'"),
        (lambda: DirichletState(LABELS).update("k", "H", context={"away": 1}), "no context"),
        (lambda: DirichletState(LABELS, context="outcome").update_many(stream(5)), "--previous"),
        (lambda: DirichletState(LABELS, context="away").update_many(stream(5)), "away"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(UrnstreamError, match=message):
        call()


def test_a_pending_price_gets_the_forecast_for_its_own_context():
    state = DirichletState(LABELS, **SETTINGS)
    state.update_many(matches(500))
    expected = [state.predict("k0", context={"away": away}).p[1] for away in LABELS]
    prices = {"key": ["k0"] * 3, "outcome": pa.nulls(3, pa.string()), "away": LABELS}
    rows = state.update_many(prices | {"id": [None] * 3}, pending=True)
    assert rows["p_D"].to_pylist() == expected
    assert state.predict("k0", context={"away": "D"}).p[1] == expected[1] > expected[0]


def test_dropping_a_key_from_a_folder_keeps_what_the_columns_have_shown():
    Path("log.csv").write_text(csv_text(matches(500)))
    summary = replay("log.csv", key="key", outcome="outcome", state="state", **SETTINGS)
    cli("state", "drop", "state", "k1")
    states = summary.state, DirichletState.load("state")
    assert_same_rows(*(state.predict_many(["k0"], context={"away": "D"}) for state in states))


def test_evaluate_says_what_each_column_gained():
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS}
    ours, plain = (evaluate(matches(2000), **job, **s) for s in (SETTINGS, {"adaptive": True}))
    gain = np.subtract(*(result.scores["log_loss"]["model"]["value"] for result in (plain, ours)))
    gains = ours.to_dict()["gains"]
    assert gains["all"] == pytest.approx(gain)
    assert gains["columns"] == pytest.approx({"away": gain, "id": 0}, rel=0.1, abs=0.002)


def test_the_server_takes_the_coming_context():
    state = DirichletState(LABELS, **SETTINGS)
    state.update_many(matches(500))
    state.save("state.parquet")
    with saved("state.parquet") as client:
        for query, context in (("&context=away=D&context=id=7", {"away": "D", "id": 7}), ("", {})):
            answer = client.get(f"/forecast?key=k0{query}").json()
            assert answer["p_D"] == state.predict("k0", context=context).p[1]
        refusal = client.get("/forecast?key=k0&context=awy=D")
    assert refusal.is_client_error
    assert "awy" in refusal.text
