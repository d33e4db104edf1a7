"""The Kafka source. The checkpoint owns the offsets; the group's are only for lag tools."""

import logging
import math
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int32s
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Batch, Lag, Position, Source, SourceRequest
from urnstream_connectors.kafka.driver import Cluster, OutOfRange
from urnstream_connectors.kafka.merge import TimeMerge
from urnstream_connectors.kafka.messages import MessageDecoder
from urnstream_connectors.kafka.options import read_options, split_inputs
from urnstream_connectors.kafka.positions import SOURCE, entries_of, numbered
from urnstream_connectors.kafka.positions import tally as tally  # the engine looks for it here
from urnstream_connectors.kafka.reader import MAX_MESSAGES, TopicReader
from urnstream_connectors.kafka.registry import RegistryAway
from urnstream_connectors.kafka.start import Start
from urnstream_connectors.kafka.watcher import Watcher

_BACKLOG_MESSAGES = 1000
_BATCH_MESSAGES = 20_000
_WAIT_SECONDS = 0.1
_SHORT_WAIT_SECONDS = 0.005  # while other messages, or other topics, wait their turn
_INHERITED = ("group", "registry")

log = logging.getLogger("urnstream")


def create(request: SourceRequest) -> Source:
    return KafkaSource(request)


class KafkaSource:
    """Reads its share of some topics. A partition is known here by its entry's `number`."""

    name = SOURCE

    def __init__(self, request: SourceRequest) -> None:
        servers, topics = split_inputs(request.targets)
        self._request, options = request, read_options(request.options)
        self._cluster, start = Cluster(servers, options), Start(options.start, topics)
        self._readers = [TopicReader(self._cluster, topic, request, start) for topic in topics]
        self._cleanup = ExitStack()
        self._watcher: Watcher | None = None
        self._finite = not request.follow or request.until is not None

    def open(self, position: Position | None) -> None:
        self.close()
        self._saved = dict(position or {})
        self._registry_away_since: float | None = None
        self._inherit()
        topics = [reader.name for reader in self._readers]
        self._decoder = MessageDecoder(topics, self._request, self._options.registry)
        self._cleanup.callback(self._decoder.close)
        with self._cluster.connecting():
            self._admin = self._cluster.admin()
            self._cleanup.callback(self._admin.close)
            for reader in self._readers:
                self._cleanup.callback(reader.close)
            self._assign()
        self._watcher = Watcher(self._cluster, self._admin, self._readers, self._options.group)
        self._cleanup.callback(self._watcher.close)

    def read(self, limit: int) -> Batch | None:
        if self._finite and not self._behind():
            return None
        limit = min(limit, _BATCH_MESSAGES)
        with self._cluster.reading():
            if not (self._merge.ready or self._outdated):
                self._gather(limit)
            if self._outdated and not self._merge.ready:
                self._saved = self.position()
                self._assign()
        if (ready := self._merge.ready) > limit:  # equal batches, so that the last is not small
            limit = math.ceil(ready / math.ceil(ready / limit))
        try:
            batch = self._batch(*self._merge.peek(limit))
        except RegistryAway as error:
            self._wait_for_registry(error)
            return self._batch(*self._merge.peek(0))
        self._registry_away_since = None
        return batch

    def position(self, unread: int = 0) -> Position:
        entries = self._entries
        if unread:
            before, messages, numbers = self._last_batch
            entries = self._advanced(before, messages, numbers[:-unread])[0]
        return self._saved | {self._names[number]: entry for number, entry in entries.items()}

    def acknowledge(self, position: Position) -> None:
        if self._watcher:
            self._watcher.acknowledge(
                {n: position[n] for n in self._names.values() if n in position}
            )

    def lag(self) -> Lag | None:
        if not (self._watcher and self._watcher.reachable) or self._registry_away_since:
            return None
        position = self.position()
        unread = (
            end - position.get(f"{reader.name}/{p}", {"offset": end})["offset"]
            for reader in self._readers
            for p, end in reader.latest.items()
        )
        return Lag(sum(max(0, count) for count in unread), "messages")

    def close(self) -> None:
        self._watcher = None
        self._cleanup.close()

    def _inherit(self) -> None:
        """Take the share, the group and the registry from the position, unless they are given."""
        topics = {reader.name for reader in self._readers}
        saved = {name: e for name, e in self._saved.items() if name.rpartition("/")[0] in topics}
        kept = {name: e[name] for e in saved.values() for name in _INHERITED if name in e}
        options = self._options = read_options(self._request.options, kept)
        self._shares: list[str] | None = None
        if options.partitions is not None:
            self._shares = [str(options.partitions)]
        elif saved and all("shares" in entry for entry in saved.values()):
            # A state that was merged from several shares reads them all.
            self._shares = sorted({share for entry in saved.values() for share in entry["shares"]})
        self._settings = {name: getattr(options, name) for name in _INHERITED}
        self._settings["shares"] = self._shares or ["all"]
        # Partitions that are no longer ours must not bring their old settings back.
        self._saved |= {name: entry | self._settings for name, entry in saved.items()}

    def _assign(self) -> None:
        places, entries = {}, {}
        for reader in self._readers:
            saved = entries_of(self._saved, reader.name)
            for p, entry in reader.assign(self._admin, saved, self._shares).items():
                places[f"{reader.name}/{p}"], entries[f"{reader.name}/{p}"] = (reader, p), entry
        self._shares = self._settings["shares"]
        numbers = numbered(list(places), self._saved)
        self._names = {number: name for name, number in numbers.items()}
        self._numbers = {places[name]: number for name, number in numbers.items()}
        self._entries: dict[int, Position] = {
            number: entries[name] | self._settings | {"number": number}
            for name, number in numbers.items()
        }
        self._merge = TimeMerge(list(self._names), self._decoder.schema)
        self._outdated = False

    def _gather(self, limit: int) -> None:
        """Fetch once or, under a backlog, until a large batch is ready.

        The loop takes a small batch as a sign that it has caught up, and then works for latency.
        """
        deadline = time.monotonic() + _WAIT_SECONDS
        while self._fetch(limit):
            backlog = sum(reader.backlog() for reader in self._readers)
            enough = 2 * self._merge.ready >= limit
            if enough or backlog < MAX_MESSAGES or time.monotonic() > deadline:
                return
        self._outdated = True

    def _fetch(self, limit: int) -> bool:
        """Add to the merge. False if the partitions must be assigned afresh."""
        if any(reader.changed for reader in self._readers):
            return False
        merge, several, fetched = self._merge, len(self._readers) > 1, 0
        seconds = _SHORT_WAIT_SECONDS if several or any(merge.counts.values()) else _WAIT_SECONDS
        for reader in self._readers:
            numbers = {p: self._numbers[reader, p] for p in reader.fetched}
            try:
                runs = reader.fetch(seconds, [p for p in numbers if numbers[p] in merge.full])
            except OutOfRange:
                return False
            if not runs:
                continue
            rest = self._decoder.columns(reader.consumer, [*chain(*(run for _, run in runs))])
            fetched, seconds = fetched + len(rest), 0
            for p, run in runs:
                merge.add(numbers[p], rest[: len(run)])
                rest = rest[len(run) :]
        if not self._finite and fetched >= (1 if several else min(limit, _BACKLOG_MESSAGES)):
            # Earlier messages may have reached other partitions since the watcher last looked.
            with suppress(UrnstreamError), self._cluster.connecting():
                for reader in self._readers:
                    if len(reader.unfetched()) < len(reader.fetched):
                        reader.look_for_messages(self._admin)
        merge.release([self._numbers[r, p] for r in self._readers for p in r.unfetched()])
        return True

    def _batch(self, messages: pa.Table, numbers: Int32s) -> Batch:
        """Decode these first messages of the merge, and only then move past them."""
        names = self._names
        batch = self._decoder.batch(messages, lambda row: names[numbers[row]])
        self._last_batch = self._entries, messages, numbers
        entries, counts = self._advanced(*self._last_batch)
        self._merge.drop(counts)
        for (reader, p), number in self._numbers.items():
            if not self._merge.counts[number] and entries[number]["offset"] != reader.fetched[p]:
                entries[number] = entries[number] | {"offset": reader.fetched[p]}
        self._entries = entries
        total = sum(sum(reader.ends.values()) for reader in self._readers)
        progress = sum(entry["offset"] for entry in entries.values()) / total if total else None
        return replace(batch, progress=progress, partitions=numbers, behind=self._behind())

    def _advanced(
        self, entries: dict[int, Position], messages: pa.Table, numbers: Int32s
    ) -> tuple[dict[int, Position], dict[int, int]]:
        """The entries after the messages that `numbers` covers, and each partition's count."""
        entries, counts = dict(entries), np.bincount(numbers)
        rows = np.zeros(len(counts), np.int64)
        np.maximum.at(rows, numbers, np.arange(len(numbers)))
        taken = {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}
        for number, count in taken.items():
            last = [messages[name][rows[number]].as_py() for name in ("offset", "leader_epoch")]
            moved = {"offset": last[0] + 1, "last": last}
            entries[number] = entries[number] | moved
            entries[number]["messages"] += count
        return entries, taken

    def _behind(self) -> list[int]:
        return [
            number
            for (reader, p), number in self._numbers.items()
            if self._merge.counts[number] or self._entries[number]["offset"] < reader.targets[p]
        ]

    def _wait_for_registry(self, error: RegistryAway) -> None:
        if self._registry_away_since is None:
            log.warning("%s Waiting for it.", error)
            self._registry_away_since = time.monotonic()
        waited = time.monotonic() - self._registry_away_since
        if not self._request.follow and waited > self._options.timeout_seconds:
            raise UrnstreamError(f"{error} Run again when it is back; nothing is lost.")
        time.sleep(_WAIT_SECONDS)
