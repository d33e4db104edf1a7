"""Finding the writer whose place a lost or restored state is to take."""

import json

from urnstream import plugins
from urnstream.base.errors import UrnstreamError
from urnstream.contract import Position, Written
from urnstream_connectors.kafka.history import History
from urnstream_connectors.kafka.positions import SOURCE, shared
from urnstream_connectors.kafka.topics import Topics
from urnstream_connectors.kafka.transactions import progress

SETTINGS = "="
"""After a writer's id, the key of the record with its position and the settings of its rows."""


def written(
    topics: Topics, commits: str, output: str, source: str, start: Position, saved: Position
) -> Written | None:
    """None if there is nothing to catch up with. `start` is the source's position."""
    if not (topic_id := topics.id_of(output)) or not topics.id_of(commits):
        return None
    history = History(output, "", topics.records(commits, f"{output} {topic_id} "))
    writers = {writer: read for writer, read in history.latest().items() if source in read}
    ours = [w for w, read in writers.items() if _same_input(source, start, read[source])]
    if not ours and source != SOURCE:  # a file is known only once some of it has been read
        ours = list(writers)
    if len(ours) > 1:
        raise UrnstreamError(
            f"{len(ours)} states have written to {output!r}, and --catch-up cannot tell whose "
            "place this one takes. Give the kafka.partitions of one, or restore a backup of it."
        )
    if not ours:
        return None
    [writer] = ours
    if not (records := topics.records(commits, writer + SETTINGS)):
        raise UrnstreamError(
            f"{commits!r} no longer says with which settings {output!r} was written, so "
            "--catch-up cannot check them. Give a new topic."
        )
    record = json.loads(records[-1][1])
    number, pieces_sent = progress(topics, record["position"])
    if saved.get("id") == writer and saved["number"] > (number or 0):
        return None  # its own last cut was not committed
    if pieces_sent:
        raise UrnstreamError(
            f"{output!r} has only some rows of a run with --sort, and the rest were in that run's "
            "state. Restore it, or give a new topic."
        )
    position = record["position"] | {"number": number or 0}
    if number is None:
        position["unnumbered"] = True
    return Written(writers[writer], position, record["settings"])


def _same_input(source: str, start: Position, read: Position) -> bool:
    return bool(shared(start, read)) if source == SOURCE else plugins.overlap(source, start, read)
