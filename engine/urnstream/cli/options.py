"""Command-line options, made from the fields of `Settings` so that each is described once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_args

import typer

from urnstream.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])


def settings_options(*panels: str) -> Callable[[Command], Command]:
    """Show Typer the settings of these panels in place of the command's `**flags`."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        described = {
            n: h for n, h in Settings.__annotations__.items() if hasattr(h, "__metadata__")
        }
        shared = [
            _parameter(name, hint)
            for name, hint in described.items()
            if hint.__metadata__[0].extra["panel"] in panels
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
    annotation = Annotated[bool | None, option] if switch else Annotated[str | None, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
