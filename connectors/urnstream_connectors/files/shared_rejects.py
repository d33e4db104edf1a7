"""The default rejects file, which any run in the same folder may have written."""

import filecmp
import logging
import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from urnstream.checkpoints.kinds import Kind
from urnstream.checkpoints.ownership import require_replaceable
from urnstream.contract import Position
from urnstream_connectors.files.text_sink import TextFile


class SharedRejects(TextFile):
    """Another run's rejects stay where they are, or move to a numbered name to make room."""

    _earlier: Path | None = None

    def close(self) -> None:
        if self._earlier and self._file and not self._file.closed:
            if self._repeats(self._earlier, self._file):
                self._earlier.replace(self._path)  # so that reruns pile up no copies
            else:
                logging.getLogger("urnstream").warning(
                    "An earlier run's rejects have moved to %s.", self._earlier
                )
        super().close()

    def _resumable(self, position: Position | None) -> None:
        return None

    def _remove_earlier(self) -> None:
        pass

    def _create(self) -> BinaryIO:
        while True:
            with suppress(FileExistsError):
                return self._path.open("x+b")
            require_replaceable(self._path, Kind.REJECTS)
            self._earlier = self._reserve_name()
            self._path.replace(self._earlier)

    def _reserve_name(self) -> Path:
        names = (self._path.with_name(f"urnstream.{n}.rejects.jsonl") for n in count(1))
        while True:
            with suppress(FileExistsError):
                (path := next(names)).touch(exist_ok=False)
                return path

    def _repeats(self, earlier: Path, file: BinaryIO) -> bool:
        with suppress(FileNotFoundError):
            in_place = os.path.samestat(os.fstat(file.fileno()), self._path.stat())
            return in_place and filecmp.cmp(earlier, self._path, shallow=False)
        return False
