"""Arguments that words do not give as they stand, such as lists, from a local model."""

import json
from collections.abc import Sequence
from typing import Any

from quickturn.conversation.tools.arguments import Parameter
from quickturn.conversation.tools.tool import Tool
from quickturn.models.chat import ChatModel, Message, Sampling
from quickturn.models.llama.grammar import JsonGrammar
from quickturn.runtime.scheduler import Urgency

MAX_TOKENS = 128


async def write_arguments(
    chat: ChatModel, tool: Tool, wanted: Sequence[Parameter], text: str
) -> dict[str, Any]:
    """A grammar holds the model to the schema. It gives nothing if it does not come to an end."""
    schemas = {parameter.name: parameter.schema for parameter in wanted}
    grammar = JsonGrammar()
    schema = {**tool.spec.parameters, "type": "object", "properties": schemas}
    rules = grammar.text(grammar.value(schema | {"required": list(schemas)}))
    keys = "".join(f"\n{parameter.name}: {parameter.description[:200]}" for parameter in wanted)
    messages = [
        Message("system", f"Extract as JSON:{keys}"),
        Message("user", text),
    ]
    stream = chat.reply(messages, Sampling(max_tokens=MAX_TOKENS, grammar=rules), Urgency.TURN)
    try:
        return dict(json.loads("".join([p async for p in stream if isinstance(p, str)])))
    except (ValueError, TypeError):
        return {}
