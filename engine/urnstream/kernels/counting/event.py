"""The arguments of the counting kernels, bundled by name."""

from typing import NamedTuple

from urnstream.base.arrays import Floats, Int32s, Int64s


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
    """0 for a result. No other kind is counted."""


class Buffers(NamedTuple):
    """Where forecasts go: a value for each row, or for each of its outcomes' cells.

    Arrays that are not wanted are empty.
    """

    seq: Int64s
    n: Floats
    dispersion: Floats
    watermarks: Int64s
    offsets: Int64s
    """Where each row's cells start, if keys have outcomes of their own."""
    labels: Int32s
    p: Floats
    a: Floats
    b: Floats
    """θ is Beta(a, b) for the purpose of intervals."""
    counts: Floats
    prior: Floats
    """The two parts of α, with the counts in effective draws."""
    by_outcome: bool
    """Whether all the rows' cells of one outcome lie together, as wide output wants them."""
