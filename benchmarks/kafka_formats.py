"""Kafka to Kafka in Avro beside JSON, on a real broker and registry.

    python benchmarks/kafka_formats.py [EVENTS]

Each run has a process of its own, and is timed from its first event to its last commit.
"""

import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from stock import workload

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("tools", "tests")]
from broker import any_broker
from kafka_support import Topic, avro_message, avro_record, register
from registry import any_registry

LABELS = ["o0", "o1", "o2"]
SCHEMA = avro_record("Event", key="string", outcome="string")
ROUNDS = 3


def rates(source, sink, size, kafka):
    """Events a second, and events for each second of the process's CPU time."""
    from urnstream import DirichletState, run

    DirichletState(LABELS).update_many(workload(10))  # to load the kernels
    stop, began = threading.Event(), []

    def watch(summary):
        if summary.accepted and not began:
            began.extend([summary.accepted, time.perf_counter(), time.process_time()])
        if summary.accepted >= size or summary.rejected:
            stop.set()

    with tempfile.TemporaryDirectory() as state:
        job = {"key": "key", "outcome": "outcome", "outcomes": LABELS, "state": state}
        assert run(source, output=sink, kafka=kafka, stop=stop, watch=watch, **job).accepted == size
    events = size - began[0]
    return events / (time.perf_counter() - began[1]), events / (time.process_time() - began[2])


def main(size=1_000_000):
    pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with any_broker() as (address, _), any_registry() as registry, pool:
        events, json, avro = workload(size).to_arrow(), Topic(address), Topic(address)
        producer = json.producer(**{"queue.buffering.max.messages": size})
        json.send(events, producer)
        number = register(registry, f"{avro.name}-value", SCHEMA)
        for event in events.to_pylist():
            producer.produce(avro.name, avro_message(number, SCHEMA, event), event["key"])
        producer.flush()
        cases = {
            "JSON to JSON": (json, {}),
            "Avro to JSON": (avro, {"registry": registry}),
            "Avro to Avro": (avro, {"registry": registry, "output_format": "avro"}),
        }
        found = {name: [] for name in cases}
        for _ in range(ROUNDS):
            for name, (source, kafka) in cases.items():
                sink = Topic(address)
                found[name].append(pool.submit(rates, source.url, sink.url, size, kafka).result())
                sink.delete()
    best = {name: [*map(max, zip(*runs, strict=True))] for name, runs in found.items()}
    print("| Kafka to Kafka | events/s | of JSON's | events per CPU second | of JSON's |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, ours in best.items():
        pairs = zip(ours, best["JSON to JSON"], strict=True)
        print(f"| {name} | " + " | ".join(f"{a:,.0f} | {a / b:.0%}" for a, b in pairs) + " |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
