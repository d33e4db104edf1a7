"""The charts of `evaluate --report`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Int64s
from urnstream.evaluation import page
from urnstream.evaluation.forecasts import CellReader
from urnstream.evaluation.kernels import EVENTS, LOG_LOSS
from urnstream.evaluation.means import RunningMeans
from urnstream.evaluation.page import COLOURS, axis
from urnstream.evaluation.result import FORECASTERS, NAMES, Evaluation
from urnstream.evaluation.traces import Traces

_DRAWN_KEYS = 5
_COVERAGE_KEYS = 12
_LISTED_KEYS = 30
_LABEL_LENGTH = 28
_PROMISE = {"mode": "lines", "line": {"color": "#64748b", "dash": "dash", "width": 1}}


def write_report(
    path: Path,
    inputs: Sequence[str],
    result: Evaluation,
    means: RunningMeans,
    traces: Traces,
    reader: CellReader,
    busiest: Int64s,
) -> None:
    model, summary = reader.model, result.summary
    labels = reader.labels.texts().to_pylist()
    keys = result.by_key["key"][:_DRAWN_KEYS].to_pylist()
    histories = [
        _history(name, traces.of(key), labels, model.level)
        for name, key in zip(keys, busiest[:_DRAWN_KEYS], strict=True)
    ]
    charts = [*_coverage(result, model.level), _reliability(result), _losses(means)]
    *overall, by_key = (page.table(*table) for table in result.tables(_LISTED_KEYS))
    settings = model.settings()
    forgetting = [
        f"{n.replace('_', '-')} {settings[n]}" for n in ("half_life", "window") if settings[n]
    ]
    names = ", ".join(
        Path(name).name if name != "-" else "stdin" for name in inputs[:3]
    ) + ", …" * (len(inputs) > 3)
    about = (
        f"{names}: {summary.accepted:,} events, {len(result.by_key):,} keys, "
        f"{summary.rejected:,} set aside; "
        f"{'adaptive' if model.adaptive else ''.join(forgetting) or 'no forgetting'}. "
        "Each forecast was scored before its event was counted."
    )
    sections = [histories[0], *charts, *overall, *histories[1:], by_key]
    page.write(path, "How good were the forecasts?", [about, *result.notes], sections)


def _label(name: str) -> str:
    return page.text(name if len(name) <= _LABEL_LENGTH else name[: _LABEL_LENGTH - 1] + "…")


def _history(key: str, trace: dict[str, NDArray[Any]], labels: list[str], level: float) -> str:
    timed = "time" in trace
    order = np.argsort(trace["time" if timed else "event"], kind="stable")
    trace = {name: column[order] for name, column in trace.items()}
    x = np.datetime_as_string(trace["time"].view("M8[ns]"), "ms") if timed else trace["event"]
    mass = np.bincount(trace["label"], trace["p"])
    likeliest = np.sort(np.argsort(-mass)[: min(len(COLOURS), np.count_nonzero(mass))])
    lines: list[dict[str, Any]] = []
    for label, colour in zip(likeliest, COLOURS, strict=False):
        rows = trace["label"] == label
        shared = {"legendgroup": str(label), "mode": "lines"}
        if "lower" in trace:
            edge = np.r_[trace["lower"][rows], trace["upper"][rows][::-1]].round(5)
            band = {"fill": "toself", "fillcolor": f"{colour}30", "line": {"width": 0}}
            band |= {"showlegend": False, "hoverinfo": "skip"}  # type: ignore[dict-item]
            lines.append({"x": np.r_[x[rows], x[rows][::-1]], "y": edge, **band, **shared})
        line = {
            "name": _label(labels[label] or "(unseen)"),
            "line": {"color": colour, "width": 1.5},
        }
        lines.append({"x": x[rows], "y": trace["p"][rows].round(5), **line, **shared})
    bands = f", with {100 * level:.10g}% bands" if "lower" in trace else ""
    return page.chart(
        f"Key {key}",
        f"The likeliest outcomes' probabilities before each event{bands}.",
        lines,
        axis("" if timed else "the key's events"),
        axis("probability", range=[0, 1], tickformat=".0%"),
    )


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
            "marker": {"size": [13] + [8] * len(rows), "opacity": 1},
        }
        for who, column in (("model", "coverage"), ("multinomial", "coverage_multinomial"))
    ]
    traces.append({"x": [level] * 2, "y": [-0.5, len(rows) + 0.5], "name": "promised", **_PROMISE})
    names = ["<b>all keys</b>", *(_label(row["key"]) for row in rows)]
    yield page.chart(
        "Promised against real coverage",
        "How often the count intervals held, overall and for the busiest keys.",
        traces,
        axis("intervals that held", tickformat=".0%"),
        axis("", tickvals=places, ticktext=names, range=[len(rows) + 0.7, -0.7], zeroline=False),
    )


def _reliability(result: Evaluation) -> str:
    x, y, weights = np.array([[*row.values()] for row in result.calibration]).T
    sizes = 4 + 18 * np.sqrt(weights / weights.max())
    model = {"x": x, "y": y, "name": "model", "mode": "markers", "marker": {"size": sizes}}
    return page.chart(
        "Reliability",
        "What happened at each probability. Big points hold more.",
        [model, {"x": [0, 1], "y": [0, 1], "name": "perfect", **_PROMISE}],
        axis("forecast", tickformat=".0%"),
        axis("observed", tickformat=".0%"),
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
    return page.chart(
        "Cumulative log loss saved",
        "A baseline's loss less the model's. Upward is better.",
        traces,
        axis("events"),
        axis("nats"),
    )
