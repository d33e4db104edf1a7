"""The loop: read and decode, count and forecast, write, and now and then commit."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import pyarrow as pa

from urnstream.base.threads import responsive, thread_count
from urnstream.events.fields import Events
from urnstream.markets.feed_format import require_fit
from urnstream.model.settings import Model
from urnstream.pipeline.catch_up import catch_up
from urnstream.pipeline.commit import Committer
from urnstream.pipeline.config import gather
from urnstream.pipeline.destinations import rejects_target
from urnstream.pipeline.feed import MAX_BATCH_ROWS, Step
from urnstream.pipeline.ordering import sorted_steps
from urnstream.pipeline.recovery import Recovered, recover
from urnstream.pipeline.requoting import Requoter
from urnstream.pipeline.settings import Settings
from urnstream.pipeline.summary import Summary
from urnstream.pipeline.time_order import RightDates, require_no_later_events
from urnstream.pipeline.write_queue import WriteQueue
from urnstream.state.forecasts import ForecastBatch

PathLike = str | os.PathLike[str]

_CELLS_PER_BATCH = 2_000_000
_ROWS_WITH_OWN_OUTCOMES = 20_000
_ROWS_WORTH_A_THREAD = 5000
_SECONDS_TO_SEE_KEYS = 5  # in a live run, before the inventory is checked against them
_SORT_IT = "Give --sort. With a --state, start a new state and output."

log = logging.getLogger("urnstream")


Watch = Callable[[Summary], None]
Take = Callable[[Model, ForecastBatch], None]


def replay(
    inputs: PathLike | Sequence[PathLike] | None = None,
    *,
    config: PathLike | None = None,
    watch: Watch = lambda _: None,
    **settings: Any,
) -> Summary:
    """Do what `urnstream replay` does. The settings have the names of its options."""
    return drive(gather({"inputs": inputs, **settings}, config), follow=False, watch=watch)


def run(
    source: PathLike | None = None,
    *,
    config: PathLike | None = None,
    stop: threading.Event | None = None,
    watch: Watch = lambda _: None,
    **settings: Any,
) -> Summary:
    """Do what `urnstream run` does, until `stop` is set. `watch` is called after each read."""
    return drive(
        gather({"inputs": source, **settings}, config), follow=True, stop=stop, watch=watch
    )


def drive(
    settings: Settings,
    *,
    follow: bool,
    stop: threading.Event | None = None,
    watch: Watch = lambda _: None,
    take: Take | None = None,
) -> Summary:
    """Run until the input ends or `stop` is set, and commit. `watch` is called after each batch.

    `take` gets the forecasts in place of rows, with p and the bounds among their columns.
    """
    stop = stop or threading.Event()

    def count_silently(opened: Recovered, cleanup: ExitStack) -> Summary:
        return _Loop(opened, False, lambda _: None, None, cleanup).run(stop)

    silent = settings.catch_up and not take and catch_up(settings, follow, stop, count_silently)
    if silent and not silent.finished:
        silent.caught_up, silent.accepted = silent.accepted, 0
        return silent
    with ExitStack() as cleanup:
        opened = recover(settings, stop, cleanup, follow=follow, scored=take is not None)
        if follow:
            cleanup.enter_context(responsive())
        caught_up = silent.accepted if silent else 0
        return _Loop(opened, follow, watch, take, cleanup).run(stop, caught_up)


class _Loop:
    """While batches are large, other threads read the next, and finish and write earlier ones."""

    def __init__(
        self, opened: Recovered, follow: bool, watch: Watch, take: Take | None, cleanup: ExitStack
    ) -> None:
        settings = opened.job.settings
        self._opened, self._follow, self._watch, self._take = opened, follow, watch, take
        self._reader, writing, committing = (
            cleanup.enter_context(ThreadPoolExecutor(1, name))
            for name in ("read", "write", "commit")
        )
        self._row_makers = cleanup.enter_context(ThreadPoolExecutor(thread_count() or 1, "rows"))
        self._has_output = bool(settings.output)
        self._committer = Committer(opened, settings.checkpoint_every, follow, committing)
        self._writer = WriteQueue(writing)
        self._position = opened.feed.reader.position()
        self._started, self._uncommitted = settings.sort, False  # a sort commits only at its end
        self._no_rows = pa.Table.from_batches([], opened.job.layout.schema)
        self._summary = Summary(opened.state, rejects_target(settings), self._no_rows)
        self._summary.job, self._summary.commits = opened.header.job, self._committer.commits
        self._summary.lag = getattr(opened.feed.source, "lag", None)
        self._check_inventory_at = time.monotonic() + _SECONDS_TO_SEE_KEYS
        stages, self._requoter = opened.job.stages, None
        if stages.quotes and stages.requotes:
            self._requoter = Requoter(stages.quotes, opened.state.table, opened.job.layout)

    def run(self, stop: threading.Event, caught_up: int = 0) -> Summary:
        self._summary.caught_up = caught_up
        state, feed, summary = self._opened.state.table, self._opened.feed, self._summary
        own = state.model.markets  # then validation reads the state, so it cannot run ahead
        limit = _ROWS_WITH_OWN_OUTCOMES if own else _CELLS_PER_BATCH // len(state.model.outcomes)
        limit = min(limit, MAX_BATCH_ROWS)
        read = partial(feed.read, limit, state, self._refresh_files)
        if sort := self._opened.job.settings.sort:
            read = partial(next, sorted_steps(read, state, limit), None)
        began, ahead, failure = self._opened.began, None, None
        dates = None if sort or self._follow or self._take else RightDates(state, _SORT_IT)
        # A batch that was read ahead is finished even after a stop: a pipe cannot give it again.
        while not failure and (ahead or not stop.is_set()):
            step = ahead.result() if ahead else read()
            summary.already_counted = getattr(feed.source, "already_counted", 0)
            if step is None:
                summary.finished = True
                break
            busy = len(step.events) >= min(_ROWS_WORTH_A_THREAD, limit // 2)
            failure = step.failure
            ahead = (
                self._reader.submit(read)
                if busy and not (own or failure or stop.is_set())
                else None
            )
            if dates:
                dates.see(step.events.times, len(step.position))
            self._process(step, busy)
            if self._requoter and (requotes := self._requoter.due()):
                self._watch(summary)  # before the batch's rows give way to these
                summary.set_aside, self._uncommitted = step.rejects[:0], True
                self._emit(requotes, summary.set_aside, busy=False)
            if self._follow and len(state) and time.monotonic() >= self._check_inventory_at:
                self._check_inventory_at = math.inf
                self._opened.job.stages.report_unmatched(state)
            # A replay that has accepted nothing may be a mistake, which must stay repeatable.
            ready = self._uncommitted and (self._follow or summary.accepted) and not sort
            if self._committer.due(behind=busy) and ready:
                self._commit(last=False)
            summary.seconds, summary.progress = time.monotonic() - began, step.progress
            self._watch(summary)

        if sort and not summary.finished:
            return summary  # no position in the input stands for part of the sorted events
        if summary.finished:
            require_fit(state.stages)
            if dates:
                dates.require_none_left_out(summary.accepted)
        if self._check_inventory_at < math.inf:
            self._opened.job.stages.report_unmatched(state)
        if (
            self._follow
            or summary.accepted
            or (summary.finished and self._opened.may_end_idle(self._position, summary.rejected))
        ):
            self._commit(last=True)
            self._committer.wait()
        elif summary.finished:
            raise feed.nothing_accepted()
        if failure:
            raise failure
        summary.seconds, summary.coming_rows = time.monotonic() - began, summary.rows
        return summary

    def _refresh_files(self) -> None:
        for file in self._opened.files:
            if file.refresh():
                self._uncommitted = True
                self._check_inventory_at = min(self._check_inventory_at, time.monotonic())
                if self._requoter:
                    self._requoter.tables_changed = True

    def _process(self, step: Step, busy: bool) -> None:
        opened, summary = self._opened, self._summary
        summary.coming_rows, summary.set_aside = self._no_rows, step.rejects
        if opened.store and not self._started and (len(step.events) or self._follow):
            # So that there is always a checkpoint of this run to go back to.
            self._started = True
            self._commit(last=False)
            self._committer.wait()
        if len(step.events):
            opened.check_input(step.position)  # before any row is sent, and not just at the commit
        if len(step.events) or len(step.rejects):
            self._emit(step.events, step.rejects, busy=busy)
        self._uncommitted |= len(step.events) > 0 or step.position != self._position
        self._position = step.position
        summary.accepted += len(step.events)
        summary.rejected += len(step.rejects)
        summary.filtered += step.filtered
        if len(step.rejects):
            self._note(step.rejects)

    def _emit(self, events: Events, rejects: pa.Table, *, busy: bool) -> None:
        table, summary, began = self._opened.state.table, self._summary, time.monotonic()
        for number, portion in enumerate(table.portions(events, _CELLS_PER_BATCH)):
            if number:  # a watcher sees every row, though a batch's are too many to keep
                self._watch(summary)
                rejects = summary.set_aside = rejects[:0]
            pieces = self._count(portion)
            rows = summary.coming_rows = self._rows_of(pieces, at_once=busy and self._has_output)
            write = partial(self._write, rows, rejects, began)
            if busy:
                self._writer.submit(write, sum(piece.rough_bytes() for piece in pieces))
            else:
                self._writer.drain()
                write()
        table.sweep_if_due()

    def _note(self, rejects: pa.Table) -> None:
        summary, codes = self._summary, rejects["code"]
        for code, count in (found.values() for found in codes.value_counts().to_pylist()):
            summary.reject_counts[code] += count
            if code not in summary.first_rejects:
                [row] = rejects.slice(codes.index(code).as_py(), 1).to_pylist()
                first = summary.first_rejects[code] = "{position}: {reason}".format(**row)
                if self._follow:  # a replay soon ends, and says so then
                    log.warning(
                        "A new kind of record is set aside in %s: %s", summary.rejects, first
                    )

    def _count(self, events: Events) -> list[ForecastBatch]:
        """The pieces that are to become rows."""
        job, table, tallies = self._opened.job, self._opened.state.table, self._summary.tallies
        if self._take is None:
            pieces = job.count(table, [events], lambda piece: piece, job.layout.wanted, tallies)
            if not self._follow:
                require_no_later_events(tallies, _SORT_IT)
            return pieces
        for piece in job.forecasts(table, [events], tallies):
            self._take(table.model, piece)
        return []

    def _rows_of(self, pieces: list[ForecastBatch], *, at_once: bool) -> Callable[[], pa.Table]:
        """The intervals are worked out on other threads `at_once`, or else only if needed."""
        layout = self._opened.job.layout
        makers: list[Callable[[], pa.RecordBatch]] = [partial(layout.rows, p) for p in pieces]
        if at_once:
            makers = [self._row_makers.submit(make).result for make in makers]
        return cache(lambda: pa.Table.from_batches([make() for make in makers], layout.schema))

    def _write(self, rows: Callable[[], pa.Table], rejects: pa.Table, began: float) -> None:
        self._opened.outputs.write(rows() if self._has_output else self._no_rows, rejects)
        self._summary.latencies.append(time.monotonic() - began)

    def _commit(self, *, last: bool) -> None:
        self._committer.wait()
        cut = self._writer.submit(partial(self._opened.outputs.prepare, last=last))
        counted = self._summary.accepted > 0
        position = self._opened.feed.fragments.noted(self._position)
        self._committer.begin(position, cut.result, counted=counted, whole=last)
        self._uncommitted = False
