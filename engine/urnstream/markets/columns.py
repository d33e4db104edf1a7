"""Which column belongs to which outcome."""

import re
from collections.abc import Sequence

from urnstream.base.errors import UrnstreamError, listed
from urnstream.pipeline.settings import Names, split


def column_names(given: Names) -> list[str]:
    """From `a,b,c` or `H=a,D=b,A=c`."""
    return [str(name).rpartition("=")[2].strip() for name in split(given) or ()]


def in_outcome_order(setting: str, given: Names, outcomes: Sequence[str], named: bool) -> list[str]:
    """By explicit labels; else by the labels in the columns' names; else by position.

    Labels that a replay finds are sorted, so position alone would pair B365H with the outcome A.
    """
    columns = column_names(given)
    labels = [str(name).rpartition("=")[0].strip() for name in split(given) or ()]
    if any(labels):
        found = dict(zip(labels, columns, strict=True))
    else:
        names = [] if setting == "alarm" else columns  # which gives numbers, not columns
        matches = {o: [c for c in names if _mentions(c, o)] for o in outcomes}
        found = {o: mine[0] for o, mine in matches.items() if len(mine) == 1}
        if len(set(found.values())) < len(outcomes):
            found = dict(zip(outcomes, columns, strict=False)) if named else {}
    if found.keys() != set(outcomes) or len(columns) != len(outcomes):
        example = ",".join(f"{label}=…" for label in outcomes[:3])
        raise UrnstreamError(
            f"--{setting} gives {listed(columns)}, for the outcomes {listed(outcomes)}. "
            f"Say which is which: --{setting} {example}"
        )
    return [found[label] for label in outcomes]


def _mentions(column: str, label: str) -> bool:
    word = rf"(?<![^\W_]){re.escape(label)}(?![^\W_])"
    return bool(
        re.search(word, column, re.IGNORECASE) or (label.isupper() and column.endswith(label))
    )
