"""What a source and a sink must do so that no event is lost or doubled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import pyarrow as pa

from urnstream.base.arrays import Int32s
from urnstream.base.durable import Location
from urnstream.base.errors import UrnstreamError

Position = dict[str, Any]
"""Plain JSON. It is kept in checkpoints, so it must hold no secret."""


class Nested(str):
    """The name of a column that may hold arrays and objects, as well as single values.

    A source gives those in Arrow's nested types, or as JSON text.
    """


class Categorical(str):
    """The name of a column whose values repeat. Any batch may give it as an Arrow dictionary."""


@dataclass(frozen=True)
class SourceRequest:
    """What the engine asks of the factory behind an `urnstream.sources` entry point."""

    targets: Sequence[str]
    columns: Sequence[str]
    """The fields to deliver, under exactly these names. `a.b` reaches into a nested field."""
    follow: bool = False
    """Wait for more at the end of the input, instead of finishing."""
    reread: bool = False
    """The source will be closed and opened again, and must then give the same records."""
    format: str | None = None
    encoding: str = "utf-8"
    written: Sequence[Location] = ()
    """Files and folders that this run writes. None of them may be read as input."""
    accept_gaps: bool = False
    """Warn and go on where input was lost before it could be read, instead of raising."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The settings table that is named after the connector."""
    header: Sequence[str] = ()
    """The names of all the columns, for a CSV that has no header of its own."""
    until: Position | None = None
    """Finish here, even when following, and raise `Uncommitted` if opened beyond here.

    It is given only to a connector whose module has `tally(position)`, a value that is equal for
    two positions that have read the same records.
    """
    positions: Literal["saved", "compared", "discarded"] = "saved"
    """What becomes of them: a later run resumes from one, a sink only compares them with those of
    other runs, or they serve only to go back within this run."""
    state: Location | None = None
    """The checkpoint folder, so that input which has moved together with it can be known."""
    encoding_inherited: bool = False
    """The encoding was named for an earlier run's input, and may not suit this one's."""


@dataclass(frozen=True)
class Batch:
    """Consecutive input records, a row for each, readable or not. No rows means idle."""

    records: pa.Table
    """The requested columns, as text or in the input's own types. What is missing is null."""
    locate: Callable[[Sequence[int]], list[tuple[str, str]]]
    """The position (`log.csv:17`) and the original text of each of the given rows."""
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """The rows that could not be parsed, each with the reason."""
    origin: str = ""
    """The file or topic. One origin spells its dates one way."""
    found: Callable[[], Sequence[str]] = tuple
    """The names of all the fields in these records, for messages."""
    progress: float | None = None
    """The share of the input that has been read, where that is known."""
    partitions: Int32s | None = None
    """Each record's partition, where several are read side by side. Numbers are small, and last."""
    behind: Sequence[int] = ()
    """The partitions that still have unread records after this batch. They hold the watermark."""
    unterminated: str = ""
    """A name for this batch, if it ends a file with no line end, and so may have been cut short."""
    note: Mapping[str, str] | None = None
    """What `with_notes` was told of this record when it was unterminated. It has grown since."""


class Lag(NamedTuple):
    """Input that exists and has not been read."""

    amount: int
    unit: Literal["bytes", "messages"]


class Source(Protocol):
    """Gives records in a repeatable order, from any position that it has told.

    It may also have `acknowledge(position)`, which another thread calls after each commit, and
    `lag()`, which a server's thread calls, and which gives a `Lag` or None without waiting.
    Its `already_counted`, if any, is the number of records that it has passed over as counted.
    Its `with_notes(position, notes)`, if any, gives the position with the notes on `unterminated`
    batches, which are by their names. An empty note means that the batch gave no event.
    """

    name: str
    """The entry of the checkpoint that keeps this source's position."""

    def open(self, position: Position | None) -> None:
        """Go to a position, or to the start. Raise `UrnstreamError` if that would leave a gap."""

    def read(self, limit: int) -> Batch | None:
        """At most `limit` records, or None when finished. Wait no more than about 0.1 s."""

    def position(self, unread: int = 0) -> Position:
        """Where the next record is, as if the last `unread` rows of the last batch were not read.

        It keeps an entry for each part (a file, a partition) that was ever read, and later reads do
        not change it. `merge` refuses two states that share an entry, unless the connector's module
        has a finer test, `overlaps(first, second)`.
        """

    def close(self) -> None:
        """Let go of everything. Safe to call twice, and after a failed `open`."""


def _refuse_row(place: str, text: str, reason: str) -> None:
    raise UrnstreamError(f"{place}: {reason}")


@dataclass(frozen=True)
class SinkRequest:
    """What the engine asks of the factory behind an `urnstream.sinks` entry point."""

    target: str
    format: str | None = None
    state: Location | None = None
    """The checkpoint folder. Without one, the sink is never opened at a position."""
    continues: bool = False
    """The state has counted events, so an output that it does not know must not be replaced."""
    only_if_used: bool = False
    """Leave no file behind unless a row is written."""
    options: Mapping[str, Any] = field(default_factory=dict)
    shared: dict[str, Any] = field(default_factory=dict)
    """The same dict for all the sinks of a run, through which they can share a transaction."""
    merged: bool = False
    """The state was merged or saved, and has not run since. So it knows no output."""
    single_cut: bool = False
    """The run makes no cut before its end, however long that takes."""
    set_aside: Callable[[str, str, str], None] = _refuse_row
    """For `write` to call with the place, text and reason of a row that the output cannot hold."""


def _nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Prepared:
    """The rows written up to a cut. Another thread finishes them while later rows are written.

    The engine calls `sync`, stores `position` in a checkpoint, then calls `commit`. It makes the
    next cut only after that.
    """

    position: Position
    sync: Callable[[], None] = _nothing
    """Make the rows durable."""
    commit: Callable[[], None] = _nothing
    """Make the rows final, in a sink that cannot take them back."""
    record_input: Callable[[Mapping[str, Position]], None] = _nothing
    """Called before `sync`, with each source's position at the cut."""


class Written(NamedTuple):
    """Where an output's rows end."""

    sources: dict[str, Position]
    """Each source's position at the last commit."""
    position: Position
    """The sink's own, at which it can be opened to go on."""
    settings: dict[str, Any]
    """As they were declared."""


class Uncommitted(Exception):
    """From `Sink.open`: the cut at this position never had its `commit`. Try the one before."""


class Sink(Protocol):
    """Takes rows, and can return to the position of a cut.

    It may also have `check_input(sources)`, to refuse input whose rows it already holds. That gets
    each source's position: after `open`, and then, from any thread, as more is read.
    Its `longest_cut_seconds`, if any, bounds the time from one cut to the next, and its
    `usual_cut_seconds` is that time in a live run, unless the user or the cost says otherwise.
    For `--catch-up` it has `declare(settings)`, to record them with its rows, and
    `written(source, start, position)`, which needs no `open`. That gives a `Written`, or None if it
    has no rows of that input.
    """

    name: str
    """The entry of the checkpoint that keeps this sink's position."""

    def open(self, schema: pa.Schema, position: Position | None) -> None:
        """Drop whatever was written after the position, or raise `UrnstreamError`.

        With no position, start a new output, but harm no old one until the first write or cut.
        """

    def write(self, rows: pa.Table) -> None:
        """Send the rows on at once, in order."""

    def prepare(self, *, last: bool = False) -> Prepared:
        """Cut after the rows so far. The stream waits for this, so leave slow work to `sync`."""

    def close(self) -> None:
        """Let go of everything. Safe to call twice, and after a failure."""
