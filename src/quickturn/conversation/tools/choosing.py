"""A reply with tools on offer, from any chat model: one that cannot call them has them chosen."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from quickturn.conversation.tools.meanings import Meanings
from quickturn.conversation.tools.router import Router
from quickturn.conversation.tools.tool import Tool
from quickturn.models.chat import ChatModel, Finish, Message, Sampling, Tools
from quickturn.models.registry import ModelRegistry


async def reply_with_tools(
    models: ModelRegistry,
    messages: Sequence[Message],
    tools: Tools,
    chat: ChatModel,
    sampling: Sampling,
) -> AsyncGenerator[str | Finish]:
    if tools.specs and tools.choice != "none" and not chat.calls_tools:
        meanings = Meanings(models, next(iter(models.settings.languages), None))
        router = Router([Tool(spec, None) for spec in tools.specs], {}, meanings, chat)
        decision = await router.choose(messages, required=tools.choice == "required")
        if decision.say:
            yield decision.say
        if decision.say or decision.calls:
            yield Finish("stop", calls=decision.calls)
            return
    async with aclosing(chat.reply(messages, sampling, tools=tools)) as stream:
        async for piece in stream:
            yield piece
