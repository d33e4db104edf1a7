"""Send the example flights to a topic, 200 a second: python examples/feed.py HOST:PORT TOPIC"""

import csv
import gzip
import json
import sys
import time
from pathlib import Path

from kafka import KafkaProducer

if __name__ == "__main__":
    servers, topic = sys.argv[1:]
    producer = KafkaProducer(bootstrap_servers=servers)
    with gzip.open(Path(__file__).with_name("flights.csv.gz"), "rt") as file:
        for flight in csv.DictReader(file):
            # Keyed as the engine keys it, so that one partition holds each key's events in order.
            key = f"{flight['origin']}|{flight['carrier']}"
            producer.send(topic, json.dumps(flight).encode(), key.encode())
            time.sleep(1 / 200)
    producer.close()
