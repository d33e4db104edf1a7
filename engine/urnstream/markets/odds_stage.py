"""The stage that sets an event's odds against the forecast from before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, allocate
from urnstream.kernels.counting import ties
from urnstream.kernels.counting.event import FILL
from urnstream.kernels.pricing import signals
from urnstream.kernels.pricing.books import pair_prices
from urnstream.kernels.pricing.prices import fill_blend
from urnstream.markets import checks
from urnstream.markets.columns import ByOutcome, cells_of, rows_of
from urnstream.markets.odds import beta_edges, costs_and_odds, kelly_contracts, net_odds, read_books
from urnstream.state.forecasts import ForecastBatch


@dataclass(frozen=True)
class OddsStage:
    """It leaves more columns for later stages.

    `own_back` and `own_lay` are the record's own prices, and `back` and `lay` its event's. `a` and
    `b` are the Beta that the signals rest on.
    """

    back_columns: ByOutcome | None
    lay_columns: ByOutcome | None
    two_sided: bool
    pending: bool = False
    margin: str = "multiplicative"
    market_prior: float | str | None = None
    kelly: float = 1.0
    fee: float = 0.0
    commission: float = 0.0
    looks_back = True

    def __post_init__(self) -> None:
        if self.market_prior not in (None, "learn"):
            checks.within("market_prior, unless it is 'learn',", self.market_prior, 1e-6, 1e15)

    @property
    def cell_columns(self) -> list[str]:
        names = ["market", "odds", "edge", "confidence", "stake"]
        names += ["blend"] if self.market_prior else []
        return [*names, "lay_odds", "lay_edge", "lay_stake"] if self.two_sided else names

    @property
    def row_columns(self) -> dict[str, pa.DataType]:
        return {"market_strength": pa.float64()} if self.market_prior else {}

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        before, back = batch.before, cells_of(batch, "odds", self.back_columns)
        lay = cells_of(batch, "lay", self.lay_columns) if self.two_sided else np.empty(0)
        if "fill" in batch.events.numbers:
            batch.columns |= {"own_back": back.copy(), "own_lay": lay.copy()}
        if self.pending:
            books, dropped = batch.states.lists("prices"), np.zeros(1, np.int64)
            books.run(pair_prices, len(before), rows_of(batch), back, lay, dropped)
            batch.tallies["dropped_prices"] += int(dropped[0])
        batch.columns |= {"back": back, "lay": lay}
        market = cache(lambda: read_books(before.offsets, back, lay, self.margin))
        strengths = self._strengths(batch, market)

        def finish() -> Mapping[str, Any]:
            unusable = np.isnan(market()[before.offsets[:-1]])
            if len(kinds := batch.events.kinds):
                unusable &= kinds < FILL
            batch.tallies["unusable_odds"] += int(unusable.sum())
            a, b = before.a, before.b
            if strengths is not None:
                a, b = a.copy(), b.copy()
                fill_blend(before.offsets, strengths, market(), before.counts, before.prior, a, b)
            elif (too_late := before.too_late).any():  # the prior alone is nothing to bet on
                a = np.where(too_late[before.rows], np.nan, a)
            p = np.add(a, b, out=allocate(len(a), np.float64))
            np.divide(a, p, out=p)
            columns = {"market": market(), "a": a, "b": b, "blend": p, "market_strength": strengths}
            ask, odds = costs_and_odds(back, self.fee, self.commission)
            columns |= {"odds": odds, **beta_edges(a, b, odds)._asdict()}
            return columns | self._stakes(batch, p, ask, lay)

        return finish

    def _stakes(self, batch: ForecastBatch, p: Floats, ask: Floats, lay: Floats) -> dict[str, Any]:
        """To lay an outcome is to back all the others, and its stake is the liability."""
        bid = np.nan_to_num(lay - self.fee * lay * (1 - lay)) if len(lay) else np.zeros(len(ask))
        contracts = kelly_contracts(batch.before.offsets, p, ask, bid, self.commission)
        contracts *= self.kelly
        stake = np.maximum(contracts, 0, out=allocate(len(ask), np.float64))
        stake *= ask
        columns = {"stake": stake, "cost": ask, "proceeds": bid}
        if self.two_sided:
            against = net_odds(1 - lay, self.fee, self.commission)
            with np.errstate(divide="ignore"):
                columns |= {"lay_odds": against / (against - 1), "lay_edge": (1 - p) * against - 1}
            columns["lay_stake"] = np.maximum(-contracts, 0) * (1 - bid) + 0 * lay
        return columns

    def _strengths(self, batch: ForecastBatch, market: Callable[[], Floats]) -> Floats | None:
        before, events = batch.before, batch.events
        if self.market_prior != "learn":
            return np.full(len(events), float(self.market_prior)) if self.market_prior else None
        happened, strengths = before.cells_of(events.outcomes), np.empty(len(events))
        signals.fill_strengths(
            batch.states.of_stream("market_prior", signals.BLEND_FIELDS),
            events.kinds,
            market()[happened],
            before.counts[happened],
            before.sums(before.counts),
            events.times,
            lateness := np.empty_like(before.lateness),
            strengths,
        )
        batch.tallies["went_back"] += int((lateness == ties.WENT_BACK).sum())
        return strengths
