"""The driver for confluent-kafka."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any

import confluent_kafka as client
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from urnstream_connectors.kafka.driver import (
    ANSWER_SECONDS,
    Field,
    OutOfRange,
    Topic,
    retried,
    topic_id,
)
from urnstream_connectors.kafka.options import Options

ERRORS = (KafkaException,)
_NAMES = {
    "security_protocol": "security.protocol",
    "sasl_mechanism": "sasl.mechanism",
    "sasl_username": "sasl.username",
    "sasl_password": "sasl.password",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_key_password": "ssl.key.password",
}
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_LOST = (KafkaError._AUTO_OFFSET_RESET, KafkaError._UNKNOWN_PARTITION, KafkaError._LOG_TRUNCATION)
_log = logging.getLogger("confluent_kafka")
_log.addHandler(logging.NullHandler())


def explain(error: Exception) -> str:
    return error.args[0].str() if isinstance(error, KafkaException) else str(error)


def is_fenced(error: Exception) -> bool:
    return isinstance(error, KafkaException) and error.args[0].code() in _FENCED


def _config(servers: str, options: Options) -> dict[str, Any]:
    ours = {
        "bootstrap.servers": servers,
        "logger": _log,
        "reconnect.backoff.max.ms": 1000,
        "socket.nagle.disable": True,
    }
    return ours | options.security(_NAMES)


def _places(topic: str, offsets: Mapping[int, int]) -> list[TopicPartition]:
    return [TopicPartition(topic, *place) for place in offsets.items()]


def _offsets(places: Iterable[TopicPartition]) -> dict[int, int]:
    """Of those that have one."""
    offsets = {}
    for place in places:
        if place.error:
            raise KafkaException(place.error)
        if place.offset >= 0:
            offsets[place.partition] = place.offset
    return offsets


class Admin:
    def __init__(self, servers: str, options: Options) -> None:
        self._causes: dict[int, KafkaError] = {}
        config = _config(servers, options)
        config["error_cb"] = lambda error: self._causes.update({error.code(): error})
        self._client: Any = AdminClient(config)

    def brokers(self) -> int:
        return len(self._client.describe_cluster(request_timeout=ANSWER_SECONDS).result().nodes)

    def describe(self, topic: str) -> Topic | None:
        topics = client.TopicCollection([topic])
        try:
            [answer] = self._client.describe_topics(topics, request_timeout=ANSWER_SECONDS).values()
            found = answer.result()
            replicas = len(found.partitions[0].replicas)
            return Topic(topic_id(str(found.topic_id)), len(found.partitions), replicas)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            # A time-out hides its cause, such as a refused password, which comes by callback.
            self._client.poll(0)
            self._causes.pop(KafkaError._ALL_BROKERS_DOWN, None)
            raise KafkaException(next(iter(self._causes.values()), error.args[0])) from None

    def config(self, topic: str) -> dict[str, str]:
        asked = [ConfigResource("topic", topic)]
        [answer] = self._client.describe_configs(asked, request_timeout=ANSWER_SECONDS).values()
        try:
            return {name: entry.value for name, entry in answer.result().items()}
        except KafkaException as error:
            if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return {}
            raise

    def ends(self, topic: str, partitions: Sequence[int], *, committed: bool) -> dict[int, int]:
        def ask() -> dict[int, int]:
            answers = self._client.list_offsets(
                {TopicPartition(topic, partition): OffsetSpec.latest() for partition in partitions},
                isolation_level=client.IsolationLevel(int(committed)),
                request_timeout=ANSWER_SECONDS,
            )
            return {place.partition: found.result().offset for place, found in answers.items()}

        return retried(ask, ERRORS, ANSWER_SECONDS)

    def create(self, topic: str, partitions: int, replicas: int, config: dict[str, str]) -> None:
        answers = self._client.create_topics([NewTopic(topic, partitions, replicas, config=config)])
        answers[topic].result()

    def commit(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        asked = [client.ConsumerGroupTopicPartitions(group, _places(topic, offsets))]
        answers = self._client.alter_consumer_group_offsets(asked, request_timeout=ANSWER_SECONDS)
        _offsets(answers[group].result().topic_partitions)  # to raise any refusal

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        asked = [client.ConsumerGroupTopicPartitions(group)]
        answers = self._client.list_consumer_group_offsets(asked, request_timeout=ANSWER_SECONDS)
        return _offsets(p for p in answers[group].result().topic_partitions if p.topic == topic)

    def close(self) -> None:
        self._client = None


class Consumer:
    def __init__(self, servers: str, options: Options, topic: str, wait_ms: int) -> None:
        self._topic = topic
        tuning = {"fetch.queue.backoff.ms": 5, "queued.max.messages.kbytes": 32768}
        tuning["fetch.wait.max.ms"] = wait_ms
        guarantees = {
            "group.id": options.group,
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
        }
        config = _config(servers, options) | tuning | options.consumer | guarantees
        self._client: Any = client.Consumer(config)

    def limits(self, partitions: Sequence[int]) -> dict[int, range]:
        def held(partition: int) -> range:
            return range(
                *self._client.get_watermark_offsets(TopicPartition(self._topic, partition), 30)
            )

        return {p: retried(partial(held, p), ERRORS, ANSWER_SECONDS) for p in partitions}

    def offsets_at(self, partitions: Sequence[int], milliseconds: int) -> dict[int, int]:
        asked = _places(self._topic, dict.fromkeys(partitions, milliseconds))
        return _offsets(self._client.offsets_for_times(asked, 30))

    def assign(self, offsets: Mapping[int, int]) -> None:
        self._client.assign(_places(self._topic, offsets))

    def pause(self, partitions: Collection[int], resume: Collection[int]) -> None:
        self._client.pause([TopicPartition(self._topic, p) for p in partitions])
        self._client.resume([TopicPartition(self._topic, p) for p in resume])

    def poll(self, limit: int, seconds: float) -> list[Any]:
        # `consume` alone would wait for a full batch.
        if (first := self._client.poll(seconds)) is None:
            return []
        messages = [first, *(self._client.consume(limit - 1, 0) if limit > 1 else ())]
        errors = list(filter(None, map(Message.error, messages)))
        for error in errors:
            # The client looks for its group's coordinator, though reading needs none.
            if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise OutOfRange if error.code() in _LOST else KafkaException(error)
        return [message for message in messages if not message.error()] if errors else messages

    def column(self, messages: list[Any], field: Field) -> list[Any]:
        values = map(getattr(Message, field), messages)
        # A timestamp comes after its type, in a pair.
        return list(map(itemgetter(1), values) if field == "timestamp" else values)

    def positions(self) -> dict[int, int]:
        places = self._client.position(self._client.assignment())
        return {place.partition: place.offset for place in places if place.offset >= 0}

    def close(self) -> None:
        self._client.close()


class Producer:
    def __init__(
        self, servers: str, options: Options, transactional_id: str | None, limits: Collection[int]
    ) -> None:
        self._seconds = options.timeout_seconds
        self._failures: list[KafkaError] = []
        self._open = False
        tuning = {"linger.ms": 1}
        # The client leaves the header of a batch out of its size.
        tuning["batch.size"] = min(1_000_000, *limits) - 128
        tuning["message.max.bytes"] = min(max(1_000_000, *limits), 1_000_000_000)
        tuning["queue.buffering.max.kbytes"] = max(65536, max(limits) >> 9)
        guarantees = {
            "partitioner": "murmur2_random",
            "acks": "all",
            "message.timeout.ms": 1000 * self._seconds,
            "delivery.report.only.error": True,
        }
        if transactional_id:
            guarantees["transactional.id"] = transactional_id
            guarantees["transaction.timeout.ms"] = 1000 * self._seconds
        else:
            guarantees["on_delivery"] = self._report
            guarantees["max.in.flight"] = 1  # keeps order without needing an idempotent broker
        config = _config(servers, options) | tuning | options.producer | guarantees
        self._client: Any = client.Producer(config)
        if transactional_id:
            self._client.init_transactions(self._seconds)

    def begin(self) -> None:
        self._client.begin_transaction()
        self._open = True

    def send(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        # Each delivery report takes the interpreter's lock. A transaction that has lost a message
        # cannot commit, so there only the last message asks for one, to learn of a failure early.
        produce = self._client.produce
        for left, key, value in zip(range(len(keys), 0, -1), keys, values, strict=True):
            while True:
                try:
                    if left > 1:
                        produce(topic, value, key)
                    else:
                        produce(topic, value, key, on_delivery=self._report)
                    break
                except BufferError:
                    self._check(0.005)
                except KafkaException:
                    self._check(0.1)  # which raises the cause behind a bare "fatal error"
                    raise
        self._check(0)

    def flush(self) -> None:
        # The client's own flush wakes only every few milliseconds when successes go unreported.
        deadline = time.monotonic() + self._seconds + ANSWER_SECONDS
        while self._client.flush(0):
            if time.monotonic() > deadline:
                raise TimeoutError("the broker takes no messages")
            time.sleep(0.0003)
        self._check(0)

    def commit(self) -> None:
        self._client.commit_transaction(self._seconds)
        self._open = False

    def close(self) -> None:
        if self._open:  # so that readers need not wait for it to time out
            with suppress(KafkaException):
                self._client.abort_transaction(1)
        with suppress(KafkaException):
            self._client.purge()
            self._client.poll(0)
        self._client = None

    def _report(self, error: KafkaError, _: Message) -> None:
        self._failures.append(error)

    def _check(self, seconds: float) -> None:
        self._client.poll(seconds)
        if self._failures:
            raise KafkaException(self._failures[0])
