"""Timing contenders side by side. They take turns, and each gets its best of a few."""

import time

import numpy as np
import polars as pl

VERSUS = ["events/s", "peer", "its events/s", "ratio", "target", "× floor"]


def best(*contenders, rounds=3, prepare=lambda: None):
    def seconds(work):
        prepare()
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return np.min([[seconds(work) for work in contenders] for _ in range(rounds)], axis=0)


def ratio(found, target):
    return f"{found:.{1 + (found < 2)}f}" + (" **(short)**" if found < target else "")


def versus(events, name, target, theirs, ours, floor=None):
    """The cells under VERSUS, from three times in seconds."""
    rates = [f"{events / seconds:,.0f}" for seconds in (ours, theirs)]
    return [
        rates[0],
        name,
        rates[1],
        ratio(theirs / ours, target),
        target or "",
        f"{ours / floor:.1f}" if floor else "",
    ]


def same(ours, theirs):
    for column in theirs.select(pl.selectors.numeric()):
        np.testing.assert_allclose(ours[column.name], column, rtol=1e-8, err_msg=column.name)
