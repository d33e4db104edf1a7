"""An alarm for "these are no longer the probabilities that I quote"."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from urnstream.base.arrays import Floats
from urnstream.base.errors import UrnstreamError
from urnstream.kernels.pricing import change
from urnstream.kernels.pricing.signals import DRAWS, HIGHEST, fill_alarm
from urnstream.markets import checks
from urnstream.markets.columns import ByOutcome, outcome_hashes
from urnstream.state.forecasts import ForecastBatch
from urnstream.state.stage_states import StageStates

STRENGTH = 100.0  # the test is keenest for departures of a few percentage points
EVENTS_PER_LEVEL = 10_000
"""For `--alarm change`, the level is the false alarms to expect in so many of a key's events."""
_COLUMNS = {"alarm_log_factor": pa.float64(), "alarm_p": pa.float64(), "alarm": pa.bool_()}
_ONLY_NULL = 1.0  # a digest, where the null hypothesis cannot change


class Alarm(NamedTuple):
    """After each event."""

    log_bayes_factor: Floats
    p_value: Floats
    raised: NDArray[np.bool_]


def alarm(
    outcomes: ArrayLike, p: ArrayLike, level: float = 0.01, strength: float = STRENGTH
) -> Alarm:
    """Lindon and Malek's sequential test that a sequence of outcome indices is drawn from p.

    If it is, the alarm is ever raised with probability at most `level`, however often it is read.

    >>> alarm([0] * 40, [0.5, 0.5]).raised.argmax().item()
    35
    """
    _, [rows] = checks.rows(p=p)
    if len(rows) != 1:
        raise UrnstreamError(f"p has {len(rows):,} rows. Give one probability for each outcome.")
    [null] = checks.positive("p", checks.probabilities("p", rows))
    given = np.asarray(outcomes)
    if given.ndim != 1 or not np.isin(given, range(len(null))).all():
        raise UrnstreamError(f"The outcomes must be a list of indices from 0 to {len(null) - 1}.")
    slots, seq = np.zeros(len(given), np.int32), np.arange(1, len(given) + 1)
    log_factors, p_values = np.empty((2, len(given)))
    test = _ONLY_NULL, null, checks.within("strength", strength, 1e-6, 1e15)
    state, indices = np.zeros((1, DRAWS + len(null))), given.astype(np.int64)
    fill_alarm(state, *test, slots, seq, indices, seq[:0], False, log_factors, p_values)
    return Alarm(log_factors, p_values, p_values <= checks.within("The alarm's level", level, 0, 1))


class AlarmStage:
    """The same test for each key that has just the outcomes whose probabilities were given."""

    cell_columns, looks_back = (), False
    row_columns: Mapping[str, pa.DataType] = _COLUMNS

    def __init__(self, given: ByOutcome, level: float | None, before: bool) -> None:
        self._given, self._before = given, before
        self._level = _level(level)
        places = [given.place(label) for label in given.labels]
        self._null = np.array([checks.within("alarm", given.values[i], 1e-12, 1) for i in places])
        self._order = np.r_[np.argsort(places), -1]
        checks.probabilities("alarm", self._null[None])
        # A key's test starts again when this changes. It is never 0, which a new key has.
        self._digest = zlib.crc32(repr((given.labels, self._null.tolist())).encode()) + 1.0

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        shown, events, k = batch.after, batch.events, len(self._null)
        outcomes, tested = events.outcomes.astype(np.int64), np.True_
        if not shown.shares_outcomes:
            cells = self._order[self._given.places(shown)]
            tested = (shown.sums(cells >= 0) == k) & (np.diff(shown.offsets) == k)
            outcomes = np.where(
                tested & (outcomes >= 0), cells[shown.cells_of(events.outcomes)], -1
            )
        log_factors, p_values = np.empty((2, len(events)))
        fill_alarm(
            batch.states.of_keys("alarm", DRAWS + k),
            self._digest,
            self._null,
            STRENGTH,
            batch.slots,
            shown.seq,
            outcomes,
            events.times,
            self._before,
            log_factors,
            p_values,
        )
        return lambda: _columns(
            log_factors, p_values, p_values <= self._level, known=tested & ~np.isnan(p_values)
        )

    def raised(self, states: StageStates) -> int:
        """The number of keys whose alarm stands."""
        return int((np.exp(-states.field("alarm", HIGHEST)) <= self._level).sum())


class ChangeStage:
    """A test of each key against its own past, which clears once the key is steady again."""

    cell_columns, looks_back = (), False
    row_columns: Mapping[str, pa.DataType] = _COLUMNS

    def __init__(self, level: float | None, before: bool) -> None:
        self._threshold, self._before = EVENTS_PER_LEVEL / _level(level), before

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        shown, events, logs = batch.after, batch.events, np.empty(len(batch.events))
        batch.states.lists("change").run(
            change.fill_changes,
            len(events),
            batch.states.of_keys("change", change.FIELDS),
            self._threshold,
            batch.slots,
            shown.seq,
            outcome_hashes(events, shown.label_texts),
            shown.offsets,
            events.times,
            self._before,
            logs,
        )
        p = np.minimum(1, EVENTS_PER_LEVEL * np.exp(-logs))
        return lambda: _columns(logs, p, logs >= np.log(self._threshold), known=~np.isnan(logs))

    def raised(self, states: StageStates) -> int:
        return int(np.count_nonzero(states.field("change", change.UNTIL_STEADY)))


def _columns(*values: NDArray[Any], known: NDArray[np.bool_]) -> dict[str, Floats]:
    return {name: np.where(known, x, np.nan) for name, x in zip(_COLUMNS, values, strict=True)}


def _level(level: float | None) -> float:
    return checks.within("alarm_level", 0.01 if level is None else level, 1e-300, 1)
