"""The stage that quotes around each row's own forecast."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.kernels.pricing import signals
from urnstream.markets.columns import ByOutcome
from urnstream.markets.inventory import Inventory
from urnstream.markets.quoting import Terms
from urnstream.state.forecasts import ForecastBatch


class QuoteStage:
    cell_columns, looks_back = ("bid", "ask"), False
    row_columns: Mapping[str, pa.DataType] = {}

    def __init__(
        self, terms: Terms, before: bool, stale_seconds: float | None, columns: ByOutcome | None
    ) -> None:
        self._terms, self._before, self._columns = terms, before, columns
        self._stale = stale_seconds and 1e9 * stale_seconds
        self.inventory: Inventory | None = None

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        shown, events, inventory = (
            batch.before if self._before else batch.after,
            batch.events,
            self.inventory,
        )
        quoted = shown.n >= self._terms.min_events
        if self._stale:
            times = batch.states.of_keys("stale", signals.STALE_FIELDS)
            stream = batch.slots, shown.seq, events.kinds, events.times, batch.watermarks
            signals.fill_ages(times, *stream, self._stale, ages := np.empty(len(events)))
            quoted &= ages <= self._stale

        def finish() -> Mapping[str, Any]:
            held = inventory.of(events.keys, shown) if inventory else np.empty(0)
            if self._columns and "inventory" in events.numbers:
                held = self._columns.cells(shown, events.numbers["inventory"])
                batch.tallies["unusable_inventory"] += int((~np.isfinite(shown.sums(held))).sum())
            return self._terms.quote(shown.offsets, quoted, shown.a, shown.b, held)._asdict()

        return finish
