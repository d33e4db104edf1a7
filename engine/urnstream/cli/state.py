"""The commands that look after a state."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from urnstream.base.durable import Location, location
from urnstream.base.errors import UrnstreamError, listed, printable
from urnstream.pipeline.describing import in_effect, spelled

if TYPE_CHECKING:
    from urnstream.checkpoints.format import Header

app = typer.Typer(no_args_is_help=True, help="Look at a saved state, or remove keys from it.")
log = logging.getLogger("urnstream")

State = Annotated[str, typer.Argument(help="A --state folder, or a saved state's file.")]
_SHOWN_POSITIONS = 20
_UNITS_READ = ("rows", "records", "lines", "offset")  # an older state has only `lines` for text
_AMOUNTS = {
    "lines": "{:,} lines",
    "records": "{:,} records",
    "offset": "next offset {}",
    "rows": "{:,} rows",
    "bytes": "{:,} bytes",
}


@app.command()
def info(
    state: State,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
) -> None:
    """Show a state's settings, keys, size, positions and age. A run may be using it."""
    from urnstream.checkpoints import format as checkpoint

    path = location(state)

    def facts_of(newest: Location) -> dict[str, Any]:
        header, written = checkpoint.read_header(newest), newest.stat().st_mtime
        numbers = [] if newest == path else checkpoint.numbers_in(path)
        sizes = []
        for file in [checkpoint.path_of(path, number) for number in numbers] or [newest]:
            with suppress(FileNotFoundError):  # a run has just pruned it
                sizes.append(file.stat().st_size)
        return {
            "checkpoint": str(newest),
            "written": datetime.fromtimestamp(written, UTC).isoformat(timespec="seconds"),
            "age_seconds": round(max(0.0, time.time() - written), 3),
            "keys": header.keys,
            "checkpoints": len(sizes),
            "bytes": sum(sizes),
            "settings": header.settings,
            "job": header.job,
            "inputs": header.inputs,
            "read": [*_read(header)],
            "wrote": [*_wrote(header, newest.parent)],
        }

    facts = checkpoint.open_newest(path, facts_of)
    if as_json:
        print(json.dumps(facts))
    else:
        for name, text in _lines(facts):
            print(f"{name:<11}{printable(text)}")


@app.command()
def drop(
    state: State,
    keys: Annotated[list[str], typer.Argument(metavar="KEY...", help="As `predict` shows them.")],
) -> None:
    """Remove keys for good, from every kept checkpoint. Stop the state's run first."""
    from urnstream.checkpoints.dropping import drop_saved
    from urnstream.cli import startup

    startup.prepare()
    keys = list(dict.fromkeys(keys))
    dropped = drop_saved(location(state), keys)
    if not dropped:
        raise UrnstreamError(f"{state} has no key {listed(keys)}. `urnstream predict` lists them.")
    if unknown := sorted({*keys} - {*dropped}):
        log.warning("Not in the state: %s.", listed(unknown))
    log.info("Dropped %s from %s.", listed(dropped), state)


def _read(header: "Header") -> Iterator[dict[str, Any]]:
    """Each file with its `records` or `rows`, and each partition with its next `offset`."""
    for position in header.sources.values():
        parts = [
            {"name": entry.get("path", part), unit: entry[unit]}
            for part, entry in position.items()
            if isinstance(entry, dict)
            and (unit := next((name for name in _UNITS_READ if name in entry), None))
        ]
        # What a third party's connector means by its position is not known.
        yield from parts or ({"name": part} for part in position)


def _wrote(header: "Header", folder: Location) -> Iterator[dict[str, Any]]:
    """Each output that has anything: a text file's `bytes`, Parquet's `rows`, or a topic."""
    from urnstream.checkpoints.ownership import output_named

    for name, position in header.sinks.items():
        if not (output := output_named(name, folder)):
            yield {"name": position.get("output", name)}
        elif size := position.get("size"):
            yield {"name": str(output), "rows" if "open_part" in position else "bytes": size}


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    age = timedelta(seconds=int(facts["age_seconds"]))
    yield "checkpoint", facts["checkpoint"]
    yield "written", f"{facts['written']}, {age} ago"
    yield "keys", f"{facts['keys']:,}"
    yield "size", f"{facts['bytes']:,} bytes in {facts['checkpoints']:,} file(s)"
    for flag, value in in_effect(facts["job"], facts["settings"]).items():
        yield "setting", flag if value is True else f"{flag} {spelled(value)}"
    if (hidden := len(facts["read"]) - _SHOWN_POSITIONS) > 0:
        yield "read", f"{hidden:,} earlier ones, which --json gives"
    for heading in ("read", "wrote"):
        for entry in facts[heading][-_SHOWN_POSITIONS:]:
            amounts = [text.format(entry[name]) for name, text in _AMOUNTS.items() if name in entry]
            yield heading, ": ".join([entry["name"], *amounts])
