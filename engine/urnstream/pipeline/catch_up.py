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
from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.dropping import drop_saved, key_hash
from urnstream.checkpoints.format import Header
from urnstream.contract import Position, Uncommitted, Written
from urnstream.pipeline import drops
from urnstream.pipeline.drops import Drop
from urnstream.pipeline.feed import Feed
from urnstream.pipeline.inheritance import row_settings
from urnstream.pipeline.outputs import create_sink
from urnstream.pipeline.recovery import Recovered, recover
from urnstream.pipeline.settings import Settings

log = logging.getLogger("urnstream")


class _Counted(Protocol):
    finished: bool
    accepted: int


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
    target, output = _Target(settings), settings.output
    silent = replace(settings, output=None, on_error="skip")
    if plugins.scheme_of(settings.rejects or "") == plugins.scheme_of(output):
        silent = replace(silent, rejects=os.devnull)  # they were committed with the rows
    accepted = 0
    while True:  # once for each drop that the state lacks, and once more
        with ExitStack() as cleanup:
            try:
                opened = recover(silent, stop, cleanup, follow=follow, bound=target.bound)
            except _NotBehind:
                return None
            target.require_same_settings(opened)
            drop, sources = target.drop, opened.header.sources
            if not drop or (drop["until"] and drops.id_of(drop["keys"], sources) != drop["id"]):
                if not accepted:
                    log.warning("Catching up with %s. No rows are written until then.", output)
                result = count(opened, cleanup)
                accepted = result.accepted = accepted + result.accepted
                if not result.finished:
                    return result
            keys = target.arrive(opened)
            if not drop:
                return result
        drop_saved(location(settings.state), keys)


class _Target:
    """Where the output's rows end."""

    written: Written
    drop: Drop | None
    """The next `state drop` on the way there."""

    def __init__(self, settings: Settings) -> None:
        self._output, self._repeated = str(settings.output), set[str]()
        with closing(create_sink(self._output, settings, format=settings.output_format)) as sink:
            if not (find := getattr(sink, "written", None)):
                raise UrnstreamError(
                    "--catch-up is for an output that records its input, as a Kafka topic does. "
                    "Leave it out, and write a file again from the start."
                )
            self.name, self._find = sink.name, find

    def bound(self, new_feed: Callable[..., Feed], saved: Header | None) -> tuple[Feed, list[str]]:
        """An open feed that ends here or at the next drop, and the outcomes that the rows have."""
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
        self.drop = self._next_drop(saved.drops if saved else [], name)
        feed = new_feed(until=(self.drop or {}).get("until") or written.sources[name])
        with ExitStack() as opening:
            opening.callback(feed.source.close)
            try:
                feed.reader.open(sources.get(name))
            except Uncommitted:
                raise _NotBehind from None
            self._require_other_input(name, sources)
            opening.pop_all()
        return feed, written.settings.get("outcomes", [])

    def arrive(self, opened: Recovered) -> list[str]:
        """At the feed's end, give the keys to drop, or else take the output's position."""
        store, drop = opened.store, self.drop
        assert store
        paths = store.newest_first()
        header = checkpoint.read_header(paths[0]) if paths else opened.header
        if drop and drops.id_of(drop["keys"], header.sources) == drop["id"]:
            self._repeated.add(drop["id"])
            hashes = set(drop["keys"])
            return [key for key in opened.state.keys() if key_hash(key) in hashes]  # noqa: SIM118
        if not drop and self.is_reached(opened.feed.source.name, header.sources):
            sinks = header.sinks | {self.name: self.written.position}
            store.begin(opened.state, whole=True)(replace(header, sinks=sinks))
            return []
        # The new state has counted the wrong events, so no run may go on from it.
        for path in [] if opened.header.counted else paths:
            path.unlink()
        raise UrnstreamError(
            f"The input is not what the rows in {self._output} were made from: some of it is "
            "missing, or was compacted away. Give all of it, to a new state or to the backup "
            "restored afresh, or use a new output."
        )

    def _next_drop(self, own: list[Drop], source: str) -> Drop | None:
        made = self._repeated | {drop["id"] for drop in drops.recorded(own, source)}
        lacking = [
            drop for drop in self.written.settings.get("drops", ()) if drop["id"] not in made
        ]
        if not all("keys" in drop for drop in lacking):
            raise UrnstreamError(
                f"The state that wrote {self._output} dropped more keys than the output could "
                "record. Restore a backup from after that `state drop`, or use a new output."
            )
        return lacking[0] if lacking else None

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
        for name in sorted((ours.keys() | theirs.keys()) - {"drops"}):
            if ours.get(name) != theirs.get(name):
                raise UrnstreamError(
                    f"The rows in {self._output} were written with --{name.replace('_', '-')} "
                    f"{quoted(theirs.get(name), 200)}, not {quoted(ours.get(name), 200)}. "
                    "Give --catch-up the same settings, or use a new output."
                )

    def is_reached(self, name: str, sources: dict[str, Position]) -> bool:
        return drops.tally(name, sources) == drops.tally(name, self.written.sources)
