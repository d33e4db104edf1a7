"""What an executor does with one group of keys. Nothing here outlives a failed attempt."""

import json
import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext

from urnstream.base.arrays import NO_TIME, Int64s, contiguous
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import SINGLE_KEY, TEXT, as_text, joined
from urnstream.checkpoints.migrations import block_from_1
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Events
from urnstream.events.tables import time_reader
from urnstream.events.times import TimeReader
from urnstream.model.settings import Model
from urnstream.pipeline.inheritance import inheritable
from urnstream.pipeline.job import Job
from urnstream.pipeline.settings import Settings
from urnstream.spark.parcels import packed, unpacked
from urnstream.state.dirichlet import DirichletState
from urnstream.state.key_table import KeyTable

_CELLS_PER_TABLE = 2_000_000


def require_independent_keys(settings: Settings, adaptive: object) -> None:
    if adaptive:
        raise UrnstreamError(
            "adaptive pools what keys learn, and Spark keeps keys apart. Run `urnstream fit` on a "
            "sample, and give the prior and half-life that it finds."
        )
    if settings.market_prior == "learn":
        raise UrnstreamError(
            "market_prior 'learn' pools across keys, and Spark keeps keys apart. Give a number, "
            "such as the last market_strength from replaying a sample."
        )
    if settings.fill:
        raise UrnstreamError(
            "fill keeps one profit over all keys, and Spark keeps keys apart. Replay without Spark."
        )
    if settings.stale:
        raise UrnstreamError(
            "stale runs on the clock of the whole stream, and Spark keeps keys apart. "
            "Leave it out here; `urnstream run` can add it to the state afterwards."
        )


@dataclass(frozen=True)
class Assignment:
    """All that a task needs to know, apart from its keys' counts."""

    job: Job
    model: Model
    timed: bool
    """Whether the starting counts have had times, which gives their records more columns."""
    order: tuple[str, ...] = ()
    live: bool = False

    @classmethod
    def of(cls, job: Job, state: DirichletState, **rest: Any) -> Self:
        return cls(job, state.model, "held_head" in next(state.table.blocks()).schema.names, **rest)


class Task:
    def __init__(self, given: Assignment) -> None:
        if TaskContext.get():  # Spark already runs a task on each core
            os.environ.setdefault("URNSTREAM_THREADS", "1")
        self._given, self._job, self.table = given, given.job, KeyTable(given.model)
        self.times: deque[Int64s] = deque(maxlen=None if given.live else 0)
        """For a stream, those of the events that were counted."""
        # No key is dropped by the group's own times, which may be far ahead of other keys' events.
        self.table.drop_by(NO_TIME)

    def restore(self, parcel: bytes, model: Model | None = None) -> None:
        """Take records that were kept under `model`, by default the job's."""
        self._given.model.require_same_counting(model := model or self._given.model)
        for block in unpacked(parcel).to_batches():
            if "notes" in block.schema.names:  # from a streaming checkpoint of format 1
                block = block_from_1(block, model.settings(), inheritable(self._job.settings))
            self.table.restore(block, model)

    def check(self, nothing: pa.Table) -> None:
        """Refuse, on the driver, the types of column that every executor would refuse."""
        for name in self._given.order:
            if pa.types.is_nested(nothing[name].type):
                raise UrnstreamError(f"order_by {quoted(name)} is nested. Give its fields.")
        self._decoded(nothing)

    def count(self, events: Events, *, rows: bool = True) -> pa.Table:
        """Without `rows`, only the counts and the stages' states move on."""
        self.times.append(events.times)
        if rows:
            return self._job.rows(self.table, [events])[0]
        self._job.count(self.table, [events], id, self._job.layout.wanted, Counter())
        return pa.table({})

    def _decoded(self, table: pa.Table) -> tuple[Events, pa.Table]:
        """The good records; and the bad ones' kept columns, text and reason."""
        table, problems = _valid_text(table)
        decoder = Decoder(table, tidy=False)
        decoder.problems.update(problems)
        events = decoder.events(self._job.fields, self.table, self._time_reader(table))
        return events, self._rejects(table, decoder.problems)

    def count_ordered(self, table: pa.Table, *, rows: bool = True) -> Iterator[pa.Table]:
        """Tables of rows and of rejects. A record with no place in the order is a reject."""
        for name in self._given.order:
            if table[name].null_count:
                missing = table[name].is_null()
                bad, table = table.filter(missing), table.filter(pc.invert(missing))
                reason = f"{quoted(name)} is missing, so the record has no place in the order."
                yield self._rejects(_valid_text(bad)[0], dict.fromkeys(range(len(bad)), reason))
        if len(table):
            events, rejects = self._decoded(table)
            for portion in self.table.portions(events, _CELLS_PER_TABLE):
                yield self.count(portion, rows=rows)
            yield rejects

    def counts(self) -> Iterator[bytes]:
        """The records in parcels."""
        timed = self._given.timed or self._job.fields.time is not None
        return map(packed, self.table.blocks(timed=timed))

    def _time_reader(self, table: pa.Table) -> TimeReader:
        # A task sees only some of the dates, so it must not guess their spelling from them.
        job, lenient = self._job.settings, self._given.live
        kind = table[job.time].type if job.time else pa.null()
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return time_reader(table[job.time], job.time_format, job.timezone, lenient=lenient)
        return TimeReader(job.time_format, job.timezone, lenient=lenient)

    def _rejects(self, table: pa.Table, problems: dict[int, str]) -> pa.Table:
        if not problems:
            return pa.table({})
        bad, keep = table.take(sorted(problems)), self._job.fields.keep
        names = self._job.layout.schema.names[len(self._job.layout.schema) - len(keep) :]
        texts = [json.dumps(row, default=str, ensure_ascii=False) for row in bad.to_pylist()]
        kept = {name: bad[column] for name, column in zip(names, keep, strict=True)}
        reasons = [problems[row] for row in sorted(problems)]
        return pa.table(kept | {"reject_text": texts, "reject_reason": reasons})


def keys_of(parts: Sequence[pa.Array], rows: int) -> pa.Array:
    """The keys as the engine spells them. A null is one that it will reject."""
    if not parts:
        return pa.repeat(pa.scalar(SINGLE_KEY, TEXT), rows)
    return joined([as_text(part, "The key") for part in parts])


def _valid_text(table: pa.Table) -> tuple[pa.Table, dict[int, str]]:
    """Spark's strings may hold any bytes, and a key that is not UTF-8 would spoil a checkpoint."""
    problems: dict[int, str] = {}
    for index, name in enumerate(table.column_names):
        try:
            table[name].validate(full=True)
        except pa.ArrowInvalid:
            values = contiguous(table[name]).cast(pa.large_binary()).to_pylist()
            texts = [None if raw is None else raw.decode(errors="replace") for raw in values]
            for row, (raw, text) in enumerate(zip(values, texts, strict=True)):
                if text and text.encode() != raw:
                    problems[row] = f"{quoted(name)} is not valid UTF-8. Decode it properly."
            table = table.set_column(index, name, pa.array(texts, table[name].type))
    return table, problems


def conformed(table: pa.Table, schema: pa.Schema) -> list[pa.RecordBatch]:
    """Rows or rejects in Spark's types, with nulls for the other kind's columns."""
    if not len(table):
        return []
    names = set(table.column_names)
    # Unsafe only in cutting times to Spark's microseconds.
    columns = [
        table[f.name].cast(f.type, safe=False) if f.name in names else pa.nulls(len(table), f.type)
        for f in schema
    ]
    return list(pa.table(columns, schema=schema).to_batches())
