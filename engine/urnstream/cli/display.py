"""A run's progress bar, and its summary."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from urnstream.base.errors import printable
from urnstream.cli.tables import SHOWN_OUTCOMES, busiest_keys, show_forecasts, stderr
from urnstream.cli.tallies import show_positions, show_tallies
from urnstream.evaluation.gains import named_gains
from urnstream.pipeline.settings import Settings
from urnstream.pipeline.summary import Summary
from urnstream.state.dirichlet import DirichletState

_BUSIEST_KEYS = 5
_KEYS_FOR_DRIFT, _EVENTS_FOR_DRIFT = 20, 100

log = logging.getLogger("urnstream")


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
    returns, far_late, left_out = summary.state.table.disorder()
    # Where the whole stream goes back, a date ahead of its neighbours is no sign of a mistake.
    if (strays := summary.state.stray_dates) and not returns:
        log.warning("%s dates lay far ahead of their neighbours, and may be wrong.", f"{strays:,}")
    if left_out:
        log.warning(
            "%s events were left out of the counts as wrongly dated, since their keys carried on "
            "from far earlier. If the log is only out of order, replay it with --sort.",
            f"{left_out:,}",
        )
    if summary.state.late_events:
        log.warning(
            "%s events came after a later one of their key. See --sort.",
            f"{summary.state.late_events:,}",
        )
    if far_late:
        log.warning(
            "%s of them were late by over the half-life, window or expiry, so they count for "
            "little. If the log is in order, wrong dates hold those keys' clocks: mend them.",
            f"{far_late:,}",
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
    mean = ", ".join(f"{label} {share:.1%}" for share, label in shares[:SHOWN_OUTCOMES])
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
