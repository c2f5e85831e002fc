"""Keeps a chat model from saying that an action has been done, when no tool has done it."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import date

from quickturn.conversation.tools.answers import judge_answer
from quickturn.conversation.tools.arguments import Reading, find_arguments
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import verbs_of
from quickturn.conversation.tools.meaning import scores_of
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import (
    MAX_TURN_CHARACTERS,
    SLOT,
    content_words,
    name_words,
    negates,
    split_clauses,
    without_slots,
    wonders,
    words,
)
from quickturn.models.chat import Finish
from quickturn.text.sentences import SENTENCE_BREAK, is_question, split_sentences

NEAR_MARGIN = -0.3  # words this close to an action's examples are on its subject
CLAIM_SCORE = 0.5
NAMED_CLAIM_SCORE = 0.3  # for a clause that has the action's own verb
SURE_CLAIM_SCORE = 0.75
OPENING_WORDS = 5
BACKED_SIMILARITY = 0.6
MAX_HELD_CHARACTERS = 400
MIN_FRAME_WORDS = 4
_LAST_WORD = re.compile(r"[A-Za-z']*$")


class ClaimScreen:
    """Passes a model's text on, up to the first sentence that falsely claims an action.

    To judge a sentence it must be held to its end, which delays the first sound. So that is done
    only while the talk is about an action, and otherwise from the first word that names one.
    """

    def __init__(
        self,
        actions: Mapping[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        evidence: Sequence[str],
    ) -> None:
        """`evidence` is what the tools have reported, which the model may say again."""
        self.subject: Tool | None = None  # the action that the talk is about
        self.question = ""  # of a form, which follows the model's words
        self.claimed: Tool | None = None  # the action whose claim was stopped
        self._actions = actions
        self._embeddings = embeddings
        self._evidence = evidence

    async def read_requests(self, said: Sequence[str]) -> None:
        """Find the subject in the caller's last messages."""
        for text in reversed(said):
            self.subject = self.subject or await self._action_in(text[-MAX_TURN_CHARACTERS:])
        if said and not self.subject and await judge_answer(said[-1], self._embeddings) == "status":
            self.subject = next(iter(self._actions))

    async def screened(
        self, stream: AsyncGenerator[str | Finish], *, may_call: bool
    ) -> AsyncGenerator[str | Finish]:
        """Filter a reply. After a claim it is read on only if the model `may_call` the tool yet."""
        sentence = ""
        sent = 0  # of its characters
        async for piece in stream:
            is_end = isinstance(piece, Finish)
            sentence += piece if isinstance(piece, str) and not self.claimed else ""
            while end := _sentence_end(sentence, is_end):
                if self._is_held(sentence[:end]) and await self.is_false_claim(sentence[:end]):
                    sentence = ""
                    break
                if not self._competes_with_question(sentence[:end].strip()):
                    yield sentence[sent:end]
                sentence = sentence[end:]
                sent = 0
            if isinstance(piece, Finish):
                yield piece
            elif self.claimed and not may_call:
                return
            elif sentence and not self._is_held(sentence):
                whole_words = _LAST_WORD.sub("", sentence, count=1)
                yield whole_words[sent:]
                sent = len(whole_words)

    def _competes_with_question(self, sentence: str) -> bool:
        """Whether a sentence repeats part of our question, or asks another."""
        return bool(self.question) and (is_question(sentence) or sentence in self.question)

    def _is_held(self, text: str) -> bool:
        return self.subject is not None or self._action_named_in(text) is not None

    async def is_false_claim(self, sentence: str) -> bool:
        """Whether a sentence claims an action that no tool has reported. It sets `claimed`."""
        if not self.question:
            for tool in self._actions:
                if _imitates_read_back(sentence, tool):  # a yes to it would confirm nothing
                    self.claimed = tool
                    return True
        for clause in dict.fromkeys([sentence.strip(), *split_clauses(sentence)]):
            if is_question(clause) or not words(clause):
                continue
            action = self._action_named_in(clause) or self.subject
            if action and await is_claim(clause, action, self._embeddings):
                if await self._is_backed(sentence):
                    return False
                self.claimed = action
                return True
        return False

    async def _is_backed(self, sentence: str) -> bool:
        vector = await self._embeddings.vector(sentence)
        for report in self._evidence:
            similarity = await self._embeddings.vector(report) @ vector
            if similarity >= BACKED_SIMILARITY and negates(report) == negates(sentence):
                return True
        return False

    async def _action_in(self, text: str) -> Tool | None:
        vector = await self._embeddings.vector(text)
        margins = {
            tool: (own.vectors @ vector - own.floors).max() for tool, own in self._actions.items()
        }
        nearest = max(margins, key=margins.__getitem__)
        if margins[nearest] >= NEAR_MARGIN:
            return nearest
        # Words that were misheard may still hold the day that an action takes. Which day is moot.
        reading = Reading(self._embeddings, date.today(), kinds=("date", "time", "number"))
        for tool in self._actions:
            if await find_arguments(tool, text, reading):
                return tool
        return self._action_named_in(text)

    def _action_named_in(self, text: str) -> Tool | None:
        """The action with the most words of its name in the text, in any of their forms."""
        said = words(text)

        def count(tool: Tool) -> int:
            return sum(_has_form_of(word, said) for word in content_words(name_words(tool.name)))

        best = max(self._actions, key=count)
        return best if count(best) else None


async def asks_for_more(said: str, action: Tool, embeddings: TextEmbeddings) -> bool:
    """Whether words may ask for something new, to which an old report would sound like a yes."""
    answer = await judge_answer(said, embeddings, verbs=verbs_of(action))
    return answer in ("other", "no", "cancel") and not wonders(said[-MAX_TURN_CHARACTERS:])


async def is_claim(clause: str, action: Tool, embeddings: TextEmbeddings) -> bool:
    """Whether a clause of the assistant's says that it has acted, or is about to."""
    said = words(clause)
    score = (await scores_of(clause, "claims", embeddings))["claim"]
    if negates(clause):
        return score >= SURE_CLAIM_SCORE
    has_verb = any(_has_form_of(verb, said) for verb in verbs_of(action))
    if score >= (NAMED_CLAIM_SCORE if has_verb else CLAIM_SCORE):
        return True
    # Names and dates drown a claim that comes before them.
    opening = " ".join(said[:OPENING_WORDS])
    return (await scores_of(opening, "claims", embeddings))["claim"] >= SURE_CLAIM_SCORE


def _imitates_read_back(sentence: str, action: Tool) -> bool:
    """Whether a sentence has the words around the values of an action's `confirm`, in order."""
    template = action.confirm if isinstance(action.confirm, str) else ""
    for part in filter(SLOT.search, split_sentences(template)):
        frame = words(without_slots(part))
        said = iter(words(sentence))
        if len(frame) >= MIN_FRAME_WORDS and all(word in said for word in frame):
            return True
    return False


def _has_form_of(word: str, said: Sequence[str]) -> bool:
    root = word.removesuffix("e")
    return any(each.startswith(root) and len(each) <= len(root) + 4 for each in said)


def _sentence_end(text: str, is_whole: bool) -> int:
    """Where the first sentence of a growing text ends, or 0 if it has not yet."""
    if found := SENTENCE_BREAK.search(text):
        return found.end()
    return len(text) if is_whole or len(text) > MAX_HELD_CHARACTERS else 0
