"""Finding connectors, the built-in ones too, through entry points."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from urnstream.base.errors import UrnstreamError, listed, quoted
from urnstream.base.objects import is_object
from urnstream.contract import Position


def scheme_of(target: str) -> str:
    """The connector's name: `kafka` for kafka://host/topic, `file` for a path, `-` or an object."""
    match = re.match(r"([a-z][a-z0-9+.-]+)://", target)
    return match[1] if match and not is_object(target) else "file"


def factory(kind: str, scheme: str) -> Any:
    """What makes the `source` or `sink` of a scheme from its request."""
    installed = _installed(kind)
    if scheme not in installed.names:
        raise UrnstreamError(
            f"No {kind} handles {scheme}://. Use one of {listed(sorted(installed.names))}, "
            "or install a connector for it."
        )
    return installed[scheme].load()


def source_function(name: str, function: str) -> Any:
    """An optional function of a source's module, or None."""
    installed = _installed("source")
    module = import_module(installed[name].module) if name in installed.names else None
    return getattr(module, function, None)


def overlap(name: str, first: Position, second: Position) -> bool:
    """Whether two positions of a source cover some of the same records."""
    if overlaps := source_function(name, "overlaps"):
        return bool(overlaps(first, second))
    return bool(first.keys() & second.keys())


def all_built_in() -> bool:
    modules = (entry.module for kind in ("source", "sink") for entry in _installed(kind))
    return all(module.startswith("urnstream_connectors.") for module in modules)


def check_tables(names: Iterable[str]) -> None:
    for name in names:
        if name not in _installed("source").names | _installed("sink").names:
            raise UrnstreamError(
                f"The settings have a table {quoted(name)}, which names no connector. "
                "Put settings at the top level of the config."
            )


@cache
def _installed(kind: str) -> EntryPoints:
    return _of_every_package().select(group=f"urnstream.{kind}s")


_of_every_package = cache(entry_points)  # each call reads every package's list
