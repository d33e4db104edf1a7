"""The arguments of the counting kernels, bundled by name."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s, Int64s

# The kinds of record. Only a result is counted, and the last two are not from the feed.
RESULT, PRICE, FILL, REQUOTE, QUERY = range(5)


class Event(NamedTuple):
    outcome: int
    """Its place among the key's outcomes, or −1 for a row of counts."""
    weight: float
    counts: Floats
    """As long as the key has outcomes. The values matter only for a row of counts."""
    time: int
    partition: int
    counted: bool
    """False for a record that only asks for a forecast."""


class EventColumns(NamedTuple):
    """All but the first two may be empty."""

    slots: Int32s
    outcomes: Int32s
    weights: Floats
    """Where the outcomes are −1, a row of counts for each event."""
    times: Int64s
    partitions: Int32s
    kinds: Int32s
    contexts: Floats
    """The codes of each event's context values, end to end."""


class Contexts(NamedTuple):
    """What has been learned of contexts, for `context.py` and `context_table.py`."""

    values: Floats
    """The code of each column for the event in hand, or 0 where it is missing."""
    labels: Floats
    """The code of each outcome."""
    views: int
    buckets: int
    """For each view. A power of two."""
    weights: Floats
    tags: Int64s
    rows: Floats
    used: Int64s
    """One number: the rows in use."""
    work: Floats
    places: Int64s


class Pool(NamedTuple):
    """What the keys of an adaptive state share."""

    numbers: Floats
    contexts: Contexts | None


class Buffers(NamedTuple):
    """Where forecasts go: a value for each row, or for each of its outcomes' cells.

    Arrays that are not wanted are empty.
    """

    seq: Int64s
    n: Floats
    dispersion: Floats
    watermarks: Int64s
    fresh: NDArray[np.bool_]
    lateness: NDArray[np.int8]
    """The flags of `ties`. Where it is empty, no record is taken to be too late."""
    offsets: Int64s
    """Where each row's cells start, if keys have outcomes of their own."""
    labels: Int32s
    p: Floats
    a: Floats
    b: Floats
    """θ is Beta(a, b) for the purpose of intervals."""
    count_a: Floats
    count_b: Floats
    """The same for the mean θ of the next `horizon` events. Only adaptive mode tells them apart."""
    counts: Floats
    prior: Floats
    """The two parts of α, with the counts in effective draws."""
    by_outcome: bool
    """Whether all the rows' cells of one outcome lie together, as wide output wants them."""
