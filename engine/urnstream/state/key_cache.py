"""What is remembered of keys so that one event or one forecast needs no table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from urnstream.base.arrays import NO_TIME, Floats
from urnstream.base.labels import as_bytes
from urnstream.events.checks import check_key
from urnstream.events.fields import Events
from urnstream.kernels.counting.layout import CLOSED, SIZE, STATUS
from urnstream.model.forecast import Forecast, buffer_size
from urnstream.state.records import Records

_MOST_KEYS = 250_000


class _Listing(NamedTuple):
    """Where a key's record is, what its forecasts show, and where its own labels are counted."""

    slot: int
    outcomes: tuple[str, ...]
    places: dict[str, int]


class KeyCache:
    """For one set of records. Clear `listings` whenever a key's outcomes may have changed."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.slots: dict[str, int] = {}
        self.listings: dict[str, _Listing] = {}

    def add(self, key: str) -> int:
        """The slot of a key that is not in `slots`, and is about to have an event."""
        if len(self.slots) >= _MOST_KEYS:
            self.slots.clear()
        slot = self.slots[key] = self._records.slots_to_write(check_key(key)).item()
        return slot

    def forget(self, batches: Sequence[Events]) -> None:
        """Before events are counted that may change their keys' outcomes."""
        if sum(map(len, batches)) == len(batches) == 1:
            self.listings.pop(batches[0].keys[0].as_py(), None)
        else:
            self.listings.clear()

    def forecast(
        self,
        key: str,
        plan: Floats,
        label: str | None = None,
        weight: float = 0.0,
        time: int = NO_TIME,
    ) -> Forecast | None:
        """After counting one of the key's own labels, if given. None if the case needs a table."""
        if (listing := self.listings.get(key) or self._look_up(key)) is None:
            return None
        slot, outcomes, places = listing
        place = -1 if label is None else places.get(label)
        values = np.empty(buffer_size(len(outcomes), len(plan) > 0))
        if place is None or not self._records.count_event(plan, slot, place, weight, time, values):
            return None
        if label is not None:
            self._records.changed[slot] = True
        return Forecast(key, outcomes, values)

    def _look_up(self, key: str) -> _Listing | None:
        records = self._records
        if (slot := records.find(as_bytes(key)).item()) < 0:
            return None
        listing = _Listing(slot, records.model.outcomes, {})
        if records.locations is not None:
            location = records.locations[slot]
            if not location[SIZE]:
                return None
            labels, priors = records.outcomes_in(records.data, location)
            closed = location[STATUS] == CLOSED
            places = {labels[place]: place for place in np.flatnonzero(priors).tolist()}
            counted = {label: at for label, at in places.items() if label and not closed}
            listing = _Listing(slot, tuple(places), counted)
        if len(self.listings) >= _MOST_KEYS:
            self.listings.clear()
        self.listings[key] = listing
        return listing
