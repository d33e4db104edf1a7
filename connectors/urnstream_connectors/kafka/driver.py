"""What the connector needs of a Kafka client, and the choice of one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol

from urnstream.base.errors import UrnstreamError
from urnstream_connectors.kafka.options import Options

ANSWER_SECONDS = 5.0

Field = Literal["value", "key", "partition", "offset", "timestamp"]


class OutOfRange(Exception):
    """The broker does not hold the offset that a consumer wants next."""


@dataclass(frozen=True)
class Topic:
    id: str
    partitions: int


class Admin(Protocol):
    def describe(self, topic: str) -> Topic | None: ...
    def ends(self, topic: str, partitions: Sequence[int]) -> dict[int, int]: ...
    def create(self, topic: str, partitions: int, config: dict[str, str]) -> None: ...
    def close(self) -> None: ...


class Consumer(Protocol):
    """Of one topic's committed messages. It joins no group and never resets an offset."""

    def limits(self, partitions: Sequence[int]) -> dict[int, range]: ...
    def assign(self, offsets: Mapping[int, int]) -> None: ...
    def poll(self, limit: int, seconds: float) -> list[Any]: ...
    def column(self, messages: list[Any], field: Field) -> list[Any]: ...
    def positions(self) -> dict[int, int]: ...
    def commit(self, offsets: Mapping[int, int]) -> None: ...
    def close(self) -> None: ...


class Producer(Protocol):
    """It partitions by murmur2, holds a bounded queue, and raises any failure to deliver."""

    def begin(self) -> None: ...
    def send(self, topic: str, keys: list[bytes], values: list[bytes]) -> None: ...
    def flush(self) -> None: ...
    def commit(self) -> None: ...
    def close(self) -> None: ...


class Cluster:
    """Makes clients for one set of brokers, and words their failures."""

    def __init__(self, servers: str, options: Options) -> None:
        self.servers, self.options = servers, options
        fast = find_spec("confluent_kafka") is not None
        if options.client == "confluent-kafka" and not fast:
            raise UrnstreamError("confluent-kafka is missing. In a clone: pip install '.[fast]'")
        name = "confluent_driver" if fast and options.client != "kafka-python" else "python_driver"
        self._driver = import_module(f"urnstream_connectors.kafka.{name}")

    def admin(self) -> Admin:
        admin: Admin = self._driver.Admin(self.servers, self.options)
        return admin

    def consumer(self, topic: str) -> Consumer:
        consumer: Consumer = self._driver.Consumer(self.servers, self.options, topic)
        return consumer

    def producer(self, transactional_id: str | None) -> Producer:
        """One with a transactional id has fenced off, and aborted, all that came before it."""
        producer: Producer = self._driver.Producer(self.servers, self.options, transactional_id)
        return producer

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
