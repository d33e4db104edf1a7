"""Fetching one topic, from offsets that are checked to leave no gap."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import groupby
from typing import Any

from urnstream.base.errors import UrnstreamError, listed
from urnstream.contract import Position, SourceRequest, Uncommitted
from urnstream_connectors.kafka.driver import Admin, Cluster, Consumer, OutOfRange, Topic, topic_id
from urnstream_connectors.kafka.options import takes
from urnstream_connectors.kafka.positions import entries_of, messages_read
from urnstream_connectors.kafka.start import Start
from urnstream_connectors.kafka.truncation import LastRead, rewritten

MAX_MESSAGES = 5000  # in one poll: few enough for their objects to stay in the processor's cache
_RECREATION_SECONDS = 0.05  # less than it takes to delete a topic, create it and fill it

log = logging.getLogger("urnstream")


class TopicReader:
    def __init__(self, cluster: Cluster, name: str, request: SourceRequest, start: Start) -> None:
        self._cluster, self.name, self._request, self._start = cluster, name, request, start
        self._consuming = ExitStack()
        self._assigned: Topic | None = None
        self._seen: Topic | None = None  # by the watcher, since then
        self.ends: dict[int, int] = {}
        """Where a replay stops, the same in each of its passes."""
        self.latest: dict[int, int] = {}
        """Where the partitions ended when last asked."""
        self.fetched: dict[int, int] = {}
        """The next offset to fetch."""

    @property
    def changed(self) -> bool:
        """Whether the topic has gained partitions, or was recreated."""
        return self._seen != self._assigned

    @property
    def targets(self) -> dict[int, int]:
        """How far each partition must be read to have caught up."""
        return self.ends or self.latest

    def assign(
        self,
        admin: Admin,
        saved: dict[int, Position],
        shares: Sequence[str] | None,
    ) -> dict[int, Position]:
        """Go to the saved offset of each partition that is ours, and give their entries.

        `shares` are values of `kafka.partitions`, or None if neither it nor the position has any.
        """
        topic = self._assigned = self._seen = admin.describe(self.name)
        if topic is None:
            raise UrnstreamError(
                f"Kafka at {self._cluster.servers} has no topic {self.name!r}. "
                "Check the name, or create it."
            )
        self._admin, self._identified_at = admin, time.monotonic()
        ours = list(self.ends) or self._ours(topic, saved, shares)
        self.close()  # a new consumer has nothing in flight, and fresh metadata
        self.consumer: Consumer = self._cluster.consumer(self.name)
        self._consuming.callback(self.consumer.close)
        self._paused: set[int] = set()
        limits = self.consumer.limits(ours)
        self.latest = {p: held.stop for p, held in limits.items()}
        if not self._request.follow:
            self.ends = {p: min(end, self.ends.get(p, end)) for p, end in self.latest.items()}
        if self._request.until is None:
            entries = self._checked(topic, saved, limits, self._report_gap)
            if unmet := {p: held for p, held in limits.items() if p not in saved}:
                starts = self._start.offsets(
                    self.name, unmet, (admin, self.consumer), self._report_gap, met=bool(saved)
                )
                entries |= {p: _beginning(offset) for p, offset in starts.items()}
        else:
            until = entries_of(self._request.until, self.name)
            entries = self._repeating(topic, saved, limits, until)
        self.fetched = {p: entry["offset"] for p, entry in entries.items()}
        self._last_fetched = {p: LastRead(*e["last"]) for p, e in entries.items() if e["last"]}
        self.consumer.assign(self.fetched)
        return {p: entries[p] | {"id": topic.id} for p in ours}

    def fetch(self, seconds: float, full: Collection[int]) -> list[tuple[int, list[Any]]]:
        """Runs of messages, each with its partition. Those that are `full` are left alone."""
        resting = {*full, *(p for p, end in self.ends.items() if self.fetched[p] >= end)}
        if resting != self._paused:
            self.consumer.pause(resting - self._paused, resume=self._paused - resting)
            self._paused = resting
        if len(resting) == len(self.fetched):
            return []
        polled = self.consumer.poll(MAX_MESSAGES, seconds)
        runs = list(self._runs(polled))
        newest = {p: _last_of(self.consumer, messages) for p, messages in runs}
        # A new leader may have put other messages in the place of some that were read.
        doubted = {
            p: (last, self.fetched[p])
            for p, last in self._last_fetched.items()
            if newest.get(p, last).epoch != last.epoch
        }
        if self._was_recreated(len(polled)) or rewritten(self._cluster, self.name, doubted):
            raise OutOfRange
        self._last_fetched |= newest
        self.fetched |= {p: last.offset + 1 for p, last in newest.items()}
        if self.unfetched() or not runs:
            # Transaction markers and aborted messages take offsets, but never arrive.
            try:
                for p, offset in self.consumer.positions().items():
                    self.fetched[p] = max(self.fetched[p], min(offset, self.ends.get(p, offset)))
            except OutOfRange:
                if not runs:  # they would be lost, and a later fetch finds the fault again
                    raise
        return runs

    def unfetched(self) -> list[int]:
        return [p for p, end in self.targets.items() if self.fetched[p] < end]

    def backlog(self) -> int:
        """How many offsets are known to be left to fetch."""
        return sum(max(0, end - self.fetched[p]) for p, end in self.targets.items())

    def look_for_changes(self, admin: Admin) -> None:
        # A broker that is starting may not know the topic yet.
        self._seen = admin.describe(self.name) or self._seen
        if not self.changed:
            self.look_for_messages(admin)

    def look_for_messages(self, admin: Admin) -> None:
        found = admin.ends(self.name, [*self.latest], committed=True)
        self.latest = self.latest | found  # a new dict, since other threads read it

    def close(self) -> None:
        self._consuming.close()

    def _was_recreated(self, polled: int) -> bool:
        """A client goes on from its old offsets into a new topic of the same name.

        A feed that comes without a pause cannot have been recreated, so it costs no request. A full
        poll proves nothing, since the client's buffer may hide a pause.
        """
        if not polled:
            return False
        if time.monotonic() - self._identified_at < _RECREATION_SECONDS:
            if polled < MAX_MESSAGES:
                self._identified_at = time.monotonic()
            return False
        topic = None
        with suppress(UrnstreamError), self._cluster.connecting():
            topic = self._admin.describe(self.name)
        self._identified_at = time.monotonic()
        return bool(topic and self._assigned and topic.id != self._assigned.id)

    def _runs(self, messages: list[Any]) -> Iterator[tuple[int, list[Any]]]:
        stop = 0
        for p, same in groupby(self.consumer.column(messages, "partition")):
            start, stop = stop, stop + len(list(same))
            run = messages[start:stop]
            if self.ends and _last_of(self.consumer, run).offset >= self.ends[p]:
                run = run[: sum(o < self.ends[p] for o in self.consumer.column(run, "offset"))]
            if run:
                yield p, run

    def _ours(
        self, topic: Topic, saved: Collection[int], shares: Sequence[str] | None
    ) -> list[int]:
        every = range(topic.partitions)
        if shares is None and saved and set(every) - set(saved):
            raise UrnstreamError(
                f"The state has read only partitions {listed(sorted(saved))} of {self.name!r}, "
                "and does not say why. Give kafka.partitions: the share that it had, or all."
            )
        if not (ours := [p for p in every if any(takes(s, p) for s in shares or ["all"])]):
            raise UrnstreamError(
                f"{self.name!r} has partitions 0 to {topic.partitions - 1}, and kafka.partitions "
                "takes none of them. Give some that it has."
            )
        return ours

    def _checked(
        self,
        topic: Topic,
        saved: dict[int, Position],
        limits: dict[int, range],
        report_gap: Callable[[str, int], None],
    ) -> dict[int, Position]:
        """The saved entries of these partitions, each moved past any gap that is accepted."""
        entries: dict[int, Position] = {
            p: {"last": [], "first": None, "messages": messages_read(saved[p])} | saved[p]
            for p in limits
            if p in saved
        }
        same = {p: entry for p, entry in entries.items() if topic_id(entry["id"]) == topic.id}
        read = {p: (LastRead(*e["last"]), e["offset"]) for p, e in same.items() if e["last"]}
        cuts = rewritten(self._cluster, self.name, read)
        for p, entry in entries.items():
            name, offset, start = f"{self.name}/{p}", entry["offset"], limits[p].start
            if p not in same:
                gap = f"{name} was recreated since it was last read."
            elif (cut := cuts.get(p, limits[p].stop)) < offset:
                gap = (
                    f"{name} was cut back: its offsets {cut} to {offset - 1}, once read, are gone."
                )
                start = cut
            elif offset < start:
                gap = f"Offsets {offset} to {start - 1} of {name} expired before they were read."
            else:
                continue
            report_gap(gap, start)
            entry |= {"offset": start, "last": []}
        return entries

    def _repeating(
        self,
        topic: Topic,
        saved: dict[int, Position],
        limits: dict[int, range],
        until: dict[int, Position],
    ) -> dict[int, Position]:
        """The entries from which to read again just what another state has read."""
        starts = {p: _beginning(held.start) | {"id": topic.id} for p, held in limits.items()}
        for p, entry in until.items():
            if messages_read(entry) and p not in limits and p not in saved:
                raise UrnstreamError(
                    f"The output also has rows of {self.name}/{p}. "
                    "Give --catch-up the kafka.partitions that wrote them."
                )
            if messages_read(entry) and p not in saved and entry.get("first") is None:
                _refuse_repeat(f"Nothing says where the reading of {self.name}/{p} began.")
            first = entry.get("first") if messages_read(entry) else entry["offset"]
            starts[p] = _beginning(first or 0) | {"id": entry["id"]}
        check = partial(self._checked, topic, limits=limits, report_gap=_refuse_repeat)
        # This only checks that the log is the one that was read, if its end has not expired.
        check({p: e for p, e in until.items() if p in limits and e["offset"] >= limits[p].start})
        entries = check(starts | saved)
        self.ends = {p: until.get(p, entry)["offset"] for p, entry in entries.items()}
        if any(entry["offset"] > self.ends[p] for p, entry in entries.items()):
            raise Uncommitted
        return entries

    def _report_gap(self, gap: str, start: int) -> None:
        if not self._request.accept_gaps:
            raise UrnstreamError(f"{gap} Give --accept-gaps to go on from offset {start}.")
        log.warning("%s Going on from offset %d.", gap, start)


def _last_of(consumer: Consumer, messages: list[Any]) -> LastRead:
    [offset], [epoch] = (consumer.column(messages[-1:], n) for n in ("offset", "leader_epoch"))
    return LastRead(offset, epoch)


def _beginning(offset: int) -> Position:
    return {"offset": offset, "last": [], "first": offset, "messages": 0}


def _refuse_repeat(gap: str, _: int = 0) -> None:
    raise UrnstreamError(
        f"{gap} So --catch-up cannot count the same events again. "
        "Restore a later backup of the state, or give a new output topic."
    )
