"""Putting the messages of several partitions in the order of their timestamps."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from urnstream.base.arrays import Int32s, Int64s

_MEMORY_BYTES = 256 << 20
_OVERHEAD_BYTES = 300  # what a client's message takes beside its value
_FUTURE_SECONDS = 86_400


@dataclass
class _Queue:
    messages: list[Any] = field(default_factory=list)
    times: Int64s = field(default_factory=lambda: np.empty(0, np.int64))
    """The latest timestamp up to each message, so that sorting keeps the partition's order."""
    bytes: float = 0


class TimeMerge:
    """A message is ready once no partition with more to fetch can have an earlier one.

    >>> merge = TimeMerge([0, 1])
    >>> merge.add(0, ["a", "c"], [1, 3], 0), merge.add(1, ["b"], [2], 0)
    (None, None)
    >>> merge.release(unfetched=[1])
    >>> merge.peek(9)[0]
    ['a', 'b']
    """

    def __init__(self, partitions: Sequence[int]) -> None:
        """Equal timestamps go in the order of these numbers."""
        self._queues = {partition: _Queue() for partition in partitions}
        self._ready: list[Any] = []
        self._partitions: Int32s = np.empty(0, np.int32)
        self._taken = 0
        self.counts = dict.fromkeys(partitions, 0)
        """How many messages of each partition are here, ready or not."""
        self.full: set[int] = set()
        """The partitions that are so far ahead of the others that they should not be fetched."""

    @property
    def ready(self) -> int:
        return len(self._ready) - self._taken

    def add(self, partition: int, messages: list[Any], times: Sequence[int], size: int) -> None:
        queue, stamps = self._queues[partition], np.array(times, np.int64)
        # A wrong clock must not hold its partition back. Such a message follows the one before it.
        stamps[stamps > 1000 * (time.time() + _FUTURE_SECONDS)] = -1
        queue.times = np.maximum.accumulate(np.concatenate([queue.times, stamps]))
        queue.messages += messages
        queue.bytes += size + _OVERHEAD_BYTES * len(messages)
        self.counts[partition] += len(messages)

    def release(self, unfetched: Collection[int]) -> None:
        """Call it when none is ready, with the partitions that have more to fetch."""
        if all(self._queues[partition].messages for partition in unfetched):
            self._release(set(unfetched))
        share = _MEMORY_BYTES / len(self._queues)
        self.full = {
            partition
            for partition, queue in self._queues.items()
            if queue.bytes > (share / 2 if partition in self.full else share)
        }

    def peek(self, limit: int) -> tuple[list[Any], Int32s]:
        """The first messages that are ready, and their partitions."""
        part = slice(self._taken, self._taken + limit)
        return self._ready[part], self._partitions[part]

    def drop(self, counts: dict[int, int]) -> None:
        """Forget what `peek` gave, which had so many messages of each partition."""
        for partition, count in counts.items():
            self.counts[partition] -= count
            self._taken += count

    def _release(self, unfetched: set[int]) -> None:
        queues = [(partition, queue) for partition, queue in self._queues.items() if queue.messages]
        ends = [(q.times[-1], rank) for rank, (p, q) in enumerate(queues) if p in unfetched]
        horizon, last_rank = min(ends, default=(np.iinfo(np.int64).max, 0))
        messages, times, partitions = [], [], []
        for rank, (partition, queue) in enumerate(queues):
            count = queue.times.searchsorted(horizon, "right" if rank <= last_rank else "left")
            messages += queue.messages[:count]
            times.append(queue.times[:count])
            partitions.append(np.full(count, partition, np.int32))
            queue.bytes *= 1 - count / len(queue.messages)
            queue.messages, queue.times = queue.messages[count:], queue.times[count:]
        if messages:
            order = np.concatenate(times).argsort(kind="stable")
            self._ready = list(map(messages.__getitem__, order.tolist()))
            self._partitions, self._taken = np.concatenate(partitions)[order], 0
