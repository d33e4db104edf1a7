"""Work on the state, kept off the event loop so that the server never waits with the engine."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.exceptions import HTTPException

from urnstream.server.answers import Answerer, Busy
from urnstream.server.engine import Engine

Result = TypeVar("Result")
RETRY = {"Retry-After": "1"}


class Worker:
    """One thread, and a bounded queue for it."""

    def __init__(self, engine: Engine, name: str, room: int) -> None:
        self._engine, self._room = engine, room
        self._thread = ThreadPoolExecutor(1, name)

    async def ask(self, question: Callable[[Answerer], Result]) -> Result:
        if (answerer := self._engine.answerer) is None:
            raise HTTPException(503, "The engine is starting. Try again.", RETRY)
        if not self._room:
            raise HTTPException(429, "Too many requests are waiting. Try again.", RETRY)
        self._room -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._thread, question, answerer
            )
        except Busy:
            raise HTTPException(503, "The engine is holding the state. Try again.", RETRY) from None
        finally:
            self._room += 1
