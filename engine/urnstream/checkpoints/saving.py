"""A whole state to a checkpoint, and back."""

import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeVar

from urnstream.base.durable import Location, location
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.format import DamagedCheckpoint, Header
from urnstream.checkpoints.kinds import Kind
from urnstream.checkpoints.ownership import require_replaceable
from urnstream.model.settings import Model
from urnstream.state.dirichlet import DirichletState, File
from urnstream.state.key_table import KeyTable, Shared

State = TypeVar("State", bound=DirichletState)


def header_of(table: KeyTable) -> Header:
    return Header(settings=table.model.settings(), keys=len(table), **table.shared()._asdict())


def save(table: KeyTable, file: File) -> None:
    target = location(file) if isinstance(file, str | os.PathLike) else file
    if isinstance(target, Location) and not target.is_dir():
        require_replaceable(target, Kind.SAVED_STATE)
    _require_binary(target, "wb")
    table.sweep()
    checkpoint.write(target, header_of(table), table.blocks(), new=False)


def load(make: Callable[..., State], file: File, changes: Mapping[str, Any]) -> State:
    def opened(source: Location | IO[bytes]) -> State:
        header = checkpoint.read_header(source)
        saved = Model.checked(header.settings)
        state = make(**saved.settings_with(changes))
        shared = Shared(*(getattr(header, name) for name in Shared._fields))
        state.table.restore_shared(shared, saved, header.keys)
        checkpoint.read(source, header, lambda block: state.table.restore(block, saved))
        if len(state.table) != header.keys:
            raise DamagedCheckpoint(
                f"{source} has {len(state.table):,} of its {header.keys:,} keys. "
                "Open it in its own folder."
            )
        return state

    if isinstance(file, str | os.PathLike | ObjectPath):
        return checkpoint.open_newest(location(file), opened)
    _require_binary(file, "rb")
    return opened(checkpoint.in_memory(file))


def _require_binary(file: object, mode: str) -> None:
    # A temporary file only wraps a text file, but it too has an encoding.
    if isinstance(file, io.TextIOBase) or getattr(file, "encoding", None):
        raise UrnstreamError(
            f"A saved state is not text. Open the file with mode {mode!r}, or give its path."
        )
