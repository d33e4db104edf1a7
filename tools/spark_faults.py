"""Kill a Spark executor in mid-job, and restart a query on Kafka. The rows must not change."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
from pyspark import TaskContext
from pyspark.errors import StreamingQueryException
from pyspark.sql import SparkSession
from pyspark.sql.functions import col, from_json

from broker import any_broker, fetched, with_dependencies
from urnstream import DirichletState, replay
from urnstream.spark import forecasts

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from kafka_support import Topic
from support import LABELS, assert_same_rows, assert_same_state, stream

MODEL = {"outcomes": LABELS, "half_life": "6h"}
OPTIONS = {"time": "time", "weight": "weight", "quotes": True}


def kafka_jars():
    version = pyspark.__version__
    download = with_dependencies("org.apache.spark", "spark-sql-kafka-0-10_2.13", version)
    folder = fetched(f"spark-kafka-{version}", download)
    # Spark has the others already.
    return [*folder.glob("*kafka*.jar"), *folder.glob("commons-pool2*.jar")]


def session(folder):
    # The workers' folder is made under SPARK_HOME, so that is a view of the installed one.
    (home := folder / "home").mkdir()
    for part in Path(pyspark.__file__).parent.iterdir():
        if part.name in ("bin", "jars", "python"):
            (home / part.name).symlink_to(part)
    (home / "RELEASE").touch()
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    os.environ |= {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13"}
    os.environ["PYSPARK_PYTHON"] = sys.executable
    jars, quick = os.pathsep.join(map(str, kafka_jars())), "-XX:TieredStopAtLevel=1"
    options = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "4",
        "spark.executorEnv.URNSTREAM_THREADS": "1",
    }
    for side in ("driver", "executor"):
        options |= {f"spark.{side}.extraClassPath": jars, f"spark.{side}.extraJavaOptions": quick}
    return SparkSession.builder.master("local-cluster[2,1,1024]").config(map=options).getOrCreate()


def killing(rows, proof, after):
    """The same rows, but once, a task that has passed on so many kills its own executor."""

    def relay(batches):
        passed = 0
        for batch in batches:
            yield batch
            if (passed := passed + len(batch)) >= after and not proof.is_symlink():
                executor = os.getppid()  # Python's worker is a child of the daemon of its JVM
                executor = int(ps("ppid", executor))
                assert "CoarseGrainedExecutorBackend" in ps("args", executor)
                try:
                    proof.symlink_to(f"{executor} {TaskContext.get().partitionId()}")
                except FileExistsError:
                    continue
                os.kill(executor, signal.SIGKILL)
                os._exit(1)

    def ps(field, process):
        return subprocess.check_output(["ps", "-ww", f"-o{field}=", f"-p{process}"], text=True)

    return rows.mapInArrow(relay, rows.schema)


@contextmanager
def a_kill(proof):
    yield proof
    assert proof.is_symlink(), "no executor was killed"
    executor, partition = os.readlink(proof).split()
    assert subprocess.run(["ps", "-p", executor], capture_output=True).returncode, "it still runs"
    print(f"killed executor process {executor} in the middle of partition {partition}")


def numbered(size, keys):
    return stream(size, keys).append_column("id", pa.array(np.arange(size)))


def compare(spark, rows, events, folder):
    """Check the rows against a replay in one process, and return its state."""
    pq.write_table(events, log := folder / "log.parquet")
    output = folder / "one.parquet"
    one = replay(log, key="key", outcome="outcome", output=output, **MODEL, **OPTIONS)
    expected, found = pq.read_table(output), spark.read.parquet(str(rows)).toArrow()
    good = found.filter(found["reject_reason"].is_null()).sort_by("id")
    assert_same_rows(good.select(expected.column_names), expected)
    print(f"{len(good):,} rows equal one process's; {len(found) - len(good)} rejected")
    return one.state, len(found) - len(good)


def batch(spark, folder):
    events = numbered(300_000, keys=2000)
    pq.write_table(events[::-1], folder / "events.parquet")
    frame, state = spark.read.parquet(str(folder / "events.parquet")), DirichletState(**MODEL)
    rows = forecasts(frame, state, order_by="id", **OPTIONS)
    with a_kill(folder / "rows-kill") as proof:
        killing(rows, proof, after=20_000).write.parquet(str(folder / "rows"))
    with a_kill(folder / "state-kill") as proof:
        frame = killing(frame, proof, after=100_000)
        forecasts(frame, state, order_by="id", save_to=folder / "state", **OPTIONS)
    one, rejected = compare(spark, folder / "rows", events, folder)
    assert_same_state(DirichletState.load(folder / "state"), one)
    assert not rejected
    print("the final state equals one process's")


def streaming(spark, folder, address):
    events, topic = numbered(30_000, keys=200), Topic(address)

    def run(spoil=lambda rows: rows):
        options = {"kafka.bootstrap.servers": address, "subscribe": topic.name}
        options |= {"startingOffsets": "earliest", "maxOffsetsPerTrigger": "6000"}
        source = spark.readStream.format("kafka").options(**options).load()
        schema = "key string, outcome string, time long, weight double, id long"
        event = from_json(col("value").cast("string"), schema).alias("event")
        frame = source.select(event, "offset").select("event.*", "offset")
        state = DirichletState(**MODEL)
        rows = forecasts(frame, state, order_by="offset", keep="id", groups=8, **OPTIONS)
        writer = spoil(rows).writeStream.option("checkpointLocation", str(folder / "checkpoint"))
        writer.trigger(availableNow=True).start(str(folder / "rows")).awaitTermination()

    def failing(rows):
        return rows.filter("id IS NULL OR assert_true(id < 19900, 'planned failure') IS NULL")

    topic.send(events[:10_000])
    topic.send([b"not JSON", json.dumps({"key": "k1", "outcome": "X"})])
    run()
    topic.send(events[10_000:20_000])
    try:
        run(failing)
    except StreamingQueryException as error:
        if "planned failure" not in str(error):
            raise
        print("the restarted query failed in the middle of a micro-batch, as planned")
    else:
        raise AssertionError("the query did not fail")
    topic.send(events[20_000:])
    with a_kill(folder / "kill") as proof:
        run(lambda rows: killing(rows, proof, after=100))
    assert compare(spark, folder / "rows", events, folder)[1] == 2


def on_kafka(spark, folder):
    with any_broker() as (address, _):
        streaming(spark, folder, address)


def main():
    checks = {"batch": batch, "streaming": on_kafka}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    warnings.simplefilter("ignore", FutureWarning)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))  # so that the broker stops too
    with tempfile.TemporaryDirectory() as name, session(folder := Path(name)) as spark:
        for part in [only] if only else checks:
            (folder / part).mkdir()
            checks[part](spark, folder / part)
    print("ok")


if __name__ == "__main__":
    main()
