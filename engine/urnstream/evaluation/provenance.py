"""What every report says of the run behind it: what went in, and what did not."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from urnstream.base.arrays import Int64s, values_of
from urnstream.evaluation import page
from urnstream.pipeline.describing import in_effect, spelled
from urnstream.pipeline.summary import Summary


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share(part: float, whole: float) -> str:
    """
    >>> share(944, 3800), share(1, 30_000)
    ('25%', 'under 0.1%')
    """
    percent = 100 * part / whole
    return "under 0.1%" if percent < 0.1 else f"{percent:.{int(not 10 <= percent <= 99)}f}%"


def filtered_by_outcome(summary: Summary) -> int:
    outcome, where = (str(summary.job.get(name, "")) for name in ("outcome", "where"))
    named = outcome and re.search(rf"(?i)(?<!\w){re.escape(outcome)}(?!\w)", where)
    return summary.filtered if named else 0


def doubts(summary: Summary) -> Iterator[str]:
    """What in the input undermines any result."""
    if rejected := summary.rejected:
        records = summary.accepted + rejected
        [(commonest, _)] = summary.reject_counts.most_common(1)
        yield (
            f"{rejected:,} of {records:,} records ({share(rejected, records)}) could not be used, "
            "and every figure leaves them out. If they are unlike the rest, as when one outcome "
            f"is missing, the figures are wrong. They are kept in {summary.rejects}. "
            f"One is {summary.first_rejects[commonest]}"
        )
    if filtered := filtered_by_outcome(summary):
        yield (
            f"--where names the outcome, and left out {counted(filtered, 'record')}. Nobody can "
            "choose events by their results beforehand, so the figures may flatter."
        )
    if unsettled := summary.tallies["unsettled_prices"]:
        yield (
            f"{counted(unsettled, 'priced event')} never got a result, and every figure leaves "
            "them out. If they ended unlike the rest, the figures are wrong."
        )
    if strays := summary.state.stray_dates:
        yield f"{counted(strays, 'date')} lay far ahead of the neighbouring ones, and may be wrong."


def what_was_run(inputs: Sequence[str], summary: Summary, more: Mapping[str, Any]) -> str:
    """A section. `more` has the command's own settings."""
    names = ["standard input" if name == "-" else Path(name).name for name in inputs]
    kinds = ", ".join(f"{code}: {count:,}" for code, count in summary.reject_counts.items())
    rows = [
        ("inputs", spelled(names)),
        ("records accepted", f"{summary.accepted:,}"),
        *[("records filtered out", f"{summary.filtered:,}")] * bool(summary.filtered),
        ("records set aside", f"{summary.rejected:,} ({kinds})" if kinds else "none"),
    ]
    if summary.job.get("odds"):
        rows.append(("events with unusable odds", f"{summary.unusable_odds:,}"))
    flags = in_effect({**summary.job, **more, "emit": None}, summary.state.model.settings())
    rows += [(flag, spelled(value)) for flag, value in flags.items()]
    return page.facts("What was run", rows)


def zone_of(summary: Summary) -> str:
    return str(summary.job.get("timezone") or "UTC")


def wall_clock(times: Int64s, zone: str) -> Int64s:
    """What the zone's clocks showed, in milliseconds since they showed 1970."""
    moments = pa.array(times // 10**6, pa.timestamp("ms", zone))
    return values_of(pc.local_timestamp(moments), np.int64)
