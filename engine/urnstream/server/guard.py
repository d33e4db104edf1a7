"""Who may ask, and how large a request may be. It comes before any parsing."""

import asyncio
import hmac
from ipaddress import ip_address
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from urnstream.server.page_files import FILES

MAX_QUERY_BYTES = 32 << 10
MAX_BODY_BYTES = 256 << 10
PATIENCE_SECONDS = 10
# The page must load in order to ask for the token.
_PUBLIC = {*FILES, "/healthz"}


class Guard:
    def __init__(self, app: ASGIApp, token: bytes) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check(scope)
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, send)
        else:
            await self._app(
                scope, _bounded(receive) if scope["method"] == "POST" else receive, send
            )

    def _check(self, scope: Scope) -> None:
        headers = dict(scope["headers"])
        # Otherwise any web page could point a name of its own at this address, and read it.
        if not self._token and not _names_loopback(headers.get(b"host", b"")):
            raise HTTPException(403, "The Host is not loopback. Use localhost, or set a token.")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        scope["trusted"] = not self._token or (
            scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)
        )
        if not scope["trusted"] and scope["path"] not in _PUBLIC:
            detail = "The token is missing or wrong. Send Authorization: Bearer TOKEN."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            raise HTTPException(414, f"The query is over {MAX_QUERY_BYTES:,} bytes. Shorten it.")
        try:
            unquote_to_bytes(scope["query_string"]).decode()
        except UnicodeError:
            raise HTTPException(400, "The query is not UTF-8. Percent-encode it as that.") from None


def _names_loopback(host: bytes) -> bool:
    try:
        name = urlsplit("//" + host.decode()).hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _bounded(receive: Receive) -> Receive:
    size, deadline = 0, asyncio.get_running_loop().time() + PATIENCE_SECONDS

    async def bounded() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout_at(deadline):
                message = await receive()
        except TimeoutError:
            detail = f"The body took over {PATIENCE_SECONDS} s to arrive."
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        if (size := size + len(message.get("body", b""))) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Split it up.")
        return message

    return bounded
