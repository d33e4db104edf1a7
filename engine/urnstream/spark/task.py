"""What an executor does with one group of keys. Nothing here outlives a failed attempt."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext

from urnstream.base.arrays import NO_TIME, contiguous
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import SINGLE_KEY, TEXT, as_text, joined
from urnstream.events.decoder import Decoder
from urnstream.events.fields import Fields
from urnstream.events.times import EPOCHS, TimeReader
from urnstream.model.settings import Model
from urnstream.pipeline.settings import Settings
from urnstream.spark.parcels import packed, unpacked
from urnstream.state import record_rows
from urnstream.state.dirichlet import DirichletState
from urnstream.state.rows import RowLayout


def require_independent_keys(settings: Settings, adaptive: object, expire: object) -> None:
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
    if name := "expire" if expire else "stale" if settings.stale else None:
        raise UrnstreamError(
            f"{name} runs on the clock of the whole stream, and Spark keeps keys apart. "
            "Leave it out here; `urnstream run` can add it to the state afterwards."
        )


@dataclass(frozen=True)
class Job:
    """All that a task needs to know, apart from its keys' counts."""

    model: Model
    fields: Fields
    form: RowLayout
    schema: pa.Schema
    """Of the rows, as the engine makes them."""
    held: bool
    """Whether the starting counts carry the earlier counts that `emit="before"` needs."""
    order: tuple[str, ...] = ()
    time_format: str | None = None
    timezone: str | None = None
    live: bool = False


class _LiveTimes(TimeReader):
    """An ambiguous date is a bad record here, since an error would come again at each restart."""

    def one(self, value: Any) -> int:
        try:
            return super().one(value)
        except UrnstreamError:
            return int(NO_TIME)


class Task:
    def __init__(self, job: Job, *, intervals: bool = True) -> None:
        if TaskContext.get():  # Spark already runs a task on each core
            os.environ.setdefault("URNSTREAM_THREADS", "1")
        self._job, self._schema = job, job.schema
        changes: dict[str, Any] = {} if intervals else {"intervals": False}
        self._state = DirichletState(**job.model.settings() | changes)
        if not intervals:
            kept = list(job.schema)[len(job.schema) - len(job.fields.keep) :]
            self._schema = job.form.schema(self._state.model, job.fields.time is not None, kept)

    def restore(self, parcel: bytes, model: Model | None = None) -> None:
        """Take records that were kept under `model`, by default the job's."""
        self._job.model.require_same_counting(model := model or self._job.model)
        for block in unpacked(parcel).to_batches():
            record_rows.put(
                self._state.records, record_rows.converted(block, model, self._job.model)
            )

    def check(self, nothing: pa.Table) -> None:
        """Refuse, on the driver, the types of column that every executor would refuse."""
        for name in self._job.order:
            if pa.types.is_nested(nothing[name].type):
                raise UrnstreamError(f"order_by {quoted(name)} is nested. Give its fields.")
        Decoder(nothing, tidy=False).events(
            self._job.fields, self._state, self._time_reader(nothing)
        )

    def count(self, table: pa.Table) -> tuple[pa.Table, pa.Table]:
        """The rows of the good records; and the bad ones' kept columns, text and reason."""
        job = self._job
        table, problems = _valid_text(table)
        decoder = Decoder(table, tidy=False)
        decoder.problems.update(problems)
        events = decoder.events(job.fields, self._state, self._time_reader(table))
        rows = self._state.count([events], job.form, self._schema)
        return rows, self._rejects(table, decoder.problems)

    def count_ordered(self, table: pa.Table) -> Iterator[pa.Table]:
        """Tables of rows and of rejects. A record with no place in the order is a reject."""
        for name in self._job.order:
            if table[name].null_count:
                bad, table = table.filter(table[name].is_null()), _present(table, name)
                reason = f"{quoted(name)} is missing, so the record has no place in the order."
                yield self._rejects(_valid_text(bad)[0], dict.fromkeys(range(len(bad)), reason))
        if len(table):
            yield from self.count(table)

    def counts(self) -> Iterator[bytes]:
        """The records in parcels, whose columns are the same from every task."""
        job, records = self._job, self._state.records
        looks_back = job.form.before or bool(job.form.stage and job.form.stage.needs_earlier)
        held = job.held or (looks_back and job.fields.time is not None)
        records.reserve(len(records), hold=held)
        slots, step = np.arange(len(records)), record_rows.rows_per_block(records)
        for start in range(0, max(len(slots), 1), step):
            yield packed(record_rows.take(records, slots[start : start + step], None, held))

    def _time_reader(self, table: pa.Table) -> TimeReader:
        # A task sees only some of the dates, so it must not guess their spelling from them.
        job = self._job
        kind = table[job.fields.time].type if job.fields.time else pa.null()
        spelling = EPOCHS if pa.types.is_integer(kind) or pa.types.is_floating(kind) else None
        reader = _LiveTimes if job.live else TimeReader
        return reader(job.time_format, job.timezone, lambda: spelling)

    def _rejects(self, table: pa.Table, problems: dict[int, str]) -> pa.Table:
        if not problems:
            return pa.table({})
        bad, keep = table.take(sorted(problems)), self._job.fields.keep
        names = self._schema.names[len(self._schema) - len(keep) :]
        texts = [json.dumps(row, default=str, ensure_ascii=False) for row in bad.to_pylist()]
        kept = {name: bad[column] for name, column in zip(names, keep, strict=True)}
        return pa.table(kept | {"reject_text": texts, "reject_reason": _by_row(problems)})


def keys_of(parts: Sequence[pa.Array], rows: int) -> pa.Array:
    """The keys as the engine spells them. A null is one that it will reject."""
    if not parts:
        return pa.repeat(pa.scalar(SINGLE_KEY, TEXT), rows)
    return joined([as_text(part, "The key") for part in parts])


def _present(table: pa.Table, name: str) -> pa.Table:
    return table.filter(table[name].is_valid())


def _by_row(problems: dict[int, str]) -> list[str]:
    return [problems[row] for row in sorted(problems)]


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
