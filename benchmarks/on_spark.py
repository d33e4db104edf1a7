"""urnstream on Spark, against a plain applyInPandas job and against one process.

Each reads the standard workload from Parquet. The Spark jobs are timed once with their rows
computed and thrown away, which isolates the job, and once writing Parquet: ours both through
Spark's writer, as the plain job does, and with `output`. Start-up is left out.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import polars as pl
from pyspark import cloudpickle
from pyspark.sql import SparkSession

import stock
from urnstream import DirichletState, replay
from urnstream.spark import forecasts

LABELS = ["o0", "o1", "o2"]
CORES = os.cpu_count()
GROUPS = 4 * CORES
GB = 1e9


def session(folder):
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.local.dir": str(folder / "spark"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.hadoop.parquet.enable.dictionary": "false",  # wasted on floats, for either job
        # Any lower limit has Spark measure the batch after each row, for either job.
        "spark.sql.execution.arrow.maxBytesPerBatch": 2**31 - 1,
        "spark.sql.shuffle.partitions": GROUPS,
        "spark.sql.execution.arrow.maxRecordsPerBatch": 50_000,
    }
    return SparkSession.builder.master(f"local[{CORES}]").config(map=options).getOrCreate()


def ours(events, **options):
    return forecasts(events, DirichletState(LABELS), order_by="id", **options)


def plain(events):
    def one_key(frame):
        return stock.replay(pl.from_pandas(frame.sort_values("id")), LABELS).to_pandas()

    kinds = {"p": "double", "lower": "double", "upper": "double"}
    kinds |= {"count_lower": "int", "count_upper": "int"}
    added = ", ".join(f"{name}_{o} {kind}" for o in LABELS for name, kind in kinds.items())
    schema = f"id long, key string, outcome string, {added}"
    return events.groupBy("key").applyInPandas(one_key, schema)


def seconds_of(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def write(rows, path=None):
    rows.write.mode("overwrite").format("parquet" if path else "noop").save(path and str(path))


def make(path, frame):
    frame.with_row_index("id").cast({"id": pl.Int64}).write_parquet(path)
    return str(path)


def bytes_in(folder, pattern):
    return sum(path.stat().st_size for path in folder.rglob(pattern))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--keys", type=int, default=1_000_000, help="for the cost of a key")
    parser.add_argument(
        "--sinks", nargs="+", default=["none", "parquet"], choices=["none", "parquet"]
    )
    given = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    cloudpickle.register_pickle_by_value(stock)
    with tempfile.TemporaryDirectory() as name, session(folder := Path(name)) as spark:
        per_event = compare(spark, folder, given.events, given.sinks)
        size(*per_event, *cost_of_keys(spark, folder, given.keys))


def compare(spark, folder, count, sinks):
    small = make(folder / "small.parquet", stock.workload(20_000, keys=20))
    path = make(folder / "events.parquet", stock.workload(count))
    columns = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "keep": "id"}
    replay(small, **columns, output=folder / "warm.parquet")
    for job in (ours, plain):
        write(job(spark.read.parquet(small)), folder / "warm")
    ours(spark.read.parquet(small), output=folder / "warm-parts")

    print(f"{count:,} events, {CORES} cores")
    for sink in sinks:
        output = folder / "rows" if sink == "parquet" else None
        one = seconds_of(replay, path, **columns, output=output and f"{output}.parquet")
        before = set((folder / "spark").rglob("shuffle_*.data"))
        rows = ours(spark.read.parquet(path))
        us = seconds_of(write, rows, output)
        files = set((folder / "spark").rglob("shuffle_*.data")) - before
        shuffled = sum(file.stat().st_size for file in files)
        written = bytes_in(output, "*.parquet") if output else 0
        print(f"output {sink}:\n  one process          {one:7.1f} s")
        print(f"  urnstream on Spark   {us:7.1f} s, {us / one:.1f} times one process", flush=True)
        them = seconds_of(write, plain(spark.read.parquet(path)), output)
        print(f"  plain applyInPandas  {them:7.1f} s, {them / us:.1f} times ours", flush=True)
        if output:
            us = seconds_of(ours, spark.read.parquet(path), output=folder / "parts")
            print(f"  urnstream, `output`  {us:7.1f} s; the plain job takes {them / us:.1f} times")
    print(f"bytes for each event: {shuffled / count:.0f} shuffled, {written / count:.0f} written")
    return CORES * one / count, CORES * us / count


def cost_of_keys(spark, folder, keys):
    names = pl.format("market-{}", pl.int_range(keys))
    frame = pl.select(key=names).with_columns(outcome=pl.lit("o0"))
    events = spark.read.parquet(make(folder / "keys.parquet", frame))
    rows = seconds_of(write, ours(events))
    saving = seconds_of(ours, events, save_to=folder / "state")
    state = DirichletState.load(folder / "state")
    index = state.table.records.index.texts().nbytes + 22 * keys  # the hash table, at its sparsest
    memory, disk = (
        (8 * state.table.records.used() + index) / keys,
        bytes_in(folder / "state", "*") / keys,
    )
    print(f"{keys:,} keys of one event each: rows in {rows:.1f} s, final state in {saving:.1f} s")
    print(f"bytes for each key: {memory:.0f} in memory, {disk:.0f} in a checkpoint")
    print("  (such alike keys compress well: allow a checkpoint as much as memory)")
    return CORES * saving / keys, memory


def size(one_event, spark_event, spark_key, key_bytes):
    print("\nExtrapolated in proportion from the figures above, with the last output:")
    print(f"  memory     = keys × {key_bytes:.0f} B × 2, since arrays grow by doubling")
    print(f"  one process = events × {one_event * 1e6:.2f} core-µs")
    print(f"  Spark      = events × {spark_event * 1e6:.2f} + keys × {spark_key * 1e6:.2f} core-µs")
    print("| keys | events | memory | one process, core-hours | Spark, core-hours | 1 GB groups |")
    for keys, events in ((1e6, 1e8), (1e8, 1e9), (1e9, 1e10)):
        memory = 2 * keys * key_bytes / GB
        hours = events * one_event / 3600, (events * spark_event + keys * spark_key) / 3600
        print(
            f"| {keys:,.0f} | {events:,.0f} | {memory:,.1f} GB | {hours[0]:,.2f} "
            f"| {hours[1]:,.2f} | {-(-memory // 1):,.0f} |"
        )


if __name__ == "__main__":
    main()
