"""Kafka transactions that line up with checkpoints.

Each cut ends a numbered transaction, which is committed only once the checkpoint that names it is
on disk. The transaction also writes its number to a compacted topic, so on restart the broker says
whether the newest checkpoint's rows were committed. (A group's offset could carry the number, but
it expires, and librdkafka can hang on it after a broker restarts.) Two producers take turns, so
that one carries the stream while the other waits for its checkpoint.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Prepared, Uncommitted
from urnstream_connectors.kafka.driver import ANSWER_SECONDS, Admin, Cluster, Producer

_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(1 << 20)}


class Transactions:
    def __init__(self, cluster: Cluster, *, resumable: bool) -> None:
        self.cluster = cluster
        self._exact = cluster.options.delivery == "exactly-once"
        self._numbered = resumable and self._exact
        self._cleanup = ExitStack()
        self._producers: list[Producer] = []
        self._cut = Prepared({})
        self._sent = False

    def open(self, topic: str, position: Position | None) -> None:
        with self.cluster.connecting(), closing(self.cluster.admin()) as admin:
            self._ensure(admin, topic, None, {})
            if self._producers:
                return
            commits = (position or {}).get("topic", self.cluster.options.commits_topic)
            if self._numbered or position:
                self._ensure(admin, commits, 1, _COMPACTED)
        remedy = "If it has no transactions, give --set kafka.delivery=at-least-once."
        fresh = {"id": f"urnstream-{uuid.uuid4().hex}", "number": 0, "topic": commits}
        with self.cluster.doing("start writing to", remedy):
            self._resume(position or fresh, known=bool(position))

    def send(self, topic: str, keys: list[bytes], values: list[bytes]) -> None:
        with self._writing():
            if self._exact and not self._sent:
                self._producers[0].begin()
            self._sent = True
            self._producers[0].send(topic, keys, values)

    def cut(self) -> Prepared:
        if not self._sent:
            return self._cut
        with self._writing():
            self._producers[0].flush()  # before the other sends, or its rows could overtake these
        self._sent = False
        if self._exact:
            pending = self._producers[:1]
            self._producers.reverse()
            position = self._cut.position | {"number": self._cut.position["number"] + 1}

            def commit() -> None:
                if pending:  # an empty cut repeats this one
                    with self._writing():
                        self._commit(pending.pop(), position)

            self._cut = Prepared(position, commit=commit)
        return self._cut

    def close(self) -> None:
        self._producers = []
        self._cleanup.close()

    def _writing(self) -> AbstractContextManager[None]:
        return self.cluster.doing("write to", "Put that right and run again; nothing is lost.")

    def _ensure(
        self, admin: Admin, topic: str, partitions: int | None, config: dict[str, str]
    ) -> None:
        if admin.describe(topic):
            return
        try:
            with self.cluster.doing(f"create the topic {topic!r} in", "Have it created."):
                admin.create(topic, partitions or -1, config)
        except UrnstreamError:
            if not admin.describe(topic):  # unless another process got there first
                raise
        deadline = time.monotonic() + ANSWER_SECONDS
        while not admin.describe(topic) and time.monotonic() < deadline:
            time.sleep(0.05)

    def _resume(self, position: Position, *, known: bool) -> None:
        if known:
            self._committed(position, None)  # first, so that a stale copy of a state fences nobody
        if known or self._exact:
            self._producers = [self._producer(f"{position['id']}-{turn}") for turn in "ab"]
        if known:
            # Once this is read back, every transaction from before the fencing has been seen.
            probe = uuid.uuid4().hex.encode()
            self._producers[0].begin()
            self._producers[0].send(position["topic"], [f"{position['id']}?".encode()], [probe])
            self._producers[0].flush()
            self._producers[0].commit()
            if (committed := self._committed(position, probe)) is None:
                raise UrnstreamError(
                    f"{position['topic']!r} no longer says whether the last rows were "
                    "committed. To go on as if they were, use a copy: urnstream merge STATE -o NEW."
                )
            if committed < position["number"]:
                raise Uncommitted
        elif self._numbered:
            self._producers[0].begin()
            self._commit(self._producers[0], position)
        if self._exact:
            self._cut = Prepared(position)
        else:
            self._producers = [self._producer(None)]

    def _producer(self, transactional_id: str | None) -> Producer:
        producer = self.cluster.producer(transactional_id)
        self._cleanup.callback(producer.close)
        return producer

    def _commit(self, producer: Producer, position: Position) -> None:
        if self._numbered:
            producer.send(
                position["topic"], [position["id"].encode()], [b"%d" % position["number"]]
            )
            producer.flush()
        producer.commit()

    def _committed(self, position: Position, probe: bytes | None) -> int | None:
        """The number of the state's last committed transaction."""
        ours = position["id"].encode()
        numbers = [int(value) for key, value in self._log(position["topic"], probe) if key == ours]
        if numbers and numbers[-1] > position["number"]:
            raise UrnstreamError(
                "Kafka has rows from after this checkpoint, and going on would write them twice. "
                "Restore the newest checkpoint, or use a new state and topic."
            )
        return numbers[-1] if numbers else None

    def _log(self, topic: str, probe: bytes | None) -> Iterator[tuple[bytes, bytes]]:
        """The committed messages up to the probe, or up to the present end."""
        deadline = time.monotonic() + 2 * self.cluster.options.timeout_seconds
        with closing(self.cluster.consumer(topic)) as consumer:
            held = consumer.limits([0])[0]
            consumer.assign({0: held.start})
            while probe or consumer.positions().get(0, held.start) < held.stop:
                messages = consumer.poll(10_000, 0.02)
                values = consumer.column(messages, "value")
                yield from zip(consumer.column(messages, "key"), values, strict=True)
                if probe and probe in values:
                    return
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{topic!r} must be readable, and have one partition")
