"""The driver for kafka-python."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import chain
from logging.handlers import BufferingHandler
from operator import attrgetter
from typing import Any

from kafka.admin import ConfigResource, OffsetSpec
from kafka.structs import OffsetAndMetadata

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from urnstream.base.errors import UrnstreamError
from urnstream_connectors.kafka.driver import (
    ANSWER_SECONDS,
    Field,
    OutOfRange,
    Topic,
    retried,
    topic_id,
)
from urnstream_connectors.kafka.options import Options

ERRORS = (errors.KafkaError, ValueError)
_NAMES = {
    **{name: name for name in ("security_protocol", "sasl_mechanism")},
    **{name: name for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile")},
    "sasl_username": "sasl_plain_username",
    "sasl_password": "sasl_plain_password",
    "ssl_key_password": "ssl_password",
}
_BROKER_AWAY = (
    *(errors.KafkaConnectionError, errors.NodeNotReadyError, errors.CoordinatorNotAvailableError),
    *(errors.KafkaTimeoutError, errors.RequestTimedOutError, errors.Cancelled),
)
_QUEUED_BYTES = 16 << 20  # the client has no bound of its own


def explain(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def is_fenced(error: Exception) -> bool:
    # The client often wraps the broker's error in a plain one, and keeps only its name.
    return any(name in repr(error) for name in ("ProducerFenced", "InvalidProducerEpoch"))


def _config(servers: str, options: Options) -> dict[str, Any]:
    ours = {
        "bootstrap_servers": servers.split(","),
        "bootstrap_timeout_ms": int(1000 * ANSWER_SECONDS),
        "reconnect_backoff_max_ms": 1000,
    }
    return ours | options.security(_NAMES)


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """Some of the client's calls would wait for ever for a broker that has gone."""
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


@contextmanager
def _riding_out(seconds: float) -> Iterator[None]:
    """The consumer retries while its broker is away, but lets some such failures slip out."""
    try:
        yield
    except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
        raise OutOfRange from None
    except _BROKER_AWAY:
        time.sleep(seconds)


def _cause(logged: list[str], options: Options) -> str:
    """A broker hangs up after it refuses a login. If both arrive at once, the refusal is lost."""
    if refusals := [line for line in logged if "SaslAuthenticationFailed" in line]:
        return refusals[0]
    if options.security_protocol.startswith("SASL") and "socket disconnected" in "".join(logged):
        return "the broker hung up, as it does when authentication fails"
    return logged[0]


def _stay_fenced(producer: KafkaProducer) -> None:
    """Left to itself, a fenced producer registers again and so fences its successor."""
    manager: Any = getattr(producer, "_transaction_manager", None)
    if not hasattr(manager, "_supports_epoch_bump"):
        producer.close(timeout=0)
        raise UrnstreamError(
            "This version of kafka-python cannot be kept from writing after it is fenced off. "
            "Install kafka-python 3.0, or confluent-kafka."
        )
    manager._supports_epoch_bump = lambda: False


