"""A backtest: bet on each event from the forecast that stood before it."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.ownership import Kind
from urnstream.evaluation import page
from urnstream.evaluation.backtest_report import write_backtest_report
from urnstream.evaluation.forecasts import OUT_OF_ORDER, scoring, settings_of
from urnstream.evaluation.ledger import Backtest as Backtest
from urnstream.evaluation.ledger import Ledger
from urnstream.evaluation.strategies import Betting, MarketMaking
from urnstream.kernels.pricing.books import ENTRY
from urnstream.kernels.pricing.lists import LENGTH
from urnstream.markets.quoting import Terms
from urnstream.pipeline.config import gather
from urnstream.pipeline.destinations import require_writable
from urnstream.pipeline.loop import PathLike, Summary, Watch, drive
from urnstream.pipeline.settings import Settings, check_combination, in_panels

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
    ledger = Ledger(strategy, bool(settings.market_prior))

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
            "No event has usable odds. Check the columns of --odds, and --odds-format. "
            "Where prices come before their results, give --pending."
        )
    if settings.pending and (unsettled := _unsettled(summary)):
        summary.tallies["unsettled_prices"] = unsettled
    unit = "units" if quotes else "stakes" if settings.kelly is None else "bankrolls"
    result = Backtest(ledger.figures(), summary, quotes, unit)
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
