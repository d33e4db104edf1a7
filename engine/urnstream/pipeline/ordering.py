"""`--sort`: a replay's events in time order, from a log that may be larger than memory."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import contiguous
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.events.fields import Events
from urnstream.pipeline.feed import Step
from urnstream.state.dirichlet import DirichletState

_PIECE_ROWS = 1024


def sorted_steps(
    read: Callable[[], Step | None], state: DirichletState, limit: int
) -> Iterator[Step]:
    """The rejects as they come, then the events, with ties in input order.

    Each batch is sorted and set down in a file, and the runs are merged a piece at a time.
    """
    with tempfile.TemporaryDirectory(prefix="urnstream-") as folder:
        path, runs, last = Path(folder, "runs.arrow"), 0, None
        writer, total = None, 0
        while (step := read()) is not None:
            if step.failure:
                raise step.failure
            final = step
            if len(step.events):
                table = _table(step.events, total, state).sort_by("time")
                writer = writer or pa.ipc.new_file(str(path), table.schema)
                writer.write_table(table, _PIECE_ROWS)
                last, runs, total = step, runs + 1, total + len(table)
            yield replace(
                step, events=step.events[:0], progress=step.progress and step.progress / 2
            )
        if writer is None or last is None:
            return
        writer.close()
        done = 0
        with pa.OSFile(str(path)) as file:
            merged = _merged(pa.ipc.open_file(file), runs)
            for table in (t.slice(i, limit) for t in merged for i in range(0, len(t), limit)):
                done += len(table)
                events, progress = _events(table, last.events, state), (1 + done / total) / 2
                yield replace(final, events=events, rejects=final.rejects[:0], progress=progress)


def _merged(file: pa.ipc.RecordBatchFileReader, runs: int) -> Iterator[pa.Table]:
    """Pieces are taken in order of their first event. Whatever precedes the next one's is ready."""
    pieces = range(file.num_record_batches)
    firsts = np.array(
        [[file.get_batch(i)[n][0].as_py() for n in ("order", "time")] for i in pieces]
    )
    queue, step = np.lexsort(firsts.T), max(128, runs)
    waiting = pa.Table.from_batches([], file.schema)
    for start in range(0, len(queue), step):
        taken = pa.Table.from_batches(map(file.get_batch, queue[start : start + step]))
        waiting = pa.concat_tables([waiting, taken]).sort_by(
            [("time", "ascending"), ("order", "ascending")]
        )
        ready = len(waiting)
        if start + step < len(queue):
            order, time = firsts[queue[start + step]]
            times, orders = (waiting[name].to_numpy() for name in ("time", "order"))
            ready = int(((times < time) | ((times == time) & (orders < order))).sum())
        yield waiting[:ready]
        waiting = waiting[ready:]


def _table(events: Events, first: int, state: DirichletState) -> pa.Table:
    columns = {"key": events.keys.cast(TEXT), "outcome": events.outcomes, "time": events.times}
    if state.model.markets:  # whose label numbers change when expired keys are swept out
        columns["outcome"] = state.records.labels.texts().take(events.outcomes)
    columns["order"] = np.arange(first, first + len(events))
    columns |= {f"kept{i}": column for i, column in enumerate(events.kept)}
    for name, values in (("weight", events.weights), ("number", events.numbers)):
        columns |= {
            f"{name}{i}": column for i, column in enumerate(values.reshape(len(events), -1).T)
        }
    return pa.table(columns)


def _events(table: pa.Table, like: Events, state: DirichletState) -> Events:
    def columns(prefix: str) -> list[pa.Array]:
        return [contiguous(table[name]) for name in table.column_names if name.startswith(prefix)]

    keys, labels, times = (
        contiguous(table["key"]),
        contiguous(table["outcome"]),
        np.array(table["time"]),
    )
    outcomes, refusals = (
        state.admit(keys, labels) if state.model.markets else (np.array(labels), {})
    )
    for reason in refusals.values():
        raise UrnstreamError(f"The markets changed during the sort. {reason}")
    weights, numbers = (np.array(columns(name), ndmin=2).T.copy() for name in ("weight", "number"))
    weights = weights if like.weights.ndim > 1 else weights.ravel()
    return Events(keys, outcomes, weights, times, columns("kept"), numbers)
