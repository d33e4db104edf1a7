"""`forecasts`: from a DataFrame of events to a DataFrame of rows."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from urnstream.base.durable import local_path, location
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT
from urnstream.pipeline.config import gather
from urnstream.pipeline.job import table_job
from urnstream.spark import batch, parquet, streaming
from urnstream.spark.task import Assignment, Task, require_independent_keys
from urnstream.state.dirichlet import DirichletState


def forecasts(
    events: DataFrame,
    state: DirichletState,
    key: str | Sequence[str] | None = "key",
    outcome: str = "outcome",
    *,
    order_by: str | Sequence[str],
    save_to: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    groups: int | None = None,
    **options: Any,
) -> DataFrame:
    """The rows of `state.update_many` on the events in `order_by` order. `state` is not changed.

    The `order_by` columns are carried through, then `reject_text` and `reject_reason`, which are
    null except on the one row that stands for each bad record. `options` are those of
    `update_many`, and of quotes and odds. Keys are dealt into `groups`, each of which must fit in
    a task's memory. `save_to` names a new `--state` folder for the final counts, written at once.
    `output` names a new folder to write the rows to at once, as Parquet, and they are read from it.
    """
    if groups is not None and not (type(groups) is int and groups > 0):
        raise UrnstreamError(f"groups is {quoted(groups)}. Give a whole number, from 1.")
    if save_to and events.isStreaming:
        raise UrnstreamError("A stream's counts live in Spark's checkpoint. Leave out save_to.")
    if output and events.isStreaming:
        raise UrnstreamError("A stream's rows go to a sink of Spark's. Leave out output.")
    if (folder := local_path(output).resolve() if output else None) and folder.exists():
        raise UrnstreamError(f"{folder} already exists. Give output a new folder.")
    if not (order := (order_by,) if isinstance(order_by, str) else tuple(order_by or ())):
        raise UrnstreamError("A DataFrame has no order of its own. Give columns in order_by.")
    for name in filter(options.get, ("explode", "derive", "where")):
        raise UrnstreamError(f"Leave out {name}: shape the DataFrame with Spark's own methods.")
    keep = [options["keep"]] if isinstance(options.get("keep"), str) else options.get("keep") or []
    keep = [*keep, *(name for name in order if name != options.get("time"))]
    require_independent_keys(
        gather({n: options.get(n) for n in ("stale", "market_prior")}), state.model.adaptive
    )
    job = table_job(state.model, key, outcome, options | {"keep": keep})

    # Plain aliases, since Spark would read a dot in a name as a path.
    names = job.fields.names()
    columns = events.select([_column(events, name).alias(f"c{i}") for i, name in enumerate(names)])
    nothing = to_arrow_schema(columns.schema, timezone="UTC").empty_table().rename_columns(names)
    job = job.keeping([nothing.field(name) for name in job.fields.keep])
    given = Assignment.of(job, state, order=order, live=events.isStreaming)
    Task(given).check(nothing)

    rejects = [pa.field(name, TEXT) for name in ("reject_text", "reject_reason")]
    # A reject has nulls in place of a forecast.
    nullable = [field.with_nullable(True) for field in (*job.layout.schema, *rejects)]
    result = from_arrow_schema(pa.schema(nullable), prefer_timestamp_ntz=True)
    if events.isStreaming:
        return streaming.rows(columns, given, state, groups or streaming.GROUPS, result)
    groups = groups or int(events.sparkSession.conf.get("spark.sql.shuffle.partitions") or 1)
    arranged = batch.arranged(columns, given, state, groups)
    if save_to:
        batch.save(arranged, given, state, groups, location(save_to))
    if not folder:
        return batch.rows(arranged, given, result)
    parquet.write(arranged, given, result, folder)
    return events.sparkSession.read.schema(result).parquet(parquet.address(folder))


def _column(events: DataFrame, name: str) -> Column:
    column = sql.col("`{}`".format(name.replace("`", "``")) if name in events.columns else name)
    try:
        events.select(column).schema  # noqa: B018
    except AnalysisException:
        raise UrnstreamError(
            f"There is no column {name!r}. The columns are {listed(events.columns, 50)}."
        ) from None
    return column
