"""What an output records of each `state drop`, so that `--catch-up` can repeat it.

A record has an `id`, the hashes of the `keys`, and the source's position `until` the drop.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from urnstream import plugins
from urnstream.contract import Position

Drop = dict[str, Any]

MOST_BYTES = 200_000
"""They must fit in one message, so those past this size keep only their `id`."""


def recorded(drops: Sequence[Drop], source: str) -> list[Drop]:
    """From a checkpoint's `drops`. The newest get the room, since backups lack those most."""
    records, room = [], MOST_BYTES
    for drop in reversed(drops):
        record: Drop = {"id": id_of(drop["keys"], drop["sources"])}
        details = {"keys": drop["keys"], "until": drop["sources"].get(source)}
        room -= len(json.dumps(details))
        records.append(record | details if room >= 0 else record)
    return records[::-1]


def id_of(keys: Sequence[str], sources: Mapping[str, Position]) -> str:
    """Equal for two drops of the same keys after the same records."""
    read = {name: found for name in sources if (found := tally(name, sources))}
    return hashlib.sha256(json.dumps([keys, read], sort_keys=True).encode()).hexdigest()[:16]


def tally(source: str, sources: Mapping[str, Position]) -> object:
    """Equal for two states that have read the same records of a source."""
    return (plugins.source_function(source, "tally") or dict)(sources.get(source, {}))
