"""What the requests of every OpenAI-shaped adapter have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from quickturn.server.errors import first_problem


class Schema(BaseModel):
    """Clients send fields that we have no use for, and null for those that they leave unset.

    Give every list `fail_fast`: describing 4 MiB of bad items held the event loop for 12 s.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        # A null `turn_detection` is the one that means something: push-to-talk.
        return {k: v for k, v in data.items() if v is not None or k == "turn_detection"}


@contextmanager
def parsing() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise first_problem(error) from None


def _voice_id(voice: object) -> object:
    return voice.get("id") if isinstance(voice, dict) else voice


VoiceName = Annotated[str, Field(max_length=256), BeforeValidator(_voice_id)]
Speed = Annotated[float, Field(ge=0.25, le=4)]
TokenCount = Annotated[int, Field(ge=1, lt=1 << 31)]


def as_list(value: object) -> object:
    """A form cannot tell one value from a list of one."""
    return [value] if isinstance(value, str) else value
