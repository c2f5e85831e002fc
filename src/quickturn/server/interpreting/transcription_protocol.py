"""A transcription session's settings, as the protocol spells them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from quickturn.conversation.history import new_id
from quickturn.server.errors import FieldError
from quickturn.server.limits import MESSAGE_CHARACTERS, NAME_CHARACTERS, TEXTS
from quickturn.server.realtime import config
from quickturn.server.requests import Schema, parsing

Tag = Annotated[str, Field(max_length=64)]
_Name = Annotated[str, Field(max_length=NAME_CHARACTERS)]


class Transcription(config.Transcription):
    languages: tuple[Tag, ...] = Field(default=(), max_length=100, fail_fast=True)
    keywords: tuple[_Name, ...] = Field(default=(), max_length=TEXTS, fail_fast=True)
    prompt: str = Field(default="", max_length=MESSAGE_CHARACTERS)


class Input(config.Input):
    transcription: Transcription = Transcription()


class Audio(Schema):
    input: Input = Input()


class Extras(Schema):
    glossary: _Name | None = None


class Session(Schema):
    id: str = Field(default_factory=lambda: new_id("sess"))
    object: Literal["realtime.transcription_session"] = "realtime.transcription_session"
    type: Literal["transcription"] = "transcription"
    audio: Audio = Audio()
    quickturn: Extras = Extras()

    def updated(self, changes: dict[str, Any]) -> Self:
        if changes.get("type") == "realtime":
            raise FieldError("type", "A transcription session cannot become a conversation.")
        with parsing():
            return self.model_validate(config.merged(self.model_dump(), changes) | {"id": self.id})
