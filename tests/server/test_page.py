"""The live page, in a browser."""

import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from browser import Page, chromium
from servers import append, live
from support import wait_until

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


def test_a_phone_shows_the_market_the_position_and_an_alarm(tab):
    rows = ["a,yes,,,,"] * 18 + ["a,,1.25,4,,", "a,,1.25,4,-30,0"]
    trading = {"pending": True, "odds": "yes_at,no_at", "fill": "yes_held,no_held"}
    text = "\n".join(["key,outcome,yes_at,no_at,yes_held,no_held", *rows, ""])
    with live(text, 20, outcomes="yes,no", quotes=True, alarm="0.1,0.9", **trading) as client:
        page = tab(client, phone=True)
        page.shows("#watched td", "-30")
        shown = dict(zip(page.texts("#watched th"), page.texts("#watched td"), strict=False))
        assert [shown[name] for name in ("p", "odds", "market")] == ["95.0%", "1.25", "76.2%"]
        assert float(shown["bid"]) < 0.95 < float(shown["edge"].rstrip("%"))
        assert page.texts("#watched .flag, #alarms") == ["1", "alarm"]
        assert page.cut_off() == []


def test_a_phone_shows_all_of_many_outcomes_and_a_closed_market(tab):
    labels = [f"{'a long name ' * 3}{n}" for n in range(40)]
    listed = [f"{key},{label},open" for key in "abdefghij" for label in labels]
    Path("m.csv").write_text("\n".join(["key,outcome,status", *listed, "c,x,closed", "c,y,closed"]))
    text = HEADER + f"a,{labels[39]}\n" * 12
    with live(text, 12, outcomes=None, markets="m.csv", quotes=True) as client:
        page = tab(client, phone=True, dark=True)
        page.shows("#watched td", "25.0%")
        assert page.texts("#watched label") == [labels[39], *labels[:39]]
        assert page.cut_off() == []
        assert page.swipe("#watched figure", 200) > 50
        page.swipe("#keys tr:nth-child(2)", 100)
        assert page.texts("#watched h2") == ["a"]
        time.sleep(0.5)  # a tap during a fling only stops it
        page.click("#keys tr:has(.flag) a")
        page.shows("#watched .flag", "closed")
        assert 0 <= page("document.querySelector('#watched h2').getBoundingClientRect().top") < 600
