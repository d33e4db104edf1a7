"""The engine of `urnstream serve`: the newest sound checkpoint in a folder."""

import logging
import threading
import time
from pathlib import Path
from typing import Any

from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import Info
from urnstream.checkpoints import format as checkpoint
from urnstream.server.answers import Answerer
from urnstream.server.engine import Engine, Health
from urnstream.state.dirichlet import DirichletState

_POLL_SECONDS = 0.2
_BUCKET_POLL_SECONDS = 1.0  # each look is paid for
_SHARE_OF_TIME = 0.1

log = logging.getLogger("urnstream")


class Following(Engine):
    def __init__(self, path: Location) -> None:
        super().__init__()
        self._path, self._problem = path, ""
        self._loaded: tuple[Location, object] | None = None
        checkpoint.open_newest(path, self._load)

    def follow(self, stop: threading.Event) -> None:
        """Load each new checkpoint beside the old state, which answers until then."""
        pause = least = _POLL_SECONDS if isinstance(self._path, Path) else _BUCKET_POLL_SECONDS
        while not stop.wait(pause):
            began = time.monotonic()
            try:
                checkpoint.open_newest(self._path, self._load)
            except (UrnstreamError, OSError) as error:
                if not self._problem:
                    log.warning("%s The last good state stands.", error)
                self._problem = f"{error} The last good state stands."
            else:
                self._problem = ""
            self._sample()
            pause = max(least, (time.monotonic() - began) / _SHARE_OF_TIME)

    def health(self) -> Health:
        # Still ok: a restart would only lose the good state.
        return Health(True, "stale", self._problem) if self._problem else super().health()

    def status(self) -> dict[str, Any]:
        return super().status() | {"checkpoint_age_seconds": time.time() - self._written_at}

    def _load(self, file: Location) -> None:
        found = file.stat()
        version = found if isinstance(found, Info) else (found.st_ino, found.st_mtime_ns)
        if (stamp := (file, version)) != self._loaded:
            state = DirichletState.load(file)
            self.answerer = Answerer(state, checkpoint.read_header(file).job)
            self.totals = self.answerer.asker.totals()
            events = state.table.live_keys()[1]
            self.accepted, self.keys = int(events.sum()), len(events)
            self._loaded, self._written_at = stamp, found.st_mtime
