"""From keys to their records' forecasts. The caller holds the state's lock."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_bytes, as_label
from urnstream.events.checks import check_time
from urnstream.kernels.distributions.intervals import interval_plan
from urnstream.model.settings import Model, check_horizon, check_level
from urnstream.state.listings import unlisted
from urnstream.state.records import Records, Slots
from urnstream.state.rows import NO_PLAN, Forecasts, forecast_slots


def plan_for(model: Model, horizon: int | None = None, level: float | None = None) -> Floats:
    """Asking for a horizon or a level brings intervals, even where the model has none."""
    if horizon is None and level is None and not model.intervals:
        return NO_PLAN
    return interval_plan(
        model.horizon if horizon is None else check_horizon(horizon),
        model.level if level is None else check_level(level),
    )


def find(records: Records, keys: Iterable[Any] | None) -> tuple[pa.Array, Slots]:
    """The keys, or all that are kept, as text and as slots. An unseen key's slot is −1."""
    if keys is None:
        slots = np.flatnonzero(records.kept())
        return records.index.texts().take(slots), slots
    if isinstance(keys, str):
        raise UrnstreamError(f"keys is {quoted(keys)}. Give a list of keys.")
    texts = pa.array([as_bytes(as_label(key, "key")) for key in keys], TEXT)
    return texts, records.index.numbers(texts, add=False)


def find_listed(records: Records, keys: Iterable[Any] | None) -> tuple[pa.Array, Slots]:
    """As `find`, but a key that would have no outcomes is refused."""
    texts, slots = find(records, keys)
    if not records.defaults and len(slots) and slots.min() < 0:
        raise UrnstreamError(unlisted(texts[slots.argmin()].as_py()))
    return texts, slots


def forecast(
    records: Records,
    keys: Iterable[Any] | None,
    horizon: int | None,
    level: float | None,
    at: Any,
    *,
    wide: bool = False,
) -> tuple[pa.Array, Forecasts]:
    plan = plan_for(records.model, horizon, level)
    horizon = records.model.horizon if horizon is None else check_horizon(horizon)
    time = NO_TIME if at is None else check_time(at, None)
    texts, slots = find_listed(records, keys)
    return texts, forecast_slots(records, slots, records.pool, plan, horizon, time, wide=wide)
