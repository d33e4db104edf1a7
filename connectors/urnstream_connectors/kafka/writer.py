"""A run's one connection for writing, and the choice between going on and starting afresh."""

import json
import uuid
from contextlib import ExitStack, closing
from typing import Any

from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Prepared, SinkRequest, Uncommitted
from urnstream_connectors.kafka.catch_up import SETTINGS
from urnstream_connectors.kafka.driver import Cluster
from urnstream_connectors.kafka.history import APPEND, History, Origin, Sources
from urnstream_connectors.kafka.options import read_options
from urnstream_connectors.kafka.topics import Topics
from urnstream_connectors.kafka.transactions import Transactions, progress

_INHERITED = ("delivery", "timeout_seconds", "output_format", "registry")


class Writer:
    """A run's rows and rejects share one, so that they commit together.

    A position has the writer's `id`, the `number` of its cut, the commits `topic`, the `output`
    and its `output_id`, and the `settings` for a restart. An older one has only the first three,
    or nothing if its run used no transactions. One from `--catch-up` is `unnumbered` if the writer
    whose place it takes had no state.
    """

    def __init__(self, servers: str, request: SinkRequest) -> None:
        self.cluster = Cluster(servers, read_options(request.options))
        self.message_bytes: dict[str, int] = {}
        """The limit of each topic. Every sink enters its own before the first opens."""
        self.output: str | None = None
        """The topic of the rows, or that of the rejects if the rows go elsewhere."""
        self.row_settings: dict[str, Any] | None = None
        """The settings that shape the rows. None once they are recorded, with the first rows."""
        self._cleanup = ExitStack()
        self._history: History | None = None

    def open(self, output: str, request: SinkRequest, saved: Position | None) -> None:
        self.output, self._request = output, request
        if saved:
            inherited = saved.get("settings", {}) | {"commits_topic": saved["topic"]}
        else:
            inherited = {"delivery": "at-least-once"} if saved == {} else {}
        options = self.cluster.options = read_options(request.options, inherited)
        with self.cluster.connecting():
            admin = self._cleanup.enter_context(closing(self.cluster.admin()))
            topics = self._topics = Topics(self.cluster, admin)
            found = {name: topics.output(name) for name in self.message_bytes}
            self.message_bytes = {name: topics.message_bytes(name) for name in found}
            self._id, self._used = found[output].id, topics.was_used(output, found[output])
            resumes = saved is not None and self._resumes(saved)
            numbered = bool(saved) and inherited.get("delivery") != "at-least-once"
            position: Position = {"id": f"urnstream-{uuid.uuid4().hex}", "number": 0}
            position["topic"] = options.commits_topic
            if saved and resumes:
                position |= saved
                numbered &= not position.pop("unnumbered", False)
            elif saved and numbered and topics.id_of(saved["topic"]):
                self._leave(saved)
            if request.state:
                topics.require_commits(position["topic"])
        position |= {"output": output, "output_id": self._id}
        position["settings"] = {name: getattr(options, name) for name in _INHERITED}
        self._position = position
        self._origin: Origin = "empty"
        if request.merged or request.continues or resumes:
            self._origin = "resumed" if resumes else "merged" if request.merged else "elsewhere"
        self._written = resumes and request.continues
        remedy = "If it has no transactions, give --set kafka.delivery=at-least-once."
        limits = list(self.message_bytes.values())
        self._transactions = Transactions(self.cluster, topics, request, limits)
        self._cleanup.callback(self._transactions.close)
        with self.cluster.doing("start writing to", remedy):
            if resumes and numbered:
                self._transactions.resume(position)
            else:
                self._transactions.start(position)

    def check_input(self, sources: Sources) -> None:
        if self._history:
            return self._history.check(sources)
        commits, output = self._position["topic"], str(self.output)
        self._prefix = f"{output} {self._id} "
        with self.cluster.connecting():
            if not self._request.state:
                self._topics.require_commits(commits)
            records = self._topics.records(commits, self._prefix)
        history = History(output, self._position["id"], records)
        history.admit(sources, self._origin, used=self._used, append=self.cluster.options.append)
        self._history = history
        self._transactions.record(self._changes({}))

    def send(self, topic: str, keys: list[bytes], values: list[bytes]) -> None:
        if keys:
            self._written |= topic == self.output
            self._transactions.send(topic, keys, values)

    def cut(self) -> Prepared:
        # No input is recorded until it has given a row, so a run that only set records aside
        # can be repeated with better settings.
        written = self._written
        self.last_cut = self._transactions.cut(
            lambda sources: self._changes(sources if written else {}), self._require_same_topic
        )
        return self.last_cut

    def close(self) -> None:
        self.output = None
        self._cleanup.close()

    def _resumes(self, saved: Position) -> bool:
        """Whether the position belongs to this output. If not, a new id leaves its own alone."""
        if saved.get("output", self.output) != self.output:
            return False
        if "output_id" in saved:
            same = bool(saved["output_id"] == self._id)
        else:  # an older position names no topic, so only an unused one is surely another
            same = self._used or not (self._request.continues and saved.get("number", 1))
        request = self._request
        if same or self.cluster.options.append or request.only_if_used or not request.continues:
            return same
        raise UrnstreamError(
            f"{self.output!r} was recreated, or is not the topic that this state wrote to. "
            f"It would lack the rows so far. {APPEND}"
        )

    def _leave(self, saved: Position) -> None:
        """Before changing topics, refuse a checkpoint whose rows the old topic never got."""
        if progress(self._topics, saved)[0] == saved["number"] - 1:
            raise Uncommitted

    def _changes(self, sources: Sources) -> dict[str, str]:
        changes = self._history.changes(sources) if self._history else {}
        records = {self._prefix + key: value for key, value in changes.items()}
        if sources and self.row_settings:
            position = {name: v for name, v in self._position.items() if name != "spooled"}
            record = {"position": position, "settings": self.row_settings}
            records[position["id"] + SETTINGS], self.row_settings = json.dumps(record), None
        return records

    def _require_same_topic(self) -> None:
        if self._history and self._topics.id_of(str(self.output)) not in (self._id, None):
            raise UrnstreamError(
                f"{self.output!r} was recreated, and lacks the rows so far. {APPEND}"
            )
