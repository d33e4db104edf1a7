"""Real Spark on loopback gives the rows and the counts of one process."""

import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from support import (
    LABELS,
    ROOT,
    append,
    assert_same_rows,
    assert_same_state,
    csv_text,
    priced,
    stream,
)
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.pipeline.config import gather

pytest.importorskip("pyspark")

from pyspark.errors import PythonException, StreamingQueryException
from pyspark.sql import SparkSession
from pyspark.sql.functions import lit

from urnstream.spark import forecasts
from urnstream.spark.command import replay_on_spark

REJECT_COLUMNS = ["reject_text", "reject_reason"]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "300",  # so that every key spans batches
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("spark"))
        patch.setitem(os.environ, "SPARK_LOCAL_IP", "127.0.0.1")
        patch.setitem(os.environ, "PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local[2]").config(map=options).getOrCreate()
    yield session
    session.stop()


def numbered(events):
    return events.append_column("id", pa.array(np.arange(len(events))))


def shuffled(spark, events):
    return spark.createDataFrame(events.take(np.random.default_rng(0).permutation(len(events))))


def accepted(rows):
    rows = rows.filter(rows["reject_reason"].is_null())
    return rows.drop_columns(REJECT_COLUMNS).sort_by("id")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (
            {"half_life": "2h", "horizon": 10},
            {"time": "time", "emit": "before", "weight": "weight"},
        ),
        ({"window": 40, "open": True}, {"layout": "long"}),
        ({"expire": "1h"}, {"time": "time", "quotes": True, "alarm": "0.5,0.3,0.2"}),
    ],
)
def test_a_backfill_goes_on_from_the_state_and_hands_it_over(spark, model, options):
    events, state = numbered(stream(4000, keys=7)), DirichletState(LABELS, **model)
    state.update_many(events[:1000], **options)
    state.update("idle", "H", time=events["time"][999].as_py())
    frame = shuffled(spark, events[1000:3000])
    rows = forecasts(frame, state, order_by="id", save_to="state", groups=3, **options).toArrow()

    assert_same_rows(accepted(rows), state.update_many(events[1000:3000], keep="id", **options))
    saved = DirichletState.load("state")
    assert_same_state(saved, state)
    assert_same_rows(*(s.update_many(events[3000:], **options) for s in (saved, state)))
    with pytest.raises(UrnstreamError, match="already holds a state"):
        forecasts(frame, state, order_by="id", save_to="state", **options)


def test_rows_that_the_tasks_write_are_those_that_spark_would_get(spark, tmp_path):
    frame = shuffled(spark, numbered(stream(2000, keys=7)))
    frame = frame.selectExpr("*", "timestamp_seconds(id) at", "array(id) tags", "id / 7.5BD price")
    state, folder = DirichletState(LABELS[:2]), tmp_path / "the rows [1]"
    job = {"order_by": "id", "time": "time", "keep": ["at", "tags", "price"], "groups": 3}
    expected = forecasts(frame, state, **job).toArrow().sort_by("id")
    assert 0 < expected["reject_reason"].null_count < len(expected)
    assert forecasts(frame, state, output=folder, **job).toArrow().sort_by("id") == expected
    assert sorted(os.listdir(folder)) == [f"part-0000{n}.parquet" for n in range(3)]
    with pytest.raises(UrnstreamError, match="already exists"):
        forecasts(frame, state, output=folder, **job)

    forecasts(frame.limit(0), state, output="none", **job)
    assert pq.read_table("none").column_names == expected.column_names
    failing = frame.withColumn("time", lit("03/04/2020"))
    with pytest.raises(PythonException, match=r"time.format"):
        forecasts(failing, state, output="failed", **job)
    assert sorted(os.listdir()) == ["none", folder.name]


def test_catching_up_is_refused():
    with pytest.raises(UrnstreamError, match="without --spark"):
        replay_on_spark(gather({"inputs": "log.csv", "state": "s", "catch_up": True}), "local")


def test_keys_of_other_types_meet_their_starting_counts(spark):
    events = numbered(stream(600))
    events = events.append_column("size", pa.array(np.arange(600) % 4 * 5e6))
    state, key = DirichletState(LABELS), ["key", "size"]
    state.update_many(events[:300], key)
    nested = shuffled(spark, events[300:]).selectExpr("struct(key) m", "size", "outcome", "id")
    rows = forecasts(nested, state, ["m.key", "size"], order_by="id").toArrow()
    assert_same_rows(accepted(rows), state.update_many(events[300:], key, keep="id"))


