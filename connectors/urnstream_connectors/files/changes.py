"""Sleeping until an open file is written to."""

import ctypes
import os
import select
import time
from contextlib import suppress

_POLL_SECONDS = 0.001
_IN_MODIFY = 2


class Changes:
    """Uses Linux's inotify, and short naps where that is missing or its quota is used up."""

    def __init__(self, descriptor: int) -> None:
        libc = ctypes.CDLL(None)
        flags = os.O_NONBLOCK | os.O_CLOEXEC
        self._events: int = libc.inotify_init1(flags) if hasattr(libc, "inotify_init1") else -1
        path = f"/proc/self/fd/{descriptor}".encode()
        if self._events >= 0 and libc.inotify_add_watch(self._events, path, _IN_MODIFY) < 0:
            self.close()

    def wait(self, seconds: float) -> None:
        """May return early with nothing changed."""
        if self._events < 0:
            time.sleep(_POLL_SECONDS)
            return
        poll = select.poll()
        poll.register(self._events, select.POLLIN)
        poll.poll(seconds * 1000)
        with suppress(BlockingIOError):
            os.read(self._events, 4096)

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
        self._events = -1
