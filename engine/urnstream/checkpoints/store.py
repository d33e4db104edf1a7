"""A folder of numbered checkpoints that belongs to one process at a time."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout

from urnstream.base.buckets import Conflict
from urnstream.base.durable import Location, location, sync
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import DamagedCheckpoint, Header
from urnstream.checkpoints.lease import Lease, taken_over
from urnstream.state.dirichlet import DirichletState

ABANDONED = ".abandoned.parquet"
_NO_ROWS = pa.schema({"key": TEXT, "alpha": pa.large_list(pa.float64())})
_ALWAYS_WHOLE_KEYS = 20_000
_CHECKPOINTS_PER_SWEEP = 64


class Store:
    """Writes checkpoints of a large state as the keys that changed, plus a slice of the others.

    The slices sweep through the keys. When a sweep ends, the checkpoints from before it began are
    no longer needed, so the folder stays bounded without any one checkpoint being large.
    """

    def __init__(self, folder: Location) -> None:
        if location(folder).is_file():
            raise UrnstreamError(
                f"The state {folder} is a file. Give a folder; "
                f"`urnstream merge {folder} -o DIR` makes one from a saved state."
            )
        self.folder = folder
        try:
            self._lock = _locked(folder) if isinstance(folder, Path) else Lease(folder / ".lock")
        except (Timeout, Conflict):
            raise UrnstreamError(
                f"Another process is using the state {folder}. Stop it, or give another --state."
            ) from None
        # Of checkpoints: the newest, the oldest that it needs, and the one that began the sweep.
        self._number = self._base = self._sweep_start = 0
        self._sweep = range(0)  # the slots that the sweep has yet to write
        if isinstance(self._lock, Lease) and self._lock.taken_over:
            try:
                self._fence()
            except BaseException:
                self._lock.abandon()
                raise

    def close(self) -> None:
        self._lock.release()

    def confirm(self) -> None:
        """Raise if the state is no longer this process's. Only a lease can be lost."""
        if isinstance(self._lock, Lease):
            self._lock.confirm()

    def newest_first(self) -> list[Location]:
        numbers = reversed(checkpoint.numbers_in(self.folder))
        return [checkpoint.path_of(self.folder, number) for number in numbers]

    def continue_from(self, path: Location | None, header: Header | None) -> None:
        """Put the checkpoints after this one out of the way, so that it is the newest."""
        self._number = checkpoint.number_of(path) if path else 0
        self._base = header.base if header and header.base else self._number
        paths = self.newest_first()
        self.confirm()  # or these could be the checkpoints of a process that has taken over
        for later in paths:
            if checkpoint.number_of(later) <= self._number:
                break
            if isinstance(later, Path):
                later.replace(later.with_name(ABANDONED))
            else:
                later.unlink()
        if isinstance(self.folder, Path):
            sync(self.folder)

    def begin(self, state: DirichletState, *, whole: bool) -> Callable[[Header], None]:
        """Fix what the next checkpoint holds, and return the slow step that writes it."""
        self.confirm()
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
            self.confirm()
            try:
                checkpoint.write(path, header, snapshot.blocks())
            except Conflict:
                raise taken_over(self.folder) from None
            numbers = checkpoint.numbers_in(self.folder)
            if numbers[-1:] != [number]:  # the name was free because a successor had pruned it
                raise taken_over(self.folder)
            # The one before stays whole, in case this one is damaged or is never committed.
            for old in numbers:
                if old < earlier_base:
                    checkpoint.path_of(self.folder, old).unlink()

        return write

    def _fence(self) -> None:
        """Create the checkpoint that the last holder would create next, with nothing new in it.

        That must come before an output is cut back, or the last holder could commit the lost rows.
        """
        while paths := self.newest_first():
            number = checkpoint.number_of(paths[0])
            try:
                header = checkpoint.read_header(paths[0])
            except DamagedCheckpoint:
                return  # recovery deals with it
            header = msgspec.structs.replace(header, base=header.base or number)
            blocks = iter([pa.RecordBatch.from_pylist([], _NO_ROWS)])
            self.confirm()
            with suppress(Conflict):  # it got there first, and its checkpoint stands
                checkpoint.write(checkpoint.path_of(self.folder, number + 1), header, blocks)
                return


def _locked(folder: Path) -> FileLock:
    folder.mkdir(parents=True, exist_ok=True)
    sync(folder.resolve().parent)
    # On a file, since a lock on a folder does not reach other hosts of a network disk.
    lock = FileLock(folder / ".lock", blocking=False, thread_local=False)
    lock.acquire()
    return lock
