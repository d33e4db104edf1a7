"""Kafka transactions that line up with checkpoints.

Each cut ends a numbered transaction, which is committed only once the checkpoint that names it is
on disk. The transaction also writes its number to a compacted topic, so on restart the broker says
whether the newest checkpoint's rows were committed. (A group's offset could carry the number, but
it expires, and librdkafka can hang on it after a broker restarts.) Two producers take turns, so
that one carries the stream while the other waits for its checkpoint.

A cut that may outlast a transaction is spooled to a file, and sent once its checkpoint is on disk.

The commits topic has these keys for a state: `<id>`, the number of its last whole cut; `<id>+`, the
number of a spooled cut and how many of its pieces are sent; `<id>@`, the process that owns it; and
`<id>=`, its settings, for `--catch-up`.
"""

import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Prepared, SinkRequest, Uncommitted
from urnstream_connectors.kafka.driver import Cluster
from urnstream_connectors.kafka.history import Sources
from urnstream_connectors.kafka.producer import LastingProducer
from urnstream_connectors.kafka.spool import Spool, pieces
from urnstream_connectors.kafka.topics import Topics

Records = Mapping[str, str]

_SPOOLED_TRANSACTION_SECONDS = 1.0
_RECEIPT = ".kafka-committed"


class Transactions:
    def __init__(
        self, cluster: Cluster, topics: Topics, request: SinkRequest, limits: Sequence[int]
    ) -> None:
        self._cluster, self._topics, self._limits = cluster, topics, limits
        self._exact = cluster.options.delivery == "exactly-once"
        self._numbered = self._exact and request.state is not None
        self._spools = self._exact and request.single_cut
        self._cleanup = ExitStack()
        self._folder: Location = request.state or Path()
        if self._spools and not request.state:
            self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        self._spool: Spool | None = None
        self._process = uuid.uuid4().hex
        self._sent = False

    def start(self, position: Position) -> None:
        """Begin under an id that has had no transactions."""
        self._position = position
        self._connect(exact=self._exact)
        self._clear_spools()
        if self._numbered:
            self._commit(self._producers[0], position)

    def resume(self, position: Position) -> None:
        """Go on under a checkpoint's id."""
        self._position = {name: value for name, value in position.items() if name != "spooled"}
        # A stale copy of a state is refused here, before it fences off the live run. This check
        # cannot wait for open transactions, since only fencing ends those of a dead run.
        self._progress(position, wait=False)
        self._connect(exact=True)
        # Each producer commits once, to prove that an earlier run has not registered its id again.
        for producer in self._producers:
            self._record(producer, {f"{position['id']}@": self._process})
            producer.commit()
        number, sent = self._progress(position, wait=True)
        if number is None:
            raise UrnstreamError(
                f"{position['topic']!r} no longer says whether the last rows were "
                "committed. To go on as if they were, use a copy: urnstream merge STATE -o NEW."
            )
        if number < position["number"] - 1 + self._saw_commit(position):
            raise UrnstreamError(
                f"{position['topic']!r} ends at transaction {number} of {position['number']}, so a "
                "broker has lost what it had committed. Check the output for missing rows. "
                "To go on from the state's counts, give a new topic."
            )
        if number < position["number"]:
            if "spooled" not in position:
                raise Uncommitted
            self._send_spool(self._producers[0], position, sent, position["spooled"])
        self._clear_spools()
        if not self._exact:
            self._connect(exact=False)

    def record(self, records: Records) -> None:
        """Commit records of their own, before any rows are sent."""
        if records:
            with self._cluster.writing():
                self._record(self._producers[0], records)
                self._producers[0].commit()

    def send(self, topic: str, keys: Sequence[bytes], values: Sequence[bytes]) -> None:
        self._sent = True
        if not self._spools:
            with self._cluster.writing():
                self._producers[0].send(topic, keys, values)
            return
        if not self._spool:
            self._spool = Spool(self._spool_path(self._position["number"] + 1))
            self._cleanup.callback(self._spool.discard)
        self._spool.add(topic, keys, values)

    def cut(self, records_for: Callable[[Sources], Records], check: Callable[[], None]) -> Prepared:
        """`records_for` gives what to commit with the rows. `check` may refuse the commit."""
        sent, spool, records = self._sent, self._spool, dict[str, str]()
        self._sent, self._spool = False, None
        if sent:
            with self._cluster.writing():
                self._producers[0].flush()  # before the other sends, or its rows could overtake
            self._producers.reverse()
            self._position = self._position | {"number": self._position["number"] + self._exact}
        # A restart that finishes the spool must also commit its records.
        position = self._position | ({"spooled": records} if spool else {})
        producer = self._producers[-1]  # the one that rests until the next cut

        def sync() -> None:
            check()
            if spool:
                spool.finish()

        def commit() -> None:
            with self._cluster.writing():
                if spool:
                    self._send_spool(producer, position, 0, records)
                elif sent or records:
                    self._record(producer, records)
                    self._commit(producer, position)

        return Prepared(position, sync, commit, lambda read: records.update(records_for(read)))

    def close(self) -> None:
        self._cleanup.close()

    def _connect(self, *, exact: bool) -> None:
        ids = [f"{self._position['id']}-{turn}" for turn in "ab"] if exact else [None, None]
        self._producers: list[LastingProducer] = []
        for name in ids:
            self._producers.append(
                LastingProducer(self._cluster, name, self._limits, self._is_owner)
            )
            self._cleanup.callback(self._producers[-1].close)

    def _record(self, producer: LastingProducer, records: Records) -> None:
        if records:
            keys, values = (
                [text.encode() for text in texts] for texts in (records, records.values())
            )
            producer.send(self._position["topic"], keys, values)

    def _commit(self, producer: LastingProducer, position: Position) -> None:
        if self._numbered:
            self._record(producer, {position["id"]: str(position["number"])})
        producer.commit()
        if self._numbered:
            with suppress(OSError, UrnstreamError):  # a restart works without the receipt
                (self._folder / _RECEIPT).write_text(_receipt(position))

    def _saw_commit(self, position: Position) -> bool:
        """Whether the broker once confirmed this cut. That tells a lost commit from a crash."""
        path = self._folder / _RECEIPT
        return path.exists() and path.read_text(errors="replace") == _receipt(position)

    def _spool_path(self, number: int) -> Location:
        return self._folder / f".kafka-spool-{self._position['id']}-{number}"

    def _clear_spools(self) -> None:
        """Those that a killed run left."""
        for path in self._folder.glob(".*kafka-spool-*") if self._numbered else ():
            path.unlink()

    def _send_spool(
        self, producer: LastingProducer, position: Position, first: int, records: Records
    ) -> None:
        path, began = self._spool_path(position["number"]), time.monotonic()
        self._record(producer, records)  # with the first rows, so that no other run repeats them
        for count, piece in enumerate(pieces(path, first), first + 1):
            producer.send(*piece)
            if time.monotonic() - began > _SPOOLED_TRANSACTION_SECONDS:
                if self._numbered:
                    self._record(producer, {f"{position['id']}+": f"{position['number']} {count}"})
                producer.commit()
                began = time.monotonic()
        self._commit(producer, position)
        path.unlink()

    def _is_owner(self) -> bool:
        """Whether no later process has opened the state."""
        if not self._numbered:
            return True
        owners = self._topics.records(self._position["topic"], f"{self._position['id']}@")
        return not owners or owners[-1][1] == self._process

    def _progress(self, position: Position, *, wait: bool) -> tuple[int | None, int]:
        number, sent = progress(self._topics, position, wait=wait)
        if number is not None and (number, sent) > (position["number"], 0):
            raise UrnstreamError(
                "Kafka has rows from after this checkpoint, and going on would write them twice. "
                "Give --catch-up, restore the newest checkpoint, or use a new state and topic."
            )
        return number, sent


def _receipt(position: Position) -> str:
    return f"{position['id']} {position['number']}\n"


def progress(topics: Topics, position: Position, *, wait: bool = True) -> tuple[int | None, int]:
    """The number of a state's last whole cut, if known, and the pieces sent of the next."""
    records = topics.records(position["topic"], position["id"], wait=wait)
    number = max((int(value) for suffix, value in records if not suffix), default=None)
    spooled = (map(int, value.split()) for suffix, value in records if suffix == "+")
    return number, max((sent for cut, sent in spooled if cut - 1 == number), default=0)
