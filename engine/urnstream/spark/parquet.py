"""Rows written as Parquet by the tasks themselves.

Spark's own writer takes them back into the JVM and then one value at a time, which costs more than
all the rest of the job.
"""

import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from urnstream import plugins
from urnstream.base.durable import publish, sync
from urnstream.base.errors import UrnstreamError
from urnstream.contract import SinkRequest
from urnstream.spark.batch import Batches, forecast
from urnstream.spark.task import Assignment


def write(events: DataFrame, given: Assignment, result: StructType, folder: Path) -> None:
    """A part for each group. The folder appears whole, with the attempts that Spark accepted."""
    schema = to_arrow_schema(result, timezone="UTC", prefers_large_types=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as name:
        attempts, parts = Path(name), Path(name, "parts")

        def write_part(batches: Batches) -> Iterator[pa.RecordBatch]:
            if not attempts.is_dir():
                raise UrnstreamError(
                    f"An executor cannot see {attempts}. Give an output that every machine can "
                    "write at the same path, or leave it out and use the rows' own `write`."
                )
            task = TaskContext.get()
            attempt = attempts / f"{uuid.uuid4().hex}.parquet"
            _write_file(attempt, schema, forecast(given, schema, batches))
            yield pa.record_batch({"part": [task and task.partitionId()], "file": [attempt.name]})

        accepted = events.mapInArrow(write_part, "part long, file string").collect()
        parts.mkdir()
        for part, file in accepted:
            (attempts / file).rename(parts / f"part-{part:05}.parquet")
        if not accepted:  # so that readers still find the columns
            _write_file(parts / "part-00000.parquet", schema, ())
        sync(parts)
        publish(parts, folder)


def address(path: Path) -> str:
    """Spark reads a path as a pattern, on its default file system, and decodes no `%20`."""
    return "file://" + re.sub(r"[\\{}\[\]*?]", r"\\\g<0>", path.as_posix())


def _write_file(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with closing(plugins.factory("sink", "file")(SinkRequest(str(path)))) as sink:
        sink.open(schema, None)
        for batch in batches:
            sink.write(pa.table(batch))
        sink.prepare(last=True)
    sync(path)
