"""Event times, however they are spelled, as nanoseconds since 1970 in UTC."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import NO_TIME, Int64s, to_arrow, values_of
from urnstream.base.errors import UrnstreamError, quoted
from urnstream.base.labels import TEXT, as_text
from urnstream.events.times_by_hour import read_by_hour

TIMESTAMP = pa.timestamp("ns", "UTC")
ADVICE = "Use ISO 8601 or an epoch number, between the years 1678 and 2261, or give --time-format."

EPOCHS, DIGITS = "epochs", "digits"  # what a file means by a number such as 20240131

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BULK_VALUES = 32  # fewer, as a live feed brings, are read sooner one by one
_INTEGERS, _FLOATS = (int, np.integer), (float, np.floating)
_LIMIT = 2**63 - 1
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_STEPS = (10**11, 10**14, 10**17)  # 1e11 is the year 5138 in seconds, and 1973 in milliseconds
_ORDERS = ("day-first", "month-first")

_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?"
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?")
_NUMBER = re.compile(r"[+-]?\d{1,20}([.,]\d*)?([eE][+-]?\d\d?)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[/.-](\d\d?)[/.-](\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4}|\d\d)(?!\d)")
_COMPACT = re.compile(r"((?:1[89]|20)\d{6})(\d{4}|\d{6})?")
_CLOCK = re.compile(r"(?:T|,? +)(\d\d?)((?::\d\d){1,2})(?:[.,](\d+))? *([AP]M)? *(.*)")


class TimeReader:
    """Reads times. A spelling that one value leaves open is settled by `settle`, or refused.

    >>> TimeReader().one("1970-01-01T01:00:01+01:00"), TimeReader().one(1.5)
    (1000000000, 1500000000)
    """

    def __init__(
        self,
        spelling: str | None = None,
        timezone: str | None = None,
        settle: Callable[[], str | None] = lambda: None,
    ) -> None:
        if spelling and "%" not in spelling and spelling not in (*_NANOSECONDS, *_ORDERS):
            raise UrnstreamError(
                f"time_format is {quoted(spelling)}. Give day-first, month-first, an epoch unit "
                "(s, ms, us, ns) or a pattern such as '%d %b %Y'."
            )
        self._spelling, self._settle = spelling or "", settle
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
        except UrnstreamError:
            raise
        except (ValueError, ArithmeticError, re.error):
            return NO_TIME
        return time if abs(time) <= _LIMIT else NO_TIME

    def column(self, values: pa.Array) -> Int64s:
        """Each value as `one` reads it. The common forms are read a column at a time."""
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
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
            if len(rest) >= _BULK_VALUES and "%S:%M" not in self._spelling:  # alike at 59:59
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
        with suppress(pa.ArrowInvalid):
            floating = pa.types.is_floating(values.type)
            dtype = np.float64 if floating else np.int64
            numbers = values_of(values.cast(pa.from_numpy_dtype(dtype)), dtype)
            size = np.abs(numbers.astype(np.float64))
            by_size = np.array([*_NANOSECONDS.values()])[np.digitize(size, _UNIT_STEPS)]
            unit = _NANOSECONDS.get(self._spelling, by_size)
            plain = size < 9.2e18 / unit
            compact = np.digitize(size, (18e6, 21e6, 18e10, 21e10, 18e12, 21e12)) % 2 == 1
            if compact.any() and self._digits_are_dates():
                plain &= ~compact
            numbers = np.where(plain, numbers, 0)
            whole = np.floor(numbers).astype(np.int64) if floating else numbers
            # A float holds today's time to about a microsecond, so finer digits are noise.
            rest = np.rint((numbers - whole) * (unit / 1000)).astype(np.int64) * 1000
            _copy_valid(values, np.where(plain, whole * unit + rest, NO_TIME), times)

    def _common_texts(self, texts: pa.Array, times: Int64s) -> None:
        if "%" in self._spelling:
            return
        forms = [
            (_ISO + r"(Z|[+-]\d\d:?\d\d)$", TIMESTAMP, self._instants),
            (_ISO + r"$|^\d{4}-\d\d-\d\d$", pa.timestamp("ns"), self._instants),
            (r"^-?\d{1,19}$", pa.int64(), self._epochs),
            (r"^-?\d{1,10}\.\d{1,6}$", pa.float64(), self._epochs),
        ]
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
        if isinstance(value, datetime):
            moment = value if value.tzinfo else value.replace(tzinfo=self._zone)
            since = moment - _EPOCH
            microseconds = (since.days * 86_400 + since.seconds) * 10**6 + since.microseconds
            return int(microseconds * 1000 + getattr(value, "nanosecond", 0))
        if isinstance(value, date):
            return self._nanoseconds(datetime(value.year, value.month, value.day))
        if isinstance(value, np.datetime64):
            return self._text(str(np.datetime_as_string(value)))
        if isinstance(value, _INTEGERS) and not isinstance(value, bool):
            return int(value) * self._unit(int(value))
        if isinstance(value, _FLOATS) and not isinstance(value, bool):
            whole = math.floor(float(value))
            unit = self._unit(whole)
            return whole * unit + round((float(value) - whole) * (unit / 1000)) * 1000
        raise ValueError

    def _unit(self, number: int | Decimal) -> int:
        by_size = 10**9 // 1000 ** bisect_right(_UNIT_STEPS, abs(int(number)))
        return int(_NANOSECONDS.get(self._spelling, by_size))

    def _text(self, text: str) -> int:
        if "%" in self._spelling:
            return self._nanoseconds(datetime.strptime(text, self._spelling))
        if _PLAIN_ISO.fullmatch(text):
            return self._nanoseconds(datetime.fromisoformat(text))
        if _COMPACT.fullmatch(text) and self._digits_are_dates():
            return self._nanoseconds(_from_digits(text))
        if _NUMBER.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            return int(number * self._unit(number))
        if match := _YEAR_FIRST.match(text):
            year, month, day = map(int, match.groups())
        elif match := _YEAR_LAST.match(text):
            day, month, year = map(int, match.groups())
            if len(match[3]) == 2:
                year += 1900 if year >= 69 else 2000
            if self._order(text, day, month) == "month-first":
                day, month = month, day
        else:
            return self._nanoseconds(datetime.fromisoformat(text))
        if not (rest := text[match.end() :].upper()):
            return self._nanoseconds(date(year, month, day))
        if not (clock := _CLOCK.fullmatch(rest)):
            raise ValueError
        hours, minutes, fraction, half, zone = clock.groups("")
        if half and int(hours) > 12:
            raise ValueError
        hour = int(hours) % 12 + 12 * (half == "PM") if half else int(hours)
        zone = "Z" if zone in ("UTC", "GMT") else zone
        moment = datetime.fromisoformat(f"{date(year, month, day)}T{hour:02}{minutes}{zone}")
        return self._nanoseconds(moment) + int(fraction[:9].ljust(9, "0"))

    def _digits_are_dates(self) -> bool:
        return self._spelling not in _NANOSECONDS and self._settle() != EPOCHS

    def _order(self, text: str, first: int, second: int) -> str:
        if self._spelling in _ORDERS:
            return self._spelling
        if (order := self._settle()) in _ORDERS:
            return order
        if first == second or max(first, second) > 12 or min(first, second) == 0:
            return "month-first" if second > 12 else "day-first"
        raise UrnstreamError(
            f"The date {quoted(text)} may have the day or the month first, and nothing settles "
            "which. Give --time-format day-first or month-first."
        )


class DateClues:
    """What the values of one file say about how it spells its dates."""

    def __init__(self) -> None:
        self._examples: dict[str, str] = {}
        self._votes = {EPOCHS: 0, DIGITS: 0}

    def add(self, column: pa.Array) -> None:
        texts = pc.utf8_trim_whitespace(as_text(column, "The time").cast(TEXT))
        days = pc.utf8_replace_slice(texts, len("31/12/1999"), 2**30, ":")  # few, as times are not
        for text in (
            pc.if_else(pc.match_substring(texts, ":"), days, texts).unique().drop_null().to_pylist()
        ):
            if _NUMBER.fullmatch(text):
                try:
                    _from_digits(text)
                except ValueError:
                    self._votes[EPOCHS] += 1
                else:
                    self._votes[DIGITS] += 1
            elif match := _YEAR_LAST.match(text):
                first, second = int(match[1]), int(match[2])
                if min(first, second) <= 12 < max(first, second) <= 31:
                    self._examples.setdefault(_ORDERS[second > 12], text)

    def spelling(self) -> str | None:
        if len(self._examples) > 1:
            raise UrnstreamError(
                f"The dates {' and '.join(map(quoted, self._examples.values()))} put the day in "
                "different places. Give --time-format day-first or month-first."
            )
        return next(iter(self._examples), max(self._votes, key=self._votes.__getitem__))


def _from_digits(text: str) -> datetime:
    if not (match := _COMPACT.fullmatch(text)):
        raise ValueError
    return datetime.fromisoformat(f"{match[1]}T{match[2] or '00'}")


def _copy_valid(source: pa.Array, found: Int64s, times: Int64s) -> None:
    valid = source.is_valid().to_numpy(zero_copy_only=False) if source.null_count else True
    np.copyto(times, found, where=valid)
