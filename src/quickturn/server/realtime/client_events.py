"""What a client may send, parsed and checked."""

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
E = TypeVar("E")
_Id = Annotated[str, Field(max_length=128)]
_APPEND_VALUES = 100
_TOO_LARGE = f"The event is over the limit of {JSON_BYTES // MIB} MiB."


class Append(BaseModel):
    """Fifty of these come each second, so this one has no validator written in Python."""

    model_config = ConfigDict(val_json_bytes="base64")

    type: Literal["input_audio_buffer.append"]
    audio: bytes


class Commit(Schema):
    type: Literal["input_audio_buffer.commit"]


class Clear(Schema):
    type: Literal["input_audio_buffer.clear"]


class ClearOutput(Schema):
    type: Literal["output_audio_buffer.clear"]


class Press(Schema):
    type: Literal["quickturn.keypad.press"]
    key: str = Field(max_length=1)


class UpdateSession(Schema):
    type: Literal["session.update"]
    session: dict[str, Any]


class _Part(Schema):
    type: Literal["input_text", "output_text", "text", "input_audio", "output_audio", "input_image"]
    text: str | None = None
    transcript: str | None = None

    def words(self) -> str:
        words = self.transcript if self.text is None else self.text
        if words is None:
            message = "Content needs text or a transcript. Send audio to the input audio buffer."
            image = self.type == "input_image"
            raise FieldError("item.content", "Images are not supported." if image else message)
        return words


class _NewItem(Schema):
    type: str = "message"
    id: _Id = ""
    role: Literal["system", "user", "assistant"] | None = None
    content: tuple[_Part, ...] = Field(default=(), fail_fast=True)
    call_id: _Id | None = None
    name: _Id | None = None
    arguments: str = Field(default="{}", max_length=MAX_ITEM_CHARACTERS)
    output: str | None = None

    def plain(self) -> Item:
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
    type: Literal["conversation.item.create"]
    item: _NewItem
    previous_item_id: _Id | None = None


class RetrieveItem(Schema):
    type: Literal["conversation.item.retrieve"]
    item_id: _Id


class DeleteItem(Schema):
    type: Literal["conversation.item.delete"]
    item_id: _Id


class TruncateItem(Schema):
    type: Literal["conversation.item.truncate"]
    item_id: _Id
    audio_end_ms: int = Field(ge=0, lt=1 << 53)


class _Dictated(Schema):
    say: str = Field(default="", max_length=SPEECH_CHARACTERS)


class _ResponseOptions(Schema):
    model_config = ConfigDict(extra="allow")  # the rest overrides the session for one response

    conversation: str = "auto"
    input: list[Any] | None = None
    metadata: Annotated[dict[str, str], Field(fail_fast=True)] | None = None
    quickturn: _Dictated = _Dictated()

    def overrides(self) -> dict[str, Any]:
        if self.conversation == "none" or self.input is not None:
            param = "response.conversation" if self.input is None else "response.input"
            raise FieldError(param, "Responses outside the conversation are not supported.")
        return self.model_extra or {}


class CreateResponse(Schema):
    type: Literal["response.create"]
    response: _ResponseOptions = _ResponseOptions()


class CancelResponse(Schema):
    type: Literal["response.cancel"]
    response_id: _Id | None = None


ClientEvent: TypeAlias = (
    Append
    | Commit
    | Clear
    | ClearOutput
    | Press
    | UpdateSession
    | CreateItem
    | RetrieveItem
    | DeleteItem
    | TruncateItem
    | CreateResponse
    | CancelResponse
    | ReportEvent
)
_EVENT: TypeAdapter[ClientEvent] = TypeAdapter(Annotated[ClientEvent, Field(discriminator="type")])


def parse_event(text: str | None) -> ClientEvent:
    return parse_as(_EVENT, text)


def parse_as(kinds: TypeAdapter[E], text: str | None) -> E:
    """`text` is None for a binary frame."""
    if text is None:
        raise InputError("Events are JSON text frames, with audio in base64.", code="invalid_event")
    if _is_sprawling(text):
        raise LimitError(_TOO_LARGE)
    try:
        event = kinds.validate_json(text)
    except ValidationError as error:
        raise explain(error) from None
    if isinstance(event, Append):
        if len(event.audio) > APPEND_BYTES:
            raise LimitError(f"An append is over the limit of {APPEND_BYTES // MIB} MiB.")
    elif len(text) > JSON_BYTES:
        raise LimitError(_TOO_LARGE)
    return event


def _is_sprawling(text: str) -> bool:
    """Only an append may be long, and it has few values. Parsing millions would take gigabytes."""
    return len(text) > JSON_BYTES and text.count(",") > _APPEND_VALUES


def explain(error: ValidationError) -> InputError:
    problem = error.errors(include_input=False)[0]
    if problem["loc"] or not problem["type"].startswith("union_tag"):
        return first_problem(error, skip=1)  # the first step of the path is the event's type
    if kind := problem.get("ctx", {}).get("tag"):
        return FieldError("type", f"The event {kind[:100]!r} is not supported.", "invalid_event")
    return FieldError("type", "An event needs a 'type'.", "invalid_event")


class _Labelled(BaseModel):
    event_id: str = Field(max_length=512)


def event_id(text: str | None) -> str | None:
    """The client's own id for an event, which may be wrong in every other way."""
    with suppress(ValidationError):
        if text and not _is_sprawling(text):
            return _Labelled.model_validate_json(text).event_id
    return None
