"""A key's quotes now, on the terms of the run."""

import logging
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import Int32s, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.kernels.counting.layout import WATERMARK
from urnstream.kernels.pricing.signals import DRAWS, fill_ages
from urnstream.markets.inventory import Inventory
from urnstream.markets.quoting import Quotes, Terms
from urnstream.model.settings import Model, Span
from urnstream.pipeline.side_files import WatchedFile
from urnstream.state.records import Records
from urnstream.state.rows import Forecasts


class Quoter:
    def __init__(self, job: Mapping[str, Any], model: Model) -> None:
        self._terms = Terms(**{f.name: job[f.name] for f in fields(Terms) if f.name in job})
        self._stale = Span.duration(job["stale"], "stale") * 1e9 if job.get("stale") else None
        self._outcomes = None if model.markets else model.outcomes
        self._inventory: Inventory | None = None
        self._file: WatchedFile | None = None
        # Positions in the events' own columns are not part of the state.
        self.position_known = not job.get("inventory")
        try:
            self._file = WatchedFile(job.get("inventory_file"), self._read_inventory)
        except (UrnstreamError, OSError) as error:
            logging.getLogger("urnstream").warning("Quoting for no position: %s", error)
            self.position_known = False

    def fresh(
        self, records: Records, slots: Int32s, seq: Int64s, times: Int64s, at: int
    ) -> NDArray[np.bool_]:
        """Which keys `--stale` lets be quoted. It reads the records, so hold the lock."""
        if self._stale is None:
            return np.ones(len(slots), np.bool_)
        seen, notes, ages = seq > 0, np.zeros((len(slots), DRAWS)), np.empty(len(slots))
        if records.notes.shape[1]:
            notes[seen] = records.notes[slots[seen], :DRAWS]
        clock = max(at, int(records.counters[WATERMARK]))
        fill_ages(notes, np.arange(len(slots), dtype=np.int32), seq, times, clock, ages)
        return seen & (ages <= self._stale)

    def quotes(
        self, keys: pa.Array, labels: pa.Array, out: Forecasts, fresh: NDArray[np.bool_]
    ) -> Quotes:
        if self._file:
            self._file.refresh()
        offsets, held = out.offsets_of(len(keys)), np.empty(0)
        sizes, rows = np.diff(offsets), np.flatnonzero(fresh & (out.n >= self._terms.min_events))
        if self._inventory:
            row = np.repeat(np.arange(len(keys)), sizes)
            held = self._inventory.of(
                keys, row, labels, out.label_numbers(np.arange(len(row)), row)
            )
        return self._terms.quote(offsets[rows], sizes[rows], 1, out.a, out.b, held)

    def _read_inventory(self, path: str) -> None:
        self._inventory = Inventory(path, "utf-8", self._outcomes)
