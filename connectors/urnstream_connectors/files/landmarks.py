"""Where the rare records lie in a log that otherwise repeats itself.

Two such logs look alike at each end. But they hardly have their rare records in the same places,
unless one is a copy or an edit of the other.
"""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice

from urnstream_connectors.files.fingerprint import rough_records
from urnstream_connectors.files.surprise import LEAST_BITS, repeats_itself

_MOST = 32
_BLOCKS = 4  # of 64 KiB
_RARITY = 4  # times rarer than the commonest record


def searched_records(content: Generator[bytes, None, None]) -> list[bytes]:
    """Those in which landmarks are looked for. The last is left out, since it may be cut short."""
    with closing(content):
        return rough_records(b"".join(islice(content, _BLOCKS)))[:-1]


def landmarks(records: Sequence[bytes]) -> list[int]:
    """The places of the first rare records. A burst of them, as in an outage, counts as one."""
    if not repeats_itself(records):
        return []
    counts = Counter(records)
    most = max(counts.values())
    usual = {record for record, count in counts.items() if count * _RARITY >= most}
    rare = [place for place, record in enumerate(records) if record not in usual]
    # Every log has its header at place 0.
    firsts = (b for a, b in zip([0, *rare], rare, strict=False) if b - a > len(usual) + 1)
    return list(islice(firsts, _MOST))


def coincide(old: Sequence[int], new: Sequence[int]) -> bool:
    """Whether two logs share more landmarks than chance explains, if a line was added or lost."""
    if not (old and new):
        return False
    density = len(new) / max(old[-1], new[-1])
    for slack in (0, 1):
        near = {place + shift for place in new for shift in range(-slack, slack + 1)}
        shared = len(near.intersection(old))
        chance = math.comb(len(old), shared) * ((2 * slack + 1) * density) ** shared
        if 2 * shared > len(old) and chance < 2**-LEAST_BITS:
            return True
    return False
