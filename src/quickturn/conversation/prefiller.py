"""Prefilling: the chat model reads a conversation's next prompt before its reply is asked for."""

import asyncio
from collections.abc import Collection, Sequence

import regex

from quickturn.conversation.history import LocalHistory
from quickturn.conversation.options import Replying
from quickturn.conversation.reply import LocalReply, Responder
from quickturn.conversation.tool_loop import LocalToolLoop
from quickturn.models.chat import ChatModel, Message, Tools
from quickturn.runtime.context import Dialogue, set_dialogue
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import Tasks
from quickturn.text.scripts import HAN_KANA
from quickturn.text.sentences import SENTENCE_MARKS

TYPING_PAUSE_S = 0.25  # longer than most gaps between keys

# The last word of a partial transcript is often cut short, and its last mark is only a guess.
_UNSETTLED_END = regex.compile(rf"[^\w\s]*((?<!\s)\s++\S+|[{HAN_KANA}]{{1,2}}\W*|^[!-~]+)$")


def settled_words(text: str) -> str:
    """Return a message that is still being spoken or typed, without the end that may change."""
    return _UNSETTLED_END.sub("", text).strip()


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

    def prefill(self, options: Replying, words: str = "", without: Collection[str] = ()) -> None:
        """Have the model read the history and the start of the user's next message."""
        if self._responder.is_active:
            return
        self._last_request = (options, words, without)
        messages = self._prompt(options, words, without)
        tools = self._tools.offered(options)
        self._work.hold((messages, tools), lambda: self._start_reading(messages, tools))

    def prefill_typed(self, options: Replying, text: str) -> None:
        """Have the model read a message's finished words, and all of it once it may be complete.

        That is at a sentence's mark or a pause in the typing. The opening of the assistant's
        message is then read too, which leaves one token to read when the message is sent.
        """

        async def read() -> None:
            tools = self._tools.offered(options)
            message = text.strip()
            if not message.endswith(tuple(SENTENCE_MARKS)):
                await self._read(self._prompt(options, settled_words(text)), tools)
                await asyncio.sleep(TYPING_PAUSE_S)
            if message:
                await self._read([*self._prompt(options, message), Message("assistant", "")], tools)

        self._last_request = None
        self._work.hold((text, options), lambda: self._tasks.start(read()))

    def prefill_again(self) -> None:
        """Repeat the last prefill, now that a lookup's result can be part of it."""
        if self._last_request:
            self.prefill(*self._last_request)

    def stop(self) -> None:
        """Give way to a reply."""
        self._work.drop()
        self._last_request = None

    async def trim_history_after(self, reply: LocalReply) -> None:
        """Drop old turns once a reply is written or stopped, and have the model cut them too."""
        await asyncio.wait([reply.writing])
        self.dialogue.drafted = []
        is_latest = reply is self._responder.latest
        if is_latest and self._responder.is_active:
            reply.save_text()
        options = reply.options
        surplus = self._history.surplus(options.instructions)
        if not surplus:
            return
        self._history.forget(surplus)
        self.dialogue.has_forgotten = True
        if is_latest:  # else the next turn has begun, and its own prompt makes the cut
            messages = self._history.prompt(options.instructions, then="")
            tools = self._tools.offered(options)
            self._work.hold((messages, tools), lambda: self._start_reading(messages, tools))

    def _prompt(
        self, options: Replying, words: str, without: Collection[str] = ()
    ) -> Sequence[Message]:
        prompt = self._history.prompt(options.instructions, then=words, without=without)
        return self._tools.with_prefetched_results(prompt)

    def _start_reading(self, messages: Sequence[Message], tools: Tools) -> asyncio.Task[None]:
        return self._tasks.start(self._read(messages, tools))

    async def _read(self, messages: Sequence[Message], tools: Tools) -> None:
        set_dialogue(self.dialogue)
        await self._chat.prefill(messages, Urgency.AHEAD, tools)
