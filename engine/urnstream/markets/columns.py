"""Which column, or which number, belongs to which outcome."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, Int64s, to_arrow
from urnstream.base.errors import UrnstreamError, listed
from urnstream.events.fields import Events
from urnstream.events.numbers import hashes
from urnstream.kernels.pricing.books import Rows
from urnstream.model.settings import Model
from urnstream.state.forecasts import ForecastBatch, Forecasts


def labels_of(given: Sequence[object]) -> list[str]:
    """From the items of `H=a,D=b,A=c`. Those of `a,b,c` have empty ones."""
    return [str(item).rpartition("=")[0].strip() for item in given]


def values_of(given: Sequence[object]) -> list[str]:
    """From the items of `a,b,c` or `H=a,D=b,A=c`."""
    return [str(item).rpartition("=")[2].strip() for item in given]


class ByOutcome:
    """Pairs a list with outcomes: by explicit labels, by the labels in its names, or in order.

    Labels that a replay finds are sorted, so order alone would pair B365H with the outcome A. It
    counts only if the outcomes were `named`. Keys with outcomes of their own take what they match.
    """

    def __init__(
        self, setting: str, given: Sequence[object], model: Model, named: bool, columns: bool = True
    ) -> None:
        self.values, outcomes = values_of(given), model.outcomes
        labels = labels_of(given)
        self._by_name = columns and not any(labels)
        self._places = {label: place for place, label in enumerate(labels) if label}
        found = {self.place(label) for label in outcomes} - {-1}
        if not any(labels) and len(found) < len(outcomes):
            self._by_name = False
            if named and len(given) == len(outcomes):
                self._places = {label: place for place, label in enumerate(outcomes)}
        complete = len(given) == len(outcomes) and -1 not in map(self.place, outcomes)
        if not (complete or (model.markets and (self._by_name or len(self._places) == len(given)))):
            example = ",".join(f"{label}=…" for label in outcomes[:3] or ("yes", "no"))
            raise UrnstreamError(
                f"--{setting} gives {listed(self.values)}, for the outcomes {listed(outcomes)}. "
                f"Say which is which: --{setting} {example}"
            )
        self.labels = outcomes if complete else tuple(self._places)
        """In the order of the outcomes, where all keys share them."""

    def places(self, forecasts: Forecasts) -> Int64s:
        """For each cell, the place in the list of its label, or −1."""
        texts = forecasts.label_texts
        if forecasts.shares_outcomes:
            return np.tile([self.place(label) for label in texts.to_pylist()], len(forecasts))
        used, cells = np.unique(forecasts.labels, return_inverse=True)
        places = [self.place(label) for label in texts.take(to_arrow(used)).to_pylist()]
        return np.array(places, np.int64)[cells]

    def cells(self, forecasts: Forecasts, columns: Floats) -> Floats:
        """From a row of the list's columns for each forecast. With no column, a cell is NaN."""
        if forecasts.shares_outcomes:
            places = np.array([self.place(label) for label in self.labels])
            in_order = (places == np.arange(len(places))).all()
            return columns.flatten() if in_order else columns.take(places, axis=1).ravel()
        places = self.places(forecasts)
        return np.where(places < 0, np.nan, columns[forecasts.rows, places])

    def place(self, label: str) -> int:
        if not self._by_name:
            return self._places.get(label, -1)
        places = [i for i, column in enumerate(self.values) if label and _mentions(column, label)]
        return places[0] if len(places) == 1 else -1


def _mentions(column: str, label: str) -> bool:
    word = rf"(?<![^\W_]){re.escape(label)}(?![^\W_])"
    return bool(
        re.search(word, column, re.IGNORECASE) or (label.isupper() and column.endswith(label))
    )


def label_hashes(forecasts: Forecasts) -> Floats:
    """The hash of each cell's label."""
    if forecasts.shares_outcomes:
        return np.tile(hashes(forecasts.label_texts), len(forecasts))
    return hashes(forecasts.label_texts.take(to_arrow(forecasts.labels)))


def outcome_hashes(events: Events, label_texts: pa.Array) -> Floats:
    """0 for a record that has no outcome."""
    numbers = np.maximum(events.outcomes, 0)
    few = len(label_texts) <= len(events)
    found = hashes(label_texts)[numbers] if few else hashes(label_texts.take(to_arrow(numbers)))
    return np.where(events.outcomes < 0, 0, found)


def cells_of(batch: ForecastBatch, setting: str, columns: ByOutcome | None) -> Floats:
    """A setting's number for each cell, from its columns or its one object. A blank is NaN."""
    forecasts, numbers = batch.after, batch.events.numbers
    if setting not in numbers:
        return np.full(len(forecasts.p), np.nan)
    if (labels := numbers.get(f"{setting}.labels")) is None:
        assert columns
        return columns.cells(forecasts, numbers[setting])
    cells, own = np.full(len(forecasts.p), np.nan), label_hashes(forecasts)
    for label, value in zip(labels.T, numbers[setting].T, strict=True):
        hits = np.flatnonzero(label[forecasts.rows] == own)
        cells[hits] = value[forecasts.rows[hits]]
    return cells


def rows_of(batch: ForecastBatch) -> Rows:
    """A batch as the kernels for coming events read it. It is kept for the later stages."""
    if "rows" not in batch.columns:
        events, none = batch.events, np.zeros((len(batch.events), 1))
        batch.columns["rows"] = Rows(
            slots=batch.slots,
            kinds=events.kinds if len(events.kinds) else np.zeros(len(events), np.int32),
            events=events.numbers.get("event_id", none).ravel(),
            settled=events.numbers.get("settled", none).ravel(),
            fresh=batch.fresh,
            offsets=batch.after.offsets,
            labels=label_hashes(batch.after),
        )
    rows: Rows = batch.columns["rows"]
    return rows
