"""The forecast that stood before each event, beside what then happened, as flat arrays."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int64s, contiguous, to_arrow, values_of
from urnstream.base.labels import TEXT
from urnstream.events.decoder import numbers
from urnstream.events.key_index import KeyIndex
from urnstream.model.settings import Model
from urnstream.pipeline.loop import Summary, drive
from urnstream.pipeline.settings import Settings, in_panels, split

Watch = Callable[[Summary], None]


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
    """Like `shown`, but where an unseen outcome happened, the numbers of its real label."""
    happened: NDArray[np.bool_]
    """Whether it was the event's outcome, whatever the weight."""
    column: Callable[[str], NDArray[Any]]
    """A part of the forecasts, such as `p`, for each cell."""


class CellReader:
    """Numbers keys and labels in order of first sight, and reads either layout."""

    def __init__(self, settings: Settings, model: Model) -> None:
        self.model = model
        self.keys, self.labels, self._pairs = KeyIndex(), KeyIndex(), KeyIndex()
        self.labels.numbers(pa.array([""] if model.open else model.outcomes, TEXT), add=True)
        self.unseen = 0 if model.open else -1
        self._amounts = _amount_columns(settings)
        self._tallied, self._decimal = bool(settings.counts), settings.decimal

    def read(self, rows: pa.Table) -> Cells:
        return self._long(rows) if self.model.markets else self._wide(rows)

    def _wide(self, rows: pa.Table) -> Cells:
        def column(name: str) -> NDArray[Any]:
            parts = [rows[f"{name}_{label}"].to_numpy() for label in self.model.outcomes]
            return np.column_stack(parts).ravel()

        events, k = len(rows), len(self.model.outcomes)
        keys, offsets = _numbered(self.keys, rows["key"]), np.arange(events + 1) * k
        if self._tallied:
            amounts = np.column_stack(self._weights(rows)).ravel()
            happened = amounts > 0
        else:
            amounts, happened = np.zeros(events * k), np.zeros(events * k, np.bool_)
            hits = offsets[:-1] + _numbered(self.labels, rows["outcome"])
            amounts[hits], happened[hits] = self._weights(rows)[0], True
        labels = np.tile(np.arange(k), events)
        shown = np.stack([np.repeat(keys * k, k) + labels, labels])
        return Cells(keys, _times(rows), offsets, amounts, shown, shown, happened, column)

    def _long(self, rows: pa.Table) -> Cells:
        keys, seq = _numbered(self.keys, rows["key"]), rows["seq"].to_numpy()
        labels, outcomes = (_numbered(self.labels, rows[name]) for name in ("label", "outcome"))
        first = np.r_[True, (keys[1:] != keys[:-1]) | (seq[1:] != seq[:-1])]
        # A key that expires can give two events in a row the same seq. Its first label tells.
        first |= labels == labels[first][first.cumsum() - 1]
        starts, event = np.flatnonzero(first), first.cumsum() - 1
        hit = labels == outcomes
        novel = (labels == self.unseen) & ~np.logical_or.reduceat(hit, starts)[event]
        shown, counted = (
            self._paired(keys, x) for x in (labels, np.where(novel, outcomes, labels))
        )
        return Cells(
            keys[starts],
            _times(rows.take(starts)),
            np.r_[starts, len(rows)],
            (hit | novel) * self._weights(rows)[0],
            shown,
            counted,
            hit | novel,
            lambda name: np.array(rows[name].to_numpy()),
        )

    def _paired(self, keys: Int64s, labels: Int64s) -> Int64s:
        texts = pc.cast(to_arrow(keys << 32 | labels), TEXT)
        return np.stack([self._pairs.numbers(texts, add=True), labels])

    def _weights(self, rows: pa.Table) -> list[Floats]:
        # By position, since a kept column is renamed if the forecasts have one of its name.
        names = list(dict.fromkeys(self._amounts))
        kept = dict(zip(names, rows.columns[rows.num_columns - len(names) :], strict=True))
        found = [numbers(contiguous(kept[n]), n, self._decimal) for n in self._amounts]
        return found or [np.ones(len(rows))]


def _numbered(index: KeyIndex, texts: pa.ChunkedArray) -> Int64s:
    return index.numbers(contiguous(texts), add=True).astype(np.int64)


def _times(rows: pa.Table) -> Int64s:
    if rows.column_names[2] != "time":
        return np.empty(0, np.int64)
    return values_of(contiguous(rows.column(2)), np.int64).copy()


def _amount_columns(settings: Settings) -> list[str]:
    return split(settings.counts) or ([settings.weight] if settings.weight else [])


def scoring(settings: Settings) -> Settings:
    """For the forecast before each event, with no state, output or signals from a config."""
    names = ("state", "output", "output_format", "rejects", "layout", "top", "keep", "odds")
    return replace(settings, **dict.fromkeys((*names, *in_panels("Quotes"))), emit="before")


def read_forecasts(
    settings: Settings, take: Callable[[CellReader, Cells], None], watch: Watch
) -> tuple[CellReader, Summary]:
    """Replay, and hand on each batch."""
    settings = replace(
        scoring(settings), **dict.fromkeys(in_panels("Odds")), keep=_amount_columns(settings)
    )
    reader: CellReader | None = None

    def on_batch(summary: Summary) -> None:
        nonlocal reader
        if len(summary.rows):
            reader = reader or CellReader(settings, summary.state.model)
            take(reader, reader.read(summary.rows))
        watch(summary)

    summary = drive(settings, follow=False, watch=on_batch)
    return reader or CellReader(settings, summary.state.model), summary
