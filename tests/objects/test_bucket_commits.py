"""A state and an output in a bucket: whatever the store or a second run does, each row is once."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from faulty_proxy import Request
from soak import MODEL, Bucket, soak, stored_rows
from support import Live, append_records, assert_same_rows, assert_same_state, wait_until
from urnstream import DirichletState, UrnstreamError, replay
from urnstream.base import buckets, objects
from urnstream.base.durable import location
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints import lease
from urnstream.checkpoints.store import Store
from urnstream.conformance import check_sink
from urnstream.contract import SinkRequest
from urnstream_connectors.files import parquet_sink, sink

LOG = Path("log.csv")
add = partial(append_records, LOG)
BUSY, REFUSED = (503, {}, b"<Code>SlowDown</Code>"), (400, {}, b"")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0.3)


@pytest.fixture(params=["short parts", "full parts"])
def _parts(request, monkeypatch):
    if request.param == "full parts":
        monkeypatch.setattr(parquet_sink, "_ROW_GROUP_BYTES", 1)


def places(prefix):
    return {"output": f"{prefix}/out.parquet", "state": f"{prefix}/state", **MODEL}


def assert_as_unbroken(store, prefix):
    unbroken = replay(LOG, output="whole.parquet", rejects="rejects.parquet", **MODEL)
    for ours, theirs in (("out", "whole"), ("state/rejects", "rejects")):
        rows = pq.read_table(f"{prefix[5:]}/{ours}.parquet", filesystem=store.files)
        assert_same_rows(rows, pq.read_table(f"{theirs}.parquet"))
    assert_same_state(DirichletState.load(f"{prefix}/state"), unbroken.state)


@pytest.mark.usefixtures("_parts")
def test_the_sink_conforms(prefix):
    request = SinkRequest(f"{prefix}/out.parquet", state=Path("state"))
    check_sink(sink.create, request, lambda: stored_rows(location(request.target)))


def test_kill_9(store, prefix, proxy, tmp_path):
    report = soak(Bucket(tmp_path, prefix, proxy), tmp_path, kills=2)
    assert report["during a checkpoint"] == 1
    assert report["rejects"] > 0
    assert [report[n] for n in ("lost", "doubled", "wrong", "rejects lost or doubled")] == [0] * 4


@pytest.mark.usefixtures("_parts", "short_lease")
@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_failure_at_each_write(store, proxy, resumed, lands):
    for turn in itertools.count():
        prefix, writes, fired = store.new_prefix(), itertools.count(), []
        LOG.unlink(missing_ok=True)
        add(0, 20)
        if resumed:
            replay(LOG, **places(prefix))
            add(20, 40)

        def fault(request, turn=turn, writes=writes, fired=fired):
            if not (request.writes("part-") or request.writes("checkpoint-")):
                return request.forward()
            if next(writes) != turn:
                return request.forward()
            fired.append(lands and request.forward())
            return REFUSED

        proxy.fault = fault
        with suppress(buckets.StoreError):
            replay(LOG, **places(prefix))
            assert not fired, "a failure went unreported"
            break
        proxy.fault = Request.forward
        add(40, 50)
        replay(LOG, **places(prefix))
        assert_as_unbroken(store, prefix)
    assert turn >= 4


def throttled(request, number):
    return BUSY if number % 12 < 2 else request.forward()


def lost_answers(request, number):
    """Each upload arrives, and its first answer does not."""
    answer, seen = request.forward(), vars(request.server).setdefault("seen", set())
    upload = request.headers["x-amz-meta-upload"]
    if upload and upload not in seen:
        seen.add(upload)
        return BUSY if number % 2 else None
    return answer


def outage(request, number):
    if number == 40:
        request.server.back_at = time.monotonic() + 2.5
    return request.forward() if time.monotonic() > getattr(request.server, "back_at", 0) else None


@pytest.mark.parametrize("trouble", [throttled, lost_answers, outage])
def test_trouble_that_passes(store, prefix, proxy, trouble):
    numbers = itertools.count()
    proxy.fault = lambda request: trouble(request, next(numbers))
    for start in (0, 20):
        add(start, start + 20)
        assert replay(LOG, **places(prefix)).accepted == 18
    assert next(numbers) > 41
    proxy.fault = Request.forward
    assert_as_unbroken(store, prefix)


@pytest.mark.usefixtures("_parts")
def test_a_run_stops_if_its_output_is_removed(store, prefix):
    add(0, 20)
    replay(LOG, **places(prefix))
    with pytest.raises(UrnstreamError, match=r"was removed|has written"):  # noqa: PT012, SIM117
        with Live(LOG, **places(prefix)) as live:
            live.wait_for(0)
            store.files.delete_dir(f"{prefix[5:]}/out.parquet")
            add(20, 30)
            live.result.exception(60)


def test_an_outage_is_not_taken_for_damage(store, prefix, proxy, monkeypatch):
    monkeypatch.setattr(buckets, "PATIENCE_SECONDS", 0)
    add(0, 20)
    replay(LOG, **places(prefix))
    newest = checkpoint.newest(location(f"{prefix}/state"))
    proxy.fault = lambda r: BUSY if (r.command, r.url) == ("GET", str(newest)) else r.forward()
    with pytest.raises(buckets.StoreError, match="SlowDown"):
        replay(LOG, **places(prefix))
    assert checkpoint.newest(newest.parent) == newest


@pytest.mark.usefixtures("_parts")
def test_a_damaged_checkpoint(store, prefix):
    for start in (0, 20):
        add(start, start + 20)
        replay(LOG, **places(prefix))
    newest = str(checkpoint.newest(location(f"{prefix}/state")))
    store.write(newest, store.read(newest)[:-20])
    assert replay(LOG, **places(prefix)).accepted == 18
    assert_as_unbroken(store, prefix)


@pytest.mark.parametrize("condition", ["If-None-Match", "If-Match"])
def test_a_store_that_ignores_a_condition_is_refused(store, prefix, proxy, condition):
    def careless(request):
        answer = request.forward()
        if answer[0] == 412 and condition in request.headers:
            store.write(request.url, request.body)
            return 200, {"ETag": '"any"'}, b""
        return answer

    proxy.fault = careless
    add(0, 20)
    with pytest.raises(UrnstreamError, match="ignores the conditions"):
        replay(LOG, **places(prefix))
    assert [path.name for path in location(prefix).objects()] == [".lock"]


def test_a_race_for_a_new_state_has_one_winner(store, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 2.0)

    def opened(folder):
        with suppress(UrnstreamError):
            return Store(folder)

    with ThreadPoolExecutor(4) as threads:
        [winner] = filter(None, threads.map(opened, [location(store.new_prefix())] * 4))
    winner.close()
    monkeypatch.setattr(lease, "SECONDS", 3600)  # a clean stop leaves nothing to wait for
    Store(winner.folder).close()


@pytest.mark.usefixtures("_parts", "short_lease")
@pytest.mark.parametrize("upload", ["out.parquet/part-", "state/checkpoint-"])
@pytest.mark.parametrize("wakes", ["at once", "during the next run", "after it"])
def test_a_run_that_stalls_within_an_upload_is_fenced(store, prefix, proxy, upload, wakes):
    """The upload is held up for longer than the lease, and arrives after another run has begun."""
    stalled, woken, lock = threading.Event(), threading.Event(), location(f"{prefix}/state/.lock")
    arrived, held = threading.Event(), set()

    def fault(request):
        if not stalled.is_set():
            if request.command == "PUT" and upload in request.path:
                stalled.set()
                woken.wait(60)
                answer = request.forward()
                arrived.set()
                return answer
        elif request.writes(".lock") and not held:
            held.add(request)  # its renewals stall too
            woken.wait(60)
        elif (
            request.writes("checkpoint-" if wakes == "at once" else "part-") and wakes != "after it"
        ):
            woken.set()
            arrived.wait(60)
        return request.forward()

    add(0, 20)
    with pytest.raises(UrnstreamError, match="Another process has"):  # noqa: PT012, SIM117
        with Live(LOG, **places(prefix), checkpoint_every="0.01s") as first:
            first.wait_for(18, 2)
            wait_until(lambda: len(DirichletState.load(lock.parent)))
            proxy.fault = fault
            add(20, 30)
            wait_until(lambda: held)
            add(30, 50)
            with suppress(buckets.Conflict):  # if the late upload took a name first
                replay(LOG, **places(prefix))
            if wakes == "after it":
                add(50, 60)
                replay(LOG, **places(prefix))  # which prunes the name that the first run is after
            woken.set()
            first.result.exception(60)
    if wakes != "after it":
        replay(LOG, **places(prefix))
    assert_as_unbroken(store, prefix)


def test_an_upload_in_pieces_still_has_its_condition(store, prefix, monkeypatch):
    monkeypatch.setattr(objects, "_LARGEST_REQUEST_BYTES", 10)
    monkeypatch.setattr(objects, "_UPLOAD_PIECE_BYTES", 5 << 20)
    path, data = location(f"{prefix}/large"), bytes(range(256)) * 30_000
    version = path.put(data, objects.ABSENT)
    assert store.read(str(path)) == data
    with pytest.raises(buckets.Conflict):
        path.put(data, objects.ABSENT)
    path.put(b"a shorter object", version)
    assert store.read(str(path)) == b"a shorter object"
