"""How unlikely it is that two different logs share some records."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise, zip_longest

SAMPLED_RECORDS = 1024
LEAST_BITS = 20  # one chance in a million
_LEAST_BITS_PER_RECORD = 0.85  # nearly a coin's toss
_FEW_BITS = 8
_FEW_VALUES = 3
_REPEATS = 4  # of each record, on average
_MOST = 0.8
_SEPARATOR = re.compile(r"[,;|\s]+")
_NEVER_REPEATED = re.compile(r"(?<![\w.])\d+\.\d+(?![\w.])|[0-9a-f]{8}")  # a measurement or an id

Row = Sequence[str]


def fields_of(records: Sequence[bytes]) -> list[Row]:
    """Roughly, in any text format."""
    texts = (record.strip(b"[]{}").decode("latin-1") for record in records[:SAMPLED_RECORDS])
    return [_SEPARATOR.split(text) for text in texts if text]


def is_surprising(shared: Sequence[Row], log: Sequence[Row]) -> bool:
    """Whether another log of this kind would hardly have the `shared` rows of this one.

    A value is worth -log2 of its frequency in its column. So a host that is up, as nearly all
    are, tells almost nothing. Nor does its name, if hosts report in a fixed order.
    """
    columns = [*zip_longest(*log, fillvalue="")]
    # The last row may be cut short.
    has_status = any(_MOST <= _share(column[:-1] or column, 1) < 1 for column in columns)
    bits = 0.0
    for place, column in enumerate(columns):
        # A few values in turn may be the outcomes, unless another column plainly holds those.
        has_names = _share(column, 1 if has_status else _FEW_VALUES) < _MOST
        # With no status to report, plain numbers are more likely the events' own than names.
        has_names &= has_status or not column[len(column) // 2].isdigit()
        if not (has_names and _is_roll_call(column)):
            counts = Counter(column)
            values = (row[place] for row in shared if place < len(row))
            bits += sum(math.log2(len(column) / (counts[value] or 1)) for value in values)
    return bits > min(LEAST_BITS, _LEAST_BITS_PER_RECORD * len(shared))


def bits_of_order(records: Sequence[bytes]) -> float:
    """How much chance there is in which record follows which.

    A list of hosts and their states has none, sorted or in rounds, so it may well be repeated.
    """
    runs = Counter(record for record, _ in groupby(records))
    steps = Counter(step for step in pairwise(records) if runs[step[0]] > 1)
    firsts = Counter(records[:-1])
    return sum(count * math.log2(firsts[first] / count) for (first, _), count in steps.items())


def repeats_itself(records: Sequence[bytes]) -> bool:
    return 0 < len(set(records)) * _REPEATS <= len(records)


def has_fixed_order(records: Sequence[bytes]) -> bool:
    return bits_of_order(records) < _FEW_BITS


def is_heartbeat(records: Sequence[bytes]) -> bool:
    """Whether the same records come round in order, and one of their fields hardly varies."""
    if not (repeats_itself(records) and has_fixed_order(records)):
        return False
    columns = zip_longest(*fields_of(records), fillvalue="")
    return any(_share(column, 1) >= _MOST for column in columns)


def _share(column: Sequence[str], values: int) -> float:
    """How much of it its commonest values fill."""
    return sum(count for _, count in Counter(column).most_common(values)) / len(column)


def _is_roll_call(column: Sequence[str]) -> bool:
    """Whether a name is followed by the same one as last time."""
    following: dict[str, str] = {}
    kept = []
    for name, then in pairwise(column):
        if name in following:
            kept.append(following[name] == then)
        following[name] = then
    return sum(kept) >= _MOST * len(kept) and not _NEVER_REPEATED.search(column[len(column) // 2])
