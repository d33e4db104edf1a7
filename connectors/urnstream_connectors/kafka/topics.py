"""The topics that a run writes: its outputs, and the compacted topic that records its commits."""

import logging
import time
from contextlib import closing, suppress

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.kafka.driver import ANSWER_SECONDS, Admin, Cluster, Topic

_DEFAULT_MESSAGE_BYTES = 1_048_588
# A start reads all that is not yet compacted. These are the least that Confluent Cloud accepts.
_SHORT_SEGMENTS = {"segment.bytes": str(50 << 20), "segment.ms": str(4 * 3_600_000)}

log = logging.getLogger("urnstream")


class Topics:
    def __init__(self, cluster: Cluster, admin: Admin) -> None:
        self._cluster, self._admin = cluster, admin

    def output(self, name: str) -> Topic:
        """The topic, which is created with the broker's defaults if it is missing."""
        return self._admin.describe(name) or self._create(name, -1, -1, {})

    def id_of(self, name: str) -> str | None:
        """None if the broker is away, or does not know the topic."""
        with suppress(UrnstreamError), self._cluster.connecting():
            if topic := self._admin.describe(name):
                return topic.id
        return None

    def was_used(self, name: str, topic: Topic) -> bool:
        return any(self._admin.ends(name, range(topic.partitions), committed=False).values())

    def message_bytes(self, name: str) -> int:
        return int(self._admin.config(name).get("max.message.bytes", _DEFAULT_MESSAGE_BYTES))

    def require_commits(self, name: str) -> None:
        """Create the commits topic, or check one that was made by hand."""
        replicas = min(3, self._admin.brokers())
        if topic := self._admin.describe(name):
            policy = self._admin.config(name).get("cleanup.policy", "compact")
            if policy != "compact" or topic.replicas < replicas:
                log.warning(
                    "If %r loses its records, restarts are refused. "
                    "Give it cleanup.policy=compact and %d replicas.",
                    *(name, replicas),
                )
            return
        config = {"cleanup.policy": "compact", "min.insync.replicas": str(max(1, replicas - 1))}
        try:
            self._create(name, 1, replicas, config | _SHORT_SEGMENTS)
        except UrnstreamError:  # some managed clusters fix all else themselves
            self._create(name, 1, replicas, {"cleanup.policy": "compact"})

    def records(self, name: str, prefix: str, *, wait: bool = True) -> list[tuple[str, str]]:
        """The committed messages whose keys begin so.

        An open transaction hides all that follows it. `wait` is to wait for its end.
        """
        partitions, found = range(self.output(name).partitions), []
        ends, wanted = self._admin.ends(name, partitions, committed=not wait), prefix.encode()
        with closing(self._cluster.consumer(name, wait_ms=5)) as consumer:
            spans = {p: range(s.start, ends[p]) for p, s in consumer.limits(partitions).items()}
            for messages in self._cluster.scan(consumer, spans):
                keys, values = (consumer.column(messages, field) for field in ("key", "value"))
                found += [
                    (key.removeprefix(wanted).decode(), value.decode())
                    for key, value in zip(keys, values, strict=True)
                    if key and value and key.startswith(wanted)
                ]
        return found

    def _create(self, name: str, partitions: int, replicas: int, config: dict[str, str]) -> Topic:
        try:
            with self._cluster.doing(f"create the topic {name!r} in", "Have it created."):
                self._admin.create(name, partitions, replicas, config)
        except UrnstreamError:
            if not self._admin.describe(name):  # unless another process got there first
                raise
        deadline = time.monotonic() + ANSWER_SECONDS
        while not (topic := self._admin.describe(name)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the new topic {name!r} has not appeared")
            time.sleep(0.05)
        return topic
