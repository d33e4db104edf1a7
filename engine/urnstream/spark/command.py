"""`urnstream replay --spark`: the driver reads and writes, and the executors count and forecast.

The ends are the ordinary connectors, so records, rejects and positions are as in one process.
"""

import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.checkpoints import format as checkpoint
from urnstream.contract import Position
from urnstream.pipeline.commit import commit
from urnstream.pipeline.destinations import rejects_target
from urnstream.pipeline.packing import unpack
from urnstream.pipeline.recovery import Recovered, recover
from urnstream.pipeline.rejects import NO_REJECTS
from urnstream.pipeline.settings import Settings
from urnstream.spark import parcels, parquet
from urnstream.spark.parcels import packed, unpacked
from urnstream.spark.spool import EVENTS_PER_PAGE, ORDER, Spool
from urnstream.spark.task import Assignment, Task, require_independent_keys

SCRATCH = "URNSTREAM_SPARK_SCRATCH"
_RESULTS = pa.schema({"page": pa.int64(), "parcel": pa.binary()})

log = logging.getLogger("urnstream")


def replay_on_spark(settings: Settings, master: str) -> None:
    """Do what `replay` does. It commits once, at the end."""
    learns = settings.adaptive or settings.context or settings.previous
    _require_possible(settings, learns, settings.open)
    if not (master.startswith("local") or os.environ.get(SCRATCH)):
        raise UrnstreamError(
            f"The executors of {quoted(master)} need a folder in common with this machine. "
            f"Name one in {SCRATCH}, or use a master such as 'local[*]'."
        )
    with ExitStack() as cleanup:
        opened = recover(settings, Event(), cleanup)
        model = opened.state.model
        _require_possible(opened.job.settings, model.adaptive, model.open)
        spark = cleanup.enter_context(_session(master))
        folder = tempfile.TemporaryDirectory(prefix="urnstream-", dir=os.environ.get(SCRATCH))
        groups = int(spark.conf.get("spark.sql.shuffle.partitions") or 1)
        spool = Spool(opened, Path(cleanup.enter_context(folder)).resolve(), groups)
        position = spool.fill(partial(_commit_start, opened, opened.feed.reader.position()))
        if spool.accepted or (not spool.failure and opened.may_end_idle(position, spool.rejected)):
            _finish(opened, position, _run(spark, opened, spool, groups), spool.accepted > 0)
        elif not spool.failure:
            raise opened.feed.nothing_accepted()
    if spool.failure:
        raise spool.failure
    log.info("%s events accepted, on Spark at %s.", f"{spool.accepted:,}", master)
    if spool.filtered:
        log.info("%s filtered.", f"{spool.filtered:,}")
    if spool.rejected:
        log.warning("%s set aside, in %s.", f"{spool.rejected:,}", rejects_target(settings))


def _require_possible(settings: Settings, adaptive: object, open: object) -> None:
    require_independent_keys(settings, adaptive)
    if settings.catch_up:
        raise UrnstreamError(
            "--catch-up counts in one process. Run it once without --spark, and then leave it out."
        )
    if open:
        raise UrnstreamError(
            "With --open a record's validity depends on the counts, which --spark keeps away from "
            "the reader. Name the --outcomes, or use urnstream.spark.forecasts."
        )


@contextmanager
def _session(master: str) -> Iterator[SparkSession]:
    if (active := SparkSession.getActiveSession()) and active.sparkContext.master == master:
        yield active
        return
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # none is used
    options = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
        "spark.executorEnv.URNSTREAM_THREADS": "1",
        "spark.sql.parquet.columnarReaderBatchSize": "64",  # a row here is a whole parcel
    }
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        options |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
        options["spark.sql.shuffle.partitions"] = str(4 * (os.cpu_count() or 1))
    try:
        builder = SparkSession.Builder().master(master).appName("urnstream")
        spark = builder.config(map=dict(options)).getOrCreate()
    except (PySparkRuntimeError, Py4JError) as error:
        reason = getattr(error, "java_exception", error)
        raise UrnstreamError(
            f"Spark did not start at {quoted(master)}: {reason} "
            "Check the master, and that Java 17 or later is installed."
        ) from None
    try:
        yield spark
    finally:
        spark.stop()


def _run(spark: SparkSession, opened: Recovered, spool: Spool, groups: int) -> Iterator[bytes]:
    """Write the rows in input order, and then give the final counts in parcels."""
    state, wants_rows, saves = opened.state, bool(opened.job.settings.output), bool(opened.store)
    job = opened.job.keeping([*opened.job.layout.kept, pa.field(ORDER, pa.int64())])
    given = Assignment.of(job, state)
    pages = spool.accepted // EVENTS_PER_PAGE + 1
    work = partial(_work, given, pages if saves else None, wants_rows)
    events = spark.read.parquet(parquet.address(spool.path)).repartitionById(groups, "group")
    results = events.sortWithinPartitions("step").mapInArrow(work, "page long, parcel binary")
    # Each page of rows is a partition, so the driver holds one at a time. Spark's global sort
    # would run the tasks twice, the first time to sample their output.
    results = results.repartitionById(pages + groups * saves, results["page"].cast("int"))
    for page, found in groupby(results.toLocalIterator(True), lambda row: row.page):
        if page >= pages:
            yield from (bytes(row.parcel) for row in found)
            continue
        rows = pa.concat_tables(unpacked(row.parcel) for row in found)
        rows = rows.take(np.argsort(rows.columns[-1].to_numpy(), kind="stable"))
        table = pa.table(rows.columns[:-1], schema=opened.job.layout.schema)
        opened.outputs.write(table, NO_REJECTS)
    yield from Task(given).counts()  # no keys, but a checkpoint without any needs the columns


def _work(
    given: Assignment, counts_page: int | None, wants_rows: bool, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Count one group. Its final counts follow the rows, on page `counts_page` + the group."""
    task, group = Task(given), None
    for entry in chain.from_iterable(batch.to_pylist() for batch in batches):
        group = entry["group"]
        if entry["step"] < 0:
            task.restore(entry["parcel"])
            continue
        rows = task.count(unpack(unpacked(entry["parcel"]), task.table), rows=wants_rows)
        if wants_rows:
            for page, part in parcels.split(rows, rows.columns[-1].to_numpy() // EVENTS_PER_PAGE):
                yield pa.record_batch([[page], [packed(part)]], _RESULTS)
    if counts_page is not None and group is not None:
        for parcel in task.counts():
            yield pa.record_batch([[counts_page + group], [parcel]], _RESULTS)


def _commit_start(opened: Recovered, position: Position) -> None:
    """So that after a crash there is a checkpoint to cut the outputs back to."""
    if opened.store:
        write = opened.store.begin(opened.state, whole=False)
        prepared = opened.outputs.prepare(last=False)
        commit(opened, position, prepared, write, counted=False, lasting=True)


def _finish(opened: Recovered, position: Position, counts: Iterator[bytes], counted: bool) -> None:
    """Commit, with counts that are never all in memory."""
    first, write = next(counts), None  # `_run` writes every row before it gives any counts
    if store := opened.store:
        path = checkpoint.path_of(store.folder, max([0, *checkpoint.numbers_in(store.folder)]) + 1)
        write = partial(parcels.write_checkpoint, path, parcels=chain([first], counts))
    prepared = opened.outputs.prepare(last=True)
    commit(opened, position, prepared, write, counted=counted, lasting=store is not None)
