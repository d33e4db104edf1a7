"""The settings of the model, checked and put in one form."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any, Self

from urnstream.base.errors import UrnstreamError, as_typed, listed, quoted
from urnstream.base.labels import as_label
from urnstream.kernels.counting.context import MAX_COLUMNS, MAX_PREVIOUS
from urnstream.kernels.counting.own_outcomes import MAX_OUTCOMES

MAX_HORIZON = 1_000_000
MIN_PRIOR = 1e-12
MAX_WEIGHT = 1e18

Prior = float | Iterable[float] | Mapping[Any, float]
SpanLike = float | str | timedelta

_SPANS = ("half_life", "window", "expire")
_SECONDS = {"ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365.25 * 86400}
_DURATION_PART = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+) *(ms|min|[smhdwy]) *")


@dataclass(frozen=True)
class Span:
    """A number of events, or of seconds of event time."""

    length: float
    timed: bool

    @classmethod
    def parse(cls, value: SpanLike, name: str) -> Self:
        """
        >>> Span.parse("1h30m", "half_life"), Span.parse("500", "half_life").timed
        (Span(length=5400.0, timed=True), False)
        """
        length, timed = math.nan, True
        if isinstance(value, timedelta):
            length = value.total_seconds()
        elif isinstance(value, str) and not _DURATION_PART.sub("", value).strip():
            parts = _DURATION_PART.findall(value)
            length = sum(float(n) * _SECONDS[unit.replace("min", "m")] for n, unit in parts)
        elif isinstance(value, str | Real):
            length, timed = as_number(value), False
        if not 0 < length < math.inf:
            raise UrnstreamError(
                f"{name} is {quoted(value)}. Give a positive number of events, such as 500, "
                f"or a duration in {', '.join(_SECONDS)}, such as '7d'."
            )
        return cls(length, timed)

    @classmethod
    def duration(cls, value: SpanLike, name: str) -> float:
        """The seconds of a setting that cannot be a number of events."""
        if not (span := cls.parse(value, name)).timed:
            raise UrnstreamError(f"{name} is {quoted(value)}. Give a unit, as in '{value}s'.")
        return span.length

    def setting(self) -> float | str:
        """The value that parses to this span."""
        if not self.timed:
            return self.length
        unit = next((u for u in "dhm" if self.length % _SECONDS[u] == 0), "s")
        return f"{self.length / _SECONDS[unit]!r}".removesuffix(".0") + unit


@dataclass(frozen=True)
class Model:
    """What `DirichletState` was built with."""

    outcomes: tuple[str, ...]
    prior: tuple[float, ...]
    horizon: int
    level: float
    half_life: Span | None
    window: Span | None
    dispersion: str
    adaptive: bool
    intervals: bool
    markets: bool
    """Whether each key has outcomes of its own. `outcomes` are then those of an unlisted key."""
    open: bool
    expire: Span | None
    context: tuple[str, ...]
    previous: int
    flat_prior: float
    """The prior of an outcome that is added without one."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        markets = bool(given["open"]) or not (given["markets"] is None or given["markets"] is False)
        outcomes = check_outcomes(given["outcomes"], optional=markets)
        flat = isinstance(given["prior"], str) or not isinstance(given["prior"], Iterable)
        spans: dict[str, Any] = {
            n: None if given[n] is None else Span.parse(given[n], n) for n in _SPANS
        }
        context = check_context(given.get("context"))
        previous = check_previous(given.get("previous"))
        model = cls(
            outcomes=outcomes,
            prior=check_prior(given["prior"], outcomes),
            horizon=check_horizon(given["horizon"]),
            level=check_level(given["level"]),
            dispersion=check_choice(given["dispersion"], "dispersion", "auto", "model"),
            markets=markets,
            flat_prior=check_prior(given["prior"], ("any",))[0] if flat else 1.0,
            adaptive=bool(given["adaptive"] or context or previous),
            context=context,
            previous=previous,
            intervals=bool(given["intervals"]),
            open=bool(given["open"]),
            **spans,
        )
        learns = "context" if context else "previous" if previous else "adaptive"
        if given["adaptive"] is False and model.contextual:
            raise UrnstreamError(
                f"{learns} needs the adaptive model, which is turned off. Leave out --no-adaptive "
                f"(or adaptive=False), or count into a new state without {learns}."
            )
        if len(ways := [n for n in ("half_life", "window", learns) if getattr(model, n)]) > 1:
            raise UrnstreamError(f"{' and '.join(ways)} each set how to forget. Give only one.")
        if model.adaptive and markets:
            raise UrnstreamError(
                f"{learns} learns one prior for all keys, so it cannot take markets or open, where "
                "a key's outcomes and prior are its own and can change. If the keys share their "
                "labels, name those in outcomes instead."
            )
        if model.window and not (model.window.timed or model.window.length.is_integer()):
            raise UrnstreamError(f"window is {given['window']}. Give a whole number of events.")
        if model.expire and not model.expire.timed:
            raise UrnstreamError(f"expire is {given['expire']}. Give a duration, such as '30d'.")
        return model

    @cached_property
    def durations(self) -> dict[str, float]:
        """The seconds of each setting that runs on event time."""
        spans = {name: getattr(self, name) for name in _SPANS}
        return {name: span.length for name, span in spans.items() if span and span.timed}

    @cached_property
    def timed(self) -> bool:
        """Whether every event needs a time."""
        return bool(self.durations)

    @property
    def contextual(self) -> bool:
        return bool(self.context or self.previous)

    def settings(self) -> dict[str, Any]:
        """Plain JSON from which `DirichletState(**settings)` builds the same model."""
        settings = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "flat_prior"}
        settings |= {name: settings[name] and settings[name].setting() for name in _SPANS}
        prior = self.flat_prior if set(self.prior) <= {self.flat_prior} else list(self.prior)
        return settings | {
            "outcomes": list(self.outcomes),
            "prior": prior,
            "context": [*self.context],
        }

    def settings_with(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The settings after some changes. Outcomes keep their prior wherever they move."""
        settings = self.settings()
        settings["adaptive"] = self.adaptive or None  # False means that the user turned it off
        settings |= changes
        if "prior" not in changes and isinstance(settings["prior"], list):
            named = dict(zip(self.outcomes, self.prior, strict=True))
            labels = settings["outcomes"] = check_outcomes(settings["outcomes"])
            settings["prior"] = [named.get(label, self.flat_prior) for label in labels]
        return settings

    def require_same_counting(self, other: "Model") -> None:
        """Refuse counts that were kept under `other` if they would mean something else here."""
        names = ["half_life", "window", "context", "previous", "adaptive", "open"]
        if other.markets:  # a state may gain markets, but cannot give them up
            names.append("markets")
        for name in names:
            if getattr(other, name) != getattr(self, name):
                theirs, ours = (as_typed(model.settings()[name]) for model in (other, self))
                raise UrnstreamError(
                    f"The counts were kept with {name} {theirs}, not {ours}. "
                    f"Use the same {name}, or replay the events into a new state."
                )
        if dropped := set(other.outcomes) - set(self.outcomes):
            raise UrnstreamError(
                f"The counts include the outcomes {listed(sorted(dropped))}. "
                "Name them among the outcomes too, or replay the events into a new state."
            )


def as_number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def check_outcomes(outcomes: Iterable[Any], *, optional: bool = False) -> tuple[str, ...]:
    if isinstance(outcomes, str | set | frozenset) or not isinstance(outcomes, Iterable):
        raise UrnstreamError(
            f"outcomes is {quoted(outcomes)}. Give a list of labels, such as ['H', 'D', 'A']."
        )
    labels = tuple(as_label(outcome, "outcome") for outcome in outcomes)
    if not (labels or optional) or len(labels) > MAX_OUTCOMES:
        raise UrnstreamError(f"There are {len(labels):,} outcomes. Name 1 to {MAX_OUTCOMES:,}.")
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise UrnstreamError(f"The outcomes repeat {listed(repeated)}. Name each one once.")
    if "" in labels:
        raise UrnstreamError("One of the outcomes is empty. Give each a label.")
    return labels


def check_prior(prior: Prior, outcomes: tuple[str, ...]) -> tuple[float, ...]:
    given: list[Any]
    if hasattr(prior, "items"):
        named = {as_label(label, "outcome"): value for label, value in prior.items()}
        if unknown := set(named) - set(outcomes):
            raise UrnstreamError(
                f"The prior names {listed(sorted(unknown))}. Use the outcomes {listed(outcomes)}."
            )
        given = [named.get(label, 1.0) for label in outcomes]
    elif isinstance(prior, Iterable) and not isinstance(prior, str):
        given = list(prior)
    else:
        given = [prior] * len(outcomes)
    if len(given) != len(outcomes):
        raise UrnstreamError(
            f"The prior has {len(given)} numbers. Give one, or one for each of {listed(outcomes)}."
        )
    for value in given:
        if not MIN_PRIOR <= as_number(value) <= MAX_WEIGHT:
            raise UrnstreamError(
                f"The prior holds {quoted(value)}. "
                f"Give positive numbers, from {MIN_PRIOR:g} to {MAX_WEIGHT:g}."
            )
    return tuple(map(float, given))


def check_context(columns: Any) -> tuple[str, ...]:
    columns = [columns] if isinstance(columns, str) else () if columns is None else columns
    if isinstance(columns, set | frozenset | Mapping) or not isinstance(columns, Iterable):
        raise UrnstreamError(f"context is {quoted(columns)}. Give a list of columns' names.")
    names = tuple(dict.fromkeys(map(str, columns)))
    if len(names) > MAX_COLUMNS:
        raise UrnstreamError(f"context has {len(names)} columns. Give at most {MAX_COLUMNS}.")
    return names


def check_previous(previous: Any) -> int:
    if as_number(previous or 0) not in range(MAX_PREVIOUS + 1):
        raise UrnstreamError(
            f"previous is {quoted(previous)}. Give a number of outcomes, 0 to {MAX_PREVIOUS}."
        )
    return int(as_number(previous or 0))


def check_horizon(horizon: int) -> int:
    if not (1 <= as_number(horizon) <= MAX_HORIZON and as_number(horizon).is_integer()):
        raise UrnstreamError(
            f"horizon is {quoted(horizon)}. Give a whole number of events, 1 to {MAX_HORIZON:,}."
        )
    return int(as_number(horizon))


def check_level(level: float) -> float:
    if not 0 < as_number(level) < 1:
        raise UrnstreamError(f"level is {quoted(level)}. Give a number between 0 and 1, as 0.95.")
    return float(level)


def check_choice(value: str, name: str, *choices: str) -> str:
    if value not in choices:
        raise UrnstreamError(f"{name} is {quoted(value)}. Choose one of {listed(choices)}.")
    return value
