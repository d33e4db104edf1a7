"""Kernels work without a cache and without numba's private parts, and can check their bounds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import LABELS
from urnstream import DirichletState

SUM = """
import numpy as np
from urnstream.kernels.runtime.jit import inlined, kernel
from urnstream.kernels.runtime.views import part

@inlined
def step(values, start, length):
    return part(values, start, length)[0] + 5

@kernel
def total(values, start, length):
    return step(values, start, length)

print(total(np.arange(4.0), 1, 3))
"""


def python(code, **environment):
    Path("script.py").write_text(code)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done


def test_a_cache_that_cannot_be_written_costs_only_time():
    Path("file").touch()  # no folder can be made under it, even by root
    done = python(SUM, NUMBA_CACHE_DIR="file/cache")
    assert done.stdout == "6.0\n"
    assert done.stderr.count("NUMBA_CACHE_DIR") == 1
    assert not [*Path().rglob("*.nbi")]


def test_a_cache_that_can_only_be_read_is_used():
    assert python(SUM, NUMBA_CACHE_DIR="cache").stderr == ""  # so numba has every private part
    for folder in Path("cache").rglob("*/"):
        folder.chmod(0o555)
    probe = [sys.executable, "-c", "import script; print(script.total.stats.cache_hits.total())"]
    shown = subprocess.check_output(probe, env=os.environ | {"NUMBA_CACHE_DIR": "cache"})
    assert shown.split() == [b"6.0", b"1"]


def test_a_part_is_checked_when_bounds_checks_are_on():
    beyond = """
for start, length in (2, 3), (-1, 2), (3, -1), (5, 0):
    try:
        total(np.arange(4.0), start, length)
    except IndexError:
        print("refused")
"""
    done = python(SUM + beyond, NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR="cache")
    assert done.stdout.split() == ["6.0", *["refused"] * 4]


def test_plain_njit_gives_the_same_forecasts_when_a_private_part_is_gone():
    code = """
import numba.core.caching
del numba.core.caching.UserProvidedCacheLocator
from urnstream import DirichletState
state = DirichletState(["H", "D", "A"])
for outcome in "HHDAH" * 60:
    forecast = state.update("key", outcome)
print(*forecast.p, *forecast.upper, *forecast.count_upper)
"""
    done, state = python(code), DirichletState(LABELS)
    forecast = [state.update("key", outcome) for outcome in "HHDAH" * 60][-1]
    expected = [*forecast.p, *forecast.upper, *forecast.count_upper]
    assert [*map(float, done.stdout.split())] == pytest.approx(expected, rel=1e-12)
    assert "UserProvidedCacheLocator" in done.stderr
