"""A loopback chat server that behaves as one of the real ones does, as their docs and source say.

A behaviour takes a request's body and returns the deltas of the reply, or raises `Refusal`.
"""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from quickturn.server.hosting.runner import hosted

Body: TypeAlias = dict[str, Any]
Behaviour: TypeAlias = Callable[[Body], list[Body]]

ANSWER = "It is Paris."
THOUGHT = "Hmm, " * 200
HANG: Body = {"hang": True}


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400, **headers: str) -> None:
        self.response = JSONResponse({"error": {"message": message}}, status, headers)


def words(text: str, field: str = "content") -> list[Body]:
    """Return a delta for each word, which counts as a token."""
    first, *rest = text.split(" ")
    return [{field: piece} for piece in (first, *(f" {word}" for word in rest))]


class ChatServer:
    """Answers by `behaviour`, and keeps the bodies that it was sent."""

    def __init__(self) -> None:
        self.url = ""
        self.reset()

    def reset(self) -> None:
        self.behaviour: Behaviour = lambda _: words(ANSWER)
        self.models: list[Body] = [{"id": "large"}]
        self.delay_s = 0.0
        self.bodies: list[Body] = []

    async def list_models(self, _: Request) -> Response:
        return JSONResponse({"data": self.models})

    async def chat(self, request: Request) -> Response:
        body = await request.json()
        self.bodies.append(body)
        try:
            deltas = self.behaviour(body)
        except Refusal as refusal:
            return refusal.response
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or len(deltas)
        return StreamingResponse(self._events(deltas, limit), media_type="text/event-stream")

    async def _events(self, deltas: list[Body], limit: int) -> AsyncIterator[str]:
        await asyncio.sleep(self.delay_s)
        reason = "stop" if len(deltas) <= limit else "length"
        for delta in deltas[:limit]:
            if delta is HANG:
                await asyncio.Event().wait()
            reason = delta.get("finish_reason", reason)
            yield f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"
        yield f"data: {json.dumps({'choices': [{'delta': {}, 'finish_reason': reason}]})}\n\n"
        yield "data: [DONE]\n\n"


@contextmanager
def chat_server() -> Iterator[ChatServer]:
    """Run a `ChatServer`."""
    server = ChatServer()
    routes = [
        Route("/v1/models", server.list_models),
        Route("/v1/chat/completions", server.chat, methods=["POST"]),
    ]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with hosted(Starlette(routes=routes), listener):
            server.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            yield server
