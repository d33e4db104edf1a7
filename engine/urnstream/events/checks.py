"""What makes a single value valid, and what to say of one that is not."""

import re
import time as wall_clock

import numpy as np

from urnstream.base.arrays import NO_TIME
from urnstream.base.errors import Code, Reason, UrnstreamError, quoted
from urnstream.base.labels import MAX_LABEL_BYTES, as_bytes
from urnstream.events import times
from urnstream.model.settings import MAX_WEIGHT, Model, as_number

_CLOCK_SKEW_SECONDS = 300
_TIMES = times.TimeReader()


def check_weight(weight: object) -> float:
    if not 0 <= as_number(weight) <= MAX_WEIGHT:
        raise UrnstreamError(weight_complaint(weight))
    return as_number(weight)


def check_time(time: object, model: Model | None) -> int:
    if (moment := _TIMES.one(time)) == NO_TIME:
        raise UrnstreamError(_TIMES.complaint(time))
    if model and moment > wall_clock.time_ns() and moment > latest_time(model):
        raise UrnstreamError(future_complaint(time))
    return moment


def check_key(key: str) -> bytes:
    if len(text := as_bytes(key)) > MAX_LABEL_BYTES:
        raise UrnstreamError(length_complaint(key, "key"))
    return text


def weight_complaint(weight: object, noun: str = "weight") -> str:
    remedy = _marks_remedy(weight) or f"Give a number from 0 to {MAX_WEIGHT:g}."
    return Reason(f"The {noun} is {quoted(weight)}. {remedy}", "weight")


def move_complaint(value: object) -> str:
    remedy = _marks_remedy(value) or "With --moves it must be a number."
    return Reason(f"The outcome's value is {quoted(value)}. {remedy}", "outcome")


def _marks_remedy(value: object) -> str | None:
    grouped = r"\s*[1-9]\d{0,2}([.,\s']\d{3})+([.,]\d*)?\s*"
    if isinstance(value, str) and re.fullmatch(grouped, value):
        return "Say what its marks mean: --decimal comma or --decimal point."
    return None


def future_complaint(time: object) -> str:
    return Reason(
        f"The time {quoted(time)} is in the future, and would age the key's counts away. "
        "Check the clock and --timezone.",
        "time",
    )


def length_complaint(text: object, noun: Code) -> str:
    remedy = f"Keep it within {MAX_LABEL_BYTES:,} bytes."
    return Reason(f"The {noun} {quoted(text)} is too long. {remedy}", noun)


def latest_time(model: Model) -> float:
    """The last time that is believed. An event at it leaves most counts where they are."""
    shortest = min(model.durations.values(), default=np.inf)
    return wall_clock.time_ns() + 1e9 * max(shortest / 2, _CLOCK_SKEW_SECONDS)
