"""`POST /v1/audio/transcriptions` and `/v1/audio/translations`, in each `response_format`."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, NotRequired

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.responses import JSONResponse, PlainTextResponse
from typing_extensions import TypedDict

from quickturn.interpreting.cues import CueStyle
from quickturn.interpreting.subtitles import Subtitles
from quickturn.runtime.record import Api
from quickturn.runtime.settings import LineLength, ReadingSpeed
from quickturn.server.context import current_client
from quickturn.server.limits import UPLOAD_BYTES, UPLOAD_SECONDS
from quickturn.server.policy import policy
from quickturn.server.requests import Name, Schema, UploadedForm, multipart_upload, while_connected
from quickturn.server.responses import EVENT_STREAM, event_stream, sends
from quickturn.stt.channels import SPEAKERS, ChannelMode
from quickturn.stt.recordings import TranscriptionProgress
from quickturn.stt.transcriber import Transcript, TranscriptSegment
from quickturn.text.languages import is_spaced

router = APIRouter()

_SUBTITLE_FORMATS = ("srt", "vtt")


class AudioFields(Schema):
    """How to transcribe a recording. The fields from `track` on are quickturn's own."""

    language: Name = ""
    prompt: str = Field(default="", max_length=20_000)
    response_format: Literal["json", "text", "verbose_json", "diarized_json", "srt", "vtt"] = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = Field(default=[], fail_fast=True)
    stream: bool = False
    track: Name | None = None
    channels: ChannelMode = "auto"
    line_length: LineLength | None = None
    reading_speed: ReadingSpeed | None = None
    target_language: Name = "en"  # these three are for translations
    bilingual: bool = False
    glossary: Name | None = None


class WordResponse(TypedDict):
    """A word, with its start and end in seconds."""

    word: str
    start: float
    end: float


class SegmentResponse(TypedDict):
    """A sentence of a recording, with its start and end in seconds."""

    id: int
    start: float
    end: float
    text: str
    tokens: list[int]
    avg_logprob: float
    compression_ratio: float
    seek: int
    temperature: float
    no_speech_prob: float
    speaker: NotRequired[str]


class DiarizedSegmentResponse(TypedDict):
    """A sentence and who said it, as `diarized_json` has it."""

    type: Literal["transcript.text.segment"]
    id: str
    start: float
    end: float
    text: str
    speaker: str


class AudioUsage(TypedDict):
    """The length of the recording."""

    type: Literal["duration"]
    seconds: float


class TranscriptResponse(TypedDict):
    """A recording's text. The fields after `usage` come with `verbose_json` or `diarized_json`."""

    text: str
    usage: NotRequired[AudioUsage]
    task: NotRequired[str]
    language: NotRequired[str]
    duration: NotRequired[float]
    segments: NotRequired[list[SegmentResponse] | list[DiarizedSegmentResponse]]
    words: NotRequired[list[WordResponse]]


_AudioForm = Annotated[
    UploadedForm[AudioFields],
    multipart_upload(AudioFields, "audio", lists=["timestamp_granularities"]),
]


@router.post(
    "/v1/audio/transcriptions",
    response_model=TranscriptResponse,
    responses=sends("text/plain", "text/vtt", EVENT_STREAM),
)
@policy(body_limit=UPLOAD_BYTES, upload="disk", admission="work", trace=Api.TRANSCRIPTION)
async def create_transcription(request: Request, form: _AudioForm) -> Response:
    """Transcribe a recording."""
    asked = form.fields
    engine = current_client().engine
    transcribe = partial(
        engine.atranscribe,
        form.file.file,
        language=asked.language or None,
        prompt=asked.prompt,
        track=asked.track,
        channels=asked.channels,
        name=form.quoted_name or "the upload",
        max_seconds=UPLOAD_SECONDS,
    )
    if asked.stream:
        return event_stream(_events(transcribe, asked))
    async with while_connected(request.receive):
        transcript = await transcribe()
    return await asyncio.to_thread(
        _format_transcript, transcript, asked, CueStyle.of(engine.settings)
    )


@router.post(
    "/v1/audio/translations",
    response_model=TranscriptResponse,
    responses=sends("text/plain", "text/vtt"),
)
@policy(body_limit=UPLOAD_BYTES, upload="disk", admission="work", trace=Api.TRANSCRIPTION)
async def create_translation(request: Request, form: _AudioForm) -> Response:
    """Transcribe a recording and translate it."""
    asked = form.fields
    client = current_client()
    async with while_connected(request.receive):
        subtitles = await client.engine.asubtitle(
            form.file.file,
            to=asked.target_language,
            source=asked.language or None,
            prompt=asked.prompt,
            track=asked.track,
            channels=asked.channels,
            align=asked.bilingual and asked.response_format in _SUBTITLE_FORMATS,
            glossary=asked.glossary,
            owner=client.owner,
            name=form.quoted_name or "the upload",
            max_seconds=UPLOAD_SECONDS,
        )
    return await asyncio.to_thread(_format_translation, subtitles, asked)


