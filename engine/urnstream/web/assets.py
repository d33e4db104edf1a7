"""The shared files, as text."""

from importlib import import_module
from pathlib import Path

SHARED = ("style.css", "plotly.js", "charts.js")


def read(name: str) -> str:
    if name == "plotly.js":
        return str(import_module("plotly.offline").get_plotlyjs())
    return Path(__file__).with_name(name).read_text("utf-8")
