"""The events that have had their result, so that none is counted twice.

A key's list is in blocks, oldest first, and each block is sorted by event. So a look-up is a few
binary searches, and forgetting takes off the first block.
"""

from urnstream.base.arrays import Floats, Int32s
from urnstream.kernels.counting.event import REQUOTE, RESULT
from urnstream.kernels.pricing import lists
from urnstream.kernels.pricing.lists import LENGTH, Lists
from urnstream.kernels.runtime.jit import inlined, lean_kernel
from urnstream.kernels.runtime.lanes import WIDTH, load, store

REMEMBERED = 8192
"""A key keeps the ids of so many of its last results, and up to a block more."""

_EVENT, _LABEL, _ENTRY = range(3)
_BLOCK = 2048 * _ENTRY


@inlined
def _search(arena: Floats, start: int, end: int, event: float) -> int:
    """The first entry of a block whose event is not below this one, or the block's end."""
    at, entries = start, (end - start) // _ENTRY
    while entries > 0:
        half = entries // 2
        below = arena[at + half * _ENTRY + _EVENT] < event
        at = at + (half + 1) * _ENTRY if below else at
        entries = entries - half - 1 if below else half
    return at


@inlined
def _result_of(results: Lists, slot: int, event: float) -> float:
    arena, (start, end) = results[1], lists.span(results, slot)
    for first in range(start, end, _BLOCK):
        last = min(first + _BLOCK, end)
        at = _search(arena, first, last, event)
        if at < last and arena[at + _EVENT] == event:
            return float(arena[at + _LABEL])
    return 0.0


@inlined
def _remember(results: Lists, slot: int, event: float, label: float) -> None:
    arena, start = results[1], lists.span(results, slot)[0]
    if results[0][slot, LENGTH] == REMEMBERED * _ENTRY + _BLOCK:
        lists.remove(results, slot, start, start + _BLOCK)
    end = lists.append(results, slot, _ENTRY)
    at = _search(arena, end - (end - start) % _BLOCK, end, event)
    while end - at >= WIDTH:  # move up those above it, which a plain loop would not vectorise
        end -= WIDTH
        store(arena, end + _ENTRY, load(arena, end))
    for i in range(end - 1, at - 1, -1):
        arena[i + _ENTRY] = arena[i]
    arena[at + _EVENT], arena[at + _LABEL] = event, label


@lean_kernel
def mark_settled(
    results: Lists,
    slots: Int32s,
    kinds: Int32s,
    events: Floats,
    outcomes: Floats,
    settled: Floats,
    first_row: int,
) -> int:
    """Find the records whose event has had its result. A second result becomes a requote.

    Return the row at which the arena ran out, with that row untouched.
    """
    for row in range(first_row, len(slots)):
        slot, is_result = slots[row], kinds[row] == RESULT
        if is_result and not lists.make_room(results, slot, _ENTRY):
            return row
        settled[row] = _result_of(results, slot, events[row])
        if is_result and settled[row]:
            kinds[row] = REQUOTE
        elif is_result and events[row]:
            _remember(results, slot, events[row], outcomes[row])
    return len(slots)
