"""What the connector needs of a Kafka client, and the choice of one."""

import base64
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, Protocol, TypeVar

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.kafka.options import Options

ANSWER_SECONDS = 5.0
_SCAN_MESSAGES = 10_000
_RUN_AGAIN = "Put that right and run again; nothing is lost."

Answer = TypeVar("Answer")
Field = Literal[
    "value", "key", "headers", "topic", "partition", "offset", "timestamp", "leader_epoch"
]


class OutOfRange(Exception):
    """The broker does not hold the offset that a consumer wants next, or has rewritten it."""


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int
    replicas: int


def topic_id(spelling: str) -> str:
    """One spelling for both clients: kafka-python gives a UUID, and confluent-kafka base64.

    >>> topic_id("+/8AAAAAAAAAAAAAAAAAAQ")
    'fbff0000-0000-0000-0000-000000000001'
    """
    if spelling == "None":  # a broker from before topic ids, for which the other client gives zeros
        return str(uuid.UUID(int=0))
    if len(spelling) == 22:
        return str(uuid.UUID(bytes=base64.urlsafe_b64decode(spelling + "==")))
    return spelling


def retried(
    ask: Callable[[], Answer], errors: tuple[type[Exception], ...], seconds: float
) -> Answer:
    """For requests that fail at once while a broker starts, or a partition has no leader."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return ask()
        except errors:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Admin(Protocol):
    def brokers(self) -> int: ...
    def describe(self, topic: str) -> Topic | None: ...
    def config(self, topic: str) -> dict[str, str]:
        """Empty if the ACLs do not let it be read."""

    def ends(self, topic: str, partitions: Sequence[int], *, committed: bool) -> dict[int, int]:
        """With `committed`, each partition ends where its first open transaction begins."""

    def create(self, topic: str, partitions: int, replicas: int, config: dict[str, str]) -> None:
        """A number of -1 is the broker's default."""

    def commit(self, group: str, topic: str, offsets: Mapping[int, int]) -> None: ...
    def group_offsets(self, group: str, topic: str) -> dict[int, int]: ...
    def close(self) -> None: ...


class Consumer(Protocol):
    """Of one topic's committed messages. It joins no group and never resets an offset."""

    def limits(self, partitions: Sequence[int]) -> dict[int, range]: ...
    def offsets_at(self, partitions: Sequence[int], milliseconds: int) -> dict[int, int]:
        """The first message at or after the time, in each partition that has one."""

    def assign(self, offsets: Mapping[int, int]) -> None: ...
    def pause(self, partitions: Collection[int], resume: Collection[int]) -> None: ...
    def poll(self, limit: int, seconds: float) -> list[Any]: ...
    def column(self, messages: list[Any], field: Field) -> list[Any]: ...
    def positions(self) -> dict[int, int]: ...
    def close(self) -> None: ...


class Producer(Protocol):
    """It partitions by murmur2, holds a bounded queue, and raises any failure to deliver."""

    def begin(self) -> None: ...
    def send(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None: ...
    def flush(self) -> None: ...
    def commit(self) -> None: ...
    def close(self) -> None: ...


class Cluster:
    """Makes clients for one set of brokers, and turns their failures into errors with a remedy."""

    def __init__(self, servers: str, options: Options) -> None:
        self.servers, self.options = servers, options
        name = "python_driver" if options.client == "kafka-python" else "confluent_driver"
        self._driver = import_module(f"urnstream_connectors.kafka.{name}")

    def admin(self) -> Admin:
        admin: Admin = self._driver.Admin(self.servers, self.options)
        return admin

    def consumer(self, topic: str, *, wait_ms: int = 500) -> Consumer:
        """`wait_ms` is how long the broker holds a fetch that finds nothing."""
        consumer: Consumer = self._driver.Consumer(self.servers, self.options, topic, wait_ms)
        return consumer

    def producer(self, transactional_id: str | None, limits: Collection[int]) -> Producer:
        """One with a transactional id has fenced off, and aborted, all that came before it.

        `limits` are the `max.message.bytes` of its topics, which also bound a batch of messages.
        """
        producer: Producer = self._driver.Producer(
            self.servers, self.options, transactional_id, limits
        )
        return producer

    def scan(self, consumer: Consumer, spans: Mapping[int, range]) -> Iterator[list[Any]]:
        """The messages at these offsets, a poll at a time. It waits for open transactions."""
        deadline = time.monotonic() + 2 * self.options.timeout_seconds
        unread = {partition: span.start for partition, span in spans.items() if span}
        consumer.assign(unread)
        while unread:
            if time.monotonic() > deadline:
                raise TimeoutError("the broker gives no messages, or a transaction stays open")
            messages = consumer.poll(_SCAN_MESSAGES, 0.01)
            columns = (consumer.column(messages, name) for name in ("partition", "offset"))
            places = zip(messages, *columns, strict=True)
            yield [message for message, p, offset in places if p in unread and offset in spans[p]]
            positions = consumer.positions()
            unread = {p: positions.get(p, offset) for p, offset in unread.items()}
            if any(offset >= spans[p].stop for p, offset in unread.items()):
                unread = {p: offset for p, offset in unread.items() if offset < spans[p].stop}
                consumer.assign(unread)

    @contextmanager
    def doing(self, action: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except UrnstreamError:
            raise
        except (*self._driver.ERRORS, OSError) as error:
            if self._driver.is_fenced(error):
                remedy = (
                    "This process is fenced off: another has taken over its state, or its "
                    "transaction timed out. If no other is running, run again."
                )
            raise UrnstreamError(
                f"Cannot {action} Kafka at {self.servers}: {self._driver.explain(error)}. {remedy}"
            ) from error

    def connecting(self) -> AbstractContextManager[None]:
        return self.doing("reach", "Check the address, the broker and the security settings.")

    def reading(self) -> AbstractContextManager[None]:
        return self.doing("read from", _RUN_AGAIN)

    def writing(self) -> AbstractContextManager[None]:
        return self.doing("write to", _RUN_AGAIN)
