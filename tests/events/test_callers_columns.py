"""What Python can iterate is not always a column of values."""

import numpy as np
import pandas as pd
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
