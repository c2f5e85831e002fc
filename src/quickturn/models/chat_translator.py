"""Uses any chat model as the translator for one pair of languages."""

import asyncio
import copy
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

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

CONTEXT_CHARACTERS = 600  # of the latest context; it must fit a small model beside the sentence

_FORMALITY = {
    "more": "Use a formal tone, and the formal way to address the reader.",
    "less": "Use an informal tone, and the familiar way to address the reader.",
}
_QUOTED = re.compile(r'["“„«]([^"“”„«»]*)["”“»]')


def prompt(text: str, target: str) -> str:
    """Return the user's message that asks for a translation into `target`."""
    return PROMPT.format(language=NAMES[target], text=text)


@dataclass(frozen=True)
class Guidance:
    """What a chat model is told besides the sentence."""

    find_terms: Callable[[str], Mapping[str, str]]  # a sentence's glossary terms and their wordings
    context: str = ""
    formality: str = "default"
    locale: str = ""  # the target with its region, if it has one

    def preface(self, text: str) -> str:
        """Return the paragraphs that go before the instruction. Users' text is quoted in them."""
        paragraphs = []
        if context := self.context[-CONTEXT_CHARACTERS:].strip():
            paragraphs.append(f"Earlier messages, as background only: {_quoted(context)}")
        if terms := self.find_terms(text):
            lines = [f"{_quoted(term)} translates to {_quoted(terms[term])}" for term in terms]
            paragraphs.append("\n".join(["Reference the following translations:", *lines]))
        if self.formality in _FORMALITY:
            paragraphs.append(_FORMALITY[self.formality])
        if self.locale:
            paragraphs.append(f"Use the spelling and vocabulary of the locale {self.locale}.")
        return "".join(f"{paragraph}\n\n" for paragraph in paragraphs)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


class ChatTranslator:
    """A `Translator` that prompts a chat model once for each sentence."""

    continues = False

    def __init__(self, chat: ChatModel, id: str, source: str, target: str) -> None:
        self.id = id
        self._chat = chat
        self.source = source
        self.target = target
        self._guidance: Guidance | None = None
        replies = REMOTE_REPLIES if chat.context_tokens is None else LOCAL_REPLIES
        # A limit for each urgency, so that bulk work never holds up a live sentence.
        self._limits: PerLoop[dict[Urgency, asyncio.Semaphore]] = PerLoop(
            lambda: {urgency: asyncio.Semaphore(replies) for urgency in Urgency}
        )

    @property
    def is_local(self) -> bool:
        """Whether its chat model runs in this process."""
        return self._chat.is_local

    def guided(self, guidance: Guidance) -> Self:
        """Return a translator that adds guidance to its prompts, and takes turns with this one."""
        guided = copy.copy(self)
        guided._guidance = guidance
        return guided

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
        preface = self._guidance.preface(text) if self._guidance else ""
        messages = [Message("user", preface + prompt(text, self.target))]
        limit = 16 + TOKENS_OUT_PER_TOKEN_IN * self._chat.count_tokens(text)
        written = ""
        runaway = False
        async with (
            self._limits.get()[urgency],
            aclosing(self._chat.reply(messages, Sampling(max_tokens=limit), urgency)) as pieces,
        ):
            async for piece in pieces:
                if isinstance(piece, Finish):
                    runaway = piece.reason != "stop"
                else:
                    written += piece
        return TranslatorOutput(_extract_translation(written, text), runaway=runaway)


def _extract_translation(reply: str, source: str) -> str:
    """Extract the translation from a reply.

    One line went in, so any other line is a preamble ("Here it is:") or a remark.
    """
    answer = reply.rpartition("</think>")[2]  # some servers send only the closing tag
    lines = [line.strip() for line in answer.splitlines() if line.strip()]
    if len(lines) > 1 and lines[0].endswith((":", "：")) and not source.endswith((":", "：")):
        del lines[0]
    line = lines[0] if lines else ""
    quoted = _QUOTED.fullmatch(line)
    return quoted[1] if quoted and not _QUOTED.fullmatch(source) else line
