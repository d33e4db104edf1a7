"""The stage that sets a row's odds against the forecast from before its event."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats
from urnstream.kernels.pricing import signals
from urnstream.markets import checks
from urnstream.markets.columns import ByOutcome
from urnstream.markets.odds import beta_edges, kelly_stakes, net_odds, read_books
from urnstream.state.forecasts import ForecastBatch


@dataclass(frozen=True)
class OddsStage:
    columns: ByOutcome
    margin: str = "multiplicative"
    market_prior: float | str | None = None
    kelly: float = 1.0
    fee: float = 0.0
    commission: float = 0.0
    looks_back = True

    def __post_init__(self) -> None:
        if self.market_prior not in (None, "learn"):
            checks.within("market_prior, unless it is 'learn',", self.market_prior, 1e-6, 1e15)
        for name in ("kelly", "fee", "commission"):
            checks.within(name, getattr(self, name), 0, 1)

    @property
    def cell_columns(self) -> list[str]:
        return [
            "market",
            "odds",
            "edge",
            "confidence",
            "stake",
            *["blend"] * bool(self.market_prior),
        ]

    @property
    def row_columns(self) -> dict[str, pa.DataType]:
        return {"market_strength": pa.float64()} if self.market_prior else {}

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        before = batch.before
        quoted = self.columns.cells(before, batch.events.numbers["odds"])
        prices, market = read_books(before.offsets, quoted, self.margin)
        batch.tallies["unusable_odds"] += int(np.isnan(market[before.offsets[:-1]]).sum())
        strengths = self._strengths(batch, market) if self.market_prior else None

        def finish() -> Mapping[str, Any]:
            a, b, columns = before.a, before.b, {"market": market}
            if strengths is not None:
                s, n = strengths[before.rows], before.sums(before.counts)[before.rows]
                # Measured dispersion lowers what the counts are worth, but not the price.
                share = (a + b) / (n + before.sums(before.prior)[before.rows])
                blend, size = (s * market + before.counts) / (s + n), s + share * n
                a, b = size * blend, size * (1 - blend)
                columns |= {"blend": blend, "market_strength": strengths}
            odds = net_odds(prices, self.fee, self.commission)
            stakes = self.kelly * kelly_stakes(before.offsets, a / (a + b), odds)
            return columns | {"odds": odds, "stake": stakes, **beta_edges(a, b, odds)._asdict()}

        return finish

    def _strengths(self, batch: ForecastBatch, market: Floats) -> Floats:
        before, events = batch.before, batch.events
        if self.market_prior != "learn":
            return np.full(len(events), float(self.market_prior or 0))
        happened, strengths = before.cells_of(events.outcomes), np.empty(len(events))
        signals.fill_strengths(
            batch.states.of_stream("market_prior", signals.BLEND_FIELDS),
            market[happened],
            before.counts[happened],
            before.sums(before.counts),
            events.times,
            strengths,
        )
        return strengths
