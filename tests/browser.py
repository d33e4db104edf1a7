"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe"
)


class Page:
    """Call it with JavaScript to get the value."""

    def __init__(self, process, address):
        self._process, self._ids, self._session = process, count(), {}
        target = self.send("Target.createTarget", url=address)
        self._session = self.send("Target.attachToTarget", flatten=True, **target)

    def __call__(self, script):
        answer = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def send(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params} | self._session
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            text = bytearray()
            while (byte := self._process.stdout.read(1)) not in (b"", b"\0"):
                text += byte
            if (answer := json.loads(text)).get("id") == request["id"]:
                return answer.get("result", {"result": {}})  # none while a page is loading


@contextmanager
def chromium(address):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start as root with one
        start = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
        with subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Page(process, address)
            finally:
                process.terminate()
