"""Checks a chat model's own call of an action against what the caller has said.

A small model calls tools for "don't", calls them twice, and fills a required name with "John Doe".
"""

from collections.abc import Sequence
from dataclasses import replace

from quickturn.conversation.tools.arguments import (
    Reading,
    ToolParameter,
    describe_arguments,
    find_arguments,
    parameters_of,
)
from quickturn.conversation.tools.figures import in_figures
from quickturn.conversation.tools.forms import Intent, arguments_of
from quickturn.conversation.tools.matching import asks_for
from quickturn.conversation.tools.wording import MAX_TURN_CHARACTERS, attempts, negates, words
from quickturn.models.chat import Message

MAX_READ_TURNS = 8
_QUOTED_KINDS = ("person", "code")  # a value that nobody has given can only be invented
_COUNTED_KINDS = ("date", "time")  # a model may work one out from the caller's words
_INFERRED_KINDS = ("name", "number", "choice")


def goes_against(intent: Intent, said: str) -> bool:
    """Whether the caller's last words refuse an action, or are not about it."""
    attempt = attempts(said)[-1]
    if not attempt.clauses:
        return True
    asked = asks_for(intent.tool, attempt, describe_arguments(intent.arguments))
    return asked == "no" or (asked == "maybe" and negates(said))


async def grounded(intent: Intent, messages: Sequence[Message], reading: Reading) -> Intent:
    """Drop the values that the model has invented, and have those it may have read back."""
    tool = intent.tool
    said = [message.content for message in messages if message.role == "user"]
    is_doubtful = goes_against(intent, said[-1] if said else "") or _was_made(intent, messages)
    known = " ".join(message.content for message in messages if message.role != "assistant")
    known += in_figures(" ".join(said[-MAX_READ_TURNS:]), reading.embeddings.language)

    invented = []
    for parameter in parameters_of(tool):
        value = intent.arguments.get(parameter.name)
        is_checked = parameter.kind in (*_QUOTED_KINDS, *_COUNTED_KINDS, *_INFERRED_KINDS)
        if value is None or not is_checked or value == parameter.schema.get("default"):
            continue
        if parameter.kind not in _COUNTED_KINDS and _stands_in(known, parameter, str(value)):
            continue
        given = []
        asking = replace(reading, asked=parameter.name, kinds=(parameter.kind,))
        for text in said[-MAX_READ_TURNS:]:
            found = await find_arguments(tool, text[-MAX_TURN_CHARACTERS:], asking)
            given += [str(found[parameter.name])] if parameter.name in found else []
        if given and str(value) in (given[-1], f"{given[-1]}:00"):
            continue
        if parameter.kind in _QUOTED_KINDS or (parameter.kind in _COUNTED_KINDS and not given):
            invented.append(parameter.name)
        else:
            is_doubtful = True
    return intent.without(invented).in_doubt(is_doubtful)


def _stands_in(text: str, parameter: ToolParameter, value: str) -> bool:
    if parameter.kind == "code":  # however it was grouped
        return (
            "".join(filter(str.isalnum, value)).lower()
            in "".join(filter(str.isalnum, text)).lower()
        )
    return set(words(value.removesuffix(".0").replace("_", " "))) <= set(words(text))


def _was_made(intent: Intent, messages: Sequence[Message]) -> bool:
    """Whether the same call has been made before."""
    call = intent.call
    made = [each for message in messages for each in message.calls if each.name == call.name]
    return any(arguments_of(each) == arguments_of(call) for each in made)