def test_bad_records_come_back_with_their_reasons(spark):
    records = [(b"a", "H", 1.0, 0), (None, "H", 1.0, 1), (b"a", "X", 1.0, 2), (b"a", "D", -1.0, 3)]
    records += [(b"\xff", "H", 1.0, 4), (b"a", "H", 1.0, None), (b"a", "A", 2.0, 5)]
    frame = spark.createDataFrame(records, "key binary, outcome string, weight double, id long")
    frame = frame.withColumn("key", frame["key"].cast("string"))
    found = forecasts(frame, DirichletState(LABELS), order_by="id", weight="weight").collect()
    rows = {row.id: row for row in found}
    assert len(found) == len(records)
    assert [(rows[i].seq, rows[i].n, rows[i].reject_reason) for i in (0, 5)] == [
        (1, 1.0, None),
        (2, 3.0, None),
    ]
    reasons = {1: "'key' is missing", 2: "not one of", 3: "weight is", 4: "UTF-8", None: "order"}
    for number, reason in reasons.items():
        assert reason in rows[number].reject_reason
        assert rows[number].p_H is None
    assert json.loads(rows[2].reject_text) == {"key": "a", "outcome": "X", "weight": 1.0, "id": 2}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ({"adaptive": True}, {}, "urnstream fit"),
        ({}, {"stale": "1h"}, "stale runs on the clock"),
        ({}, {"market_prior": "learn"}, "pools across keys"),
        ({}, {"half_life": 3}, "belong to the state"),
        ({}, {"key": "team"}, "no column 'team'"),
        ({}, {"key": "tags"}, "not text or numbers"),
        ({}, {"order_by": []}, "no order of its own"),
        ({}, {"groups": 0}, "groups is 0"),
    ],
)
def test_mistakes_are_refused_before_any_job(spark, model, options, message):
    frame = spark.range(1).selectExpr("id", "'a' key", "'H' outcome", "array(1) tags")
    with pytest.raises(UrnstreamError, match=message):
        forecasts(frame, DirichletState(LABELS, **model), **{"order_by": "id"} | options)


def test_a_stream_resumes_from_sparks_checkpoint(spark, tmp_path):
    events, state = numbered(stream(1500, keys=9)), DirichletState(LABELS, half_life="2h")
    state.update_many(events[:500], time="time")
    (folder := tmp_path / "in").mkdir()

    def run(part, groups=4):
        pq.write_table(part[::-1], folder / f"{part['id'][0]}.parquet")
        source = spark.readStream.schema("key string, outcome string, time long, id long")
        frame = source.parquet(str(folder))
        rows = forecasts(frame, state, order_by="id", time="time", groups=groups)
        writer = rows.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
        writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()

    bad = events[:1].set_column(1, "outcome", pa.array(["X"]))
    run(events[500:1000])
    with pytest.raises(StreamingQueryException, match="made with groups=4"):
        run(pa.concat_tables([bad, events[1000:1400]]), groups=5)
    run(events[1400:])
    rows = spark.read.parquet(str(tmp_path / "out")).toArrow()
    assert_same_rows(accepted(rows), state.update_many(events[500:], time="time", keep="id"))
    assert pc.count(rows["reject_reason"]).as_py() == 1


