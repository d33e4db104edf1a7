"""The commit, which makes counts, input position and output position final together."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from urnstream.contract import Position, Prepared
from urnstream.model import Span
from urnstream.recovery import Opened

_DEFAULT_SECONDS = 1.0
_LONGEST_SECONDS = 30.0
_SHARE_OF_TIME = 0.05


@dataclass
class Commits:
    """How commits are going, for other threads to read. Moments are by `time.monotonic`."""

    open_since: float | None = None
    """When the one that has not yet succeeded began."""
    finished_at: float | None = None
    seconds: float | None = None
    """How long the last one took."""


class Committer:
    """Runs one commit at a time beside the stream.

    The checkpoint's rename is the point of no return. A crash before it leaves rows past the last
    checkpoint, which the sinks drop on opening. A crash between it and a sink's own commit leaves a
    checkpoint that the sink disowns, and recovery takes the one before.
    """

    def __init__(
        self, opened: Opened, every: str | None, follow: bool, thread: ThreadPoolExecutor
    ) -> None:
        # A replay without a state must not move a live run's group offsets.
        lasting = opened.store or follow
        self._acknowledge = getattr(opened.feed.source, "acknowledge", None) if lasting else None
        self._opened = opened
        self._header = opened.header
        self._thread = thread
        self._every = None if every is None else Span.duration(every, "checkpoint_every")
        self._began = time.monotonic()
        self._cost_seconds = 0.0
        self._running: Future[None] | None = None
        self.commits = Commits()

    def due(self) -> bool:
        """Whether to begin another. Raises the failure of the last one."""
        if self._running and not self._running.done():
            return False
        self.wait()
        affordable = min(self._cost_seconds / _SHARE_OF_TIME, _LONGEST_SECONDS)
        every = self._every or max(_DEFAULT_SECONDS, affordable)
        return time.monotonic() - self._began >= every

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
        state, store, source = self._opened.state, self._opened.store, self._opened.feed.source
        self._began = self.commits.open_since = time.monotonic()
        write_checkpoint = store.begin(state, whole=whole) if store else None
        sources = self._header.sources | {source.name: position}
        header = replace(self._header, counted=counted or self._header.counted, sources=sources)

        def steps() -> None:
            prepared = cut()
            for sink in prepared.values():
                sink.sync()
            # An output that has missed events is forgotten, so that it cannot go on with a hole.
            sinks = {} if counted else header.sinks
            sinks = sinks | {name: sink.position for name, sink in prepared.items()}
            if write_checkpoint:
                began = time.thread_time()
                write_checkpoint(replace(header, sinks=sinks))
                self._cost_seconds = time.thread_time() - began
            for sink in prepared.values():
                sink.commit()
            if self._acknowledge:
                self._acknowledge(position)
            commits, now = self.commits, time.monotonic()
            commits.open_since, commits.finished_at, commits.seconds = None, now, now - self._began

        self._running = self._thread.submit(steps)
