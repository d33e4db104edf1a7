"""Headless Chromium, driven over its DevTools pipe."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count

import pytest

from support import skip_unless_required, wait_until

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe"
)
KEY_CODES = {"Tab": 9, "Enter": 13}


class Browser:
    def __init__(self, process):
        self._process, self._ids, self._unread = process, count(), b""
        self.errors = []
        """What any page has thrown and not caught."""

    def send(self, method, session=None, **params):
        request = {"id": next(self._ids), "method": method, "params": params} | (session or {})
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                piece = self._process.stdout.read1()
                assert piece, "Chromium has gone"
                self._unread += piece
            text, _, self._unread = self._unread.partition(b"\0")
            if (answer := json.loads(text)).get("method") == "Runtime.exceptionThrown":
                self.errors.append(answer["params"]["exceptionDetails"])
            if answer.get("id") == request["id"]:
                return answer.get("result", {"result": {}})  # none while a page is loading


class Page:
    """A tab. Call it with JavaScript to get the value."""

    def __init__(self, browser, address, phone=False, dark=False):
        target = browser.send("Target.createTarget", url="about:blank")
        self._browser, self._phone = browser, phone
        self._session = browser.send("Target.attachToTarget", flatten=True, **target)
        self._width = 390 if phone else 1280
        size = {"width": self._width, "height": 850}
        theme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.send("Runtime.enable")
        self.send("Emulation.setDeviceMetricsOverride", deviceScaleFactor=1, mobile=phone, **size)
        self.send("Emulation.setTouchEmulationEnabled", enabled=phone)
        self.send("Emulation.setEmulatedMedia", features=[theme])
        self.send("Page.navigate", url=address)

    def __call__(self, script):
        answer = self.send("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def send(self, method, **params):
        return self._browser.send(method, self._session, **params)

    def texts(self, selector):
        return self(f"[...document.querySelectorAll({selector!r})].map(e => e.textContent)") or []

    def shows(self, selector, text=""):
        """Wait until something that the selector finds holds the text."""
        try:
            wait_until(lambda: any(text in found for found in self.texts(selector)), 30)
        except AssertionError:
            pytest.fail(f"{selector} holds {self.texts(selector)}, and not {text!r}")

    def middle(self, selector):
        """Scroll to an element, and give its middle."""
        found = f"document.querySelector({selector!r})"
        self(f"{found}.scrollIntoView({{block: 'center'}})")
        box = self(f"{found}.getBoundingClientRect().toJSON()")
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def click(self, selector):
        if self._phone:
            return self.swipe(selector, 0)
        place = self.middle(selector) | {"button": "left", "clickCount": 1}
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, **place)

    def hover(self, selector):
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **self.middle(selector))

    def swipe(self, selector, upward):
        """Drag a finger from an element, and give how far the page scrolled."""
        place, before = self.middle(selector), self("scrollY")
        for moved in range(0, upward + 1, 20):
            kind, finger = "touchMove" if moved else "touchStart", place | {"y": place["y"] - moved}
            self.send("Input.dispatchTouchEvent", type=kind, touchPoints=[finger])
        self.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        return self("scrollY") - before

    def press(self, key):
        event = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.send("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
        self.send("Input.dispatchKeyEvent", type="keyUp", **event)

    def type(self, selector, text):
        self(f"document.querySelector({selector!r}).focus(); document.activeElement.select()")
        self.send("Input.insertText", text=text)

    def cut_off(self):
        """The text of each cell that is wider than its place, or reaches past the screen."""
        return self(
            "[...document.querySelectorAll('th, td')].filter(e => e.scrollWidth > e.clientWidth + 1"
            f" || e.getBoundingClientRect().right > {self._width}).map(e => e.textContent)"
        )


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        skip_unless_required("REQUIRE_BROWSER", "chromium is not on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []  # it will not start as root with one
        start = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
        with subprocess.Popen(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield (browser := Browser(process))
            finally:
                process.terminate()
    assert browser.errors == []
