"""The page of `evaluate --report`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from urnstream.base.arrays import Int64s
from urnstream.evaluation import page, provenance, verdicts
from urnstream.evaluation.forecasts import CellReader
from urnstream.evaluation.kernels import CHECKS, COVERED, EVENTS, LOG_LOSS
from urnstream.evaluation.key_list import key_sections
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.page import REFERENCE, axis
from urnstream.evaluation.result import FORECASTERS, NAMES, Evaluation
from urnstream.evaluation.traces import Traces

_COVERAGE_KEYS = 10
_PERCENT = {"tickformat": ".3~p", "hoverformat": ".3~p"}


def write_report(
    path: Path,
    inputs: Sequence[str],
    result: Evaluation,
    means: RunningMeans,
    traces: Traces,
    reader: CellReader,
    busiest: Int64s,
) -> None:
    labels = reader.labels.texts().to_pylist()
    doubts = list(provenance.doubts(result.summary))
    if one_outcome := len(traces.happened) == 1:
        doubts.append(
            f"Only one outcome, “{labels[min(traces.happened)]}”, ever happened. That is easy "
            "to forecast, so these scores say nothing of the model. Check --outcome."
        )
    sections = [
        *key_sections(result, traces, labels, busiest),
        _losses(means),
        _reliability(result),
        *_coverage(result, reader.model.level),
        *(page.table(*table) for table in reversed([*result.overall()])),
        provenance.what_was_run(inputs, result.summary, {}),
    ]
    answer = verdicts.answer(result, means.error(COVERED, CHECKS), one_outcome)
    page.write(path, "How good were the forecasts?", answer, sections, doubts)


def _coverage(result: Evaluation, level: float) -> Iterator[str]:
    if not result.intervals:
        return
    rows = result.by_key[:_COVERAGE_KEYS].to_pylist()
    places = np.arange(len(rows) + 1)
    traces = [
        {
            "x": [result.intervals["coverage"][who]["value"], *(row[column] for row in rows)],
            "y": places,
            "name": NAMES[who],
            "mode": "markers",
            "marker": {"size": [13] + [8] * len(rows), "opacity": 1, "line": {"width": 0}},
        }
        for who, column in (("model", "coverage"), ("multinomial", "coverage_multinomial"))
    ]
    promise = {"x": [level] * 2, "y": [-0.5, len(rows) + 0.5], "hoverinfo": "skip"}
    names = ["(all keys)", *(page.readable(row["key"]) for row in rows)]
    yield page.chart(
        "Promised against real coverage",
        "How often the intervals held, overall and for the busiest keys. "
        "Left of the dashed line, they were too narrow.",
        [*traces, {"name": "promised", **promise, **REFERENCE}],
        axis("intervals that held", **_PERCENT),
        axis("", tickvals=places, ticktext=names, range=[len(rows) + 0.7, -0.7], zeroline=False),
        hovermode="y unified",
    )


def _reliability(result: Evaluation) -> str:
    x, y, weights = np.array([[*row.values()] for row in result.calibration]).T
    model = {
        "x": x,
        "y": y,
        "name": "model",
        "mode": "markers",
        "marker": {"size": 4 + 18 * np.sqrt(weights / weights.max()), "line": {"width": 0}},
        "customdata": weights,
        "hovertemplate": "forecast %{x}<br>observed %{y}<extra>of %{customdata:,.0f}</extra>",
    }
    return page.chart(
        "Reliability",
        "Forecasts are grouped by their probability, and big points hold more of them. "
        "On the dashed line, outcomes happened as often as was forecast.",
        [model, {"x": [0, 1], "y": [0, 1], "name": "perfect", "hoverinfo": "skip", **REFERENCE}],
        axis("forecast", **_PERCENT),
        axis("observed", **_PERCENT),
        hovermode="closest",
    )


def _losses(means: RunningMeans) -> str:
    sums = np.vstack([0 * means.blocks[0], means.blocks.cumsum(axis=0)])
    traces = [
        {
            "x": sums[:, EVENTS],
            "y": (sums[:, LOG_LOSS + i] - sums[:, LOG_LOSS]).round(3),
            "name": f"against {NAMES[FORECASTERS[i]]}",
            "mode": "lines",
        }
        for i in (1, 2)
    ]
    return page.loss_saved("a baseline", traces, axis("events", hoverformat=",d"))
