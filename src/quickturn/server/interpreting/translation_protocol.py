"""A translation session's settings and client events, as the protocol spells them."""

import time
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import Field, TypeAdapter

from quickturn.conversation.history import new_id
from quickturn.interpreting.options import MAX_WAIT_K, InterpreterOptions
from quickturn.server.interpreting.transcription_protocol import Tag, Transcription
from quickturn.server.limits import NAME_CHARACTERS
from quickturn.server.realtime import client_events
from quickturn.server.realtime.config import AudioFormat, NoiseReduction, Pcm, merged
from quickturn.server.requests import Schema, parsing

LIFETIME_S = 365 * 86_400  # the protocol wants an end, and there is none


class Append(client_events.Append):
    type: Literal["session.input_audio_buffer.append"]  # type: ignore[assignment]


class Close(Schema):
    type: Literal["session.close"]


ClientEvent: TypeAlias = Append | Close | client_events.UpdateSession
EVENT: TypeAdapter[ClientEvent] = TypeAdapter(Annotated[ClientEvent, Field(discriminator="type")])


class Input(Schema):
    format: AudioFormat = Pcm()
    noise_reduction: NoiseReduction | None = None
    transcription: Transcription = Transcription()


class Output(Schema):
    language: Tag | None = None


class Audio(Schema):
    input: Input = Input()
    output: Output = Output()


class Extras(Schema):
    two_way: bool = False
    spoken: bool = True
    wait_k: int | None = Field(default=None, ge=1, le=MAX_WAIT_K)
    path: Literal["auto", "text", "speech"] | None = None
    glossary: str | None = Field(default=None, max_length=NAME_CHARACTERS)


class Session(Schema):
    id: str = Field(default_factory=lambda: new_id("sess"))
    type: Literal["translation"] = "translation"
    model: str = Field(default="quickturn", max_length=NAME_CHARACTERS)
    audio: Audio = Audio()
    quickturn: Extras = Extras()

    def updated(self, changes: dict[str, Any]) -> Self:
        with parsing():
            return self.model_validate(merged(self.model_dump(), changes) | {"id": self.id})

    def spelled(self) -> dict[str, Any]:
        return self.model_dump() | {"expires_at": int(time.time()) + LIFETIME_S}

    def options(self, owner: str) -> InterpreterOptions:
        heard = self.audio.input.transcription
        return InterpreterOptions(
            self.audio.output.language or None,
            heard.language or None,
            among=heard.languages,
            hot_words=heard.keywords,
            prompt=heard.prompt,
            remove_noise=self.audio.input.noise_reduction is not None,
            owner=owner,
            **self.quickturn.model_dump(),
        )
