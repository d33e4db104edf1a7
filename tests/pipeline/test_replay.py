"""The loop, from files to files."""

import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import LABELS, assert_same_rows, csv_text, read_json_lines, stream
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.pipeline.batch_cache import BatchCache
from urnstream_connectors.files import streams
from urnstream_connectors.formats.csv_parser import CsvParser

JOB = {"key": "key", "outcome": "outcome", "outcomes": LABELS}
OUTPUTS = ["out.csv", "out.jsonl", "out.parquet", "out.csv.gz", "out.jsonl.zst"]
LOG = Path("log.csv")


def read(name):
    if ".parquet" in name:
        return pq.read_table(name)
    text = pa.input_stream(name).read()
    frame = pl.read_csv(text) if ".csv" in name else pl.read_ndjson(text)
    if "time" in frame.columns:
        frame = frame.with_columns(pl.col("time").str.to_datetime(time_zone="UTC"))
    return frame.to_arrow()


@pytest.fixture
def small_batches(batch_rows, monkeypatch):
    batch_rows(37)
    monkeypatch.setattr("urnstream_connectors.files.parquet_sink._ROW_GROUP_BYTES", 30_000)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("emit", ["after", "before"])
def test_runs_on_a_growing_log_equal_one_update_many(output, emit, small_batches):
    events = stream(1500, keys=2)
    columns = {"time": "time", "weight": "weight", "emit": emit}
    job = {**JOB, **columns, "half_life": "1d", "checkpoint_every": "1ms"}
    for before, size in [(0, 1), (1, 2), (2, 2), (2, 700), (700, 701), (701, 1500), (1500, 1500)]:
        LOG.write_text(csv_text(events[:size]))
        assert replay(LOG, output=output, state="state", **job).accepted == size - before
    state = DirichletState(LABELS, half_life="1d")
    assert_same_rows(read(output), state.update_many(events, **columns))
    assert DirichletState.load("state").predict_many().equals(state.predict_many())


@pytest.mark.parametrize("output", OUTPUTS)
def test_without_a_state_the_output_is_one_new_file(output, small_batches):
    LOG.write_text(csv_text(stream(500)))
    for _ in range(2):
        replay(LOG, output=output, **JOB)
    assert sorted(os.listdir()) == ["log.csv", output]
    assert_same_rows(read(output), DirichletState(LABELS).update_many(stream(500)))


def test_bad_records_are_set_aside_once_with_place_text_and_reason():
    lines = ["key,outcome,w", "a,H,1", "a,X,1", ",H,1", "a,D,-2", 'a, d ,"0,5"', 'a,A,"1,234"']
    LOG.write_text("\n".join(lines) + "\n")
    summary = replay(LOG, weight="w", state="state", **JOB)
    replay(LOG, state="state")
    assert (summary.accepted, summary.rejected) == (2, 4)
    assert summary.state.posterior("a").counts.tolist() == [1, 0.5, 0]
    rejects = read_json_lines(summary.rejects)
    assert [(r["position"], r["text"]) for r in rejects] == [
        (f"log.csv:{line}", lines[line - 1]) for line in (3, 4, 5, 7)
    ]
    for reject, cause in zip(rejects, ["'X'", "'key' is missing", "'-2'", "'1,234'"], strict=True):
        assert cause in reject["reason"]


def test_fail_stops_at_the_record_and_goes_on_once_it_is_mended():
    job = {**JOB, "state": "state", "output": "out.csv", "on_error": "fail"}
    LOG.write_text("key,outcome\na,H\na,D\na,?\na,A\n")
    with pytest.raises(UrnstreamError, match=r"log\.csv:4: .*'\?'"):
        replay(LOG, **job)
    assert read("out.csv")["outcome"].to_pylist() == ["H", "D"]
    LOG.write_text(LOG.read_text().replace("?", "H"))
    assert replay(LOG, **job).accepted == 2
    assert read("out.csv")["outcome"].to_pylist() == ["H", "D", "H", "A"]


