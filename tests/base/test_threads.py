import multiprocessing
import threading
from contextlib import closing
from functools import partial

import pytest

from urnstream.base.threads import in_parallel


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("URNSTREAM_THREADS", "2")


def squares():
    return list(in_parallel(partial(pow, number, 2) for number in range(50)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_results_keep_their_order_also_in_a_forked_child():
    assert squares() == [number**2 for number in range(50)]
    child = multiprocessing.get_context("fork").Process(target=squares, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_no_job_is_still_running_once_the_results_are_closed():
    released, finished = threading.Event(), []

    def slow():
        finished.append(released.wait())

    with closing(in_parallel([int, slow, slow])) as results:
        assert next(results) == 0
        threading.Timer(0.05, released.set).start()
    assert finished == [True, True]
