"""Follows files that were moved or copied together with their state."""

import os
from collections.abc import Sequence
from pathlib import PurePath

from urnstream.contract import Position
from urnstream_connectors.files.fingerprint import Entry
from urnstream_connectors.files.inputs import Input


def relocated(position: Position | None, inputs: Sequence[Input]) -> Position:
    """The position, with each path that was beside the state where that now is."""
    from_state = {file.path: file.from_state for file in inputs if file.from_state}
    folders = {os.path.dirname(way): os.path.dirname(path) for path, way in from_state.items()}
    # The part of each path below the folder that it shares with the state.
    tails = {_tail(way): path for path, way in from_state.items()}

    def path_now(entry: Entry) -> str | None:
        if way := entry.get("from_state"):
            folder, name = os.path.split(way)
            return os.path.join(folders[folder], name) if folder in folders else None
        # An older checkpoint does not say where its state was, so the end of the path must do.
        parts = PurePath(entry["path"]).parts
        for tail in (parts[depth:] for depth in range(1, len(parts))):
            if path := tails.get(tail):
                project = PurePath(path).parents[len(tail) - 1]
                return None if PurePath(entry["path"]).is_relative_to(project) else path
        return None

    def moved(entry: Entry) -> Entry:
        path = entry["path"] if entry["path"] in from_state else path_now(entry)
        way = from_state.get(path or "", entry.get("from_state"))
        return entry | {"path": path, "from_state": way} if path else entry

    return {key: moved(entry) for key, entry in (position or {}).items()}


def _tail(way: str) -> tuple[str, ...]:
    return tuple(part for part in PurePath(way).parts if part != os.pardir)
