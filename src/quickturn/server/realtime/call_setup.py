"""What a client says of a call as it opens a session: the assistant, the numbers, the variables.

It may be in the path, the query, or the session's `quickturn` object. With a client secret, only
the backend that minted it has a say, because a prompt and its tools rely on these.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, Field
from pydantic_core import to_json
from starlette.requests import HTTPConnection

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.call import Call, Direction, Transport
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.requests import Schema, json_fields, parsing


def _within_limit(variables: dict[str, Any]) -> dict[str, Any]:
    if len(to_json(variables)) > limits.VARIABLES_BYTES:
        raise ValueError(f"they are over the limit of {limits.VARIABLES_BYTES:,} bytes")
    return variables


Variables = Annotated[dict[str, Any], AfterValidator(_within_limit)]
ShortText = Annotated[str, Field(max_length=limits.NAME_CHARACTERS)]


class CallSetup(Schema):
    """The fields of `Call` that a client may set."""

    assistant: ShortText | None = None
    variables: Variables = Field(default_factory=dict)
    caller: ShortText | None = None
    line: ShortText | None = None
    direction: Direction = "inbound"
    timezone: ShortText | None = None


def requested_call(
    connection: HTTPConnection, session: dict[str, Any], call_id: str, transport: Transport
) -> Call:
    """Return the call that a request asks for. `session` holds the settings that came with it."""
    query: dict[str, Any] = dict(connection.query_params)
    if "variables" in query:
        query["variables"] = json_fields(query["variables"])
    in_query = _fields_in({"model": query.get("model"), "quickturn": query})
    asked = in_query | _fields_in(session) | connection.path_params
    preset = current_client().preset
    if preset is not None:
        granted = _fields_in(preset)
        for name, value in asked.items():
            if name != "timezone" and granted.get(name) != value:
                raise FieldError(name, f"With a client secret, set '{name}' when it is minted.")
        asked |= granted
    return _call(asked, call_id, transport)


def preset_assistant(session: dict[str, Any]) -> Assistant:
    """Return the assistant of a client secret's session. Raises if that could open no call."""
    call = _call(_fields_in(session), "call", "websocket")
    return current_client().engine.assistants.choose(call)


def check_unchanged(changes: dict[str, Any], call: Call) -> None:
    """Raise if a `session.update` would change what was settled when its call began."""
    for name, value in _fields_in(changes).items():
        is_same = value == getattr(call, name)
        if name == "variables" and isinstance(value, dict):  # `on_start` may have added more
            is_same = value.items() <= call.variables.items()
        if not is_same:
            raise FieldError(
                f"session.quickturn.{name}",
                f"'{name}' is chosen as a session opens: in its URL, or in its client secret.",
            )


def _fields_in(session: dict[str, Any]) -> dict[str, Any]:
    """Pick the fields of `CallSetup` out of a session. Its `model` may name an assistant too."""
    fields = {}
    model = session.get("model")
    if isinstance(model, str) and model in current_client().engine.assistants.named:
        fields["assistant"] = model
    if isinstance(extensions := session.get("quickturn"), dict):
        for name in CallSetup.model_fields:
            if extensions.get(name) is not None:
                fields[name] = extensions[name]
    return fields


def _call(fields: dict[str, Any], call_id: str, transport: Transport) -> Call:
    with parsing():
        setup = CallSetup.model_validate(fields)
    if setup.caller or setup.line:  # it comes through a telephone gateway
        transport = "phone"
    return Call(id=call_id, transport=transport, owner=current_client().owner, **dict(setup))
