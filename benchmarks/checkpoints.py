"""What checkpoints cost a replay over a million keys, each as busy as the next."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from urnstream import replay
from urnstream.pipeline.loop import _Loop

KEYS, EVENTS = 1_000_000, 60_000_000


def timed(log, state, every):
    """The rate, and each pause of the loop for a commit, without the first and the last."""
    ticks, pauses, commit = [], [], _Loop._commit

    def measured(loop, *, last):
        began = time.perf_counter()
        commit(loop, last=last)
        pauses.append(time.perf_counter() - began)

    with patch.object(_Loop, "_commit", measured):
        job = {"key": "key", "outcome": "outcome", "outcomes": "0,1,2", "checkpoint_every": every}
        replay(log, state=state, watch=lambda _: ticks.append(time.perf_counter()), **job)
    steps = [later - earlier for earlier, later in pairwise(ticks[len(ticks) // 10 :])]
    return EVENTS / (ticks[-1] - ticks[0]), pauses[1:-1], steps


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        log = Path(name, "log.parquet")
        columns = {"key": rng.integers(0, KEYS, EVENTS), "outcome": rng.integers(0, 3, EVENTS)}
        pl.DataFrame(columns).write_parquet(log)
        print("| checkpoints | events/s | commits | longest pause | batch, median / longest |")
        print("| --- " + "| ---: " * 4 + "|")
        for turn, every in enumerate(["1h", None, "1h", None]):
            rate, pauses, steps = timed(log, Path(name, f"state-{turn}"), every)
            print(
                f"| {'none' if every else 'default'} | {rate:,.0f} | {len(pauses)} "
                f"| {1000 * max(pauses, default=0):.1f} ms "
                f"| {1000 * np.median(steps):.0f} / {1000 * max(steps):.0f} ms |"
            )


if __name__ == "__main__":
    main()
