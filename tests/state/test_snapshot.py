"""A checkpoint holds the keys as they were when it began, whatever the stream does meanwhile."""

import threading

import numpy as np
import pyarrow as pa

from support import LABELS
from urnstream import DirichletState
from urnstream.state import snapshot


def test_the_stream_waits_while_the_keys_are_listed(monkeypatch):
    """NumPy counts the flags and then lists them, and leaves junk if some are cleared between."""
    state, keys = DirichletState(LABELS), [f"k{i}" for i in range(100)]
    events = {"key": keys, "outcome": ["H"] * 100}
    state.update_many(events)
    expected = pa.Table.from_batches(state.table.blocks())
    stream = threading.Thread(target=state.update_many, args=[events])

    class InterruptedNumPy:
        def __getattr__(self, name):
            return getattr(np, name)

        def flatnonzero(self, flags):
            slots = np.full(np.count_nonzero(flags), -(2**40))
            stream.start()
            stream.join(0.5)
            slots[: np.count_nonzero(flags)] = np.flatnonzero(flags)
            return slots

    taken = state.table.snapshot(np.ones(100, np.bool_))
    monkeypatch.setattr(snapshot, "np", InterruptedNumPy())
    found = pa.Table.from_batches(taken.blocks())
    stream.join()
    assert found.sort_by("key") == expected.sort_by("key")
    assert state.predict("k0").seq == 2
