"""The endpoints under `/v1/realtime`: sockets, WebRTC calls, client secrets and subtitles."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from importlib import import_module
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Request, Response, WebSocket
from pydantic import Field
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from typing_extensions import TypedDict

from quickturn.conversation.history import new_id
from quickturn.interpreting.cues import CueStyle
from quickturn.interpreting.subtitles import Subtitles
from quickturn.runtime.context import is_private
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.replicas import located
from quickturn.runtime.settings import LineLength, ReadingSpeed
from quickturn.server.client_secrets import ClientSecrets
from quickturn.server.context import current_client
from quickturn.server.limits import JSON_BYTES, OFFER_CHARACTERS, SECRET_SECONDS
from quickturn.server.policy import AdmissionClass, policy
from quickturn.server.realtime import dialling, twilio
from quickturn.server.realtime.call_setup import preset_assistant, requested_call
from quickturn.server.realtime.client_events import (
    ConversationConfig,
    TranslationConfig,
    merge_changes,
)
from quickturn.server.realtime.registry import SessionRegistry
from quickturn.server.realtime.session import WebSocketConnection, accept
from quickturn.server.requests import (
    JSON,
    MULTIPART,
    Schema,
    json_body,
    json_fields,
    parsing,
    reads_itself,
)
from quickturn.server.responses import sends
from quickturn.stt.transcriber import TranscriptSegment

MAX_SUBTITLE_SENTENCES = 20_000
MAX_SENTENCE_CHARACTERS = 2000


@asynccontextmanager
async def _hang_up_at_shutdown(app: FastAPI) -> AsyncIterator[None]:
    """End every session while the loop still runs.

    A peer connection cannot close once the loop's end has cancelled aiortc's own tasks.
    """
    yield
    if registry := getattr(app.state, "sessions", None):
        await registry.tasks.close()


router = APIRouter(lifespan=_hang_up_at_shutdown)
router.include_router(twilio.router)
router.include_router(dialling.router)


async def _load(module: str) -> None:
    """Import a module of this package in a thread, as its libraries would stall every session."""
    await asyncio.to_thread(import_module, f"{__package__}.{module}")


# Sockets


def _asks_for_transcription(socket: HTTPConnection) -> bool:
    preset = current_client().preset or {}
    return "transcription" in (socket.query_params.get("intent"), preset.get("type"))


def _admission_class(socket: HTTPConnection) -> AdmissionClass:
    """Tell a side channel and a resumed session from a new call."""
    if "call_id" in socket.query_params:
        return "side_channel"
    if "session_id" in socket.query_params and not _asks_for_transcription(socket):
        return "resumed_call"
    return "call"


@router.websocket("/v1/realtime")
@router.websocket("/v1/assistants/{assistant}/realtime")
@policy(key="or_secret", admission=_admission_class)
async def realtime(socket: WebSocket) -> None:
    """Serve a conversation, new or resumed, a transcription, or the events of a call."""
    async with accept(socket) as connection:
        if "call_id" in socket.query_params:
            call = SessionRegistry.of(socket).find_call(socket.query_params["call_id"])
            await call.serve(connection.frames(), connection.write)
        elif _asks_for_transcription(socket):
            await _transcribe(connection, current_client().preset or {}, "session.created")
        else:
            await _converse(socket, connection)


async def _converse(socket: WebSocket, connection: WebSocketConnection) -> None:
    client = current_client()
    registry = SessionRegistry.of(socket)
    if "session_id" in socket.query_params:
        session = registry.find_session(socket.query_params["session_id"])
    else:
        session_id = located(new_id("sess"), client.engine.settings.replica)
        call = requested_call(socket, {}, session_id, "websocket")
        session = await registry.open_session(call, client.preset or {})
    transcription = await session.serve_socket(connection)
    registry.limit_dropped_sessions(session.owner)
    if transcription:  # the client asked for it in a `session.update`
        await _transcribe(connection, transcription, "session.updated")


async def _transcribe(
    connection: WebSocketConnection, changes: dict[str, Any], greeting: str
) -> None:
    await _load("transcription")
    from quickturn.server.realtime.transcription import TranscriptionSession

    client = current_client()
    session = await TranscriptionSession.open(client.engine, client.owner, changes)
    await session.serve(connection.frames(), connection.write, greeting)


@router.websocket("/v1/realtime/translations")
@policy(key="or_secret", admission="call")
async def translations(socket: WebSocket) -> None:
    """Serve a translation session."""
    client = current_client()
    async with accept(socket) as connection:
        await client.server.load_translation()
        await _load("translation")
        from quickturn.server.realtime.translation import TranslationSession

        config = TranslationConfig().updated({"model": socket.query_params.get("model")})
        config = config.updated(client.preset or {})
        async with aclosing(TranslationSession(client.engine, client.owner, config)) as session:
            await session.serve(connection.frames(), connection.write)


# WebRTC calls


class CallForm(Schema):
    """The form that starts a call. A body that is not a form is the SDP offer alone."""

    sdp: str
    session: str = ""  # JSON


@router.post(
    "/v1/realtime/calls",
    status_code=201,
    response_class=Response,
    responses=sends("application/sdp", status=201),
    dependencies=[reads_itself(CallForm, MULTIPART)],
)
@policy(key="or_secret", admission="call")
async def create_call(request: Request) -> Response:
    """Answer a WebRTC offer. The `Location` header names the call."""
    offer, changes = await _read_offer(request)
    if len(offer) > OFFER_CHARACTERS:
        raise LimitError(f"The SDP offer is over the limit of {OFFER_CHARACTERS:,} characters.")
    await _load("webrtc")  # aiortc is an extra, and most servers never need it
    from quickturn.server.realtime.webrtc import answer_call

    client = current_client()
    call_id = located(new_id("rtc"), client.engine.settings.replica)
    call = requested_call(request, changes, call_id, "webrtc")
    answer = await answer_call(request, call, offer, merge_changes(client.preset or {}, changes))
    return Response(answer, 201, {"Location": f"/v1/realtime/calls/{call_id}"}, "application/sdp")


@router.post(
    "/v1/assistants/{assistant}/realtime/calls",
    status_code=201,
    response_class=Response,
    responses=sends("application/sdp", status=201),
    dependencies=[reads_itself(CallForm, MULTIPART)],
)
@policy(key="or_secret", admission="call")
async def create_assistant_call(request: Request, assistant: str) -> Response:
    """Answer a WebRTC offer with one of the named assistants."""
    return await create_call(request)


@router.post("/v1/realtime/calls/{call_id}/hangup", response_class=Response)
@policy(key="or_secret")
async def hang_up(request: Request, call_id: str) -> Response:
    """End a WebRTC or telephone call."""
    SessionRegistry.of(request).find_call(call_id).hang_up("cancelled")
    return Response()


async def _read_offer(request: Request) -> tuple[str, dict[str, Any]]:
    """Return the SDP offer, and the session's settings that came with it."""
    if not request.headers.get("content-type", "").lower().startswith(MULTIPART):
        return _decode(await request.body()), {}
    parts = {}
    async with request.form(max_files=2, max_fields=8, max_part_size=JSON_BYTES) as form:
        for name, part in form.items():
            # A browser's Blob and `curl -F sdp=@offer.sdp` come as files.
            parts[name] = part if isinstance(part, str) else _decode(await part.read())
    with parsing():
        fields = CallForm.model_validate(parts)
    session = json_fields(fields.session or "{}")
    current_client().note_privacy(parts | {"session": session})
    return fields.sdp, session


