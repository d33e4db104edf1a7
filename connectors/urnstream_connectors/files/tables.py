"""Refuses the files of a table whose log, and not its folder, says which of them count."""

from collections.abc import Iterable
from pathlib import Path

from urnstream.base.errors import UrnstreamError

_SPARK = "the output of a Spark streaming query"
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json*": "an Iceberg table",
    "manifest/manifest-list-*": "a Paimon table",
    "_spark_metadata": _SPARK,
}


def refuse_tables(files: Iterable[tuple[str, str | None]]) -> None:
    """Takes each file's name and format. Only Spark's log lists text files."""
    folders = {(Path(name).resolve().parent, form in ("csv", "jsonl")) for name, form in files}
    for folder, text in sorted({(f, text) for own, text in folders for f in (own, *own.parents)}):
        for log, kind in _LOGS.items():
            if (kind == _SPARK or not text) and any(folder.glob(log)):
                raise UrnstreamError(
                    f"{folder} is {kind}: its log, {log.partition('/')[0]}, says which files "
                    "count, and the others hold deleted, repeated or uncommitted rows; export it "
                    "to plain Parquet or CSV with the program that wrote it, or read it on Spark"
                )
