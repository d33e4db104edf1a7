"""What a backtest adds up as it goes, and what it found."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from urnstream.base.arrays import to_arrow
from urnstream.evaluation.forecasts import TimeOrder
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.profit_curve import ProfitCurve
from urnstream.evaluation.strategies import Betting, MarketMaking
from urnstream.events.key_index import KeyIndex
from urnstream.model.settings import Model
from urnstream.pipeline.loop import Summary
from urnstream.state.forecasts import ForecastBatch

EVENTS, BETS, STAKED, PROFIT, EXPECTED, OUR_LOSS, MARKET_LOSS, COLUMNS = range(8)


@dataclass(frozen=True)
class Backtest:
    figures: dict[str, float | None]
    """Over the events that had usable odds. Each `…_se` is a standard error."""
    summary: Summary
    quotes: bool = False
    """Whether it made a market. Each bet is then a fill of one contract, which stakes its risk."""
    unit: str = "stakes"
    """Of money: `stakes` of 1, Kelly's `bankrolls`, or `units`, of which a contract pays one."""

    @property
    def trade(self) -> str:
        return "fill" if self.quotes else "bet"

    @property
    def trades(self) -> int:
        return int(self.figures["bets"] or 0)

    def to_dict(self) -> dict[str, Any]:
        counts = {"events": self.summary.forecast, "rejected": self.summary.rejected}
        counts |= {"fills": self.trades} if self.quotes else {}
        return (
            counts | {"unusable_odds": self.summary.unusable_odds, "unit": self.unit} | self.figures
        )

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        def cell(name: str, form: str) -> str:
            return "" if self.figures.get(name) is None else format(self.figures[name], form)

        words = {"trades": f"{self.trade}s", "Trades": f"{self.trade.title()}s", "unit": self.unit}
        for title, lines in _TABLES.items():
            rows = [
                [label.format(**words), cell(n, form), cell(f"{n}_se", form.lstrip("+"))]
                for label, n, form in lines
            ]
            yield title.format(**words), [["", "value", "standard error"], *rows]


_TABLES = {
    "{Trades}, after fees": [
        ("{trades}", "bets", ",.0f"),
        ("turnover, in {unit}", "turnover", ",.2f"),
        ("profit, in {unit}", "profit", "+,.2f"),
        ("return on stakes", "return", "+.1%"),
        ("return that the model expected", "expected_return", "+.1%"),
        ("worst drawdown, in {unit}", "drawdown", ",.2f"),
    ],
    "Log loss (lower is better)": [
        ("model", "log_loss", ".4f"),
        ("market", "market_log_loss", ".4f"),
        ("model less market", "log_loss_difference", "+.4f"),
    ],
}


class Ledger:
    def __init__(self, strategy: Betting | MarketMaking, blends: bool) -> None:
        self._strategy, self._blends = strategy, blends
        self.means, self._keys = RunningMeans(COLUMNS), KeyIndex()
        self.order, self.curve = TimeOrder(), ProfitCurve()
        self.most_staked = 0.0
        """On one event."""

    def add(self, model: Model, batch: ForecastBatch) -> None:
        events, columns = batch.events, batch.columns
        results = np.flatnonzero(events.outcomes >= 0)
        self.order.note(events.times[results] if len(events.times) else events.times)
        happened = batch.before.cells_of(events.outcomes)[results]
        ours, market = (columns[n][happened] for n in ("blend" if self._blends else "p", "market"))
        values = np.empty((len(results), COLUMNS))
        values[:, EVENTS] = priced = ~np.isnan(market)
        values[:, BETS:OUR_LOSS] = self._strategy.trade(batch)[results]
        values[:, OUR_LOSS:] = np.where(priced, -np.log([ours, market]), 0).T
        if not len(kept := np.flatnonzero(priced | (values[:, BETS] > 0))):
            return
        values, keys = values[kept], events.keys.take(to_arrow(results[kept]))
        self.means.add(values, self._keys.numbers(keys, add=True).astype(int))
        self.most_staked = max(self.most_staked, float(values[:, STAKED].max()))
        times = events.times[results[kept]] // 10**6 if len(events.times) else np.zeros(len(kept))
        saved = values[:, MARKET_LOSS] - values[:, OUR_LOSS]
        self.curve.add(times.astype(float), values[:, PROFIT], values[:, EXPECTED], saved)

    def figures(self) -> dict[str, float | None]:
        means, sums = self.means, self.means.blocks.sum(axis=0).tolist()
        error = means.error(PROFIT, STAKED)
        return {
            "bets": int(sums[BETS]),
            "turnover": sums[STAKED],
            "profit": sums[PROFIT],
            "profit_se": error and error * sums[STAKED],
            "return": means.mean(PROFIT, STAKED),
            "return_se": error,
            "expected_return": means.mean(EXPECTED, STAKED),
            "drawdown": self.curve.drawdown,
            "log_loss": means.mean(OUR_LOSS, EVENTS),
            "market_log_loss": means.mean(MARKET_LOSS, EVENTS),
            "log_loss_difference": (sums[OUR_LOSS] - sums[MARKET_LOSS]) / sums[EVENTS],
            "log_loss_difference_se": means.error(OUR_LOSS, EVENTS, minus=MARKET_LOSS),
        }
