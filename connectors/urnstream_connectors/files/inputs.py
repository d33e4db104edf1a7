"""Turns the targets that a user names into a list of files to read."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from urnstream.base.errors import UrnstreamError
from urnstream.contract import SourceRequest
from urnstream_connectors.files.tables import refuse_tables
from urnstream_connectors.formats.compression import codec_name

_FORMATS = {
    **dict.fromkeys(["csv", "tsv", "txt"], "csv"),
    **dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl"),
    "parquet": "parquet",
}


@dataclass(frozen=True)
class Input:
    name: str
    """As the user wrote it, for messages."""
    path: str
    """Absolute, or `-`."""
    format: str | None
    """None where the content must tell."""
    encoding: str
    size: int | None
    """None for a pipe, which can be read only once."""
    is_copy: bool = False
    """A pipe's content in a temporary file. It is always new, whatever earlier runs have read."""
    header: tuple[str, ...] = ()
    """The names of the columns, for a CSV that does not give them."""
    lines: bool = False
    """It is a table of one column, with no header, delimiter or quotes."""


def find_inputs(request: SourceRequest) -> list[Input]:
    """Each file once, in the order named. Refuses any that the run would write."""
    form = _named_format(request)
    written = {_identity(path.stat()): path for path in request.written if path.exists()}
    # The state may lie in a folder that is read. An output may not, and has a format's extension.
    state = {path.resolve() for path in request.written if not _format(path.name)}
    inputs: dict[tuple[int, int], Input] = {}
    try:
        for name in (name for target in request.targets for name in _expand(target, state)):
            status = os.fstat(0) if name == "-" else os.stat(name)
            regular = stat.S_ISREG(status.st_mode)
            folders = [] if name == "-" else Path(name).resolve().parents
            for place in [status, *(folder.stat() for folder in folders)] if regular else []:
                if output := written.get(_identity(place)):
                    raise UrnstreamError(
                        f"{name} is an input, but this run writes {output}; "
                        "put the output and the state somewhere else"
                    )
            found = Input(
                name="stdin" if name == "-" else name,
                path=name if name == "-" else os.path.abspath(name),
                format=form or _format(name),
                encoding=codec_name(request.encoding),
                size=status.st_size if regular and name != "-" else None,
                header=tuple(request.header),
                lines=request.format == "lines",
            )
            inputs.setdefault(_identity(status), found)
        refuse_tables((file.path, file.format) for file in inputs.values() if file.size)
    except OSError as error:
        raise UrnstreamError(f"cannot read {error.filename or '-'}: {error.strerror}") from None
    return list(inputs.values())


def followed_input(request: SourceRequest) -> Input | None:
    """The one file to follow, or None for pipes. Rotation may have left its name unused."""
    name = request.targets[0]
    plain = len(request.targets) == 1 and name != "-" and glob.escape(name) == name
    if plain and not os.path.exists(name):
        form = _named_format(request) or _format(name)
        file = Input(name, os.path.abspath(name), form, codec_name(request.encoding), 0)
        return replace(file, header=tuple(request.header), lines=request.format == "lines")
    inputs = [] if os.path.isdir(name) else find_inputs(request)
    if inputs and all(file.size is None for file in inputs):
        return None
    if [file.name for file in inputs] != [name]:
        raise UrnstreamError(
            f"cannot follow {' '.join(request.targets)}: name one file, or use `urnstream replay` "
            "for a folder, a pattern or several files"
        )
    return inputs[0]


def is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except LookupError:
        return False
    return True


def _named_format(request: SourceRequest) -> str | None:
    """Also checks the encoding."""
    named = "csv" if request.format == "lines" else request.format
    if named and named.lower() not in _FORMATS:
        raise UrnstreamError(f"unknown input format {named!r}; use csv, jsonl, parquet or lines")
    if not is_encoding(request.encoding):
        raise UrnstreamError(
            f"unknown encoding {request.encoding!r}; try --encoding cp1252 or --encoding utf-16"
        )
    return _FORMATS[named.lower()] if named else None


def _expand(target: str, state: set[Path]) -> list[str]:
    if target != "-" and os.path.isdir(target):
        if names := list(_walk_folder(target, state)):
            return names
        raise UrnstreamError(f"the folder {target} holds no file to read")
    if target == "-" or os.path.lexists(target) or glob.escape(target) == target:
        return [target]
    pattern = os.path.expanduser(target)
    matches, named = glob.glob(pattern, recursive=True), set(Path(pattern).parts)
    # A wildcard does not reach into a hidden folder, such as Spark's uncommitted `_temporary`.
    shown = [match for match in matches if not any(map(_hidden, set(Path(match).parts) - named))]
    if names := list(_walk(shown, state)):
        return names
    raise UrnstreamError(f"no file matches {target}")


def _walk(paths: Sequence[str], skipped: set[Path]) -> Iterator[str]:
    for path in sorted(paths, key=_natural):
        name = Path(path).name
        if _hidden(name) or name.endswith((".rejects.jsonl", "~")):
            continue
        if not os.path.isdir(path):
            yield path
        elif Path(path).resolve() not in skipped:
            yield from _walk_folder(path, skipped)


def _hidden(name: str) -> bool:
    # Spark names a partition after its column, which may begin with an underscore.
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _natural(path: str) -> tuple[list[str], str]:
    """Sorts numbers as numbers, so that part 9 comes before part 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(40), path).split(os.sep), path


def _walk_folder(folder: str, skipped: set[Path]) -> Iterator[str]:
    paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    return _walk(paths, skipped | {Path(folder).resolve()})  # a link may lead back here


def _format(name: str) -> str | None:
    """By the last extension that names one, as in `log.csv.1.gz`."""
    extensions = os.path.basename(name).lower().split(".")[:0:-1]
    return next((_FORMATS[extension] for extension in extensions if extension in _FORMATS), None)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
