"""A report's table of keys, and the history that each row draws. Their size is bounded."""

from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, Int64s
from urnstream.evaluation import page, provenance
from urnstream.evaluation.provenance import counted
from urnstream.evaluation.result import Evaluation
from urnstream.evaluation.traces import FEWEST_POINTS, MOST_POINTS, Trace, Traces

MAX_LISTED = 1000
_MAX_OUTCOMES = 12
_MAX_CELLS = 80_000
_IN_DETAIL = 20
_MAX_LABEL = 100
_TABLE = """
<input id="search" type="search" placeholder="Search keys" aria-label="Search keys">
<table id="keys" class="folds" {}><thead></thead><tbody></tbody></table>
<div class="bar"><span id="range" class="faint grows"></span>
<button id="previous">Previous</button><button id="next">Next</button></div>
"""
_HISTORY = '<section id="history"><h2></h2><p class="faint"></p><figure></figure></section>'


def key_sections(
    result: Evaluation, traces: Traces, labels: list[str], numbers: Int64s
) -> list[str]:
    """`numbers` has the number by which `traces` knows each row of `result.by_key`."""
    columns = _columns(result.by_key)
    notable = _notable(columns)[:MAX_LISTED]
    listed, detailed = np.sort(notable), set(notable[:_IN_DETAIL].tolist())
    zone, model = provenance.zone_of(result.summary), result.summary.state.model
    keys, rows = result.by_key["key"].take(listed).to_pylist(), []
    for place, key, trace in zip(listed.tolist(), keys, traces.of(numbers[listed]), strict=True):
        row: dict[str, Any] = {name: column[place].item() for name, column in columns.items()}
        cells = _MAX_CELLS // (_IN_DETAIL if place in detailed else len(listed))
        history = _history(trace, int(row["events"]), cells, labels, zone, model.level)
        rows.append(row | {"key": page.readable(key), "history": history})
    caption = (
        "“Vs flat” and “vs pooled” are the model's log loss less each baseline's, ± a standard "
        "error. Above zero the model did worse, and a colour means by more than noise, which a few "
        "keys in a hundred reach by chance. Choose a heading to sort, or a row to draw it."
    )
    if left_out := len(result.by_key) - len(listed):
        caption += (
            f" Listed are the {len(listed):,} keys that are busiest, worst or best. "
            f"The other {left_out:,} are left out, but the JSON output has them all."
        )
    data = {"rows": rows, "zone": zone, "outcomes": [*map(_name, model.outcomes[:_MAX_OUTCOMES])]}
    return [page.section("Each key", caption, _TABLE.format(page.content(data))), _HISTORY]


def _columns(by_key: pa.Table) -> dict[str, Floats]:
    names = [name for name in ("events", "log_loss", "coverage") if name in by_key.column_names]
    columns = {name: by_key[name].to_numpy() for name in names}
    for baseline in ("flat", "pooled"):
        columns[baseline] = columns["log_loss"] - by_key[f"log_loss_{baseline}"].to_numpy()
        columns[f"{baseline}_se"] = by_key[f"log_loss_{baseline}_se"].to_numpy()
    return columns


def _notable(columns: dict[str, Floats]) -> Int64s:
    """Rows, taken in turn from the top of each way in which a key can stand out."""
    events = columns["events"]
    scores = [-events, *([columns["coverage"]] if "coverage" in columns else [])]
    for excess in (columns["flat"], columns["pooled"]):
        scores += [-excess * events, -excess, excess * events]
    tops = np.column_stack([np.argsort(score, kind="stable")[:MAX_LISTED] for score in scores])
    return np.array([*dict.fromkeys(tops.ravel().tolist())])


def _history(
    trace: Trace, events: int, cells: int, labels: list[str], zone: str, level: float
) -> dict[str, Any]:
    if not len(trace["key"]):
        return {"caption": "Its history was not kept, since so many keys were busier."}
    numbers, firsts, event = np.unique(trace["event"], return_index=True, return_inverse=True)
    present, outcome = np.unique(trace["label"], return_inverse=True)
    likeliest = np.argsort(-np.bincount(outcome, trace["p"]), kind="stable")[:_MAX_OUTCOMES]
    points = min(len(numbers), MOST_POINTS, max(cells // len(likeliest), FEWEST_POINTS))
    drawn = np.linspace(0, len(numbers) - 1, points).round().astype(int)
    outcomes = []
    for place in likeliest:
        series: dict[str, Any] = {"outcome": _name(labels[present[place]])}
        its = outcome == place
        for name in (name for name in ("p", "lower", "upper") if name in trace):
            values = np.full(len(numbers), np.nan)
            values[event[its]] = trace[name][its]
            series[name] = values[drawn].round(6)
        outcomes.append(series)

    caption = "Each outcome's probability before "
    caption += "each event" if points == events else f"{points:,} of its {counted(events, 'event')}"
    caption += f", with its {100 * level:.10g}% interval." if "lower" in trace else "."
    if len(present) > len(likeliest):
        caption += f" Of {len(present):,} outcomes, the {len(likeliest)} likeliest are here."
    if len(likeliest) > 6:
        caption += " Six are drawn: choose others in the legend."
    x, timed = numbers[drawn], False
    if "time" in trace:
        times = provenance.wall_clock(trace["time"][firsts[drawn]], zone)
        if timed := bool(np.ptp(times)):
            x = times
        else:
            moment = np.datetime_as_string(times[0].view("M8[ms]"), "s").replace("T", " ")
            caption += f" The time throughout is {moment}, in {zone}."
    return {"caption": caption, "x": x, "timed": timed, "outcomes": outcomes}


def _name(label: str) -> str:
    """Long labels are cut in the middle, since they may repeat under every key."""
    half = _MAX_LABEL // 2
    return page.readable(label if len(label) <= _MAX_LABEL else f"{label[:half]}…{label[-half:]}")
