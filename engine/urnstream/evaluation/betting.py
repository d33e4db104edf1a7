"""A backtest: bet on each event from the forecast that stood before it."""

from collections.abc import Iterator
from dataclasses import dataclass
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
from urnstream.events.key_index import KeyIndex
from urnstream.markets.checks import within
from urnstream.model.settings import Model
from urnstream.pipeline.destinations import require_writable
from urnstream.pipeline.loop import PathLike, Summary, Watch, drive
from urnstream.pipeline.settings import Settings
from urnstream.state.forecasts import ForecastBatch

EVENTS, BETS, STAKED, PROFIT, EXPECTED, OUR_LOSS, MARKET_LOSS, COLUMNS = range(8)
MIN_EDGE = 0.05


@dataclass(frozen=True)
class Backtest:
    """Money is in stakes of 1, or with Kelly stakes in bankrolls, which are not compounded."""

    figures: dict[str, float | None]
    """Over the events that had usable odds. Each `…_se` is a standard error."""
    summary: Summary

    def to_dict(self) -> dict[str, Any]:
        counts = {"events": self.summary.accepted, "rejected": self.summary.rejected}
        return counts | {"unusable_odds": self.summary.unusable_odds} | self.figures

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        def cell(name: str, form: str) -> str:
            return "" if self.figures.get(name) is None else format(self.figures[name], form)

        for title, lines in _TABLES.items():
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
    def __init__(self, settings: Settings, min_edge: float) -> None:
        self._settings, self._min_edge = settings, within("min_edge", min_edge, 0, np.inf)
        self.means, self._keys = RunningMeans(COLUMNS), KeyIndex()
        self.order = TimeOrder()
        self._profit = self._peak = self._drawdown = 0.0

    def add(self, model: Model, batch: ForecastBatch) -> None:
        before, columns = batch.before, batch.columns
        self.order.note(batch.events.times)
        happened = before.cells_of(batch.events.outcomes)
        if not len(priced := np.flatnonzero(~np.isnan(columns["market"][happened]))):
            return
        edge, p = columns["edge"], columns["blend" if self._settings.market_prior else "p"]
        stakes = 1.0 * (edge > self._min_edge)
        if self._settings.kelly is not None:
            # Kelly's stakes hedge each other, so an event takes all of them or none.
            stakes = columns["stake"] * (before.sums(stakes) > 0)[before.rows]
        values = np.ones((len(before), COLUMNS))
        values[:, BETS], values[:, STAKED] = before.sums(stakes > 0), before.sums(stakes)
        values[:, PROFIT] = (stakes * columns["odds"])[happened] - values[:, STAKED]
        values[:, EXPECTED] = before.sums(stakes * edge)
        values[:, OUR_LOSS] = -np.log(p[happened])
        values[:, MARKET_LOSS] = -np.log(columns["market"][happened])
        values, keys = values[priced], batch.events.keys.take(to_arrow(priced))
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
    report: PathLike | None = None,
    **settings: Any,
) -> Backtest:
    """Do what `urnstream backtest` does. `inputs` may be a table. Keywords are its options."""
    with settings_of(inputs, config, settings) as given:
        return backtest_with(given, config, min_edge, report, lambda _: None)


def backtest_with(
    settings: Settings,
    config: PathLike | None,
    min_edge: float,
    report: PathLike | None,
    watch: Watch,
) -> Backtest:
    if not settings.odds or settings.counts:
        raise UrnstreamError("A backtest needs single events and their odds. Give --odds COL,….")
    if report:
        page.require_plotly()
        require_writable(report, Kind.REPORT, settings, config)
    ledger = _Ledger(settings, min_edge)

    def on_batch(summary: Summary) -> None:
        # What is learned across keys would carry one key's later results to another's earlier bet.
        pooled = summary.state.model.adaptive or settings.market_prior == "learn"
        if summary.state.late_events or (pooled and ledger.order.runs_backwards):
            raise UrnstreamError(OUT_OF_ORDER)
        watch(summary)

    unpriced = scoring(settings)
    summary = drive(
        replace(unpriced, odds=settings.odds, intervals=False),
        follow=False,
        watch=on_batch,
        take=ledger.add,
    )
    if not ledger.means.rows:
        raise UrnstreamError(
            "No event has usable odds. Give decimal odds above 1, or prices below 1."
        )
    result = Backtest(ledger.figures(), summary)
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
