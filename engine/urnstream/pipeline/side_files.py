"""Small tables beside the stream, such as the markets, which may change while it runs."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa

from urnstream import plugins
from urnstream.base.arrays import offsets_of
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.contract import Batch, SourceRequest

_SETTLED_SECONDS = 0.05  # so that a file is not read while it is being written


def read_table(
    path: str, encoding: str, columns: list[str], optional: list[str]
) -> tuple[pa.Table, Callable[[int], str]]:
    """The table, and a function that gives a row's place in the file."""

    def batches(names: list[str]) -> list[Batch]:
        request = SourceRequest([path], names, encoding=encoding)
        with closing(plugins.factory("source", "file")(request)) as source:
            source.open(None)
            return [b for b in iter(lambda: source.read(1 << 20), None) if len(b.records)]

    read = batches(columns)
    found = {name.strip().casefold() for batch in read for name in batch.found()}
    if present := [name for name in optional if name in found]:
        read = batches(columns + present)
    for batch in read:
        for row, reason in batch.unreadable.items():
            raise UrnstreamError(f"{batch.locate([row])[0][0]}: {reason}. Mend that row.")
    offsets = offsets_of(np.array([len(batch.records) for batch in read], int))

    def locate(row: int) -> str:
        part = np.searchsorted(offsets, row, "right") - 1
        return read[part].locate([row - offsets[part]])[0][0]

    nothing = pa.schema(dict.fromkeys(columns, TEXT)).empty_table()
    return pa.concat_tables([batch.records for batch in read] or [nothing]), locate


class WatchedFile:
    """Loads a file, and again whenever it has changed."""

    def __init__(self, path: str | None, load: Callable[[str], None]) -> None:
        self._path, self._load = path, load
        if path:
            self._stamp = _stamp(path) if os.path.exists(path) else ()
            load(path)

    def refresh(self) -> bool:
        """Whether it was loaded again. A bad file is reported, and the last good one stands."""
        with suppress(FileNotFoundError):
            if self._path and _stamp(self._path) != self._stamp:
                time.sleep(_SETTLED_SECONDS)
                self._stamp = _stamp(self._path)
                try:
                    self._load(self._path)
                except UrnstreamError as error:
                    logging.getLogger("urnstream").warning("%s The last good table stands.", error)
                return True
        return False


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns
