"""`update_many` with default settings beside the baseline, in one run, with the numbers compared."""

import argparse
import runpy
import statistics
import time
from pathlib import Path

import numpy as np

from urnstream import DirichletState


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def check(events, labels, baseline):
    """The baseline has only the textbook intervals, so those are what is compared."""
    ours = DirichletState(labels, dispersion="model").update_many(events)
    for column in baseline["replay"](events, labels).drop("key", "outcome"):
        np.testing.assert_allclose(ours[column.name], column, rtol=1e-8, err_msg=column.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default=Path(__file__).with_name("stock.py"))
    baseline = runpy.run_path(str(parser.parse_args().baseline))
    labels = ["o0", "o1", "o2"]
    check(baseline["workload"](200_000), labels, baseline)
    print("| events | baseline, events/s | update_many, events/s | ratio |\n" + "| ---: " * 4 + "|")
    for size, repeats in ((1000, 21), (100_000, 7), (2_000_000, 3)):
        events = baseline["workload"](size, seed=size)
        rounds = [
            (
                seconds(lambda events=events: baseline["replay"](events, labels)),
                seconds(lambda events=events: DirichletState(labels).update_many(events)),
            )
            for _ in range(repeats)
        ]
        theirs, ours = (size / statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {size:,} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.1f} |")


if __name__ == "__main__":
    main()
