"""`forecasts`: from a DataFrame of events to a DataFrame of rows."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.labels import TEXT
from urnstream.events.fields import Fields
from urnstream.markets.columns import column_names
from urnstream.markets.stage import Signals
from urnstream.pipeline.settings import gather, in_panels, split
from urnstream.spark import batch, streaming
from urnstream.spark.task import Job, Task, require_independent_keys
from urnstream.state.dirichlet import DirichletState
from urnstream.state.rows import RowLayout

_SIGNALS = tuple(in_panels("Quotes", "Odds"))
_OPTIONS = ("weight", "time", "counts", "keep", "emit", "layout", "top", "time_format", "timezone")


def forecasts(
    events: DataFrame,
    state: DirichletState,
    key: str | Sequence[str] | None = "key",
    outcome: str = "outcome",
    *,
    order_by: str | Sequence[str],
    save_to: str | os.PathLike[str] | None = None,
    groups: int | None = None,
    **options: Any,
) -> DataFrame:
    """The rows of `state.update_many` on the events in `order_by` order. `state` is not changed.

    The `order_by` columns are carried through, then `reject_text` and `reject_reason`, which are
    null except on the one row that stands for each bad record. `options` are those of
    `update_many`, and of quotes and odds. Keys are dealt into `groups`, each of which must fit in
    a task's memory. `save_to` names a new `--state` folder for the final counts, written at once.
    """
    if unknown := sorted(options.keys() - {*_OPTIONS, *_SIGNALS}):
        raise UrnstreamError(
            f"There is no option {listed(unknown)}. The model's settings belong to the state, "
            f"and the others are {listed([*_OPTIONS, *_SIGNALS], 50)}."
        )
    if groups is not None and not (type(groups) is int and groups > 0):
        raise UrnstreamError(f"groups is {quoted(groups)}. Give a whole number, from 1.")
    if save_to and events.isStreaming:
        raise UrnstreamError("A stream's counts live in Spark's checkpoint. Leave out save_to.")
    if not (order := (order_by,) if isinstance(order_by, str) else tuple(order_by or ())):
        raise UrnstreamError("A DataFrame has no order of its own. Give columns in order_by.")
    model, settings = state.model, gather({**options, "outcomes": state.outcomes})
    require_independent_keys(settings, model.adaptive, model.expire)

    keep = [*(split(settings.keep) or ()), *(name for name in order if name != settings.time)]
    fields = Fields.of(key, outcome, settings.time, settings.weight, split(settings.counts), keep)
    numbers = column_names(settings.odds) + column_names(settings.inventory)
    fields = dataclasses.replace(fields, numbers=numbers)
    fields.check(model)
    form = RowLayout.checked(model, settings.emit, settings.layout, settings.top)
    if any(getattr(settings, name) for name in _SIGNALS):
        signals = Signals(settings, model)
        form = dataclasses.replace(form, stage=signals if _adds_columns(signals) else None)

    # Plain aliases, since Spark would read a dot in a name as a path.
    names = fields.names()
    columns = events.select([_column(events, name).alias(f"c{i}") for i, name in enumerate(names)])
    nothing = to_arrow_schema(columns.schema, timezone="UTC").empty_table().rename_columns(names)
    kept = [nothing.field(name) for name in fields.keep]
    schema = form.schema(model, fields.time is not None, kept)
    held, times = len(state.records.held) > 0, (settings.time_format, settings.timezone)
    job = Job(model, fields, form, schema, held, order, *times, live=events.isStreaming)
    Task(job).check(nothing)

    rejects = [pa.field(name, TEXT) for name in ("reject_text", "reject_reason")]
    nullable = [field.with_nullable(True) for field in (*schema, *rejects)]  # as a reject's are
    result = from_arrow_schema(pa.schema(nullable), prefer_timestamp_ntz=True)
    if events.isStreaming:
        return streaming.rows(columns, job, state, groups or streaming.GROUPS, result)
    groups = groups or int(events.sparkSession.conf.get("spark.sql.shuffle.partitions") or 1)
    arranged = batch.arranged(columns, job, state, groups)
    if save_to:
        batch.save(arranged, job, state, groups, Path(save_to))
    return batch.rows(arranged, job, result)


def _adds_columns(signals: Signals) -> bool:
    return bool(signals.cell_fields or signals.row_fields)


def _column(events: DataFrame, name: str) -> Column:
    column = sql.col("`{}`".format(name.replace("`", "``")) if name in events.columns else name)
    try:
        events.select(column).schema  # noqa: B018
    except AnalysisException:
        raise UrnstreamError(
            f"There is no column {name!r}. The columns are {listed(events.columns, 50)}."
        ) from None
    return column
