"""The routes."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from urnstream.base.errors import UrnstreamError
from urnstream.server.engine import Engine
from urnstream.server.history import History
from urnstream.server.lookups import Lookups
from urnstream.server.metrics import registry_of
from urnstream.server.page_files import FILES, page_file
from urnstream.server.questions import (
    Draws,
    FutureCounts,
    ManyKeys,
    OneKey,
    Past,
    Search,
    Subscription,
)
from urnstream.server.subscriptions import Subscriptions
from urnstream.server.workers import Worker

_ERROR = {"type": "object", "properties": {"detail": {"type": "string"}}}


def create_app(engine: Engine, history: History, closing: Callable[[], bool]) -> ASGIApp:
    app = FastAPI(
        title="urnstream",
        version=version("urnstream"),
        description="Read-only. Where a token is set, send `Authorization: Bearer TOKEN`.",
        docs_url=None,  # both viewers load scripts from the network
        redoc_url=None,
        responses={
            "4XX": {"description": "Refused", "content": {"application/json": {"schema": _ERROR}}}
        },
    )
    # Costly questions have a worker of their own, so that they hold up no plain lookup.
    quick, slow = Worker(engine, "lookup", 256), Worker(engine, "query", 32)
    subscriptions, registry = Subscriptions(engine, closing), registry_of(engine)

    @app.get("/forecast")
    async def forecast(asked: Annotated[OneKey, Query()]) -> Response:
        """The fields of the key's output row, or its long `rows`, and whether it was `seen`."""
        worker = slow if asked.horizon or asked.level or asked.odds else quick
        return await worker.ask(lambda answerer: _json(answerer.forecasts([asked.key], asked)[0]))

    @app.post("/forecasts")
    async def forecasts(asked: ManyKeys) -> Response:
        """A list of what /forecast gives, in the order asked, all as of one moment."""
        return await slow.ask(lambda answerer: _json(answerer.forecasts(asked.keys, asked)))

    @app.post("/probability")
    async def probability(asked: FutureCounts) -> Response:
        """The Dirichlet-multinomial `probability` of exactly these counts in the next events."""
        return await slow.ask(lambda answerer: _json(answerer.probability(asked.key, asked.counts)))

    @app.get("/predictive")
    async def predictive(asked: Annotated[Draws, Query()]) -> Response:
        """Each outcome's count in the next m events, or their total, with measured dispersion."""
        return await slow.ask(lambda answerer: _json(answerer.predictive(asked)))

    @app.get("/keys")
    async def keys(asked: Annotated[Search, Query()]) -> Response:
        """A page of `keys`, each with its `seq`, and the `total` that match."""
        return await slow.ask(lambda answerer: _json(answerer.keys(asked)))

    @app.get(
        "/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
    )
    async def events(asked: Annotated[Subscription, Query()]) -> Response:
        """Server-sent events: what /forecast gives for each key, now and after it changes."""
        return await subscriptions.open(asked)

    @app.get("/history")
    def past(asked: Annotated[Past, Query()]) -> Response:
        """The key's recent forecasts, as `points` that each stood `from` a time `until` another."""
        return _json(history.of(asked.key, asked.after))

    @app.get("/status")
    async def status() -> Response:
        """The figures of /metrics, as JSON."""
        return _json(engine.status())

    @app.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz", responses={503: {"description": "Not well: see `status`"}})
    async def healthz(request: Request) -> Response:
        """Needs no token, but gives the `detail` only with it."""
        health = engine.health()
        shown = health if request.scope["trusted"] else health._replace(detail="")
        return _json(shown._asdict(), 200 if health.ok else 503)

    for path in FILES:
        app.add_route(path, page_file, include_in_schema=False)

    @app.exception_handler(UrnstreamError)
    async def refused(_: Request, error: UrnstreamError) -> Response:
        return _json({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):  # left unparsed, as from a bare `curl -d`
            return _json({"detail": "Send the body as Content-Type: application/json."}, 415)
        causes = (f"{'.'.join(map(str, e['loc'])):.100}: {e['msg']}." for e in error.errors()[:3])
        return _json({"detail": " ".join(causes).encode(errors="replace").decode()}, 422)

    return Lookups(app, quick)


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
