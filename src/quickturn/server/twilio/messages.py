"""What Twilio sends on a Media Stream."""

from pydantic import BaseModel, ConfigDict, Field

from quickturn.runtime.errors import InputError, LimitError
from quickturn.server.limits import JSON_BYTES, MIB
from quickturn.server.requests import parsing


class Webhook(BaseModel):
    """The fields that we read, of the many that Twilio posts about a call."""

    sid: str = Field(alias="CallSid", pattern="^CA[0-9A-Za-z_]{1,64}$")
    status: str = Field("", alias="CallStatus")
    caller: str = Field("", alias="From")


class _Media(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")

    track: str = "inbound"
    payload: bytes


class _Dtmf(BaseModel):
    digit: str


class _Mark(BaseModel):
    name: str


class Message(BaseModel):
    """`event` names the one part that is present. Events that we do not know have none."""

    event: str
    stream_sid: str = Field("", alias="streamSid", max_length=128)
    media: _Media | None = None
    dtmf: _Dtmf | None = None
    mark: _Mark | None = None


def parse_message(text: str | None) -> Message:
    if text is None:
        raise InputError("Media Streams messages are JSON text frames.", code="invalid_event")
    if len(text) > JSON_BYTES:
        raise LimitError(f"The message is over the limit of {JSON_BYTES // MIB} MiB.")
    with parsing():
        return Message.model_validate_json(text)
