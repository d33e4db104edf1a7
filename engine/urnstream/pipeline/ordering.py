"""`--sort`: a replay's events in time order, from a log that may be larger than memory."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from urnstream.pipeline.feed import Step
from urnstream.pipeline.packing import pack, unpack
from urnstream.state.key_table import KeyTable

_PIECE_ROWS = 1024


def sorted_steps(read: Callable[[], Step | None], state: KeyTable, limit: int) -> Iterator[Step]:
    """The rejects as they come, then the events, with ties in input order.

    Each batch is sorted and set down in a file, and the runs are merged a piece at a time.
    """
    with tempfile.TemporaryDirectory(prefix="urnstream-") as folder:
        path, runs, writer, total = Path(folder, "runs.arrow"), 0, None, 0
        while (step := read()) is not None:
            if step.failure:
                raise step.failure
            final = replace(step, filtered=0)
            if len(step.events):
                order = np.arange(total, total + len(step.events))
                table = pack(step.events, state).append_column("order", [order]).sort_by("time")
                writer = writer or pa.ipc.new_file(str(path), table.schema)
                writer.write_table(table, _PIECE_ROWS)
                runs, total = runs + 1, total + len(table)
            yield replace(
                step, events=step.events[:0], progress=step.progress and step.progress / 2
            )
        if writer is None:
            return
        writer.close()
        done = 0
        with pa.OSFile(str(path)) as file:
            merged = _merged(pa.ipc.open_file(file), runs)
            for table in (t.slice(i, limit) for t in merged for i in range(0, len(t), limit)):
                done += len(table)
                events, progress = unpack(table, state), (1 + done / total) / 2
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
