"""What a restart takes from its checkpoint, and what it may not change."""

import json
import logging
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from urnstream.base.errors import UrnstreamError, as_typed, quoted
from urnstream.checkpoints.format import Header
from urnstream.model.settings import Model
from urnstream.pipeline.settings import DECLARED, Settings, split, unmet_need
from urnstream.pipeline.shaped_source import require_same_shape

_CLOCK_SETTINGS = ("time", "timezone")  # a new log may well need others, so they may change

log = logging.getLogger("urnstream")


def inheritable(settings: Settings) -> dict[str, Any]:
    """The settings that were given, and that a checkpoint keeps as its `job`."""
    names = (name for name, declared in DECLARED.items() if declared["restart"] != "afresh")
    given = {name: getattr(settings, name) for name in names}
    given |= {name: split(given[name]) for name in ("key", "outcomes", "counts", "keep", "columns")}
    return {name: value for name, value in given.items() if value is not None}


def row_settings(settings: Settings, model: Model) -> dict[str, Any]:
    """Plain JSON that is equal for two runs that turn the same input into the same rows."""
    values = inheritable(settings) | model.settings()
    # A file may lie elsewhere on another machine, or have another ending.
    values |= {"inventory_file": bool(settings.inventory_file), "input_format": None}
    plain = json.loads(json.dumps(values))
    return {name: v for name, v in plain.items() if v is not False and v not in (None, [])}


def same_job(settings: Settings, saved: Header) -> bool:
    """Whether the settings change nothing that the checkpoint has."""
    model = Model.checked(saved.settings)
    try:
        changed = Model.checked(model.settings_with(settings.model()))
    except UrnstreamError:  # they contradict each other, as a half-life and a window do
        return False
    return changed == model and saved.job | inheritable(settings) == saved.job


def inherit(settings: Settings, saved: Header | None, follow: bool) -> Settings:
    """The settings, with the checkpoint's for those left out. Refuses a change of a fixed one."""
    given, job = inheritable(settings), dict(saved.job) if saved else {}
    if settings.sort and follow:
        raise UrnstreamError("--sort needs a replay, since a live feed has no end. Leave it out.")
    for name in given if job else ():
        same = str(given[name] or None).casefold() == str(job.get(name) or None).casefold()
        if DECLARED[name]["restart"] == "fixed" and not same:
            raise UrnstreamError(
                f"The state was counted with --{name} {as_typed(job.get(name))}, not "
                f"{as_typed(given[name])}. Use another --state. If the column has only been "
                f"renamed, `urnstream merge {settings.state} -o DIR` makes a copy that takes any."
            )
        if name in _CLOCK_SETTINGS and job.get("time") and not same:
            log.warning(
                "The state's times were read with --%s %s. New events go on from them with %s.",
                *(name, as_typed(job.get(name)), as_typed(given[name])),
            )
    if saved and job:
        require_same_shape(job | {"context": saved.settings.get("context")}, job | given)
    if job.get("outcomes") != (job | given).get("outcomes"):
        _require_same_pairing(job, given)
    # An --input-format was for the earlier inputs, so it is not kept for files of another ending.
    other_kind = saved and not _endings(saved.inputs) & _endings(settings.inputs)
    if other_kind and job.get("input_format") != "lines":  # which no ending could tell
        job.pop("input_format", None)
    both = replace(settings, **job | given)
    # What was inherited goes when the switch that it needs is turned off.
    return replace(both, **{name: None for name in job.keys() - given if unmet_need(both, name)})


def continued(saved: Settings, given: Settings) -> Settings:
    """The settings of a finished run, with those that a question about its state changes."""
    changes = inheritable(given)
    excluded = {other: None for name in changes for other in DECLARED[name]["excludes"]}
    return replace(saved, **excluded | changes)


def require_same_settlement(job: dict[str, Any], settings: Settings) -> None:
    """For a state with open positions, which their results must still be able to find."""
    for name in ("event_id", "fill") if job else ():
        if bool(job.get(name)) != bool(getattr(settings, name)):
            how = f"{'with' if job.get(name) else 'without'} --{name.replace('_', '-')}"
            raise UrnstreamError(
                f"The state holds positions that were taken {how}. "
                "Keep to that until their results have settled them."
            )


def _endings(inputs: list[str]) -> set[str]:
    return {"-" if name == "-" else Path(name).suffix.lower() for name in inputs}


def _require_same_pairing(job: dict[str, Any], given: dict[str, Any]) -> None:
    """Lists that go with the outcomes by position must be given afresh when those move."""
    for name, old in job.items():
        in_order = (
            DECLARED[name]["by_outcome"] and len(split(old) or ()) > 1 and "=" not in str(old)
        )
        if in_order and given.get(name, old) == old:
            raise UrnstreamError(
                f"The outcomes have changed, and --{name} {quoted(old)} goes with their old "
                f"order. Give --{name} in the new one."
            )
