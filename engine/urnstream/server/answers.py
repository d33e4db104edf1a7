"""Answers from a state. Under its lock records are only copied; intervals come afterwards."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import NO_TIME, to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT, as_bytes
from urnstream.events.checks import check_time
from urnstream.kernels.counting.layout import CLOCK, SEQ, SIZE, START
from urnstream.model.predictive import MOST_DRAWS
from urnstream.server.questions import Options, Search
from urnstream.server.quoter import Quoter
from urnstream.state.dirichlet import DirichletState
from urnstream.state.queries import plan_for
from urnstream.state.records import Records
from urnstream.state.rows import RowLayout, forecast_slots

MAX_CELLS = 50_000
MAX_CELL_DRAWS = 100_000_000
_LOCK_SECONDS = 5
_BOUNDED = ("p", "lower", "upper", "count_lower", "count_upper")

Answer = dict[str, Any]


class Busy(Exception):
    """The engine has held the state for too long."""


class Answerer:
    def __init__(self, state: DirichletState, job: Mapping[str, Any]) -> None:
        self.state, self._job = state, job
        self._quoter = Quoter(job, state.model) if job.get("quotes") else None
        self.forecasts([""], Options())  # so that no request compiles kernels under the lock

    def forecasts(self, keys: Sequence[str], options: Options) -> list[Answer]:
        """Each key's output row, or its long rows, all as of one moment."""
        model, job = self.state.model, {} if options.layout else self._job
        top = options.top or job.get("top")
        form = RowLayout.checked(
            model, None, options.layout or (None if top else job.get("layout")), top
        )
        horizon, asked = options.horizon or model.horizon, bool(options.horizon or options.level)
        plan = plan_for(model, horizon, options.level)
        at = NO_TIME if options.at is None else check_time(options.at, None)
        texts = pa.array(map(as_bytes, keys), TEXT)
        with self._locked() as records:
            slots = records.index.numbers(texts, add=False)
            listed = np.flatnonzero((slots >= 0) | (records.defaults > 0))
            slots = slots[listed]
            locations = records.locations_of(slots)
            if asked or len(keys) > 1:
                _check_cost(int(locations[:, SIZE].sum()), horizon)
            out = forecast_slots(records, slots, records.pool, plan, horizon, at, wide=False)
            times = np.full(len(slots), NO_TIME)
            seen = out.seq > 0
            times[seen] = records.data[locations[seen, START] + CLOCK].view(np.int64)
            fresh = self._quoter.fresh(records, slots, out.seq, times, at) if self._quoter else seen

        cells, row, labels = out.long_cells(len(slots), form.top)
        values = out.bounded(cells) if asked or model.intervals else [out.p[cells]]
        columns = {name: column.tolist() for name, column in zip(_BOUNDED, values, strict=False)}
        extra: Answer = {}
        if self._quoter:
            quoted = texts.take(to_arrow(listed))
            sides = self._quoter.quotes(quoted, records.labels.texts(), out, fresh)._asdict()
            for name, side in sides.items():
                columns[name] = [None if math.isnan(x) else x for x in side[cells].tolist()]
            extra = {"position_known": self._quoter.position_known}
        names = out.names(labels) if model.markets else [model.outcomes[i] for i in labels]
        spans = pairwise(np.searchsorted(row, np.arange(len(slots) + 1)).tolist())

        answers: list[Answer] = [{"key": key, "seen": False, "rows": []} for key in keys]
        for i, (place, span) in enumerate(zip(listed.tolist(), spans, strict=True)):
            head: Answer = {"key": keys[place]}
            if self._job.get("time") or model.timed:
                head["time"] = _iso(times[i])
            head |= {"seq": int(out.seq[i]), "n": float(out.n[i])}
            head["dispersion"] = float(out.dispersion[i])
            if form.wide:
                body = head | {
                    f"{name}_{names[c]}": column[c]
                    for c in range(*span)
                    for name, column in columns.items()
                }
            else:
                body = {
                    "rows": [
                        head | {"label": names[c]} | {n: column[c] for n, column in columns.items()}
                        for c in range(*span)
                    ]
                }
            answers[place] = {"key": keys[place], "seen": bool(seen[i])} | body | extra
        return answers

    def probability(self, key: str, counts: Mapping[str, int]) -> Answer:
        if (draws := sum(counts.values())) > MOST_DRAWS:
            raise UrnstreamError(f"The counts sum to {draws:,}. Keep them within {MOST_DRAWS:,}.")
        with self._locked():
            posterior, seen = self.state.posterior(key), self.state.predict(key).seq > 0
        log = float(posterior.predictive(draws).logpmf(counts))
        answer = {"key": key, "seen": seen, "draws": draws}
        return answer | {"probability": math.exp(log), "log_probability": log}

    def keys(self, page: Search) -> Answer:
        with self._locked() as records:
            texts, seq, kept = records.index.texts(), records.head(SEQ).copy(), records.kept()
        if page.search:
            found = pc.match_substring(texts, page.search, ignore_case=True)
            kept &= found.to_numpy(zero_copy_only=False)
        slots, end = np.flatnonzero(kept), page.offset + page.limit
        total = len(slots)
        if page.order == "busiest":
            ranks = slots - seq[slots] * len(seq)  # ties go by slot, so that pages do not overlap
            first = np.argpartition(ranks, end)[:end] if end < total else np.arange(total)
            slots = slots[first[np.argsort(ranks[first])]]
        slots = slots[page.offset : end]
        pairs = zip(texts.take(to_arrow(slots)).to_pylist(), seq[slots], strict=True)
        return {"total": total, "keys": [{"key": key, "seq": int(n)} for key, n in pairs]}

    @contextmanager
    def _locked(self) -> Iterator[Records]:
        if not self.state.lock.acquire(timeout=_LOCK_SECONDS):
            raise Busy
        try:
            yield self.state.records
        finally:
            self.state.lock.release()


def _check_cost(cells: int, horizon: int) -> None:
    if cells > (most := min(MAX_CELLS, MAX_CELL_DRAWS // horizon)):
        raise UrnstreamError(
            f"These keys have {cells:,} outcomes in all, and a horizon of {horizon:,} allows "
            f"{most:,}. Ask for fewer keys, or a shorter horizon."
        )


def _iso(time: np.int64) -> str | None:
    if time == NO_TIME:
        return None
    return str(np.datetime64(int(time), "ns")).rstrip("0").rstrip(".") + "Z"
