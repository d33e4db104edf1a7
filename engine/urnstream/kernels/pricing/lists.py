"""A key's list in a stage's state, as entries of equal width whose first number names an event.

`lists` is the arrays of a `KeyLists`: each key's place in the arena, the arena, and its top.
"""

from urnstream.base.arrays import Floats, Int64s
from urnstream.kernels.counting.layout import copy
from urnstream.kernels.runtime.jit import inlined

START, LENGTH, CAPACITY = range(3)
Lists = tuple[Int64s, Floats, Int64s]


@inlined
def make_room(lists: Lists, slot: int, extra: int) -> bool:
    """See that a list can take more numbers. False if the arena must grow first."""
    places, arena, top = lists
    length = places[slot, LENGTH]
    if length + extra <= places[slot, CAPACITY]:
        return True
    capacity = 2 * length + extra
    if top[0] + capacity > len(arena):
        return False
    copy(arena, places[slot, START], arena, top[0], length)
    places[slot, START], places[slot, CAPACITY] = top[0], capacity
    top[0] += capacity
    return True


@inlined
def span(lists: Lists, slot: int) -> tuple[int, int]:
    return lists[0][slot, START], lists[0][slot, START] + lists[0][slot, LENGTH]


@inlined
def append(lists: Lists, slot: int, width: int) -> int:
    """The place of a new entry, for which there must be room."""
    lists[0][slot, LENGTH] += width
    return span(lists, slot)[1] - width


@inlined
def remove(lists: Lists, slot: int, first: int, end: int) -> None:
    copy(lists[1], end, lists[1], first, span(lists, slot)[1] - end)
    lists[0][slot, LENGTH] -= end - first


@inlined
def run_of(lists: Lists, slot: int, width: int, event: float) -> tuple[int, int]:
    """Where an event's consecutive entries start and end. The newest are looked at first."""
    arena, (start, end) = lists[1], span(lists, slot)
    while end > start and arena[end - width] != event:
        end -= width
    first = end
    while first > start and arena[first - width] == event:
        first -= width
    return first, end
