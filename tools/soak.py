"""Kills `urnstream run` again and again while its feed grows, then compares with an unbroken run.

python tools/soak.py files --kills 200
python tools/soak.py kafka --kills 50 --client kafka-python
python tools/soak.py bucket --kills 50
"""

import argparse
import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq

from faulty_proxy import Request, faulty_proxy
from urnstream import replay
from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints import format as checkpoint

COMMAND = str(Path(sys.executable).with_name("urnstream"))
MODEL = {"key": "key", "outcome": "outcome", "outcomes": "H,D,A", "half_life": 50}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in MODEL.items()]
MOMENTS = ["running", "checkpoint", "restart"]


def stored_rows(path):
    if not isinstance(path, Path):
        parts = sorted(path.glob("part-*")) or [path] * path.is_file()
        return [row for part in parts for row in pq.read_table(part.open()).to_pylist()]
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return (pq.read_table if path.suffix == ".parquet" else pyarrow.csv.read_csv)(path).to_pylist()


def differences(actual, expected):
    """Rows are matched by key and seq, since a loss and a duplicate would cancel in a total."""
    wanted = {(row["key"], row["seq"]): row for row in expected}
    seen = Counter((row["key"], row["seq"]) for row in actual)

    def alike(a, b):
        return math.isclose(a, b, rel_tol=1e-12) if isinstance(b, float) else a == b

    def right(row):
        twin = wanted.get((row["key"], row["seq"]))
        return twin and all(alike(row[name], value) for name, value in twin.items())

    return {
        "lost": len(wanted.keys() - seen.keys()),
        "doubled": seen.total() - len(seen),
        "wrong": sum(not right(row) for row in actual),
    }


class Files:
    """A log that is now and then rotated, into one output."""

    def __init__(self, folder, output="out.csv"):
        self.log, self.output, self.sends = folder / "log.jsonl", folder / output, 0
        self.log.touch()
        self.rotates = False  # a new state begins at the current file, so not before its first run
        self.arguments = [self.log, "-o", self.output]

    def send(self, events):
        self.sends += 1
        if self.rotates and self.sends % 250 == 0:
            self.log.rename(f"{self.log}-{20000000 + self.sends}")
        with self.log.open("a") as file:
            file.writelines(json.dumps(event) + "\n" for event in events)

    def rows(self):
        return stored_rows(self.output)


class Bucket(Files):
    """The same log, with the output and the state in a bucket that is reached through a proxy."""

    def __init__(self, folder, prefix, proxy):
        super().__init__(folder)
        self.output, self.state = (location(prefix) / name for name in ("out.parquet", "state"))
        self.arguments, self.proxy = [self.log, "-o", self.output], proxy

    def kill_once(self, moment, rng):
        """Whether it fell on an upload, which the store then takes or not."""
        started, armed = threading.Event(), threading.Event()
        upload, lands = rng.choice(["checkpoint-", "checkpoint-", "part-"]), rng.random() < 0.5

        def fault(request):
            if armed.is_set() and request.writes(upload):
                process.kill()
                return request.forward() if lands else None
            if request.writes("checkpoint-"):
                started.set()
            return request.forward()

        self.proxy.fault = fault
        variables = os.environ | {"AWS_ENDPOINT_URL": self.proxy.endpoint}
        with running(self.arguments, self.state, env=variables) as process:
            wait_for(started.is_set, process, pause=0.001)
            time.sleep(rng.uniform(0, 0.3) if moment == "restart" else rng.uniform(0.3, 2))
            if moment == "checkpoint":
                armed.set()
            else:
                process.kill()
            require_killed(process)
        self.proxy.fault = Request.forward
        return armed.is_set()


class Topics:
    """One topic into another, which is read as committed."""

    def __init__(self, address, client):
        sys.path.append(str(Path(__file__).parent.parent / "tests"))
        from kafka_support import Topic

        self.source, output = Topic(address), Topic(address)
        self.producer, self.rows = self.source.producer(), output.rows
        self.arguments = [self.source.url, "-o", output.url, f"--set=kafka.client={client}"]

    def send(self, events):
        self.source.send(pyarrow.Table.from_pylist(events), self.producer)


def ended_by_itself(process):
    return RuntimeError(f"the run ended by itself: {process.stderr.read()}")


def require_killed(process):
    if process.wait(180) != -signal.SIGKILL:
        raise ended_by_itself(process)


def wait_for(condition, process, seconds=180, pause=0.005):
    deadline = time.monotonic() + seconds
    while not condition():
        if process.poll() is not None:
            raise ended_by_itself(process)
        if time.monotonic() > deadline:
            raise TimeoutError("the run is stuck")
        time.sleep(pause)


