"""The source's work that must never hold up a read or a commit, on a thread of its own."""

import logging
import threading
from collections.abc import Sequence

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position
from urnstream_connectors.kafka.driver import Admin, Cluster
from urnstream_connectors.kafka.positions import entries_of
from urnstream_connectors.kafka.reader import TopicReader

_WATCH_SECONDS = 2.0

log = logging.getLogger("urnstream")


class Watcher:
    """Looks for new messages and partitions, a recreated topic or a lost broker.

    It also gives the group its offsets.
    """

    def __init__(
        self, cluster: Cluster, admin: Admin, readers: Sequence[TopicReader], group: str
    ) -> None:
        self._cluster, self._admin, self._readers, self._group = cluster, admin, readers, group
        self._acknowledged: Position | None = None
        self._sent: Position | None = None
        self._stop, self._sending = threading.Event(), threading.Lock()
        self._group_refused, self.reachable = False, True
        threading.Thread(target=self._watch, daemon=True).start()

    def acknowledge(self, position: Position) -> None:
        self._acknowledged = position

    def close(self) -> None:
        self._stop.set()
        self._commit_group()

    def _watch(self) -> None:
        while not self._stop.wait(_WATCH_SECONDS):
            try:
                with self._cluster.doing("reach", "Waiting for it."):
                    for reader in self._readers:
                        reader.look_for_changes(self._admin)
            except Exception as error:  # a client that is closed meanwhile may raise anything
                if self.reachable and not self._stop.is_set():
                    log.warning("%s", error)
                    self.reachable = False
            else:
                self.reachable = True
                self._commit_group()

    def _commit_group(self) -> None:
        with self._sending:
            position = self._acknowledged
            if not position or position is self._sent:
                return
            self._sent = position
            remedy = "Only lag tools need them, so the run goes on."
            try:
                with self._cluster.doing(f"give the group {self._group!r} its offsets in", remedy):
                    for topic in (reader.name for reader in self._readers):
                        offsets = {p: e["offset"] for p, e in entries_of(position, topic).items()}
                        self._admin.commit(self._group, topic, offsets)
            except UrnstreamError as error:
                if not self._group_refused:
                    log.warning("%s", error)
                self._group_refused = True
