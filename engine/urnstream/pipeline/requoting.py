"""In a live run, the records that withdraw or renew quotes when no event comes to do it."""

import time
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import NO_TIME, Floats, Int64s, to_arrow
from urnstream.events.fields import Events
from urnstream.kernels.counting.event import REQUOTE
from urnstream.markets.quote_stage import (
    ARRIVED,
    DIGEST,
    LIVE_FIELDS,
    OUTDATED,
    STANDING,
    TIME,
    QuoteStage,
)
from urnstream.state.forecasts import ForecastBatch, Wanted
from urnstream.state.key_table import KeyTable
from urnstream.state.rows import RowLayout

_KEYS_PER_LOOK = 50_000
_SHARE_OF_TIME = 0.05


class Requoter:
    def __init__(self, stage: QuoteStage, table: KeyTable, layout: RowLayout) -> None:
        self._stage, self._table, self._layout = stage, table, layout
        self._next_look = 0.0
        self.tables_changed = True
        """Set it when the markets or the inventory are read, as they are at each start."""
        with table.lock:
            self._take_over_from_replay()

    def due(self) -> Events | None:
        """A requote for each key whose last row no longer holds."""
        if not self.tables_changed and (began := time.monotonic()) < self._next_look:
            return None
        with self._table.lock:
            began, state = time.monotonic(), self._state()
            due = state[:, OUTDATED] != 0
            if stale := self._stage.stale_seconds:
                due |= (state[:, STANDING] != 0) & (time.time() - state[:, ARRIVED] > stale)
            # A look takes a pass over the keys, so a large state is looked at less often.
            self._next_look = began + (time.monotonic() - began) / _SHARE_OF_TIME
            if self.tables_changed:
                self.tables_changed = False
                for slots, batch in self._forecasts(np.flatnonzero(state[:, ARRIVED])):
                    due[slots] |= self._stage.digest(batch) != state[slots, DIGEST]
            return self._requotes(np.flatnonzero(due)) if due.any() else None

    def _state(self) -> Floats:
        return self._table.stages.of_keys("quotes", LIVE_FIELDS)[: len(self._table)]

    def _forecasts(self, slots: Int64s) -> Iterator[tuple[Int64s, ForecastBatch]]:
        for start in range(0, len(slots), _KEYS_PER_LOOK):
            some = slots[start : start + _KEYS_PER_LOOK]
            yield some, self._table.ask(self._table.all_keys().take(to_arrow(some)), Wanted())

    def _take_over_from_replay(self) -> None:
        """A key that only a replay has quoted is treated as if its last record came just now."""
        state = self._state()
        for slots, batch in self._forecasts(np.flatnonzero(state[:, ARRIVED] == 0)):
            self._stage.remember(batch, state, slots, self._stage.reasons_not_to_quote(batch))
            state[slots, ARRIVED] = time.time() * (batch.after.seq > 0)
            state[slots, TIME] = batch.events.times.view(np.float64)
            state[slots, STANDING] *= batch.after.seq > 0

    def _requotes(self, slots: Int64s) -> Events:
        """Each has the time of its key's last record, so that it shows the same forecast."""
        times = self._state()[slots, TIME].view(np.int64)
        return Events(
            keys=self._table.all_keys().take(to_arrow(slots)),
            outcomes=np.full(len(slots), -1, np.int32),
            weights=np.empty(0),
            times=np.where(times == NO_TIME, 0, times) if self._layout.timed else times[:0],
            kept=[pa.nulls(len(slots), field.type) for field in self._layout.kept],
            kinds=np.full(len(slots), REQUOTE, np.int32),
        )