def test_the_command_equals_one_process_and_hands_over_its_position(spark, nowhere, monkeypatch):
    events = priced(3000, keys=6)
    log = csv_text(events[:1000]) + " k1 ,1600000000,H,x,,\nk1,never,H,2,3,4\n"
    Path("log.csv").write_text(log)
    options = {"key": "key", "outcome": "outcome", "time": "time", "window": "3h", "keep": "H_odds"}
    options |= {"quotes": True, "odds": "H_odds,D_odds,A_odds", "alarm": "H=0.5,D=0.3,A=0.2"}
    options["sort"] = True

    def settings(name):
        return {"inputs": "log.csv", "state": name, "output": f"{name}.parquet", **options}

    replay_on_spark(gather(settings("spark")), "local[2]")
    replay(**settings("one"))
    for part, on_spark in ((events[1000:2000], True), (events[2000:], False)):
        append("log.csv", csv_text(part, header=False))
        if on_spark:
            replay_on_spark(gather(settings("spark")), "local[2]")
        else:
            assert replay(**settings("spark")).accepted == 1000
        replay(**settings("one"))
    assert_same_rows(pq.read_table("spark.parquet"), pq.read_table("one.parquet"))
    assert_same_state(DirichletState.load("spark"), DirichletState.load("one"))
    rejects = Path("spark/rejects.jsonl").read_text()
    assert "never" in rejects
    assert rejects == Path("one/rejects.jsonl").read_text()

    monkeypatch.delenv("URNSTREAM_SPARK_SCRATCH", raising=False)
    with pytest.raises(UrnstreamError, match="folder in common"):
        replay_on_spark(gather(settings("spark")), f"spark://{nowhere}")
    with pytest.raises(UrnstreamError, match="urnstream fit"):
        replay_on_spark(gather({"inputs": "log.csv", "adaptive": True}), "local[2]")


def test_the_documented_backfill_quotes_as_one_process_does(spark, tmp_path):
    events = numbered(stream(500)).rename_columns({"key": "market", "outcome": "result"})
    pq.write_table(events, "events.parquet")
    code = re.findall(r"```py\n(.*?)```", (ROOT / "docs/spark.md").read_text(), re.DOTALL)[0]
    exec(code.replace('"/data/', f'"{tmp_path}/'), {"spark": spark})
    options = {"key": "market", "outcome": "result", "outcomes": LABELS, "half_life": 500}
    one = replay("events.parquet", quotes=True, output="one.parquet", **options)
    rows = accepted(pq.read_table("rows")).drop_columns("id")
    assert_same_rows(rows, pq.read_table("one.parquet"))
    assert_same_state(DirichletState.load("state"), one.state)


def test_a_shaped_feed_goes_on_from_its_previous_values(spark):
    lines = (ROOT / "examples/exchange.jsonl").read_text().splitlines(keepends=True)
    config = ROOT / "config/exchange.toml"
    for end in (2, 5, 7):
        Path("log.jsonl").write_text("".join(lines[:end]))
        given = {"inputs": "log.jsonl", "state": "spark", "output": "spark.parquet"}
        replay_on_spark(gather(given, config), "local[2]")
    one = replay("log.jsonl", config=config, output="one.parquet")
    assert_same_rows(pq.read_table("spark.parquet"), pq.read_table("one.parquet"))
    assert_same_state(DirichletState.load("spark"), one.state)

    events = numbered(stream(700))
    state, options = DirichletState(one.state.outcomes), {"outcome": "weight", "moves": True}
    rows = forecasts(shuffled(spark, events), state, order_by="id", **options).toArrow()
    assert_same_rows(accepted(rows), state.update_many(events, keep="id", **options))
    with pytest.raises(UrnstreamError, match="Leave out where"):
        forecasts(shuffled(spark, events), state, order_by="id", where="true")


def test_pending_prices_wait_in_the_state_between_replays(spark):
    lines = (ROOT / "examples/trading.csv").read_text().splitlines(keepends=True)
    config, given = ROOT / "config/trading.toml", {"inputs": "log.csv", "fill": []}
    for end in (3, 200):
        Path("log.csv").write_text("".join(lines[:end]))
        settings = gather(given | {"state": "spark", "output": "spark.parquet"}, config)
        replay_on_spark(settings, "local[2]")
    replay(config=config, output="one.parquet", **given)
    assert_same_rows(pq.read_table("spark.parquet"), pq.read_table("one.parquet"))


@pytest.mark.parametrize(
    ("junk", "model"), [("xyz", {}), ("a", {"half_life": "1h"})], ids=["new keys", "an old key"]
)
def test_wrong_dates_at_the_end_expire_no_key(spark, junk, model):
    lines = [f"{key},H,{1_600_000_000 + n}" for n, key in enumerate("abcde" * 40)]
    lines += [f"{key},H,1700000000" for key in junk]
    Path("log.csv").write_text("\n".join(["key,outcome,time", *lines, ""]))
    job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "time": "time", "expire": "1d"}
    replay_on_spark(gather({"inputs": "log.csv", "state": "state"} | job | model), "local[2]")
    saved = DirichletState.load("state")
    assert all(key in saved for key in "bcde")
