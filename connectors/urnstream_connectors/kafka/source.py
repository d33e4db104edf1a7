"""The Kafka source. The checkpoint owns the offsets; the group's are only for lag tools."""

import logging
import threading
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from urnstream.base.errors import UrnstreamError, listed
from urnstream.contract import Batch, Lag, Position, Source, SourceRequest
from urnstream_connectors.kafka.driver import Admin, Cluster, Consumer, OutOfRange, Topic, topic_id
from urnstream_connectors.kafka.messages import MessageDecoder
from urnstream_connectors.kafka.options import read_options, split_address, takes
from urnstream_connectors.kafka.truncation import LastRead, rewritten

_MAX_MESSAGES = 20_000
_BACKLOG_MESSAGES = 1000
_WAIT_SECONDS = 0.1
_WATCH_SECONDS = 2.0

log = logging.getLogger("urnstream")


def create(request: SourceRequest) -> Source:
    return KafkaSource(request)


def rereads(start: Position, read: Position) -> bool:
    """Whether a source that has opened at `start` will give a message that `read` has passed."""
    return any(
        entry["offset"] < read[name]["offset"]
        and topic_id(entry["id"]) == topic_id(read[name]["id"])
        and any(takes(share, int(name.rpartition("/")[2])) for share in entry["shares"])
        for name, entry in start.items()
        if name in read and "shares" in entry
    )


