"""The lock on a state in a bucket: an object that its holder keeps rewriting.

It only keeps a second process from starting. One that stalls for longer than the lease can be
replaced, and is then stopped by the conditions on its own writes.
"""

import logging
import threading
import time
import uuid
from contextlib import suppress

from urnstream.base.buckets import Conflict, StoreError
from urnstream.base.objects import ABSENT, ObjectPath

SECONDS = 5.0
_RENEWALS_PER_LEASE = 4


class Lease:
    def __init__(self, path: ObjectPath) -> None:
        """Raises `Conflict` if another process holds it. An empty object is a free lease."""
        self._path, self._writing, self._ended = path, threading.Lock(), threading.Event()
        found = path.info()
        if found and found.st_size:
            logging.getLogger("urnstream").info(
                "Waiting %g s to see whether %s is still in use.", SECONDS, path.parent
            )
            # Watched, and not judged by its date, so that no two clocks need agree.
            deadline, held = time.monotonic() + SECONDS, found
            while time.monotonic() < deadline and (found := path.info()) == held:
                time.sleep(SECONDS / 25)
            if found and found.st_size and found != held:
                raise Conflict(f"{path} is held.")
        self.taken_over = bool(found and found.st_size)
        """The last holder did not let go, and may yet wake."""
        self._version = found.version if found else ABSENT
        self._renew()
        self._require_conditions()
        threading.Thread(target=self._keep, name="urnstream-lease", daemon=True).start()

    def confirm(self) -> None:
        """Raise if another process has taken over. Costs a request only if renewals are late."""
        if time.monotonic() - self._renewed_at > SECONDS / 2:
            try:
                self._renew()
            except Conflict:
                raise taken_over(self._path.parent) from None

    def abandon(self) -> None:
        """Let it run out, so that the next holder knows to take care."""
        self._ended.set()

    def release(self) -> None:
        if not self._ended.is_set():
            self._ended.set()
            # If the store does not answer, the lease runs out by itself.
            if self._writing.acquire(timeout=SECONDS):
                with suppress(StoreError):
                    self._path.put(b"", self._version, patient=False)
                self._writing.release()

    def _renew(self) -> None:
        with self._writing:
            if not self._ended.is_set():
                began = time.monotonic()
                self._version = self._path.put(_unique(), self._version)
                self._renewed_at = began

    def _keep(self) -> None:
        while not self._ended.wait(SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StoreError):  # `confirm` reports it, if it lasts
                self._renew()

    def _require_conditions(self) -> None:
        for wrong_version in (ABSENT, f'"{uuid.uuid4().hex}"'):
            with suppress(Conflict):
                self._path.put(b"", wrong_version)
                raise StoreError(
                    f"The store of {self._path.parent} ignores the conditions on a write "
                    "(If-None-Match and If-Match), so two runs could overwrite each other. "
                    "Keep the state on a disk, or in a store that has conditional writes."
                )


def taken_over(folder: object) -> Conflict:
    return Conflict(
        f"Another process has taken over the state {folder}, so this one stops. "
        "Nothing is lost. Run one process for each state."
    )


def _unique() -> bytes:
    """A version is a hash of the content, so each renewal needs other content."""
    return uuid.uuid4().hex.encode()
