"""Answers from a state. Under its lock records are only copied; intervals come afterwards."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import text_array, to_arrow, values_of
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.model.predictive import MOST_DRAWS
from urnstream.pipeline.job import Job
from urnstream.pipeline.settings import gather, in_panels
from urnstream.server.questions import Options, Search
from urnstream.state.dirichlet import DirichletState
from urnstream.state.key_table import KeyTable
from urnstream.state.rows import RowLayout

MAX_CELLS = 50_000
MAX_CELL_DRAWS = 100_000_000
_LOCK_SECONDS = 5

Answer = dict[str, Any]


class Busy(Exception):
    """The engine has held the state for too long."""


class Answerer:
    def __init__(self, state: DirichletState, job: Mapping[str, Any]) -> None:
        """`job` has the settings of the run that made the state, if one did."""
        self.state = state
        # Odds, and positions in the events' own columns, are not part of the state.
        unknown = {"inventory", "alarm", "alarm_level", *in_panels("Odds").keys() - {"fee"}}
        given = {name: value for name, value in job.items() if name not in unknown}
        given = {"outcome": None if job.get("counts") else "outcome"} | given
        given |= {"time": job.get("time") or ("time" if state.model.timed else None), "emit": None}
        given |= {"keep": None, "fee": job.get("fee") if job.get("quotes") else None}
        self._position_known = not job.get("inventory")
        try:
            self._job = Job.of(gather(given), state.model)
        except (UrnstreamError, OSError) as error:
            logging.getLogger("urnstream").warning("Quoting for no position: %s", error)
            self._job = Job.of(gather(given | {"inventory_file": None}), state.model)
            self._position_known = False
        self._layout = lru_cache(32)(self._layout_for)
        self.forecasts([""], Options())  # so that no request compiles kernels under the lock

    def forecasts(self, keys: Sequence[str], options: Options) -> list[Answer]:
        """Each key's output row, or its long rows, all as of one moment."""
        asked = bool(options.horizon or options.level)
        layout = self._layout(options.layout, options.top, asked or self.state.model.intervals)
        texts = text_array(keys)
        for file in self._job.files:
            file.refresh()
        with self._locked() as table:
            listed = np.flatnonzero(cells := table.cells(texts))
            if asked or len(keys) > 1:
                _check_cost(int(cells.sum()), options.horizon or table.model.horizon)
            how = layout.wanted, options.horizon, options.level, options.at
            batch = table.ask(texts.take(to_arrow(listed)), *how)
        [table_of_rows] = layout.staged([batch], layout.rows)
        if layout.timed:
            table_of_rows = table_of_rows.set_column(1, "time", _iso(table_of_rows["time"]))
        rows = iter(table_of_rows.to_pylist())
        sizes = np.minimum(np.diff(batch.after.offsets), layout.top or np.inf).astype(int).tolist()
        extra = {"position_known": self._position_known} if self._job.settings.quotes else {}
        answers: list[Answer] = [{"key": key, "seen": False, "rows": []} for key in keys]
        for place, seq, size in zip(listed.tolist(), batch.after.seq.tolist(), sizes, strict=True):
            body = next(rows) if layout.wide else {"rows": list(islice(rows, size))}
            answers[place] = {"key": keys[place], "seen": seq > 0} | body | extra
        return answers

    def _layout_for(self, layout: str | None, top: int | None, intervals: bool) -> RowLayout:
        own, settings = self._job.layout, self._job.settings
        if layout is None:
            top = top or settings.top
            layout = None if top else settings.layout
        same = {"timed": own.timed, "stages": own.stages}
        return RowLayout.checked(
            self.state.model, None, layout, top, intervals=intervals, of_events=False, **same
        )

    def probability(self, key: str, counts: Mapping[str, int]) -> Answer:
        if (draws := sum(counts.values())) > MOST_DRAWS:
            raise UrnstreamError(f"The counts sum to {draws:,}. Keep them within {MOST_DRAWS:,}.")
        with self._locked():
            posterior, seen = self.state.posterior(key), self.state.predict(key).seq > 0
        log = float(posterior.predictive(draws).logpmf(counts))
        answer = {"key": key, "seen": seen, "draws": draws}
        return answer | {"probability": math.exp(log), "log_probability": log}

    def keys(self, page: Search) -> Answer:
        with self._locked() as table:
            texts, seq = table.live_keys()
        slots, end = np.arange(len(seq)), page.offset + page.limit
        if page.search:
            found = pc.match_substring(texts, page.search, ignore_case=True)
            slots = slots[found.to_numpy(zero_copy_only=False)]
        total = len(slots)
        if page.order == "busiest":
            ranks = slots - seq[slots] * len(seq)  # ties go by slot, so that pages do not overlap
            first = np.argpartition(ranks, end)[:end] if end < total else np.arange(total)
            slots = slots[first[np.argsort(ranks[first])]]
        slots = slots[page.offset : end]
        pairs = zip(texts.take(to_arrow(slots)).to_pylist(), seq[slots], strict=True)
        return {"total": total, "keys": [{"key": key, "seq": int(n)} for key, n in pairs]}

    @contextmanager
    def _locked(self) -> Iterator[KeyTable]:
        if not self.state.lock.acquire(timeout=_LOCK_SECONDS):
            raise Busy
        try:
            yield self.state.table
        finally:
            self.state.lock.release()


def _check_cost(cells: int, horizon: int) -> None:
    if cells > (most := min(MAX_CELLS, MAX_CELL_DRAWS // horizon)):
        raise UrnstreamError(
            f"These keys have {cells:,} outcomes in all, and a horizon of {horizon:,} allows "
            f"{most:,}. Ask for fewer keys, or a shorter horizon."
        )


def _iso(times: pa.Array) -> pa.Array:
    texts = np.datetime_as_string(values_of(times, np.int64).view("M8[ns]")).tolist()
    return pa.array(
        [None if text == "NaT" else text.rstrip("0").rstrip(".") + "Z" for text in texts], TEXT
    )
