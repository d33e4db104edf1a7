"""A replay of a prefix over loopback, beside one of the same files on disk.

The target is half of the disk's rate. CPU time is this process's, and leaves out the server's.
"""

import argparse
import io
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import polars as pl

from urnstream import replay

sys.path.append(str(Path(__file__).parent.parent / "tools"))
from object_store import any_store

JOB = {"key": "key", "outcome": "outcome", "outcomes": "0,1,2"}
CASES = [("csv", 20), ("csv", 1000), ("parquet", 20)]


def timed(logs, results):
    """Seconds by the clock, and of CPU."""
    place = f"{results}/{uuid.uuid4().hex}"
    began = np.array([time.perf_counter(), time.process_time()])
    replay(logs, output=f"{place}/rows.parquet", state=f"{place}/state", **JOB)
    return [time.perf_counter(), time.process_time()] - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=4_000_000)
    events, rng = parser.parse_args().events, np.random.default_rng(0)
    table = pl.DataFrame(
        {"key": rng.integers(0, 1000, events), "outcome": rng.integers(0, 3, events)}
    )
    print("| input | in the bucket | events/s | on disk | ratio | by CPU time |")
    print("| --- | --- " + "| ---: " * 4 + "|")
    with any_store() as store:
        for form, files in CASES:
            with tempfile.TemporaryDirectory() as disk:
                prefix, logs = store.new_prefix(), Path(disk, "logs")
                logs.mkdir()
                for number, part in enumerate(table.iter_slices(events // files)):
                    getattr(part, f"write_{form}")(file := io.BytesIO())
                    (logs / f"{number}.{form}").write_bytes(file.getvalue())
                    store.write(f"{prefix}/logs/{number}.{form}", file.getvalue())
                runs = [(logs, disk), (f"{prefix}/logs", disk), (f"{prefix}/logs", prefix)]
                local, *remote = np.min([[timed(*run) for run in runs] for _ in range(3)], axis=0)
            for what, ours in zip(["input", "input, output, state"], remote, strict=True):
                ratio, cpu = local / ours
                print(
                    f"| {files:,} {form} files | {what} | {events / ours[0]:,.0f} "
                    f"| {events / local[0]:,.0f} | {ratio:.2f}{' **(short)**' * int(ratio < 0.5)} "
                    f"| {cpu:.2f} |"
                )


if __name__ == "__main__":
    main()
