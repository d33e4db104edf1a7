"""The commands. Each imports the engine only when it runs, so that `--help` is quick."""

import gc
import logging
import os
import signal
import sys
from contextlib import ExitStack
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from urnstream.base.durable import location
from urnstream.base.errors import UrnstreamError, listed
from urnstream.cli import quality, serving
from urnstream.cli.messages import MESSAGES, LogFormat, LogFormatOption
from urnstream.cli.options import (
    Assignments,
    Config,
    Inputs,
    settings_from,
    settings_options,
)
from urnstream.cli.state import app as state_commands
from urnstream.pipeline.config import gather
from urnstream.pipeline.settings import Settings

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
log = logging.getLogger("urnstream")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("urnstream", version("urnstream"))
        raise typer.Exit


@app.callback()
def urnstream(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Probabilities with exact intervals, for each key of a stream, after every event."""


@app.command()
@settings_options("Input", "Model", "Output", "State", "Quotes", "Odds")
def replay(
    inputs: Inputs = None,
    config: Config = None,
    assignments: Assignments = None,
    spark: Annotated[
        str | None, typer.Option(metavar="MASTER", help="Replay on Spark, as in local or yarn.")
    ] = None,
    log_format: LogFormatOption = LogFormat.text,
    **flags: Any,
) -> None:
    """Read a log to its end, and write a forecast for every event.

    Without -o, rows go to standard output as JSON Lines, unless that is a terminal.

    Example: urnstream replay log.csv --key market --outcome result -o forecasts.parquet
    """
    MESSAGES.style = log_format
    settings = settings_from(inputs, config, assignments, flags)
    if settings.output is None and not sys.stdout.isatty():
        settings = replace(settings, output="-")
    if spark is None:
        _drive(settings, follow=False)
    else:
        from urnstream.spark.command import replay_on_spark

        replay_on_spark(settings, spark)


@app.command()
@settings_options("Input", "Model", "Output", "State", "Quotes", "Odds")
def run(
    source: Annotated[
        str | None, typer.Argument(help="kafka://host:port/topic, a growing file, or -.")
    ] = None,
    config: Config = None,
    assignments: Assignments = None,
    serve: Annotated[
        int | None,
        typer.Option(metavar="PORT", min=0, max=65535, help="Serve forecasts, metrics and a page."),
    ] = None,
    host: serving.Host = None,
    log_format: LogFormatOption = LogFormat.text,
    **flags: Any,
) -> None:
    """Follow a live source until stopped, and write a forecast after each event.

    Example: urnstream run kafka://localhost:9092/bets --key market --outcome won --outcomes y,n
    """
    MESSAGES.style = log_format
    if host is not None and serve is None:
        raise UrnstreamError("--host needs --serve PORT. Give that too.")
    settings = settings_from([source] if source else None, config, assignments, flags)
    _drive(replace(settings, output=settings.output or "-"), follow=True, host=host, port=serve)


def _drive(
    settings: Settings, *, follow: bool, host: str | None = None, port: int | None = None
) -> None:
    from urnstream.cli import display, startup, tallies
    from urnstream.cli.signals import stop_on_signal
    from urnstream.pipeline.loop import drive
    from urnstream.pipeline.summary import Summary

    startup.prepare()
    for_people = MESSAGES.style is LogFormat.text
    with stop_on_signal() as stop, ExitStack() as stack:
        watchers = [] if port is None else [stack.enter_context(serving.live(host, port))]
        watchers += [stack.enter_context(display.progress(settings))] if for_people else []
        watchers += [tallies.first_troubles()] if follow else []

        def watch(summary: Summary) -> None:
            for watcher in watchers:
                watcher(summary)

        summary = drive(settings, follow=follow, stop=stop, watch=watch)
    if for_people:
        display.show_summary(summary, settings)
    else:
        display.show_counts(summary)
    if not (follow or summary.finished):
        log.warning("Stopped before the end of the input.")
        if settings.state and summary.job.get("sort"):
            log.warning("--sort commits only at the end, so none of these events is in the state.")
        raise typer.Exit(128 + stop.number)


@app.command()
@settings_options("Quotes", "Odds", leave_out=("inventory", "fill", "alarm", "alarm_level"))
def predict(
    state: Annotated[str, typer.Argument(help="A --state folder, or a saved state's file.")],
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="KEY", help="Default: every key.")
    ] = None,
    horizon: Annotated[int | None, typer.Option(help="Default: the state's.")] = None,
    level: Annotated[float | None, typer.Option(help="Default: the state's.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Age counts to this time.")] = None,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="COL=VALUE", help="The coming event's context. May repeat."),
    ] = None,
    intervals: Annotated[bool, typer.Option(help="Give intervals.")] = True,
    layout: Annotated[str | None, typer.Option(metavar="wide|long", help="Of rows.")] = None,
    top: Annotated[int | None, typer.Option(help="Only the likeliest outcomes.")] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="PATH", help="A file, or - for standard output."),
    ] = None,
    output_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="csv, jsonl or parquet.")
    ] = None,
    **flags: Any,
) -> None:
    """Show forecasts from a saved state: a table on a terminal, and JSON Lines elsewhere.

    Here --odds and --lay are numbers. Quotes and signals take their other settings from the state.

    Example: urnstream predict state Arsenal --odds 1.5,4.2,7 --quotes
    """
    from urnstream.checkpoints.format import open_newest, read_header
    from urnstream.cli import startup, tables
    from urnstream.events.context import parse_pairs
    from urnstream.pipeline.asking import signals_for
    from urnstream.pipeline.outputs import write_once
    from urnstream.plugins import scheme_of
    from urnstream.state.dirichlet import DirichletState

    path = location(state)
    written = location(output).resolve() if output and scheme_of(output) == "file" else None
    if written and path.resolve() in (written, written.parent):
        raise UrnstreamError(f"The output {output} would be written over the state. Give another.")
    startup.prepare()
    loaded = DirichletState.load(path, intervals=intervals)
    if unseen := [key for key in keys or () if key not in loaded]:
        known = listed(tables.busiest_keys(loaded, 3))
        log.warning("Not seen, so given the prior: %s. Keys look like %s.", listed(unseen), known)
    values = parse_pairs(context or ())
    tables.warn_of_context(loaded, keys or tables.busiest_keys(loaded, 1), values or {})
    for_people = sys.stdout.isatty() and not (output or output_format)
    asked = (horizon, level) if intervals else (None, None)
    if any(value is not None for value in flags.values()):
        given = gather(flags | {"layout": "long" if for_people else layout, "top": top})
        job = open_newest(path, read_header).job
        rows = signals_for(loaded.table, job, keys or None, given, *asked, at, values)
        if for_people:
            tables.show_tables([("", tables.signal_lines(rows))])
        else:
            write_once(rows, output or "-", gather({"output_format": output_format}))
    elif not for_people:
        forecasts = loaded.predict_many(
            keys or None, *asked, at=at, context=values, layout=layout, top=top
        )
        write_once(forecasts, output or "-", gather({"output_format": output_format}))
    else:
        shown = keys or loaded.keys()
        tables.show_forecasts(
            tables.stdout, loaded, shown, horizon, level, at, top=top, context=values
        )


@app.command()
def merge(
    states: Annotated[
        list[str], typer.Argument(metavar="STATE", help="Folders or files, earliest first.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="STATE", help="A .parquet file or a folder.")
    ],
) -> None:
    """Add up the counts of several states. The first one's prior is counted, once."""
    from urnstream.checkpoints.merging import merge_saved
    from urnstream.cli import startup

    startup.prepare()
    merged = merge_saved([*map(location, states)], location(output))
    log.info("Merged %d state(s) into %s: %s keys.", len(states), output, f"{len(merged):,}")


app.command()(quality.evaluate)
app.command()(quality.fit)
app.command()(quality.backtest)
app.command()(serving.serve)
app.add_typer(state_commands, name="state")


def main() -> None:
    gc.disable()  # until `startup.prepare`: imports make a million objects, and no garbage
    gc.set_threshold(100_000)
    # Typer builds the options of every command that it knows, which takes 30 ms.
    commands = {getattr(c.callback, "__name__", ""): c for c in app.registered_commands}
    if named := commands.get("".join(sys.argv[1:2])):
        app.registered_commands = [named]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # unused here, and they spin at start-up
    log.addHandler(MESSAGES)
    log.setLevel(logging.INFO)
    try:
        app()
    except UrnstreamError as error:
        log.error("Error: %s", error)
        sys.exit(1)
    except BrokenPipeError:  # as under `| head`, which is no fault
        os._exit(128 + signal.SIGPIPE)
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        log.error("Error: %s%s. Put that right and run again.", error.strerror or error, where)
        sys.exit(1)
    except MemoryError:
        log.error(
            "Error: Out of memory. Check that --key names no column of ids, or give --expire."
        )
        sys.exit(1)
    finally:
        gc.freeze()  # or the interpreter would walk them all once more on its way out
