"""Records of keys that have outcomes of their own.

They lie in one arena, which starts with the record that an unlisted key begins with. One that needs
more room is copied to the arena's top. An outcome whose prior is 0 is withdrawn or, in open mode,
is left from before its key started afresh. A record ends with its priors and then its labels.
"""

from typing import Any

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.kernels.counting import window
from urnstream.kernels.counting.layout import (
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
    clear,
    copy,
    extent,
    width_of,
)
from urnstream.kernels.runtime.jit import inlined, lean_kernel
from urnstream.kernels.runtime.views import part

MAX_OUTCOMES = 10_000
ADMITTED, UNKNOWN_OUTCOME, UNKNOWN_KEY, CLOSED_KEY, NEW_LABEL = range(5)
NO_ROOM = -2


@inlined
def _find(data: Floats, parameters: Floats, location: Int64s, label: int) -> int:
    labels = location[START] + width_of(parameters, location[ROOM]) - location[ROOM]
    for i in range(location[SIZE]):
        if data[labels + i] == label:
            return i
    return -1


@inlined
def _prior_at(parameters: Floats, location: Int64s) -> int:
    return int(location[START] + width_of(parameters, location[ROOM]) - 2 * location[ROOM])


@inlined
def _move(
    data: Floats,
    snapshots: Floats,
    parameters: Floats,
    sections: Int64s,
    counters: Int64s,
    location: Int64s,
    room: int,
) -> bool:
    """Copy the record to the top, with room for so many outcomes. False if the arena must grow."""
    source, target = location[START], counters[DATA_TOP]
    if target + width_of(parameters, room) > len(data):
        counters[DATA_WANTED] = target + width_of(parameters, room)
        return False
    counters[DATA_TOP] += width_of(parameters, room)
    location[START] = target
    for section in range(len(sections)):
        for_key, for_outcome = sections[section, 0], sections[section, 1]
        copy(data, source, data, target, for_key + for_outcome * location[SIZE])
        if len(snapshots):
            copy(snapshots, source, snapshots, target, for_key + for_outcome * location[SIZE])
        source += for_key + for_outcome * location[ROOM]
        target += for_key + for_outcome * room
    location[ROOM] = room
    return True


@inlined
def _append(data: Floats, parameters: Floats, location: Int64s, label: int) -> int:
    data[_prior_at(parameters, location) + location[ROOM] + location[SIZE]] = label
    location[SIZE] += 1
    return int(location[SIZE] - 1)


@inlined
def place(
    data: Floats,
    snapshots: Floats,
    parameters: Floats,
    sections: Int64s,
    counters: Int64s,
    location: Int64s,
    label: int,
) -> int:
    """The label's index in the key's record, both made if need be, or NO_ROOM. −1 gives −1."""
    if location[START] == 0:
        location[ROOM] = location[SIZE] = len(parameters) - PRIOR
        if not _move(data, snapshots, parameters, sections, counters, location, location[ROOM]):
            return NO_ROOM
    index = _find(data, parameters, location, label)
    if index >= 0 or label < 0:
        return index
    full = location[SIZE] == location[ROOM]
    if full and not _move(
        data, snapshots, parameters, sections, counters, location, 2 * location[ROOM]
    ):
        return NO_ROOM
    return _append(data, parameters, location, label)


@inlined
def drop_unused(
    record: Floats,
    snapshot: Floats,
    layout: Any,
    parameters: Floats,
    sections: Int64s,
    queues: Floats | None,
    location: Int64s,
) -> None:
    """Remove the labels from before the key started afresh, once that can no longer be undone."""
    room, size = location[ROOM], len(parameters) - PRIOR
    prior = part(record, *extent(layout.prior, room))
    for i in range(size, location[SIZE]):
        used, at = prior[i] != 0, 0
        for section in range(len(sections) if size < i or not used else 0):
            at, fields = at + sections[section, 0], sections[section, 1]
            for arena in (record, snapshot):
                if used:
                    copy(arena, at + i * fields, arena, at + size * fields, fields)
                clear(part(arena, at + i * fields, fields))
            at += fields * room
        if queues is not None and used and size < i:
            window.renumber(part(record, *extent(layout.window, room)), queues, i, size)
        size += used
    location[SIZE] = size


@lean_kernel
def admit(
    data: Floats,
    parameters: Floats,
    locations: Int64s,
    is_open: bool,
    slots: Int32s,
    labels: Int32s,
    verdicts: Int32s,
) -> None:
    """Say whether each event may be counted. Slots and labels that are not known are −1."""
    for row in range(len(slots)):
        slot, defaults = slots[row], len(parameters) - PRIOR
        status = locations[slot, STATUS] if slot >= 0 else UNLISTED
        if status == CLOSED:
            verdicts[row] = CLOSED_KEY
        elif status == UNLISTED and is_open:
            index = _find(data, parameters, locations[slot], labels[row]) if slot >= 0 else -1
            known = index >= 0 or 0 <= labels[row] < defaults
            verdicts[row] = ADMITTED if known else NEW_LABEL
        elif slot < 0:
            known = 0 <= labels[row] < defaults
            verdicts[row] = ADMITTED if known else UNKNOWN_OUTCOME if defaults else UNKNOWN_KEY
        else:
            index = _find(data, parameters, locations[slot], labels[row])
            known = index >= 0 and data[_prior_at(parameters, locations[slot]) + index] > 0
            verdicts[row] = ADMITTED if known else UNKNOWN_OUTCOME


@lean_kernel
def define(
    data: Floats,
    snapshots: Floats,
    parameters: Floats,
    sections: Int64s,
    counters: Int64s,
    locations: Int64s,
    slots: Int32s,
    offsets: Int64s,
    labels: Int32s,
    priors: Floats,
) -> None:
    """Give each key its labels and priors, and withdraw its others. The arena must have room."""
    for key in range(len(slots)):
        location, first, end = locations[slots[key]], offsets[key], offsets[key + 1]
        size = location[SIZE]
        for i in range(first, end):
            size += _find(data, parameters, location, labels[i]) < 0
        if size > location[ROOM]:
            _move(data, snapshots, parameters, sections, counters, location, size)
        at = _prior_at(parameters, location)
        for i in range(location[SIZE]):
            data[at + i] = 0
        for i in range(first, end):
            index = _find(data, parameters, location, labels[i])
            data[at + (_append(data, parameters, location, labels[i]) if index < 0 else index)] = (
                priors[i]
            )
        if len(snapshots):
            copy(data, at, snapshots, at, location[SIZE])
        location[STATUS] = LISTED
