"""Which existing files a command may replace.

It may replace an empty file, or an earlier result of the kind that it writes, unless another state
committed that result. The content tells the kind. A hidden file beside an output names its state.
"""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from urnstream.base.buckets import StoreError
from urnstream.base.durable import Location, location, replacing
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath, is_object
from urnstream.checkpoints import format as checkpoint

SHARED_REJECTS = "urnstream.rejects.jsonl"
"""The default of every run that has neither a state nor an output file."""
PART = re.compile(r"part-(\d{15})\.parquet")
"""A file of a Parquet output folder, named for its first row."""

_HEAD_BYTES = 4 << 20
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_JSON_NAME = re.compile(r'[{,]"((?:[^"\\]|\\.)*)":')
_ROW_STARTS = re.compile(r'\{"(position|key)":"')
_DATA = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet)(\.|$)", re.IGNORECASE)
_REPORT = re.compile(
    r"<!doctype html>\n<html .*\n.*Content-Security-Policy.*\n"
    r"<title>(How good were the forecasts|Would these (bets|quotes) have paid)\?</title>"
)
_FITTED = re.compile(
    r"# Log loss \S+, against \S+ when flat\.\n([a-z-]+ = .*\n)+prior = .*\n(half-life = .*\n)?"
)


class Kind(StrEnum):
    FORECASTS = "the forecasts of a replay or a run"
    PREDICTIONS = "the output of predict"
    REJECTS = "a file of rejects"
    REPORT = "a report"
    FITTED = "a config as fit wrote it"
    SAVED_STATE = "a saved state"


def kind_of_table(names: Sequence[str]) -> str:
    if {*names} - {"code"} == {"position", "text", "reason"}:
        return Kind.REJECTS
    if [*names[:1]] == ["key"] and {"seq", "n", "dispersion"} <= {*names}:
        return Kind.FORECASTS if "outcome" in names else Kind.PREDICTIONS
    return f"a table of {', '.join(names)}"


def require_replaceable(path: Location, kind: str, state: Location | None = None) -> None:
    """Refuse, unless a command with this state may put a result of this kind at the path."""
    if not path.exists():
        return
    # In a bucket, one name can be both a file and a folder.
    inside = _visible(path) if path.is_dir() else []
    for file in inside if path.is_dir() and not path.is_file() else [path, *inside]:
        if (file != path and not PART.fullmatch(file.name)) or _kind_of(file) not in (kind, None):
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


def _kind_of(file: Location) -> str | None:
    """None for a file with nothing in it."""
    if not file.is_file():
        return "not a file"
    try:
        if _magic(file) == b"PAR1":
            return _kind_of_parquet(file)
        head = _head(file)
    except (pa.ArrowException, OSError, checkpoint.DamagedCheckpoint):
        return "unreadable"
    if _REPORT.match(head):
        return Kind.REPORT
    if _FITTED.fullmatch(head):
        return Kind.FITTED
    line, ended, _ = head.partition("\n")
    # A crash can cut the first row short, and a reject can be longer than the head.
    if not (ended or line.rstrip().endswith("}")) and (start := _ROW_STARTS.match(line)):
        return Kind.REJECTS if start[1] == "position" else Kind.FORECASTS
    names = _JSON_NAME.findall(line) if line.startswith("{") else re.split("[,\t]", line)
    return kind_of_table(names) if head else None


def _kind_of_parquet(file: Location) -> str:
    with file.open("rb") as raw:
        schema = pq.read_schema(raw)
    if b"urnstream.crc32" not in (schema.metadata or {}):
        return kind_of_table(schema.names)
    in_use = checkpoint.read_header(file).job or re.match(r"checkpoint-\d{12}\.", file.name)
    return "a checkpoint" if in_use else Kind.SAVED_STATE


def _magic(file: Location) -> bytes:
    with file.open("rb") as raw:
        return raw.read(4)


def _head(file: Location) -> str:
    head = bytearray()
    with file.open("rb") as raw, pa.input_stream(raw, _CODECS.get(_magic(file)[:2])) as stream:
        try:
            while len(head) < _HEAD_BYTES and (piece := stream.read(256)):
                head += piece
        except OSError:
            if not head:  # otherwise it is an archive that a crash cut short
                raise
    return head.decode(errors="replace")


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
