"""What a backtest adds up as it goes."""

import numpy as np

from urnstream.base.arrays import to_arrow
from urnstream.evaluation.forecasts import TimeOrder
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.profit_curve import ProfitCurve
from urnstream.evaluation.strategies import Betting, MarketMaking
from urnstream.events.key_index import KeyIndex
from urnstream.model.settings import Model
from urnstream.state.forecasts import ForecastBatch

EVENTS, BETS, STAKED, PROFIT, EXPECTED, OUR_LOSS, MARKET_LOSS, COLUMNS = range(8)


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

    @property
    def priced_events(self) -> int:
        """The results that had usable odds. One that had none can still settle a fill."""
        return int(self.means.blocks[:, EVENTS].sum())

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
