"""Records of keys that have outcomes of their own.

They lie in one arena, which starts with the record that an unlisted key begins with. One that needs
more room is copied to the arena's top. An outcome whose prior is 0 is withdrawn.
"""

from urnstream.kernels.jit import Floats, Int32s, Int64s, inlined, lean_kernel
from urnstream.kernels.layout import (
    CLOSED,
    DATA_TOP,
    DATA_WANTED,
    LISTED,
    PRIOR,
    ROOM,
    SIZE,
    START,
    STATUS,
    UNLISTED,
    copy,
    width_of,
)

MAX_OUTCOMES = 10_000
ADMITTED, UNKNOWN_OUTCOME, UNKNOWN_KEY, CLOSED_KEY, NEW_LABEL = range(5)
NO_ROOM = -2


@inlined
def _find(data: Floats, rule: Floats, shape: Int64s, label: int) -> int:
    labels = shape[START] + width_of(rule, shape[ROOM]) - shape[ROOM]
    for i in range(shape[SIZE]):
        if data[labels + i] == label:
            return i
    return -1


@inlined
def _prior_at(rule: Floats, shape: Int64s) -> int:
    return int(shape[START] + width_of(rule, shape[ROOM]) - 2 * shape[ROOM])


@inlined
def _move(
    data: Floats,
    held: Floats,
    rule: Floats,
    sections: Int64s,
    marks: Int64s,
    shape: Int64s,
    room: int,
) -> bool:
    source, target = shape[START], marks[DATA_TOP]
    if target + width_of(rule, room) > len(data):
        marks[DATA_WANTED] = target + width_of(rule, room)
        return False
    marks[DATA_TOP] += width_of(rule, room)
    shape[START] = target
    for section in range(len(sections)):
        for_key, for_outcome = sections[section, 0], sections[section, 1]
        copy(data, source, data, target, for_key + for_outcome * shape[SIZE])
        if len(held):
            copy(held, source, held, target, for_key + for_outcome * shape[SIZE])
        source += for_key + for_outcome * shape[ROOM]
        target += for_key + for_outcome * room
    shape[ROOM] = room
    return True


@inlined
def _append(data: Floats, rule: Floats, shape: Int64s, label: int) -> int:
    data[_prior_at(rule, shape) + shape[ROOM] + shape[SIZE]] = label
    shape[SIZE] += 1
    return int(shape[SIZE] - 1)


@inlined
def place(
    data: Floats,
    held: Floats,
    rule: Floats,
    sections: Int64s,
    marks: Int64s,
    shape: Int64s,
    label: int,
) -> int:
    """The label's index in the key's record, both made if need be, or NO_ROOM."""
    if shape[START] == 0:
        shape[ROOM] = shape[SIZE] = len(rule) - PRIOR
        if not _move(data, held, rule, sections, marks, shape, shape[ROOM]):
            return NO_ROOM
    index = _find(data, rule, shape, label)
    if index >= 0:
        return index
    full = shape[SIZE] == shape[ROOM]
    if full and not _move(data, held, rule, sections, marks, shape, 2 * shape[ROOM]):
        return NO_ROOM
    return _append(data, rule, shape, label)


@lean_kernel
def admit(
    data: Floats,
    rule: Floats,
    shapes: Int64s,
    is_open: bool,
    slots: Int32s,
    labels: Int32s,
    verdicts: Int32s,
) -> None:
    """Say whether each event may be counted. Slots and labels that are not known are −1."""
    for row in range(len(slots)):
        slot, defaults = slots[row], len(rule) - PRIOR
        status = shapes[slot, STATUS] if slot >= 0 else UNLISTED
        if status == CLOSED:
            verdicts[row] = CLOSED_KEY
        elif status == UNLISTED and is_open:
            known = slot >= 0 and _find(data, rule, shapes[slot], labels[row]) >= 0
            verdicts[row] = ADMITTED if known else NEW_LABEL
        elif slot < 0:
            known = 0 <= labels[row] < defaults
            verdicts[row] = ADMITTED if known else UNKNOWN_OUTCOME if defaults else UNKNOWN_KEY
        else:
            index = _find(data, rule, shapes[slot], labels[row])
            known = index >= 0 and data[_prior_at(rule, shapes[slot]) + index] > 0
            verdicts[row] = ADMITTED if known else UNKNOWN_OUTCOME


@lean_kernel
def define(
    data: Floats,
    held: Floats,
    rule: Floats,
    sections: Int64s,
    marks: Int64s,
    shapes: Int64s,
    slots: Int32s,
    offsets: Int64s,
    labels: Int32s,
    priors: Floats,
) -> None:
    """Give each key its labels and priors, and withdraw its others. The arena must have room."""
    for key in range(len(slots)):
        shape, first, end = shapes[slots[key]], offsets[key], offsets[key + 1]
        size = shape[SIZE]
        for i in range(first, end):
            size += _find(data, rule, shape, labels[i]) < 0
        if size > shape[ROOM]:
            _move(data, held, rule, sections, marks, shape, size)
        at = _prior_at(rule, shape)
        for i in range(shape[SIZE]):
            data[at + i] = 0
        for i in range(first, end):
            index = _find(data, rule, shape, labels[i])
            data[at + (_append(data, rule, shape, labels[i]) if index < 0 else index)] = priors[i]
        if len(held):
            copy(data, at, held, at, shape[SIZE])
        shape[STATUS] = LISTED
