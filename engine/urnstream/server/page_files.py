"""The live page's files. They hold no data, so they need no token."""

import gzip
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from urnstream.web import assets

_OWN = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# Plotly writes styles into the page.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)

FILES = {
    "/" + name.removesuffix("index.html"): name
    for name in (*assets.SHARED, *(file.name for file in _OWN.iterdir()))
}
"""The name of the file at each path."""


def page_file(request: Request) -> Response:
    name = FILES[request.scope["path"]]
    packed = "gzip" in request.headers.get("accept-encoding", "")
    headers = {"Content-Security-Policy": _POLICY, "Vary": "Accept-Encoding"}
    headers["Cache-Control"] = "max-age=86400" if name == "plotly.js" else "no-cache"
    headers |= {"Content-Encoding": "gzip"} if packed else {}
    return Response(_content(name, packed), 200, headers, _TYPES[Path(name).suffix])


@cache
def _content(name: str, packed: bool) -> bytes:
    content = assets.read(name).encode() if name in assets.SHARED else (_OWN / name).read_bytes()
    return gzip.compress(content, 3) if packed else content
