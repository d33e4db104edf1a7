"""The source's position, which has an entry `topic/partition` for each partition that it has met.

    offset     the next to read
    id         the topic's
    last       the offset and leader epoch of the last message read
    number     the partition's in `Batch.partitions`
    first      the offset at which reading began
    messages   how many have been read since
    shares, group, registry     the settings that a restart inherits

An entry from version 0.1 has only the first two.
"""

from collections.abc import Collection, Sequence

from urnstream.contract import Position
from urnstream_connectors.kafka.driver import topic_id
from urnstream_connectors.kafka.options import takes

SOURCE = "kafka"


def entries_of(position: Position, topic: str) -> dict[int, Position]:
    names = {name: name.rpartition("/") for name in position}
    return {int(p): position[name] for name, (t, _, p) in names.items() if t == topic}


def numbered(names: Sequence[str], position: Position) -> dict[str, int]:
    """A number of its own for each of these entries: the one that it had, where it can be.

    >>> numbered(["us/0", "eu/0", "eu/1"], {"eu/0": {"number": 0}})
    {'us/0': 2, 'eu/0': 0, 'eu/1': 1}
    """
    had = {name: entry.get("number", _partition(name)) for name, entry in position.items()}
    owners = {had[name]: name for name in reversed(names) if name in had}
    reserved = set(had.values())
    for name in (name for name in names if name not in had):
        if _partition(name) not in reserved:
            owners.setdefault(_partition(name), name)
    numbers = {name: number for number, name in owners.items()}
    homeless = (name for name in names if name not in numbers)
    numbers |= {name: n for n, name in enumerate(homeless, max(reserved | set(owners)) + 1)}
    return {name: numbers[name] for name in names}


def messages_read(entry: Position) -> int:
    return int(entry["messages" if "messages" in entry else "offset"])


def tally(position: Position) -> object:
    """Equal for two positions that have read the same messages."""
    return {
        name: (topic_id(entry["id"]), entry["offset"], messages_read(entry))
        for name, entry in position.items()
        if messages_read(entry)
    }


def shared(start: Position, read: Position) -> Collection[str]:
    """The entries of `read` that a source which has opened at `start` also reads."""
    return [
        name
        for name, entry in start.items()
        if name in read
        and topic_id(entry["id"]) == topic_id(read[name]["id"])
        and any(takes(share, _partition(name)) for share in entry.get("shares", ()))
    ]


def rereads(start: Position, read: Position) -> bool:
    """Whether a source that has opened at `start` will give a message that `read` has passed."""
    return any(start[name]["offset"] < read[name]["offset"] for name in shared(start, read))


def _partition(name: str) -> int:
    return int(name.rpartition("/")[2])
