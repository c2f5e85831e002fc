"""`POST /v1/audio/speech`."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.responses import Response

from quickturn.audio.encoder import FORMATS, StreamEncoder
from quickturn.audio.samples import Samples
from quickturn.engine import Engine
from quickturn.server.inputs import JSON, takes
from quickturn.server.limits import SPEECH_CHARACTERS
from quickturn.server.openai.models import listed_voice
from quickturn.server.requests import Schema, Speed, VoiceName, parsing
from quickturn.server.responses import StreamedResponse, event_stream

router = APIRouter()

_SAMPLE_RATE = 24_000  # what clients assume of `pcm`


class _SpeechRequest(Schema):
    input: str = Field(min_length=1, max_length=SPEECH_CHARACTERS)
    voice: VoiceName | None = None
    speed: Speed = 1.0
    response_format: str = Field(default="mp3", pattern=f"^({'|'.join(FORMATS)})$")
    stream_format: Literal["audio", "sse"] = "audio"


@router.post("/v1/audio/speech")
@takes(_SpeechRequest, JSON)
async def speak(request: Request) -> Response:
    engine: Engine = request.app.state.engine
    with parsing():
        body = _SpeechRequest.model_validate_json(await request.body())
    voice = listed_voice(engine.models, body.voice)
    speech = engine.aspeak(body.input, voice=voice, speed=body.speed, sample_rate=_SAMPLE_RATE)
    chunks = _encoded(speech, body.response_format)
    if body.stream_format == "sse":
        return event_stream(_events(chunks))
    return StreamedResponse(chunks, FORMATS[body.response_format])


async def _encoded(speech: AsyncGenerator[Samples], format: str) -> AsyncGenerator[bytes]:
    encoder = StreamEncoder(format, _SAMPLE_RATE)
    async with aclosing(speech):
        async for samples in speech:
            # Compressing a chunk takes long enough to delay a live call on the same loop.
            if chunk := await asyncio.to_thread(encoder.push, samples):
                yield chunk
    if chunk := encoder.finish():
        yield chunk


async def _events(chunks: AsyncGenerator[bytes]) -> AsyncGenerator[object]:
    async with aclosing(chunks):
        async for chunk in chunks:
            yield {"type": "speech.audio.delta", "audio": b64encode(chunk)}
    usage = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0)
    yield {"type": "speech.audio.done", "usage": usage}
