"""Histories rewritten for chat templates that refuse them as they are.

Each shape gives up more of the structure than the one before it. A shape keeps a history's start
the same as the history grows, so a cached prefix stays good.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from quickturn.models.chat import Message

# A tool's result for a model without tools. It follows the user's words, which are prefilled.
RESULT_NOTE = "Data: {}"
SYSTEM_NOTE = "(Note: {})"
OPENING = Message("user", "(The conversation starts.)")
GOING_ON = Message("user", "(Go on.)")


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Join messages in a row from one side, which a barge-in leaves and many templates refuse.

    System messages stay apart, so that a later one does not change the first.
    """
    joined = []
    for (role, call_id), group in groupby(messages, key=lambda m: (m.role, m.call_id)):
        run = list(group)
        if role == "system":
            joined += run
            continue
        content = "\n".join(m.content for m in run if m.content or not m.calls)
        calls = tuple(call for message in run for call in message.calls)
        joined.append(Message(role, content, calls, call_id, run[-1].unfinished))
    return joined


def ordered(messages: Sequence[Message]) -> list[Message]:
    """Allow one system message, at the start, and have the user speak first and last."""
    system = [message for message in messages[:1] if message.role == "system"]
    turns = [
        Message("user", SYSTEM_NOTE.format(message.content))
        if message.role == "system"
        else message
        for message in messages[len(system) :]
    ]
    if not turns or turns[0].role != "user":
        turns.insert(0, OPENING)
    if turns[-1].role == "assistant" and not turns[-1].unfinished:
        turns.append(GOING_ON)
    return [*system, *alternating(turns)]


def plain(messages: Sequence[Message]) -> list[Message]:
    """Leave only the user and the assistant, in turns."""
    first, *rest = ordered(without_tools(messages))
    return alternating([replace(first, role="user"), *rest])


def without_tools(messages: Sequence[Message]) -> list[Message]:
    """Rewrite messages for a model without tools: drop calls, and quote results as the user's."""
    rewritten = []
    for message in messages:
        if message.calls and not message.content:
            continue
        if message.role == "tool":
            rewritten.append(Message("user", RESULT_NOTE.format(_quoted(message.content))))
        else:
            rewritten.append(replace(message, calls=()))
    return rewritten


def _quoted(result: str) -> str:
    """Write a result as one line of JSON, so that nothing in it can pass for the user's words."""
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(result), ensure_ascii=False)
    return json.dumps(result, ensure_ascii=False)
