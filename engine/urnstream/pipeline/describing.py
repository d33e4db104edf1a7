"""A run's settings, for people to read."""

from collections.abc import Mapping
from typing import Any

from urnstream.pipeline.settings import flag

_LISTED = 12


def in_effect(job: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that say what a run did, from its job's and its model's settings.

    >>> in_effect({"min_events": 0}, {"intervals": False, "open": False, "previous": 0})
    {'--no-intervals': True, '--min-events': 0}
    """
    flags = {"--no-intervals": True} if not model["intervals"] else {}
    turned_on = {name: value for name, value in model.items() if value and name != "intervals"}
    if job.get("markets") or model["open"]:  # the model's is only a switch, which `open` turns on
        turned_on.pop("markets", None)
    for name, value in {**job, **turned_on}.items():
        if value is not None and value is not False and value != []:
            flags[flag(name)] = value
    return flags


def spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        value = [f"{name}={item}" for name, item in value.items()]
    if isinstance(value, list | tuple):
        rest = len(value) - _LISTED
        return ", ".join(map(spelled, value[:_LISTED])) + f" and {rest:,} more" * (rest > 0)
    return "yes" if value is True else f"{value:.10g}" if isinstance(value, float) else str(value)