class Admin:
    def __init__(self, servers: str, options: Options) -> None:
        config = {"request_timeout_ms": int(1000 * ANSWER_SECONDS)} | _config(servers, options)
        # A time-out hides its cause, such as a refused password, which the client only logs.
        logged, log = BufferingHandler(1000), logging.getLogger("kafka.net.manager")
        logged.setLevel(logging.WARNING)
        log.addHandler(logged)
        try:
            self._client = KafkaAdminClient(**config)
        except errors.KafkaTimeoutError as error:
            causes = [record.getMessage() for record in logged.buffer]
            raise errors.KafkaError(_cause([*causes, str(error)], options)) from None
        finally:
            log.removeHandler(logged)

    def brokers(self) -> int:
        brokers = self._client.describe_cluster()["brokers"]
        return sum(not broker.get("is_fenced") for broker in brokers)

    def describe(self, topic: str) -> Topic | None:
        [found] = retried(
            lambda: self._client.describe_topics([topic]), _BROKER_AWAY, ANSWER_SECONDS
        )
        if found["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            return None
        if found["error_code"]:
            raise errors.for_code(found["error_code"])()
        replicas = len(found["partitions"][0]["replica_nodes"])
        return Topic(topic_id(str(found.get("topic_id"))), len(found["partitions"]), replicas)

    def config(self, topic: str) -> dict[str, str]:
        found = self._client.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {name: entry["value"] for name, entry in found["topic"][topic].items()}

    def ends(self, topic: str, partitions: Sequence[int], *, committed: bool) -> dict[int, int]:
        asked = {TopicPartition(topic, partition): OffsetSpec.LATEST for partition in partitions}
        isolation = "read_committed" if committed else "read_uncommitted"
        answers = self._client.list_partition_offsets(asked, isolation)
        return {place.partition: answer.offset for place, answer in answers.items()}

    def create(self, topic: str, partitions: int, replicas: int, config: dict[str, str]) -> None:
        shape = {"num_partitions": partitions, "replication_factor": replicas}
        self._client.create_topics({topic: shape | {"configs": config}})

    def commit(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        asked = {TopicPartition(topic, p): OffsetAndMetadata(o) for p, o in offsets.items()}
        answers = _within(ANSWER_SECONDS, lambda: self._client.alter_group_offsets(group, asked))
        for error in set(answers.values()) - {errors.NoError}:
            raise error()

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        found = _within(ANSWER_SECONDS, lambda: self._client.list_group_offsets(group))[group]
        return {
            p.partition: o.offset for p, o in found.items() if p.topic == topic and o.offset >= 0
        }

    def close(self) -> None:
        self._client.close()


class Consumer:
    def __init__(self, servers: str, options: Options, topic: str, wait_ms: int) -> None:
        self._topic = topic
        guarantees = {
            "group_id": None,
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "isolation_level": "read_committed",
            "allow_auto_create_topics": False,
        }
        config = _config(servers, options) | {
            "metrics_enabled": False,
            "fetch_max_wait_ms": wait_ms,
        }
        self._client = KafkaConsumer(**config | options.consumer | guarantees)

    def limits(self, partitions: Sequence[int]) -> dict[int, range]:
        places = [TopicPartition(self._topic, partition) for partition in partitions]
        first, end = self._client.beginning_offsets(places), self._client.end_offsets(places)
        return {place.partition: range(first[place], end[place]) for place in places}

    def offsets_at(self, partitions: Sequence[int], milliseconds: int) -> dict[int, int]:
        asked = {TopicPartition(self._topic, partition): milliseconds for partition in partitions}
        found = self._client.offsets_for_times(asked)
        return {place.partition: first.offset for place, first in found.items() if first}

    def pause(self, partitions: Collection[int], resume: Collection[int]) -> None:
        self._client.pause(*(TopicPartition(self._topic, p) for p in partitions))
        self._client.resume(*(TopicPartition(self._topic, p) for p in resume))

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._client.assign([TopicPartition(self._topic, partition) for partition in offsets])
        for partition, offset in offsets.items():
            self._client.seek(TopicPartition(self._topic, partition), offset)

    def poll(self, limit: int, seconds: float) -> list[Any]:
        with _riding_out(seconds):
            return list(chain(*self._client.poll(1000 * seconds, limit).values()))
        return []

    def column(self, messages: list[Any], field: Field) -> list[Any]:
        return list(map(attrgetter(field), messages))

    def positions(self) -> dict[int, int]:
        found = {}
        with _riding_out(0):
            found = {p.partition: self._client.position(p, 0) for p in self._client.assignment()}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def close(self) -> None:
        self._client.close(autocommit=False, timeout_ms=1000)


class Producer:
    def __init__(
        self, servers: str, options: Options, transactional_id: str | None, limits: Collection[int]
    ) -> None:
        self._seconds = options.timeout_seconds
        self._failures: list[Exception] = []
        self._queued_bytes = 0
        self._open = False
        tuning = {"linger_ms": 1, "metrics_enabled": False}
        tuning |= {"batch_size": min(256 << 10, *limits), "max_request_size": max(1 << 20, *limits)}
        guarantees = {
            "acks": -1,
            "transactional_id": transactional_id,
            "transaction_timeout_ms": 1000 * self._seconds,
            "delivery_timeout_ms": 1000 * self._seconds,
            "max_block_ms": 1000 * self._seconds,
            "request_timeout_ms": min(30_000, 500 * self._seconds),
        }
        if not transactional_id:
            guarantees |= {"enable_idempotence": False, "max_in_flight_requests_per_connection": 1}
        config = _config(servers, options) | tuning | options.producer | guarantees
        self._client = KafkaProducer(**config)
        if transactional_id:
            _stay_fenced(self._client)
            self._client.init_transactions()

    def begin(self) -> None:
        self._client.begin_transaction()
        self._open = True

    def send(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        if self._queued_bytes > _QUEUED_BYTES or self._failures:
            self.flush()
        send, failed = self._client.send, self._failures.append
        for key, value in zip(keys, values, strict=True):
            send(topic, value, key).add_errback(failed)
        self._queued_bytes += sum(map(len, values))

    def flush(self) -> None:
        self._client.flush(self._seconds + ANSWER_SECONDS)
        self._queued_bytes = 0
        if self._failures:
            raise self._failures[0]

    def commit(self) -> None:
        _within(self._seconds, self._client.commit_transaction)
        self._open = False

    def close(self) -> None:
        with suppress(errors.KafkaError, TimeoutError):
            if self._open:  # so that readers need not wait for it to time out
                _within(1, self._client.abort_transaction)
        with suppress(errors.KafkaError):
            self._client.close(timeout=0)
