"""Work spread over the cores, in order and with a bound on what waits."""

import gc
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import TypeVar, cast

import pyarrow as pa

from urnstream.base.errors import UrnstreamError, quoted

Item = TypeVar("Item")
Result = TypeVar("Result")
_OF_THREAD = threading.local()

# While it reads CSV on the main thread, Arrow takes over SIGINT and SIGTERM, and hands one back
# only if it learns of it before a read ends well. Our reads are short, so Python keeps its signals.
pa.enable_signal_handlers(False)


def in_parallel(
    jobs: Iterable[Callable[[], Result]], most: int | None = None
) -> Generator[Result, None, None]:
    """Each job's result. Jobs are drawn on this thread while the earlier ones run on others."""
    jobs = iter(jobs)
    first = list(islice(jobs, 2))
    workers = thread_count() if len(first) > 1 else 1
    if workers < 2:
        for job in chain(first, jobs):
            yield job()
        return
    workers = most or workers
    running: deque[Future[Result]] = deque()
    pool = _pool(workers)
    try:
        for job in chain(first, jobs):
            running.append(pool.submit(job))
            if len(running) > 2 * workers:
                yield running[0].result()
                running.popleft()
        yield from (future.result() for future in running)
    finally:
        wait(running)


def _pool(workers: int) -> ThreadPoolExecutor:
    """The calling thread's own, and kept, since new threads are slow to reach an idle core."""
    # For each process, since a forked child has none of its parent's threads.
    pools = vars(_OF_THREAD).setdefault(str(os.getpid()), {})
    if workers not in pools:
        pools[workers] = ThreadPoolExecutor(workers, "urnstream")
    return cast(ThreadPoolExecutor, pools[workers])


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """The function of each item in turn, with the next under way on another thread."""
    return in_parallel((partial(function, item) for item in items), 1)


@contextmanager
def responsive() -> Iterator[None]:
    """Keep the interpreter's own pauses short, for a live feed."""
    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 100_000))  # or it walks each waiting message many times
    sys.setswitchinterval(0.0005)  # or a busy thread holds up an event for 5 ms at each turn
    gc.freeze()  # or a full collection walks all that numba and Arrow have loaded
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval)


def thread_count() -> int:
    given = os.environ.get("URNSTREAM_THREADS") or str(pa.cpu_count())
    if not given.isdecimal():
        raise UrnstreamError(f"URNSTREAM_THREADS is {quoted(given)}. Give a whole number.")
    return int(given)
