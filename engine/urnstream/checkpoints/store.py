"""A folder of numbered checkpoints that belongs to one process at a time."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from urnstream.base.durable import local_path, sync
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import Header
from urnstream.state.dirichlet import DirichletState

_ALWAYS_WHOLE_KEYS = 20_000
_CHECKPOINTS_PER_SWEEP = 64


class Store:
    """Writes checkpoints of a large state as the keys that changed, plus a slice of the others.

    The slices sweep through the keys. When a sweep ends, the checkpoints from before it began are
    no longer needed, so the folder stays bounded without any one checkpoint being large.
    """

    def __init__(self, folder: Path) -> None:
        if local_path(folder).is_file():
            raise UrnstreamError(
                f"The state {folder} is a file. Give a folder; "
                f"`urnstream merge {folder} -o DIR` makes one from a saved state."
            )
        folder.mkdir(parents=True, exist_ok=True)
        sync(folder.resolve().parent)
        self.folder = folder
        # On a file, since a lock on a folder does not reach other hosts of a network disk.
        self._lock = FileLock(folder / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise UrnstreamError(
                f"Another process is using the state {folder}. Stop it, or give another --state."
            ) from None
        self._number = self._base = self._sweep_start = 0
        self._sweep = range(0)

    def close(self) -> None:
        self._lock.release()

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
        table, earlier_base = state.table, self._base
        if whole:
            table.sweep()
        keys, shared = len(table), table.shared()
        self._number = number = self._number + 1
        wanted = table.take_changed()
        changed = int(np.count_nonzero(wanted))
        if whole or keys <= max(_ALWAYS_WHOLE_KEYS, 1.5 * changed):
            wanted[:] = True
            self._base, self._sweep = number, range(0)
        else:
            if not self._sweep:
                self._sweep_start, self._sweep = number, range(keys)
            size = max(changed // 4, keys // _CHECKPOINTS_PER_SWEEP)
            wanted[self._sweep.start : self._sweep.start + size] = True
            self._sweep = self._sweep[size:]
            self._base = self._base if self._sweep else self._sweep_start
        snapshot = table.snapshot(wanted)
        base = None if self._base == number else self._base

        def write(header: Header) -> None:
            header = msgspec.structs.replace(header, keys=keys, base=base, **shared._asdict())
            path = checkpoint.path_of(self.folder, number)
            checkpoint.write(path, header, snapshot.blocks())
            # The one before stays whole, in case this one is damaged or is never committed.
            for old in checkpoint.numbers_in(self.folder):
                if old < earlier_base:
                    checkpoint.path_of(self.folder, old).unlink()

        return write
