"""The stage that keeps our positions from fills, and settles them at results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats
from urnstream.kernels.pricing.books import Trades, fill_positions
from urnstream.kernels.pricing.lists import LENGTH
from urnstream.markets.columns import ByOutcome, cells_of, outcome_hashes, rows_of
from urnstream.markets.quote_stage import QuoteStage
from urnstream.markets.quoting import Terms
from urnstream.state.forecasts import ForecastBatch
from urnstream.state.stage_states import PINNED, StageStates

_NEVER_QUOTED = Terms(max_position=0)


@dataclass(frozen=True)
class PositionStage:
    columns: ByOutcome | None
    quoting: QuoteStage | None
    fee: float = 0.0
    commission: float = 0.0
    cell_columns, looks_back = ("position",), False
    row_columns: ClassVar[Mapping[str, pa.DataType]] = {"profit": pa.float64()}

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        states, shown = batch.states, batch.after
        quantities = np.nan_to_num(cells_of(batch, "fill", self.columns))
        prices, inventory = self._prices(batch, quantities), np.empty(0)
        if self.quoting and np.isnan(prices[quantities != 0]).any():
            inventory = self.quoting.other_inventory(batch, self.quoting.inventory)
        positions, realised = np.empty(len(shown.p)), np.empty(len(shown))
        open_positions = states.lists("positions")
        open_positions.run(
            fill_positions,
            len(shown),
            states.of_keys("profit", 1),
            states.of_stream("profit", 1),
            rows_of(batch),
            outcome_hashes(batch.events, shown.label_texts),
            Trades(quantities, prices, shown.a, shown.b, inventory),
            (self.quoting.terms if self.quoting else _NEVER_QUOTED).compiled,
            (float(self.fee), float(self.commission)),
            np.empty((3, len(positions))),
            positions,
            realised,
        )
        # A key must not expire while it has a position to settle.
        states.of_keys(PINNED, 1)[batch.slots, 0] = open_positions.places[batch.slots, LENGTH]
        return lambda: {"position": positions, "profit": realised}

    def _prices(self, batch: ForecastBatch, quantities: Floats) -> Floats:
        """The record's own price, or else the market's latest. A sale prefers the side to lay."""
        prices, traded = np.full(len(quantities), np.nan), np.flatnonzero(quantities)
        own = np.zeros(len(traded), np.bool_)
        # `OddsStage` leaves the event's latest book, and the record's own, which overrides it.
        books = [("back", "lay"), ("own_back", "own_lay")] if "own_back" in batch.columns else []
        for sides in books:
            back, lay = (batch.columns[side] for side in sides)
            sold = (quantities[traded] < 0) & (lay[traded] > 0) if len(lay) else False
            price = np.where(sold, (lay if len(lay) else back)[traded], back[traded])
            prices[traded], own = np.where(price > 0, price, prices[traded]), price > 0
        late = rows_of(batch).settled[batch.after.rows[traded]] != 0 if len(traded) else own
        batch.tallies.update(
            unpriced_fills=int((~own & ~late).sum()), unbooked_fills=int((~own & late).sum())
        )
        if (given := batch.events.numbers.get("fill")) is not None:
            batch.tallies["unmatched_fills"] += int((np.abs(given) > 0).sum()) - len(traded)
        return prices


def realised_profit(states: StageStates) -> float | None:
    """Over all keys, or None where there have been no fills to keep."""
    return float(states.shared["profit"][0]) if "profit" in states.shared else None


def keys_with_positions(states: StageStates) -> int:
    return int(np.count_nonzero(states.field(PINNED, 0)))
