"""Scoring a log: every forecast against the event that came next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats
from urnstream.base.errors import UrnstreamError
from urnstream.evaluation import kernels, page
from urnstream.evaluation.forecasts import Watch, read_forecasts, require_writable
from urnstream.evaluation.kernels import CHECKS, EVENTS, WEIGHT
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.scorer import Scorer
from urnstream.evaluation.traces import Traces
from urnstream.pipeline.loop import PathLike, Summary
from urnstream.pipeline.settings import Settings, gather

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
FORECASTERS = ("model", "flat", "pooled")
_SCORES = {"log_loss": kernels.LOG_LOSS, "brier": kernels.BRIER, "rps": kernels.RANKED}
_INTERVALS = {
    "coverage": kernels.COVERED,
    "width": kernels.WIDTH,
    "interval_score": kernels.WINKLER,
}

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

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "events": self.summary.accepted,
            "rejected": self.summary.rejected,
            "keys": len(self.by_key),
            "settings": self.summary.state.model.settings(),
            **{n: getattr(self, n) for n in ("scores", "intervals", "calibration", "notes")},
            "by_key": self.by_key.to_pylist(),
        }

    def tables(self, keys: int) -> Iterator[tuple[str, list[list[str]]]]:
        """Titles and rows of text, headings first, for a terminal or a page."""
        model = self.summary.state.model
        yield "The next event (lower is better)", _compared(self.scores)
        if self.intervals:
            title = f"{100 * model.level:.10g}% intervals for counts in the next {model.horizon:,}"
            yield title, _compared(self.intervals)
        shown = {"log_loss": "log loss", "log_loss_flat": "flat", "log_loss_pooled": "pooled"}
        if self.intervals:
            shown |= {"coverage": "coverage", "coverage_multinomial": "plain", "width": "width"}
        rows = [
            [row["key"], f"{row['events']:,}", *(_number(name, row[name]) for name in shown)]
            for row in self.by_key[:keys].to_pylist()
        ]
        yield "The busiest keys", [["key", "events", *shown.values()], *rows]


def _number(score: str, value: float | None, sign: str = "") -> str:
    style = ".1%" if "coverage" in score else ".1f" if score in _INTERVALS else ".4f"
    return "–" if value is None else format(value, sign + style)


def _compared(scores: Scores) -> list[list[str]]:
    rows = [["score", "forecast", "value", "model − it", "± s.e."]]
    for score, entries in scores.items():
        for who, entry in entries.items():
            row = [NAMES[score] * (who == "model"), NAMES[who], _number(score, entry["value"])]
            compared = "difference" in entry
            row += [_number(score, entry["difference"], "+") if compared else ""]
            rows += [[*row, _number(score, entry["se"]) if compared else ""]]
    return rows


def evaluate(
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    config: PathLike | None = None,
    ordered: bool = False,
    report: PathLike | None = None,
    watch: Watch = lambda _: None,
    **settings: Any,
) -> Evaluation:
    """Do what `urnstream evaluate` does. The settings have the names of its options."""
    given = gather({"inputs": inputs, **settings}, config)
    return evaluate_with(given, config, ordered, report, watch)


def evaluate_with(
    settings: Settings,
    config: PathLike | None,
    ordered: bool,
    report: PathLike | None,
    watch: Watch,
) -> Evaluation:
    if ordered and (settings.open or settings.finds_outcomes()):
        raise UrnstreamError(
            "--ordered needs every outcome's place. Name them in order in --outcomes, "
            "and leave out --open."
        )
    if report:
        page.require_plotly()
        require_writable(Path(report), settings, config)
    traces = Traces() if report else None
    scorer = Scorer(intervals=not settings.counts, traces=traces)
    reader, summary = read_forecasts(settings, scorer.take, watch)
    means, columns = scorer.means, dict[str, Any]()
    if not means.mean(WEIGHT, EVENTS):
        raise UrnstreamError("Every event has a weight of 0, so nothing can be scored.")

    asked = {name: column for name, column in _SCORES.items() if ordered or name != "rps"}
    scores = _gathered(means, asked, FORECASTERS, WEIGHT, columns)
    scores["calibration_error"] = {
        who: {"value": float(abs(bins[:, 1] - bins[:, 2]).sum() / bins[:, 0].sum())}
        for who, bins in zip(FORECASTERS, scorer.bins, strict=True)
    }
    weights, losses = means.by_key[:, WEIGHT], means.by_key[:, kernels.LOG_LOSS :]
    for baseline, key_errors in enumerate(scorer.key_errors, 1):
        errors = key_errors.errors(losses[:, 0] - losses[:, baseline], weights)
        columns[f"log_loss_{FORECASTERS[baseline]}_se"] = pa.array(
            errors, mask=~np.isfinite(errors)
        )
    intervals, notes = {}, []
    if means.mean(CHECKS, EVENTS):
        intervals = _gathered(means, _INTERVALS, ("model", "multinomial"), CHECKS, columns)
    elif reader.model.intervals:
        notes.append(
            "Count intervals were not checked: "
            + (
                "rows of counts do not say which events came next."
                if settings.counts
                else f"no key has {2 * reader.model.horizon:,} events. Give a shorter --horizon."
            )
        )
    if late := summary.state.late_events:
        notes.append(f"{late:,} forecasts saw events from after their own time. Give --sort.")
    events = means.by_key[:, EVENTS].astype(np.int64)
    order = np.argsort(-events, kind="stable")
    by_key = pa.table({"key": reader.keys.texts(), "events": events, **columns}).take(order)
    result = Evaluation(scores, intervals, _reliability(scorer.bins[0]), by_key, notes, summary)
    if report and traces:
        from urnstream.evaluation.report import write_report

        write_report(Path(report), settings.inputs, result, means, traces, reader, order)
    return result


def _gathered(
    means: RunningMeans,
    columns: dict[str, int],
    forecasters: Sequence[str],
    per: int,
    by_key: dict[str, Any],
) -> Scores:
    """The overall scores. Each key's own go into `by_key`."""
    scores: Scores = {name: {} for name in columns}
    weights = means.by_key[:, per]
    for name, first in columns.items():
        own = means.mean(first, per) or 0.0
        for column, who in enumerate(forecasters, first):
            value = means.mean(column, per) or 0.0
            entry = scores[name][who] = {"value": value}
            if column != first:
                entry |= {"difference": own - value, "se": means.error(first, per, minus=column)}
            values = means.by_key[:, column] / np.where(weights, weights, 1)
            by_key[f"{name}_{who}".removesuffix("_model")] = pa.array(values, mask=weights == 0)
    return scores


def _reliability(bins: Floats) -> list[dict[str, float]]:
    return [
        {"forecast": promised / weight, "observed": real / weight, "weight": weight}
        for weight, promised, real in bins.tolist()
        if weight
    ]
