"""The Kafka source. The checkpoint owns the offsets; the group's are only for lag tools."""

import logging
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Lag, Position, Source, SourceRequest
from urnstream_connectors.formats.json_records import JsonRecords, field_names
from urnstream_connectors.kafka.driver import Admin, Cluster, Consumer, OutOfRange, Topic
from urnstream_connectors.kafka.options import read_options, split_address

KEY, TIMESTAMP = "kafka.key", "kafka.timestamp"

_MAX_MESSAGES = 20_000
_BACKLOG_MESSAGES = 1000
_WAIT_SECONDS = 0.1
_WATCH_SECONDS = 2.0

log = logging.getLogger("urnstream")


def create(request: SourceRequest) -> Source:
    return KafkaSource(request)


class KafkaSource:
    name = "kafka"

    def __init__(self, request: SourceRequest) -> None:
        if len(request.targets) > 1:
            raise UrnstreamError("A run reads one topic. Give each its own run, then merge them.")
        servers, self._topic = split_address(request.targets[0])
        self._request, self._options = request, read_options(request.options)
        self._cluster = Cluster(servers, self._options)
        self._fields = [name for name in request.columns if name not in (KEY, TIMESTAMP)]
        self._json = JsonRecords(self._fields)
        self._known: Topic | None = None
        self._seen: Topic | None = None
        self._ends: dict[int, int] = {}  # where a replay stops, the same in each of its passes
        self._cleanup, self._consuming = ExitStack(), ExitStack()
        self._latest: dict[int, int] = {}  # where the partitions ended when last asked
        self._reachable = False

    def open(self, position: Position | None) -> None:
        self.close()
        self._saved = dict(position or {})
        self._offsets: dict[int, int] = {}
        self._last: tuple[list[int], list[int]] = ([], [])
        self._acknowledged: dict[int, int] | None = None
        self._stop, self._reachable = threading.Event(), True
        with self._cluster.connecting():
            self._admin = admin = self._cluster.admin()
            self._cleanup.callback(admin.close)
            self._cleanup.callback(self._consuming.close)
            self._assign()
        self._cleanup.callback(self._commit_group)
        self._cleanup.callback(self._stop.set)
        threading.Thread(target=self._watch, args=(admin, self._stop), daemon=True).start()

    def read(self, limit: int) -> Batch | None:
        if self._ends and all(self._offsets[p] >= end for p, end in self._ends.items()):
            return None
        with self._cluster.doing("read from", "Put that right and run again; nothing is lost."):
            self._commit_group()
            if self._seen == self._known:
                with suppress(OutOfRange):
                    return self._poll(min(limit, _MAX_MESSAGES))
            self._saved = self.position()
            self._assign()
        return self._batch([], [], [])

    def position(self, unread: int = 0) -> Position:
        offsets = dict(self._offsets)
        if unread:
            offsets |= zip(*(values[-unread:][::-1] for values in self._last), strict=True)
        topic_id = self._known and self._known.id
        entries = {f"{self._topic}/{p}": {"offset": o, "id": topic_id} for p, o in offsets.items()}
        return self._saved | entries

    def acknowledge(self, position: Position) -> None:
        # The consumer is not thread-safe, so the next read sends these.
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
        self._last = column("partition"), column("offset")
        self._offsets |= {p: o + 1 for p, o in dict(zip(*self._last, strict=True)).items()}
        if len(messages) >= min(limit, _BACKLOG_MESSAGES) and not self._ends:
            # A burst may have reached the other partitions too, since the watcher last looked.
            with suppress(UrnstreamError), self._cluster.connecting():
                if len(self._behind()) < len(self._offsets):
                    self._latest = self._admin.ends(self._topic, list(self._offsets))
        if self._behind() or not messages:
            # Transaction markers and aborted messages take offsets, but never arrive.
            for p, offset in self._consumer.positions().items():
                self._offsets[p] = max(self._offsets[p], min(offset, self._ends.get(p, offset)))
        return self._batch(messages, *self._last)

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
        ours = list(self._ends) or list(filter(self._options.takes, range(topic.partitions)))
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
            self._ends = self._ends or self._latest
        new = not any(name.rpartition("/")[0] == self._topic for name in self._saved)
        latest = new and self._options.start == "latest"
        self._offsets = {
            p: held.stop if latest else self._start(p, held, topic) for p, held in limits.items()
        }
        self._consumer.assign(self._offsets)

    def _start(self, partition: int, held: range, topic: Topic) -> int:
        name = f"{self._topic}/{partition}"
        if name not in self._saved:
            return held.start
        offset = int(self._saved[name]["offset"])
        if self._saved[name]["id"] != topic.id or offset > held.stop:
            gap = f"{name} was recreated or cut back: what followed its offset {offset} is gone."
        elif offset < held.start:
            gap = f"Offsets {offset} to {held.start - 1} of {name} expired before they were read."
        else:
            return offset
        start = (
            held.stop if self._saved[name]["id"] == topic.id and offset > held.stop else held.start
        )
        if not self._request.accept_gaps:
            raise UrnstreamError(f"{gap} Give --accept-gaps to go on from offset {start}.")
        log.warning("%s Going on from offset %d.", gap, start)
        return start

    def _watch(self, admin: Admin, stop: threading.Event) -> None:
        """Look for new messages and partitions, a recreated topic or a lost broker."""
        while not stop.wait(_WATCH_SECONDS):
            try:
                with self._cluster.doing("reach", "Waiting for it."):
                    # A broker that is starting may not know the topic yet.
                    self._seen = admin.describe(self._topic) or self._seen
                    if self._seen == self._known:
                        self._latest = admin.ends(self._topic, list(self._offsets))
            except UrnstreamError as error:
                if self._reachable and not stop.is_set():
                    log.warning("%s", error)
                self._reachable = stop.is_set()
            else:
                self._reachable = True

    def _commit_group(self) -> None:
        offsets, self._acknowledged = self._acknowledged, None
        if offsets:
            with suppress(UrnstreamError), self._cluster.connecting():  # only lag tools need these
                self._consumer.commit(offsets)

    def _batch(self, messages: list[Any], partitions: list[int], offsets: list[int]) -> Batch:
        values = self._consumer.column(messages, "value")
        tombstones = [row for row, v in enumerate(values) if v is None] if None in values else []
        for row in tombstones:
            values[row] = b""
        texts = pa.array(values, pa.binary())
        records, unreadable = self._json.parse(texts)
        unreadable |= dict.fromkeys(tombstones, "The message is a tombstone, with no value.")
        columns = {name: records[name] for name in self._fields}
        if KEY in self._request.columns:
            columns[KEY] = _text_keys(self._consumer.column(messages, "key"), unreadable)
        if TIMESTAMP in self._request.columns:
            times = [t if t >= 0 else None for t in self._consumer.column(messages, "timestamp")]
            columns[TIMESTAMP] = pa.array(times, pa.timestamp("ms", "UTC"))

        def locate(rows: Sequence[int]) -> list[tuple[str, str]]:
            places = (f"{self._topic}/{partitions[row]}@{offsets[row]}" for row in rows)
            return [
                *zip(places, (values[row].decode(errors="replace") for row in rows), strict=True)
            ]

        total = sum(self._ends.values())
        return Batch(
            pa.table({name: columns[name] for name in self._request.columns}),
            locate,
            unreadable,
            origin=self._topic,
            found=lambda: [*field_names(texts), KEY, TIMESTAMP],
            progress=sum(self._offsets.values()) / total if total else None,
            partitions=np.array(partitions, np.int32),
            behind=self._behind(),
        )


def _text_keys(keys: list[bytes | None], unreadable: dict[int, str]) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return pa.array(keys, pa.binary()).cast(pa.string())
    for row, key in enumerate(keys):
        if key and key.decode(errors="ignore").encode() != key:
            keys[row], unreadable[row] = None, "The message's key is not UTF-8 text."
    return pa.array(keys, pa.string())
