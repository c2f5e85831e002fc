"""The ASGI application: its routers, and the middleware around them.

A request passes through these, from the outside in:

1. `ContextMiddleware` finds its route's policy and creates its context.
2. `GZipMiddleware` compresses the reply.
3. `TracingMiddleware` records the wait.
4. `OriginMiddleware` checks the Host and the Origin, and answers CORS.
5. `AdmissionMiddleware` checks the size, the key and the load.
6. `RevocationMiddleware` cuts it off if its key is revoked.
7. FastAPI calls the route.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp

from quickturn.engine import Engine
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.server import admin, calls, deepl, jobs, libretranslate, openapi, page, traces
from quickturn.server.admission import Admission, AdmissionMiddleware
from quickturn.server.auth import Authenticator, OriginMiddleware, RevocationMiddleware
from quickturn.server.context import ContextMiddleware, PolicyIndex, ServerState, current_client
from quickturn.server.errors import error_response
from quickturn.server.openai import chat, models, speech, transcriptions
from quickturn.server.realtime import routes as realtime
from quickturn.server.tracing import TracingMiddleware
from quickturn.server.translation import images, live, memory, stream

# They are tried in order, so those with the quickest replies come first.
ROUTERS = [
    chat.router,
    libretranslate.router,
    deepl.router,
    stream.router,
    live.router,
    memory.router,
    jobs.router,
    images.router,
    transcriptions.router,
    speech.router,
    models.router,
    realtime.router,
    calls.router,
    admin.router,
    traces.router,
    openapi.router,
    page.router,
]

_GZIP_LEVEL = 4  # within a few percent of the smallest size, in a third of the time
_ALREADY_COMPRESSED = (
    "audio/*",
    "video/*",
    "image/*",
    "application/pdf",
    "application/octet-stream",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "application/epub+zip",
)
# Any other exception also goes on to uvicorn, which logs it.
_EXPECTED = (QuickturnError, ClientDisconnect, ModuleNotFoundError)


def create_app(
    engine: Engine, is_warm: Callable[[], bool] = lambda: True, admission: Admission | None = None
) -> ASGIApp:
    """Build the app. The caller owns and warms the engine; `/health` is 503 until `is_warm()`."""
    admission = admission or Admission(engine)
    server = ServerState(engine, is_warm)
    authenticator = Authenticator(engine.settings, server.keys)
    api = FastAPI(
        openapi_url=None,  # ours is in `openapi`, without the pages that load from a CDN
        # Not `include_router`, which builds each route a second time and slows every match.
        routes=[route for router in ROUTERS for route in router.routes],
        lifespan=_lifespan,
        middleware=[
            Middleware(OriginMiddleware, engine.settings),
            Middleware(AdmissionMiddleware, admission, authenticator),
            Middleware(RevocationMiddleware),
        ],
        exception_handlers={
            **dict.fromkeys((*_EXPECTED, Exception), _answer_error),
            HTTPException: _answer_http_error,
            RequestValidationError: _answer_invalid_parameter,
        },
        # Its spans would copy the query string, which may hold a key and a text.
        telemetry={"tracing": False},
    )
    api.state.engine = engine
    api.state.admission = admission
    api.state.keys = server.keys
    api.state.secrets = authenticator.secrets
    api.state.policies = PolicyIndex(api.routes)

    app = compressed(TracingMiddleware(api))
    return ContextMiddleware(app, server, api.state.policies)


def compressed(app: ASGIApp) -> ASGIApp:
    """Gzip every reply that shrinks. Each chunk of a stream is flushed, so none is held back."""
    return GZipMiddleware(app, compresslevel=_GZIP_LEVEL, exclude_content_types=_ALREADY_COMPRESSED)


@asynccontextmanager
async def _lifespan(api: FastAPI) -> AsyncIterator[None]:
    """Connect to the remote models, follow the keys, and run the routers' lifespans."""
    engine: Engine = api.state.engine
    engine.connect()
    async with AsyncExitStack() as lifespans:
        lifespans.callback(asyncio.create_task(api.state.keys.follow()).cancel)
        for router in ROUTERS:
            await lifespans.enter_async_context(router.lifespan_context(api))
        yield


async def _answer_error(_: HTTPConnection, error: Exception) -> JSONResponse:
    return error_response(error, current_client().policy.api)


async def _answer_http_error(connection: HTTPConnection, error: HTTPException) -> JSONResponse:
    """Reword one of Starlette's own errors, such as a 404, in the route's dialect."""
    scope = connection.scope
    message = (
        f"{scope.get('method', 'WebSocket')} {scope['path'][:100]}: {error.detail.rstrip('.')}."
    )
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code)
    response = await _answer_error(connection, InputError(message, code=code))
    if error.status_code == 405:  # FastAPI would name only the first route's methods
        response.headers["Allow"] = ", ".join(connection.app.state.policies.allowed_methods(scope))
    return response


async def _answer_invalid_parameter(
    connection: HTTPConnection, error: RequestValidationError
) -> JSONResponse:
    """Reword FastAPI's 422 for a parameter that it checked itself, such as one in the path."""
    problem = error.errors()[0]
    message = f"Bad value for '{problem['loc'][-1]}': {problem['msg']}."
    return await _answer_error(connection, InputError(message))
