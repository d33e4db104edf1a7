"""A streaming DataFrame: each group's records are one value of Spark's keyed state.

That operator speaks pandas, which would bend null integers and times, so it sees only parcels.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout
from pyspark.sql.types import StructType

from urnstream.base.arrays import contiguous
from urnstream.base.errors import UrnstreamError
from urnstream.model.settings import Model
from urnstream.spark import parcels
from urnstream.spark.parcels import packed, unpacked
from urnstream.spark.task import Assignment, Task, conformed, keys_of
from urnstream.state.dirichlet import DirichletState

GROUPS = 64
_STATE = "groups int, settings string, counts binary"
_ROWS_PER_PARCEL = 50_000
_EVENTS_TO_TRUST, _KEYS_TO_TRUST = 32, 1024


def rows(
    events: DataFrame, given: Assignment, state: DirichletState, groups: int, result: StructType
) -> DataFrame:
    schema, by_group = to_arrow_schema(result, timezone="UTC"), defaultdict(list)
    for group, parcel in parcels.starting_counts(state, groups):
        by_group[group].append(parcel)
    start = events.sparkSession.sparkContext.broadcast(dict(by_group))

    def pack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            table = pa.table(batch).rename_columns(given.job.fields.names())
            keys = keys_of([contiguous(table[name]) for name in given.job.fields.key], len(table))
            # Group 0 gets a parcel from every batch, so it always checks the number of groups.
            parts = {0: table[:0]} | dict(parcels.split(table, parcels.groups_of(keys, groups)))
            yield pa.record_batch([[*parts], [*map(packed, parts.values())]], parcels.PARCELS)

    def count(group: Any, frames: Iterable[Any], kept: GroupState) -> Iterator[Any]:
        import pandas as pd

        task = Task(given)
        if kept.exists:
            _resume(task, groups, *kept.get)
        else:
            for parcel in start.value.get(int(group[0]), ()):
                task.restore(parcel)
        table = pa.concat_tables(unpacked(parcel) for frame in frames for parcel in frame["parcel"])
        ties = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
        table = table.sort_by(
            [(name, "ascending") for name in dict.fromkeys([*given.order, *ties])]
        )
        for first in range(0, len(table), _ROWS_PER_PARCEL):
            for made in task.count_ordered(table[first : first + _ROWS_PER_PARCEL]):
                for batch in conformed(made, schema):
                    yield pd.DataFrame({"parcel": [packed(batch)]})
        # Every partition with a backlog has a share of each micro-batch, so its earliest time is a
        # low watermark. A few events, or a few keys, are too small a sample to drop keys by.
        times = np.concatenate([np.empty(0, np.int64), *task.times])
        if len(times) >= _EVENTS_TO_TRUST and len(task.table) >= _KEYS_TO_TRUST:
            task.table.drop_by(times.min())
        counts = packed(pa.concat_tables(map(unpacked, task.counts())))
        kept.update((groups, json.dumps(given.model.settings()), counts))

    def unpack(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for parcel in batch["parcel"]:
                yield from unpacked(parcel.as_buffer()).to_batches()

    grouped = events.mapInArrow(pack, parcels.PARCELS_DDL).groupBy("group")
    counted = grouped.applyInPandasWithState(
        count, "parcel binary", _STATE, "append", GroupStateTimeout.NoTimeout
    )
    return counted.mapInArrow(unpack, result)


def _resume(task: Task, groups: int, earlier: int, settings: str, counts: bytes) -> None:
    if earlier != groups:
        raise UrnstreamError(
            f"This checkpoint was made with groups={earlier}, not {groups}. Give the same again."
        )
    task.restore(counts, Model.checked(json.loads(settings)))
