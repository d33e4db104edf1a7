"""Coming events: their latest prices, our positions in them, and their settlement.

Events and labels are known by their hashes. Without ids, a key's one coming event is 0. Each loop
returns the row at which its arena ran out, with that row untouched.
"""

import math
from typing import Any, NamedTuple

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.kernels.counting.event import FILL, PRICE, QUERY, REQUOTE, RESULT
from urnstream.kernels.pricing import lists
from urnstream.kernels.pricing.lists import LENGTH, START, Lists
from urnstream.kernels.pricing.quotes import quote_row
from urnstream.kernels.runtime.jit import inlined, lean_kernel
from urnstream.kernels.runtime.views import prefetch

EVENT, LABEL, BACK, LAY, ENTRY = range(5)
QUANTITY, COST = BACK, LAY  # in a position's entry
_AHEAD = 8  # records, by which a key's prices are fetched from memory

MOST_PENDING = 1024
"""Events with a price, for each key."""


class Rows(NamedTuple):
    """A batch's records, and their cells."""

    slots: Int32s
    kinds: Int32s
    events: Floats
    settled: Floats
    """The label of the result of each record's event if that came earlier, or else 0."""
    fresh: Any
    offsets: Int64s
    labels: Floats


@lean_kernel
def fill_revisions(state: Floats, slots: Int32s, kinds: Int32s, fresh: Any, out: Int64s) -> None:
    """Number a key's records since its last result. Requotes count apart, as a replay has none."""
    for row in range(len(slots)):
        own, which = state[slots[row]], int(kinds[row] == REQUOTE)
        if kinds[row] == RESULT or fresh[row]:
            own[0] = own[1] = 0
        own[which] += kinds[row] != RESULT
        out[row] = own[which]


@inlined
def _find(arena: Floats, first: int, end: int, guess: int, label: float) -> int:
    if guess < end and arena[guess + LABEL] == label:
        return guess
    for at in range(first, end, ENTRY):
        if arena[at + LABEL] == label:
            return at
    return -1


@lean_kernel
def pair_prices(
    books: Lists, rows: Rows, back: Floats, lay: Floats, dropped: Int64s, first_row: int
) -> int:
    """Keep each price, and give it to the event's later records that have none of their own.

    A result uses the price up. A fill's own odds are the trade's, unless they are a whole book.
    """
    arena = books[1]
    for row in range(first_row, len(rows.slots)):
        slot, kind, event = rows.slots[row], rows.kinds[row], rows.events[row]
        low, high = rows.offsets[row], rows.offsets[row + 1]
        coming = books[0][rows.slots[min(row + _AHEAD, len(rows.slots) - 1)], START]
        prefetch(arena, coming)
        prefetch(arena, coming + 2 * ENTRY)
        if not lists.make_room(books, slot, ENTRY * (high - low)):
            return row
        if rows.fresh[row]:
            books[0][slot, LENGTH] = 0
        given = 0
        for cell in range(low, high):
            given += not math.isnan(back[cell])
        if rows.settled[row]:
            back[low:high] = math.nan
            continue
        if kind == QUERY and books[0][slot, LENGTH]:
            event = arena[lists.span(books, slot)[1] - ENTRY]  # the one that was priced last
        first, end = lists.run_of(books, slot, ENTRY, event)
        priced = kind == PRICE or (kind == FILL and given == high - low)
        if not priced and (kind == FILL or not given):
            for cell in range(low, high):
                at = _find(arena, first, end, first + ENTRY * (cell - low), rows.labels[cell])
                back[cell] = arena[at + BACK] if at >= 0 else math.nan
                if len(lay):
                    lay[cell] = arena[at + LAY] if at >= 0 else math.nan
        if priced or kind == RESULT:
            lists.remove(books, slot, first, end)
        if priced and kind != QUERY:
            if books[0][slot, LENGTH] >= MOST_PENDING * ENTRY * (high - low):
                start = lists.span(books, slot)[0]
                oldest = lists.run_of(books, slot, ENTRY, arena[start + EVENT])
                lists.remove(books, slot, oldest[0], oldest[1])
                dropped[0] += 1
            for cell in range(low, high):
                at = lists.append(books, slot, ENTRY)
                arena[at + EVENT], arena[at + LABEL] = event, rows.labels[cell]
                arena[at + BACK], arena[at + LAY] = back[cell], lay[cell] if len(lay) else math.nan
    return len(rows.slots)


