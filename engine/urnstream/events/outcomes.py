"""Which outcome a label names."""

from collections import Counter

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int32s, text_array, to_arrow, values_of
from urnstream.base.errors import Reason, listed, quoted
from urnstream.base.labels import TEXT, folded
from urnstream.events.key_index import KeyIndex


class Outcomes:
    """Finds an outcome's index from its label, in any letter case that leaves no doubt."""

    def __init__(self, labels: tuple[str, ...]) -> None:
        self.labels, self._listed = labels, listed(labels)
        self.texts = text_array(labels)
        self.exact = {label: index for index, label in enumerate(labels)}
        spellings = Counter(folded(label) for label in labels)
        self._folded = {
            folded(label): index
            for label, index in self.exact.items()
            if spellings[folded(label)] == 1
        }
        self._index = KeyIndex()
        self._index.numbers(self.texts, add=True)

    def one(self, label: str) -> int:
        """The index, or -1."""
        return self.exact.get(label, self._folded.get(folded(label), -1))

    def column(self, labels: pa.Array) -> Int32s:
        indices = self._index.numbers(labels, add=False)
        if len(indices) and indices.min() < 0:
            rest = np.flatnonzero(indices < 0)
            distinct = labels.take(to_arrow(rest)).cast(TEXT).dictionary_encode()
            found = np.array([self.one(label) for label in distinct.dictionary.to_pylist()])
            indices[rest] = found[values_of(distinct.indices, np.int32)]
        return indices

    def admit(self, labels: pa.Array) -> tuple[Int32s, dict[int, str]]:
        """Each label's index, and the reason against each row whose label is unknown."""
        indices = self.column(labels)
        if not len(rows := (indices < 0).nonzero()[0]):
            return indices, {}
        unknown = labels.take(to_arrow(rows)).to_pylist()
        reasons = {label: self.complaint(label) for label in set(unknown)}
        return indices, dict(zip(rows.tolist(), map(reasons.__getitem__, unknown), strict=True))

    def complaint(self, label: object) -> str:
        text = f"The outcome {quoted(label)} is not one of the outcomes {self._listed}."
        return Reason(text, "outcome")
