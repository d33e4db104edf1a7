"""`kafka.start`: where to begin in the partitions that a state has not met."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from urnstream.base.errors import UrnstreamError, quoted
from urnstream_connectors.kafka.driver import Admin, Consumer

_OFFSET = re.compile(r"(?:([\w.-]+)/)?(\d+):(\d+)", re.ASCII)
_GROUP = "group:"


class Start:
    def __init__(self, setting: str, topics: Sequence[str]) -> None:
        self._setting = setting
        self._offsets: dict[str, dict[int, int]] = {}
        self._milliseconds: int | None = None
        places = [_OFFSET.fullmatch(part.strip()) for part in setting.split(",")]
        if all(places):
            for topic, partition, offset in (place.groups() for place in places if place):
                if topic not in topics and (topic or len(topics) > 1):
                    raise self._refusal(
                        f"Name one of the run's topics in each, as {topics[0]}/0:10"
                    )
                offsets = self._offsets.setdefault(topic or topics[0], {})
                if offsets.setdefault(int(partition), int(offset)) != int(offset):
                    raise self._refusal(f"It names partition {partition} twice. Give one offset")
        elif not re.fullmatch(rf"earliest|latest|{_GROUP}.+", setting):
            try:
                moment = datetime.fromisoformat(setting if "-" in setting else "")
            except ValueError:
                raise self._refusal(
                    "Give earliest, latest, a time such as 2026-03-01T12:00:00Z, "
                    "offsets such as 0:10,1:42, or group:NAME"
                ) from None
            self._milliseconds = round(
                1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            )

    def offsets(
        self,
        topic: str,
        held: Mapping[int, range],
        clients: tuple[Admin, Consumer],
        report_gap: Callable[[str, int], None],
        *,
        met: bool,
    ) -> dict[int, int]:
        """For each partition, given the offsets that it holds. `met` is about the topic."""
        admin, consumer = clients
        chosen: Mapping[int, int] = {}
        if self._milliseconds is not None:
            chosen = self._at_time(topic, held, consumer, report_gap)
        elif self._offsets:
            chosen = self._offsets.get(topic, {})
            if not met and (unnamed := [p for p in held if held[p] and p not in chosen]):
                raise self._refusal(
                    f"It leaves out {topic}/{unnamed[0]}. To read all of that, "
                    f"add {topic}/{unnamed[0]}:{held[unnamed[0]].start}"
                )
        elif self._setting.startswith(_GROUP):
            chosen = admin.group_offsets(self._setting.removeprefix(_GROUP), topic)
            if not (chosen or met):
                raise self._refusal(f"That group has no offsets in {topic!r}. Check its name")
        elif self._setting == "latest" and not met:
            chosen = {p: span.stop for p, span in held.items()}
        offsets = {p: chosen.get(p, span.start) for p, span in held.items()}
        for p, span in held.items():
            if offsets[p] > span.stop:
                raise self._refusal(f"{topic}/{p} ends at {span.stop}, before offset {offsets[p]}")
            if offsets[p] < span.start:
                gap = f"Offsets {offsets[p]} to {span.start - 1} of {topic}/{p} have expired."
                report_gap(gap, span.start)
        return {p: max(offsets[p], span.start) for p, span in held.items()}

    def _at_time(
        self,
        topic: str,
        held: Mapping[int, range],
        consumer: Consumer,
        report_gap: Callable[[str, int], None],
    ) -> dict[int, int]:
        milliseconds = self._milliseconds or 0
        found = consumer.offsets_at(list(held), milliseconds)
        if not found and milliseconds > 1000 * time.time():
            raise self._refusal("That time has not come. Check its zone, which is UTC unless given")
        offsets = {p: min(found.get(p, span.stop), span.stop) for p, span in held.items()}
        for p, span in held.items():
            if offsets[p] == span.start > 0:
                gap = (
                    f"{topic}/{p} no longer reaches back to {self._setting}, so may lack messages."
                )
                report_gap(gap, span.start)
        return offsets

    def _refusal(self, remedy: str) -> UrnstreamError:
        return UrnstreamError(f"kafka.start is {quoted(self._setting)}. {remedy}.")
