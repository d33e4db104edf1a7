"""Dates that can be read in more than one way, and what a whole file says about which is meant."""

import re
from collections import Counter
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, values_of
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_text, valid_text

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = ("day-first", "month-first", "year-first")
EPOCHS, DIGITS = "epochs", "digits"  # what a file means by a number such as 20240131
SPREADSHEET = "spreadsheet"

SHORT_DATE = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)(?!\d)")
COMPACT = re.compile(r"((?:1[89]|20)\d{6})(\d{4}|\d{6})?")
COMPACT_BOUNDS = tuple(century * 10**digits for digits in (6, 10, 12) for century in (18, 21))
"""In pairs: the numbers that may be a date, a date with minutes, and a date with seconds."""
NUMBER = r"^[+-]?\d{1,20}([.,]\d*)?([eE][+-]?\d\d?)?$"

_SPREADSHEET_DAYS = (25_569, 62_094)  # 1970 to 2070
_MONTHS = (190_001, 210_013)
_RIVAL_MEANINGS = {
    SPREADSHEET: "a spreadsheet's days, in which 45292 is 2024-01-01",
    "%Y%m": "months, in which 202401 is January 2024",
}


class Ambiguous(UrnstreamError):
    """One value has several readings, and nothing says which is meant."""


def readings(short: re.Match[str]) -> dict[str, date]:
    """The date under each order that gives one.

    >>> {order: str(day) for order, day in readings(SHORT_DATE.match("24-07-25")).items()}
    {'day-first': '2025-07-24', 'year-first': '2024-07-25'}
    """
    first, second, third = short.groups()
    fields = {DAY_FIRST: (third, second, first), MONTH_FIRST: (third, first, second)}
    if len(first) == len(third) == 2:
        fields[YEAR_FIRST] = (first, second, third)
    found = {}
    for order, (year, month, day) in fields.items():
        century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
        with suppress(ValueError):
            found[order] = date(century + int(year), int(month), int(day))
    return found


def order_complaint(text: str, found: dict[str, date]) -> str:
    days = " or ".join(dict.fromkeys(map(str, found.values())))
    return (
        f"The date {quoted(text)} may be {days}, and nothing settles which. "
        f"Give --time-format {' or '.join(found)}."
    )


def from_digits(text: str) -> datetime:
    """A time such as 20240131 or 202401311705."""
    if not (match := COMPACT.fullmatch(text)):
        raise ValueError
    return datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}")


def rival_of_seconds(column: pa.Array) -> str | None:
    """The time format, if any, that reads the first number as a plausible date, not as seconds."""
    first = _numbers(_texts(column[:1]))
    return next((rival for rival, fits in _rivals(first).items() if fits.any()), None)


def rival_complaint(origin: str, rival: str) -> str:
    return (
        f"The times in {origin} may be {_RIVAL_MEANINGS[rival]}, or seconds from some start. "
        f"Give --time-format {rival} or s."
    )


