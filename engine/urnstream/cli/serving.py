"""The server's two commands: `serve`, and `run --serve`."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError
from urnstream.cli.messages import MESSAGES, LogFormat, LogFormatOption

if TYPE_CHECKING:
    from urnstream.pipeline.summary import Summary


Host = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Default: 127.0.0.1. Others need URNSTREAM_TOKEN set."),
]


def serve(
    state: Annotated[str, typer.Argument(help="A --state folder, or a saved state's file.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Host = None,
    log_format: LogFormatOption = LogFormat.text,
) -> None:
    """Serve forecasts, metrics and a page from a saved state, and follow its new checkpoints."""
    MESSAGES.style = log_format
    _prepare()
    from urnstream.cli import startup
    from urnstream.cli.signals import stop_on_signal
    from urnstream.server.following import Following
    from urnstream.server.listening import listening

    startup.prepare()
    engine = Following(location(state))
    with stop_on_signal() as stop, listening(engine, host, port):
        engine.follow(stop)


@contextmanager
def live(host: str | None, port: int) -> Iterator[Callable[["Summary"], None]]:
    """Serve the run that is given this `watch`."""
    _prepare()
    from urnstream.server.listening import listening
    from urnstream.server.running import Running

    engine = Running()
    with listening(engine, host, port):
        yield engine.watch


def _prepare() -> None:
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client", "plotly"))):
        raise UrnstreamError("The server needs its extra. In a clone: pip install '.[serve]'")
    logging.getLogger("uvicorn").addHandler(MESSAGES)
