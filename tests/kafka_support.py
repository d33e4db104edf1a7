"""Filling and reading topics with a client of the test's own."""

import json
import struct
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache
from io import BytesIO

import fastavro
import httpx
import pyarrow as pa
import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

from support import LABELS, Live, wait_until
from urnstream import DirichletState

CLIENTS = ["kafka-python", "confluent-kafka"]
both_clients = pytest.mark.parametrize("client", CLIENTS)
"""For what each driver does in its own way. Other tests use only the quicker client."""
EVENT = '{"key": "a", "outcome": "H"}'


class Fault(Exception):
    """A failure that a test plants."""


@cache
def _admin(address):
    return AdminClient(
        {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 200}
    )


class Topic:
    def __init__(self, address, partitions=3, create=True, config=None):
        self.address, self.name = address, f"test-{uuid.uuid4().hex}"
        self.url = f"kafka://{address}/{self.name}"
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = _admin(address)
        if create:
            self.create(partitions, config)

    def create(self, partitions, config=None):
        topic = NewTopic(self.name, partitions, config=config or {})
        self.admin.create_topics([topic])[self.name].result()
        wait_until(lambda: len(self.partitions()) == partitions)

    def grow(self, partitions):
        self.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        wait_until(lambda: len(self.partitions()) == partitions)

    def delete(self):
        self.admin.delete_topics([self.name])[self.name].result()
        wait_until(lambda: not self.partitions())

    def deny(self, operation, kind=ResourceType.TOPIC):
        """Forbid one thing to do with the topic, or with the group of its name."""
        rules = [(AclOperation.ALL, AclPermissionType.ALLOW), (operation, AclPermissionType.DENY)]
        resource = kind, self.name, ResourcePatternType.LITERAL
        acls = [AclBinding(*resource, "User:*", "*", *rule) for rule in rules]
        for answer in self.admin.create_acls(acls).values():
            answer.result()

    def partitions(self):
        found = self.admin.list_topics(timeout=30).topics.get(self.name)
        return sorted(found.partitions) if found else []

    def group_offsets(self):
        """By partition, for the group that has the topic's name."""
        asked = self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.name)])
        return {at.partition: at.offset for at in asked[self.name].result().topic_partitions}

    def expire(self, before):
        answers = self.admin.delete_records([TopicPartition(self.name, 0, before)])
        assert [answer.result(30).low_watermark for answer in answers.values()] == [before]

    def producer(self, **config):
        # An idempotent one would wait half a second for its id.
        ordered = {"max.in.flight": 1, "partitioner": "murmur2_random"}
        producer = Producer(self.config | ordered | config)
        producer.list_topics(self.name, 30)
        return producer

    def transactional_producer(self):
        producer = self.producer(**{"transactional.id": self.name})
        producer.init_transactions()
        return producer

    def send(self, events, producer=None, **details):
        """Rows of a table, or raw values."""
        producer = self.producer() if producer is None else producer
        if isinstance(events, pa.Table):
            for event in events.to_pylist():
                producer.produce(self.name, json.dumps(event), event["key"], **details)
        else:
            for value in events:
                producer.produce(self.name, value, **details)
        assert producer.flush(60) == 0

    def messages(self, isolation="read_committed"):
        config = {"group.id": "reader", "enable.auto.commit": False, "isolation.level": isolation}
        config |= {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
        consumer, found, waiting = Consumer(self.config | config), [], set(self.partitions())
        places = [TopicPartition(self.name, partition) for partition in waiting]
        for place in places:  # the client would take half a second to find the start itself
            place.offset = consumer.get_watermark_offsets(place, 30)[0]
        consumer.assign(places)
        while waiting:
            message = consumer.poll(30)
            if message.error():
                assert message.error().code() == KafkaError._PARTITION_EOF
                waiting.discard(message.partition())
            else:
                found.append(message)
        consumer.close()
        return found

    def rows(self, isolation="read_committed"):
        return [json.loads(message.value()) for message in self.messages(isolation)]


@contextmanager
def each_client_live(source, job):
    """A run and its output topic for each client, side by side, so that they share a long wait."""
    with ExitStack() as stack:
        runs = []
        for client in CLIENTS:
            sink = Topic(source.address)
            own = {"output": sink.url, "state": client, "kafka": {"client": client}}
            runs.append((stack.enter_context(Live(source.url, **job | own)), sink))
        yield runs


def avro_record(name, /, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def avro_message(number, schema, value):
    record = BytesIO()
    fastavro.schemaless_writer(record, schema, value)
    return struct.pack(">bi", 0, number) + record.getvalue()


def register(registry, subject, schema, kind="AVRO", references=None):
    """The schema's id. `references` are the schemas that it needs, by name."""
    needed = [
        {"name": name, "subject": f"{subject}-{name}", "version": 1} for name in references or ()
    ]
    for reference in needed:
        register(registry, reference["subject"], references[reference["name"]], kind)
    text = schema if isinstance(schema, str) else json.dumps(schema)
    body = {"schema": text, "schemaType": kind, "references": needed}
    answer = httpx.post(f"{registry}/subjects/{subject}/versions", json=body, timeout=60)
    assert answer.is_success, answer.text[:500]
    return answer.json()["id"]


def by_key(rows):
    """Each key's rows in the order in which they came, which is all that partitions preserve."""
    return sorted(rows, key=lambda row: row["key"])


def unbroken_rows(events, start=0, stop=None, outcomes=LABELS):
    """Those that one `update_many` gives, by key."""
    return by_key(DirichletState(outcomes).update_many(events).to_pylist()[start:stop])
