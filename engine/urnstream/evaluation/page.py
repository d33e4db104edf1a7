"""One HTML file with sentences, tables and plotly charts, which needs no network."""

import html
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from urnstream.base.durable import replacing
from urnstream.base.errors import UrnstreamError, printable
from urnstream.checkpoints.kinds import Kind
from urnstream.pipeline.destinations import require_writable
from urnstream.pipeline.loop import PathLike
from urnstream.pipeline.settings import Settings
from urnstream.web import assets

REFERENCE = {"mode": "lines", "line": {"color": "#7d8794", "dash": "dash", "width": 1}}
"""The look of a line that is there to compare with."""

_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
# Control characters, what reverses the text around it, and what UTF-8 cannot hold.
_UNREADABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def require_possible(report: PathLike, settings: Settings, config: PathLike | None) -> None:
    """Refuse, before any work is done, a report that could not be written."""
    if find_spec("plotly") is None:
        raise UrnstreamError("A report needs plotly. In a clone, run: pip install '.[report]'")
    require_writable(report, Kind.REPORT, settings, config)


def readable(value: str) -> str:
    r"""
    >>> readable("a\tb"), readable("a\u00a0b\u200d") == "a\u00a0b\u200d"
    ('a\\tb', True)
    """
    return _UNREADABLE.sub(lambda found: printable(found[0]), value)


def text(value: str) -> str:
    """Anyone's text, as HTML."""
    return html.escape(readable(value), quote=False)


def content(data: Any) -> str:
    """An attribute that holds data for report.js. NaN becomes null."""
    encoded = msgspec.json.encode(data, enc_hook=lambda array: array.tolist()).decode()
    return "data-content='{}'".format(html.escape(encoded, quote=False).replace("'", "&#39;"))


def section(title: str, caption: str, body: str) -> str:
    return f'<section><h2>{text(title)}</h2><p class="faint">{text(caption)}</p>{body}</section>'


def table(title: str, rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """A section. The first row holds the headings."""
    folds = ' class="folds"' * (len(rows[0]) > 3)
    body = f"<thead>{_rows(rows[:1], 'th')}</thead><tbody>{_rows(rows[1:], 'td')}</tbody>"
    return section(title, caption, f"<table{folds}>{body}</table>")


def facts(title: str, rows: Iterable[Sequence[str]]) -> str:
    """A section of names and values."""
    return section(title, "", f'<table class="facts">{_rows(rows, "td")}</table>')


def _rows(rows: Iterable[Sequence[str]], tag: str) -> str:
    return "".join(
        "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in row) + "</tr>" for row in rows
    )


def chart(
    title: str,
    caption: str,
    traces: list[dict[str, Any]],
    x: dict[str, Any],
    y: dict[str, Any],
    **layout: Any,
) -> str:
    """A section, from plotly's traces and axes. A user's words go only in the y axis's ticks."""
    layout |= {"xaxis": x, "yaxis": y, "showlegend": True}
    figure = f"<figure {content({'traces': traces, 'layout': layout})}></figure>"
    return section(title, caption, figure)


def loss_saved(rival: str, traces: list[dict[str, Any]], x: dict[str, Any]) -> str:
    """The chart that both reports have."""
    caption = (
        f"The running total of {rival}'s log loss less the model's, in nats, the unit of −ln p. "
        "While a line rises, the model is the better."
    )
    return chart("Log loss saved", caption, traces, x, axis("nats", hoverformat="+,.1f"))


def axis(title: str, **details: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 8}, **details}


def write(
    path: Path,
    title: str,
    answer: Iterable[str],
    sections: Iterable[str],
    doubts: Sequence[str] = (),
) -> None:
    """`answer` is paragraphs, of which the first stands out. `doubts` go before everything."""
    items = "".join(f"<li>{text(doubt)}</li>" for doubt in doubts)
    warning = f'<section class="warning"><h2>Read this first</h2><ul>{items}</ul></section>'
    style, script = ((_STATIC / name).read_text("utf-8") for name in ("report.css", "report.js"))
    # By these first lines, checkpoints/ownership.py knows a report that it may replace.
    document = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{text(title)}</title><style>{assets.read("style.css")}{style}</style>
<h1>{text(title)}</h1>{warning if doubts else ""}
<section id="answer">{"".join(f"<p>{text(paragraph)}</p>" for paragraph in answer)}</section>
<main class="cards">{"".join(sections)}</main>
<script>{assets.read("plotly.js")}</script>
<script>{assets.read("charts.js")}{script}</script></html>
"""
    with replacing(path) as file:
        file.write(document.encode())