class KafkaSource:
    """Reads its share of one topic.

    A position has an entry `topic/partition`: the next `offset`, the topic's `id`, the offset and
    leader epoch of the `last` message read, and the `shares` and `group` for a restart. An older
    entry has only the first two.
    """

    name = "kafka"

    def __init__(self, request: SourceRequest) -> None:
        if len(request.targets) > 1:
            raise UrnstreamError("A run reads one topic. Give each its own run, then merge them.")
        servers, self._topic = split_address(request.targets[0])
        self._request, self._options = request, read_options(request.options)
        self._cluster = Cluster(servers, self._options)
        self._decoder = MessageDecoder(self._topic, request.columns)
        self._known: Topic | None = None
        self._seen: Topic | None = None
        self._ends: dict[int, int] = {}  # where a replay stops, the same in each of its passes
        self._cleanup, self._consuming = ExitStack(), ExitStack()
        self._latest: dict[int, int] = {}  # where the partitions ended when last asked
        self._reachable = self._group_refused = False
        self._sending = threading.Lock()

    def open(self, position: Position | None) -> None:
        self.close()
        self._saved = dict(position or {})
        self._offsets: dict[int, int] = {}
        self._last_read: dict[int, LastRead] = {}
        self._messages: list[Any] = []
        self._acknowledged: dict[int, int] | None = None
        self._sent: dict[int, int] | None = None
        self._stop, self._reachable = threading.Event(), True
        with self._cluster.connecting():
            self._admin = admin = self._cluster.admin()
            self._cleanup.callback(admin.close)
            self._cleanup.callback(self._consuming.close)
            self._assign()
        self._cleanup.callback(self._commit_group, admin)
        self._cleanup.callback(self._stop.set)
        threading.Thread(target=self._watch, args=(admin, self._stop), daemon=True).start()

    def read(self, limit: int) -> Batch | None:
        if self._ends and all(self._offsets[p] >= end for p, end in self._ends.items()):
            return None
        with self._cluster.doing("read from", "Put that right and run again; nothing is lost."):
            if self._seen == self._known:
                with suppress(OutOfRange):
                    return self._poll(min(limit, _MAX_MESSAGES))
            self._saved = self.position()
            self._assign()
        return self._batch([], [])

    def position(self, unread: int = 0) -> Position:
        offsets, last_read = self._offsets, self._last_read
        if unread:
            read, left = self._messages[:-unread], self._messages[-unread:][::-1]
            places = (self._consumer.column(left, name) for name in ("partition", "offset"))
            offsets = offsets | dict(zip(*places, strict=True))
            last_read = self._last_read_before | self._last_of(read)
        common = {
            "id": self._known and self._known.id,
            "shares": self._shares,
            "group": self._group,
        }
        return self._saved | {
            f"{self._topic}/{p}": {"offset": offset, "last": [*last_read.get(p, ())], **common}
            for p, offset in offsets.items()
        }

    def acknowledge(self, position: Position) -> None:
        # The watcher sends these, so that a slow coordinator holds up no commit.
        names = {p: f"{self._topic}/{p}" for p in list(self._offsets)}
        self._acknowledged = {p: position[n]["offset"] for p, n in names.items() if n in position}

    def lag(self) -> Lag | None:
        unread = (end - self._offsets.get(p, end) for p, end in self._latest.items())
        return Lag(sum(max(0, count) for count in unread), "messages") if self._reachable else None

    def close(self) -> None:
        self._cleanup.close()

    def _poll(self, limit: int) -> Batch:
        messages = self._consumer.poll(limit, _WAIT_SECONDS)
        column = partial(self._consumer.column, messages)
        if self._ends:
            places = zip(messages, column("partition"), column("offset"), strict=True)
            messages[:] = [message for message, p, offset in places if offset < self._ends[p]]
        partitions = column("partition")
        newest = self._last_of(messages, partitions)
        # A new leader may have put other messages in the place of some that were read.
        if self._rewritten(
            {p for p, last in self._last_read.items() if newest.get(p, last).epoch != last.epoch}
        ):
            raise OutOfRange
        self._messages, self._last_read_before = messages, self._last_read
        self._last_read = self._last_read | newest
        self._offsets |= {p: last.offset + 1 for p, last in newest.items()}
        if len(messages) >= min(limit, _BACKLOG_MESSAGES) and not self._ends:
            # A burst may have reached the other partitions too, since the watcher last looked.
            with suppress(UrnstreamError), self._cluster.connecting():
                if len(self._behind()) < len(self._offsets):
                    self._latest = self._admin.ends(self._topic, [*self._offsets], committed=True)
        if self._ends or self._behind() or not messages:
            # Transaction markers and aborted messages take offsets, but never arrive.
            with suppress(OutOfRange):  # these messages must go on; a later poll finds the cut
                for p, offset in self._consumer.positions().items():
                    self._offsets[p] = max(self._offsets[p], min(offset, self._ends.get(p, offset)))
        return self._batch(messages, partitions)

    def _last_of(
        self, messages: list[Any], partitions: list[int] | None = None
    ) -> dict[int, LastRead]:
        column = self._consumer.column
        last = dict(zip(partitions or column(messages, "partition"), messages, strict=True))
        offsets, epochs = (column([*last.values()], name) for name in ("offset", "leader_epoch"))
        return dict(zip(last, map(LastRead, offsets, epochs), strict=True))

    def _rewritten(self, partitions: Collection[int]) -> dict[int, int]:
        read = {p: (self._last_read[p], self._offsets[p]) for p in partitions}
        return rewritten(self._cluster, self._topic, read)

    def _behind(self) -> list[int]:
        ends = self._ends or self._latest
        return [p for p, offset in self._offsets.items() if offset < ends.get(p, 0)]

    def _assign(self) -> None:
        """Go to the saved offset of each partition that is ours, having checked that it exists."""
        topic = self._known = self._seen = self._admin.describe(self._topic)
        if topic is None:
            raise UrnstreamError(
                f"Kafka at {self._cluster.servers} has no topic {self._topic!r}. "
                "Check the name, or create it."
            )
        names = {name: name.rpartition("/") for name in self._saved}
        saved = {int(p): self._saved[name] for name, (t, _, p) in names.items() if t == self._topic}
        self._inherit(saved, topic)
        ours = list(self._ends) or [
            p for p in range(topic.partitions) if any(takes(share, p) for share in self._shares)
        ]
        if not ours:
            raise UrnstreamError(
                f"{self._topic!r} has partitions 0 to {topic.partitions - 1}, and kafka.partitions "
                "takes none of them. Give some that it has."
            )
        self._consuming.close()  # a new consumer has nothing in flight, and fresh metadata
        self._consumer: Consumer = self._cluster.consumer(self._topic)
        self._consuming.callback(self._consumer.close)
        limits = self._consumer.limits(ours)
        self._latest = {p: held.stop for p, held in limits.items()}
        if not self._request.follow:
            self._ends = {p: min(end, self._ends.get(p, end)) for p, end in self._latest.items()}
        same = {p: saved[p] for p in ours if p in saved and topic_id(saved[p]["id"]) == topic.id}
        self._offsets = {p: entry["offset"] for p, entry in same.items()}
        self._last_read = {p: LastRead(*e["last"]) for p, e in same.items() if e.get("last")}
        cuts = self._rewritten(self._last_read)
        for p, held in limits.items():
            name, offset = f"{self._topic}/{p}", self._offsets.get(p, 0)
            if p not in saved:
                latest = not saved and self._options.start == "latest"
                self._offsets[p] = held.stop if latest else held.start
            elif p not in same:
                self._skip_gap(p, held.start, f"{name} was recreated since it was last read.")
            elif (cut := cuts.get(p, held.stop)) < offset:
                gap = (
                    f"{name} was cut back: its offsets {cut} to {offset - 1}, once read, are gone."
                )
                self._skip_gap(p, cut, gap)
            elif offset < held.start:
                gap = (
                    f"Offsets {offset} to {held.start - 1} of {name} expired before they were read."
                )
                self._skip_gap(p, held.start, gap)
        self._consumer.assign(self._offsets)

    def _inherit(self, saved: dict[int, Position], topic: Topic) -> None:
        """Take the share and the group from the position, unless they are given."""
        groups = [{"group": entry["group"]} for entry in saved.values() if "group" in entry]
        self._group = read_options(self._request.options, *groups[:1]).group
        if self._options.partitions is not None:
            self._shares = [str(self._options.partitions)]
        elif saved and all("shares" in entry for entry in saved.values()):
            # A state that was merged from several shares reads them all.
            self._shares = sorted({share for entry in saved.values() for share in entry["shares"]})
        elif saved and set(range(topic.partitions)) - set(saved):
            raise UrnstreamError(
                f"The state has read only partitions {listed(sorted(saved))} of {self._topic!r}, "
                "and does not say why. Give kafka.partitions: the share that it had, or all."
            )
        else:
            self._shares = ["all"]
        for p, entry in saved.items():  # those that are no longer ours must not bring theirs back
            self._saved[f"{self._topic}/{p}"] = entry | {
                "shares": self._shares,
                "group": self._group,
            }

    def _skip_gap(self, partition: int, start: int, gap: str) -> None:
        if not self._request.accept_gaps:
            raise UrnstreamError(f"{gap} Give --accept-gaps to go on from offset {start}.")
        log.warning("%s Going on from offset %d.", gap, start)
        self._offsets[partition] = start
        self._last_read.pop(partition, None)

    def _watch(self, admin: Admin, stop: threading.Event) -> None:
        """Look for new messages and partitions, a recreated topic or a lost broker."""
        while not stop.wait(_WATCH_SECONDS):
            try:
                with self._cluster.doing("reach", "Waiting for it."):
                    # A broker that is starting may not know the topic yet.
                    self._seen = admin.describe(self._topic) or self._seen
                    if self._seen == self._known:
                        self._latest = admin.ends(self._topic, [*self._latest], committed=True)
            except Exception as error:  # a client that is closed meanwhile may raise anything
                if self._reachable and not stop.is_set():
                    log.warning("%s", error)
                    self._reachable = False
            else:
                self._reachable = True
                self._commit_group(admin)

    def _commit_group(self, admin: Admin) -> None:
        with self._sending:
            offsets = self._acknowledged
            if not offsets or offsets is self._sent:
                return
            self._sent = offsets
            remedy = "Only lag tools need them, so the run goes on."
            try:
                with self._cluster.doing(f"give the group {self._group!r} its offsets in", remedy):
                    admin.commit(self._group, self._topic, offsets)
            except UrnstreamError as error:
                if not self._group_refused:
                    log.warning("%s", error)
                self._group_refused = True

    def _batch(self, messages: list[Any], partitions: list[int]) -> Batch:
        total = sum(self._ends.values())
        return replace(
            self._decoder.batch(partial(self._consumer.column, messages)),
            progress=sum(self._offsets.values()) / total if total else None,
            partitions=np.array(partitions, np.int32),
            behind=self._behind(),
        )
