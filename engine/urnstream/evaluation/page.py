"""One HTML file with tables and plotly charts, which needs no network."""

import html
import json
from collections.abc import Iterable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from urnstream.base.durable import replacing
from urnstream.base.errors import UrnstreamError, printable

COLOURS = ("#0b6fb8", "#e08a00", "#11946b", "#c8431f", "#9a5fb5", "#64748b")

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2733; background: #f3f5f8; margin: 0 auto;
  padding: 20px; max-width: 1240px }
h1 { margin: 0; font-size: 26px } h2 { margin: 0; font-size: 16px }
h1, h2, p, td:first-child { overflow-wrap: anywhere }
p { margin: 2px 0 8px; color: #556270 } section p { font-size: 13px }
main { display: grid; gap: 14px; margin-top: 14px;
  grid-template-columns: repeat(auto-fit, minmax(min(480px, 100%), 1fr)) }
section { background: white; border: 1px solid #dde3ea; border-radius: 8px; padding: 14px 16px;
  min-width: 0; overflow-x: auto }
section:last-child:has(table) { grid-column: 1 / -1 }
figure { margin: 0; height: 290px }
table { width: 100%; border-collapse: collapse; font-size: 13px;
  font-variant-numeric: tabular-nums }
th, td { padding: 3px 6px; text-align: right; white-space: nowrap;
  border-bottom: 1px solid #edf0f4 }
th:first-child, td:first-child { text-align: left; white-space: normal }
"""
_DRAW = """
for (const figure of document.querySelectorAll("figure")) {
  const chart = JSON.parse(figure.dataset.chart);
  Plotly.newPlot(figure, chart.data, chart.layout, {responsive: true, displayModeBar: false});
}
"""
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def require_plotly() -> None:
    if find_spec("plotly") is None:
        raise UrnstreamError("A report needs plotly. In a clone, run: pip install '.[report]'")


def text(value: str) -> str:
    """A user's text for HTML or for a chart's label, where plotly reads tags too."""
    return html.escape(printable(value), quote=False)


def table(title: str, rows: Sequence[Sequence[str]]) -> str:
    """A section. The first row holds the headings."""
    lines = (
        "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(rows)], rows, strict=False)
    )
    return f"<section><h2>{text(title)}</h2><table><tr>{'<tr>'.join(lines)}</table></section>"


def chart(
    title: str, caption: str, traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any]
) -> str:
    """A section, from plotly's traces and axes. Put a user's words in those through `text`."""
    axis = {"gridcolor": "#edf0f4", "zerolinecolor": "#b8c2cc", "automargin": True}
    layout = {
        "xaxis": axis | x,
        "yaxis": axis | y,
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "color": "#1c2733"},
        "margin": {"l": 50, "r": 10, "t": 10, "b": 30},
        "showlegend": True,
        "legend": {"orientation": "h", "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    }
    data = json.dumps({"data": traces, "layout": layout}, default=lambda array: array.tolist())
    return (
        f"<section><h2>{text(title)}</h2><p>{text(caption)}</p>"
        f'<figure data-chart="{html.escape(data)}"></figure></section>'
    )


def axis(title: str, **details: Any) -> dict[str, Any]:
    return {"title": {"text": title, "standoff": 8}, **details}


def write(path: Path, title: str, paragraphs: Iterable[str], sections: Iterable[str]) -> None:
    """Sections go two abreast, and a closing table takes the whole width."""
    plotly = import_module("plotly.offline").get_plotlyjs()
    # By these first lines, checkpoints/ownership.py knows a report that it may replace.
    document = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{text(title)}</title><style>{_STYLE}</style>
<h1>{text(title)}</h1>{"".join(f"<p>{text(paragraph)}</p>" for paragraph in paragraphs)}
<main>{"".join(sections)}</main>
<script>{plotly}</script><script>{_DRAW}</script></html>
"""
    with replacing(path) as file:
        file.write(document.encode())
