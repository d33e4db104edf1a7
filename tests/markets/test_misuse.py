"""Input that could be misread is refused."""

import pyarrow as pa
import pytest

from urnstream import UrnstreamError, backtest
from urnstream.markets import alarm


def test_the_alarm_tests_one_vector_of_probabilities():
    with pytest.raises(UrnstreamError, match="p has 2 rows"):
        alarm([0, 1], [[0.5, 0.5], [0.9, 0.1]])


def test_a_backtest_whose_only_result_has_no_usable_odds():
    """The first price fills a quote, so there is a trade to settle and no log loss to compare."""
    log = pa.table(
        {"won": [None, "y"], "y": [0.1, 0.6], "n": [0.92, 0.1]},
    )
    job = {"outcome": "won", "outcomes": "y,n", "odds": "y,n", "pending": True}
    with pytest.raises(UrnstreamError, match="No event has usable odds"):
        backtest(log, quotes=True, min_events=0, odds_format="price", **job)
