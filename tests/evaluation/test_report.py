import html
import json
import re
from pathlib import Path

import numpy as np
import pytest

from browser import Page, chromium
from reports import words
from support import START, priced, stream, wait_until
from urnstream import backtest, evaluate
from urnstream.evaluation import key_list, traces

JOB = {"key": "key", "outcome": "outcome", "report": "r.html"}
FAMILY = "👩\u200d👩\u200d👧 <img src=x>'"


def listed():
    [data] = re.findall("""id="keys"[^>]*data-content='([^']*)'""", Path("r.html").read_text())
    return {row["key"]: row for row in json.loads(html.unescape(data))["rows"]}


def draws(chances, seed=0):
    keys = np.arange(len(chances)) % 20
    return {"key": keys, "outcome": np.random.default_rng(seed).random(len(chances)) < chances}


@pytest.mark.parametrize(
    ("chances", "settings", "headline"),
    [
        ([0.1] * 2000 + [0.9] * 2000, {"half_life": 10}, "beat both simple baselines by more than"),
        ([0.5] * 4000, {"half_life": 2}, "lost to each key's plain counts, and lost to one"),
        ([0.1, 0.9] * 2000, {}, "equalled each key's plain counts, and beat one forecast"),
        ([0.1, 0.9] * 2000, {"horizon": 10}, "The intervals held"),
        ([0.1] * 2000 + [0.9] * 2000, {"horizon": 20, "dispersion": "model"}, "were too narrow"),
        ([0.1, 0.9] * 3, {}, "too few events to tell"),
    ],
)
def test_it_opens_with_its_answer(chances, settings, headline):
    evaluate(draws(np.array(chances)), **JOB, **settings)
    assert headline in words().splitlines()[0]


def test_what_undermines_it_comes_first():
    events = stream(400)
    evaluate(events, **JOB, outcomes="H,A", half_life=30)
    drawn = events["outcome"].to_pylist().count("D")
    assert re.match(rf"Read this first\s+{drawn} of 400 records .* 'D'", words())
    assert re.search(rf"set aside\s+{drawn} \(outcome: {drawn}\)[^§]*--half-life\s+30\n", words())
    evaluate({"key": [*"ab"] * 50, "outcome": ["yes"] * 100}, **JOB, outcomes="no,yes")
    assert re.match(r"Read this first\s+Only one outcome, “yes”.*\s+This log cannot tell", words())


def test_the_worst_keys_are_listed_and_drawn_within_bounds(batch_rows, monkeypatch):
    monkeypatch.setattr(key_list, "MAX_LISTED", 30)
    monkeypatch.setattr(traces, "_BUSIEST", 3)
    monkeypatch.setattr(traces, "_CELLS_OF_THE_REST", 4000)
    batch_rows(1000)
    usual = np.random.default_rng(0).random(20_000) < 0.1
    keys = [*map(str, np.arange(20_000) % 200), *["worst"] * 40]
    evaluate({"key": keys, "outcome": [*usual, *[False, True] * 20]}, **JOB, prior=[90, 10])
    rows = listed()
    assert len(rows) == 30
    assert "The other 171 are left out" in words()
    assert max(rows.values(), key=lambda row: row["flat"])["key"] == "worst"
    history = rows["worst"]["history"]
    assert history["x"] == [1, 9, 17, 25, 33]
    [drawn] = (series["p"] for series in history["outcomes"] if series["outcome"] == "true")
    assert drawn == pytest.approx([(10 + n / 2) / (100 + n) for n in range(0, 40, 8)], abs=1e-6)


def test_it_can_be_read_in_a_browser():
    rows = [("busy", "H", START + 60 * i) for i in range(600)]
    rows += [(FAMILY, f"o{i}", START + 40_000) for i in range(7)]
    columns = dict(zip(("key", "outcome", "time"), zip(*rows, strict=True), strict=True))
    evaluate(columns, **JOB, time="time", timezone="Asia/Tokyo")
    address, drawn = Path("r.html").resolve().as_uri(), "$('history').lastChild.data"
    colours = f"Object.fromEntries({drawn}.filter(t => t.name).map(t => [t.name, t.line.color]))"
    with chromium() as browser:
        page = Page(browser, address)
        page.shows("#history", "time in Asia/Tokyo")
        assert page(f"{drawn}.at(-1).x[0]") == "2020-09-13T21:26:40.000"
        before = page(colours)
        page.hover("#history figure")
        page.shows("#history .hoverlayer", "0.3")
        assert re.search(r"0\.3\d% \(0\.\d+% – \d\.\d+%\)", page.texts("#history .hoverlayer")[0])
        page.click("#keys th:nth-child(3) button")
        page.click("#keys tbody tr")
        page.shows("#history h2", FAMILY)
        page.shows("#history p", "Six are drawn")
        assert page(f"{drawn}.at(-1).x") == [1, 2, 3, 4, 5, 6, 7]
        assert page(colours) == before
        assert page("document.images.length") == 0
        page.type("#search", "BUS ")
        assert page.texts("#keys td:first-child") == ["busy"]

        phone = Page(browser, address, phone=True, dark=True)
        phone.shows("#history", "time in Asia/Tokyo")
        wait_until(lambda: len(phone.texts(".js-plotly-plot")) == 4, 30)
        assert phone.cut_off() == []
        assert phone("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 28)"
        assert phone.swipe("#history figure", 200) > 50

        backtest(priced(500), **JOB, odds="H_odds,D_odds,A_odds", time="time")
        phone.send("Page.reload")
        phone.shows("section:nth-child(2) .xtitle", "time in UTC")
        assert phone.cut_off() == []
        assert phone("document.querySelector('.nsewdrag').getBBox().width") > 200
