"""From a feed's odds, in whichever format it uses, to the prices of contracts that pay 1."""

import math

from urnstream.base.arrays import Floats, Int32s
from urnstream.kernels.counting.event import FILL
from urnstream.kernels.pricing.prices import LEAST_BOOK
from urnstream.kernels.runtime.jit import inlined, lean_kernel

UNSETTLED, DECIMAL, PRICE, CENTS, AMERICAN, FRACTIONAL, SWAPPED = range(7)
FRACTION = -1.0
"""Stands for a text such as 5/2 in a feed that is not read as fractional."""
INVALID = -1.0
"""A price that was given and cannot be used. A blank is NaN."""

# What is known of a feed: its format; by how many the books that do not fit it outnumber those that
# do; and the format that the last of those would have fitted.
FORMAT, DOUBT, LIKELIER, FIELDS = range(4)
MOST_DOUBT, _MOST_TRUST = 20, 50
_MOST_CENTS = 1.5  # a book of cents sums to little more than 100


@inlined
def _price(value: float, form: int) -> float:
    if math.isnan(value):
        return value
    if form in (DECIMAL, FRACTIONAL) or (form == UNSETTLED and value > 1):  # fractions come as odds
        price = 1 / value
    elif form == AMERICAN:
        price = (100 if value > 0 else -value) / (abs(value) + 100) if abs(value) >= 100 else 0.0
    else:
        price = value / 100 if form == CENTS else value
    return price if 0 < price < 1 else INVALID


@inlined
def _fits(book: Floats, form: int) -> bool:
    total = 0.0
    for value in book:
        price = _price(value, form)
        if price == INVALID:
            return False
        total += 0.0 if math.isnan(price) else price
    return total >= LEAST_BOOK and (form != CENTS or total <= _MOST_CENTS)


@inlined
def _swapped(back: Floats, lay: Floats, form: int) -> bool:
    """Whether it is dearer to sell each outcome than to buy it."""
    crossed = 0
    for i in range(min(len(back), len(lay))):
        gap = _price(lay[i], form) - _price(back[i], form)
        if gap <= 0:
            return False
        crossed += gap > 0
    return crossed > 1


@inlined
def _judge(feed: Floats, book: Floats, lay: Floats) -> None:
    """Count a book for or against the feed's format, and settle that format if the book can."""
    form = int(feed[FORMAT])
    if _swapped(book, lay, form):
        feed[DOUBT], feed[LIKELIER] = feed[DOUBT] + 1, SWAPPED
        return
    if form != UNSETTLED and _fits(book, form):
        feed[DOUBT] = max(feed[DOUBT] - 1, -_MOST_TRUST)
        return
    likelier = FRACTIONAL if book[0] == FRACTION else UNSETTLED
    for other in (DECIMAL, PRICE, AMERICAN, CENTS):  # cents last, as 97, 2, 2 fits decimal odds too
        likelier = other if _fits(book, other) else likelier
    if form == UNSETTLED and likelier in (DECIMAL, PRICE):
        feed[FORMAT], feed[DOUBT] = likelier, feed[DOUBT] - 1
    elif likelier or feed[DOUBT] >= 0:  # mere junk cannot stop a feed that has been fitting
        feed[DOUBT], feed[LIKELIER] = feed[DOUBT] + 1, likelier


@lean_kernel
def fill_prices(feed: Floats, kinds: Int32s, whole: bool, back: Floats, lay: Floats) -> bool:
    """Turn rows of odds into prices, in place. Return False once too many have not fitted.

    Unless it was given, the format is that of the first book that can only be decimal odds or only
    prices. With `whole`, a row is a book only if it has no blank.
    """
    for row in range(len(back)):
        given = 0
        for value in back[row]:
            given += value != 0 and not math.isnan(value)
        traded = len(kinds) > 0 and kinds[row] == FILL
        if (given == back.shape[1] if whole else given > 1) and not (traded and feed[FORMAT]):
            _judge(feed, back[row], lay[row] if len(lay) else back[row, :0])
            if feed[DOUBT] >= MOST_DOUBT:
                return False
        form = int(feed[FORMAT])
        for side in (back, lay):
            for i in range(side.shape[1]):
                if traded and form == UNSETTLED and abs(side[row, i]) > 1:
                    feed[LIKELIER] = UNSETTLED  # 60 may be cents or decimal odds
                    return False
                unknown = form == UNSETTLED and not traded and not math.isnan(side[row, i])
                side[row, i] = INVALID if unknown else _price(side[row, i], form)
    return True
