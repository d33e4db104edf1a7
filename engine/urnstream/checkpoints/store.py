"""A folder of numbered checkpoints that belongs to one process at a time."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from urnstream.base.durable import sync
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import Header
from urnstream.checkpoints.restoring import header_of
from urnstream.checkpoints.snapshot import Snapshot
from urnstream.state.dirichlet import DirichletState

_ALWAYS_WHOLE_KEYS = 20_000
_CHECKPOINTS_PER_SWEEP = 64


class Store:
    """Writes checkpoints of a large state as the keys that changed, plus a slice of the others.

    The slices sweep through the keys. When a sweep ends, the checkpoints from before it began are
    no longer needed, so the folder stays bounded without any one checkpoint being large.
    """

    def __init__(self, folder: Path) -> None:
        if folder.is_file():
            raise UrnstreamError(
                f"The state {folder} is a file. Give a folder; "
                f"`urnstream merge {folder} -o DIR` makes one from a saved state."
            )
        folder.mkdir(parents=True, exist_ok=True)
        sync(folder.resolve().parent)
        self.folder = folder
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise UrnstreamError(
                f"Another process is using the state {folder}. Stop it, or give another --state."
            ) from None
        self._number = self._base = self._sweep_start = 0
        self._sweep = range(0)

    def close(self) -> None:
        os.close(self._lock)

    def newest_first(self) -> list[Path]:
        return [checkpoint.path_of(self.folder, n) for n in checkpoint.numbers_in(self.folder)][
            ::-1
        ]

    def continue_from(self, path: Path | None, header: Header | None) -> None:
        """Put the checkpoints after this one out of the way, so that it is the newest."""
        self._number = checkpoint.number_of(path) if path else 0
        self._base = header.base if header and header.base else self._number
        for later in self.newest_first():
            if checkpoint.number_of(later) > self._number:
                later.replace(self.folder / ".abandoned.parquet")
        sync(self.folder)

    def begin(self, state: DirichletState, *, whole: bool) -> Callable[[Header], None]:
        """Fix what the next checkpoint holds, and return the slow step that writes it."""
        if whole:
            state.sweep()
        records, earlier_base = state.records, self._base
        now = header_of(records)
        self._number = number = self._number + 1
        wanted = records.changed[: len(records)].copy()
        records.changed[: len(records)] = False
        changed = int(np.count_nonzero(wanted))
        if whole or len(records) <= max(_ALWAYS_WHOLE_KEYS, 1.5 * changed):
            wanted[:] = True
            self._base, self._sweep = number, range(0)
        else:
            if not self._sweep:
                self._sweep_start, self._sweep = number, range(len(records))
            size = max(changed // 4, len(records) // _CHECKPOINTS_PER_SWEEP)
            wanted[self._sweep.start : self._sweep.start + size] = True
            self._sweep = self._sweep[size:]
            self._base = self._base if self._sweep else self._sweep_start
        snapshot = Snapshot(records, wanted)
        base = None if self._base == number else self._base

        def write(header: Header) -> None:
            header = msgspec.structs.replace(
                header, keys=now.keys, clock=now.clock, pool=now.pool, notes=now.notes, base=base
            )
            path = checkpoint.path_of(self.folder, number)
            checkpoint.write(path, header, snapshot.blocks())
            # The one before stays whole, in case this one is damaged or is never committed.
            for old in checkpoint.numbers_in(self.folder):
                if old < earlier_base:
                    checkpoint.path_of(self.folder, old).unlink()

        return write
