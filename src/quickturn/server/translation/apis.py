"""Every translation endpoint as one route, which a voice agent never has to import."""

import asyncio

from starlette.routing import BaseRoute, Match, Router
from starlette.types import Receive, Scope, Send

from quickturn.engine import Engine
from quickturn.server.errors import dialect_of


class TranslationApis(BaseRoute):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._router: Router | None = None
        self._starting = asyncio.Lock()

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return Match.FULL if dialect_of(scope["path"]) else Match.NONE, {}

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        router = await self.router()
        scope["translating"] = self._translating
        await router(scope, receive, send)

    async def router(self) -> Router:
        async with self._starting:
            # The imports take long enough to stall a live call on the same loop.
            self._router = self._router or await asyncio.to_thread(self._start)
        return self._router

    def _start(self) -> Router:
        from quickturn.server import deepl, libretranslate
        from quickturn.server.translation import jobs, live, memory, stream
        from quickturn.server.translation.requests import Translating

        self._translating = Translating(self._engine.translation)
        apis = libretranslate, deepl, stream, live, memory, jobs
        return Router([route for api in apis for route in api.routes])
