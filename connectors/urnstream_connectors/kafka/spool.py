"""Messages that wait in a file, because their cut is too long for one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa

from urnstream.base.durable import Location, replacing
from urnstream.base.errors import UrnstreamError

_SCHEMA = pa.schema({"topic": pa.string(), "key": pa.binary(), "value": pa.large_binary()})
_PIECE_MESSAGES = 2000


class Spool:
    def __init__(self, path: Location) -> None:
        self._draft = ExitStack()
        file = self._draft.enter_context(replacing(path))
        options = pa.ipc.IpcWriteOptions(compression="zstd")
        self._writer = pa.ipc.new_file(file, _SCHEMA, options=options)

    def add(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        table = pa.table([[topic] * len(keys), keys, values], schema=_SCHEMA)
        self._writer.write_table(table, _PIECE_MESSAGES)

    def finish(self) -> None:
        """Make the file whole and durable."""
        self._writer.close()
        self._draft.close()

    def discard(self) -> None:
        """Delete the file, unless it was finished: a checkpoint may then name it."""
        self._draft.__exit__(InterruptedError, InterruptedError(), None)


def pieces(path: Location, first: int) -> Iterator[tuple[str, list[bytes], list[bytes]]]:
    """The topic, keys and values of each piece, from this one on."""
    if not path.exists():
        raise UrnstreamError(
            f"{path} held rows that Kafka has yet to get, and is gone. "
            "Restore it, or use a new state and topic."
        )
    with path.open("rb") as file:
        reader = pa.ipc.open_file(file)
        for piece in map(reader.get_batch, range(first, reader.num_record_batches)):
            yield piece["topic"][0].as_py(), piece["key"].to_pylist(), piece["value"].to_pylist()
