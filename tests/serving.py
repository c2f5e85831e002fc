"""A real server for tests, on a free loopback port."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.types import ASGIApp

from quickturn.engine import Engine
from quickturn.server.app import create_app
from quickturn.server.hosting.listener import Tls, listen, local_url
from quickturn.server.hosting.runner import hosted


@contextmanager
def running(
    engine: Engine, is_warm: Callable[[], bool] = lambda: True, *, tls: Tls | None = None
) -> Iterator[str]:
    """Yield the base URL, such as `http://127.0.0.1:40123`."""
    settings = engine.settings.model_copy(update={"host": "127.0.0.1", "port": 0})
    with listen(settings) as listener, hosted(create_app(engine, is_warm), listener, tls):
        yield local_url(listener, "https" if tls else "http")


@contextmanager
def hosting(app: ASGIApp) -> Iterator[str]:
    """Serve any ASGI app, such as the stand-in for a service, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener, hosted(app, listener):
        yield local_url(listener)
