"""The settings of a replay or a run. Flags, config files and Python all give these same names."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from urnstream.base.errors import UrnstreamError


def option(
    panel: str,
    metavar: str,
    description: str,
    *flags: str,
    restart: Literal["inherited", "fixed", "afresh"] = "inherited",
    needs: Sequence[str] = (),
    excludes: Sequence[str] = (),
    model: bool = False,
    tables: bool = False,
    by_outcome: bool = False,
) -> msgspec.Meta:
    """Declare a setting. The first four arguments are for the command line.

    restart: `inherited` comes from the checkpoint when it is left out, `fixed` does too and cannot
        be changed, and `afresh` is not among the checkpoint's job settings.
    needs, excludes: other settings that must, or must not, be given with it. `a|b` means either.
    model: it is an argument of `DirichletState`, and is saved with the state.
    tables: `update_many` and Spark's `forecasts` take it.
    by_outcome: it is a list that may be paired with the outcomes by position.
    """
    return msgspec.Meta(description=description, extra=dict(locals()))


_model = partial(option, "Model", model=True, restart="afresh")
_column = partial(option, "Input", tables=True)
_rows = partial(option, "Output", tables=True)
_quoting = partial(option, "Quotes", tables=True, needs=["quotes"])
_pricing = partial(option, "Odds", tables=True, needs=["odds"])

Text = str | None
Names = str | list[Any] | None
Length = float | str | None
Format = Literal["csv", "jsonl", "parquet"] | None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """None means not given: the saved state's value applies, or else the default."""

    inputs: list[str] = []
    key: Annotated[
        Names,
        _column("COL,…", "The key's columns. Leave out for a single stream.", restart="fixed"),
    ] = None
    outcome: Annotated[
        Text, _column("COL", "The column that says what happened.", restart="fixed")
    ] = None
    time: Annotated[Text, _column("COL", "The column of event times.")] = None
    weight: Annotated[Text, _column("COL", "The column of event weights.", restart="fixed")] = None
    counts: Annotated[
        Names,
        _column(
            "COL,…",
            "In place of --outcome: a column of counts for each.",
            by_outcome=True,
            excludes=["outcome", "alarm"],
        ),
    ] = None
    pending: Annotated[
        bool | None,
        _column(
            "", "A record with no outcome is a price or a fill, not a fault.", excludes=["counts"]
        ),
    ] = None
    event_id: Annotated[
        Text, _column("COL", "Pairs prices and fills with their result.", needs=["pending"])
    ] = None
    time_format: Annotated[
        Text,
        _column(
            "FORMAT",
            "day-first, month-first, year-first, s, ms, us, ns, spreadsheet or a % pattern.",
        ),
    ] = None
    timezone: Annotated[
        Text, _column("ZONE", "The zone of times that name none. Default: UTC.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        option("Input", "point|comma", "The decimal mark, where 1,234 leaves it in doubt."),
    ] = None
    input_format: Annotated[
        Format | Literal["lines"],
        option("Input", "FORMAT", "csv, jsonl, parquet or lines. Default: by extension."),
    ] = None
    columns: Annotated[
        Names, option("Input", "NAME,…", "The columns of a CSV that has no header.")
    ] = None
    explode: Annotated[
        Text, _column("PATH", "A record for each element of the arrays on it.", restart="fixed")
    ] = None
    derive: Annotated[
        list[str] | None, _column("NAME=SQL", "A column computed from the record. May repeat.")
    ] = None
    where: Annotated[Text, _column("SQL", "Keep the records for which this is true.")] = None
    moves: Annotated[
        bool | None,
        _column(
            "",
            "--outcome is a number: count down, flat or up from the key's last.",
            restart="fixed",
            excludes=["counts", "markets", "open", "event_id"],
        ),
    ] = None
    encoding: Annotated[Text, option("Input", "NAME", "Of text files. Default: utf-8.")] = None
    on_error: Annotated[
        Literal["skip", "fail"],
        option(
            "Input",
            "skip|fail",
            "Set a bad record aside (the default), or stop at it.",
            restart="afresh",
        ),
    ] = "skip"
    sort: Annotated[
        bool | None, option("Input", "", "Put a replay's events in time order.", needs=["time"])
    ] = None
    accept_gaps: Annotated[
        bool,
        option(
            "Input", "", "Go on where input expired or was rotated away unread.", restart="afresh"
        ),
    ] = False

    outcomes: Annotated[
        Names,
        _model(
            "A,B,…", "The labels, in order. A replay can find them itself.", restart="inherited"
        ),
    ] = None
    prior: Annotated[
        float | str | list[float] | dict[str, float] | None,
        _model("PRIOR", "Pseudo-counts, as 0.5 or 4,3,3 or H=4,D=3. Default: 1."),
    ] = None
    horizon: Annotated[
        int | None, _model("N", "Count intervals cover the next N events. Default: 100.")
    ] = None
    level: Annotated[
        float | None, _model("P", "The probability in each interval. Default: 0.95.")
    ] = None
    half_life: Annotated[
        Length, _model("N|TIME", "Forget by half every N events, or every 7d, 12h, …")
    ] = None
    window: Annotated[
        Length, _model("N|TIME", "Count only a key's last N events, or its last 1h, …")
    ] = None
    adaptive: Annotated[bool | None, _model("", "Learn a shared prior and how fast to forget.")] = (
        None
    )
    context: Annotated[
        Names, _model("COL,…", "Columns known before each event. Implies --adaptive.")
    ] = None
    previous: Annotated[
        int | None, _model("N", "Heed the key's last N outcomes. Implies --adaptive.")
    ] = None
    markets: Annotated[
        Text,
        _model(
            "FILE", "Each key's own outcomes: key, outcome, prior, status.", restart="inherited"
        ),
    ] = None
    open: Annotated[
        bool | None,
        _model("", "Take labels as they come, and allow for unseen ones.", restart="inherited"),
    ] = None
    expire: Annotated[
        Text, _model("TIME", "Drop a key that has been idle this long in event time.")
    ] = None
    dispersion: Annotated[
        Literal["auto", "model"] | None,
        _model("auto|model", "Widen intervals where data demand it (default), or never."),
    ] = None
    intervals: Annotated[
        bool | None, _model("", "Give intervals (the default), or probabilities only.")
    ] = None

    output: Annotated[
        Text,
        option(
            "Output",
            "PATH",
            "A file, kafka://host:port/topic, or - for standard output.",
            "-o",
            restart="afresh",
        ),
    ] = None
    output_format: Annotated[
        Format,
        option(
            "Output", "FORMAT", "csv, jsonl or parquet. Default: by extension.", restart="afresh"
        ),
    ] = None
    emit: Annotated[
        Literal["after", "before"] | None,
        _rows("after|before", "The forecast after each event (default), or before it."),
    ] = None
    layout: Annotated[
        Literal["wide", "long"] | None,
        _rows("wide|long", "A row for each event (default), or event and outcome."),
    ] = None
    top: Annotated[int | None, _rows("N", "Long rows for the N likeliest outcomes only.")] = None
    keep: Annotated[Names, _rows("COL,…", "Input columns to carry through to the output.")] = None
    rejects: Annotated[
        Text,
        option(
            "Output",
            "PATH",
            "Where bad records go. Default: by the state or output.",
            restart="afresh",
        ),
    ] = None

    quotes: Annotated[
        bool | None, _quoting("", "Add a bid and an ask for each outcome.", needs=[])
    ] = None
    tick: Annotated[
        float | str | None, _quoting("STEP", "A step, tapered or betfair. Default: 0.01.")
    ] = None
    spread_sds: Annotated[
        float | None, _quoting("N", "Standard deviations on each side. Default: 1.")
    ] = None
    min_spread: Annotated[float | None, _quoting("PRICE", "Added to every spread. Default: 0.")] = (
        None
    )
    min_events: Annotated[
        float | None, _quoting("N", "Quote no key that has seen fewer. Default: 10.")
    ] = None
    stale: Annotated[Text, _quoting("TIME", "Quote no key that has been silent this long.")] = None
    cross: Annotated[
        bool | None, _quoting("", "Let our quotes cross the book.", needs=["quotes", "lay"])
    ] = None
    inventory: Annotated[
        Names,
        _quoting(
            "COL,…", "Your position in each outcome.", by_outcome=True, excludes=["inventory_file"]
        ),
    ] = None
    inventory_file: Annotated[
        Text, _quoting("FILE", "The same as key, outcome, position; reloaded.")
    ] = None
    risk_aversion: Annotated[
        float | None, _quoting("N", "Skew for each contract held. Default: 0.001.")
    ] = None
    max_position: Annotated[
        float | None, _quoting("N", "Quote no side that adds to a net exposure this large.")
    ] = None
    alarm: Annotated[
        Names,
        _quoting(
            "P,…|change", "Test each key against these, or for change.", needs=[], by_outcome=True
        ),
    ] = None
    alarm_level: Annotated[
        float | None, _quoting("P", "The chance of a false alarm. Default: 0.01.", needs=["alarm"])
    ] = None

    odds: Annotated[
        Names,
        _pricing("COL,…", "The odds at which to back each outcome.", needs=[], by_outcome=True),
    ] = None
    lay: Annotated[
        Names, _pricing("COL,…", "The odds at which to lay each outcome.", by_outcome=True)
    ] = None
    odds_format: Annotated[
        Literal["decimal", "price", "cents", "american", "fractional"] | None,
        _pricing(
            "FORMAT", "decimal, price, cents, american or fractional. Default: decimal or price."
        ),
    ] = None
    fill: Annotated[
        Names,
        _pricing(
            "COL,…",
            "Contracts bought (+) or sold (−).",
            needs=[],
            by_outcome=True,
            excludes=["counts"],
        ),
    ] = None
    margin: Annotated[
        Literal["multiplicative", "power", "shin"] | None,
        _pricing("METHOD", "multiplicative (default), power or shin."),
    ] = None
    market_prior: Annotated[
        float | str | None, _pricing("N|learn", "Use the price as a prior worth N events.")
    ] = None
    kelly: Annotated[
        float | None,
        _pricing(
            "SHARE", "Of the Kelly stake. Left out, rows give it all and a backtest stakes 1."
        ),
    ] = None
    fee: Annotated[
        float | None,
        _pricing(
            "RATE", "A fee of RATE·price·(1 − price) on a contract.", needs=["odds|quotes|fill"]
        ),
    ] = None
    commission: Annotated[
        float | None, _pricing("RATE", "A share of an event's net winnings.", needs=["odds|fill"])
    ] = None

    state: Annotated[
        Text,
        option(
            "State", "DIR", "Keep checkpoints here, and go on from the last one.", restart="afresh"
        ),
    ] = None
    checkpoint_every: Annotated[
        Text,
        option(
            "State",
            "TIME",
            "Default: 1s, 0.1s live to Kafka, or longer while it is costly.",
            restart="afresh",
        ),
    ] = None
    catch_up: Annotated[
        bool,
        option(
            "State",
            "",
            "First count, in silence, the input whose rows the output topic already has.",
            restart="afresh",
        ),
    ] = False

    connectors: dict[str, dict[str, Any]] = {}
    """Each connector's own table of the config, by its name."""

    def model(self) -> dict[str, Any]:
        """The arguments of `DirichletState` that were given."""
        given = {name: getattr(self, name) for name in DECLARED if DECLARED[name]["model"]}
        given |= {"outcomes": split(self.outcomes or self.counts), "prior": by_label(self.prior)}
        if self.moves:
            from urnstream.events.fields import MOVES  # `--help` must not wait for the engine

            given["outcomes"] = given["outcomes"] or list(MOVES)
        given |= {"markets": True if self.markets else None, "context": split(self.context)}
        return {name: value for name, value in given.items() if value is not None}

    def finds_outcomes(self) -> bool:
        return not (self.outcomes or self.counts or self.markets or self.open or self.moves)


HINTS = {name: h for name, h in Settings.__annotations__.items() if hasattr(h, "__metadata__")}
DECLARED: dict[str, dict[str, Any]] = {name: h.__metadata__[0].extra for name, h in HINTS.items()}
"""The arguments of each setting's `option`."""


def in_panels(*panels: str) -> dict[str, Any]:
    """The names and annotations of the settings that the command line shows in these panels."""
    return {name: hint for name, hint in HINTS.items() if DECLARED[name]["panel"] in panels}


def given_for(kind: Any, settings: Settings) -> dict[str, Any]:
    """The settings that were given, among the fields of a dataclass."""
    given = {field.name: getattr(settings, field.name, None) for field in dataclasses.fields(kind)}
    return {name: value for name, value in given.items() if value is not None}


def unmet_need(settings: Settings, name: str) -> str | None:
    """The first setting that this one needs and that was not given."""
    choices = (need.split("|") for need in DECLARED[name]["needs"])
    return next(
        (names[0] for names in choices if not any(getattr(settings, n) for n in names)), None
    )


def check_combination(settings: Settings) -> None:
    for name in (name for name in DECLARED if getattr(settings, name)):
        if need := unmet_need(settings, name):
            raise UrnstreamError(f"{flag(name)} needs {flag(need)}. Give that too.")
        for other in DECLARED[name]["excludes"]:
            if getattr(settings, other):
                raise UrnstreamError(f"{flag(name)} cannot go with {flag(other)}. Give only one.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def split(names: Names) -> list[Any] | None:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")] if names.strip() else []
    return names


def by_label(given: Any) -> Any:
    """
    >>> by_label("H=4,D=3"), by_label("4,3"), by_label("4")
    ({'H': '4', 'D': '3'}, ['4', '3'], '4')
    """
    if isinstance(given, str) and "=" in given:
        pairs = (part.rpartition("=") for part in given.split(","))
        return {label.strip(): value for label, _, value in pairs}
    return split(given) if isinstance(given, str) and "," in given else given
