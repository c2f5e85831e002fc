"""The ASGI application: every route, behind the guard."""

from collections.abc import Callable

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from quickturn.engine import Engine
from quickturn.runtime.errors import QuickturnError
from quickturn.server import admin, description
from quickturn.server import trace_routes as tracing
from quickturn.server.admission import Admission
from quickturn.server.compression import Compression
from quickturn.server.errors import answer_error
from quickturn.server.guards.guard import Guard
from quickturn.server.interpreting import routes as interpreting
from quickturn.server.openai import chat, models, speech, transcriptions
from quickturn.server.page import page_routes
from quickturn.server.realtime import routes as realtime
from quickturn.server.status import status_router
from quickturn.server.tracing import Tracing
from quickturn.server.translation.apis import TranslationApis
from quickturn.server.translation.images import image_router


def create_app(
    engine: Engine, is_warm: Callable[[], bool] = lambda: True, admission: Admission | None = None
) -> ASGIApp:
    """The caller owns the engine and warms it. `/health` answers 503 until `is_warm()`."""
    failures = (QuickturnError, HTTPException, ClientDisconnect, Exception)
    app = FastAPI(
        openapi_url=None,  # ours is in `description`, without the pages that load from a CDN
        routes=[chat.route, TranslationApis(engine), *page_routes()],
        lifespan=admin.connecting,
        exception_handlers=dict.fromkeys(failures, answer_error),
        # Its spans would copy the query string, which may hold a key and a text.
        telemetry={"tracing": False},
    )
    app.state.engine = engine
    app.state.admission = admission = admission or Admission(engine)
    app.add_middleware(Guard, settings=engine.settings, admission=admission)
    for protocol in (realtime, interpreting, transcriptions, speech, models, tracing):
        app.include_router(protocol.router)
    app.include_router(admin.router)
    app.include_router(description.router)
    app.include_router(image_router(engine))
    app.include_router(status_router(engine, is_warm, admission))
    return Compression(Tracing(app, engine.monitor))
