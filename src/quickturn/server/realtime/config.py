"""The `session` object of each kind of session, and the engine's options that it stands for."""

import time
from dataclasses import replace
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field

from quickturn.audio.wire import Encoding
from quickturn.conversation.history import MAX_ITEM_CHARACTERS, new_id
from quickturn.conversation.options import Listening, Replying
from quickturn.interpreting.options import MAX_WAIT_K, InterpreterOptions
from quickturn.models.chat import Tools, ToolSpec
from quickturn.models.registry import ModelRegistry
from quickturn.server.errors import FieldError
from quickturn.server.limits import MESSAGE_CHARACTERS, NAME_CHARACTERS, TEXTS
from quickturn.server.openai.models import listed_voice
from quickturn.server.requests import Schema, Speed, TokenCount, VoiceName, parsing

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
    model: str = Field(default="whisper-1", max_length=256)
    language: _LanguageTag | None = None


class _HintedRecognition(_Recognition):
    languages: tuple[_LanguageTag, ...] = Field(default=(), max_length=100, fail_fast=True)
    keywords: tuple[_Name, ...] = Field(default=(), max_length=TEXTS, fail_fast=True)
    prompt: str = Field(default="", max_length=MESSAGE_CHARACTERS)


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
    def default(cls, models: ModelRegistry) -> Self:
        """Return the settings that a new session starts with."""
        settings = models.settings
        voice = settings.upstream_voice if settings.upstream else next(iter(models.voices()), None)
        audio = _ConversationAudio(output=_ConversationOutput(voice=voice))
        return cls(instructions=settings.instructions, audio=audio)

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
            language=self.audio.input.transcription.language or None,
            cancel_echo=self.quickturn.cancel_echo,
            suppress_noise=self.audio.input.noise_reduction is not None,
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
    transcription: _HintedRecognition = _HintedRecognition()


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
    transcription: _HintedRecognition = _HintedRecognition()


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
