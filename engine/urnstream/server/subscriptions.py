"""Server-sent events. Each subscriber pulls the latest when it is ready, so nothing queues."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

import msgspec
from starlette.exceptions import HTTPException
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from urnstream.server.answers import Answerer
from urnstream.server.engine import Engine
from urnstream.server.questions import Subscription
from urnstream.server.workers import RETRY, Worker

MAX_SUBSCRIBERS = 64
_PAUSE_SECONDS = 0.2
_IDLE_SECONDS = 2.0  # markets and inventories can change without an event


class Subscriptions:
    def __init__(self, engine: Engine, closing: Callable[[], bool]) -> None:
        self._engine, self._closing, self._count = engine, closing, 0
        self._worker = Worker(engine, "events", 2 * MAX_SUBSCRIBERS)

    async def open(self, asked: Subscription) -> StreamingResponse:
        events = self._events(asked)
        first = await anext(events)  # before the headers, so that a refusal has its status

        async def body() -> AsyncIterator[bytes]:
            yield first
            async for chunk in events:
                yield chunk

        return _Stream(body(), events)

    async def _events(self, asked: Subscription) -> AsyncGenerator[bytes, None]:
        sent: dict[str, int] = {}

        def changes(answerer: Answerer) -> bytes:
            chunks = []
            for answer in answerer.forecasts(asked.key, asked):
                if sent.get(answer["key"]) != hash(text := msgspec.json.encode(answer)):
                    sent[answer["key"]] = hash(text)
                    chunks.append(b"data: %b\n\n" % text)
            # With no change a comment is sent, which fails if the client has gone.
            return b"".join(chunks) or b":\n\n"

        if self._count >= MAX_SUBSCRIBERS:
            raise HTTPException(429, f"There are {MAX_SUBSCRIBERS} subscribers already.", RETRY)
        self._count += 1
        try:
            version, looked = self._engine.accepted, time.monotonic()
            yield await self._worker.ask(changes)
            while not self._closing():
                # More subscribers get fewer updates each, so that together they cost little.
                await asyncio.sleep(_PAUSE_SECONDS * max(1, self._count / 16))
                if self._engine.accepted != version or time.monotonic() - looked > _IDLE_SECONDS:
                    version, looked = self._engine.accepted, time.monotonic()
                    with suppress(HTTPException):
                        yield await self._worker.ask(changes)
        finally:
            self._count -= 1


class _Stream(StreamingResponse):
    """Gives up its place as soon as the client has gone."""

    def __init__(self, body: AsyncIterator[bytes], events: AsyncGenerator[bytes, None]) -> None:
        super().__init__(body, 200, {"Cache-Control": "no-store"}, "text/event-stream")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            await super().__call__(scope, receive, send)
