"""A short cut for the commonest request, /forecast with a key and nothing else.

The framework's parsing costs more than a forecast does, and so does each hand-over to the worker.
So keys that arrive while it is busy are answered together, and the server catches up after a pause.
"""

import asyncio
import re
from collections.abc import Sequence
from urllib.parse import unquote_plus

import msgspec
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from urnstream.base.labels import MAX_LABEL_BYTES
from urnstream.server.answers import Answer
from urnstream.server.questions import Options
from urnstream.server.workers import Worker

_PLAIN = re.compile(rb"key=([^&]{1,%d})" % MAX_LABEL_BYTES)
_DEFAULTS = Options()
_MAX_WAITING = 256


class Lookups:
    def __init__(self, app: ASGIApp, worker: Worker) -> None:
        self._app, self._worker = app, worker
        self._waiting: list[tuple[str, asyncio.Future[Answer | None]]] = []
        self._answering: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        plain = (scope["method"], scope["path"]) == ("GET", "/forecast")
        match = plain and _PLAIN.fullmatch(scope["query_string"])
        if match and len(self._waiting) < _MAX_WAITING:
            future = asyncio.get_running_loop().create_future()
            self._waiting.append((unquote_plus(match[1].decode()), future))
            self._answering = self._answering or asyncio.create_task(self._answer_all())
            if answer := await future:
                app = Response(msgspec.json.encode(answer), media_type="application/json")
        await app(scope, receive, send)

    async def _answer_all(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            answers = await self._answers([key for key, _ in waiting])
            for (_, future), answer in zip(waiting, answers, strict=True):
                if not future.cancelled():
                    future.set_result(answer)
        self._answering = None

    async def _answers(self, keys: list[str]) -> Sequence[Answer | None]:
        try:
            return await self._worker.ask(lambda answerer: answerer.forecasts(keys, _DEFAULTS))
        except Exception:  # each then takes the ordinary route, which reports what is wrong
            return [None] * len(keys)
