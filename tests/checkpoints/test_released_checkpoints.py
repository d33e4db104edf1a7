"""A checkpoint of any released format opens, whole, and goes on as an unbroken run would.

The files under `checkpoints/` were saved by the release of their format from the first half of
EVENTS. They are never written again.
"""

import pytest

from support import LABELS, ROOT, assert_same_rows
from urnstream import DirichletState

EVENTS = {
    "key": [f"k{i % 3}" for i in range(1200)],
    "outcome": [LABELS[(i // 90 + (i * i % 7 == 2)) % 3] for i in range(1200)],
    "time": [1_600_000_000 + 60 * ((i + 3) // 6) for i in range(1200)],
}
OPTIONS = {"time": "time", "emit": "before"}
MODELS = {
    "half-life": {"half_life": "2h", "prior": [3, 2, 1]},
    "window": {"window": 40},
    "adaptive": {"adaptive": True},
    "markets": {"markets": {"k0": ["X", *LABELS]}, "expire": "1d"},
}


def half(part):
    return {name: values[part] for name, values in EVENTS.items()}


@pytest.mark.parametrize("name", MODELS)
def test_format_1(name):
    unbroken = DirichletState(LABELS, **MODELS[name])
    unbroken.update_many(half(slice(600)), **OPTIONS)
    opened = DirichletState.load(ROOT / f"tests/checkpoints/1/{name}.parquet")
    rows = [state.update_many(half(slice(600, None)), **OPTIONS) for state in (opened, unbroken)]
    assert_same_rows(*rows)
