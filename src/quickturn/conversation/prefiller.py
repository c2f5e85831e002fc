"""Prefilling: the chat model reads a conversation's next prompt before its reply is asked for."""

import asyncio
from collections.abc import Collection, Sequence

from quickturn.conversation.history import LocalHistory
from quickturn.conversation.options import Replying
from quickturn.conversation.reply import LocalReply, Responder
from quickturn.conversation.tool_loop import LocalToolLoop
from quickturn.models.chat import ChatModel, Message, Tools
from quickturn.runtime.context import Dialogue, set_dialogue
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import Tasks

# For this many turns, dropping old ones waits for idle cores. A busy server may never have any.
PATIENT_TRIMS = 2


class Prefiller:
    """Keeps the chat model's cache ahead of the next reply, so that little is left to read then."""

    def __init__(
        self,
        chat: ChatModel,
        history: LocalHistory,
        responder: Responder[LocalReply],
        tools: LocalToolLoop,
        tasks: Tasks,
    ) -> None:
        self.dialogue = Dialogue()  # ties this conversation's prompts to one cache
        self._chat = chat
        self._history = history
        self._responder = responder
        self._tools = tools
        self._tasks = tasks
        self._work: DraftGate[asyncio.Task[None]] = DraftGate()
        self._last_request: tuple[Replying, str, Collection[str]] | None = None
        self._surplus: set[str] = set()  # the ids of the old items that are about to be dropped
        self._trim_attempts = 0

    def prefill(self, options: Replying, words: str = "", without: Collection[str] = ()) -> None:
        """Have the model read the history and the start of the user's next message."""
        if self._responder.is_active:
            return
        self._last_request = (options, words, without)
        prompt = self._history.prompt(options.instructions, then=words, without=without)
        messages = self._tools.with_prefetched_results(prompt)
        tools = self._tools.offered(options)
        self._work.hold(
            (messages, tools), lambda: self._tasks.start(self._read(messages, Urgency.AHEAD, tools))
        )

    def prefill_again(self) -> None:
        """Repeat the last prefill, now that a lookup's result can be part of it."""
        if self._last_request:
            self.prefill(*self._last_request)

    def stop(self) -> None:
        """Give way to a reply."""
        self._work.drop()
        self._last_request = None

    async def trim_history_after(self, reply: LocalReply) -> None:
        """Drop old turns once a reply is written. The model is idle for longest while it plays."""
        await asyncio.wait([reply.writing])
        self.dialogue.drafted = []
        if reply is not self._responder.latest:
            return
        if self._responder.is_active:
            reply.save_text()
        # The same cut is kept until it is made, so that reading can go on where it stopped.
        self._surplus = self._surplus or self._history.surplus(reply.options.instructions)
        if self._surplus:
            self._work.hold(reply.item.id, lambda: self._tasks.start(self._trim(reply.options)))

    async def _trim(self, options: Replying) -> None:
        """Forget the surplus, but only once the model has read the history without it."""
        messages = self._history.prompt(options.instructions, then="", without=self._surplus)
        self._trim_attempts += 1
        urgency = Urgency.BULK if self._trim_attempts <= PATIENT_TRIMS else Urgency.CALL
        await self._read(messages, urgency, self._tools.offered(options))
        self._history.forget(self._surplus)
        self._surplus = set()
        self._trim_attempts = 0

    async def _read(self, messages: Sequence[Message], urgency: Urgency, tools: Tools) -> None:
        set_dialogue(self.dialogue)
        await self._chat.prefill(messages, urgency, tools)
