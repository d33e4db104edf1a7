"""What a restart takes from its checkpoint, and what it may not change."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.checkpoints.format import Header
from urnstream.events.fields import Fields
from urnstream.markets.columns import column_names
from urnstream.model.settings import Model
from urnstream.pipeline.settings import Settings, in_panels, split

_INHERITED = (
    *("key", "outcome", "time", "weight", "time_format", "timezone", "decimal"),
    *("counts", "outcomes", "markets", "open", "emit", "layout", "top", "keep"),
    *in_panels("Quotes", "Odds"),
)


def inheritable(settings: Settings) -> dict[str, Any]:
    given = {name: getattr(settings, name) for name in _INHERITED}
    given |= {name: split(given[name]) for name in ("key", "outcomes", "counts", "keep")}
    return {name: value for name, value in given.items() if value is not None}


def same_job(settings: Settings, saved: Header) -> bool:
    model = Model.checked(saved.settings)
    changed = Model.checked(model.settings_with(settings.model()))
    return changed == model and saved.job | inheritable(settings) == saved.job


def inherit(settings: Settings, job: dict[str, Any]) -> Settings:
    given = inheritable(settings)
    for role in given.keys() & {"key", "outcome", "weight"} if job else ():
        if str(given[role] or None).casefold() != str(job.get(role) or None).casefold():
            raise UrnstreamError(
                f"The state was counted with --{role} {quoted(job.get(role))}, not "
                f"{quoted(given[role])}. Use another --state. If the column has only been renamed, "
                f"`urnstream merge {settings.state} -o DIR` makes a copy that takes any."
            )
    if job.get("outcomes") != (job | given).get("outcomes"):
        _require_same_pairing(job, given)
    if settings.quotes is False:
        quoting = in_panels("Quotes").keys() - {"alarm", "alarm_level"}
        job = {name: value for name, value in job.items() if name not in quoting}
    return replace(settings, **job | given)


def _require_same_pairing(job: dict[str, Any], given: dict[str, Any]) -> None:
    """Lists that go with the outcomes by position must be given afresh when those move."""
    for name in job.keys() & {"counts", "odds", "inventory", "alarm"}:
        if given.get(name, job[name]) == job[name] and "=" not in str(job[name]):
            raise UrnstreamError(
                f"The outcomes have changed, and --{name} {quoted(job[name])} goes with their old "
                f"order. Give --{name} in the new one."
            )


def fields_of(settings: Settings) -> Fields:
    key, counts, keep = map(split, (settings.key, settings.counts, settings.keep))
    if counts and settings.outcome:
        raise UrnstreamError("Rows hold either an --outcome or --counts. Give only one.")
    fields = Fields.of(key, settings.outcome, settings.time, settings.weight, counts, keep)
    numbers = column_names(settings.odds) + column_names(settings.inventory)
    return dataclasses.replace(fields, numbers=numbers)
