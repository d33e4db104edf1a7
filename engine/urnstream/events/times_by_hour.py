"""Reading many times in any spelling, by parsing each hour once."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from urnstream.base.arrays import NO_TIME, Bytes, Int64s, text_bytes, to_arrow, values_of
from urnstream.base.errors import UrnstreamError

# What may follow the hour, at its least and its greatest, and each digit's nanoseconds.
_LEAST, _MOST = (np.frombuffer(t, np.uint8) for t in (b":00:00.000000000", b":59:59.999999999"))
_WORTH = np.r_[np.array([0, 600, 60, 0, 10, 1, 0]) * 10**9, 10 ** np.arange(8, -1, -1)]
_YEAR_AND_HOUR = r"^\[?\d\d?/[A-Za-z]{3}/\d{4}:"  # as in 10/Oct/2000:13:55:36


def read_by_hour(texts: pa.Array, read: Callable[[str], int]) -> Int64s:
    """What `read` gives for each text, or NO_TIME where it must be asked about that text itself.

    The digits after a text's first colon, or an access log's second, are taken for minutes and
    seconds. That stands only if `read` agrees at both ends of the hour, which it does not where a
    zone changes within it.
    """
    offsets = values_of(texts, np.int64, extra=1)
    offsets = offsets - offsets[0]
    colons = values_of(pc.find_substring(texts, ":"), np.int64)
    years = values_of(pc.find_substring_regex(texts, _YEAR_AND_HOUR), np.int64)
    colons = np.where(years < 0, colons, colons + len(":13")).clip(0, np.diff(offsets))
    starts, codes = offsets[:-1] + colons, np.r_[text_bytes(texts), _LEAST]
    after = sliding_window_view(codes, len(_LEAST))[starts]
    fits = (after >= _LEAST) & (after <= _MOST)
    lengths = np.where(fits.all(axis=1), len(_LEAST), fits.argmin(axis=1))
    lengths = np.minimum(lengths, offsets[1:] - starts)
    clock = np.arange(len(_LEAST)) < lengths[:, None]
    places = (starts[:, None] + np.arange(len(_LEAST)))[clock]

    def filled(template: Bytes) -> pa.Array:
        data = codes.copy()
        data[places] = np.broadcast_to(template, clock.shape)[clock]
        return pa.LargeStringArray.from_buffers(len(texts), *map(pa.py_buffer, (offsets, data)))

    hours = filled(_LEAST).dictionary_encode()
    which, examples = values_of(hours.indices, np.int32), np.empty(len(hours.dictionary), int)
    examples[which] = np.arange(len(texts))
    found, spans = np.full(len(examples), NO_TIME), clock[examples] * (_MOST - _LEAST) @ _WORTH
    busy = np.flatnonzero((np.bincount(which) > 2) & (spans > 0))
    firsts = hours.dictionary.take(to_arrow(busy)).to_pylist()
    lasts = filled(_MOST).take(to_arrow(examples[busy])).to_pylist()
    for hour, first, last in zip(busy, firsts, lasts, strict=True):
        with suppress(UrnstreamError):  # the message should quote a text that was really there
            if (time := read(first)) != NO_TIME and read(last) == time + spans.item(hour):
                found[hour] = time
    times = found[which]
    return np.where(times == NO_TIME, NO_TIME, times + clock * (after - _LEAST) @ _WORTH)
