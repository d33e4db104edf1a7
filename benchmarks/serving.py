"""Query latency on loopback while the engine follows a file, writes Parquet and commits."""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

KEYS, CONNECTIONS, WARM_SECONDS, TICK_SECONDS = 10_000, 32, 3, 0.01


async def get(pool, path):
    reader, writer = connection = await pool.get()
    writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
    pool.put_nowait(connection)
    assert head.split()[1] == b"200", body
    return body


async def paced(rate, seconds):
    """Moments on a fixed schedule, which slow answers do not put back."""
    start = time.monotonic()
    for i in range(int(rate * seconds)):
        await asyncio.sleep(start + i / rate - time.monotonic())
        yield start + i / rate


async def measure(port, log, options):
    pool, seconds = asyncio.Queue(), WARM_SECONDS + options.seconds
    for _ in range(CONNECTIONS):
        pool.put_nowait(await asyncio.open_connection("127.0.0.1", port))
    size = round(options.events * TICK_SECONDS)
    blocks = [
        "".join(f"k{random.randrange(KEYS)},{random.choice('HHDA')}\n" for _ in range(size))
        for _ in range(200)
    ]
    while not json.loads(await get(pool, "/status"))["accepted"]:
        await asyncio.sleep(0.1)
    sent, behind = 1, []

    async def feed():
        nonlocal sent
        with log.open("a") as file:
            async for _ in paced(1 / TICK_SECONDS, seconds):
                print(random.choice(blocks), end="", file=file, flush=True)
                sent += size

    async def backlog():
        async for _ in paced(4, seconds):
            behind.append(sent - json.loads(await get(pool, "/status"))["accepted"])

    async def query(due):
        await get(pool, f"/forecast?key=k{random.randrange(KEYS)}")
        return time.monotonic() - due

    async def processor_seconds():
        return float(
            (await get(pool, "/metrics")).split(b"\nprocess_cpu_seconds_total")[1].split()[0]
        )

    before = await processor_seconds()
    async with asyncio.TaskGroup() as group:
        group.create_task(feed())
        group.create_task(backlog())
        queries = [group.create_task(query(due)) async for due in paced(options.queries, seconds)]
    waits = [1000 * task.result() for task in queries[WARM_SECONDS * options.queries :]]
    p50, p99, worst = np.percentile(waits, [50, 99, 100])
    print(f"{options.events:,} events/s and {options.queries} queries/s, for {options.seconds} s")
    print(f"from due to answered: p50 {p50:.1f} ms, p99 {p99:.1f} ms, worst {worst:.1f} ms")
    most = max(0, *behind[4 * WARM_SECONDS :])
    print(f"the engine was at most {most:,} events ({1000 * most / options.events:.0f} ms) behind")
    print(f"with the server, it used {(await processor_seconds() - before) / seconds:.2f} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000, help="a second")
    parser.add_argument("--queries", type=int, default=500, help="a second")
    parser.add_argument("--seconds", type=int, default=15)
    options = parser.parse_args()
    command = [
        Path(sys.executable).with_name("urnstream"),
        *["run", "in.csv", "--key", "key", "--outcome", "outcome", "--outcomes", "H,D,A"],
        *["-o", "rows.parquet", "--state", "state", "--serve", "0"],
    ]
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "in.csv")).write_text("key,outcome\nk0,H\n")
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as engine:
            try:
                if not (line := engine.stderr.readline()).startswith("Serving"):
                    sys.exit(line)
                work = measure(int(line.rpartition(":")[2]), log, options)
                asyncio.run(asyncio.wait_for(work, options.seconds + 20))
            finally:
                engine.kill()


if __name__ == "__main__":
    main()
