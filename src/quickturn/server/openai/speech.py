"""`POST /v1/audio/speech`: text to speech, streamed as it is made."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from quickturn.audio.encoder import MEDIA_TYPES, StreamEncoder
from quickturn.audio.samples import Samples
from quickturn.runtime.record import Api
from quickturn.server.context import current_client
from quickturn.server.limits import SPEECH_CHARACTERS
from quickturn.server.openai.models import listed_voice
from quickturn.server.policy import policy
from quickturn.server.requests import Schema, Speed, VoiceName, json_body
from quickturn.server.responses import EVENT_STREAM, StreamedResponse, event_stream, sends

router = APIRouter()

_SAMPLE_RATE = 24_000  # what clients assume of `pcm`


class SpeechRequest(Schema):
    """A text, the voice that reads it, and the format of the audio."""

    input: str = Field(min_length=1, max_length=SPEECH_CHARACTERS)
    voice: VoiceName | None = None
    speed: Speed = 1.0
    response_format: str = Field(default="mp3", pattern=f"^({'|'.join(MEDIA_TYPES)})$")
    stream_format: Literal["audio", "sse"] = "audio"


@router.post("/v1/audio/speech", response_class=Response, responses=sends("audio/*", EVENT_STREAM))
@policy(admission="work", trace=Api.SPEECH)
async def create_speech(asked: Annotated[SpeechRequest, json_body(SpeechRequest)]) -> Response:
    """Read a text aloud."""
    engine = current_client().engine
    voice = listed_voice(engine.models, asked.voice)
    speech = engine.aspeak(asked.input, voice=voice, speed=asked.speed, sample_rate=_SAMPLE_RATE)
    chunks = _encode(speech, asked.response_format)
    if asked.stream_format == "sse":
        return event_stream(_events(chunks))
    return StreamedResponse(chunks, MEDIA_TYPES[asked.response_format])


async def _encode(speech: AsyncGenerator[Samples], format: str) -> AsyncGenerator[bytes]:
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
    usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    yield {"type": "speech.audio.done", "usage": usage}
