"""A row of numbers for each context value that has been seen, in a bounded amount of memory.

A view is one way to group events: all together, by key, by a column, or by key and column. Each
view has buckets of WAYS tags, and a value's code picks its bucket. A tag holds the code's high bits
above the number of a row, and is zero while empty. In a full bucket the row that has waited longest
for an event is given up, so a column of unique ids crowds out nothing in other views.

Row 0 stays all zeros, and stands for every value that is missing or new.
"""

from typing import Any

import numpy as np

from urnstream.base.arrays import Floats
from urnstream.kernels.counting.layout import clear, copy
from urnstream.kernels.runtime.jit import inlined
from urnstream.kernels.runtime.lanes import WIDTH
from urnstream.kernels.runtime.views import part

WAYS = 8
ROW_BITS = 24
CODE_BITS = 52  # so that a float holds a code exactly
SPARE_BITS = CODE_BITS + ROW_BITS - 63  # a code's lowest, for which a tag has no room
_ROW_MASK = (1 << ROW_BITS) - 1

# A row has WIDTH fields, of which the learner has the first four, and then WIDTH for each outcome.
# PLACE is view · WAYS + way. LAST numbers its latest event, and TIMESTAMP that event's timestamp.
CODE, PLACE, LAST, TIMESTAMP = range(4, WIDTH)


@inlined
def _bucket(contexts: Any, view: int, code: int) -> int:
    return int((view * contexts.buckets + (code & contexts.buckets - 1)) * WAYS)


@inlined
def find(contexts: Any, view: int, code: int) -> int:
    """The number of a code's row. A code of 0 has none."""
    first = _bucket(contexts, view, code)
    for way in range(WAYS if code else 0):
        tag: int = contexts.tags[np.uint64(first + way)]
        if tag >> ROW_BITS == code >> SPARE_BITS or tag == 0:  # ways fill in order
            return tag & _ROW_MASK
    return 0


@inlined
def claim(contexts: Any, view: int, code: int, width: int) -> int:
    """Make a row of zeros for a code that has none, and return its number."""
    first, chosen, oldest = _bucket(contexts, view, code), 0, 2.0**63
    for way in range(WAYS):
        last = contexts.rows[(contexts.tags[first + way] & _ROW_MASK) * width + LAST]
        if last < oldest:
            chosen, oldest = way, last
    number: int = contexts.tags[first + chosen] & _ROW_MASK
    if number == 0:
        number = contexts.used[0] = contexts.used[0] + 1
    contexts.tags[first + chosen] = code >> SPARE_BITS << ROW_BITS | number
    row = part(contexts.rows, number * width, width)
    clear(row)
    row[CODE], row[PLACE] = code, view * WAYS + chosen
    return number


@inlined
def start_of(contexts: Any, number: int, width: int, hidden: float) -> int:
    """Where to read a row, as it stood before the timestamp numbered `hidden`, unless that is 0.

    The second half of the rows holds each as it was before its own latest timestamp.
    """
    start = number * width
    earlier = hidden != 0 and contexts.rows[start + TIMESTAMP] == hidden
    return start + len(contexts.rows) // 2 if earlier else start


@inlined
def open_row(rows: Floats, start: int, width: int, event: float, timestamp: float) -> None:
    """Call it before an event changes a row."""
    if rows[start + TIMESTAMP] != timestamp:
        copy(rows, start, rows, start + len(rows) // 2, width)
    rows[start + LAST], rows[start + TIMESTAMP] = event, timestamp
