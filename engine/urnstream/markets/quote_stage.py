"""The stage that quotes, and that remembers in a live run which quotes stand."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, text_array
from urnstream.base.labels import TEXT
from urnstream.kernels.counting.event import QUERY, REQUOTE, RESULT
from urnstream.kernels.pricing import signals
from urnstream.markets.columns import ByOutcome, cells_of, label_hashes
from urnstream.markets.inventory import Inventory
from urnstream.markets.quoting import NO_BOOK, Terms
from urnstream.state.forecasts import ForecastBatch

REASONS = ("closed", "settled", "stale", "too late", "too few events", "no price", "no inventory")
"""Why a row has no quotes. The first that applies is given."""
_REASON_TEXTS = text_array(REASONS)

# A key's state in a live run: whether its last row had quotes, and whether those must be renewed;
# when its last record came by the wall clock, and that record's time; and `digest` for that row.
STANDING, OUTDATED, ARRIVED, TIME, DIGEST, LIVE_FIELDS = range(6)


@dataclass
class QuoteStage:
    terms: Terms
    inventory_columns: ByOutcome | None
    stale_seconds: float | None
    timed: bool
    before: bool
    around_blend: bool
    """Then a row with no price has no quotes, since the counts alone are not trusted."""
    behind_book: bool
    """Whether quotes stay short of the other side of the book."""
    live: bool
    pending: bool
    explains: bool
    """Whether rows say why they have no quotes."""
    inventory: Inventory | None = None
    cell_columns, looks_back = ("bid", "ask"), False

    @property
    def row_columns(self) -> dict[str, pa.DataType]:
        return {"unquoted": TEXT} if self.explains else {}

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        shown, events = batch.before if self.before else batch.after, batch.events
        file = self.inventory  # which may be read again before `finish` runs
        withheld = self.reasons_not_to_quote(batch)
        if self.live:
            self.remember(batch, batch.states.of_keys("quotes", LIVE_FIELDS), batch.slots, withheld)

        def finish() -> Mapping[str, Any]:
            columns, (a, b) = batch.columns, (shown.a, shown.b)
            if self.around_blend:
                a, b = (columns.get(name, np.full(len(a), np.nan)) for name in "ab")
                withheld["no price"] = np.isnan(a[shown.offsets[:-1]])
            held = self.other_inventory(batch, file)
            if len(held) and not file:
                withheld["no inventory"] = ~np.isfinite(shown.sums(held))
                batch.tallies["unusable_inventory"] += int(withheld["no inventory"].sum())
            if "position" in columns:
                held = held + columns["position"] if len(held) else columns["position"]
            reasons = np.full(len(events), -1)
            for reason in reversed([name for name in REASONS if name in withheld]):
                reasons[withheld[reason]] = REASONS.index(reason)
            counts = np.bincount(reasons + 1)[1:].tolist()
            batch.tallies.update(
                {f"unquoted: {r}": n for r, n in zip(REASONS, counts, strict=False)}
            )
            has_book = self.behind_book and "lay" in columns
            book = (columns["back"], columns["lay"]) if has_book else NO_BOOK
            quotes = self.terms.quote(shown.offsets, reasons < 0, a, b, held, book)
            found: dict[str, Any] = {"quoted": reasons < 0, **quotes._asdict()}
            if self.explains:
                found["unquoted"] = _REASON_TEXTS.take(pa.array(reasons, mask=reasons < 0))
            return found

        return finish

    def other_inventory(self, batch: ForecastBatch, file: Inventory | None) -> Floats:
        """The position in each cell apart from the fills. It is empty if none is given."""
        if file:
            return file.of(batch.events.keys, batch.after)
        if self.inventory_columns or "inventory" in batch.events.numbers:
            return cells_of(batch, "inventory", self.inventory_columns)
        return np.empty(0)

    def reasons_not_to_quote(self, batch: ForecastBatch) -> dict[str, NDArray[np.bool_]]:
        """Those of the REASONS that the key's own record and history give."""
        events, shown = batch.events, batch.before if self.before else batch.after
        seen: Any = shown.seq
        if self.before or self.around_blend:  # a row's own result is no part of that forecast
            seen = seen - (events.kinds == RESULT if len(events.kinds) else 1)
        if events.weights.ndim > 1 or (len(events.kinds) and events.kinds[0] == QUERY):
            seen = np.maximum(seen, shown.sums(shown.counts))  # a row of counts is many events
        withheld = {"too few events": seen < self.terms.min_events}
        if len(shown.lateness):
            withheld["too late"] = shown.too_late
        if len(batch.closed):
            withheld["closed"] = batch.closed
        if "settled" in events.numbers:
            withheld["settled"] = events.numbers["settled"].ravel() != 0
        if self.stale_seconds:
            withheld["stale"] = self._stale(batch, self.stale_seconds)
        return withheld

    def _stale(self, batch: ForecastBatch, seconds: float) -> NDArray[np.bool_]:
        events, ages = batch.events, np.zeros(len(batch.events))
        if self.timed:
            signals.fill_ages(
                batch.states.of_keys("stale", signals.STALE_FIELDS),
                batch.slots,
                batch.after.seq,
                events.kinds,
                batch.fresh,
                events.times,
                batch.watermarks,
                1e9 * seconds,
                ages,
            )
        stale = ages > 1e9 * seconds
        if self.live and len(events.kinds):
            arrived = batch.states.field("quotes", ARRIVED)[batch.slots]
            silent = (arrived > 0) & (time.time() - arrived > seconds)
            stale |= silent & (events.kinds >= REQUOTE) & ~self._from_feed(batch)
        return stale

    def _from_feed(self, batch: ForecastBatch) -> NDArray[np.bool_]:
        """Which records came from the feed. A repeated result did, though it is a requote."""
        events = batch.events
        if not len(events.kinds) or "settled" in events.numbers:
            return np.ones(len(events), np.bool_)
        return events.kinds < REQUOTE

    def remember(
        self, batch: ForecastBatch, state: Floats, slots: NDArray[Any], withheld: Mapping[str, Any]
    ) -> None:
        """Note in the keys' live state what their rows are about to quote."""
        events, from_feed = batch.events, self._from_feed(batch)
        state[slots, STANDING] = ~np.logical_or.reduce([*withheld.values()])
        state[slots, DIGEST] = self.digest(batch)
        # A result uses up the price that its row was quoted around.
        used_up = self.pending and self.around_blend and events.kinds == RESULT
        state[slots, OUTDATED] = state[slots, STANDING] * used_up
        state[slots[from_feed], ARRIVED] = time.time()
        if len(events.times):
            state[slots[from_feed], TIME] = events.times[from_feed].view(np.float64)

    def digest(self, batch: ForecastBatch) -> Floats:
        """A digest of the key's outcomes and inventory, which may change between its records."""
        shown = batch.after
        if shown.shares_outcomes and not self.inventory:
            return np.zeros(len(shown))
        held = self.inventory.of(batch.events.keys, shown) if self.inventory else 0.0
        listed = 0.0 if shown.shares_outcomes else shown.prior
        digest = shown.sums(label_hashes(shown) / 2**52 * (np.pi * listed + held))
        return np.where(batch.closed, -1, digest) if len(batch.closed) else digest