def test_labels_come_sorted_from_the_good_records():
    LOG.write_text("outcome,w\nz,1\n b,1\nbad,x\n,1\n10,1\n")
    assert replay(LOG, outcome="outcome", weight="w").state.outcomes == ("10", "b", "z")


@pytest.mark.parametrize(
    ("labels", "message"), [(["Win", "win"], "'Win', 'win' differ"), (range(2000), "over 1,000")]
)
def test_doubtful_labels_are_refused(labels, message):
    LOG.write_text("\n".join(["outcome", *map(str, labels)]))
    with pytest.raises(UrnstreamError, match=message):
        replay(LOG, outcome="outcome")


def test_each_file_settles_its_own_dates(small_batches):
    Path("a.csv").write_text("o,t\n" + "H,01/02/2020\n" * 99 + "H,13/02/2020\n")
    Path("b.csv").write_text("o,t\nH,03/01/2020\nH,03/13/2020\n")
    Path("c.csv").write_text("o,t\nH,20200314\n")
    replay("?.csv", outcome="o", time="t", outcomes=LABELS, output="out.parquet")
    days = [str(time.date()) for time in read("out.parquet")["time"].to_pylist()]
    assert days == ["2020-02-01"] * 99 + ["2020-02-13", "2020-03-01", "2020-03-13", "2020-03-14"]


@pytest.mark.parametrize("outcomes", [None, LABELS])
def test_a_run_that_accepts_nothing_fails_and_can_be_put_right(outcomes):
    Path("log.jsonl").write_text('{"team": "a", "result": "H"}\n')
    job = {"state": "state", "outcomes": outcomes, "output": "out.csv"}
    with pytest.raises(UrnstreamError, match=r"No record was accepted.*'team', 'result'"):
        replay("log.jsonl", key="club", outcome="result", **job)
    assert replay("log.jsonl", key="team", outcome="result", **job).accepted == 1


def test_a_mistake_leaves_an_old_output_alone():
    LOG.write_text("key,outcome\na,H\n")
    replay(LOG, **JOB, output="out.csv")
    before = Path("out.csv").read_text()
    with pytest.raises(UrnstreamError, match="'key', 'outcome'"):
        replay(LOG, **{**JOB, "key": "team"}, output="out.csv")
    with pytest.raises(UrnstreamError, match="No record was accepted"):
        replay(LOG, **{**JOB, "outcomes": "Y,Z"}, output="out.csv", state="state")
    assert Path("out.csv").read_text() == before


@pytest.mark.parametrize("role", ["output", "rejects"])
@pytest.mark.parametrize("name", ["log.csv", "./log.csv", "link.csv"])
def test_an_output_never_overwrites_an_input(role, name):
    LOG.write_text("key,outcome\na,H\na,?\n")
    os.link(LOG, "link.csv")
    with pytest.raises(UrnstreamError, match="this run writes"):
        replay(LOG, **JOB, **{role: name})
    assert LOG.read_text() == "key,outcome\na,H\na,?\n"


@pytest.fixture
def counted():
    LOG.write_text(csv_text(stream(10)))
    replay(LOG, **JOB, horizon=7, state="state", output="out.csv")
    LOG.write_text(csv_text(stream(10)) + csv_text(stream(10)[:1], header=False))


def test_settings_carry_over_unless_given(counted):
    state = replay(LOG, state="state", level=0.5, prior=2, outcomes="A,X,H,D", output="b.csv").state
    assert (state.model.horizon, state.model.level) == (7, 0.5)
    [row] = read("b.csv").to_pylist()
    assert state.posterior(row["key"]).alpha.sum() == 4 * 2 + row["seq"] > 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"half_life": 5}, "half_life"),
        ({"key": "time"}, "--key"),
        ({"weight": "weight"}, "--weight"),
        ({"outcomes": "H,D"}, "outcomes 'A'"),
        ({"layout": "long", "output": "out.csv"}, "other columns"),
        ({"emit": "before", "output": "out.csv"}, "other columns"),
        ({"output": "other.csv"}, "has no output of that name"),
    ],
)
def test_a_restart_refuses_what_would_spoil_counts_or_output(counted, change, message):
    Path("other.csv").write_text("precious")
    with pytest.raises(UrnstreamError, match=message):
        replay(LOG, state="state", **change)
    assert replay(LOG, state="state", output="out.csv").accepted == 1
    assert len(read("out.csv")) == 11


