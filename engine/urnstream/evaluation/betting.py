"""A backtest: bet on each event from the forecast that stood before it."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from urnstream.base.errors import UrnstreamError
from urnstream.evaluation import page
from urnstream.evaluation.backtest_report import write_backtest_report
from urnstream.evaluation.backtest_result import Backtest as Backtest
from urnstream.evaluation.forecasts import OUT_OF_ORDER, scoring, settings_of
from urnstream.evaluation.ledger import Ledger
from urnstream.evaluation.strategies import Betting, MarketMaking
from urnstream.kernels.pricing.books import ENTRY
from urnstream.kernels.pricing.lists import LENGTH
from urnstream.markets.quoting import Terms
from urnstream.pipeline.config import gather
from urnstream.pipeline.loop import PathLike, Watch, drive
from urnstream.pipeline.settings import Settings, check_combination, given_for, in_panels
from urnstream.pipeline.summary import Summary

MIN_EDGE = 0.05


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
    """Refuse terms of quoting that are given without `quotes`. A config's are for its live runs."""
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
        page.require_possible(report, settings, config)
    commission = float(settings.commission or 0)
    strategy: Betting | MarketMaking = Betting(min_edge, settings.kelly is not None, commission)
    quoting: dict[str, Any] = {}
    if quotes:
        terms = given_for(Terms, settings)
        strategy = MarketMaking(Terms(**terms), commission)
        quoting = terms | {"quotes": True, "stale": settings.stale}
    ledger = Ledger(strategy, bool(settings.market_prior))

    def on_batch(summary: Summary) -> None:
        # What is learned across keys would carry one key's later results to another's earlier bet.
        pooled = summary.state.model.adaptive or settings.market_prior == "learn"
        if summary.state.late_events or (pooled and ledger.order.runs_backwards):
            raise UrnstreamError(OUT_OF_ORDER)
        watch(summary)

    summary = drive(
        replace(scoring(settings), odds=settings.odds, intervals=False, **quoting),
        follow=False,
        watch=on_batch,
        take=ledger.add,
    )
    if not ledger.priced_events:
        raise UrnstreamError(
            "No event has usable odds. Check the columns of --odds, and --odds-format. "
            "Where prices come before their results, give --pending."
        )
    if settings.pending and (unsettled := _unsettled(summary)):
        summary.tallies["unsettled_prices"] = unsettled
    unit = "units" if quotes else "stakes" if settings.kelly is None else "bankrolls"
    result = Backtest(ledger.figures(), summary, quotes, unit, ledger.most_staked)
    if report:
        options = {} if quotes else {"min_edge": min_edge}
        write_backtest_report(Path(report), settings.inputs, result, ledger, options)
    return result


def _unsettled(summary: Summary) -> int:
    """The events that were priced and got no result. Without ids, only each key's last is known."""
    table = summary.state.table
    entries = table.stages.lists("prices").places[: len(table), LENGTH] // ENTRY
    waiting = entries // np.maximum(table.cells(table.all_keys()), 1)
    return int(waiting.sum()) + summary.tallies["dropped_prices"]
