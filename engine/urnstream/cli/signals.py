"""Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stop(threading.Event):
    number = 0


@contextmanager
def stop_on_signal() -> Iterator[Stop]:
    """An event that the first signal sets, so that the loop can commit. A second one kills."""
    stop = Stop()

    def handle(number: int, _: object) -> None:
        stop.number = number
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
