"""Turns the targets that a user names into a list of files to read."""

import glob
import io
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath, is_object
from urnstream.contract import SourceRequest
from urnstream_connectors.files.tables import refuse_tables, refuse_tables_in_buckets
from urnstream_connectors.formats.text_encodings import codec_name, is_encoding
from urnstream_connectors.objects.downloads import Downloads, Remote
from urnstream_connectors.objects.listing import Listing, listing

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
    remote: Remote | None = None
    """Set for an object in a bucket, whose address is then its `path`."""
    from_state: str | None = None
    """Its path relative to the state, where both are on disk."""
    fingerprinted: bool = True
    """Whether it may have to be known again by its content."""
    encoding_inherited: bool = False

    def open(self) -> io.BufferedReader:
        if self.remote:
            return self.remote.open()
        return open(0 if self.path == "-" else self.path, "rb", closefd=self.path != "-")


def find_inputs(request: SourceRequest, downloads: Downloads | None = None) -> list[Input]:
    """Each file once, in the order named. Refuses any that the run would write."""
    named, downloads = _input_maker(request), downloads or Downloads()
    on_disk = [path for path in request.written if isinstance(path, Path)]
    written = {_identity(path.stat()): path for path in on_disk if path.exists()}
    # A state folder among the inputs is skipped. Unlike an output, its name gives no format.
    state = {path.resolve() for path in request.written if not _format(path.name)}
    listings = {target: listing(target) for target in request.targets if is_object(target)}
    inputs: dict[object, Input] = {}
    try:
        for target in request.targets:
            if found := listings.get(target):
                for path in _objects(target, found, state, request.written):
                    file = _remote(named(str(path)), Remote(path, found.below[path], downloads))
                    inputs.setdefault(path, file)
                continue
            for name in _expand(target, state):
                status = os.fstat(0) if name == "-" else os.stat(name)
                regular = stat.S_ISREG(status.st_mode)
                folders = [] if name == "-" else Path(name).resolve().parents
                for place in [status, *(folder.stat() for folder in folders)] if regular else []:
                    if output := written.get(_identity(place)):
                        raise _also_written(name, output)
                size = status.st_size if regular and name != "-" else None
                inputs.setdefault(_identity(status), replace(named(name), size=size))
        files = list(inputs.values())
        refuse_tables((file.path, file.format) for file in files if file.size and not file.remote)
    except OSError as error:
        raise UrnstreamError(f"cannot read {error.filename or '-'}: {error.strerror}") from None
    objects = [(file.remote.path, file.format) for file in files if file.remote]
    refuse_tables_in_buckets(objects, list(listings.values()))
    return files


def input_at(path: str, like: Input) -> Input | None:
    """The file or object at a path, if there is one, to be read as another is."""
    file = replace(like, name=path, path=path, remote=None)
    if not is_object(path):
        return file if os.path.isfile(path) else None
    info = (address := ObjectPath.parse(path)).info()
    return _remote(file, Remote(address, info, Downloads())) if info else None


def followed_input(request: SourceRequest) -> Input | None:
    """The one file to follow, or None for pipes. Rotation may have left its name unused."""
    name = request.targets[0]
    if is_object(name):
        raise UrnstreamError(
            f"cannot follow {name}, since an object does not grow; run `urnstream replay` with "
            "--state whenever there may be new ones"
        )
    plain = len(request.targets) == 1 and name != "-" and glob.escape(name) == name
    if plain and not os.path.exists(name):
        return _input_maker(request)(name)
    inputs = [] if os.path.isdir(name) else find_inputs(request)
    if inputs and all(file.size is None for file in inputs):
        return None
    if [file.name for file in inputs] != [name]:
        raise UrnstreamError(
            f"cannot follow {' '.join(request.targets)}: name one file, or use `urnstream replay` "
            "for a folder, a pattern or several files"
        )
    return inputs[0]


def _input_maker(request: SourceRequest) -> Callable[[str], Input]:
    """A function from a name to its `Input`, whose size the caller fills in."""
    form = _named_format(request)

    def from_state(name: str) -> str | None:
        if isinstance(request.state, Path) and name != "-" and not is_object(name):
            with suppress(ValueError):  # on Windows, it may be on another drive
                return os.path.relpath(name, request.state)
        return None

    return lambda name: Input(
        name="stdin" if name == "-" else name,
        path=name if name == "-" else os.path.abspath(name),
        format=form or _format(name),
        encoding=codec_name(request.encoding),
        size=0,
        header=tuple(request.header),
        lines=request.format == "lines",
        from_state=from_state(name),
        fingerprinted=request.follow or request.positions != "discarded",
        encoding_inherited=request.encoding_inherited,
    )


def _remote(file: Input, remote: Remote) -> Input:
    return replace(file, path=str(remote.path), size=remote.info.st_size, remote=remote)


def _objects(
    target: str, found: Listing, state: set[Location], written: Collection[Location]
) -> list[ObjectPath]:
    """The matches that a walk through folders would give, in its order."""
    named, paths = set(target.split("/")), []
    for path in sorted(found.matches, key=lambda path: _natural(path.key)):
        owner = next((own for own in written if f"{path}/".startswith(f"{own}/")), None)
        in_state = owner in state and owner not in (found.root, *found.root.parents)
        if not in_state and not any(map(_passed_over, set(path.key.split("/")) - named)):
            if owner:
                raise _also_written(path, owner)
            paths.append(path)
    if not paths:
        raise UrnstreamError(f"{target} holds no object to read")
    return paths


def _also_written(name: object, output: Location) -> UrnstreamError:
    return UrnstreamError(
        f"{name} is an input, but this run writes {output}; "
        "put the output and the state somewhere else"
    )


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


def _expand(target: str, state: set[Location]) -> list[str]:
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


def _walk(paths: Sequence[str], skipped: set[Location]) -> Iterator[str]:
    for path in sorted(paths, key=_natural):
        if _passed_over(Path(path).name):
            continue
        if not os.path.isdir(path):
            yield path
        elif Path(path).resolve() not in skipped:
            yield from _walk_folder(path, skipped)


def _passed_over(name: str) -> bool:
    return _hidden(name) or name.endswith((".rejects.jsonl", ".rejects.parquet", "~"))


def _hidden(name: str) -> bool:
    # Spark names a partition after its column, which may begin with an underscore.
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _natural(path: str) -> tuple[list[str], str]:
    """Sorts numbers as numbers, so that part 9 comes before part 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(40), path).split(os.sep), path


def _walk_folder(folder: str, skipped: set[Location]) -> Iterator[str]:
    paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    return _walk(paths, skipped | {Path(folder).resolve()})  # a link may lead back here


def _format(name: str) -> str | None:
    """By the last extension that names one, as in `log.csv.1.gz`."""
    extensions = os.path.basename(name).lower().split(".")[:0:-1]
    return next((_FORMATS[extension] for extension in extensions if extension in _FORMATS), None)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
