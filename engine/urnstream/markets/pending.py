"""Records that are not results: which kind each is, and whether its event is already over."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Int32s, text_array, to_arrow
from urnstream.base.labels import TEXT
from urnstream.events.fields import Events
from urnstream.kernels.counting.event import FILL, PRICE, REQUOTE
from urnstream.kernels.pricing.books import Rows, fill_revisions, pair_prices
from urnstream.kernels.pricing.settled import mark_settled
from urnstream.markets.columns import outcome_hashes
from urnstream.state.forecasts import ForecastBatch
from urnstream.state.stage_states import StageStates

KINDS = text_array(["result", "price", "fill", "requote"])


def with_repeats_marked(
    events: Events, slots: Int32s, states: StageStates, label_texts: pa.Array
) -> Events:
    """A result whose id has had one is not counted again."""
    if "event_id" not in events.numbers:
        return events
    kinds, settled = events.kinds.copy(), np.empty(len(events))
    ids, outcomes = events.numbers["event_id"].ravel(), outcome_hashes(events, label_texts)
    states.lists("settled").run(mark_settled, len(events), slots, kinds, ids, outcomes, settled)
    return replace(
        events,
        kinds=kinds,
        outcomes=np.where(kinds == REQUOTE, np.int32(-1), events.outcomes),
        numbers={**events.numbers, "settled": settled[:, None]},
    )


def with_context_of_prices(events: Events, slots: Int32s, states: StageStates) -> Events:
    """A result or fill that leaves a context column blank takes its latest price's value."""
    if "context" not in events.numbers or not len(events.kinds):
        return events
    none, numbers = np.zeros((len(events), 1)), events.numbers
    ids, settled = (numbers.get(name, none).ravel() for name in ("event_id", "settled"))
    fresh, offsets = np.zeros(len(events), np.bool_), np.arange(len(events) + 1)
    rows = Rows(slots, events.kinds, ids, settled, fresh, offsets, none.ravel())
    columns = np.where(numbers["context"] != 0, numbers["context"], np.nan).T.copy()
    for place, codes in enumerate(columns):  # each is kept as a book of one outcome
        kept = states.lists(f"price_context_{place}")
        kept.run(pair_prices, len(events), rows, codes, np.empty(0), np.zeros(1, np.int64))
    return replace(events, numbers={**numbers, "context": np.nan_to_num(columns.T).copy()})


class KindStage:
    """`key`, `seq`, `kind` and `revision` together identify a row."""

    cell_columns, looks_back = (), False
    row_columns: Mapping[str, pa.DataType] = {"kind": TEXT, "revision": pa.int64()}

    def step(self, batch: ForecastBatch) -> Callable[[], Mapping[str, Any]]:
        events, revisions = batch.events, np.empty(len(batch.events), np.int64)
        kinds = events.kinds if len(events.kinds) else np.zeros(len(events), np.int32)
        fill_revisions(
            batch.states.of_keys("revision", 2), batch.slots, kinds, batch.fresh, revisions
        )

        def finish() -> Mapping[str, Any]:
            counts = np.bincount(kinds, minlength=len(KINDS)).tolist()
            batch.tallies.update(prices=counts[PRICE], fills=counts[FILL])
            if (settled := events.numbers.get("settled")) is not None:
                late = np.bincount(kinds[settled.ravel() != 0], minlength=len(KINDS)).tolist()
                batch.tallies.update(late_prices=late[PRICE], repeated_results=late[REQUOTE])
            return {"kind": KINDS.take(to_arrow(kinds)), "revision": to_arrow(revisions)}

        return finish
