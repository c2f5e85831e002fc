"""Uses any chat model as the translator for one pair of languages."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing

from quickturn.models.chat import ChatModel, Finish, Message, Sampling
from quickturn.models.translator import GREEDY, SearchOptions, SourceSentence, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import PerLoop
from quickturn.text.languages import NAMES

# Hy-MT2's default translation prompt (README of Tencent-Hunyuan/Hy-MT2). It is also a plain
# instruction, so every model gets it. Hy-MT2 has no system prompt.
PROMPT = (
    "Translate the following text into {language}. Note that you should only output the "
    "translated result without any additional explanation:\n\n{text}"
)
MAX_TOKENS = 160
# Greek, Hindi or Thai take several times the tokens of English in most vocabularies.
TOKENS_OUT_PER_TOKEN_IN = 6
# A local model keeps one cache, which replies that run side by side would keep swapping.
LOCAL_REPLIES = 1
REMOTE_REPLIES = 8

_THOUGHT = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_QUOTED = re.compile(r'["“„«]([^"“”„«»]*)["”“»]')


def prompt(text: str, target: str) -> str:
    """Return the user's message that asks for a translation into `target`."""
    return PROMPT.format(language=NAMES[target], text=text)


class ChatTranslator:
    """A `Translator` that prompts a chat model once for each sentence."""

    continues = False

    def __init__(self, chat: ChatModel, id: str, source: str, target: str) -> None:
        self.id = id
        self._chat = chat
        self.source = source
        self.target = target
        replies = REMOTE_REPLIES if chat.context_tokens is None else LOCAL_REPLIES
        # A limit for each urgency, so that bulk work never holds up a live sentence.
        self._limits: PerLoop[dict[Urgency, asyncio.Semaphore]] = PerLoop(
            lambda: {urgency: asyncio.Semaphore(replies) for urgency in Urgency}
        )

    def fits(self, text: str) -> bool:
        room = (self._chat.context_tokens or 8 * MAX_TOKENS) // 4
        return self._chat.count_tokens(text) <= min(MAX_TOKENS, room)

    def knows(self, character: str) -> bool:
        return True

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        """Translate each sentence, ignoring the search options and any drafts or prefixes."""
        replies = [asyncio.create_task(self._reply(source.text, urgency)) for source in sources]
        try:
            return await asyncio.gather(*replies)
        finally:
            for reply in replies:
                reply.cancel()

    async def _reply(self, text: str, urgency: Urgency) -> TranslatorOutput:
        messages = [Message("user", prompt(text, self.target))]
        limit = 16 + TOKENS_OUT_PER_TOKEN_IN * self._chat.count_tokens(text)
        written = ""
        runaway = False
        async with (
            self._limits.get()[urgency],
            aclosing(self._chat.reply(messages, Sampling(max_tokens=limit), urgency)) as pieces,
        ):
            async for piece in pieces:
                if isinstance(piece, Finish):
                    runaway = piece.reason == "length"
                else:
                    written += piece
        return TranslatorOutput(_extract_translation(written, text), runaway=runaway)


def _extract_translation(reply: str, source: str) -> str:
    """Extract the translation from a reply.

    One line went in, so any other line is a preamble ("Here it is:") or a remark.
    """
    lines = [line.strip() for line in _THOUGHT.sub("", reply).splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].endswith((":", "：")) and not source.endswith((":", "：")):
        del lines[0]
    line = lines[0] if lines else ""
    quoted = _QUOTED.fullmatch(line)
    return quoted[1] if quoted and not _QUOTED.fullmatch(source) else line