async def _events(
    transcribe: Callable[..., Awaitable[Transcript]], asked: AudioFields
) -> AsyncGenerator[object]:
    """Yield a long recording's text as it is recognised."""
    updates = asyncio.Queue[TranscriptionProgress | None]()
    task = asyncio.ensure_future(transcribe(on_progress=updates.put_nowait))
    task.add_done_callback(lambda _: updates.put_nowait(None))
    try:
        while progress := await updates.get():
            if progress.text:
                yield {"type": "transcript.text.delta", "delta": progress.text}
        if asked.response_format == "diarized_json":
            for segment in _diarized_segments(task.result()):
                yield segment
        yield {"type": "transcript.text.done", "text": task.result().text}
    finally:
        task.cancel()


def _format_transcript(transcript: Transcript, asked: AudioFields, style: CueStyle) -> Response:
    match asked.response_format:
        case "srt" | "vtt":
            untranslated = [""] * len(transcript.segments)
            return _subtitle_file(Subtitles(transcript.segments, untranslated, style=style), asked)
        case "diarized_json":
            body = _diarized(transcript, "transcribe")
        case "text":
            return _plain_text(transcript.text + "\n", "text")
        case "json":
            body = TranscriptResponse(text=transcript.text)
        case "verbose_json":
            body = _verbose(transcript, "transcribe")
            if "word" in asked.timestamp_granularities:
                body["words"] = [
                    {"word": word.text.strip(), "start": word.start_s, "end": word.end_s}
                    for segment in transcript.segments
                    for word in segment.words
                ]
    body["usage"] = {"type": "duration", "seconds": transcript.duration_s}
    return JSONResponse(body)


def _format_translation(subtitles: Subtitles, asked: AudioFields) -> Response:
    format = asked.response_format
    if format in _SUBTITLE_FORMATS:
        return _subtitle_file(subtitles, asked)
    segments = tuple(
        replace(sentence, text=translation.strip() or sentence.text)
        for sentence, translation in zip(subtitles.sentences, subtitles.translations, strict=True)
    )
    separator = " " if is_spaced(asked.target_language) else ""
    text = separator.join(segment.text for segment in segments)
    if format == "text":
        return _plain_text(text + "\n", format)
    if format == "json":
        return JSONResponse(TranscriptResponse(text=text))
    translated = Transcript(text, asked.target_language, subtitles.duration_s, segments)
    describe = _diarized if format == "diarized_json" else _verbose
    return JSONResponse(describe(translated, "translate"))


def _subtitle_file(subtitles: Subtitles, asked: AudioFields) -> Response:
    text = subtitles.text(
        asked.response_format,
        both=asked.bilingual,
        line_length=asked.line_length,
        reading_speed=asked.reading_speed,
    )
    return _plain_text(text, asked.response_format)


def _diarized(transcript: Transcript, task: str) -> TranscriptResponse:
    return {
        "text": transcript.text,
        "task": task,
        "duration": transcript.duration_s,
        "segments": _diarized_segments(transcript),
    }


def _diarized_segments(transcript: Transcript) -> list[DiarizedSegmentResponse]:
    """Describe the sentences. Voices that share a channel all count as its speaker."""
    return [
        {
            "type": "transcript.text.segment",
            "id": f"seg_{index}",
            "start": segment.start_s,
            "end": segment.end_s,
            "text": segment.text,
            "speaker": segment.speaker or SPEAKERS[0],
        }
        for index, segment in enumerate(transcript.segments)
    ]


def _verbose(transcript: Transcript, task: str) -> TranscriptResponse:
    segments = enumerate(transcript.segments)
    return {
        "text": transcript.text,
        "task": task,
        "language": transcript.language,
        "duration": transcript.duration_s,
        "segments": [_describe_segment(index, segment) for index, segment in segments],
    }


def _describe_segment(index: int, segment: TranscriptSegment) -> SegmentResponse:
    data = segment.text.encode()
    described: SegmentResponse = {
        "id": index,
        "start": segment.start_s,
        "end": segment.end_s,
        "text": segment.text,
        "tokens": [token for word in segment.words for token in word.tokens],
        "avg_logprob": segment.log_probability,
        "compression_ratio": len(data) / len(zlib.compress(data)),
        # The SDKs require these. Decoding is greedy, and only speech is decoded.
        "seek": 0,
        "temperature": 0.0,
        "no_speech_prob": 0.0,
    }
    if segment.speaker:
        described["speaker"] = segment.speaker
    return described


def _plain_text(text: str, format: str) -> Response:
    return PlainTextResponse(text, media_type="text/vtt" if format == "vtt" else None)