class DateClues:
    """What the values of one file say about how it spells its dates.

    Each verdict rests on the bulk of the values, so that a stray one cannot stop the file.
    """

    def __init__(self) -> None:
        self._times = self._numbers = self._compact = 0
        self._rivals: Counter[str] = Counter()
        self._first_rival: str | None = None
        self._short: Counter[str] = Counter()
        self._readings: dict[str, dict[str, date]] = {}
        # Under each order: the last date, and how often the next one was later, and earlier.
        self._last = {order: np.empty(0, int) for order in ORDERS}
        self._steps = {order: np.zeros(2, int) for order in ORDERS}
        self._verdict: str | None = None

    def add(self, column: pa.Array) -> None:
        if self._first_rival is None and len(column):
            self._first_rival = rival_of_seconds(column) or ""
        texts = _matching(_texts(column), r"^[+-]?\d")
        numbers = _numbers(texts)
        self._times += len(texts)
        self._numbers += len(numbers)
        self._compact += _count_compact(numbers)
        self._rivals.update({rival: int(fits.sum()) for rival, fits in _rivals(numbers).items()})
        self._add_short(_matching(texts, r"^\d\d?[/.-]\d\d?[/.-]\d\d"))
        self._verdict = None

    def spelling(self) -> str:
        """The order of the file's short dates, or else what its numbers are."""
        self._verdict = self._verdict or self._judge()
        return self._verdict

    def mostly_fit(self, rival: str) -> bool:
        """Whether nearly all the times are dates under this rival of seconds."""
        fitting = self._rivals[rival]
        others = self._times - fitting
        return self._first_rival == rival and others < fitting and others <= 1 + fitting / 10

    def _add_short(self, texts: pa.Array) -> None:
        starts = pc.utf8_slice_codeunits(texts, 0, len("31/12/1999")).dictionary_encode()
        which, found = values_of(starts.indices, np.int32), []
        for start, count in zip(starts.dictionary.to_pylist(), np.bincount(which), strict=True):
            match = SHORT_DATE.match(start)
            found.append(readings(match) if match else {})
            if match and found[-1]:
                self._readings[match[0]] = found[-1]
                self._short[match[0]] += int(count)
        for order in ORDERS:
            days = np.array([d[order].toordinal() if order in d else 0 for d in found], int)[which]
            days = np.r_[self._last[order], days[days > 0]]
            self._steps[order] += (np.diff(days) > 0).sum(), (np.diff(days) < 0).sum()
            self._last[order] = days[-1:]

    def _judge(self) -> str:
        if self._short.total() > self._numbers:
            try:
                return self._order()
            except UrnstreamError:
                if 2 * self._short.total() > self._times:  # or else they are strays
                    raise
        return DIGITS if 2 * self._compact > self._numbers else EPOCHS

    def _order(self) -> str:
        unread = {
            order: sum(n for text, n in self._short.items() if order not in self._readings[text])
            for order in ORDERS
        }
        best, other = sorted((DAY_FIRST, MONTH_FIRST), key=unread.__getitem__)
        # One typo, such as 31/04/24, is a good date with the year first. So that needs more proof.
        total = self._short.total()
        if unread[YEAR_FIRST] <= max(total / 10, 1 if total > 2 else 0):
            if 2 * unread[best] > total or self._far_tidier(YEAR_FIRST, best):
                return YEAR_FIRST
            # A few weeks of 01/03/24, 02/03/24… would otherwise be one day in each of many years.
            stretched = self._years(YEAR_FIRST) >= 10 and self._years(best) <= 2
            if not (stretched or self._far_tidier(best, YEAR_FIRST)):
                self._require_same_dates(best, YEAR_FIRST)
        if not unread[other]:
            self._require_same_dates(best, other)
        elif unread[best] >= unread[other] or unread[best] > max(1, unread[other] / 100):
            examples = (
                next(text for text, found in self._readings.items() if order not in found)
                for order in (other, best)
            )
            raise UrnstreamError(
                f"The dates {' and '.join(map(quoted, examples))} put the day in different "
                "places. Give --time-format day-first or month-first."
            )
        return best

    def _far_tidier(self, order: str, other: str) -> bool:
        """Logs run forwards or backwards in time, and a wrong order makes them jump about."""
        jumps, others = self._steps[order].min(), self._steps[other].min()
        return bool(others >= 3 and others > 3 * jumps)

    def _years(self, order: str) -> int:
        return len({found[order].year for found in self._readings.values() if order in found})

    def _require_same_dates(self, order: str, other: str) -> None:
        for text, found in self._readings.items():
            if order in found and found.get(other, found[order]) != found[order]:
                raise UrnstreamError(order_complaint(text, found))


def _texts(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(as_text(valid_text(column)[0], "The time").cast(TEXT))


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return texts.filter(pc.match_substring_regex(texts, pattern))


def _numbers(texts: pa.Array) -> Floats:
    return np.array(pc.replace_substring(_matching(texts, NUMBER), ",", ".").cast(pa.float64()))


def _rivals(numbers: Floats) -> dict[str, NDArray[np.bool_]]:
    """For each time format other than seconds, which numbers it reads as plausible dates."""
    days, months = (np.digitize(numbers, ends) == 1 for ends in (_SPREADSHEET_DAYS, _MONTHS))
    return {SPREADSHEET: days, "%Y%m": months & np.isin(numbers % 100, range(1, 13))}


def _count_compact(numbers: Floats) -> int:
    """How many of the numbers begin with the eight digits of a date."""
    band = np.digitize(numbers, COMPACT_BOUNDS)
    likely = (band % 2 == 1) & (numbers == np.floor(numbers))
    days = numbers[likely] // np.array([1, 10**4, 10**6])[band[likely] // 2]
    total = 0
    for day, count in zip(*np.unique(days, return_counts=True), strict=True):
        with suppress(ValueError):
            from_digits(str(int(day)))
            total += int(count)
    return total
