"""Which existing files a command may replace.

It may replace an empty file, or an earlier result of the kind that it writes, unless another state
committed that result. A hidden file beside an output names its state.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from urnstream.base.buckets import StoreError
from urnstream.base.durable import Location, location, replacing
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath, is_object
from urnstream.checkpoints import format as checkpoint
from urnstream.checkpoints.kinds import kind_of_file

SHARED_REJECTS = "urnstream.rejects.jsonl"
"""The default of every run that has neither a state nor an output file."""
PART = re.compile(r"part-(\d{15})\.parquet")
"""A file of a Parquet output folder, named for its first row."""

_DATA = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet)(\.|$)", re.IGNORECASE)


def require_replaceable(path: Location, kind: str, state: Location | None = None) -> None:
    """Refuse, unless a command with this state may put a result of this kind at the path."""
    if not path.exists():
        return
    # In a bucket, one name can be both a file and a folder.
    inside = _visible(path) if path.is_dir() else []
    for file in inside if path.is_dir() and not path.is_file() else [path, *inside]:
        stray = file != path and not PART.fullmatch(file.name)
        if stray or kind_of_file(file) not in (kind, None):
            raise UrnstreamError(
                f"{file} exists, and is not {kind}, so it is left as it is. "
                f"Give another name, or move {path} away."
            )
    output = path.resolve()
    for owner in _owners(output.parent if PART.fullmatch(output.name) else output):
        if not (state and owner == state.resolve()):
            raise _committed_by(owner, path)


def lost_its_state(path: Location) -> bool:
    return bool(_last_writer(output := path.resolve()) and not _named_owner(output))


def require_resumable(path: Location, size: int, state: Location) -> None:
    """Refuse to cut an output back to `size` where a copy of the state has committed more."""
    output = path.resolve()
    owner = _named_owner(output)
    if owner and owner != state.resolve() and _committed_size(owner, output) > size:
        raise _committed_by(owner, path)


def claim(path: Location, state: Location | None) -> None:
    """Record which state writes this output from now on, or that an earlier one no longer does."""
    output = path.resolve()
    if state and state.resolve() in (output.parent, _named_owner(output)):
        return
    # An output can be writable in a folder that is not, as when it is mounted by itself.
    folder = output.parent
    if isinstance(folder, Path) and folder.exists() and not os.access(folder, os.W_OK):
        return
    if state or _owners(output):
        name = _relative(state.resolve(), folder) if state else ""
        with replacing(_owner_file(output)) as file:
            file.write(os.fsencode(name))
    elif _owner_file(output).exists():
        _owner_file(output).unlink()


def require_state_folder(folder: Location, named: Collection[Location] = ()) -> None:
    """Refuse a new state among data, which would then be skipped as input or spoilt as a table."""
    if not folder.is_dir() or checkpoint.numbers_in(folder):
        return
    for file in _visible(folder):
        if _DATA.search(file.name) and file.resolve() not in named:
            raise UrnstreamError(
                f"{folder} holds other data, such as {file.name}. "
                f"Give the state a folder of its own, such as {folder / 'state'}."
            )


def sink_name(output: Location, state: Location) -> str:
    """An output's entry in a checkpoint. It is relative, so that the two can be moved together."""
    return f"file:{_relative(output.resolve(), state.resolve())}"


def output_named(name: str, state: Location) -> Location | None:
    """The file that `sink_name` gave this name, or None for another kind of sink."""
    return _absolute(name.removeprefix("file:"), state) if name.startswith("file:") else None


def _absolute(name: str, start: Location) -> Location:
    """The opposite of `_relative`."""
    return (location(name) if is_object(name) or os.path.isabs(name) else start / name).resolve()


def _relative(path: Location, start: Location) -> str:
    """In full, unless both are on disk or in one bucket."""
    if isinstance(path, Path) and isinstance(start, Path):
        return os.path.relpath(path, start)
    if (
        isinstance(path, ObjectPath)
        and isinstance(start, ObjectPath)
        and path.bucket == start.bucket
    ):
        return posixpath.relpath(f"/{path.key}", f"/{start.key}")
    return str(path)


def _visible(folder: Location) -> list[Location]:
    return sorted((path for path in folder.iterdir() if path.name[0] not in "._"), key=str)


def _owner_file(output: Location) -> Location:
    return output.with_name(f".{output.name}.state")


def _named_owner(output: Location) -> Location | None:
    with suppress(OSError):
        if (folder := _last_writer(output)) and checkpoint.numbers_in(folder):
            return folder
    return None


def _last_writer(output: Location) -> Location | None:
    with suppress(OSError):
        if name := os.fsdecode(_owner_file(output).read_bytes()):
            return _absolute(name, output.parent)
    return None


def _owners(output: Location) -> list[Location]:
    if owner := _named_owner(output):
        return [owner]
    if _owner_file(output).exists() and not _owner_file(output).stat().st_size:
        return []
    # The state may have been renamed, or the hidden file lost. Its checkpoint still tells.
    return [folder for folder in _states_near(output) if _committed_size(folder, output)]


def _states_near(output: Location) -> Iterator[Location]:
    if isinstance(output, ObjectPath):
        yield output.parent  # a look at each neighbour would cost a request
        return
    for folder in (output.parent, *output.parent.glob("*/"), *Path.cwd().glob("*/")):
        with suppress(OSError), os.scandir(folder) as entries:
            # Only a glance, since a neighbour may hold a million files.
            if any(entry.name.startswith("checkpoint-") for entry in islice(entries, 100)):
                yield folder.resolve()


def _committed_size(state: Location, output: Location) -> int:
    try:
        sinks = checkpoint.open_newest(state, checkpoint.read_header).sinks
    except StoreError:
        raise
    except (UrnstreamError, OSError):
        return 0
    return int(sinks.get(sink_name(output, state), {}).get("size", 0))


def _committed_by(owner: Location, path: Location) -> UrnstreamError:
    if (writer := _last_writer(path.resolve())) and writer != owner and writer.exists():
        return UrnstreamError(
            f"{path} holds rows that the state {writer} committed, whose checkpoints are gone. "
            f"{owner} is a copy of it. Go on with that state, give another name, "
            "or move the output away."
        )
    return UrnstreamError(
        f"{path} holds rows that the state {owner} committed. Go on with that state, "
        "give another name, or move the output away."
    )
