"""What a client may send: the `session` object of each kind of session, and the events."""

import time
from contextlib import suppress
from dataclasses import replace
from operator import not_
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from quickturn.audio.wire import Encoding
from quickturn.conversation.events import Item
from quickturn.conversation.history import MAX_ITEM_CHARACTERS, new_id
from quickturn.conversation.options import Listening, Replying
from quickturn.interpreting.options import MAX_WAIT_K, InterpreterOptions
from quickturn.models.chat import ToolCall, Tools, ToolSpec
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, LimitError
from quickturn.server.errors import FieldError, first_problem
from quickturn.server.limits import (
    APPEND_BYTES,
    JSON_BYTES,
    MESSAGE_CHARACTERS,
    MIB,
    NAME_CHARACTERS,
    SPEECH_CHARACTERS,
    TEXTS,
)
from quickturn.server.openai.models import listed_voice
from quickturn.server.requests import Schema, Speed, TokenCount, VoiceName, parsing
from quickturn.server.traces import ReportEvent

_PATIENCE_BY_EAGERNESS = {"low": 2.0, "medium": 1.0, "auto": 1.0, "high": 0.6}
_TRANSLATION_LIFETIME_S = 365 * 86_400  # the protocol wants an end, and there is none
# A null turns these off or resets them. Any other null leaves its field as it is.
_NULLABLE = ("turn_detection", "transcription", "noise_reduction")
# The beta protocol had these at the top. Ignoring one would garble the audio or the turns.
_MOVED_SINCE_BETA = {
    "input_audio_format": "audio.input.format",
    "output_audio_format": "audio.output.format",
    "turn_detection": "audio.input.turn_detection",
    "modalities": "output_modalities",
}

_Name = Annotated[str, Field(max_length=NAME_CHARACTERS)]
_LanguageTag = Annotated[str, Field(max_length=64)]


