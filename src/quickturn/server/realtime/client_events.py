"""The events that a client may send, and how a frame is parsed and checked."""

from contextlib import suppress
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from quickturn.conversation.events import Item
from quickturn.conversation.history import MAX_ITEM_CHARACTERS, new_id
from quickturn.models.chat import ToolCall
from quickturn.runtime.errors import InputError, LimitError
from quickturn.server.errors import FieldError, first_problem
from quickturn.server.limits import APPEND_BYTES, JSON_BYTES, MIB, SPEECH_CHARACTERS
from quickturn.server.requests import Schema
from quickturn.server.traces import ReportEvent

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