def _decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("The SDP offer and the session must be UTF-8 text.") from None


# Client secrets


class SecretExpiry(Schema):
    """For how long a client secret opens sessions."""

    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=SECRET_SECONDS)


class SecretRequest(Schema):
    """A request for a client secret, with the settings that its sessions start with."""

    expires_after: SecretExpiry = SecretExpiry()
    private: bool = False  # quickturn's own: so are its sessions
    session: dict[str, Any] = Field(default_factory=dict)


class MintedSecret(TypedDict):
    """A client secret, the Unix time at which it expires, and the session that it starts."""

    value: str
    expires_at: int
    session: dict[str, Any]


_SecretBody = Annotated[SecretRequest, json_body(SecretRequest, may_be_empty=True)]


@router.post("/v1/realtime/client_secrets")
async def create_secret(request: Request, asked: _SecretBody) -> MintedSecret:
    """Mint a short-lived key that opens conversation or transcription sessions."""
    engine = current_client().engine
    replying = preset_assistant(asked.session).replying(engine.settings)
    config = ConversationConfig.default(engine.models, replying)
    session: dict[str, Any] = {"id": new_id("sess")}
    if asked.session.get("type") == "transcription":
        config = config.updated(asked.session | {"type": "realtime"})
        session["object"] = "realtime.transcription_session"
        session["type"] = "transcription"
        session["audio"] = {"input": config.audio.input.model_dump()}
    else:
        session["object"] = "realtime.session"
        session |= config.updated(asked.session).to_dict()
    return await _mint(request, asked, session)


