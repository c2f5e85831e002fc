"""Chat and Realtime endpoints with known delays and faults, which the URL's query sets."""

import asyncio
import json
import socket
import time
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from fastapi import FastAPI, Request, WebSocket, WebSocketDisconnect
from starlette.responses import JSONResponse, Response, StreamingResponse

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.server.hosting.runner import hosted

RATE = 24_000
_SPEECH_LEVEL = 0.01
_QUIET_S = 0.1


async def _until(due_s: float) -> None:
    """Sleep until exactly `due_s`. The loop's timers are a millisecond late."""
    await asyncio.sleep(due_s - time.perf_counter() - 0.002)
    time.sleep(max(due_s - time.perf_counter(), 0))  # noqa: ASYNC251


def _event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


async def _models() -> Response:
    return JSONResponse({"data": [{"id": "first"}, {"id": "second"}]})


async def _chat(request: Request) -> Response:
    """Refuse, or stream "word " chunks, as the URL's query says."""
    started_s = time.perf_counter()
    script = request.query_params
    state = request.app.state
    body = await request.json()
    state.seen.append((request.headers, body))
    if "key" in script and request.headers.get("authorization") != f"Bearer {script['key']}":
        said = request.headers.get("authorization")
        return JSONResponse({"error": {"message": f"Wrong key \x1b[2J{said}"}}, 401)
    if "strict" in script and "max_tokens" in body:
        return JSONResponse({"error": {"message": "Use 'max_completion_tokens'."}}, 400)
    if "status" in script or ("flaky" in script and len(state.seen) % 2):
        return Response(status_code=int(script.get("status", 503)))
    while len(state.seen) < int(script.get("gather", 0)):  # noqa: ASYNC110
        await asyncio.sleep(0.01)

    async def stream() -> AsyncIterator[str]:
        due_s = started_s + float(script.get("first_ms", 0)) / 1000
        yield _event(choices=[{"delta": {"role": "assistant", "content": ""}}])
        for chunk in range(int(script.get("chunks", 5))):
            if chunk > 0:
                due_s += float(script.get("each_ms", 0)) / 1000
            await _until(due_s)
            yield _event(choices=[{"delta": {"content": "word "}}])
        match script.get("fault"):
            case "error":
                yield _event(error={"message": "Out of memory"})
            case "garbage":
                yield "data: {\n\n"
            case "stop":
                return
        yield _event(choices=[{"delta": {}, "finish_reason": "stop"}])
        if "usage" in script:
            yield _event(choices=[], usage={"completion_tokens": int(script["usage"])})
        yield "data: [DONE]\n\n"

    timing = {"Server-Timing": 'cache;desc="a, b;dur=9";dur=1.5, miss, gpu;dur=20'}
    return StreamingResponse(stream(), headers=timing, media_type="text/event-stream")


async def _realtime(call: WebSocket) -> None:
    """Answer with a tone, `answer_ms` after the last loud sample was spoken."""
    await call.accept()
    await call.send_json({"type": "session.created"})
    ended_s = None
    quiet_s = 0.0
    with suppress(WebSocketDisconnect):
        while ended_s is None or quiet_s < _QUIET_S:
            event = await call.receive_json()
            now_s = time.perf_counter()
            samples = wire.decode(b64decode(event.get("audio", "")), "pcm16")
            quiet_s += len(samples) / RATE
            loud = np.flatnonzero(np.abs(samples) > _SPEECH_LEVEL)
            if len(loud):
                quiet_s = (len(samples) - 1 - loud[-1]) / RATE
                ended_s = now_s - quiet_s
        if "hang_up" in call.query_params:
            return await call.close(1011, "Overloaded")
        audio = b64encode(wire.encode(tone(0.2, RATE), "pcm16")).decode()
        reading = asyncio.create_task(_ignore(call))
        await _until(ended_s + float(call.query_params.get("answer_ms", 0)) / 1000)
        await call.send_json({"type": "response.output_audio.delta", "delta": audio})
        await call.send_json({"type": "response.done"})
        await reading
    return None


async def _ignore(call: WebSocket) -> None:
    async for _ in call.iter_text():
        pass


def tone(seconds: float, rate: int) -> Samples:
    """Make a 400 Hz tone that is loud from its first sample."""
    return (0.3 * np.cos(np.arange(seconds * rate) * 2 * np.pi * 400 / rate)).astype(np.float32)


@contextmanager
def scripted() -> Iterator[tuple[str, list[object]]]:
    """Run the server. Yield its `/v1` URL, and a list of each chat request's headers and body."""
    app = FastAPI(telemetry={"tracing": False})
    app.state.seen = []
    app.get("/v1/models")(_models)
    app.post("/v1/chat/completions")(_chat)
    app.websocket("/v1/realtime")(_realtime)
    with socket.create_server(("127.0.0.1", 0)) as listener, hosted(app, listener):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1", app.state.seen
