"""What a command does before it uses the engine."""

import logging
import sys
from typing import Any

import pyarrow as pa
from numba.core import event

from urnstream import plugins

log = logging.getLogger("urnstream")


class _FirstCompile(event.Listener):  # type: ignore[misc]
    announced = False

    def on_start(self, _: Any) -> None:
        if not self.announced:
            self.announced = True
            log.info("Compiling kernels for this machine. Later runs load them from a cache.")

    def on_end(self, _: Any) -> None:
        pass


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError(name)


def prepare() -> None:
    event.register("numba:compile", _FirstCompile())
    # Arrow would spend 0.2 s importing pandas, to see whether a list is a Series. It tries only
    # once, and a third party's connector may need it to succeed.
    if plugins.all_built_in():
        sys.meta_path.insert(0, _NoPandas())
        pa.array([])
        del sys.meta_path[0]
