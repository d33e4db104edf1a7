"""Command-line options, made from the fields of `Settings` so that each is described once."""

import inspect
import re
from collections.abc import Callable, Container
from typing import Annotated, Any, TypeVar, get_args

import typer

from urnstream.base.durable import local_path
from urnstream.base.errors import UrnstreamError
from urnstream.pipeline.config import gather
from urnstream.pipeline.settings import Settings, in_panels

Command = TypeVar("Command", bound=Callable[..., None])
Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT", help="Files, globs, folders, kafka://host:port/topic or -."),
]
Config = Annotated[
    str | None,
    typer.Option("--config", "-c", metavar="FILE.toml", help="Settings by name. Flags win."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="kafka.NAME=VALUE", help="A connector's setting. May repeat."),
]


def settings_from(
    inputs: list[str] | None,
    config: str | None,
    assignments: list[str] | None,
    flags: dict[str, Any],
) -> Settings:
    tables: dict[str, Any] = {}
    for assignment in assignments or ():
        if not (match := re.fullmatch(r"(\w+)\.([\w-]+)=(.*)", assignment)):
            raise UrnstreamError("Write --set as connector.name=value, as in kafka.start=latest.")
        tables.setdefault(match[1], {})[match[2]] = match[3]
    if flags.get("context"):
        flags = flags | {"context": ",".join(flags["context"])}
    return gather({**tables, "inputs": inputs or None, **flags}, config and local_path(config))


def settings_options(*panels: str, leave_out: Container[str] = ()) -> Callable[[Command], Command]:
    """Show Typer the settings of these panels in place of the command's `**flags`."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            _parameter(name, hint)
            for name, hint in in_panels(*panels).items()
            if name not in leave_out
        ]
        command.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
        return command

    return add


def _parameter(name: str, hint: Any) -> inspect.Parameter:
    kind, meta = get_args(hint)
    flag, switch = name.replace("_", "-"), bool in (kind, *get_args(kind))
    option = typer.Option(
        f"--{flag}/--no-{flag}" if switch else f"--{flag}",
        *meta.extra["flags"],
        help=meta.description,
        metavar=meta.extra["metavar"] or None,
        rich_help_panel=meta.extra["panel"],
        show_default=False,
    )
    # Values stay text here, so that flags and config files are checked by the same code.
    repeats = kind == list[str] | None or name == "context"  # which `predict` takes one at a time
    typed = bool | None if switch else list[str] | None if repeats else str | None
    annotation = Annotated[typed, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