class Trades(NamedTuple):
    """For each cell."""

    quantities: Floats
    prices: Floats
    """NaN where a trade is at our own quote."""
    a: Floats
    b: Floats
    other_inventory: Floats
    """Empty, or what is held apart from the fills."""


@inlined
def _add_up(holdings: Lists, slot: int, rows: Rows, row: int, positions: Floats) -> None:
    """Fill the row's cells with the key's position in each outcome, over all its events."""
    arena, (start, end) = holdings[1], lists.span(holdings, slot)
    for cell in range(rows.offsets[row], rows.offsets[row + 1]):
        positions[cell] = 0
        for at in range(start, end, ENTRY):
            positions[cell] += arena[at + QUANTITY] * (arena[at + LABEL] == rows.labels[cell])


@inlined
def _settle(holdings: Lists, slot: int, rows: Rows, row: int, outcome: float) -> float:
    """The event's profit. A position in an outcome that has been withdrawn is void."""
    arena, profit = holdings[1], 0.0
    start, end = lists.span(holdings, slot)
    for at in range(end - ENTRY, start - 1, -ENTRY):
        if arena[at + EVENT] == rows.events[row]:
            for cell in range(rows.offsets[row], rows.offsets[row + 1]):
                if rows.labels[cell] == arena[at + LABEL]:
                    profit += (
                        arena[at + QUANTITY] * (rows.labels[cell] == outcome) - arena[at + COST]
                    )
            lists.remove(holdings, slot, at, at + ENTRY)
    return profit


@lean_kernel
def fill_positions(
    holdings: Lists,
    profits: Floats,
    total: Floats,
    rows: Rows,
    outcomes: Floats,
    trades: Trades,
    quoting: Any,
    costs: tuple[float, float],
    scratch: Floats,
    positions: Floats,
    realised: Floats,
    first_row: int,
) -> int:
    """Take in each record's trades, and settle its event if that has a result.

    A contract pays 1. `costs` are the fee on a trade and the commission on an event's net winnings.
    """
    arena, (fee, commission) = holdings[1], costs
    inventory, bid, ask = scratch[0], scratch[1], scratch[2]
    for row in range(first_row, len(rows.slots)):
        slot, low, high = rows.slots[row], rows.offsets[row], rows.offsets[row + 1]
        if not lists.make_room(holdings, slot, ENTRY * (high - low)):
            return row
        if rows.fresh[row]:
            profits[slot, 0] = 0
        quoted = False
        for cell in range(low, high if rows.kinds[row] < REQUOTE else low):
            quantity, price = trades.quantities[cell], trades.prices[cell]
            # Our quote after the result would already know it.
            if quantity == 0 or (rows.settled[row] and math.isnan(price)):
                continue
            if math.isnan(price) and not quoted:
                _add_up(holdings, slot, rows, row, inventory)
                for i in range(low, high if len(trades.other_inventory) else low):
                    inventory[i] += trades.other_inventory[i]
                quote_row(
                    quoting, low, high, trades.a, trades.b, inventory, bid[:0], bid[:0], bid, ask
                )
                quoted = True
            if math.isnan(price):
                price = bid[cell] if quantity > 0 else ask[cell]
            if math.isnan(price):
                price = trades.a[cell] / (trades.a[cell] + trades.b[cell])
            at, end = lists.span(holdings, slot)
            while at < end and (arena[at + EVENT], arena[at + LABEL]) != (
                rows.events[row],
                rows.labels[cell],
            ):
                at += ENTRY
            if at == end:
                lists.append(holdings, slot, ENTRY)
                arena[at + EVENT], arena[at + LABEL] = rows.events[row], rows.labels[cell]
                arena[at + QUANTITY] = arena[at + COST] = 0
            arena[at + QUANTITY] += quantity
            arena[at + COST] += quantity * price + abs(quantity) * fee * price * (1 - price)
        outcome = outcomes[row] if rows.kinds[row] == RESULT else rows.settled[row]
        if outcome and holdings[0][slot, LENGTH]:
            profit = _settle(holdings, slot, rows, row, outcome)
            profit -= commission * max(profit, 0.0)
            profits[slot, 0] += profit
            total[0] += profit
        _add_up(holdings, slot, rows, row, positions)
        realised[row] = profits[slot, 0]
    return len(rows.slots)