def test_an_edited_output_is_not_continued(counted):
    Path("out.csv").write_text(Path("out.csv").read_text()[:-20])
    with pytest.raises(UrnstreamError, match="no longer as the last checkpoint left it"):
        replay(LOG, state="state", output="out.csv")


def test_csv_output_holds_no_formula():
    keys = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-1", "+0.5", "a=b"]
    LOG.write_text("\n".join(["key,o", *(k + ",H" for k in keys)]))
    replay(LOG, key="key", outcome="o", output="out.csv")
    assert read("out.csv")["key"].to_pylist() == ["'" + key for key in keys[:4]] + keys[4:]


def test_a_restart_reads_and_emits_as_the_first_run_did():
    LOG.write_text("o,t\nH,2020-01-01 12:00\n")
    job = {"timezone": "Asia/Tokyo", "emit": "before", "outcomes": LABELS}
    replay(LOG, outcome="o", time="t", state="state", output="out.jsonl", **job)
    for line, accepted in (("oops,2020-01-02 12:00\n", 0), ("D,2020-01-03 12:00\n", 1)):
        LOG.write_text(LOG.read_text() + line)
        summary = replay(LOG, state="state", output="out.jsonl")
        assert (summary.accepted, summary.rejected) == (accepted, 1 - accepted)
    rows = read_json_lines("out.jsonl")
    assert [(row["time"][-9:], row["n"]) for row in rows] == [("03:00:00Z", 0), ("03:00:00Z", 1)]


def test_an_output_that_missed_events_is_not_continued(counted):
    replay(LOG, state="state")
    with pytest.raises(UrnstreamError, match="has no output of that name"):
        replay(LOG, state="state", output="out.csv")


def test_a_prior_may_name_an_outcome_that_has_not_occurred():
    LOG.write_text("o\nH\n")
    state = replay(LOG, outcome="o", prior="D=3").state
    assert (state.outcomes, state.posterior("all").alpha.tolist()) == (("D", "H"), [3, 2])


@pytest.mark.parametrize("shuffled", [False, True])
def test_sort_orders_events_by_time_and_keeps_ties_in_order(shuffled, small_batches, monkeypatch):
    monkeypatch.setattr("urnstream.pipeline.ordering._PIECE_ROWS", 4)
    events = stream(3000, shuffled=shuffled)
    LOG.write_text(csv_text(events) + "k0,H,never,1\n")
    columns = {"time": "time", "weight": "weight"}
    summary = replay(LOG, sort=True, keep="key", output="out.parquet", **JOB, **columns)
    expected = DirichletState(LABELS).update_many(events.sort_by("time"), keep=["key"], **columns)
    assert_same_rows(read("out.parquet"), expected)
    assert (summary.rejected, summary.state.late_events) == (1, 0)
    assert replay(LOG, sort=True, state="state", **JOB, **columns).accepted == 3000
    assert replay(LOG, sort=True, state="state").accepted == 0


@pytest.mark.parametrize("kept_batches", [0, 2, 9])
@pytest.mark.parametrize("bad_line", ["", ",H,1,1\n", 'k1,"H"x,1,1\n'])
@pytest.mark.parametrize("on_error", ["skip", "fail"])
def test_what_the_search_for_labels_kept_changes_nothing(
    kept_batches, bad_line, on_error, monkeypatch
):
    monkeypatch.setattr("urnstream.pipeline.batch_cache.MEMORY_BYTES", kept_batches << 18)
    Path("logs").mkdir()
    for part in range(4):
        Path(f"logs/{part}.csv").write_text(csv_text(stream(50, seed=part)) + bad_line * (part % 2))

    def outcome_of(state, **labels):
        job = {"key": "key", "outcome": "outcome", "state": state, "output": f"{state}.csv"}
        with suppress(UrnstreamError):
            replay("logs", **job, **labels, on_error=on_error)
        first = len(read(f"{state}.csv"))
        summary = replay("logs", **job, on_error="skip")
        rejects = [path.read_text() for path in Path(state).glob("rejects*")]
        return first, summary.accepted, rejects, Path(f"{state}.csv").read_text()

    assert outcome_of("found") == outcome_of("named", outcomes=sorted(LABELS))
    assert len(read("found.csv")) == 200


