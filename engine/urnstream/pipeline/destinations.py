"""Which paths a command may write."""

import os
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from urnstream import plugins
from urnstream.base.durable import Location, draft_of, local_path, location
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath
from urnstream.checkpoints.kinds import Kind
from urnstream.checkpoints.ownership import (
    SHARED_REJECTS,
    require_replaceable,
    require_state_folder,
)
from urnstream.contract import SourceRequest
from urnstream.pipeline.settings import Settings


def rejects_target(settings: Settings) -> str:
    if settings.rejects:
        return settings.rejects
    # An object cannot be added to, so in a bucket rejects are Parquet, as the rows are.
    if settings.state:
        state = location(settings.state)
        return str(state / ("rejects.jsonl" if isinstance(state, Path) else "rejects.parquet"))
    output = _path(settings.output)
    if isinstance(output, ObjectPath):
        return f"{output}.rejects.parquet"
    if output and (output.is_file() or not output.exists()):
        return f"{output}.rejects.jsonl"
    return SHARED_REJECTS


def written_paths(settings: Settings) -> list[Location]:
    targets = (settings.output, rejects_target(settings), settings.state)
    paths = [path.resolve() for target in targets if (path := _path(target))]
    if len(set(paths)) < len(paths) or settings.output == rejects_target(settings):
        raise UrnstreamError(
            "The output, the rejects and the state overlap. Give each its own path."
        )
    tables = [local_path(name) for name in (settings.markets, settings.inventory_file) if name]
    for table in tables:
        if table.resolve() in paths:
            raise UrnstreamError(f"The run would write over {table}. Give another output.")
    if any(target in _each_input(settings) and not _path(target) for target in {*targets} - {"-"}):
        raise UrnstreamError("The input would be fed its own output. Give another topic.")
    if settings.state:
        named = [path.resolve() for path in (*tables, *map(_path, settings.inputs)) if path]
        require_state_folder(location(settings.state), [*paths, *named])
    return paths


def lock_outputs(settings: Settings, cleanup: ExitStack) -> None:
    """A state in a bucket can be taken from a stalled run, which may still write to its files."""
    if not isinstance(_path(settings.state), ObjectPath):
        return
    for path in map(_path, (settings.output, settings.rejects)):
        if isinstance(path, Path) and not (path.is_fifo() or path.is_char_device()):
            lock = FileLock(draft_of(path.resolve(), "lock"), blocking=False, thread_local=False)
            try:
                cleanup.enter_context(lock)
            except Timeout:
                raise UrnstreamError(f"Another process is writing {path}. Stop it first.") from None


def require_writable(
    target: str | os.PathLike[str],
    kind: Kind,
    settings: Settings,
    config: str | os.PathLike[str] | None,
) -> None:
    """Refuse, before any work is done, a report or a config that may not go to this file."""
    path = local_path(target)
    if path.is_dir():
        raise UrnstreamError(f"{path} is a folder. Give the name of a file.")
    for other in filter(None, (config, settings.markets)):
        if path.exists() and Path(other).exists() and path.samefile(other):
            raise UrnstreamError(f"{other} is an input. Write the result somewhere else.")
    if files := [name for name in settings.inputs if plugins.scheme_of(name) == "file"]:
        # The source knows what its globs, folders and links lead to, and refuses an overlap.
        plugins.factory("source", "file")(SourceRequest(files, [], written=[path])).close()
    require_replaceable(path, kind)


def _each_input(settings: Settings) -> set[str]:
    """An address may end in a list, as kafka://host/eu,us does."""
    parts = (name.rpartition("/") for name in settings.inputs)
    return {f"{head}{slash}{last}" for head, slash, tail in parts for last in tail.split(",")}


def _path(target: str | None) -> Location | None:
    if target and target != "-" and plugins.scheme_of(target) == "file":
        return location(target)
    return None
