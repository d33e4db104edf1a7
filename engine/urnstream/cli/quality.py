"""The commands that judge forecasts and choose settings."""

import json
import logging
import sys
from typing import Annotated, Any

import typer

from urnstream.base.errors import listed
from urnstream.cli.options import Assignments, Config, Inputs, settings_from, settings_options

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
Report = Annotated[
    str | None, typer.Option(metavar="FILE.html", help="Also write a page of charts.")
]
_SHOWN_KEYS = 10

log = logging.getLogger("urnstream")


@settings_options("Input", "Model")
def evaluate(
    inputs: Inputs = None,
    config: Config = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    report: Report = None,
    ordered: Annotated[
        bool, typer.Option("--ordered", help="--outcomes is a scale: add the ranked score.")
    ] = False,
    **flags: Any,
) -> None:
    """Score the forecast before each event, beside simple baselines.

    Example: urnstream evaluate log.csv --key market --outcome result --report report.html
    """
    from urnstream.cli import display, startup, tables
    from urnstream.evaluation.scores import evaluate_with

    settings = settings_from(inputs, config, assignments, flags)
    startup.prepare()
    with display.progress(settings) as watch:
        result = evaluate_with(settings, config, ordered, report, watch)
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        tables.show_tables(result.tables(_SHOWN_KEYS))
    for note in result.notes:
        log.warning("%s", note)
    display.show_counts(result.summary)
    if report:
        log.info("Report: %s", report)


@settings_options(
    "Input",
    "Model",
    "Odds",
    "Quotes",
    leave_out=("quotes", "cross", "inventory", "inventory_file", "fill", "alarm", "alarm_level"),
)
def backtest(
    inputs: Inputs = None,
    config: Config = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
    report: Report = None,
    min_edge: Annotated[float, typer.Option(help="Bet where the edge is over this.")] = 0.05,
    quotes: Annotated[
        bool, typer.Option("--quotes", help="Make a market, in place of betting.")
    ] = False,
    **flags: Any,
) -> None:
    """Bet against a log's odds, from the forecast before each event, and report the result.

    Stakes are 1, unless --kelly is given.

    Example: urnstream backtest log.csv --key team --outcome result --odds H_odds,D_odds,A_odds
    """
    from urnstream.cli import display, startup, tables
    from urnstream.evaluation import provenance
    from urnstream.evaluation.betting import backtest_with, with_quotes

    settings = settings_from(inputs, config, assignments, with_quotes(flags, quotes))
    startup.prepare()
    with display.progress(settings) as watch:
        result = backtest_with(settings, config, min_edge, quotes, report, watch)
    if as_json:
        print(json.dumps(result.to_dict(), allow_nan=False))
    else:
        tables.show_tables(result.tables())
        tables.stdout.print(result.question, result.headline)
    for doubt in provenance.doubts(result.summary):
        log.warning("%s", doubt)
    display.show_counts(result.summary)
    if report:
        log.info("Report: %s", report)


@settings_options("Input")
def fit(
    inputs: Inputs = None,
    config: Config = None,
    assignments: Assignments = None,
    outcomes: Annotated[
        str | None, typer.Option(metavar="A,B,…", help="Default: the log's, sorted.")
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE.toml", help="A file, or - for standard output."
        ),
    ] = "-",
    **flags: Any,
) -> None:
    """Find the prior and half-life with the best log loss, and write them as a config.

    Example: urnstream fit log.csv --key market --outcome result -o fitted.toml
    """
    from urnstream.cli import display, startup
    from urnstream.evaluation.fitting import fit_with

    settings = settings_from(inputs, config, assignments, flags | {"outcomes": outcomes})
    startup.prepare()
    with display.progress(settings) as watch:
        result = fit_with(settings, config, None if output == "-" else output, watch)
    display.show_counts(result.summary)
    if result.events < result.summary.forecast:
        log.info("Fitted to a sample: %s events of %s keys.", f"{result.events:,}", result.keys)
    prior, life = result.settings["prior"], result.settings.get("half_life")
    shares = zip(result.settings["outcomes"], prior, strict=True)
    mean = listed(f"{label} {value / sum(prior):.1%}" for label, value in shares)
    capped = " (the cap: the keys are much alike)" if result.capped else ""
    log.info("Prior: strength %.4g%s, around %s.", sum(prior), capped, mean)
    log.info("Half-life: %s.", f"{life:g} events" if isinstance(life, float) else life or "none")
    log.info(
        "Log loss: %.4f, against %.4f for a flat prior.", result.log_loss, result.flat_log_loss
    )
    if output == "-":
        sys.stdout.buffer.write(result.to_toml().encode())
    else:
        log.info("Use it with: urnstream replay -c %s", output)
