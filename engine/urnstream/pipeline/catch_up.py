"""`--catch-up`: counting in silence until a state stands where its output ends.

It goes by the input positions that the output records with each commit. A count of rows would not
do, since a live run also writes rows that no record of the input causes.
"""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Event
from typing import Protocol, TypeVar

from msgspec.structs import replace

from urnstream import plugins
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import Header
from urnstream.contract import Position, Uncommitted, Written
from urnstream.pipeline.feed import Feed
from urnstream.pipeline.inheritance import row_settings
from urnstream.pipeline.outputs import create_sink
from urnstream.pipeline.recovery import Recovered, recover
from urnstream.pipeline.settings import Settings

log = logging.getLogger("urnstream")


class _Counted(Protocol):
    finished: bool


Result = TypeVar("Result", bound=_Counted)


class _NotBehind(Exception):
    """An ordinary restart can go on from here, or will say why not."""


def catch_up(
    settings: Settings,
    follow: bool,
    stop: Event,
    count: Callable[[Recovered, ExitStack], Result],
) -> Result | None:
    """`count` runs the loop. None means that there was nothing to count.

    The state gets the output's position only at the end, so no run can write with it sooner.
    """
    if not (settings.state and settings.output):
        raise UrnstreamError("--catch-up joins a --state to its output topic. Give both.")
    target = _Target(settings)
    silent = replace(settings, output=None, on_error="skip")
    if plugins.scheme_of(settings.rejects or "") == plugins.scheme_of(str(settings.output)):
        silent = replace(silent, rejects=os.devnull)  # they were committed with the rows
    with ExitStack() as cleanup:
        try:
            opened = recover(silent, stop, cleanup, follow=follow, bound=target.bound)
        except _NotBehind:
            return None
        target.require_same_settings(opened)
        log.warning("Catching up with %s. No rows are written until then.", settings.output)
        result = count(opened, cleanup)
        if result.finished and (store := opened.store):
            header = checkpoint.read_header(store.newest_first()[0])
            if not target.is_reached(opened.feed.source.name, header.sources):
                # What was counted was in another order, so nothing may go on from it.
                for path in [] if opened.header.counted else store.newest_first():
                    path.unlink()
                raise UrnstreamError(
                    f"The input is not what the rows in {settings.output} were made from: some "
                    "of it is missing, or was compacted away. Give all of it, to a new state or "
                    "to the backup restored afresh, or use a new output."
                )
            sinks = header.sinks | {target.name: target.written.position}
            store.begin(opened.state, whole=True)(replace(header, sinks=sinks))
        return result


class _Target:
    """Where the output's rows end."""

    written: Written

    def __init__(self, settings: Settings) -> None:
        self._output = str(settings.output)
        with closing(create_sink(self._output, settings, format=settings.output_format)) as sink:
            if not (find := getattr(sink, "written", None)):
                raise UrnstreamError(
                    "--catch-up is for an output that records its input, as a Kafka topic does. "
                    "Leave it out, and write a file again from the start."
                )
            self.name, self._find = sink.name, find

    def bound(self, new_feed: Callable[..., Feed], saved: Header | None) -> tuple[Feed, list[str]]:
        """An open feed that ends here, and the outcomes that the rows have."""
        sources, position = (saved.sources, saved.sinks.get(self.name)) if saved else ({}, None)
        with closing(new_feed().source) as source:
            source.open(sources.get(name := source.name))
            start = source.position()
        if not (written := self._find(name, start, position)):
            raise _NotBehind
        self.written = written
        if not plugins.source_function(name, "tally"):
            raise UrnstreamError(f"--catch-up cannot stop a {name} source at a given position.")
        if position == written.position and self.is_reached(name, sources):
            raise _NotBehind
        feed = new_feed(until=written.sources[name])
        with ExitStack() as opening:
            opening.callback(feed.source.close)
            try:
                feed.reader.open(sources.get(name))
            except Uncommitted:
                raise _NotBehind from None
            self._require_other_input(name, sources)
            opening.pop_all()
        return feed, written.settings.get("outcomes", [])

    def _require_other_input(self, name: str, sources: dict[str, Position]) -> None:
        for other in sorted((sources.keys() | self.written.sources.keys()) - {name}):
            if not self.is_reached(other, sources):
                raise UrnstreamError(
                    f"The rows in {self._output} also rest on {other} input, and this state has "
                    "not counted just the same. Replay that input into a new state first, "
                    "with no output."
                )

    def require_same_settings(self, opened: Recovered) -> None:
        ours, theirs = row_settings(opened.job.settings, opened.state.model), self.written.settings
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                raise UrnstreamError(
                    f"The rows in {self._output} were written with --{name.replace('_', '-')} "
                    f"{quoted(theirs.get(name), 200)}, not {quoted(ours.get(name), 200)}. "
                    "Give --catch-up the same settings, or use a new output."
                )

    def is_reached(self, name: str, sources: dict[str, Position]) -> bool:
        tally = plugins.source_function(name, "tally") or dict
        return bool(tally(sources.get(name, {})) == tally(self.written.sources.get(name, {})))
