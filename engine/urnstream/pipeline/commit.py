"""The commit, which makes counts, input position and output position final together."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from urnstream.base.objects import ObjectPath
from urnstream.checkpoints.format import Header
from urnstream.contract import Position, Prepared
from urnstream.model.settings import Span
from urnstream.pipeline.recovery import Recovered

_DEFAULT_SECONDS = 1.0
_LONGEST_SECONDS = 30.0
_SHARE_OF_TIME = 0.05
_SHARE_WHEN_HURRIED = 0.2  # for a sink whose readers see no row until it is committed


@dataclass
class Commits:
    """How commits are going, for other threads to read. Moments are by `time.monotonic`."""

    open_since: float | None = None
    """When the one that has not yet succeeded began."""
    finished_at: float | None = None
    seconds: float | None = None
    """How long the last one took."""


def commit(
    opened: Recovered,
    position: Position,
    prepared: dict[str, Prepared],
    write_checkpoint: Callable[[Header], object] | None,
    *,
    counted: bool,
    lasting: bool,
) -> None:
    """The steps, for sinks that were cut at the position.

    `counted` says that this run has counted an event. A `lasting` one is live or has a state.

    The checkpoint's rename is the point of no return. A crash before it leaves rows past the last
    checkpoint, which the sinks drop on opening. A crash between it and a sink's own commit leaves a
    checkpoint that the sink disowns, and recovery takes the one before.
    """
    start, source = opened.header, opened.feed.source
    sources = start.sources | {source.name: position}
    opened.check_input(position)
    for sink in prepared.values():
        sink.record_input(sources)
        sink.sync()
    if write_checkpoint:
        # An output that has missed events is forgotten, so that it cannot go on with a hole.
        sinks = {} if counted else start.sinks
        sinks = sinks | {name: sink.position for name, sink in prepared.items()}
        write_checkpoint(
            replace(start, counted=counted or start.counted, sources=sources, sinks=sinks)
        )
    for sink in prepared.values():
        sink.commit()
    # A replay without a state must not move a live run's group offsets.
    if lasting and (acknowledge := getattr(source, "acknowledge", None)):
        acknowledge(position)


class Committer:
    """Runs one commit at a time beside the stream."""

    def __init__(
        self, opened: Recovered, every: str | None, follow: bool, thread: ThreadPoolExecutor
    ) -> None:
        self._opened, self._lasting = opened, follow or opened.store is not None
        self._thread = thread
        self._every = None if every is None else Span.duration(every, "checkpoint_every")
        # Each commit to a bucket is paid for, so those are never hurried.
        in_bucket = opened.store and isinstance(opened.store.folder, ObjectPath)
        self._sink_seconds = (
            opened.outputs.usual_cut_seconds if follow and not in_bucket else math.inf
        )
        self._began = time.monotonic()
        self._cost_seconds = 0.0
        self._running: Future[None] | None = None
        self.commits = Commits()

    def due(self, *, behind: bool) -> bool:
        """Whether to begin another. Raises the failure of the last one.

        A run that is `behind` has a backlog to get through, and no fresh rows to hurry for.
        """
        if self._running and not self._running.done():
            return False
        self.wait()
        hurried = self._sink_seconds < _DEFAULT_SECONDS and not behind
        usual, share = (
            (self._sink_seconds, _SHARE_WHEN_HURRIED)
            if hurried
            else (_DEFAULT_SECONDS, _SHARE_OF_TIME)
        )
        every = self._every or max(usual, min(self._cost_seconds / share, _LONGEST_SECONDS))
        return time.monotonic() - self._began >= min(
            every, self._opened.outputs.longest_cut_seconds
        )

    def wait(self) -> None:
        if self._running:
            self._running.result()

    def begin(
        self,
        position: Position,
        cut: Callable[[], dict[str, Prepared]],
        *,
        counted: bool,
        whole: bool,
    ) -> None:
        """Commit the state as it is now. `cut` waits for the sinks to reach the same event."""
        opened = self._opened
        self._began = self.commits.open_since = time.monotonic()
        write = opened.store.begin(opened.state, whole=whole) if opened.store else None

        def steps() -> None:
            prepared, began = cut(), time.thread_time()
            commit(opened, position, prepared, write, counted=counted, lasting=self._lasting)
            self._cost_seconds = time.thread_time() - began if write else 0.0
            commits, now = self.commits, time.monotonic()
            commits.open_since, commits.finished_at, commits.seconds = None, now, now - self._began

        self._running = self._thread.submit(steps)
