"""Refuses the files of a table whose log, and not its folder, says which of them count."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from urnstream.base.buckets import Denied
from urnstream.base.errors import UrnstreamError
from urnstream.base.objects import ObjectPath
from urnstream_connectors.objects.listing import Listing

_SPARK = "the output of a Spark streaming query"
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json*": "an Iceberg table",
    "manifest/manifest-list-*": "a Paimon table",
    "_spark_metadata": _SPARK,
}


def refuse_tables(files: Iterable[tuple[str, str | None]]) -> None:
    """Takes each file's name and format."""
    folders = {(Path(name).resolve().parent, form) for name, form in files}
    _refuse(folders, lambda folder, log: any(folder.glob(log)))


def refuse_tables_in_buckets(
    files: Iterable[tuple[ObjectPath, str | None]], listings: Sequence[Listing]
) -> None:
    """Only the folders above the listings need requests of their own."""
    keys = [path for listing in listings for path in listing.below]
    for folder in {folder for listing in listings for folder in listing.root.parents}:
        for log in _LOGS:
            with suppress(Denied):  # the keys may be good for one prefix only
                keys += (folder / log.partition("/")[0]).first_objects()
    found = {
        (ObjectPath(path.bucket, path.key[:start]) / ".", log)
        for log in _LOGS
        for path in keys
        if (start := f"/{path.key}".rfind(f"/{log.partition('/')[0]}/")) >= 0
        and fnmatchcase(path.key[start:], f"{log}*")
    }
    _refuse({(path.parent, form) for path, form in files}, lambda *log: log in found)


def _refuse(folders: set[tuple[Any, str | None]], has_log: Callable[[Any, str], bool]) -> None:
    """A text file in a table's folder is no part of it, unless the table is Spark's."""
    texts = {(folder, form not in (None, "parquet")) for folder, form in folders}
    for folder, text in sorted({(f, text) for own, text in texts for f in (own, *own.parents)}):
        for log, kind in _LOGS.items():
            if (kind == _SPARK or not text) and has_log(folder, log):
                raise UrnstreamError(
                    f"{folder} is {kind}: its log, {log.partition('/')[0]}, says which files "
                    "count, and the others hold deleted, repeated or uncommitted rows; export it "
                    "to plain Parquet or CSV with the program that wrote it, or read it on Spark"
                )