def merge_changes(current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Apply the changes of a `session.update`.

    Objects merge, but one that names its `type` starts again from that type's defaults.
    """
    result = dict(current)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(current.get(key), dict) and "type" not in value:
            result[key] = merge_changes(current[key], value)
        elif value is not None or key in _NULLABLE:
            result[key] = value
    return result


# Input audio, which every kind of session has


class PcmFormat(Schema):
    """16-bit samples at 24 kHz."""

    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24_000] = 24_000

    @property
    def encoding(self) -> Encoding:
        return "pcm16"


class G711Format(Schema):
    """Telephone audio, in μ-law or A-law."""

    type: Literal["audio/pcmu", "audio/pcma"]
    rate: Literal[8_000] = Field(default=8_000, exclude=True)

    @property
    def encoding(self) -> Encoding:
        return "pcmu" if self.type == "audio/pcmu" else "pcma"


AudioFormat: TypeAlias = Annotated[PcmFormat | G711Format, Field(discriminator="type")]


class _Vad(Schema):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Vad):
    """Turn detection whose closing silence the client may fix."""

    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    silence_duration_ms: int | None = Field(default=None, ge=0, le=60_000)


class SemanticVad(_Vad):
    """Turn detection whose closing silence depends on what was said."""

    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


_TurnDetection: TypeAlias = Annotated[ServerVad | SemanticVad, Field(discriminator="type")]


class _NoiseReduction(Schema):
    type: Literal["near_field", "far_field"] = "near_field"


class _Recognition(Schema):
    model: str = Field(default="quickturn", max_length=256)
    language: _LanguageTag | None = None
    prompt: str = Field(default="", max_length=MESSAGE_CHARACTERS)
    # These are reported only if they were set, as Pipecat fails on a field that it does not know.
    keywords: tuple[_Name, ...] = Field((), max_length=TEXTS, fail_fast=True, exclude_if=not_)
    languages: tuple[_LanguageTag, ...] = Field((), max_length=100, fail_fast=True, exclude_if=not_)

    @property
    def only_language(self) -> str | None:
        """The language, if the client has named just one in either way."""
        return self.language or (self.languages[0] if len(self.languages) == 1 else None)


class _AudioInput(Schema):
    format: AudioFormat = PcmFormat()
    noise_reduction: _NoiseReduction | None = None


# Conversation sessions


class _ConversationInput(_AudioInput):
    transcription: _Recognition = _Recognition()
    turn_detection: _TurnDetection | None = ServerVad()


class _ConversationOutput(Schema):
    format: AudioFormat = PcmFormat()
    voice: VoiceName | None = None
    speed: Speed = 1.0


class _ConversationAudio(Schema):
    input: _ConversationInput = _ConversationInput()
    output: _ConversationOutput = _ConversationOutput()


class _NamedFunction(Schema):
    type: Literal["function"] = "function"
    name: str = Field(min_length=1, max_length=128)


class _FunctionTool(_NamedFunction):
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class _ConversationExtensions(Schema):
    cancel_echo: bool = True


def _none_if_unlimited(tokens: object) -> object:
    return None if tokens == "inf" else tokens


class ConversationConfig(Schema):
    """A conversation session's settings. Those under `quickturn` are not OpenAI's."""

    type: Literal["realtime"] = "realtime"
    instructions: str = Field(max_length=MAX_ITEM_CHARACTERS)
    output_modalities: tuple[Literal["text", "audio"], ...] = Field(
        ("audio",), min_length=1, fail_fast=True
    )
    max_output_tokens: Annotated[TokenCount | None, BeforeValidator(_none_if_unlimited)] = None
    audio: _ConversationAudio = _ConversationAudio()
    tools: tuple[_FunctionTool, ...] = Field((), fail_fast=True)
    tool_choice: Literal["auto", "none", "required"] | _NamedFunction = "auto"
    quickturn: _ConversationExtensions = _ConversationExtensions()

    @classmethod
    def default(cls, models: ModelRegistry, replying: Replying) -> Self:
        """Return the settings that a session starts with, given its assistant's options."""
        settings = models.settings
        voice = settings.upstream_voice if settings.upstream else next(iter(models.voices()), None)
        audio = _ConversationAudio(output=_ConversationOutput(voice=replying.voice or voice))
        return cls(instructions=replying.instructions, audio=audio)

    def updated(self, changes: dict[str, Any]) -> Self:
        """Return a copy with a client's changes, which are checked."""
        if changes.get("type") == "transcription":
            raise FieldError("type", "A transcription session needs a socket of its own.")
        for old, new in _MOVED_SINCE_BETA.items():
            if old in changes:
                raise FieldError(old, f"'{old}' is from the beta protocol. Use '{new}'.")
        with parsing():
            return self.model_validate(merge_changes(self.model_dump(), changes))

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump() | {"max_output_tokens": self.max_output_tokens or "inf"}

    def listening(self) -> Listening:
        """Return the conversation's options for hearing the user."""
        options = Listening(
            language=self.audio.input.transcription.only_language,
            cancel_echo=self.quickturn.cancel_echo,
            suppress_noise=self.audio.input.noise_reduction is not None,
            hot_words=self.audio.input.transcription.keywords,
            prompt=self.audio.input.transcription.prompt,
        )
        vad = self.audio.input.turn_detection
        if vad is None:
            return replace(options, detect_turns=False)
        options = replace(options, respond=vad.create_response, barge_in=vad.interrupt_response)
        if isinstance(vad, SemanticVad):
            return replace(options, patience=_PATIENCE_BY_EAGERNESS[vad.eagerness])
        return replace(options, threshold=vad.threshold, silence_ms=vad.silence_duration_ms)

    def replying(self, current: Replying, models: ModelRegistry) -> Replying:
        """Return the conversation's options for replying, with `current` for any not set here."""
        output = self.audio.output
        return replace(
            current,
            instructions=self.instructions,
            sampling=replace(current.sampling, max_tokens=self.max_output_tokens),
            spoken="audio" in self.output_modalities,
            voice=output.voice if models.settings.upstream else listed_voice(models, output.voice),
            speed=output.speed,
            sample_rate=output.format.rate,
            tools=self._offered_tools(),
        )

    def _offered_tools(self) -> Tools:
        specs = tuple(ToolSpec(tool.name, tool.description, tool.parameters) for tool in self.tools)
        if isinstance(self.tool_choice, _NamedFunction):
            return Tools(specs).only(self.tool_choice.name)
        return Tools(specs, self.tool_choice)


# Transcription sessions


class _TranscriptionInput(_ConversationInput):
    transcription: _Recognition = _Recognition()


class _TranscriptionAudio(Schema):
    input: _TranscriptionInput = _TranscriptionInput()


class _TranscriptionExtensions(Schema):
    glossary: _Name | None = None


class TranscriptionConfig(Schema):
    """A transcription session's settings. Those under `quickturn` are not OpenAI's."""

    id: str = Field(default_factory=lambda: new_id("sess"))
    object: Literal["realtime.transcription_session"] = "realtime.transcription_session"
    type: Literal["transcription"] = "transcription"
    audio: _TranscriptionAudio = _TranscriptionAudio()
    quickturn: _TranscriptionExtensions = _TranscriptionExtensions()

    def updated(self, changes: dict[str, Any]) -> Self:
        """Return a copy with a client's changes, which are checked."""
        if changes.get("type") == "realtime":
            raise FieldError("type", "A transcription session cannot become a conversation.")
        with parsing():
            return self.model_validate(merge_changes(self.model_dump(), changes) | {"id": self.id})


# Translation sessions


class _TranslationInput(_AudioInput):
    transcription: _Recognition = _Recognition()


class _TranslationOutput(Schema):
    language: _LanguageTag | None = None


class _TranslationAudio(Schema):
    input: _TranslationInput = _TranslationInput()
    output: _TranslationOutput = _TranslationOutput()


class _TranslationExtensions(Schema):
    """Each has the name of a field of `InterpreterOptions`."""

    two_way: bool = False
    spoken: bool = True
    wait_k: int | None = Field(default=None, ge=1, le=MAX_WAIT_K)
    path: Literal["auto", "text", "speech"] | None = None
    glossary: _Name | None = None


class TranslationConfig(Schema):
    """A translation session's settings. Those under `quickturn` are not OpenAI's."""

    id: str = Field(default_factory=lambda: new_id("sess"))
    type: Literal["translation"] = "translation"
    model: _Name = "quickturn"
    audio: _TranslationAudio = _TranslationAudio()
    quickturn: _TranslationExtensions = _TranslationExtensions()

    def updated(self, changes: dict[str, Any]) -> Self:
        """Return a copy with a client's changes, which are checked."""
        with parsing():
            return self.model_validate(merge_changes(self.model_dump(), changes) | {"id": self.id})

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump() | {"expires_at": int(time.time()) + _TRANSLATION_LIFETIME_S}

    def interpreter_options(self, owner: str) -> InterpreterOptions:
        recognition = self.audio.input.transcription
        return InterpreterOptions(
            target=self.audio.output.language or None,
            source=recognition.language or None,
            among=recognition.languages,
            hot_words=recognition.keywords,
            prompt=recognition.prompt,
            remove_noise=self.audio.input.noise_reduction is not None,
            owner=owner,
            **self.quickturn.model_dump(),
        )


T = TypeVar("T")

_Id = Annotated[str, Field(max_length=128)]
_MAX_APPEND_VALUES = 100
_TOO_LARGE = f"The event is over the limit of {JSON_BYTES // MIB} MiB."


class _Append(BaseModel):
    """Fifty of these come each second, so it is no `Schema`, whose validator is in Python."""

    model_config = ConfigDict(val_json_bytes="base64")

    audio: bytes


class AppendAudio(_Append):
    """The next audio from the microphone, in the session's input format."""

    type: Literal["input_audio_buffer.append"]


class CommitAudio(Schema):
    """End the user's turn here."""

    type: Literal["input_audio_buffer.commit"]


class ClearAudio(Schema):
    """Forget the audio that has not been committed."""

    type: Literal["input_audio_buffer.clear"]


class ClearOutputAudio(Schema):
    """Stop the reply that a call's track is playing."""

    type: Literal["output_audio_buffer.clear"]


class PressKey(Schema):
    """A key of the telephone keypad."""

    type: Literal["quickturn.keypad.press"]
    key: str = Field(max_length=1)


class Typing(Schema):
    """The whole of a message that is still being typed."""

    type: Literal["quickturn.typing"]
    text: str = Field(max_length=MESSAGE_CHARACTERS)


class TransferFailed(Schema):
    """Nobody answered the transfer that the client tried, so the assistant should go on."""

    type: Literal["quickturn.transfer.failed"]


class UpdateSession(Schema):
    """Change some of the session's settings, which `config` checks."""

    type: Literal["session.update"]
    session: dict[str, Any]


class _ContentPart(Schema):
    type: Literal["input_text", "output_text", "text", "input_audio", "output_audio", "input_image"]
    text: str | None = None
    transcript: str | None = None

    def words(self) -> str:
        if self.text is not None:
            return self.text
        if self.transcript is not None:
            return self.transcript
        if self.type == "input_image":
            raise FieldError("item.content", "Images are not supported.")
        message = "Content needs text or a transcript. Send audio to the input audio buffer."
        raise FieldError("item.content", message)


class _NewItem(Schema):
    type: str = "message"
    id: _Id = ""
    role: Literal["system", "user", "assistant"] | None = None
    content: tuple[_ContentPart, ...] = Field(default=(), fail_fast=True)
    call_id: _Id | None = None
    name: _Id | None = None
    arguments: str = Field(default="{}", max_length=MAX_ITEM_CHARACTERS)
    output: str | None = None

    def to_item(self) -> Item:
        """Convert it for the conversation. Raises if a field that its type needs is missing."""
        item_id = self.id or new_id("item")
        if self.type == "message":
            text = "\n".join(part.words() for part in self.content)
            return Item(item_id, _required("role", self.role), text)
        if self.type == "function_call":
            call_id = self.call_id or new_id("call")
            call = ToolCall(_required("name", self.name), self.arguments, call_id)
            return Item(item_id, "assistant", "", call=call)
        if self.type == "function_call_output":
            call_id = _required("call_id", self.call_id)
            return Item(item_id, "tool", _required("output", self.output), call_id=call_id)
        raise FieldError("item.type", "An item is a message, a function call or its output.")


def _required(name: str, value: T | None) -> T:
    if value is None:
        param = f"item.{name}"
        raise FieldError(param, f"'{param}' is required.", "missing_required_parameter")
    return value


class CreateItem(Schema):
    """Add a message, a function call or its output to the history."""

    type: Literal["conversation.item.create"]
    item: _NewItem
    previous_item_id: _Id | None = None


class RetrieveItem(Schema):
    """Ask for an item of the history as it now stands."""

    type: Literal["conversation.item.retrieve"]
    item_id: _Id


class DeleteItem(Schema):
    """Remove an item from the history."""

    type: Literal["conversation.item.delete"]
    item_id: _Id


class TruncateItem(Schema):
    """Cut a reply back to what the client has played of it."""

    type: Literal["conversation.item.truncate"]
    item_id: _Id
    audio_end_ms: int = Field(ge=0, lt=1 << 53)


class _ResponseExtensions(Schema):
    say: str = Field(default="", max_length=SPEECH_CHARACTERS)  # in place of the model's words


class _ResponseOptions(Schema):
    model_config = ConfigDict(extra="allow")

    conversation: str = "auto"
    input: list[Any] | None = None
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    quickturn: _ResponseExtensions = _ResponseExtensions()

    def overrides(self) -> dict[str, Any]:
        """Return the other fields, which change the session's settings for this one response."""
        if self.conversation == "none" or self.input is not None:
            param = "response.conversation" if self.input is None else "response.input"
            raise FieldError(param, "Responses outside the conversation are not supported.")
        return self.model_extra or {}


class CreateResponse(Schema):
    """Ask for a reply now."""

    type: Literal["response.create"]
    response: _ResponseOptions = _ResponseOptions()


class CancelResponse(Schema):
    """Stop the reply that is in progress."""

    type: Literal["response.cancel"]
    response_id: _Id | None = None


class AppendTranslationAudio(_Append):
    """`AppendAudio`, as a translation session names it."""

    type: Literal["session.input_audio_buffer.append"]


class CloseSession(Schema):
    """End a translation session, once the rest of its audio has been interpreted."""

    type: Literal["session.close"]


# The events of a conversation session, of which a transcription session takes a few.
ClientEvent: TypeAlias = (
    AppendAudio
    | CommitAudio
    | ClearAudio
    | ClearOutputAudio
    | PressKey
    | Typing
    | TransferFailed
    | UpdateSession
    | CreateItem
    | RetrieveItem
    | DeleteItem
    | TruncateItem
    | CreateResponse
    | CancelResponse
    | ReportEvent
)
TranslationClientEvent: TypeAlias = AppendTranslationAudio | CloseSession | UpdateSession

CLIENT_EVENTS: TypeAdapter[ClientEvent] = TypeAdapter(
    Annotated[ClientEvent, Field(discriminator="type")]
)
TRANSLATION_CLIENT_EVENTS: TypeAdapter[TranslationClientEvent] = TypeAdapter(
    Annotated[TranslationClientEvent, Field(discriminator="type")]
)


def parse_event(text: str | None, kinds: TypeAdapter[T]) -> T:
    """Parse a frame as one of some kinds of event. `text` is None for a binary frame."""
    if text is None:
        raise InputError("Events are JSON text frames, with audio in base64.", code="invalid_event")
    if _has_too_many_values(text):
        raise LimitError(_TOO_LARGE)
    try:
        event = kinds.validate_json(text)
    except ValidationError as error:
        raise _explain(error) from None
    if isinstance(event, _Append):
        if len(event.audio) > APPEND_BYTES:
            raise LimitError(f"An append is over the limit of {APPEND_BYTES // MIB} MiB.")
    elif len(text) > JSON_BYTES:
        raise LimitError(_TOO_LARGE)
    return event


class _EventWithId(BaseModel):
    event_id: str = Field(max_length=512)


def event_id(text: str | None) -> str | None:
    """Return the client's own id for an event, which may be wrong in every other way."""
    with suppress(ValidationError):
        if text and not _has_too_many_values(text):
            return _EventWithId.model_validate_json(text).event_id
    return None


def _has_too_many_values(text: str) -> bool:
    """Whether a frame is too long for any event but an append, and is not shaped like one.

    Parsing millions of values would take gigabytes.
    """
    return len(text) > JSON_BYTES and text.count(",") > _MAX_APPEND_VALUES


def _explain(error: ValidationError) -> InputError:
    problem = error.errors(include_input=False)[0]
    is_about_type = not problem["loc"] and problem["type"].startswith("union_tag")
    if not is_about_type:
        return first_problem(error, skip=1)  # the first step of the path is the event's type
    if kind := problem.get("ctx", {}).get("tag"):
        return FieldError("type", f"The event {kind[:100]!r} is not supported.", "invalid_event")
    return FieldError("type", "An event needs a 'type'.", "invalid_event")
