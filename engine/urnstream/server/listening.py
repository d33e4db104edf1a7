"""The socket, and the thread that serves it."""

import asyncio
import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from urnstream.base.errors import UrnstreamError, quoted
from urnstream.server.app import create_app
from urnstream.server.engine import Engine
from urnstream.server.guard import PATIENCE_SECONDS, Guard
from urnstream.server.history import History

MAX_CONNECTIONS = 256
_UNREAD_MILLISECONDS = 30_000


class _Connection(H11Protocol):
    """Bounds the sockets that clients can hold, since checkpoints need file descriptors too."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()
        self._idle_since = self.loop.time()
        self._timer = self.loop.call_later(PATIENCE_SECONDS, self._drop_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(
            "The request is not HTTP, or its address or headers are too long."
        )

    def _drop_if_idle(self) -> None:
        # uvicorn itself would wait for ever for the rest of a request's head.
        answering = self.cycle and not self.cycle.response_complete
        if not answering and self.loop.time() - self._idle_since >= PATIENCE_SECONDS:
            self.transport.close()
        self._timer = self.loop.call_later(PATIENCE_SECONDS, self._drop_if_idle)


@contextmanager
def listening(engine: Engine, host: str | None, port: int) -> Iterator[str]:
    """Serve the engine for as long as the block lasts, and give the address."""
    token = os.fsencode(os.environ.get("URNSTREAM_TOKEN", "").strip())
    history, stop = History(engine), threading.Event()
    with _bound(host or "127.0.0.1", port, bool(token)) as listener:
        config = uvicorn.Config(
            Guard(create_app(engine, history, lambda: server.should_exit), token),
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            backlog=MAX_CONNECTIONS,
            h11_max_incomplete_event_size=1 << 16,
            timeout_graceful_shutdown=2,
        )
        server: uvicorn.Server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="serve", daemon=True)
        name, port = listener.getsockname()[:2]
        address = f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
        sampler = threading.Thread(target=history.keep, args=(stop,), name="history", daemon=True)
        thread.start()
        sampler.start()
        logging.getLogger("urnstream").info("Serving on %s", address)
        try:
            yield address
        finally:
            server.should_exit = True
            stop.set()
            thread.join(5)
            sampler.join(5)


def _bound(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if has_token or ip_address(address[0]).is_loopback:
            listener = socket.create_server(address, family=family)
            # Connections inherit these.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if option := getattr(socket, "TCP_USER_TIMEOUT", None):
                listener.setsockopt(socket.IPPROTO_TCP, option, _UNREAD_MILLISECONDS)
            return listener
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise UrnstreamError(
            f"Cannot listen on {quoted(host)}, port {port}: {cause}. Give another port or host."
        ) from None
    raise UrnstreamError(
        f"Other machines can reach the host {quoted(host)}. Set URNSTREAM_TOKEN to a secret."
    )
