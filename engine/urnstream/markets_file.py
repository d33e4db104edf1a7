"""A markets table that is read again whenever its file changes."""

import logging
import os
import time
from contextlib import suppress

from urnstream.errors import UrnstreamError
from urnstream.listings import set_markets
from urnstream.state import DirichletState

_SETTLED_SECONDS = 0.05  # so that a file is not read while it is being written


class MarketsFile:
    def __init__(self, state: DirichletState, path: str | None, encoding: str) -> None:
        self._state, self._path, self._encoding = state, path, encoding
        self._stamp: tuple[int, ...] | None = None
        if path:
            self._read(path)

    def refresh(self) -> bool:
        """Whether the state has changed. A bad table is reported, and the last good one stands."""
        with suppress(FileNotFoundError):
            if self._path and _stamp(self._path) != self._stamp:
                time.sleep(_SETTLED_SECONDS)
                try:
                    self._read(self._path)
                except UrnstreamError as error:
                    logging.getLogger("urnstream").warning(
                        "%s The markets stay as they were.", error
                    )
                return True
        return False

    def _read(self, path: str) -> None:
        self._stamp = _stamp(path)
        with self._state.lock:
            set_markets(self._state.records, path, self._encoding)


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns
