"""One key's forecast."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s


def buffer_size(outcomes: int, intervals: bool) -> int:
    return 3 + outcomes * (4 if intervals else 1)


class Forecast:
    """Probabilities and intervals, in outcome order. The bounds are None without intervals."""

    __slots__ = ("_values", "key", "outcomes")

    def __init__(self, key: str, outcomes: tuple[str, ...], values: Floats) -> None:
        self.key = key
        self.outcomes = outcomes
        # One buffer, sliced on demand, keeps a single update quick: seq, n, dispersion, then
        # p, lower, upper, and both count bounds as int32 in the space of one more vector.
        self._values = values

    @classmethod
    def of(cls, key: str, outcomes: tuple[str, ...], *parts: NDArray[Any]) -> Self:
        """From the buffer's parts, in order."""
        return cls(
            key, outcomes, np.concatenate([part.view(np.uint8) for part in parts]).view(float)
        )

    @property
    def seq(self) -> int:
        """The key's events so far."""
        return int(self._values[0])

    @property
    def n(self) -> float:
        """The key's effective count: its events' weights, less what has been forgotten."""
        return float(self._values[1])

    @property
    def dispersion(self) -> float:
        """The variance of the horizon's counts over a multinomial's, averaged over outcomes."""
        return float(self._values[2])

    @property
    def p(self) -> Floats:
        """The probability of each outcome in the next draw."""
        return self._values[3 : 3 + len(self.outcomes)]

    @property
    def lower(self) -> Floats | None:
        """The lower bound on each outcome's true probability θ."""
        return self._vector(1)

    @property
    def upper(self) -> Floats | None:
        """The upper bound on θ."""
        return self._vector(2)

    @property
    def count_lower(self) -> Int32s | None:
        """The lower bound on each outcome's count in the next `horizon` events."""
        counts = self._vector(3)
        return None if counts is None else counts.view(np.int32)[: len(counts)]

    @property
    def count_upper(self) -> Int32s | None:
        """The upper bound on that count."""
        counts = self._vector(3)
        return None if counts is None else counts.view(np.int32)[len(counts) :]

    def _vector(self, index: int) -> Floats | None:
        start = 3 + index * len(self.outcomes)
        return (
            self._values[start : start + len(self.outcomes)] if start < len(self._values) else None
        )

    def __repr__(self) -> str:
        p = ", ".join(f"{label!r}: {p:.4g}" for label, p in zip(self.outcomes, self.p, strict=True))
        return f"Forecast(key={self.key!r}, seq={self.seq}, p={{{p}}})"
