"""An alarm for "these are no longer the probabilities that I quote"."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.base.errors import UrnstreamError
from urnstream.kernels.pricing.signals import DRAWS, fill_alarm
from urnstream.markets import checks

STRENGTH = 100.0  # the test is keenest for departures of a few percentage points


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
    [null] = checks.positive("p", checks.probabilities("p", checks.rows(p=p)[1][0][:1]))
    given = np.asarray(outcomes)
    if given.ndim != 1 or not np.isin(given, range(len(null))).all():
        raise UrnstreamError(f"The outcomes must be a list of indices from 0 to {len(null) - 1}.")
    slots, seq = np.zeros(len(given), np.int32), np.arange(1, len(given) + 1)
    notes = np.zeros((1, DRAWS + len(null)))
    return continued(notes, 1.0, null, level, strength, slots, seq, given.astype(np.int32))


def continued(
    notes: Floats,
    name: float,
    null: Floats,
    level: float,
    strength: float,
    slots: Int32s,
    seq: Int64s,
    outcomes: Int32s,
) -> Alarm:
    """The test for many keys, each going on from its notes."""
    log_factors, p_values = np.empty(len(slots)), np.empty(len(slots))
    strength = checks.within("strength", strength, 1e-6, 1e15)
    fill_alarm(notes, name, null, strength, slots, seq, outcomes, log_factors, p_values)
    return Alarm(log_factors, p_values, p_values <= checks.within("The alarm's level", level, 0, 1))
