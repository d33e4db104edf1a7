"""The two ways in which a backtest trades.

Each gives a row for each record: its trades, what they put at risk, their profit after costs, and
the profit that the model expected. Only the rows of results are read.
"""

import numpy as np
import pyarrow as pa

from urnstream.base.arrays import Floats, grown
from urnstream.base.labels import TEXT
from urnstream.events.key_index import KeyIndex
from urnstream.kernels.pricing import simulation
from urnstream.markets.checks import within
from urnstream.markets.columns import rows_of
from urnstream.markets.quoting import Terms
from urnstream.state.forecasts import ForecastBatch


class Betting:
    """Take the market's prices where the edge is large enough."""

    def __init__(self, min_edge: float, kelly: bool, commission: float) -> None:
        self._min_edge = within("min_edge", min_edge, 0, np.inf)
        self._kelly, self._commission = kelly, commission

    def trade(self, batch: ForecastBatch) -> Floats:
        before, columns = batch.before, batch.columns
        none = np.zeros(len(before.p))
        backed, laid = (1.0 * (columns.get(n, none) > self._min_edge) for n in ("edge", "lay_edge"))
        if self._kelly:
            # Kelly's stakes hedge each other, so an event takes all of them or none.
            taken = (before.sums(backed + laid) > 0)[before.rows]
            backed, laid = (
                taken * np.nan_to_num(columns.get(n, none)) for n in ("stake", "lay_stake")
            )
        bought, sold = backed / columns["cost"], laid / (1 - columns["proceeds"])
        profits = bought - sold - before.sums(backed - sold * columns["proceeds"])[before.rows]
        profits -= self._commission * np.maximum(profits, 0)  # for each outcome that could happen
        trades, staked = before.sums(backed > 0) + before.sums(laid > 0), before.sums(backed + laid)
        made = profits[before.cells_of(batch.events.outcomes)]
        return np.nan_to_num(
            np.column_stack([trades, staked, made, before.sums(profits * columns["blend"])])
        )


class MarketMaking:
    """Quote, and be filled where the market reaches the quotes."""

    def __init__(self, terms: Terms, commission: float) -> None:
        self._terms, self._commission = terms, commission
        self._keys, self._events, self._state = KeyIndex(), KeyIndex(), np.zeros((0, 0))

    def trade(self, batch: ForecastBatch) -> Floats:
        before, columns, rows = batch.before, batch.columns, rows_of(batch)
        # An event is a (key, id) pair, which is numbered as the text of its 16 bytes.
        pairs = np.column_stack([self._keys.numbers(batch.events.keys, add=True), rows.events])
        ends = pa.py_buffer(np.arange(len(pairs) + 1) * pairs[0].nbytes)
        texts = pa.Array.from_buffers(TEXT, len(pairs), [None, ends, pa.py_buffer(pairs)])
        events = self._events.numbers(texts, add=True)
        width = simulation.FIELDS + simulation.OUTCOME_FIELDS * np.diff(before.offsets).max()
        if width > self._state.shape[1]:
            self._state = np.pad(self._state, [(0, 0), (0, width - self._state.shape[1])])
        self._state = grown(self._state, len(self._events))
        offers, bids = columns["back"], columns["lay"]
        if not len(bids):  # backing all the other outcomes sells this one
            bids = 1 - (before.sums(offers)[before.rows] - offers)
        market = simulation.Market(
            events=events,
            kinds=rows.kinds,
            happened=before.cells_of(batch.events.outcomes),
            quotable=columns["quoted"],
            offsets=before.offsets,
            a=columns["a"],
            b=columns["b"],
            offers=offers,
            bids=bids,
        )
        scratch, out = np.empty((3, len(offers))), np.zeros((len(before), simulation.QUOTED))
        simulation.fill_trades(
            self._state, self._terms.compiled, self._commission, market, scratch, out
        )
        return out
