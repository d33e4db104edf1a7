"""Kafka to Kafka on a real broker: throughput beside the peers, and latency.

Each contender runs in a process of its own, and is timed from its first event to its last, with its
output flushed or committed. They take turns, and each gets its best of three.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from stock import workload

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("tools", "tests")]
from broker import any_broker
from kafka_support import Topic

LABELS = ["o0", "o1", "o2"]
CORES = list(range(os.cpu_count()))
CLIENTS = ("confluent-kafka", "kafka-python")


def ours(address, source, sink, size, client, watch=lambda summary: None, **settings):
    from urnstream import DirichletState, run

    DirichletState(LABELS).update_many(workload(10))  # load the kernels, as the peers load theirs
    stop, began = threading.Event(), []

    def count(summary):
        watch(summary)
        if summary.accepted and not began:
            began.extend([time.perf_counter(), summary.accepted])
        if summary.accepted >= size:
            stop.set()

    with tempfile.TemporaryDirectory() as state:
        job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": state, **settings}
        source, sink = (f"kafka://{address}/{name}" for name in (source, sink))
        run(source, output=sink, kafka={"client": client}, stop=stop, watch=count, **job)
    return (size - began[1]) / (time.perf_counter() - began[0])


def quix(address, source, sink, size):
    """Probabilities only, at least once, which is its quicker mode."""
    from quixstreams import Application

    began = []

    def update(event, state):
        if not began:
            began.append(time.perf_counter())
        alpha = state.get("alpha", [1.0] * len(LABELS))
        alpha[LABELS.index(event["outcome"])] += 1
        state.set("alpha", alpha)
        total = sum(alpha)
        return event | {f"p_{label}": a / total for label, a in zip(LABELS, alpha, strict=True)}

    with tempfile.TemporaryDirectory() as state:
        options = {"auto_offset_reset": "earliest", "use_changelog_topics": False, "loglevel": None}
        app = Application(address, consumer_group=sink, state_dir=state, **options)
        app.dataframe(app.topic(source)).apply(update, stateful=True).to_topic(app.topic(sink))
        app.run(count=size, collect=False)
    return size / (time.perf_counter() - began[0])


def bare_confluent(address, source, sink, size, row):
    """confluent-kafka alone, sending a ready-made row for each message."""
    from confluent_kafka import Consumer, Producer

    common = {"bootstrap.servers": address}
    tuning = {"group.id": sink, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5}
    consumer = Consumer(common | tuning)
    producer = Producer(common | {"queue.buffering.max.messages": size})
    consumer.subscribe([source])
    done, began = 0, []
    while done < size:
        messages = consumer.consume(min(20_000, size - done), 0.1)
        began = began or [time.perf_counter()] * bool(messages)
        for message in messages:
            producer.produce(sink, row, message.key())
        producer.poll(0)
        done += len(messages)
    producer.flush()
    return size / (time.perf_counter() - began[0])


def bare_python(address, source, sink, size, row):
    """kafka-python alone, tuned as we tune it, sending a ready-made row for each message."""
    from kafka import KafkaConsumer, KafkaProducer

    common = {"bootstrap_servers": address, "metrics_enabled": False}
    consumer = KafkaConsumer(source, auto_offset_reset="earliest", **common)
    producer = KafkaProducer(batch_size=256 << 10, linger_ms=1, **common)
    done, began = 0, []
    while done < size:
        for messages in consumer.poll(100, 20_000).values():
            began = began or [time.perf_counter()]
            for message in messages:
                producer.send(sink, row, message.key)
            done += len(messages)
    producer.flush()
    return size / (time.perf_counter() - began[0])


def pin(process, cores):
    command = ["taskset", "--all-tasks", "--cpu-list", "--pid", ",".join(map(str, cores))]
    subprocess.run([*command, str(process)], check=True, capture_output=True)


def delays_to_sent(address, source, sink, size, client):
    """In milliseconds: inside the engine, and since the event was handed to its producer.

    An event that arrives during one batch waits for it, so its time inside is taken as that batch's
    and its own together.
    """
    from urnstream_connectors.kafka.reader import TopicReader

    pin(os.getpid(), CORES[-1:])
    split, arrivals, turns, inside, whole = TopicReader._runs, [], [0], [], []

    def timed(*arguments):
        arrivals.append(time.time_ns())
        return split(*arguments)

    def watch(summary):
        now = time.time_ns()
        turns.append(now - arrivals[-1])
        inside.extend([sum(turns[-2:])] * len(summary.rows))
        whole.append(now - np.asarray(summary.rows["time"]).astype(np.int64))

    TopicReader._runs = timed  # the first step after the client hands messages over
    ours(address, source, sink, size, client, watch, time="time")
    return np.array(inside) / 1e6, np.concatenate(whole) / 1e6


def latency(address, client, spawn, rate=5000, seconds=20):
    """After five seconds of warming up."""
    from confluent_kafka import Consumer, TopicPartition

    source, sink, size = Topic(address), Topic(address), rate * seconds
    sent = spawn(delays_to_sent, address, source.name, sink.name, size, client)
    reader = Consumer(sink.config | {"group.id": "reader", "fetch.wait.max.ms": 100})
    reader.assign([TopicPartition(sink.name, partition, 0) for partition in sink.partitions()])
    producer = source.producer(**{"linger.ms": 0, "socket.nagle.disable": True})
    events, seen = workload(size).rows(), []

    def read():
        while sum(len(values) for _, values in seen) < size:
            seen.append((None, [message.value() for message in reader.consume(10_000, 0.02)]))
            seen[-1] = (time.time_ns(), seen[-1][1])

    time.sleep(8)
    (reading := threading.Thread(target=read)).start()
    began = time.monotonic()
    for start in range(0, size, 10):
        time.sleep(max(0, began + start / rate - time.monotonic()))
        for key, outcome in events[start : start + 10]:
            text = f'{{"key":"{key}","outcome":"{outcome}","time":"{time.time_ns()}"}}'
            producer.produce(source.name, text, key)
        producer.poll(0)
    producer.flush()
    reading.join()
    reader.close()
    committed = [
        (now - np.datetime64(json.loads(value)["time"][:-1], "ns").astype(np.int64)) / 1e6
        for now, values in seen
        for value in values
    ]
    return [np.percentile(delays[5 * rate :], [50, 99]) for delays in (*sent.result(), committed)]


def main():
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with any_broker() as (address, broker), pool:
        source, size = Topic(address), 1_000_000
        producer = source.producer(**{"queue.buffering.max.messages": size})
        source.send(workload(size).to_arrow(), producer)

        def rate(contender, events):
            sink = Topic(address)
            return pool.submit(contender, address, source.name, sink.name, events).result(), sink

        row = rate(partial(ours, client=CLIENTS[0]), size // 5)[1].messages()[-1].value()
        contenders = {
            "urnstream, confluent-kafka": (partial(ours, client=CLIENTS[0]), size),
            "confluent-kafka alone": (partial(bare_confluent, row=row), size),
            "Quix Streams, probabilities only": (quix, size // 3),
            "urnstream, kafka-python": (partial(ours, client=CLIENTS[1]), size // 3),
            "kafka-python alone": (partial(bare_python, row=row), size // 3),
        }
        rounds = [[rate(*contender)[0] for contender in contenders.values()] for _ in range(3)]
        fast, limit, peer, plain, floor = rates = np.max(rounds, axis=0)
        print("| Kafka to Kafka | events/s | in each round |\n| --- | ---: | --- |")
        for name, best, each in zip(contenders, rates, np.transpose(rounds), strict=True):
            print(f"| {name} | {best:,.0f} | {'; '.join(f'{r:,.0f}' for r in each)} |")
        print(
            f"\n{fast / peer:.1f} times Quix Streams; {fast / limit:.0%} of confluent-kafka alone"
        )
        print(f"{plain / floor:.0%} of kafka-python alone\n")
        # The engine gets a core to itself, as it would with its broker on another machine.
        for process in (os.getpid(), *([broker.process.pid] if broker else [])):
            pin(process, CORES[:-1])
        print("| p50 / p99 | arrival to sent | produced to sent | produced to committed |")
        print("| --- | ---: | ---: | ---: |")
        for client in CLIENTS:
            cells = (
                f"{p50:,.1f} / {p99:,.1f} ms" for p50, p99 in latency(address, client, pool.submit)
            )
            print(f"| {client} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
