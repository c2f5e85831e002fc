"""A session's settings as the protocol spells them, and what they mean to a conversation."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from quickturn.audio.wire import Encoding
from quickturn.conversation.history import MAX_ITEM_CHARACTERS
from quickturn.conversation.options import Listening, Replying
from quickturn.models.chat import Tools, ToolSpec
from quickturn.models.registry import ModelRegistry
from quickturn.server.errors import FieldError
from quickturn.server.openai.models import listed_voice
from quickturn.server.requests import Schema, Speed, TokenCount, VoiceName, parsing

_PATIENCE = {"low": 2.0, "medium": 1.0, "auto": 1.0, "high": 0.6}

# The beta protocol had these at the top. Ignoring one would garble the audio or the turns.
_MOVED = {
    "input_audio_format": "audio.input.format",
    "output_audio_format": "audio.output.format",
    "turn_detection": "audio.input.turn_detection",
    "modalities": "output_modalities",
}


class Pcm(Schema):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: Literal[24_000] = 24_000

    @property
    def encoding(self) -> Encoding:
        return "pcm16"


class G711(Schema):
    type: Literal["audio/pcmu", "audio/pcma"]
    rate: Literal[8_000] = Field(default=8_000, exclude=True)

    @property
    def encoding(self) -> Encoding:
        return "pcmu" if self.type == "audio/pcmu" else "pcma"


class _Vad(Schema):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_Vad):
    type: Literal["server_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    silence_duration_ms: int | None = Field(default=None, ge=0, le=60_000)


class SemanticVad(_Vad):
    type: Literal["semantic_vad"]
    eagerness: Literal["low", "medium", "high", "auto"] = "auto"


AudioFormat = Annotated[Pcm | G711, Field(discriminator="type")]
TurnDetection = Annotated[ServerVad | SemanticVad, Field(discriminator="type")]


class Transcription(Schema):
    model: str = Field(default="whisper-1", max_length=256)
    language: str | None = Field(default=None, max_length=64)


class NoiseReduction(Schema):
    type: Literal["near_field", "far_field"] = "near_field"


class Input(Schema):
    format: AudioFormat = Pcm()
    noise_reduction: NoiseReduction | None = None
    transcription: Transcription = Transcription()
    turn_detection: TurnDetection | None = ServerVad()


class Output(Schema):
    format: AudioFormat = Pcm()
    voice: VoiceName | None = None
    speed: Speed = 1.0


class Audio(Schema):
    input: Input = Input()
    output: Output = Output()


class Function(Schema):
    type: Literal["function"] = "function"
    name: str = Field(min_length=1, max_length=128)


class FunctionTool(Function):
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class Extras(Schema):
    """quickturn's own fields."""

    cancel_echo: bool = True


def _unless_unlimited(tokens: object) -> object:
    return None if tokens == "inf" else tokens


class ConversationConfig(Schema):
    type: Literal["realtime"] = "realtime"
    instructions: str = Field(max_length=MAX_ITEM_CHARACTERS)
    output_modalities: tuple[Literal["text", "audio"], ...] = Field(
        ("audio",), min_length=1, fail_fast=True
    )
    max_output_tokens: Annotated[TokenCount | None, BeforeValidator(_unless_unlimited)] = None
    audio: Audio = Audio()
    tools: tuple[FunctionTool, ...] = Field((), fail_fast=True)
    tool_choice: Literal["auto", "none", "required"] | Function = "auto"
    quickturn: Extras = Extras()

    @classmethod
    def default(cls, models: ModelRegistry) -> Self:
        settings = models.settings
        voice = settings.upstream_voice if settings.upstream else next(iter(models.voices()), None)
        return cls(instructions=settings.instructions, audio=Audio(output=Output(voice=voice)))

    def updated(self, changes: dict[str, Any]) -> Self:
        if changes.get("type") == "transcription":
            raise FieldError("type", "A transcription session needs a socket of its own.")
        for old in _MOVED.keys() & changes.keys():
            raise FieldError(old, f"'{old}' is from the beta protocol. Use '{_MOVED[old]}'.")
        with parsing():
            return self.model_validate(merged(self.model_dump(), changes))

    def spelled(self) -> dict[str, Any]:
        return self.model_dump() | {"max_output_tokens": self.max_output_tokens or "inf"}

    def listening(self) -> Listening:
        vad = self.audio.input.turn_detection
        plain = Listening(
            language=self.audio.input.transcription.language or None,
            cancel_echo=self.quickturn.cancel_echo,
            suppress_noise=self.audio.input.noise_reduction is not None,
        )
        if vad is None:
            return replace(plain, detect_turns=False)
        plain = replace(plain, respond=vad.create_response, barge_in=vad.interrupt_response)
        if isinstance(vad, SemanticVad):
            return replace(plain, patience=_PATIENCE[vad.eagerness])
        return replace(plain, threshold=vad.threshold, silence_ms=vad.silence_duration_ms)

    def replying(self, current: Replying, models: ModelRegistry) -> Replying:
        output = self.audio.output
        return replace(
            current,
            instructions=self.instructions,
            sampling=replace(current.sampling, max_tokens=self.max_output_tokens),
            spoken="audio" in self.output_modalities,
            voice=output.voice if models.settings.upstream else listed_voice(models, output.voice),
            speed=output.speed,
            sample_rate=output.format.rate,
            tools=self.offered(),
        )

    def offered(self) -> Tools:
        specs = tuple(ToolSpec(tool.name, tool.description, tool.parameters) for tool in self.tools)
        if isinstance(self.tool_choice, Function):
            return Tools(specs).only(self.tool_choice.name)
        return Tools(specs, self.tool_choice)


def merged(current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Objects merge, but one that names its `type` starts again from that type's defaults."""
    result = dict(current)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(current.get(key), dict) and "type" not in value:
            result[key] = merged(current[key], value)
        elif value is not None or key in ("turn_detection", "transcription", "noise_reduction"):
            result[key] = value
    return result
