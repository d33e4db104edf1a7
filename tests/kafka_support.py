"""Filling and reading topics with a client of the test's own."""

import json
import time
import uuid

import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)


class Topic:
    def __init__(self, address, partitions=3, create=True, config=None):
        self.address, self.name = address, f"test-{uuid.uuid4().hex}"
        self.url = f"kafka://{address}/{self.name}"
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.admin = AdminClient(self.config)
        if create:
            self.create(partitions, config)

    def create(self, partitions, config=None):
        topic = NewTopic(self.name, partitions, config=config or {})
        self.admin.create_topics([topic])[self.name].result()
        while len(self.partitions()) < partitions:
            time.sleep(0.02)

    def delete(self):
        self.admin.delete_topics([self.name])[self.name].result()
        while self.partitions():
            time.sleep(0.02)

    def deny(self, operation, kind=ResourceType.TOPIC):
        """Forbid one thing to do with the topic, or with the group of its name."""
        rules = [(AclOperation.ALL, AclPermissionType.ALLOW), (operation, AclPermissionType.DENY)]
        resource = kind, self.name, ResourcePatternType.LITERAL
        acls = [AclBinding(*resource, "User:*", "*", *rule) for rule in rules]
        for answer in self.admin.create_acls(acls).values():
            answer.result()

    def partitions(self):
        return sorted(self.admin.list_topics(timeout=30).topics.get(self.name, _Absent).partitions)

    def expire(self, before):
        answers = self.admin.delete_records([TopicPartition(self.name, 0, before)])
        assert [answer.result(30).low_watermark for answer in answers.values()] == [before]

    def producer(self, **config):
        safe = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return Producer(self.config | safe | config)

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
        consumer.assign([TopicPartition(self.name, partition, -2) for partition in waiting])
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


class _Absent:
    partitions = ()


def by_key(rows):
    """Each key's rows in the order in which they came, which is all that partitions preserve."""
    return sorted(rows, key=lambda row: row["key"])
