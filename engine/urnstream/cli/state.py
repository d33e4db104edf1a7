"""The commands that look after a state."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import typer

from urnstream.base.durable import Location, location
from urnstream.base.errors import UrnstreamError, listed, printable

app = typer.Typer(no_args_is_help=True, help="Look at a saved state, or remove keys from it.")
log = logging.getLogger("urnstream")

State = Annotated[str, typer.Argument(help="A --state folder, or a saved state's file.")]
_SHOWN_POSITIONS = 20


@app.command()
def info(
    state: State,
    as_json: Annotated[bool, typer.Option("--json", help="Everything, for programs.")] = False,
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
            "sources": header.sources,
            "sinks": header.sinks,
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


def _lines(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    age = timedelta(seconds=int(facts["age_seconds"]))
    yield "checkpoint", facts["checkpoint"]
    yield "written", f"{facts['written']}, {age} ago"
    yield "keys", f"{facts['keys']:,}"
    yield "size", f"{facts['bytes']:,} bytes in {facts['checkpoints']:,} file(s)"
    for name, value in (facts["job"] | facts["settings"]).items():
        if value is not None and value is not False and value != []:
            yield "setting", f"{name} = {json.dumps(value, ensure_ascii=False)}"
    read = [
        f"{entry.get('path', part)}: {_reached(entry)}" if isinstance(entry, dict) else part
        for position in facts["sources"].values()
        for part, entry in position.items()
    ]
    if len(read) > _SHOWN_POSITIONS:
        yield "read", f"{len(read) - _SHOWN_POSITIONS:,} earlier ones, which --json gives"
    yield from (("read", text) for text in read[-_SHOWN_POSITIONS:])
    for name, position in facts["sinks"].items():
        yield "wrote", f"{name}: {_reached(position)}"


def _reached(position: dict[str, Any]) -> str:
    """The fields that say how far, in the built-in connectors' positions. Otherwise all."""
    names = ("records", "rows", "offset", "size", "number")
    found = [f"{name} {position[name]}" for name in names if name in position]
    return ", ".join(found) or json.dumps(position)
