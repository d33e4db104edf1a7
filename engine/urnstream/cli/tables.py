"""Forecasts and scores as tables on a terminal."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from rich import box
from rich.console import Console
from rich.table import Column, Table

from urnstream.base.arrays import to_arrow
from urnstream.base.errors import printable, quoted
from urnstream.state.dirichlet import DirichletState

_SHOWN_KEYS = 50
SHOWN_OUTCOMES = 6
_SIGNALS = dict.fromkeys(("p", "market", "blend"), ".1%") | {"odds": ".2f", "edge": "+.1%"}
_SIGNALS |= {"stake": ".1%", "lay_edge": "+.1%", "lay_stake": ".1%"}
_SIGNALS |= dict.fromkeys(("position", "bid", "ask"), "g") | {"unquoted": ""}

log = logging.getLogger("urnstream")
# Keys and labels are the user's text, so nothing in them may be read as markup.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


def warn_of_context(state: DirichletState, keys: list[str], given: dict[str, str]) -> None:
    """A value that is misspelt, like one that is left out, tells the forecast nothing."""
    if not keys:
        return
    for name in state.model.context:
        others = {column: value for column, value in given.items() if column != name}
        if name not in given:
            log.warning("The forecast is for an unknown %s. Give --context %s=VALUE.", name, name)
        elif (
            state.predict(keys[0], context=given).p == state.predict(keys[0], context=others).p
        ).all():
            log.warning("Nothing has been learned of %s = %s.", name, quoted(given[name]))


def busiest_keys(state: DirichletState, count: int) -> list[str]:
    keys, seq = state.table.live_keys()
    events = -seq
    slots = (
        np.argpartition(events, count)[:count] if len(events) > count else np.arange(len(events))
    )
    slots = slots[np.lexsort((slots, events[slots]))]
    return list(keys.take(to_arrow(slots)).to_pylist())


def show_forecasts(
    console: Console,
    state: DirichletState,
    keys: list[str],
    horizon: int | None = None,
    level: float | None = None,
    at: str | None = None,
    title: str | None = None,
    top: int | None = None,
    context: dict[str, str] | None = None,
) -> None:
    model = state.model
    headings = ["key", "events", "outcome", "p"]
    caption = ""
    if model.intervals:
        headings += [f"{100 * (level or model.level):.10g}% interval"]
        headings += [f"next {horizon or model.horizon:,}", "disp."]
        caption = "Dispersion: the variance of the next counts over a multinomial's. "
    if len(keys) > _SHOWN_KEYS:
        caption += f"{len(keys) - _SHOWN_KEYS:,} more keys: name them, or give -o FILE."
    columns = (
        Column(name, overflow="fold")
        if name in ("key", "outcome")
        else Column(name, justify="right", no_wrap=True)
        for name in headings
    )
    table = Table(
        *columns,
        title=title,
        caption=caption,
        box=box.HORIZONTALS,
        pad_edge=False,
        collapse_padding=True,
    )
    asked = (horizon, level) if model.intervals else (None, None)
    for key in keys[:_SHOWN_KEYS]:
        rows = state.predict_many(
            [key], *asked, at=at, context=context, layout="long", top=top
        ).to_pylist()
        for line in _lines(rows, top or SHOWN_OUTCOMES):
            table.add_row(*map(printable, line))
        table.add_section()
    console.print(table)


def _lines(rows: list[dict[str, Any]], most: int) -> Iterator[list[str]]:
    hidden = max(0, len(rows) - most)
    rows = sorted(rows, key=lambda row: -row["p"])[:-hidden] if hidden else rows
    for row in rows:
        first = row is rows[0]
        line = [row["key"], f"{row['seq']:,}"] if first else ["", ""]
        line += [row["label"] or "(unseen)", f"{row['p']:.1%}"]
        if "lower" in row:
            line += [
                f"{row['lower']:.1%} – {row['upper']:>5.1%}",
                f"{row['count_lower']:,} – {row['count_upper']:>3,}",
                f"{row['dispersion']:.2f}×" if first else "",
            ]
        yield line
    if hidden:
        yield ["", "", f"{hidden:,} more"]


def show_tables(tables: Iterable[tuple[str, list[list[str]]]]) -> None:
    """Print titled rows of text, whose first row holds the headings."""
    for title, ((first, *headings), *rows) in tables:
        columns = (Column(name, justify="right", no_wrap=True) for name in headings)
        table = Table(
            Column(first, overflow="fold"),
            *columns,
            title=title,
            box=box.HORIZONTALS,
            pad_edge=False,
        )
        for row in rows:
            table.add_row(*map(printable, row))
        stdout.print(table)


def signal_lines(rows: pa.Table) -> list[list[str]]:
    """Headings, and then a line for each long row."""
    shown = {"key": "", "label": ""} | _SIGNALS
    names = [n for n in shown if n in rows.column_names and rows[n].null_count < len(rows)]
    return [names] + [
        ["" if row[name] is None else format(row[name], shown[name]) for name in names]
        for row in rows.select(names).to_pylist()
    ]
