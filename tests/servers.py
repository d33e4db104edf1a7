"""A run or a saved state behind a server on loopback, with a client for it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from support import LABELS, wait_until
from urnstream import run
from urnstream.server import running
from urnstream.server.following import Following
from urnstream.server.listening import listening

COLUMNS = {"key": "key", "outcome": "outcome", "outcomes": LABELS}


@contextmanager
def serving(engine, work):
    stop = threading.Event()
    with (
        listening(engine, None, 0) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=60) as client,
        ThreadPoolExecutor(1) as thread,
    ):
        result, client.engine = thread.submit(work, stop), engine
        try:
            wait_until(lambda: engine.answerer or (result.done() and result.result()))
            yield client
        finally:
            stop.set()
        result.result()


@contextmanager
def live(text="key,outcome\n", accepted=0, **settings):
    Path("in.csv").write_text(text)
    engine, settings = running.Running(), COLUMNS | {"output": "rows.jsonl"} | settings
    with serving(
        engine, lambda stop: run("in.csv", stop=stop, watch=engine.watch, **settings)
    ) as c:
        wait_until(lambda: engine.accepted == accepted)
        yield c


def saved(path):
    engine = Following(Path(path))
    return serving(engine, engine.follow)


def append(text):
    with open("in.csv", "a") as file:
        file.write(text)
