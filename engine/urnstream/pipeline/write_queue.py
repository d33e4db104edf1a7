"""Work on the outputs, in order, beside the counting."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")
_MOST_BYTES = 32 << 20  # two of Parquet's row groups, so that counting goes on while one is written


class WriteQueue:
    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self._thread = thread
        self._waiting: deque[tuple[Future[Any], int]] = deque()

    def submit(self, work: Callable[[], Result], size: int = 0) -> Future[Result]:
        """Once some work has failed, none is done, so lost rows can never be committed."""
        self.drain(_MOST_BYTES)
        earlier = [future for future, _ in self._waiting][-1:]

        def after_earlier() -> Result:
            for future in earlier:
                future.result()
            earlier.clear()
            return work()

        self._waiting.append((future := self._thread.submit(after_earlier), size))
        return future

    def drain(self, down_to_bytes: int = -1) -> None:
        """Wait, by default for everything, and raise the first failure."""
        waiting = self._waiting
        while waiting and (waiting[0][0].done() or sum(n for _, n in waiting) > down_to_bytes):
            waiting[0][0].result()
            waiting.popleft()
