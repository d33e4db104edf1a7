"""Settings mean the same wherever they are given, and contradictions are refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from urnstream import DirichletState, UrnstreamError, replay

JOB = {"key": "team", "outcome": "result", "outcomes": "H,A"}


@pytest.mark.parametrize("learned", [{"context": ["away"]}, {"previous": 1}])
def test_the_adaptive_model_cannot_be_turned_off_under_a_context(learned):
    Path("log.csv").write_text("team,away,result\na,b,H\na,c,A\n")
    refusal = f"{next(iter(learned))} needs the adaptive model"
    with pytest.raises(UrnstreamError, match=refusal):
        DirichletState(["H", "A"], adaptive=False, **learned)
    with pytest.raises(UrnstreamError, match=refusal):
        replay("log.csv", adaptive=False, **JOB, **learned)

    assert replay("log.csv", state="state", **JOB, **learned).state.model.adaptive
    with pytest.raises(UrnstreamError, match=refusal):
        replay("log.csv", state="state", adaptive=False)
    assert replay("log.csv", state="state").state.predict("a").seq == 2


@pytest.mark.parametrize("columns", ["odds", "fill"])
@pytest.mark.parametrize("cost", ["fee", "commission"])
def test_a_cost_is_a_share(columns, cost):
    Path("log.csv").write_text("team,result,H,A\na,H,2,2\n")
    with pytest.raises(UrnstreamError, match=f"{cost} is 2.0. Give a number from 0 to 1"):
        replay("log.csv", **JOB, **{columns: "H,A", cost: 2})


@pytest.mark.parametrize(
    "prior",
    [
        {2: 5, 1: 3},
        {"2": np.float64(5), "1": np.int64(3)},
        pd.Series({2: 5, 1: 3}),
        pd.Series([3, 5]),
    ],
)
def test_a_prior_from_python_goes_with_its_labels(prior):
    Path("log.csv").write_text("goals\n1\n")
    state = replay("log.csv", outcome="goals", outcomes=range(1, 3), prior=prior).state
    assert state.posterior("unseen").alpha.tolist() == [3, 5]
