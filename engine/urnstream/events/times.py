"""Event times, however they are spelled, as nanoseconds since 1970 in UTC."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import NO_TIME, Int64s, to_arrow, values_of
from urnstream.base.errors import Reason, UrnstreamError, quoted
from urnstream.base.labels import as_text, extension_of
from urnstream.events import dates
from urnstream.events.dates import EPOCHS, ORDERS, SPREADSHEET, Ambiguous
from urnstream.events.times_by_hour import read_by_hour

TIMESTAMP = pa.timestamp("ns", "UTC")
_ADVICE = "Use ISO 8601 or an epoch number, between the years 1678 and 2261, or give --time-format."

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BULK_VALUES = 32  # fewer, as a live feed brings, are read sooner one by one
_INTEGERS, _NUMBERS = (int, np.integer), (int, float, np.integer, np.floating)
_NOT_TIMES = (bool, np.timedelta64)  # which count as integers
_DAY_ZERO, _DAY_MS = datetime(1899, 12, 30), 86_400_000  # of a spreadsheet
_LIMIT = 2**63 - 1
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_STEPS = (10**11, 10**14, 10**17)  # 1e11 is the year 5138 in seconds, and 1973 in milliseconds
_SPELLINGS = (*ORDERS, *_NANOSECONDS, SPREADSHEET)

_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?")
_NUMBER = re.compile(dates.NUMBER, re.ASCII)
_LONG_DATE = re.compile(r"(\d{4})[/.-](\d\d?)[/.-](\d\d?)(?!\d)")
_ACCESS_LOG = re.compile(r"\[?(\d\d?)/([A-Za-z]{3})/(\d{4}):(\d\d:[^]]*)\]?")
_ERROR_LOG = re.compile(r"\[?[A-Z][a-z]{2} ([A-Z][a-z]{2}) +(\d\d?) ([\d:.]+) (\d{4})\]?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"(?:T|,? +)(\d\d?)((?::\d\d){1,2})(?:[.,](\d+))? *([AP]M)? *(.*)")


class TimeReader:
    """Reads times. A spelling that one value leaves open is settled by `settle`.

    Failing that the value raises an error or, if the reader is `lenient`, counts as no time.

    >>> TimeReader().one("1970-01-01T01:00:01+01:00"), TimeReader().one(1.5)
    (1000000000, 1500000000)
    """

    def __init__(
        self,
        spelling: str | None = None,
        timezone: str | None = None,
        settle: Callable[[], str | None] = lambda: None,
        *,
        lenient: bool = False,
    ) -> None:
        if spelling and "%" not in spelling and spelling not in _SPELLINGS:
            raise UrnstreamError(
                f"time_format is {quoted(spelling)}. Give day-first, month-first, year-first, an "
                "epoch unit (s, ms, us, ns), spreadsheet, or a pattern such as '%d %b %Y'."
            )
        self._spelling, self._settle, self._lenient = spelling or "", settle, lenient
        try:
            self._zone: tzinfo = ZoneInfo(timezone) if timezone else UTC
        except (KeyError, ValueError, OSError):
            raise UrnstreamError(
                f"timezone is {quoted(timezone)}. Give a name such as 'America/New_York'."
            ) from None

    def one(self, value: Any) -> int:
        """The time, or NO_TIME if the value is not one."""
        try:
            time = self._nanoseconds(value)
        except UrnstreamError as error:
            if self._lenient and isinstance(error, Ambiguous):
                return NO_TIME
            raise
        except (ValueError, ArithmeticError, re.error):
            return NO_TIME
        return time if abs(time) <= _LIMIT else NO_TIME

    def complaint(self, value: Any) -> Reason:
        """What to say of a value that is no time."""
        with suppress(ValueError, ArithmeticError, re.error):
            try:
                self._nanoseconds(value)
            except Ambiguous as error:
                return Reason(str(error), "time")
        return Reason(f"The time is {quoted(value)}. {_ADVICE}", "time")

    def column(self, values: pa.Array) -> Int64s:
        """Each value as `one` reads it. The common forms are read a column at a time."""
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if extension_of(values.type) == "pandas.period":
            values = pa.array(values.to_pandas().dt.start_time)
        times = np.full(len(values), NO_TIME)
        kind = values.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            self._instants(values, times)
        elif (
            pa.types.is_integer(kind) or pa.types.is_floating(kind)
        ) and "%" not in self._spelling:
            self._epochs(values, times)
        else:
            values = as_text(values, "The time")
            if len(values) < _BULK_VALUES:
                return np.array([*map(self.one, values.to_pylist())], np.int64)
            self._common_texts(values, times)
            rest = np.flatnonzero(times == NO_TIME)
            # `read_by_hour` checks 00:00 and 59:59, where swapped minutes and seconds do not show.
            if len(rest) >= _BULK_VALUES and "%S:%M" not in self._spelling:
                texts = values.take(to_arrow(rest)).fill_null("")
                times[rest] = read_by_hour(texts, self.one)
        if len(rest := np.flatnonzero(times == NO_TIME)):
            distinct = as_text(values.take(to_arrow(rest)), "").dictionary_encode("encode")
            found = np.array([self.one(text) for text in distinct.dictionary.to_pylist()])
            times[rest] = found[values_of(distinct.indices, np.int32)]
        return times

    def _instants(self, values: pa.Array, times: Int64s) -> None:
        with suppress(pa.ArrowInvalid):
            if getattr(values.type, "tz", None) is None:
                values = values.cast(pa.timestamp("ns"))
                if self._zone is not UTC:
                    values = pc.assume_timezone(values, str(self._zone), ambiguous="earliest")
            _copy_valid(values.cast(TIMESTAMP), values_of(values.cast(TIMESTAMP), np.int64), times)

    def _epochs(self, values: pa.Array, times: Int64s) -> None:
        if self._spelling == SPREADSHEET:
            return self._spreadsheet_days(values, times)
        with suppress(pa.ArrowInvalid):
            floating = pa.types.is_floating(values.type)
            dtype = np.float64 if floating else np.int64
            numbers = values_of(values.cast(pa.from_numpy_dtype(dtype)), dtype)
            size = np.abs(numbers.astype(np.float64))
            by_size = np.array([*_NANOSECONDS.values()])[np.digitize(size, _UNIT_STEPS)]
            unit = _NANOSECONDS.get(self._spelling, by_size)
            plain = size < 9.2e18 / unit
            compact = np.digitize(size, dates.COMPACT_BOUNDS) % 2 == 1
            if compact.any() and self._digits_are_dates():
                plain &= ~compact
            numbers = np.where(plain, numbers, 0)
            whole = np.floor(numbers).astype(np.int64) if floating else numbers
            # A float holds today's time to about a microsecond, so finer digits are noise.
            rest = np.rint((numbers - whole) * (unit / 1000)).astype(np.int64) * 1000
            _copy_valid(values, np.where(plain, whole * unit + rest, NO_TIME), times)

    def _spreadsheet_days(self, values: pa.Array, times: Int64s) -> None:
        """Local time, to the millisecond, which is as fine as a spreadsheet shows it."""
        days = np.array(values.cast(pa.float64(), safe=False))
        usable = np.abs(days) < 1e6
        since = np.rint(np.where(usable, days, 0) * _DAY_MS).astype("timedelta64[ms]")
        self._instants(pa.array(np.datetime64(_DAY_ZERO, "ms") + since, mask=~usable), times)

    def _common_texts(self, texts: pa.Array, times: Int64s) -> None:
        if "%" in self._spelling:
            return
        forms = [
            (_ISO + r"(Z|[+-]\d\d:?\d\d)$", TIMESTAMP, self._instants),
            (_ISO + r"$|^\d{4}-\d\d-\d\d$", pa.timestamp("ns"), self._instants),
            (r"^-?\d{1,19}$", pa.int64(), self._epochs),
            (r"^-?\d{1,10}\.\d{1,6}$", pa.float64(), self._epochs),
        ]
        if self._spelling == SPREADSHEET:
            forms[-1] = (r"^\d{1,6}\.\d+$", pa.float64(), self._epochs)
        first = texts[0].as_py() if len(texts) else None
        for pattern, kind, read in sorted(
            forms, key=lambda form: not re.match(form[0], first or "")
        ):
            if not pc.any(matches := pc.match_substring_regex(texts, pattern)).as_py():
                continue
            matching = pc.if_else(matches, texts, None)
            with suppress(pa.ArrowInvalid):
                read(matching.cast(kind), times)
            if not (times == NO_TIME).any():
                return

    def _nanoseconds(self, value: Any) -> int:
        if isinstance(value, str):
            return self._text(value.strip())
        if type(value) is int or type(value) is float:
            return self._number(value)
        if isinstance(value, datetime):
            moment = value if value.tzinfo else value.replace(tzinfo=self._zone)
            since = moment - _EPOCH
            microseconds = (since.days * 86_400 + since.seconds) * 10**6 + since.microseconds
            return int(microseconds * 1000 + getattr(value, "nanosecond", 0))
        if isinstance(value, date):
            return self._nanoseconds(datetime(value.year, value.month, value.day))
        if isinstance(value, np.datetime64):
            return self._text(str(np.datetime_as_string(value)))
        if isinstance(value, _NUMBERS) and not isinstance(value, _NOT_TIMES):
            return self._number(int(value) if isinstance(value, _INTEGERS) else float(value))
        if hasattr(value, "start_time"):  # a pandas Period
            return self._nanoseconds(value.start_time)
        raise ValueError

    def _number(self, number: float) -> int:
        if self._spelling == SPREADSHEET:
            return self._nanoseconds(_DAY_ZERO + timedelta(milliseconds=round(number * _DAY_MS)))
        whole = math.floor(number)
        unit = self._unit(whole)
        if whole != number:
            return whole * unit + round((number - whole) * (unit / 1000)) * 1000
        if bisect_right(dates.COMPACT_BOUNDS, whole) & 1:
            self._refuse_digits(whole)
        return whole * unit

    def _unit(self, number: int | Decimal) -> int:
        by_size = 10**9 // 1000 ** bisect_right(_UNIT_STEPS, abs(int(number)))
        return int(_NANOSECONDS.get(self._spelling, by_size))

    def _text(self, text: str) -> int:
        if "%" in self._spelling:
            return self._nanoseconds(datetime.strptime(text, self._spelling))
        if _PLAIN_ISO.fullmatch(text):
            return self._nanoseconds(datetime.fromisoformat(text))
        if dates.COMPACT.fullmatch(text) and self._digits_are_dates():
            return self._nanoseconds(dates.from_digits(text))
        if _NUMBER.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            if self._spelling == SPREADSHEET:
                return self._number(float(number))
            return int(number * self._unit(number))
        text = _from_web_log(text)
        if match := _LONG_DATE.match(text):
            day = date(*map(int, match.groups()))
        elif match := dates.SHORT_DATE.match(text):
            day = self._short_date(match)
        else:
            return self._nanoseconds(datetime.fromisoformat(text))
        if not (rest := text[match.end() :].upper()):
            return self._nanoseconds(day)
        if not (clock := _CLOCK.fullmatch(rest)):
            raise ValueError
        hours, minutes, fraction, half, zone = clock.groups("")
        if half and int(hours) > 12:
            raise ValueError
        hour = int(hours) % 12 + 12 * (half == "PM") if half else int(hours)
        zone = "Z" if zone in ("UTC", "GMT") else zone
        moment = datetime.fromisoformat(f"{day}T{hour:02}{minutes}{zone}")
        return self._nanoseconds(moment) + int(fraction[:9].ljust(9, "0"))

    def _digits_are_dates(self) -> bool:
        return self._spelling not in _NANOSECONDS and self._settle() != EPOCHS

    def _short_date(self, short: re.Match[str]) -> date:
        found = dates.readings(short)
        order = self._spelling if self._spelling in ORDERS else self._settle()
        if order in ORDERS:
            found = {order: found[order]} if order in found else {}
        if len(set(found.values())) > 1:
            raise Ambiguous(dates.order_complaint(short[0], found))
        if not found:
            raise ValueError
        return found.popitem()[1]

    def _refuse_digits(self, number: int) -> None:
        """The integer 20240131 may be a date, or that many seconds since 1970."""
        try:
            day = dates.from_digits(str(number))
        except ValueError:
            return
        if self._digits_are_dates():
            raise Ambiguous(
                f"The time {number} may be {day.date()} or an epoch number. "
                f"Give a date or a datetime, or the text '{number}' for that date."
            )


def _from_web_log(text: str) -> str:
    """Apache's and nginx's time stamps with the year first. Other text is left as it is.

    >>> [*map(_from_web_log, ["[10/Oct/2000:13:55:36 -0700]", "Wed Oct 11 14:32:52.5 2000"])]
    ['2000-10-10 13:55:36 -0700', '2000-10-11 14:32:52.5']
    """
    if match := _ACCESS_LOG.fullmatch(text):
        day, month, year, clock = match.groups()
    elif match := _ERROR_LOG.fullmatch(text):
        month, day, clock, year = match.groups()
    else:
        return text
    return f"{year}-{_MONTHS.index(month.lower()) + 1}-{day} {clock}"


def _copy_valid(source: pa.Array, found: Int64s, times: Int64s) -> None:
    valid = source.is_valid().to_numpy(zero_copy_only=False) if source.null_count else True
    np.copyto(times, found, where=valid)
