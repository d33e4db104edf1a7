"""What a backtest found: its figures, its verdict, and tables of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from urnstream.evaluation.provenance import filtered_by_outcome
from urnstream.evaluation.verdicts import side_of_zero
from urnstream.pipeline.summary import Summary

_VERDICTS = {
    "above": "profit",
    "below": "loss",
    "noise": "noise",
    "unknown": "too_few",
    "same": "even",
}
_HEADLINES = {
    "profit": "Yes: they made {size}, which is more than noise.",
    "loss": "No: they lost {size}, which is more than noise.",
    "noise": "They {verb} {size}, but that is within noise, and may be luck.",
    "too_few": "They {verb} {size}, but are too few to tell skill from luck.",
    "even": "No: they broke even.",
    "incomplete": "This log cannot tell. They made {size} on the records that were accepted, but "
    "may have lost on the {left_out:,} that were not.",
    "no_trades": "There were no {trade}s.",
}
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


@dataclass(frozen=True)
class Backtest:
    figures: dict[str, float | None]
    """Over the events that had usable odds. Each `…_se` is a standard error."""
    summary: Summary
    quotes: bool = False
    """Whether it made a market. Each bet is then a fill of one contract, which stakes its risk."""
    unit: str = "stakes"
    """Of money: `stakes` of 1, Kelly's `bankrolls`, or `units`, of which a contract pays one."""
    most_staked: float = 0.0
    """On one event."""

    @property
    def trade(self) -> str:
        return "fill" if self.quotes else "bet"

    @property
    def trades(self) -> int:
        return int(self.figures["bets"] or 0)

    @property
    def question(self) -> str:
        return f"Would these {'quotes' if self.quotes else 'bets'} have paid?"

    @property
    def verdict(self) -> str:
        """`profit`, `loss`, `noise`, `too_few`, `even`, `incomplete` or `no_trades`."""
        if not self.trades:
            return "no_trades"
        profit, error = self.figures["profit"] or 0.0, self.figures["profit_se"]
        side = side_of_zero(profit, error)
        # Whether a record is left out can depend on its result, so each may have been a lost stake.
        at_worst = side_of_zero(profit - self._left_out * self.most_staked, error)
        return "incomplete" if side == "above" and at_worst != "above" else _VERDICTS[side]

    @property
    def headline(self) -> str:
        """The verdict, as an answer to the `question`."""
        profit, error = self.figures["profit"] or 0.0, self.figures["profit_se"]
        headline = _HEADLINES[self.verdict].format(
            verb="made" if profit > 0 else "lost",
            size=f"{abs(profit):,.2f}{'' if error is None else f' ± {error:,.2f}'} {self.unit}",
            left_out=self._left_out,
            trade=self.trade,
        )
        if self._left_out and self.verdict in _VERDICTS.values():
            return f"{headline} That is on the accepted records alone."
        return headline

    @property
    def _left_out(self) -> int:
        summary = self.summary
        return summary.rejected + summary.tallies["unsettled_prices"] + filtered_by_outcome(summary)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "verdict": self.verdict,
            "headline": self.headline,
            "events": self.summary.forecast,
            "rejected": self.summary.rejected,
            **({"fills": self.trades} if self.quotes else {}),
            "unusable_odds": self.summary.unusable_odds,
            "unit": self.unit,
            **self.figures,
        }

    def tables(self) -> Iterator[tuple[str, list[list[str]]]]:
        def cell(name: str, spec: str) -> str:
            return "" if self.figures.get(name) is None else format(self.figures[name], spec)

        words = {"trades": f"{self.trade}s", "Trades": f"{self.trade.title()}s", "unit": self.unit}
        for title, lines in _TABLES.items():
            rows = [
                [label.format(**words), cell(n, spec), cell(f"{n}_se", spec.lstrip("+"))]
                for label, n, spec in lines
            ]
            yield title.format(**words), [["", "value", "standard error"], *rows]
