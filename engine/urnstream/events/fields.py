"""What an event is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, Int32s, Int64s, to_arrow
from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.model.settings import Model

MOVES = ("down", "flat", "up")


@dataclass(frozen=True)
class Fields:
    """The names of the columns that make an event."""

    key: Sequence[str]
    outcome: str | None
    time: str | None
    weight: str | None
    counts: Sequence[str]
    """In place of `outcome` and `weight`: a column for each outcome."""
    keep: Sequence[str]
    numbers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Lists of columns for the stages. What is no number is NaN, and spoils no event.

    In place of a list, one `Nested` column may hold an object of label to number.
    """
    fractional: bool = False
    """Whether odds are written as 5/2."""
    pending: bool = False
    """Whether a record may lack an outcome."""
    event_id: str | None = None
    context: Sequence[str] = ()
    """Their values' codes go among an event's `numbers`, as `context`."""
    moves: bool = False
    """Whether the outcome's column holds numbers. They go in `numbers`, until they are compared."""

    @classmethod
    def of(cls, key: Any, outcome: Any, time: Any, weight: Any, counts: Any, keep: Any) -> Self:
        key, counts, keep = (
            [names] if isinstance(names, str) else [*map(str, names or ())]
            for names in (key, counts, keep)
        )
        if not counts and outcome is None:
            raise UrnstreamError("Which column says what happened? Give --outcome COL.")
        return cls(
            key, None if counts else outcome, time, weight, counts, list(dict.fromkeys(keep))
        )

    def check(self, model: Model) -> None:
        for name in model.durations if self.time is None else ():
            raise UrnstreamError(f"{name} in time needs the events' times. Give --time COL.")
        if self.counts and (self.weight or model.adaptive or model.markets):
            raise UrnstreamError(
                "counts cannot go with weight, adaptive, markets or open. Drop one."
            )
        if self.outcome in self.context:
            raise UrnstreamError(
                f"The context has the outcome's own column, {quoted(self.outcome)}, which is not "
                "known before the event. For earlier outcomes, give --previous N."
            )
        if self.counts and len(self.counts) != len(model.outcomes):
            raise UrnstreamError(
                f"counts is {listed(self.counts)}. Give one for each of {listed(model.outcomes)}."
            )

    def names(self) -> list[str]:
        given = [
            *self.key,
            self.outcome,
            self.time,
            self.weight,
            *self.counts,
            *self.keep,
            *self.context,
            *chain(*self.numbers.values()),
        ]
        return list(dict.fromkeys(name for name in given if name is not None))


def is_object(given: Sequence[object]) -> bool:
    """One column cannot go with several outcomes, unless each of its values names them."""
    return len(given) == 1 and "=" not in str(given[0])


@dataclass(frozen=True)
class Events:
    """Valid events. `weights` and `times` are empty where there is no such column.

    Where rows hold counts, the outcomes are −1 and `weights` has a column for each outcome.
    """

    keys: pa.Array
    outcomes: Int32s
    weights: Floats
    times: Int64s
    kept: Sequence[pa.Array] = ()
    numbers: Mapping[str, Floats] = field(default_factory=dict)
    """For each list of `Fields.numbers`, a row of its values for each event."""
    partitions: Int32s = field(default_factory=lambda: np.empty(0, np.int32))
    """Empty where the stream has only one."""
    behind: Sequence[int] = ()
    """The partitions that have more events waiting."""
    kinds: Int32s = field(default_factory=lambda: np.empty(0, np.int32))
    """Empty where all are results. Any other kind gets a forecast, and changes no count."""

    def __len__(self) -> int:
        return len(self.outcomes)

    def __getitem__(self, rows: slice | Int64s) -> "Events":
        def part(values: Any) -> Any:
            if isinstance(values, pa.Array) and not isinstance(rows, slice):
                return values.take(to_arrow(rows))
            if isinstance(values, list):
                return [part(column) for column in values]
            if isinstance(values, dict):
                return {name: part(column) for name, column in values.items()}
            return values[rows] if len(values) else values

        parts = {name: part(values) for name, values in vars(self).items() if name != "behind"}
        return Events(**parts, behind=self.behind)


class Receiver(Protocol):
    """What validation needs of a state."""

    model: Model

    def admit(self, keys: pa.Array, labels: pa.Array) -> tuple[Int32s, dict[int, str]]: ...

    def closed_or_unlisted(self, keys: pa.Array) -> dict[int, str]: ...
