import html
import json
import re
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest

from reports import words
from support import LABELS, priced
from urnstream import backtest
from urnstream.evaluation import profit_curve
from urnstream.evaluation.profit_curve import NUMBER, PROFIT, TIME, ProfitCurve

JOB = {"key": "key", "outcome": "outcome", "odds": "H_odds,D_odds,A_odds", "report": "r.html"}


def profit_chart():
    data = re.search("<figure data-content='([^']*)'", Path("r.html").read_text())[1]
    chart = json.loads(html.unescape(data))
    return {trace["name"]: trace for trace in chart["traces"]}, chart["layout"]


@pytest.mark.parametrize("seed", range(5))
def test_a_thinned_curve_keeps_the_exact_drawdown(monkeypatch, seed):
    monkeypatch.setattr(profit_curve, "_MOST_POINTS", 20)
    rng, curve = np.random.default_rng(seed), ProfitCurve()
    profits = rng.normal(size=500)
    for part in np.split(np.arange(500), np.unique(rng.integers(1, 500, 30))):
        curve.add(10.0 * part, profits[part], profits[part], profits[part])
    totals = np.r_[0, profits.cumsum()]
    fall, peak, trough = max((totals[i] - totals[j], i, j) for j in range(501) for i in range(j))
    assert curve.drawdown == pytest.approx(fall)
    numbers = curve.points()[:, NUMBER].astype(int)
    assert curve.worst_fall[:, NUMBER].tolist() == [peak, trough]
    assert {0, peak, trough, 500} < {*numbers}
    assert len(numbers) <= 24
    assert curve.points()[:, PROFIT] == pytest.approx(totals[numbers])
    assert curve.points()[1:, TIME] == pytest.approx(10 * (numbers[1:] - 1))


@pytest.mark.parametrize(
    ("bias", "settings", "verdict", "headline"),
    [
        (0.12, {}, "profit", r"Yes: they made [\d,.]+ ± [\d.]+ stakes"),
        (0.12, {"kelly": 0.01}, "profit", r"Yes: they made .* bankrolls"),
        (0, {"commission": 0.1}, "loss", "No: they lost"),
        (0, {"min_edge": 50}, "no_trades", "There were no bets"),
        (0, {"quotes": True, "min_spread": 0.9}, "no_trades", "There were no fills"),
    ],
)
def test_it_opens_with_its_answer(bias, settings, verdict, headline):
    found = backtest(priced(8000, bias=bias), **JOB, **settings).to_dict()
    assert found["verdict"] == verdict
    assert re.match(headline, found["headline"])
    assert re.match(headline, words())


def test_a_profit_that_rests_on_rejects_is_not_believed():
    events = priced(3000)
    lost = events.set_column(2, "outcome", pc.replace_substring(events["outcome"], "H", "?"))
    lost = lost.set_column(3, "H_odds", pc.if_else(np.arange(3000) < 90, None, lost["H_odds"]))
    result = backtest(lost, **JOB, outcomes=LABELS)
    assert result.figures["return"] > 0.1
    assert result.verdict == "incomplete"
    rejected, unusable = result.summary.rejected, result.summary.unusable_odds
    first = rf"Read this first\s+{rejected:,} of 3,000 records.*\s+{unusable} events .*"
    assert re.match(first + r"\s+This log cannot tell", words())


def test_the_chart_has_dates_a_band_and_the_drawdown():
    figures = backtest(priced(3000), **JOB, time="time", timezone="Asia/Tokyo", kelly=0.1).figures
    traces, layout = profit_chart()
    assert [layout[axis]["title"]["text"] for axis in ("xaxis", "yaxis")] == [
        "time in Asia/Tokyo",
        "bankrolls",
    ]
    assert traces["made"]["x"][0].startswith("2020-09-13T21:")
    drawn = (
        traces["made"]["y"][-1],
        max(traces["noise"]["y"]),
        np.ptp(traces["drawdown"]["y"]),
    )
    expected = figures["profit"], 2 * figures["profit_se"], figures["drawdown"]
    assert drawn == pytest.approx(expected, abs=1e-4)


def test_a_report_of_quotes_speaks_of_fills_and_can_be_replaced():
    for _ in range(2):
        fills = backtest(priced(2000), **JOB, quotes=True).to_dict()["fills"]
    assert f"led to {fills:,} fills" in words()
    assert not re.search(r"\bbets?\b", words())