@contextmanager
def running(arguments, state, every="0.05s", **options):
    words = [COMMAND, "run", *FLAGS, *arguments, "--state", state, "--checkpoint-every", every]
    with subprocess.Popen(
        [*map(str, words)], stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def counted(state):
    """The number of events in the newest checkpoint."""
    with suppress(OSError, UrnstreamError), checkpoint.newest(state).open("rb") as file:
        return sum(row.get("seq", 0) for row in pq.read_table(file).to_pylist())
    return 0


def kill_once(feed, state, moment, rng):
    """Whether the kill left a checkpoint half written."""
    began = time.time_ns()

    def written(pattern):
        with suppress(FileNotFoundError):
            return any(path.stat().st_mtime_ns > began for path in state.glob(pattern))
        return False

    def frozen_in_checkpoint():
        if not written(".checkpoint-*"):
            return False
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if not (caught := written(".checkpoint-*")):
            process.send_signal(signal.SIGCONT)
        return caught

    with running(feed.arguments, state) as process:
        # A run's first checkpoint comes straight after recovery, before any new row.
        wait_for(lambda: written("*checkpoint-*"), process, pause=0.001)
        time.sleep(rng.uniform(0, 0.02) if moment == "restart" else rng.uniform(0.05, 0.8))
        if moment == "checkpoint":
            wait_for(frozen_in_checkpoint, process, pause=0.0002)
        process.kill()
        require_killed(process)
    return written(".checkpoint-*")


def soak(feed, folder, kills, seed=0):
    state, history, stop = folder / "state", folder / "history.jsonl", threading.Event()
    kill, set_aside = partial(kill_once, feed, state), state / "rejects.jsonl"
    if isinstance(feed, Bucket):
        state, kill, set_aside = feed.state, feed.kill_once, feed.state / "rejects.parquet"

    def send(events):
        feed.send(events)
        with history.open("a") as file:
            file.writelines(json.dumps(event) + "\n" for event in events)

    def grow():
        rng, good = random.Random(seed), 0
        history.write_text("")
        while not stop.wait(0.02):
            outcomes = rng.choices("HDA?", [50, 25, 24, 1], k=20)
            events = [{"key": f"k{rng.randrange(200)}", "outcome": o} for o in outcomes]
            send([event | {"id": f"{good}.{i}"} for i, event in enumerate(events)])
            good += len(events) - outcomes.count("?")
        # Ending on a good event of every key shows when everything before it has been read.
        send(events := [{"key": f"k{key}", "outcome": "H", "id": "last"} for key in range(200)])
        return good + len(events)

    rng = random.Random(seed)
    with ThreadPoolExecutor(1) as thread:
        growing = thread.submit(grow)
        try:
            torn = 0
            for i in range(kills):
                torn += kill(MOMENTS[i % 3], rng)
                feed.rotates = True
        finally:
            stop.set()
    with running(feed.arguments, state) as process:
        with suppress(TimeoutError):  # the comparison then says what is missing
            wait_for(lambda: counted(state) >= growing.result(), process, pause=0.05)
        process.terminate()
        if process.wait(180):
            raise RuntimeError(f"the last run failed: {process.stderr.read()}")

    unbroken, rejects = folder / "unbroken.parquet", folder / "unbroken.jsonl"
    replay(history, output=unbroken, rejects=rejects, **MODEL)
    expected = stored_rows(unbroken)
    ours, theirs = (
        Counter(json.loads(row["text"])["id"] for row in stored_rows(path))
        for path in (set_aside, rejects)
    )
    return {
        "kills": kills,
        "during a checkpoint": torn,
        "rows": len(expected),
        **differences(feed.rows(), expected),
        "rejects": theirs.total(),
        "rejects lost or doubled": (ours - theirs).total() + (theirs - ours).total(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("feed", choices=["files", "kafka", "bucket"])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="csv")
    parser.add_argument("--client", choices=["kafka-python", "confluent-kafka"], default="auto")
    given = parser.parse_args()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="soak-")))
        if given.feed == "kafka":
            from broker import any_broker

            feed = Topics(cleanup.enter_context(any_broker())[0], given.client)
        elif given.feed == "bucket":
            from object_store import any_store

            store = cleanup.enter_context(any_store())
            proxy = cleanup.enter_context(faulty_proxy(store.endpoint))
            feed = Bucket(folder, store.new_prefix(), proxy)
        else:
            feed = Files(folder, f"out.{given.format}")
        report = soak(feed, folder, given.kills, given.seed)
    print("\n".join(f"{name}: {count:,}" for name, count in report.items()))
    return any(report[name] for name in ("lost", "doubled", "wrong", "rejects lost or doubled"))


if __name__ == "__main__":
    sys.exit(main())
