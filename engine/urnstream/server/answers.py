"""Answers from a state. Under its lock records are only copied; intervals come afterwards."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import text_array, to_arrow, values_of
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.events.context import parse_pairs
from urnstream.model.predictive import MOST_DRAWS
from urnstream.pipeline.asking import Asker, sides_of
from urnstream.pipeline.settings import by_label
from urnstream.server.questions import Draws, OneKey, Options, Search
from urnstream.state.dirichlet import DirichletState
from urnstream.state.key_table import KeyTable

MAX_CELLS = 50_000
MAX_CELL_DRAWS = 100_000_000
MAX_TOTAL_WORK = 50_000_000
_LOCK_SECONDS = 5

Answer = dict[str, Any]


class Busy(Exception):
    """The engine has held the state for too long."""


class Answerer:
    def __init__(self, state: DirichletState, job: Mapping[str, Any]) -> None:
        """`job` has the settings of the run that made the state, if one did."""
        self.state = state
        self.asker = Asker(state.table, job)
        self.forecasts([""], Options())  # so that no request compiles kernels under the lock

    def forecasts(self, keys: Sequence[str], options: Options) -> list[Answer]:
        """Each key's output row, or its long rows, all as of one moment."""
        asked = bool(options.horizon or options.level)
        book = (options.odds, options.lay) if isinstance(options, OneKey) else (None, None)
        intervals = asked or self.state.model.intervals
        layout = self.asker.layout(options.layout, options.top, intervals, sides_of(*book))
        texts, context = text_array(keys), parse_pairs(options.context)
        with self._locked() as table:
            listed = np.flatnonzero(cells := table.cells(texts))
            if asked or len(keys) > 1:
                _check_cost(int(cells.sum()), options.horizon or table.model.horizon)
            how = layout.wanted, options.horizon, options.level, options.at, context
            batch = table.ask(texts.take(to_arrow(listed)), *how)
        table_of_rows = self.asker.rows(batch, layout, *book)
        if layout.timed:
            table_of_rows = table_of_rows.set_column(1, "time", _iso(table_of_rows["time"]))
        rows = iter(table_of_rows.to_pylist())
        sizes = np.minimum(np.diff(batch.after.offsets), layout.top or np.inf).astype(int).tolist()
        extra = {"position_known": self.asker.position_known} if self.asker.settings.quotes else {}
        answers: list[Answer] = [{"key": key, "seen": False, "rows": []} for key in keys]
        for row, (place, size) in enumerate(zip(listed.tolist(), sizes, strict=True)):
            body = next(rows) if layout.wide else {"rows": list(islice(rows, size))}
            answers[place] = {"key": keys[place], "seen": bool(batch.after.seq[row])} | body | extra
            if len(batch.closed):
                answers[place]["closed"] = bool(batch.closed[row])
        return answers

    def predictive(self, asked: Draws) -> Answer:
        with self._locked():
            draws = self.state.predictive(asked.key, asked.m)
            answer: Answer = {"key": asked.key, "seen": self.state.predict(asked.key).seq > 0}
        answer |= {"m": draws.m, "dispersion": draws.dispersion}
        line, values = asked.more_than, by_label(asked.values)
        level = asked.level or self.state.model.level
        if values is None:
            _check_cost(len(draws.outcomes), max(draws.m, 1))
            means, (lowers, uppers) = draws.mean(), draws.interval(level)
            parts = zip(
                draws.outcomes, means.tolist(), lowers.tolist(), uppers.tolist(), strict=True
            )
            rows = [dict(zip(("label", "mean", "lower", "upper"), p, strict=True)) for p in parts]
            if line is not None:
                rows = [row | {"probability": draws.sf(row["label"], line)} for row in rows]
            return answer | {"rows": rows}
        total = draws.total(
            [values] if isinstance(values, str) else values, most_work=MAX_TOTAL_WORK
        )
        lower, upper = total.interval(level)
        answer |= {"mean": total.mean(), "lower": lower, "upper": upper}
        if line is not None:
            return answer | {"probability": total.sf(line)}
        return answer | {
            "totals": total.support.tolist(),
            "probabilities": total.probabilities.tolist(),
        }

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