@router.post("/v1/realtime/translations/client_secrets")
async def create_translation_secret(request: Request, asked: _SecretBody) -> MintedSecret:
    """Mint a short-lived key that opens translation sessions."""
    return await _mint(request, asked, TranslationConfig().updated(asked.session).to_dict())


async def _mint(request: Request, asked: SecretRequest, session: dict[str, Any]) -> MintedSecret:
    secrets: ClientSecrets = request.app.state.secrets
    seconds = asked.expires_after.seconds
    preset = asked.session | {"private": True} if is_private() else asked.session
    value, expires_at = await secrets.mint(current_client().key, seconds, preset)
    return {"value": value, "expires_at": expires_at, "session": session}


# Subtitles

_SentenceText = Annotated[str, Field(max_length=MAX_SENTENCE_CHARACTERS)]
_CueTime = Annotated[float, Field(ge=0, lt=100 * 3_600_000)]  # a cue's hours have two digits


class SubtitleSentence(Schema):
    """A sentence that a client kept from a live session."""

    start_ms: _CueTime
    end_ms: _CueTime
    text: _SentenceText
    translation: _SentenceText = ""

    def to_segment(self) -> TranscriptSegment:
        end_ms = max(self.end_ms, self.start_ms)
        one_line = " ".join(self.text.split())
        return TranscriptSegment(self.start_ms / 1000, end_ms / 1000, one_line)


class SubtitlesRequest(Schema):
    """Timed sentences, to be written as a subtitle file."""

    sentences: list[SubtitleSentence] = Field(max_length=MAX_SUBTITLE_SENTENCES, fail_fast=True)
    format: Literal["srt", "vtt"] = "srt"
    bilingual: bool = False
    line_length: LineLength | None = None
    reading_speed: ReadingSpeed | None = None


@router.post(
    "/v1/realtime/translations/subtitles",
    response_class=PlainTextResponse,
    dependencies=[reads_itself(SubtitlesRequest, JSON)],
)
async def subtitles(request: Request) -> PlainTextResponse:
    """Write the sentences of live sessions as a SubRip or WebVTT file."""
    style = CueStyle.of(current_client().engine.settings)
    # Parsing thousands of sentences takes long too, so the thread does both.
    return PlainTextResponse(await asyncio.to_thread(_write_subtitles, await request.body(), style))


def _write_subtitles(body: bytes, style: CueStyle) -> str:
    with parsing():
        asked = SubtitlesRequest.model_validate_json(body)
    sentences = sorted(asked.sentences, key=lambda sentence: sentence.start_ms)
    segments = [sentence.to_segment() for sentence in sentences]
    translated = [sentence.translation for sentence in sentences]
    style = style.changed(asked.line_length, asked.reading_speed)
    return Subtitles(segments, translated, style=style).text(asked.format, both=asked.bilingual)
