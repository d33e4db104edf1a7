"""The settings of a replay or a run. Flags, config files and Python all give these same names."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from urnstream.base.errors import UrnstreamError, quoted


def option(panel: str, metavar: str, description: str, *flags: str) -> msgspec.Meta:
    """How a setting appears on the command line."""
    extra = {"panel": panel, "metavar": metavar, "flags": flags}
    return msgspec.Meta(description=description, extra=extra)


_SEE_HELP = "See `urnstream replay --help`. Those under 'Options' are flags only."

Text = str | None
Names = str | list[Any] | None
Length = float | str | None
Format = Literal["csv", "jsonl", "parquet"] | None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """None means not given: the saved state's value applies, or else the default."""

    inputs: list[str] = []
    key: Annotated[
        Names, option("Input", "COL,…", "The key's columns. Leave out for a single stream.")
    ] = None
    outcome: Annotated[Text, option("Input", "COL", "The column that says what happened.")] = None
    time: Annotated[Text, option("Input", "COL", "The column of event times.")] = None
    weight: Annotated[Text, option("Input", "COL", "The column of event weights.")] = None
    counts: Annotated[
        Names, option("Input", "COL,…", "In place of --outcome: a column of counts for each.")
    ] = None
    time_format: Annotated[
        Text, option("Input", "FORMAT", "day-first, month-first, s, ms, us, ns or a % pattern.")
    ] = None
    timezone: Annotated[
        Text, option("Input", "ZONE", "The zone of times that name none. Default: UTC.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None,
        option("Input", "point|comma", "The decimal mark, where 1,234 leaves it in doubt."),
    ] = None
    input_format: Annotated[
        Format, option("Input", "FORMAT", "csv, jsonl or parquet. Default: by extension.")
    ] = None
    encoding: Annotated[str, option("Input", "NAME", "Of text files. Default: utf-8.")] = "utf-8"
    on_error: Annotated[
        Literal["skip", "fail"],
        option("Input", "skip|fail", "Set a bad record aside (the default), or stop at it."),
    ] = "skip"
    sort: Annotated[bool, option("Input", "", "Put a replay's events in time order.")] = False
    accept_gaps: Annotated[
        bool, option("Input", "", "Go on where input expired or was rotated away unread.")
    ] = False

    outcomes: Annotated[
        Names, option("Model", "A,B,…", "The labels, in order. A replay can find them itself.")
    ] = None
    prior: Annotated[
        float | str | list[float] | dict[str, float] | None,
        option("Model", "PRIOR", "Pseudo-counts, as 0.5 or 4,3,3 or H=4,D=3. Default: 1."),
    ] = None
    horizon: Annotated[
        int | None, option("Model", "N", "Count intervals cover the next N events. Default: 100.")
    ] = None
    level: Annotated[
        float | None, option("Model", "P", "The probability in each interval. Default: 0.95.")
    ] = None
    half_life: Annotated[
        Length, option("Model", "N|TIME", "Forget by half every N events, or every 7d, 12h, …")
    ] = None
    window: Annotated[
        Length, option("Model", "N|TIME", "Count only a key's last N events, or its last 1h, …")
    ] = None
    adaptive: Annotated[
        bool | None, option("Model", "", "Learn a shared prior and how fast to forget.")
    ] = None
    markets: Annotated[
        Text, option("Model", "FILE", "Each key's own outcomes: key, outcome, prior, status.")
    ] = None
    open: Annotated[
        bool | None, option("Model", "", "Take labels as they come, and allow for unseen ones.")
    ] = None
    expire: Annotated[
        Text, option("Model", "TIME", "Drop a key that has been idle this long in event time.")
    ] = None
    dispersion: Annotated[
        Literal["auto", "model"] | None,
        option("Model", "auto|model", "Widen intervals where data demand it (default), or never."),
    ] = None
    intervals: Annotated[
        bool | None, option("Model", "", "Give intervals (the default), or probabilities only.")
    ] = None

    output: Annotated[
        Text,
        option(
            "Output", "PATH", "A file, kafka://host:port/topic, or - for standard output.", "-o"
        ),
    ] = None
    output_format: Annotated[
        Format, option("Output", "FORMAT", "csv, jsonl or parquet. Default: by extension.")
    ] = None
    emit: Annotated[
        Literal["after", "before"] | None,
        option("Output", "after|before", "The forecast after each event (default), or before it."),
    ] = None
    layout: Annotated[
        Literal["wide", "long"] | None,
        option("Output", "wide|long", "A row for each event (default), or event and outcome."),
    ] = None
    top: Annotated[
        int | None, option("Output", "N", "Long rows for the N likeliest outcomes only.")
    ] = None
    keep: Annotated[
        Names, option("Output", "COL,…", "Input columns to carry through to the output.")
    ] = None
    rejects: Annotated[
        Text, option("Output", "PATH", "Where bad records go. Default: by the state or output.")
    ] = None

    quotes: Annotated[
        bool | None, option("Quotes", "", "Add a bid and an ask for each outcome.")
    ] = None
    tick: Annotated[
        float | str | None, option("Quotes", "STEP", "A step, tapered or betfair. Default: 0.01.")
    ] = None
    spread_sds: Annotated[
        float | None, option("Quotes", "N", "Standard deviations on each side. Default: 1.")
    ] = None
    min_spread: Annotated[
        float | None, option("Quotes", "PRICE", "Added to every spread. Default: 0.")
    ] = None
    min_events: Annotated[
        float | None, option("Quotes", "N", "Quote no key with a lower count. Default: 10.")
    ] = None
    stale: Annotated[
        Text, option("Quotes", "TIME", "Quote no key that has been silent this long.")
    ] = None
    inventory: Annotated[Names, option("Quotes", "COL,…", "Your position in each outcome.")] = None
    inventory_file: Annotated[
        Text, option("Quotes", "FILE", "The same as key, outcome, position; reloaded.")
    ] = None
    risk_aversion: Annotated[
        float | None, option("Quotes", "N", "Skew for each contract held. Default: 0.001.")
    ] = None
    max_position: Annotated[
        float | None, option("Quotes", "N", "Quote no side that would pass this position.")
    ] = None
    alarm: Annotated[
        Names, option("Quotes", "P,…", "Test each key against these probabilities.")
    ] = None
    alarm_level: Annotated[
        float | None, option("Quotes", "P", "The chance of a false alarm. Default: 0.01.")
    ] = None

    odds: Annotated[Names, option("Odds", "COL,…", "Decimal odds or prices for each outcome.")] = (
        None
    )
    margin: Annotated[
        Literal["multiplicative", "power", "shin"] | None,
        option("Odds", "METHOD", "multiplicative (default), power or shin."),
    ] = None
    market_prior: Annotated[
        float | str | None, option("Odds", "N|learn", "Use the price as a prior worth N events.")
    ] = None
    kelly: Annotated[
        float | None, option("Odds", "SHARE", "The share of the Kelly stake. Default: 1.")
    ] = None
    fee: Annotated[
        float | None, option("Odds", "RATE", "A fee of RATE·price·(1 − price) on a contract.")
    ] = None
    commission: Annotated[float | None, option("Odds", "RATE", "A share of winnings.")] = None

    state: Annotated[
        Text, option("State", "DIR", "Keep checkpoints here, and go on from the last one.")
    ] = None
    checkpoint_every: Annotated[
        Text, option("State", "TIME", "Default: 1s, or longer while checkpoints are costly.")
    ] = None

    connectors: dict[str, dict[str, Any]] = {}
    """Each connector's own table of the config, by its name."""

    def model(self) -> dict[str, Any]:
        """The arguments of `DirichletState` that were given."""
        names = ("horizon", "level", "half_life", "window", "dispersion", "adaptive", "intervals")
        given = {name: getattr(self, name) for name in (*names, "open", "expire")}
        given |= {"outcomes": split(self.outcomes or self.counts), "prior": _prior(self.prior)}
        given |= {"markets": True if self.markets else None}
        return {name: value for name, value in given.items() if value is not None}

    def finds_outcomes(self) -> bool:
        return not (self.outcomes or self.counts or self.markets or self.open)


def in_panels(*panels: str) -> dict[str, Any]:
    """The names and annotations of the settings that the command line shows in these panels."""
    hints = {n: h for n, h in Settings.__annotations__.items() if hasattr(h, "__metadata__")}
    return {n: hint for n, hint in hints.items() if hint.__metadata__[0].extra["panel"] in panels}


def split(names: Names) -> list[Any] | None:
    if isinstance(names, str):
        return [name.strip() for name in names.split(",")] if names.strip() else []
    return names


def _prior(prior: Any) -> Any:
    if isinstance(prior, str) and "=" in prior:
        pairs = (part.rpartition("=") for part in prior.split(","))
        return {label.strip(): value for label, _, value in pairs}
    return split(prior) if isinstance(prior, str) and "," in prior else prior


def gather(given: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> Settings:
    """The settings in a config file, overridden by those given."""
    values = _read(Path(config)) if config else {}
    for name, value in given.items():
        if isinstance(value, dict) and name not in Settings.__struct_fields__:
            values[name] = values.get(name, {}) | value
        elif value is not None:
            values[name] = _plain(value)
    if isinstance(values.get("inputs"), str):
        values["inputs"] = [values["inputs"]]
    known = Settings.__struct_fields__
    for name in [name for name in values if name not in known]:
        if not isinstance(values[name], dict):
            close = difflib.get_close_matches(name, known, 1, cutoff=0.75)
            remedy = f"Did you mean {close[0]!r}?" if close else _SEE_HELP
            raise UrnstreamError(f"There is no setting {quoted(name)}. {remedy}")
        values["connectors"] = {**values.get("connectors", {}), name: values.pop(name)}
    for name, hint in in_panels("Model", "Quotes", "Odds").items():
        if hint.__origin__ == float | None and isinstance(values.get(name), str):
            with suppress(ValueError):  # msgspec takes only JSON's spellings, and .5 is not one
                values[name] = float(values[name])
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        name = re.findall(r"at `\$\.(\w+)", str(error))[-1]
        meta = getattr(Settings.__annotations__[name], "__metadata__", None)
        usage = f"{meta[0].extra['metavar']}: {meta[0].description}" if meta else f"({error})"
        raise UrnstreamError(
            f"{name} cannot be {quoted(values[name])}. Use --{name.replace('_', '-')} {usage}"
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _read(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UrnstreamError(
            f"Cannot read the config {path}: {error}. Give TOML in UTF-8."
        ) from None
    values = {name.replace("-", "_"): value for name, value in table.items()}
    if isinstance(values.get("no_intervals"), bool):
        values["intervals"] = not values.pop("no_intervals")
    return values
