"""Scoring a log: every forecast against the event that came next."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats
from urnstream.base.errors import UrnstreamError
from urnstream.evaluation import kernels, page
from urnstream.evaluation.forecasts import read_forecasts, settings_of
from urnstream.evaluation.kernels import CHECKS, EVENTS, WEIGHT
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.report import write_report
from urnstream.evaluation.result import FORECASTERS, Evaluation, Scores
from urnstream.evaluation.scorer import Scorer
from urnstream.pipeline.loop import PathLike, Watch
from urnstream.pipeline.settings import Settings

_SCORES = {"log_loss": kernels.LOG_LOSS, "brier": kernels.BRIER, "rps": kernels.RANKED}
_INTERVALS = {
    "coverage": kernels.COVERED,
    "width": kernels.WIDTH,
    "interval_score": kernels.WINKLER,
}


def evaluate(
    inputs: Any = None,
    *,
    config: PathLike | None = None,
    ordered: bool = False,
    report: PathLike | None = None,
    watch: Watch = lambda _: None,
    **settings: Any,
) -> Evaluation:
    """Do what `urnstream evaluate` does. `inputs` may be a table. Keywords are its options."""
    with settings_of(inputs, config, settings) as given:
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
        page.require_possible(report, settings, config)
    make = partial(Scorer, intervals=not settings.counts, traced=bool(report))
    scorer, reader, summary, was_sorted = read_forecasts(settings, make, watch)
    means, columns = scorer.means, dict[str, Any]()
    if not means.mean(WEIGHT, EVENTS):
        raise UrnstreamError("Every event has a weight of 0, so nothing can be scored.")

    asked = {name: column for name, column in _SCORES.items() if ordered or name != "rps"}
    scores = _mean_scores(means, asked, FORECASTERS, WEIGHT, columns)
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
        intervals = _mean_scores(means, _INTERVALS, ("model", "multinomial"), CHECKS, columns)
    elif reader.model.intervals:
        cause = f"no key has {2 * reader.model.horizon:,} events. Give a shorter --horizon."
        if settings.counts:
            cause = "rows of counts do not say which events came next."
        notes.append(f"Count intervals were not checked: {cause}")
    if was_sorted:
        notes.append("The events were out of time order, so they were scored as with --sort.")
    events = means.by_key[:, EVENTS].astype(np.int64)
    order = np.argsort(-events, kind="stable")
    by_key = pa.table({"key": reader.keys.texts(), "events": events, **columns}).take(order)
    result = Evaluation(scores, intervals, _reliability(scorer.bins[0]), by_key, notes, summary)
    if report and scorer.traces:
        write_report(Path(report), settings.inputs, result, means, scorer.traces, reader, order)
    return result


def _mean_scores(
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
