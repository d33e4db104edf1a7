"""What a command does before it uses the engine."""

import gc
import sys
from typing import Any

import pyarrow as pa

from urnstream import plugins


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ImportError(name)


def prepare() -> None:
    if not gc.isenabled():  # `main` has held it off while the engine was imported
        gc.freeze()
        gc.enable()
    # Arrow would spend 0.2 s importing pandas, to see whether a list is a Series. It tries only
    # once, and a third party's connector may need it to succeed.
    if plugins.all_built_in():
        sys.meta_path.insert(0, _NoPandas())
        pa.array([])
        del sys.meta_path[0]
