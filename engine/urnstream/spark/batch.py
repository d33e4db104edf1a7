"""A bounded DataFrame: Spark sorts each group's events, and a task streams through them."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import AtomicType, IntegralType, StringType, StructType

from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import SINGLE_KEY
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.saving import header_of
from urnstream.checkpoints.store import Store
from urnstream.spark import parcels
from urnstream.spark.task import Assignment, Task, conformed, keys_of
from urnstream.state.dirichlet import DirichletState

Batches = Iterable[pa.RecordBatch]


def arranged(events: DataFrame, given: Assignment, state: DirichletState, groups: int) -> DataFrame:
    """A partition for each group: its starting counts, which sort first, and then its events."""
    aliases = dict(zip(given.job.fields.names(), events.columns, strict=True))
    # Ties go by the other values, so that a retried task meets the same order.
    ties = [field.name for field in events.schema if isinstance(field.dataType, AtomicType)]
    order = list(dict.fromkeys([*(aliases[name] for name in given.order), *ties]))
    grouped = events.withColumn(
        "group", _group(events, [aliases[name] for name in given.job.fields.key], groups)
    )
    if counts := parcels.starting_counts(state, groups):
        table = pa.table([*zip(*counts, strict=True)], schema=parcels.PARCELS)
        start = events.sparkSession.createDataFrame(table)
        grouped = grouped.unionByName(start, allowMissingColumns=True)
    return grouped.repartitionById(groups, "group").drop("group").sortWithinPartitions(*order)


def rows(events: DataFrame, given: Assignment, result: StructType) -> DataFrame:
    schema = to_arrow_schema(result, timezone="UTC")
    return events.mapInArrow(partial(forecast, given, schema), result)


def forecast(given: Assignment, schema: pa.Schema, batches: Batches) -> Iterator[pa.RecordBatch]:
    """The rows and rejects of one group."""
    for table in _counted(Task(given), given, batches):
        yield from conformed(table, schema)


def save(
    events: DataFrame, given: Assignment, state: DirichletState, groups: int, folder: Location
) -> None:
    """A pass of its own, without rows. Only what Spark has accepted reaches the folder."""

    def count(batches: Batches) -> Iterator[pa.RecordBatch]:
        for _ in _counted(task := Task(given), given, batches, rows=False):
            pass
        for parcel in task.counts():
            yield pa.record_batch({"parcel": [parcel]})

    with closing(Store(folder)) as store:
        if store.newest_first():
            raise UrnstreamError(f"{folder} already holds a state. Give save_to a new folder.")
        # The driver fetches one partition at a time. This shuffle lets the tasks run together.
        counts = events.mapInArrow(count, "parcel binary").repartition(groups)
        found = (bytes(row.parcel) for row in counts.toLocalIterator(prefetchPartitions=True))
        path, header = checkpoint.path_of(folder, 1), header_of(state.table)
        parcels.write_checkpoint(path, header, chain(found, Task(given).counts()))


def _counted(
    task: Task, given: Assignment, batches: Batches, rows: bool = True
) -> Iterator[pa.Table]:
    for batch in batches:
        table = pa.table(batch)
        if "parcel" in table.column_names:
            if table["parcel"].null_count < len(table):
                for parcel in table["parcel"].drop_null().to_pylist():
                    task.restore(parcel)
                table = table.filter(table["parcel"].is_null())
            table = table.drop_columns("parcel")
        yield from task.count_ordered(table.rename_columns(given.job.fields.names()), rows=rows)


def _group(events: DataFrame, key: list[str], groups: int) -> Column:
    if not key:
        return parcels.group_column(sql.lit(SINGLE_KEY), groups)
    if len(key) == 1 and isinstance(events.schema[key[0]].dataType, StringType | IntegralType):
        return parcels.group_column(events[key[0]].cast("string"), groups)

    def group(*parts: pa.Array) -> pa.Array:
        """Spark spells other types its own way, so the engine is asked."""
        return pa.array(parcels.groups_of(keys_of(parts, len(parts[0])), groups), pa.int32())

    column: Column = arrow_udf(group, "int")(*key)  # type: ignore[call-overload]
    return column
