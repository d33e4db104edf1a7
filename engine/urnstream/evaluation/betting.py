"""A backtest: bet on each event from the forecast that stood before it."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from urnstream.base.arrays import Floats, to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.ownership import Kind
from urnstream.evaluation import page
from urnstream.evaluation.forecasts import OUT_OF_ORDER, TimeOrder, scoring, settings_of
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.strategies import Betting, MarketMaking
from urnstream.events.key_index import KeyIndex
from urnstream.markets.quoting import Terms
from urnstream.model.settings import Model
from urnstream.pipeline.destinations import require_writable
from urnstream.pipeline.loop import PathLike, Summary, Watch, drive
from urnstream.pipeline.settings import Settings, check_combination, gather, in_panels
from urnstream.state.forecasts import ForecastBatch

EVENTS, BETS, STAKED, PROFIT, EXPECTED, OUR_LOSS, MARKET_LOSS, COLUMNS = range(8)
MIN_EDGE = 0.05


@dataclass(frozen=True)
class Backtest:
    """Money is in stakes of 1, or with Kelly stakes in bankrolls, which are not compounded."""

    figures: dict[str, float | None]
    """Over the events that had usable odds. Each `…_se` is a standard error."""
    summary: Summary
    quotes: bool = False
    """Whether it made a market. Each bet is then a fill of one contract, which stakes its risk."""

    def to_dict(self) -> dict[str, Any]:
        counts = {"events": self.summary.forecast, "rejected": self.summary.rejected}
        counts |= {"fills": int(self.figures["bets"] or 0)} if self.quotes else {}
        return counts | {"unusable_odds": self.summary.unusable_odds} | self.figures

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        def cell(name: str, form: str) -> str:
            return "" if self.figures.get(name) is None else format(self.figures[name], form)

        for title, lines in _TABLES.items():
            if self.quotes and title.startswith("Bets"):
                title, lines = "Fills, after fees", [("fills", *lines[0][1:]), *lines[1:]]
            rows = [
                [label, cell(n, form), cell(f"{n}_se", form.lstrip("+"))]
                for label, n, form in lines
            ]
            yield title, [["", "value", "standard error"], *rows]


_TABLES = {
    "Bets, after fees": [
        ("bets", "bets", ",.0f"),
        ("turnover", "turnover", ",.2f"),
        ("profit", "profit", "+,.2f"),
        ("return on stakes", "return", "+.1%"),
        ("return that the model expected", "expected_return", "+.1%"),
        ("worst drawdown", "drawdown", ",.2f"),
    ],
    "Log loss (lower is better)": [
        ("model", "log_loss", ".4f"),
        ("market", "market_log_loss", ".4f"),
        ("model less market", "log_loss_difference", "+.4f"),
    ],
}


class _Ledger:
    def __init__(self, strategy: Betting | MarketMaking, blends: bool) -> None:
        self._strategy, self._blends = strategy, blends
        self.means, self._keys = RunningMeans(COLUMNS), KeyIndex()
        self.order = TimeOrder()
        self._profit = self._peak = self._drawdown = 0.0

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
        profit = np.cumsum(np.r_[self._profit, values[:, PROFIT]])
        peak = np.maximum(np.maximum.accumulate(profit), self._peak)
        self._profit, self._peak = profit[-1], peak[-1]
        self._drawdown = max(self._drawdown, float((peak - profit).max()))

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
            "drawdown": self._drawdown,
            "log_loss": means.mean(OUR_LOSS, EVENTS),
            "market_log_loss": means.mean(MARKET_LOSS, EVENTS),
            "log_loss_difference": (sums[OUR_LOSS] - sums[MARKET_LOSS]) / sums[EVENTS],
            "log_loss_difference_se": means.error(OUR_LOSS, EVENTS, minus=MARKET_LOSS),
        }


def backtest(
    inputs: Any = None,
    *,
    config: PathLike | None = None,
    min_edge: float = MIN_EDGE,
    quotes: bool = False,
    report: PathLike | None = None,
    **settings: Any,
) -> Backtest:
    """Do what `urnstream backtest` does. `inputs` may be a table. Keywords are its options."""
    with settings_of(inputs, config, with_quotes(settings, quotes)) as given:
        return backtest_with(given, config, min_edge, quotes, report, lambda _: None)


def with_quotes(given: dict[str, Any], quotes: bool) -> dict[str, Any]:
    """A config's quotes are for its runs, but terms given here must be meant for this backtest."""
    if not quotes:
        check_combination(gather({name: given.get(name) for name in in_panels("Quotes")}))
    return given | {"quotes": quotes or None}


def backtest_with(
    settings: Settings,
    config: PathLike | None,
    min_edge: float,
    quotes: bool,
    report: PathLike | None,
    watch: Watch,
) -> Backtest:
    if not settings.odds or settings.counts:
        raise UrnstreamError("A backtest needs single events and their odds. Give --odds COL,….")
    if report:
        page.require_plotly()
        require_writable(report, Kind.REPORT, settings, config)
    commission = float(settings.commission or 0)
    strategy: Betting | MarketMaking = Betting(min_edge, settings.kelly is not None, commission)
    terms = {f.name: getattr(settings, f.name) for f in fields(Terms)} if quotes else {}
    if quotes:
        strategy = MarketMaking(
            Terms(**{n: v for n, v in terms.items() if v is not None}), commission
        )
        terms |= {"quotes": True, "stale": settings.stale}
    ledger = _Ledger(strategy, bool(settings.market_prior))

    def on_batch(summary: Summary) -> None:
        # What is learned across keys would carry one key's later results to another's earlier bet.
        pooled = summary.state.model.adaptive or settings.market_prior == "learn"
        if summary.state.late_events or (pooled and ledger.order.runs_backwards):
            raise UrnstreamError(OUT_OF_ORDER)
        watch(summary)

    unpriced = scoring(settings)
    summary = drive(
        replace(unpriced, odds=settings.odds, intervals=False, **terms),
        follow=False,
        watch=on_batch,
        take=ledger.add,
    )
    if not ledger.means.rows:
        raise UrnstreamError(
            "No event has usable odds. Check the columns of --odds, and --odds-format."
        )
    result = Backtest(ledger.figures(), summary, quotes)
    if report:
        _write_report(Path(report), result, ledger.means)
    return result


def _write_report(path: Path, result: Backtest, means: RunningMeans) -> None:
    running = means.blocks.cumsum(axis=0)
    events = page.axis("events with odds")

    def line(name: str, values: Floats) -> dict[str, Any]:
        return {"x": running[:, EVENTS], "y": values, "name": name, "mode": "lines"}

    losses = page.chart(
        "Against the market",
        "Cumulative log loss, the model's less the market's. Below zero, the model is ahead.",
        [line("model less market", running[:, OUR_LOSS] - running[:, MARKET_LOSS])],
        events,
        page.axis("nats"),
    )
    profits = page.chart(
        "Profit",
        "What the bets made, beside what the model expected of them.",
        [line("made", running[:, PROFIT]), line("expected", running[:, EXPECTED])],
        events,
        page.axis("stakes"),
    )
    about = (
        f"{means.rows:,} events with odds, each bet on from the forecast that stood before it. "
        "Every stake is taken to be filled at the logged price. Past results promise no profit."
    )
    tables = [page.table(*table) for table in result.tables()]
    page.write(path, "Would these bets have paid?", [about], [*tables, profits, losses])
