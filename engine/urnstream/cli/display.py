"""What a person sees on the terminal."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numba.core import event
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.table import Column, Table

from urnstream.arrays import to_arrow
from urnstream.errors import printable
from urnstream.kernels.counting import SEQ
from urnstream.loop import Summary
from urnstream.model import Model
from urnstream.settings import Settings
from urnstream.state import DirichletState

_BUSIEST_KEYS = 5
_SHOWN_KEYS = 50
_SHOWN_OUTCOMES = 6

log = logging.getLogger("urnstream")
# Keys and labels are the user's text, so nothing in them may be read as markup.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


class _FirstCompile(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            log.info("Compiling kernels for this machine. Later runs load them from a cache.")

    def on_end(self, _: Any) -> None:
        pass


def announce_compiling() -> None:
    event.register("numba:compile", _FirstCompile())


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
    return (
        f"{summary.accepted:,} accepted, {summary.rejected:,} set aside, "
        f"{len(summary.state):,} keys, {rate:,.0f} events/s"
    )


def show_summary(summary: Summary, settings: Settings) -> None:
    state = summary.state
    if len(state):
        forecasts = state.predict_many(busiest_keys(state, _BUSIEST_KEYS))
        show_forecasts(stderr, forecasts, state.model, title="The busiest keys")
    log.info("%s", _counts(summary))
    if summary.rejected:
        log.warning("Set aside in %s. The first is %s", summary.rejects, summary.first_reject)
    if state.late_events:
        log.warning("%s events came after a later one of their key.", f"{state.late_events:,}")
    if settings.output != "-":
        log.info("Forecasts: %s", settings.output or "not written; give -o FILE to keep them")
    if settings.state:
        log.info("State: %s", settings.state)


def busiest_keys(state: DirichletState, count: int) -> list[str]:
    events = -state.records.values[: len(state), SEQ]
    slots = np.argpartition(events, count)[:count] if len(state) > count else np.arange(len(state))
    slots = slots[np.lexsort((slots, events[slots]))]
    return list(state.records.index.texts().take(to_arrow(slots)).to_pylist())


def show_forecasts(
    console: Console,
    forecasts: pa.Table,
    model: Model,
    horizon: int | None = None,
    level: float | None = None,
    title: str | None = None,
) -> None:
    headings = ["key", "events", "outcome", "p"]
    caption = ""
    if model.intervals:
        headings += [f"{100 * (level or model.level):.10g}% interval"]
        headings += [f"next {horizon or model.horizon:,}", "disp."]
        caption = "Dispersion: the variance of the next counts over a multinomial's. "
    if len(forecasts) > _SHOWN_KEYS:
        caption += f"{len(forecasts) - _SHOWN_KEYS:,} more keys: name them, or give -o FILE."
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
    for row in forecasts[:_SHOWN_KEYS].to_pylist():
        for line in _lines(row, model):
            table.add_row(*map(printable, line))
        table.add_section()
    console.print(table)


def _lines(row: dict[str, Any], model: Model) -> Iterator[list[str]]:
    labels = list(model.outcomes)
    if len(labels) > _SHOWN_OUTCOMES:
        labels = sorted(labels, key=lambda label: -row[f"p_{label}"])[:_SHOWN_OUTCOMES]
    for label in labels:
        first = label == labels[0]
        line = [row["key"], f"{row['seq']:,}"] if first else ["", ""]
        line += [label, _percent(row[f"p_{label}"])]
        if model.intervals:
            line += [
                f"{_percent(row[f'lower_{label}'])} – {_percent(row[f'upper_{label}']):>5}",
                f"{row[f'count_lower_{label}']:,} – {row[f'count_upper_{label}']:>3,}",
                f"{row['dispersion']:.2f}×" if first else "",
            ]
        yield line
    if hidden := len(model.outcomes) - len(labels):
        yield ["", "", f"{hidden:,} more"]


def _percent(p: float) -> str:
    return f"{p:.1%}"
