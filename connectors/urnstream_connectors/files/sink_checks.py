"""What every file sink checks before it touches an existing output."""

import logging
import shutil
import zlib
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from urnstream.base.durable import Location, location
from urnstream.base.errors import UrnstreamError
from urnstream.checkpoints.kinds import kind_of_table
from urnstream.checkpoints.ownership import (
    lost_its_state,
    require_replaceable,
    require_resumable,
)
from urnstream.contract import Position, SinkRequest


def columns_digest(schema: pa.Schema, form: str) -> int:
    # Each line of JSON names its own fields, so only the other formats need theirs to stay put.
    return zlib.crc32(repr((form, schema.metadata, form == "jsonl" or schema.names)).encode())


def resumable(
    request: SinkRequest, position: Position | None, schema: pa.Schema, columns: int
) -> Position | None:
    """The position to go on from, or None to start the output afresh."""
    path = location(request.target)
    present = any(path.iterdir()) if path.is_dir() else path.exists() and path.stat().st_size > 0
    if position is None and present and request.continues:
        raise UrnstreamError(
            f"{path} exists, but this state has no output of that name, or has counted events it "
            "missed. An output is known by its name, so if it was renamed, give it its old name "
            "back. Otherwise move it, or give another name."
        )
    if position is None or not position["size"]:
        require_replaceable(path, kind_of_table(schema.names), request.state)
        if present and isinstance(path, Path) and lost_its_state(path):
            _keep_aside(path)
        return None
    if not present:
        logging.getLogger("urnstream").warning(
            "%s is gone, so it will have only the rows from here on. For all, use a new state.",
            path,
        )
        return None
    if position["columns"] != columns:
        raise UrnstreamError(
            f"{path} has other columns than this run writes: the outcomes, the format, or an "
            "option such as --time, --emit, --layout, --keep or --quotes has changed. "
            "Give a new output, and the state will carry on into it."
        )
    if request.state:
        require_resumable(path, position["size"], request.state)
    return position


def taken_away(request: SinkRequest) -> UrnstreamError:
    remedy = (
        "Run again: the rows since the last checkpoint go to a new output of that name."
        if request.state
        else "Run again to write it afresh."
    )
    return UrnstreamError(
        f"{request.target} was removed, renamed or changed while this run was writing it. {remedy} "
        "To rotate an output, stop the run first."
    )


def altered(path: Location | str) -> UrnstreamError:
    return UrnstreamError(
        f"{path} is no longer as the last checkpoint left it. "
        "Restore it, or move it away to start a new output from here."
    )


def _keep_aside(path: Path) -> None:
    """The input that gave these rows may be gone too."""
    kept = path.with_name(f".{path.name}.replaced")
    shutil.rmtree(kept, ignore_errors=True)
    with suppress(PermissionError):  # an output can be writable in a folder that is not
        kept.unlink(missing_ok=True)
        if path.is_dir():
            shutil.copytree(path, kept)
        else:
            shutil.copyfile(path, kept)
        logging.getLogger("urnstream").warning(
            "The state that wrote %s is gone or never committed, so it starts again. "
            "A copy is in %s.",
            *(path, kept),
        )
