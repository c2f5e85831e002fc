"""`POST /v1/audio/transcriptions` and `POST /v1/audio/translations`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, Literal

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.datastructures import UploadFile
from starlette.responses import Response

from quickturn.engine import Engine
from quickturn.server.errors import FieldError
from quickturn.server.inputs import takes_upload
from quickturn.server.limits import NAME_CHARACTERS, UPLOAD_SECONDS
from quickturn.server.openai.transcript_formats import Format, of_transcript, of_translation
from quickturn.server.requests import Schema, parsing
from quickturn.server.responses import event_stream, while_connected
from quickturn.stt.recordings import TranscriptionProgress
from quickturn.stt.transcriber import Transcript

router = APIRouter()

_GRANULARITIES = "timestamp_granularities"


class _Options(Schema):
    language: str = Field(default="", max_length=NAME_CHARACTERS)
    prompt: str = Field(default="", max_length=20_000)
    response_format: Format = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = Field(default=[], fail_fast=True)
    stream: bool = False
    # These three are our own, for translations.
    target_language: str = Field(default="en", max_length=NAME_CHARACTERS)
    bilingual: bool = False
    glossary: str | None = Field(default=None, max_length=NAME_CHARACTERS)


@dataclass(frozen=True)
class _Upload:
    audio: BinaryIO
    name: str
    options: _Options


@router.post("/v1/audio/transcriptions")
@takes_upload(_Options)
async def transcribe(request: Request) -> Response:
    engine: Engine = request.app.state.engine
    async with AsyncExitStack() as stack:
        upload = await stack.enter_async_context(_uploaded(request))
        options = upload.options
        work = partial(
            engine.atranscribe,
            upload.audio,
            language=options.language or None,
            prompt=options.prompt,
            name=upload.name,
            max_seconds=UPLOAD_SECONDS,
        )
        if options.stream:
            return event_stream(_events(work, stack.pop_all()))
        async with while_connected(request.receive):
            transcript = await work()
    words = "word" in options.timestamp_granularities
    return await asyncio.to_thread(of_transcript, transcript, options.response_format, words)


@router.post("/v1/audio/translations")
@takes_upload(_Options)
async def translate(request: Request) -> Response:
    engine: Engine = request.app.state.engine
    async with _uploaded(request) as upload, while_connected(request.receive):
        options = upload.options
        subtitles = await engine.asubtitle(
            upload.audio,
            to=options.target_language,
            source=options.language or None,
            prompt=options.prompt,
            glossary=options.glossary,
            owner=request.scope["owner"],
            name=upload.name,
            max_seconds=UPLOAD_SECONDS,
        )
    return await asyncio.to_thread(
        of_translation,
        subtitles,
        options.target_language,
        options.response_format,
        options.bilingual,
    )


@asynccontextmanager
async def _uploaded(request: Request) -> AsyncIterator[_Upload]:
    async with request.form(max_files=1, max_fields=64) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            message = "'file' is required: upload the audio as multipart/form-data."
            raise FieldError("file", message, "missing_required_parameter")
        listed = form.getlist(f"{_GRANULARITIES}[]") + form.getlist(_GRANULARITIES)
        fields = {key: form[key] or None for key in form}
        with parsing():
            options = _Options.model_validate({**fields, _GRANULARITIES: listed})
        yield _Upload(
            file.file, repr(file.filename[:100]) if file.filename else "the upload", options
        )


async def _events(
    work: Callable[..., Awaitable[Transcript]], upload: AsyncExitStack
) -> AsyncGenerator[object]:
    """A long recording's text comes as it is recognised."""
    news = asyncio.Queue[TranscriptionProgress | None]()
    async with upload:
        task = asyncio.ensure_future(work(on_progress=news.put_nowait))
        task.add_done_callback(lambda _: news.put_nowait(None))
        try:
            while progress := await news.get():
                if progress.text:
                    yield {"type": "transcript.text.delta", "delta": progress.text}
            yield {"type": "transcript.text.done", "text": task.result().text}
        finally:
            task.cancel()
