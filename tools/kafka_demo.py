"""Feed flights to a real broker, follow them with `urnstream run`, and serve its page."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

from broker import NoBroker, any_broker
from kafka import KafkaAdminClient, KafkaConsumer

ROOT = Path(__file__).parent.parent


@contextmanager
def running(*command):
    with subprocess.Popen(command, cwd=ROOT, process_group=0) as process:
        try:
            yield process
        finally:
            process.terminate()


def show(address, topic, engine, seconds):
    reader = KafkaConsumer(
        topic,
        bootstrap_servers=address,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    )
    total, end = 0, float("inf")
    while time.monotonic() < end:
        if engine.poll() is not None:
            sys.exit("The engine stopped.")
        messages = [m for part in reader.poll(500, 100_000).values() for m in part]
        if messages:
            total, end = total + len(messages), min(end, time.monotonic() + seconds)
            row = json.loads(messages[-1].value)
            print(
                f"{total:6,} committed   {row['time']}  {row['key']:7} {row['outcome']:10} on time "
                f"{row['p_on_time']:.0%} ({row['lower_on_time']:.0%}–{row['upper_on_time']:.0%})",
                flush=True,
            )
    reader.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--port", default="8000", help="of the page; 0 takes a free one")
    options = parser.parse_args()
    print("Starting Kafka.", flush=True)
    with any_broker() as (address, _), tempfile.TemporaryDirectory() as state:
        source, sink = (f"{name}-{uuid.uuid4().hex[:6]}" for name in ("flights", "forecasts"))
        with KafkaAdminClient(bootstrap_servers=address) as admin:
            admin.create_topics([source, sink], wait_for_metadata=True)
        command = ["run", f"kafka://{address}/{source}", "-c", "config/flights.toml"]
        command += ["-o", f"kafka://{address}/{sink}", "--state", state]
        command += ["--quotes", "--serve", options.port]
        print("urnstream", *command, flush=True)
        with (
            running(Path(sys.executable).with_name("urnstream"), *command) as engine,
            running(sys.executable, "examples/feed.py", address, source),
        ):
            show(address, sink, engine, options.seconds)


if __name__ == "__main__":
    try:
        main()
    except NoBroker as reason:
        sys.exit(str(reason))
    except KeyboardInterrupt:
        pass
