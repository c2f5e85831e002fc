"""The pieces that the server's events are made of."""

from typing import Any, TypeAlias

from quickturn.conversation.events import Item
from quickturn.conversation.history import new_id
from quickturn.models.chat import ToolCall
from quickturn.server.errors import describe_error

ServerEvent: TypeAlias = dict[str, Any]


def event(kind: str, /, **fields: object) -> ServerEvent:
    return {"type": kind, "event_id": new_id("event"), **fields}


def error_event(error: Exception, client_event_id: str | None = None) -> ServerEvent:
    return event("error", error=describe_error(error) | {"event_id": client_event_id})


def truncated_event(item_id: str, audio_end_ms: int) -> ServerEvent:
    where = {"item_id": item_id, "content_index": 0}
    return event("conversation.item.truncated", **where, audio_end_ms=audio_end_ms)


def spell(item: Item) -> dict[str, Any]:
    head: dict[str, Any] = {"id": item.id, "object": "realtime.item", "status": item.status}
    if call := item.call:
        return head | {"type": "function_call"} | spell_call(call)
    if item.role == "tool":
        return head | {"type": "function_call_output", "call_id": item.call_id, "output": item.text}
    side = "output" if item.role == "assistant" else "input"
    part = content_part(item.spoken, item.text)
    content = [part | {"type": f"{side}_{part['type']}"}]
    return head | {"type": "message", "role": item.role, "content": content}


def spell_call(call: ToolCall) -> dict[str, str]:
    return {"call_id": call.id, "name": call.name, "arguments": call.arguments}


def content_part(spoken: bool, text: str) -> dict[str, str]:
    return {"type": "audio", "transcript": text} if spoken else {"type": "text", "text": text}