def test_a_small_clean_log_is_parsed_once(monkeypatch):
    parsed, parse = [], CsvParser.parse
    monkeypatch.setattr(CsvParser, "parse", lambda *given: parsed.append(1) or parse(*given))
    LOG.write_text(csv_text(stream(50)))
    assert replay(LOG, key="key", outcome="outcome").accepted == 50
    assert len(parsed) == 1


def test_a_source_is_not_closed_before_it_is_opened():
    calls = []
    source = SimpleNamespace(
        open=lambda _: calls.append("open"), close=lambda: calls.append("close")
    )
    reader = BatchCache(source)
    for _ in range(2):
        reader.open(None)
    assert calls == ["open", "close", "open"]


@pytest.mark.parametrize("output", [None, "rows.parquet"])
def test_a_watcher_gets_each_large_batch_of_rows_with_or_without_an_output(tmp_path, output):
    rng, seen = np.random.default_rng(0), []
    events = pa.table({name: rng.integers(0, 3, 300_000) for name in ("key", "outcome")})
    pq.write_table(events, log := tmp_path / "log.parquet")
    job = {"key": "key", "outcome": "outcome", "output": output and tmp_path / output}
    summary = replay(log, watch=lambda summary: seen.append(summary.rows), **job)
    assert len(seen) > 2
    assert pa.concat_tables(seen).equals(DirichletState([0, 1, 2]).update_many(events))
    assert summary.rows.equals(seen[-1])


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
@pytest.mark.parametrize("left", [0, 0.9, "other"])
def test_a_log_that_is_cut_short_or_overwritten_under_a_replay_stops_it(monkeypatch, name, left):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    events = pl.DataFrame({"key": range(9000), "outcome": LABELS[0]})
    (events.write_csv if name == "log.csv" else events.write_ndjson)(name)
    data = Path(name).read_bytes()
    later = data.replace(b"9", b"8") if left == "other" else data[: int(left * len(data))]
    with pytest.raises(UrnstreamError, match="cut short or overwritten while it was read"):
        replay(name, output="out.parquet", watch=lambda _: Path(name).write_bytes(later), **JOB)
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize(
    ("pairs", "last", "outcomes"),
    [
        (200, "a,on_t", ("late", "on_time")),
        (200, "a,on_time", ("late", "on_time")),
        (200, "a,early", ("early", "late", "on_time")),
        (200, "a,on_t\n", ("late", "on_t", "on_time")),
        (2, "a,on_t", ("late", "on_t", "on_time")),
    ],
)
@pytest.mark.parametrize("where", [None, "key <> 'z'"])
def test_a_label_that_was_cut_short_at_the_end_of_a_long_log_is_no_outcome(
    pairs, last, outcomes, where
):
    LOG.write_text("key,outcome\n" + "a,late\nb,on_time\n" * pairs + last)
    summary = replay(LOG, key="key", outcome="outcome", where=where)
    assert summary.state.outcomes == outcomes
    assert summary.rejected == (last[2:].strip() not in outcomes)
    assert summary.accepted + summary.rejected == 2 * pairs + 1


def test_stray_quotes_on_two_lines_of_a_wide_log_join_no_records():
    more = ",0" * 8
    lines = [
        "key,note,outcome" + ",x" * 8,
        f'a,"5 inch,y{more}',
        f'b,6 inch",n{more}',
        f"c,,y{more}",
    ]
    LOG.write_text("\n".join(lines))
    summary = replay(LOG, key="key", outcome="outcome")
    assert (summary.state.keys(), summary.rejected) == (["b", "c"], 1)
