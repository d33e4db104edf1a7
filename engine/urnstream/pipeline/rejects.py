"""The table of records that were set aside, and opening the output that takes it."""

import json
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from urnstream.base.errors import Reason, code_of, quoted
from urnstream.base.labels import TEXT
from urnstream.contract import Position, Sink
from urnstream.events.nesting import within_array
from urnstream.pipeline.continuing import open_with_either

REJECTS = pa.schema({"position": TEXT, "text": TEXT, "reason": TEXT, "code": TEXT})
NO_REJECTS = pa.Table.from_batches([], REJECTS)


def rejects_table(located: Sequence[tuple[str, str]], reasons: Sequence[str]) -> pa.Table:
    """From each record's position and text, and the reason against it."""
    return pa.table(
        [*zip(*located, strict=True), reasons, [*map(code_of, reasons)]], schema=REJECTS
    )


def explained(reason: str, text: str, names: Sequence[str], explode: str | None) -> str:
    """A better reason, where a value is missing since its path leads into an array or into text."""
    nested = [name for name in names if "." in name and reason.startswith(quoted(name))]
    if not nested or code_of(reason) != "missing":
        return reason
    with suppress(ValueError, RecursionError, LookupError, TypeError):  # not JSON, or absent
        value, path = json.loads(text), nested[0].split(".")
        for depth in range(1, len(path)):
            value, parent = value[path[depth - 1]], ".".join(path[:depth])
            if f"{explode}.".startswith(f"{parent}."):
                value = value[0] if isinstance(value, list) else value
            elif isinstance(value, list):
                return Reason(within_array(nested[0], parent), "missing")
            elif isinstance(value, str):
                cause = "is text, not an object. Take the value out of it with --derive"
                return Reason(
                    f"{quoted(nested[0])} is missing: {quoted(parent)} {cause}.", "missing"
                )
    return reason


def open_rejects(sink: Sink, position: Position | None) -> list[str]:
    """Open the sink, and give the columns that it takes. An older file may lack `code`."""
    without_code = REJECTS.remove(REJECTS.get_field_index("code"))
    return list(open_with_either(sink, position, REJECTS, without_code).names)
