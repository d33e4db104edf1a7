"""Making `Settings` from a config file, flags and keywords."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.pipeline.settings import DECLARED, HINTS, Settings, flag

_SEE_HELP = "See `urnstream replay --help`. Those under 'Options' are flags only."


def gather(given: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> Settings:
    """The settings in a config file, overridden by those given."""
    values, known = _read(Path(config)) if config else {}, Settings.__struct_fields__
    if hasattr(given.get("inputs"), "columns"):
        raise UrnstreamError(
            "This reads files and topics, not a table. For a table, call "
            "DirichletState(...).update_many(table, key=..., outcome=...)."
        )
    for name, value in given.items():
        if isinstance(value, dict) and name not in known:  # a connector's table
            values[name] = values.get(name, {}) | value
        elif name == "prior" and _is_labelled(value):
            from urnstream.base.labels import as_label  # `--help` must not wait for Arrow

            values[name] = {as_label(label, "outcome"): _plain(n) for label, n in value.items()}
        elif value is not None:
            values[name] = _plain(value)
    for name in ("inputs", "derive"):
        if isinstance(values.get(name), str):
            values[name] = [values[name]]
    if isinstance(values.get("derive"), dict):
        values["derive"] = [f"{name}={sql}" for name, sql in values["derive"].items()]
    for name in [name for name in values if name not in known]:
        if not isinstance(values[name], dict):
            close = difflib.get_close_matches(name, known, 1, cutoff=0.75)
            remedy = f"Did you mean {close[0]!r}?" if close else _SEE_HELP
            raise UrnstreamError(f"There is no setting {quoted(name)}. {remedy}")
        values["connectors"] = {**values.get("connectors", {}), name: values.pop(name)}
    return _converted(values)


def _converted(values: dict[str, Any]) -> Settings:
    for name, hint in HINTS.items():
        if hint.__origin__ == float | None and isinstance(values.get(name), str):
            with suppress(ValueError):  # msgspec takes only JSON's spellings, and .5 is not one
                values[name] = float(values[name])
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        name = re.findall(r"`\$\.(\w+)", str(error))[-1]
        remedy = f"{error}."
        if declared := DECLARED.get(name):
            remedy = f"Use {flag(name)} {declared['metavar']}: {declared['description']}"
        raise UrnstreamError(f"{name} cannot be {quoted(values[name])}. {remedy}") from None


def _is_labelled(prior: Any) -> bool:
    """Whether it is a mapping, or a pandas Series whose index is more than positions."""
    if isinstance(prior, Mapping):
        return True
    return hasattr(prior, "items") and list(prior.keys()) != list(range(len(prior)))


def _plain(value: Any) -> Any:
    """A Python value as a config file would give it."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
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
