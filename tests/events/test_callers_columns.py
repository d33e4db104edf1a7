"""What Python can iterate is not always a column of values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from urnstream import DirichletState, UrnstreamError

KEYS = pd.DataFrame({"key": ["p", "q"]}).to_dict()["key"]


@pytest.mark.parametrize("keys", [KEYS, {"p", "q"}, b"pq"])
@pytest.mark.parametrize("options", [{}, {"key": "upper", "derive": "upper=upper(key)"}])
def test_a_column_is_a_sequence(keys, options):
    state = DirichletState(["a", "b"])
    with pytest.raises(UrnstreamError, match="Give a list of values"):
        state.update_many({"key": keys, "outcome": ["a", "b"]}, **options)
    assert not len(state)


def test_a_context_value_is_one_value():
    with pytest.raises(UrnstreamError, match="context 'away'"):
        DirichletState(["a"], context=["away"]).update("k", "a", context={"away": np.arange(2)})


@pytest.mark.parametrize(
    "events",
    [
        {"key": ["\ud800"], "outcome": ["H"]},
        pl.DataFrame({"key": pl.Series([1], dtype=pl.Int128), "outcome": ["H"]}),
    ],
    ids=["surrogate", "Int128"],
)
def test_a_column_that_arrow_cannot_take_is_named(events):
    with pytest.raises(UrnstreamError, match="The column 'key' cannot be read"):
        DirichletState(["H", "D"]).update_many(events)
