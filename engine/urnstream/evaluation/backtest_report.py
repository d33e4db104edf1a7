"""The page of `backtest --report`, for bets and for quotes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.evaluation import page, provenance
from urnstream.evaluation.backtest_result import Backtest
from urnstream.evaluation.ledger import Ledger
from urnstream.evaluation.page import axis
from urnstream.evaluation.profit_curve import EXPECTED, LOSS_SAVED, NUMBER, PROFIT, SQUARES, TIME
from urnstream.evaluation.provenance import counted
from urnstream.evaluation.verdicts import NOISE, side_of_zero

_FEW_TRADES = 100
_UNITS = {
    "stakes": "Each bet stakes 1, on an outcome whose edge, or expected profit for each 1 staked, "
    "is over --min-edge.",
    "bankrolls": "Each stake is a share of a bankroll of 1, by Kelly's rule, and winnings are not "
    "added to it. An event is bet on if some edge, or expected profit for each 1 staked, is over "
    "--min-edge.",
    "units": "Each fill buys or sells one contract, which pays 1 unit if its outcome happens, "
    "and stakes the most that it can lose.",
}
_BETS_FLATTER = "Every stake is taken to be accepted in full at the logged price."
_FILLS_FLATTER = (
    "A quote is taken to be filled, at our price, whenever the logged market reaches it. That "
    "allows for no queue and no delay, and for no trade that the log does not show."
)


def write_backtest_report(
    path: Path, inputs: Sequence[str], result: Backtest, ledger: Ledger, options: Mapping[str, Any]
) -> None:
    """`options` are the settings that only a backtest has."""
    points = ledger.curve.points()
    dated = np.ptp(points[:, TIME]) > 0 and not ledger.order.runs_backwards
    zone = provenance.zone_of(result.summary) if dated else None
    x_axis = axis(f"time in {zone}") if zone else axis("events with odds", hoverformat=",d")
    fall = ledger.curve.worst_fall
    sections = [
        *([_profits(result, points, fall, zone, x_axis)] if result.trades else []),
        _losses(points, zone, x_axis),
        *(page.table(*table) for table in result.tables()),
        provenance.what_was_run(inputs, result.summary, options),
    ]
    page.write(path, result.question, _answer(result, ledger), sections, [*_doubts(result, ledger)])


def _doubts(result: Backtest, ledger: Ledger) -> Iterator[str]:
    summary = result.summary
    yield from provenance.doubts(summary)
    if unusable := summary.unusable_odds:
        yield (
            f"{counted(unusable, 'event')} ({provenance.share(unusable, summary.accepted)}) had "
            "missing, invalid or crossed odds. The forecasts learned from them, but nothing was "
            "traded on them."
        )
    if 0 < result.trades < _FEW_TRADES:
        trades = counted(result.trades, result.trade)
        yield f"With only {trades}, one long shot can decide the result."
    if result.unit == "bankrolls" and ledger.curve.drawdown >= 1:
        yield "The worst drawdown exceeds the whole bankroll, and could have ended the betting."
    if ledger.order.runs_backwards:
        yield (
            "The keys are not in one order of time, so the charts and the drawdown follow the "
            "order of the log. Give --sort for the true ones."
        )


def _answer(result: Backtest, ledger: Ledger) -> Iterator[str]:
    figures = {name: value or 0.0 for name, value in result.figures.items()}
    events, trades = counted(ledger.priced_events, "event"), counted(result.trades, result.trade)
    if result.trades:
        yield result.headline
        yield (
            f"In {events} with odds, the forecasts that stood before them led to {trades}. "
            f"{_UNITS[result.unit]} After fees, the return on what was staked "
            f"was {_with_error(result, 'return', '+.1%')}, where the model expected "
            f"{figures['expected_return']:+.1%}. The worst drawdown, or fall in profit from its "
            f"peak, was {figures['drawdown']:,.2f} {result.unit}."
        )
    elif result.quotes:
        yield f"There were no fills: in {events} with odds, the market never reached a quote."
    else:
        yield f"There were no bets: in {events} with odds, no edge was over --min-edge."
        yield "An edge is the profit that the model expects for each 1 staked."
    side = side_of_zero(figures["log_loss_difference"], result.figures["log_loss_difference_se"])
    compared = {"below": "better than", "above": "worse than", "same": "the same as"}
    yield (
        f"The model's forecasts were {compared.get(side, 'not clearly different from')} the "
        "market's. By log loss, which is the mean of −ln p for what happened and is better when "
        f"lower, they scored {figures['log_loss']:.4f} against {figures['market_log_loss']:.4f}: a "
        f"difference of {_with_error(result, 'log_loss_difference', '+.4f')}."
    )
    flatters = _FILLS_FLATTER if result.quotes else _BETS_FLATTER
    yield f"{NOISE} {flatters} Past results promise no profit."


def _with_error(result: Backtest, name: str, spec: str) -> str:
    value, error = result.figures[name], result.figures[f"{name}_se"]
    return format(value, spec) + ("" if error is None else f" ± {error:{spec.lstrip('+')}}")


def _x(points: Floats, zone: str | None) -> Any:
    if zone is None:
        return points[:, NUMBER]
    times = provenance.wall_clock(points[:, TIME].astype(np.int64) * 10**6, zone)
    return np.datetime_as_string(times.view("M8[ms]"))


def _profits(
    result: Backtest, points: Floats, fall: Floats, zone: str | None, x_axis: dict[str, Any]
) -> str:
    x = _x(points, zone)
    caption = "The running profit, beside what the model expected."
    traces: list[dict[str, Any]] = [
        {"x": x, "y": points[:, PROFIT].round(4), "name": "made", "mode": "lines"},
        {"x": x, "y": points[:, EXPECTED].round(4), "name": "expected", "mode": "lines"},
    ]
    traces[0]["line"], traces[1]["line"] = {"color": "#2b7bd6"}, {"color": "#e08a1e", "width": 1}
    profit, error = abs(points[:, PROFIT]).max(), result.figures["profit_se"]
    if abs(points[-1, EXPECTED]) > 3 * max(profit, 2 * (error or 0)):
        traces[1]["visible"] = "legendonly"
        caption = "The running profit. The far larger “expected” can be chosen in the legend."
    if result.figures["drawdown"]:
        ends = {"x": _x(fall, zone), "y": fall[:, PROFIT], "hoverinfo": "skip"}
        look = {"mode": "lines+markers", "line": {"color": "#d1495b", "dash": "dot"}}
        traces.append({"name": "drawdown", **ends, **look})
        caption += " Dots mark the worst drawdown."
    if error:
        # The band ends at two standard errors, and widens with the running sum of squares.
        luck = (2 * error * np.sqrt(points[:, SQUARES] / points[-1, SQUARES])).round(4)
        edge = {"x": np.r_[x, x[::-1]], "y": np.r_[luck, -luck[::-1]], "hoverinfo": "skip"}
        look = {"mode": "none", "fill": "toself", "fillcolor": "#7d879433"}
        traces.append({"name": "noise", **edge, **look})
        caption += " Luck alone could give a profit inside the grey band."
    return page.chart("Profit", caption, traces, x_axis, axis(result.unit, hoverformat="+,.2f"))


def _losses(points: Floats, zone: str | None, x_axis: dict[str, Any]) -> str:
    line = {"x": _x(points, zone), "y": points[:, LOSS_SAVED].round(3), "mode": "lines"}
    return page.loss_saved("the market", [line | {"name": "against the market"}], x_axis)
