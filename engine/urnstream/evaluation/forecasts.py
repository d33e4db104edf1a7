"""The forecast that stood before each event, beside what then happened, as flat arrays."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace
from numpy.typing import NDArray

from urnstream.base.arrays import NO_TIME, Floats, Int64s, contiguous, to_arrow
from urnstream.base.errors import UrnstreamError
from urnstream.base.labels import TEXT
from urnstream.events.key_index import KeyIndex
from urnstream.events.shaping import without_views
from urnstream.events.tables import columns_of
from urnstream.model.settings import Model
from urnstream.pipeline.config import gather
from urnstream.pipeline.job import fields_of
from urnstream.pipeline.loop import PathLike, Watch, drive
from urnstream.pipeline.settings import Settings, in_panels
from urnstream.pipeline.shaped_source import shape_of
from urnstream.pipeline.summary import Summary
from urnstream.state.forecasts import ForecastBatch

_TABLE = "(table).parquet"
OUT_OF_ORDER = "The events are out of time order, so forecasts would see the future. Give --sort."
Consumer = TypeVar("Consumer", bound="_Consumer")


@dataclass(frozen=True)
class Cells:
    """A batch of events. Event i has a cell for each of its outcomes, from offsets[i] on."""

    keys: Int64s
    times: Int64s
    """Empty where events have none."""
    offsets: Int64s
    amounts: Floats
    """How much of each cell's outcome the event brought."""
    shown: Int64s
    """Two rows: the number of each cell's (key, label) pair, and of its label."""
    counted: Int64s
    """Like `shown`, but where the unseen outcome happened, the numbers of the label that came."""
    happened: NDArray[np.bool_]
    """Whether it was the event's outcome, whatever the weight."""
    column: Callable[[str], NDArray[Any]]
    """A part of the forecasts, such as `p`, for each cell."""


class CellReader:
    """Numbers keys and labels in order of first sight, since slots change when keys expire."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.keys, self.labels, self._pairs = KeyIndex(), KeyIndex(), KeyIndex()
        self.labels.numbers(pa.array([""] if model.open else model.outcomes, TEXT), add=True)
        self.unseen = 0 if model.open else -1

    def read(self, batch: ForecastBatch) -> Cells:
        events, before = batch.events, batch.before
        keys = self.keys.numbers(events.keys, add=True).astype(np.int64)
        hits = before.cells_of(events.outcomes)
        if events.weights.ndim > 1:
            amounts = events.weights.ravel()
            happened = amounts > 0
        else:
            amounts, happened = np.zeros(len(before.p)), np.zeros(len(before.p), np.bool_)
            amounts[hits], happened[hits] = events.weights if len(events.weights) else 1, True
        if before.shares_outcomes:
            pairs = keys[before.rows] * len(self.labels) + before.labels
            shown = counted = np.stack([pairs, before.labels])
        else:
            real = before.labels.copy()
            real[hits] = events.outcomes
            shown, counted = (
                self._paired(keys[before.rows], before.label_texts.take(to_arrow(labels)))
                for labels in (before.labels, real)
            )
        return Cells(
            keys,
            events.times,
            before.offsets,
            amounts,
            shown,
            counted,
            happened,
            batch.columns.__getitem__,
        )

    def _paired(self, keys: Int64s, texts: pa.Array) -> Int64s:
        labels = self.labels.numbers(texts, add=True)
        pairs = pc.cast(to_arrow(keys << 32 | labels), TEXT)
        return np.stack([self._pairs.numbers(pairs, add=True), labels], dtype=np.int64)


class TimeOrder:
    """Notices whether the stream's times ever run backwards."""

    def __init__(self) -> None:
        self._last, self.runs_backwards = NO_TIME, False

    def note(self, times: Int64s) -> None:
        times = np.r_[self._last, times]
        self._last = times[-1]
        self.runs_backwards |= bool((times[1:] < times[:-1]).any())


class _Consumer(Protocol):
    def take(self, reader: CellReader, cells: Cells) -> None: ...


class _Unsorted(Exception):
    pass


@contextmanager
def settings_of(inputs: Any, config: PathLike | None, given: dict[str, Any]) -> Iterator[Settings]:
    """Where `inputs` is a table, its columns are a Parquet file for as long as the block lasts."""
    if inputs is None or isinstance(inputs, str | os.PathLike | Sequence):
        yield gather({"inputs": inputs, **given}, config)
        return
    with tempfile.TemporaryDirectory(prefix="urnstream-") as folder:
        settings = gather({"inputs": Path(folder, _TABLE), **given}, config)
        names = fields_of(settings).names()
        shape = shape_of(settings, names, tidy=True)
        if not len(table := columns_of(inputs, shape.inputs if shape else names)):
            raise UrnstreamError("The table has no rows, so there is nothing to score.")
        columns = [without_views(contiguous(column)) for column in table.columns]
        pq.write_table(pa.table(columns, table.column_names), settings.inputs[0])
        yield replace(settings, input_format=None)


def is_table(settings: Settings) -> bool:
    return [Path(name).name for name in settings.inputs] == [_TABLE]


def scoring(settings: Settings) -> Settings:
    """For the forecast before each event, with no state, output or signals from a config."""
    names = ("state", "output", "output_format", "rejects", "layout", "top", "keep", "odds")
    return replace(settings, **dict.fromkeys((*names, *in_panels("Quotes"))), emit="before")


def read_forecasts(
    settings: Settings, make: Callable[[], Consumer], watch: Watch
) -> tuple[Consumer, CellReader, Summary, bool]:
    """Replay into what `make` gives, and say whether the events had to be sorted.

    A forecast made after a later event would flatter the score. So at the first time that runs
    backwards, this starts again with the events in time order.
    """
    settings = replace(scoring(settings), **dict.fromkeys(in_panels("Odds")))
    consumer, order, reader = make(), TimeOrder(), None

    def take(model: Model, batch: ForecastBatch) -> None:
        nonlocal reader
        order.note(batch.events.times)
        if order.runs_backwards:
            raise _Unsorted
        reader = reader or CellReader(model)
        consumer.take(reader, reader.read(batch))

    try:
        summary = drive(settings, follow=False, watch=watch, take=take)
    except _Unsorted:
        if any(name == "-" or Path(name).is_fifo() for name in settings.inputs):
            raise UrnstreamError(OUT_OF_ORDER) from None
        return *read_forecasts(replace(settings, sort=True), make, watch)[:3], True
    if summary.accepted and not summary.forecast:
        raise UrnstreamError("No key has a second value, so there are no moves. Check --key.")
    return consumer, reader or CellReader(summary.state.model), summary, False
