"""Child processes that parse a large JSON input, since msgspec holds Python's lock as it works."""

import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress

import numpy as np

from urnstream.base.arrays import Bytes
from urnstream.base.threads import thread_count
from urnstream_connectors.formats import json_fields
from urnstream_connectors.formats.chunks import MAX_RECORD_BYTES
from urnstream_connectors.formats.json_fields import Found, Paths

LEAST_BLOCK_BYTES = 1 << 20
# So much is parsed in this process first, since a small input ends before another has started.
_FIRST_BYTES = 32 << 20


class Workers:
    """Each thread that calls gets a process to itself."""

    def __init__(self) -> None:
        self._idle: list[_Worker] = []
        self._parsed_bytes = 0
        is_python = sys.executable and not hasattr(sys, "frozen")
        self._usable = os.name == "posix" and is_python and thread_count() > 1

    def of_lines(self, paths: Paths, data: Bytes, offsets: bytes) -> Found:
        """As `json_fields.of_lines`. If a process fails, this one does the work from then on."""
        self._parsed_bytes += len(data)
        large = LEAST_BLOCK_BYTES <= len(data) <= MAX_RECORD_BYTES
        if self._usable and large and self._parsed_bytes > _FIRST_BYTES:
            try:
                found = (worker := self._take()).of_lines(paths, data, offsets)
            except (OSError, EOFError, pickle.UnpicklingError):
                self._usable = False
            else:
                self._idle.append(worker)
                return found
        return json_fields.of_lines(paths, data, offsets)

    def close(self) -> None:
        self._idle.clear()  # each ends with its object

    def _take(self) -> "_Worker":
        with suppress(IndexError):
            return self._idle.pop()
        return _Worker()


class _Worker:
    """The text goes through shared memory, since a pipe would add half to the cost of parsing.

    Answers have a pipe of their own, since a site's start-up hooks may print to standard output.
    """

    def __init__(self) -> None:
        reading, writing = os.pipe()
        self._answers = os.fdopen(reading, "rb")
        weakref.finalize(self, self._answers.close)
        in_memory = hasattr(os, "memfd_create")
        with (
            open(writing, "wb"),
            open(os.memfd_create("json"), "r+b") if in_memory else tempfile.TemporaryFile() as file,
        ):
            file.truncate(MAX_RECORD_BYTES)
            self._shared = np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
            self._process = subprocess.Popen(
                # Without -P, the script's neighbours could hide modules.
                [sys.executable, "-P", json_fields.__file__, str(file.fileno()), str(writing)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[file.fileno(), writing],
                start_new_session=True,  # so that Ctrl-C is the parent's to handle
            )
        weakref.finalize(self, _stop, self._process)

    def of_lines(self, paths: Paths, data: Bytes, offsets: bytes) -> Found:
        requests = self._process.stdin
        assert requests
        self._shared[: len(data)] = data
        pickle.dump((paths, offsets), requests)
        requests.flush()
        found: Found = pickle.load(self._answers)
        return found


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:
        process.kill()
