"""What a person sees on the terminal."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Column, Table

from urnstream.base.arrays import to_arrow
from urnstream.base.errors import printable, quoted
from urnstream.cli.tallies import show_positions, show_tallies
from urnstream.evaluation.gains import named_gains
from urnstream.pipeline.loop import Summary
from urnstream.pipeline.settings import Settings
from urnstream.state.dirichlet import DirichletState

_BUSIEST_KEYS = 5
_KEYS_FOR_DRIFT, _EVENTS_FOR_DRIFT = 20, 100
_SHOWN_KEYS = 50
_SHOWN_OUTCOMES = 6
_SIGNALS = dict.fromkeys(("p", "market", "blend"), ".1%") | {"odds": ".2f", "edge": "+.1%"}
_SIGNALS |= {"stake": ".1%", "lay_edge": "+.1%", "lay_stake": ".1%"}
_SIGNALS |= dict.fromkeys(("position", "bid", "ask"), "g") | {"unquoted": ""}

log = logging.getLogger("urnstream")
# Keys and labels are the user's text, so nothing in them may be read as markup.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


@contextmanager
def progress(settings: Settings) -> Iterator[Callable[[Summary], None]]:
    """A bar on a terminal, unless rows are being printed there."""
    shown = sys.stderr.isatty() and not (settings.output == "-" and sys.stdout.isatty())
    columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
    with Progress(
        *columns, console=stderr, transient=True, disable=not shown, redirect_stdout=False
    ) as bar:
        task = bar.add_task("starting", total=None)

        def watch(summary: Summary) -> None:
            total = None if summary.progress is None else 1
            bar.update(task, total=total, completed=summary.progress, description=_counts(summary))

        yield watch if shown else lambda _: None


def _counts(summary: Summary) -> str:
    rate = summary.accepted / max(summary.seconds, 1e-6)
    filtered = f"{summary.filtered:,} filtered, " if summary.filtered else ""
    return (
        f"{summary.accepted:,} accepted, {filtered}{summary.rejected:,} set aside, "
        f"{len(summary.state):,} keys, {rate:,.0f} events/s"
    )


def show_summary(summary: Summary, settings: Settings) -> None:
    state = summary.state
    if len(state):
        show_forecasts(stderr, state, busiest_keys(state, _BUSIEST_KEYS), title="The busiest keys")
    if state.model.adaptive and len(state):
        log.info("%s", _learned(state))
    if state.model.contextual and len(state):
        gains = ", ".join(f"{name} {gain:.4f}" for name, gain in named_gains(state))
        log.info("Log loss saved: %s.", printable(gains))
    if not settings.counts and _drifts(state):
        log.info("Most busy keys drift, so their intervals were widened. --adaptive follows drift.")
    show_counts(summary)
    show_positions(summary)
    if settings.output != "-":
        log.info("Forecasts: %s", settings.output or "not written; give -o FILE to keep them")
    if settings.state:
        log.info("State: %s", settings.state)


def show_counts(summary: Summary) -> None:
    log.info("%s", _counts(summary))
    if summary.caught_up:
        log.info("%s events counted again, whose rows the output had.", f"{summary.caught_up:,}")
    if summary.already_counted:
        log.info("%s records skipped as already counted.", f"{summary.already_counted:,}")
    if summary.rejected:
        log.warning("Set aside in %s. The first is %s", summary.rejects, summary.first_reject)
    show_tallies(summary)
    if strays := summary.state.stray_dates:
        log.warning(
            "%s dates lay far ahead of their neighbours. They move no clock for good.",
            f"{strays:,}",
        )
    if summary.state.late_events:
        log.warning(
            "%s events came after a later one of their key. See --sort.",
            f"{summary.state.late_events:,}",
        )


def _drifts(state: DirichletState) -> bool:
    model = state.model
    if model.adaptive or model.half_life or model.window or model.markets:
        return False
    widened = state.table.widened(busiest_keys(state, _KEYS_FOR_DRIFT), _EVENTS_FOR_DRIFT)
    return bool(2 * widened.sum() > len(widened))


def _learned(state: DirichletState) -> str:
    learned = state.learned()
    shares = sorted(zip(learned["mean"] or (), state.outcomes, strict=False), reverse=True)
    mean = ", ".join(f"{label} {share:.1%}" for share, label in shares[:_SHOWN_OUTCOMES])
    life, pool_life = learned["half_life"], learned["pool_half_life"]
    if not life:
        forgets = "no forgetting"
    elif learned["half_life_unit"] == "seconds":
        forgets = f"a half-life of about {timedelta(seconds=round(life)) or f'{life:.2g} s'}"
    else:
        forgets = f"a half-life of about {life:,.0f} {learned['half_life_unit']}"
    drifts = f", which moves with a half-life of about {pool_life:,.0f} events" if pool_life else ""
    return (
        f"Learned: {forgets}, and a prior worth about {learned['strength']:g} events around the "
        f"pooled mean ({mean}){drifts}."
    )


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
        for line in _lines(rows, top or _SHOWN_OUTCOMES):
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
