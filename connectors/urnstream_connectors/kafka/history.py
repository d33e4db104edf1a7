"""Which input a topic holds the rows of, so that none is written to it twice or left out.

The commits topic has a record `<topic> <topic id> [writer, source, part]` for each part of an input
(a file, a partition), whose value is that part's entry in the source's position. It changes in the
same transaction as the rows. The record `<topic> <topic id> [writer]` lists the earlier writers
that this one was allowed to follow.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from urnstream import plugins
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position
from urnstream_connectors.kafka.positions import SOURCE, rereads

Sources = Mapping[str, Position]
Origin = Literal["resumed", "empty", "merged", "elsewhere"]
"""Where a state comes from: this topic, nothing, a merge, or counting without this topic."""

APPEND = "If that is meant, give --set kafka.append=true."


class History:
    def __init__(self, topic: str, writer: str, records: Iterable[tuple[str, str]]) -> None:
        """`records` are the topic's, without the name and id that begin their keys."""
        self._topic, self._writer = topic, writer
        self._recorded: dict[str, str] = {}
        self._follows: dict[str, set[str]] = defaultdict(set)
        self._written: dict[str, dict[str, Position]] = defaultdict(dict)
        for key, value in dict(records).items():
            author, *place = json.loads(key)
            if author == writer:
                self._recorded[key] = value
            if not place:
                self._follows[author] = set(json.loads(value))
            elif (entry := json.loads(value)) is not None:
                self._written[author].setdefault(place[0], {})[place[1]] = entry
        self._rivals: list[Sources] = []

    def latest(self) -> dict[str, dict[str, Position]]:
        """What each writer has read, if no other has taken over from it."""
        followed = {w for writer in self._written for w in self._follows[writer]}
        return {writer: read for writer, read in self._written.items() if writer not in followed}

    def admit(self, start: Sources, origin: Origin, *, used: bool, append: bool) -> None:
        """Refuse a state that would leave a hole in the topic, or repeat its rows."""
        self._start = start
        recorded = bool(self._follows)
        follows = self._follows[self._writer]
        others = {w: read for w, read in self._written.items() if w != self._writer}
        sharing = {writer for writer, read in others.items() if _overlap(start, read)}
        if append:
            follows.update(others)
        elif origin == "merged":
            for writer in sharing:
                if _ends_at(others[writer], start):
                    follows |= {writer, *self._follows[writer]}
            if sharing - follows:
                raise UrnstreamError(
                    f"{self._topic!r} holds rows of this input, and they do not end where this "
                    f"state stands. Going on would repeat rows, or leave some out. {APPEND}"
                )
        elif origin == "elsewhere" and used and (sharing or not (recorded and any(start.values()))):
            raise UrnstreamError(
                f"{self._topic!r} has been written to, and this state has counted events that it "
                f"missed, or is still to --catch-up. It would lack their rows, which a new state "
                f"with --catch-up can write. {APPEND}"
            )
        elif origin == "empty" and used and not recorded:
            raise UrnstreamError(
                f"{self._topic!r} has been written to, and kafka.commits_topic does not say from "
                f"which input. It may hold these rows already. {APPEND}"
            )
        self._rivals = [read for writer, read in others.items() if writer not in follows]
        self.check(start)
        if origin == "empty":  # it starts after them, as with kafka.start=latest
            follows |= sharing

    def check(self, sources: Sources) -> None:
        """Refuse input that another writer has written."""
        for read in self._rivals:
            for name in sources.keys() & read.keys():
                if (
                    rereads(self._start[name], read[name])
                    if name == SOURCE
                    else plugins.overlap(name, sources[name], read[name])
                ):
                    raise UrnstreamError(
                        f"{self._topic!r} already holds rows of this input, from another run, and "
                        f"would get them twice. Go on with that run's --state, give --catch-up if "
                        f"that is lost, or give a new topic. {APPEND}"
                    )

    def changes(self, sources: Sources) -> dict[str, str]:
        """The records that bring this writer's up to these positions."""
        entries = {
            json.dumps([self._writer, name, part]): json.dumps(entry)
            for name, position in sources.items()
            for part, entry in position.items()
        }
        entries[json.dumps([self._writer])] = json.dumps(sorted(self._follows[self._writer]))
        # A source may rename a part, as when a file is rotated.
        wanted = dict.fromkeys(self._recorded if sources else (), "null") | entries
        changed = {key: value for key, value in wanted.items() if self._recorded.get(key) != value}
        self._recorded |= changed
        return changed


def _overlap(first: Sources, second: Sources) -> bool:
    return any(plugins.overlap(name, first[name], second[name]) for name in first.keys() & second)


def _ends_at(written: Sources, start: Sources) -> bool:
    def place(name: str, entry: Position | None) -> object:
        if entry and name == SOURCE:
            return entry["offset"]
        # A merged state lies in another folder, so the way from it to a file is another.
        return entry | {"from_state": None} if isinstance(entry, dict) else entry

    return all(
        place(name, entry) == place(name, start.get(name, {}).get(part))
        for name, position in written.items()
        for part, entry in position.items()
    )
