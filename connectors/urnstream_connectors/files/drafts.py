"""Where the parts of a Parquet folder lie until they are whole.

Polars reads everything below a folder, whatever its name. So drafts go beside the folder, if they
can be written there and renamed into it.
"""

import errno
import glob
import os
from pathlib import Path

from urnstream.base.durable import draft_of

_ANY_PART = f"part-{'[0-9]' * 15}.parquet"


def part_draft(part: Path, kind: str) -> Path:
    folder = part.parent.resolve()
    beside = draft_of(folder, f"{part.name}.{kind}")
    return beside if _can_move_in(folder) else draft_of(part, kind)


def drafts_left(folder: Path) -> list[Path]:
    """Those of a run that crashed, in either place."""
    folder = folder.resolve()
    beside = folder.parent.glob(f".{glob.escape(folder.name)}.{_ANY_PART}.*")
    return [*beside, *folder.glob(f".{_ANY_PART}.*")]


def _can_move_in(folder: Path) -> bool:
    """Whether a file can be made beside the folder, and then renamed into it."""
    if not folder.is_dir():
        return True  # the run will make it, so it is an ordinary folder in a writable one
    # A bind mount looks like any other folder, but Linux refuses to rename even a missing file in.
    missing = draft_of(folder, os.urandom(8).hex())
    try:
        missing.rename(folder / missing.name)
    except OSError as error:
        if error.errno == errno.EXDEV:
            return False
    return os.access(folder.parent, os.W_OK) and folder.stat().st_dev == folder.parent.stat().st_dev
