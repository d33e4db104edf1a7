"""What `evaluate` found, as data and as tables of text."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from urnstream.evaluation.gains import named_gains
from urnstream.pipeline.summary import Summary

NAMES = {
    "model": "model",
    "flat": "flat prior",
    "pooled": "pooled frequencies",
    "multinomial": "plain multinomial",
    "log_loss": "log loss",
    "brier": "Brier score",
    "rps": "ranked probability",
    "calibration_error": "calibration error",
    "coverage": "coverage",
    "width": "width",
    "interval_score": "interval score",
}
_MEANINGS = {
    "brier": "The Brier score is the squared error of the probabilities.",
    "rps": "The ranked probability score also counts how far along the scale a forecast missed.",
    "calibration_error": "Calibration error is the mean gap between forecast and frequency.",
    "width": "Width is the upper bound less the lower.",
    "interval_score": "The interval score adds a penalty for each miss, and lower is better.",
}
FORECASTERS = ("model", "flat", "pooled")

Scores = dict[str, dict[str, dict[str, float | None]]]


@dataclass(frozen=True)
class Evaluation:
    """`scores["log_loss"]["flat"]` holds a `value`, the model's `difference` from it, and `se`."""

    scores: Scores
    intervals: Scores
    """Like `scores`, for the count intervals. It is empty if none could be checked."""
    calibration: list[dict[str, float]]
    by_key: pa.Table
    """The busiest key first."""
    notes: list[str]
    summary: Summary

    @property
    def gains(self) -> dict[str, Any] | None:
        """The log loss that the context saved: `all`, each of the `columns`, and `previous`."""
        state = self.summary.state
        return state.learned()["gains"] if state.model.contextual else None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "events": self.summary.forecast,
            "rejected": self.summary.rejected,
            "filtered": self.summary.filtered,
            "keys": len(self.by_key),
            "settings": self.summary.state.model.settings(),
            **{n: getattr(self, n) for n in ("scores", "intervals", "calibration", "notes")},
            **({"gains": self.gains} if self.gains else {}),
            "by_key": self.by_key.to_pylist(),
        }

    def overall(self) -> Iterator[tuple[str, list[list[str]], str]]:
        """For each table: its title, its rows of text with the headings first, and its terms."""
        model = self.summary.state.model
        yield "The next event (lower is better)", _compared(self.scores), _explained(self.scores)
        if self.gains:
            rows = [[name, f"{gain:.4f}"] for name, gain in named_gains(self.summary.state)]
            meaning = "A part's gain is against the same forecasts with that part missing."
            yield "What the context gained", [["part", "log loss saved"], *rows], meaning
        if self.intervals:
            title = f"{100 * model.level:.10g}% intervals for counts in the next {model.horizon:,}"
            yield title, _compared(self.intervals), _explained(self.intervals)

    def tables(self, keys: int) -> Iterator[tuple[str, list[list[str]]]]:
        """Titles and rows for a terminal, with so many of the busiest keys."""
        yield from ((title, rows) for title, rows, _ in self.overall())
        shown = {"log_loss": "log loss", "log_loss_flat": "flat", "log_loss_pooled": "pooled"}
        if self.intervals:
            shown |= {"coverage": "coverage", "coverage_multinomial": "plain", "width": "width"}
        rows = [
            [row["key"], f"{row['events']:,}", *(_number(name, row[name]) for name in shown)]
            for row in self.by_key[:keys].to_pylist()
        ]
        yield "The busiest keys", [["key", "events", *shown.values()], *rows]


def _number(score: str, value: float | None, sign: str = "") -> str:
    style = (
        ".1%" if "coverage" in score else ".1f" if score in ("width", "interval_score") else ".4f"
    )
    return "–" if value is None else format(value, sign + style)


def _explained(scores: Scores) -> str:
    meanings = [_MEANINGS[score] for score in scores if score in _MEANINGS]
    return " ".join([*meanings, "“s.e.” is the standard error of the difference beside it."])


def _compared(scores: Scores) -> list[list[str]]:
    rows = [["score", "forecast", "value", "model − it", "± s.e."]]
    for score, entries in scores.items():
        for who, entry in entries.items():
            row = [NAMES[score] * (who == "model"), NAMES[who], _number(score, entry["value"])]
            compared = "difference" in entry
            row += [_number(score, entry["difference"], "+") if compared else ""]
            rows += [[*row, _number(score, entry["se"]) if compared else ""]]
    return rows
