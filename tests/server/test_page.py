"""The live page, in a browser."""

import time
from urllib.parse import urlencode

import pytest

from browser import Page, chromium
from servers import append, live
from support import wait_until
from urnstream.server.answers import Answerer

SCRIPT = "<script>window.ran=1</script><img src=x>"
HEADER = "key,outcome\n"


@pytest.fixture(scope="module")
def shared_browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(shared_browser):
    pages = []

    def opened(client, view="", **device):
        pages.append(Page(shared_browser, f"{client.base_url}/{view}", **device))
        return pages[-1]

    yield opened
    for page in pages:
        page.send("Page.close")


def test_a_token_a_search_and_a_view_that_survives_a_reload(tab, monkeypatch):
    monkeypatch.setenv("URNSTREAM_TOKEN", "“contraseña” 鍵")
    others = "".join(f"other {n},A\n" for n in range(20))
    with live(HEADER + f"{SCRIPT},H\n" * 17 + others + "x,Q\n", 37, quotes=True) as client:
        page = tab(client)
        page.shows("#health", "locked")
        for token, answer in [("“鍵”", "token is wrong"), ("“contraseña” 鍵", "ok")]:
            page.type("#token", token)
            page.press("Enter")
            page.shows("header", answer)
        page.shows("#watched h2", SCRIPT)
        page.shows("#watched td", "90.0%")
        page.shows("#rejects-summary", "1 record set aside since start (outcome: 1), kept in rows")
        assert page("document.querySelectorAll('body script, body img').length") == 0

        page("document.querySelector('#keys a').focus()")
        page.press("Tab")
        page.press("Tab")
        assert page("document.activeElement.textContent") == "other 0"
        page.type("#search", "OTHER 7 ")
        page.press("Enter")
        page.shows("#watched h2", "other 7")
        page.shows("#range", "1–1 of 1 key")

        page("location.hash = 'key=other+7&page=9'")
        page.shows("#range", "15–21 of 21 keys")
        page.click("#keys tr:last-child input")
        page.send("Page.reload")
        page.shows("#watched section:nth-child(2) td", "50.0%")
        assert page.texts("#watched h2") == ["other 7", "other 19"]


def test_a_hung_engine_looks_stale_and_leaves_a_gap(tab, monkeypatch):
    monkeypatch.setattr("urnstream.server.history.SAMPLE_SECONDS", 0.2)
    with live(HEADER + "a,H\n" * 7 + "b,A\n", 8) as client:
        page = tab(client, "#" + urlencode([("key", "a"), ("key", "b")]))
        page.shows("#watched td", "80.0%")
        with client.engine.answerer.state.lock:
            page.shows(".stale .trouble", "These figures are")
            page.click("#watched button")
            page("location.hash = 'key=c'")
            page.shows("#watched h2", "c")
            assert page.texts("#watched td") == []
        append("a,H\n" * 10)
        page("location.hash = 'key=a'")
        line = "document.querySelector('#watched figure').data?.find(t => t.name) ?? {y: []}"
        wait_until(lambda: page(f"({line}).y.some(p => p > 0.85)"), 30)
        times, values = page(f"({line}).x.map(Number)"), page(f"({line}).y")
        assert values[:3] == [pytest.approx(0.8), pytest.approx(0.8), None]
        for i in range(len(values) - 1):
            assert times[i] == times[i + 1] or values[i] == values[i + 1] or values[i + 1] is None
        page.shows(".about", "The last came")
    page.shows("#health", "no answer")
    assert page.texts("#tiles.stale, #list.stale, #watched .stale") != []


def test_a_phone_shows_prices_and_all_of_many_outcomes(tab, monkeypatch):
    def priced(self, keys, options):
        signals = {"market": 0.25, "edge": 0.125, "position": -30, "closed": True, "alarm": True}
        answers = forecasts(self, keys, options)
        return [a | {"rows": [row | signals for row in a.get("rows", [])]} for a in answers]

    forecasts = Answerer.forecasts
    monkeypatch.setattr(Answerer, "forecasts", priced)
    labels = [f"{'a long name ' * 3}{n}" for n in range(40)]
    text = HEADER + "".join(f"{key},{labels[39]}\n" * 12 for key in "abcdefghij")
    with live(text, 120, outcomes=labels, quotes=True) as client:
        page = tab(client, phone=True, dark=True)
        page.shows("#watched td", "+12.5%")
        assert page.texts("#watched label") == [labels[39], *labels[:39]]
        assert {"bid", "ask", "market", "edge", "position"} < {*page.texts("#watched th")}
        assert page.texts("#watched .flag") == ["closed", "alarm"]
        assert page.cut_off() == []
        assert page.swipe("#watched figure", 200) > 50
        page.swipe("#keys tr:nth-child(2)", 100)
        assert page.texts("#watched h2") == ["a"]
        time.sleep(0.5)  # a tap during a fling only stops it
        page.click("#keys tr:nth-child(3) a")
        page.shows("#watched h2", "c")
        assert 0 <= page("document.querySelector('#watched h2').getBoundingClientRect().top") < 600
