"""Going back over a last line that had no line end when it was read, and has grown since.

The entry of such a file has a `fragment`, which is the extent of what came before it, and the
engine's `note` on what it counted of it.
"""

from collections.abc import Mapping
from contextlib import closing

from urnstream.contract import Position
from urnstream_connectors.files.fingerprint import Entry
from urnstream_connectors.files.streams import Blocks


def with_notes(position: Position, notes: Mapping[str, Mapping[str, str]]) -> Position:
    return position | {
        key: entry | {"note": notes[entry["sha256"]]}
        for key, entry in position.items()
        if "fragment" in entry and entry["sha256"] in notes
    }


def must_go_back(entry: Entry, content: Blocks, *, growing: bool) -> bool:
    """A `growing` file's line may be continued at any moment, unless it has been ended."""
    if "note" not in entry:
        return False
    if entry["note"] and entry["records"] > entry["fragment"]["records"] + 1:
        return False  # lines after an open quote were counted, so no one record can be compared
    following = _byte_at(entry["bytes"], content)
    return following not in b"\r\n" if following else growing


def _byte_at(offset: int, content: Blocks) -> bytes:
    with closing(content):
        for block in content:
            if offset < len(block):
                return block[offset : offset + 1]
            offset -= len(block)
    return b""
