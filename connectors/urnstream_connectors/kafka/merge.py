"""Putting the messages of several partitions in the order of their timestamps."""

import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int32s, Int64s, to_arrow, values_of

_MEMORY_BYTES = 256 << 20
_RUN_BYTES = 4096  # what a run's arrays take beside their data
_FUTURE_SECONDS = 86_400


class _Run(NamedTuple):
    messages: pa.RecordBatch
    times: Int64s
    """The latest timestamp up to each message, so that sorting keeps the partition's order."""
    bytes: int


class _Queue:
    """The messages of one partition that wait for the other partitions."""

    def __init__(self) -> None:
        self.runs: deque[_Run] = deque()
        self.bytes = 0

    def add(self, messages: pa.RecordBatch) -> None:
        stamps = values_of(messages["timestamp"], np.int64).copy()
        # A wrong clock must not hold its partition back. Such a message follows the one before it.
        stamps[stamps > 1000 * (time.time() + _FUTURE_SECONDS)] = -1
        if self.runs:
            stamps[0] = max(stamps[0], self.runs[-1].times[-1])
        # A slice counts as all of its buffers, since it keeps them in memory.
        size = _RUN_BYTES + stamps.nbytes + messages.get_total_buffer_size()
        self.runs.append(_Run(messages, np.maximum.accumulate(stamps), size))
        self.bytes += size

    def take(self, horizon: int, side: Literal["left", "right"]) -> Iterator[_Run]:
        """Remove the messages before the horizon and, with "right", those at it."""
        while self.runs and (count := int(self.runs[0].times.searchsorted(horizon, side))):
            messages, times, size = run = self.runs.popleft()
            if count < len(times):
                self.runs.appendleft(_Run(messages[count:], times[count:], size))
                run = _Run(messages[:count], times[:count], 0)
            self.bytes -= run.bytes
            yield run


class TimeMerge:
    """A message is ready once no partition with more to fetch can have an earlier one.

    >>> merge = TimeMerge([0, 1], pa.schema({"timestamp": pa.int64()}))
    >>> merge.add(0, pa.record_batch({"timestamp": [1, 3]}))
    >>> merge.add(1, pa.record_batch({"timestamp": [2]}))
    >>> merge.release(unfetched=[1])
    >>> merge.peek(9)[0].to_pydict()
    {'timestamp': [1, 2]}
    """

    def __init__(self, partitions: Sequence[int], schema: pa.Schema) -> None:
        """Equal timestamps go in the order of these numbers."""
        self._queues = {partition: _Queue() for partition in partitions}
        self._ready = pa.Table.from_batches([], schema)
        self._partitions: Int32s = np.empty(0, np.int32)
        self.counts = dict.fromkeys(partitions, 0)
        """How many messages of each partition are here, ready or not."""
        self.full: set[int] = set()
        """The partitions that are so far ahead of the others that they should not be fetched."""

    @property
    def ready(self) -> int:
        return len(self._partitions)

    def add(self, partition: int, messages: pa.RecordBatch) -> None:
        """The partition's next messages, at least one, with a `timestamp` in milliseconds."""
        self._queues[partition].add(messages)
        self.counts[partition] += len(messages)

    def release(self, unfetched: Collection[int]) -> None:
        """Make ready all that can be, given the partitions that have more to fetch."""
        if all(self._queues[partition].runs for partition in unfetched):
            self._release(set(unfetched))
        share = _MEMORY_BYTES / len(self._queues)
        self.full = {
            partition
            for partition, queue in self._queues.items()
            if queue.bytes > (share / 2 if partition in self.full else share)
        }

    def peek(self, limit: int) -> tuple[pa.Table, Int32s]:
        """The first messages that are ready, and their partitions."""
        return self._ready[:limit], self._partitions[:limit]

    def drop(self, counts: dict[int, int]) -> None:
        """Forget what `peek` gave, which had so many messages of each partition."""
        for partition, count in counts.items():
            self.counts[partition] -= count
        taken = sum(counts.values())
        self._ready, self._partitions = self._ready[taken:], self._partitions[taken:]

    def _release(self, unfetched: set[int]) -> None:
        queues = list(enumerate(self._queues.items()))
        ends = [(queue.runs[-1].times[-1], rank) for rank, (p, queue) in queues if p in unfetched]
        horizon, horizon_rank = min(ends, default=(np.iinfo(np.int64).max, len(queues)))
        # The partition that sets the horizon may have more at that time, so later ranks wait.
        taken = [
            (run.messages, run.times, np.full(len(run.times), partition, np.int32))
            for rank, (partition, queue) in queues
            for run in queue.take(horizon, "right" if rank <= horizon_rank else "left")
        ]
        if taken:
            messages, times, partitions = zip(*taken, strict=True)
            order = np.concatenate(times).argsort(kind="stable")
            released = pa.Table.from_batches(messages).take(to_arrow(order))
            self._ready = pa.concat_tables([self._ready, released]) if self.ready else released
            self._partitions = np.concatenate([self._partitions, np.concatenate(partitions)[order]])
