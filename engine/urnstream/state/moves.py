"""`--moves`: a number becomes the outcome down, flat or up against its key's previous number."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s
from urnstream.base.errors import UrnstreamError, listed
from urnstream.events.fields import MOVES, Events
from urnstream.kernels.counting.event import RESULT
from urnstream.model.settings import Model
from urnstream.state.stage_states import StageStates

NAME = "moves"
KNOWN, VALUE, NANOSECONDS, WIDTH = range(4)
"""A key's state: whether it has had a value, its latest one, and that event's time."""


@dataclass(frozen=True)
class Moves:
    """A step before counting. Events come with their values in `numbers`, and any outcome."""

    model: Model

    def __post_init__(self) -> None:
        if self.model.markets or sorted(self.model.outcomes) != list(MOVES):
            raise UrnstreamError(
                f"With --moves every key has the outcomes {listed(MOVES)}. Name just those or "
                "none, and leave out --markets and --open."
            )

    def __call__(self, events: Events, slots: Int32s, states: StageStates) -> tuple[Events, Int32s]:
        """Without each key's first value. Records that are not results pass as they are."""
        rows = (
            np.flatnonzero(events.kinds == RESULT) if len(events.kinds) else np.arange(len(slots))
        )
        if not len(rows):
            return events, slots
        rows = rows[np.argsort(slots[rows], kind="stable")]  # so each key's events are adjacent
        keys, latest = slots[rows], states.of_keys(NAME, WIDTH)
        now = np.zeros((len(rows), WIDTH))
        now[:, KNOWN], now[:, VALUE] = True, events.numbers[NAME][rows, 0]
        if len(events.times):
            now[:, NANOSECONDS] = events.times[rows]
        starts = np.r_[True, keys[1:] != keys[:-1]]
        ends = np.roll(starts, -1)
        before = np.roll(now, 1, axis=0)
        before[starts] = latest[keys[starts]]
        latest[keys[ends]] = now[ends]

        places = np.array([*map(self.model.outcomes.index, MOVES)], np.int32)
        rose, fell = now[:, VALUE] > before[:, VALUE], now[:, VALUE] < before[:, VALUE]
        outcomes = events.outcomes.copy()
        outcomes[rows] = places[1 + rose - fell]
        events = replace(events, outcomes=outcomes)
        if not (first := ~stands(before, now[:, NANOSECONDS], self.model)).any():
            return events, slots
        counted = np.delete(np.arange(len(slots)), rows[first])
        return events[counted], slots[counted]


def stands(latest: Floats, now: Floats | int, model: Model) -> NDArray[np.bool_]:
    """For each key's state, whether it has a value that has not expired."""
    silence = now - latest[:, NANOSECONDS]
    span = 1e9 * model.durations.get("expire", np.inf)
    return np.asarray((latest[:, KNOWN] > 0) & (silence <= span))


def latest_values(states: StageStates) -> Floats | None:
    """Each key's state, if moves have been counted."""
    return states.of_keys(NAME, WIDTH) if f"stage_{NAME}" in states.names() else None


def take_over(states: StageStates, slots: Int32s, later: StageStates) -> None:
    """In a merge, the keys at these slots go on from a later state's first keys' values."""
    if (latest := latest_values(later)) is not None:
        known = np.flatnonzero(latest[: len(slots), KNOWN])
        states.of_keys(NAME, WIDTH)[slots[known]] = latest[known]
