"""Keeps a chat model from saying that an action has been done, when no tool has done it."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import date

from quickturn.conversation.tools.answers import judge_answer
from quickturn.conversation.tools.arguments import Reading, find_arguments, parameters_of
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import verbs_of
from quickturn.conversation.tools.meaning import scores_of
from quickturn.conversation.tools.phrases import phrases_for, question_for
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
CLAIMED_MARGIN = -0.2  # a claim this close to them is a claim of that action
CLAIM_SCORE = 0.5
NAMED_CLAIM_SCORE = 0.3  # for a clause that has the action's own verb, or commits its speaker
SURE_CLAIM_SCORE = 0.75
OPENING_WORDS = 5
BACKED_SIMILARITY = 0.6
SAME_QUESTION_SIMILARITY = 0.6
MAX_HELD_CHARACTERS = 400
MIN_FRAME_WORDS = 4
_LAST_WORD = re.compile(r"[A-Za-z'’]*$")
_COMMITMENT = re.compile(
    r"\b(?:I|we)(?:['’](?:ll|ve)| will| have \w+ed| can \w+ you)\b(?! need)|\bI['’]m \w+ing",
    re.IGNORECASE,
)
_FIRST_PERSON = re.compile(
    r"\b(?:I|me|ich|je|we(?=['’](?:ll|ve)| will))\b|\bj['’]|我", re.IGNORECASE
)


class ClaimScreen:
    """Passes a model's text on, up to the first sentence that falsely claims an action.

    To judge a sentence it must be held to its end, which delays the first sound. So that is done
    only while the talk is about an action, and otherwise from the first word that names one, or
    with which the model speaks of itself. That is mostly in the opening words, so those wait too.
    """

    def __init__(
        self,
        actions: Mapping[Tool, ExampleVectors],
        embeddings: TextEmbeddings,
        evidence: Sequence[str],
        *,
        may_call: bool = False,
        knows_all_tools: bool = True,
    ) -> None:
        """`evidence` is what the tools have reported, which the model may say again.

        `may_call` says that the model has the tools, and `knows_all_tools` that a client has none.
        """
        self.subject: Tool | None = None  # the action that the talk is about
        self.question = ""  # of a form, which follows the model's words
        self.has_cut_end = False  # the reply's last sentence was not passed on
        self.claimed: Tool | None = None  # what that sentence claimed, if any tool does it
        self._actions = actions
        self._embeddings = embeddings
        self._evidence = evidence
        self._may_call = may_call
        self._knows_all_tools = knows_all_tools

    async def read_requests(self, said: Sequence[str]) -> None:
        """Find the subject in the caller's last messages."""
        for text in reversed(said):
            self.subject = self.subject or await self._action_in(text[-MAX_TURN_CHARACTERS:])
        if said and not self.subject and await judge_answer(said[-1], self._embeddings) == "status":
            self.subject = next(iter(self._actions))

    async def screened(self, stream: AsyncGenerator[str | Finish]) -> AsyncGenerator[str | Finish]:
        """Filter a reply. After a claim it is read on only if the model may call the tool yet.

        A promise is harder to tell from talk, so it loses only its own sentence.
        """
        has_stopped = False
        sentence = ""
        sent = 0  # of its characters
        async for piece in stream:
            is_end = isinstance(piece, Finish)
            sentence += piece if isinstance(piece, str) and not has_stopped else ""
            while end := _sentence_end(sentence, is_end):
                whole = sentence[:end]
                is_held = self._is_held(whole)
                if is_held and await self.is_false_claim(whole):
                    has_stopped = True
                    self.has_cut_end = True
                    sentence = ""
                    break
                if is_held and await self.is_empty_promise(whole):
                    self.has_cut_end = True
                    self.claimed = await self._action_in(whole, CLAIMED_MARGIN) or self.subject
                    if not whole[0].isspace():  # it opened the reply, which the next one now does
                        end = len(sentence) - len(sentence[end:].lstrip())
                elif not self._competes_with_question(whole.strip()):
                    self.has_cut_end = self.has_cut_end and not whole.strip()
                    yield whole[sent:]
                sentence = sentence[end:]
                sent = 0
            if isinstance(piece, Finish):
                yield piece
            elif has_stopped and not self._may_call:
                return
            elif len(words(sentence)) >= OPENING_WORDS and not self._is_held(sentence):
                whole_words = _LAST_WORD.sub("", sentence, count=1)
                yield whole_words[sent:]
                sent = len(whole_words)

    def _competes_with_question(self, sentence: str) -> bool:
        """Whether a sentence repeats part of our question, or asks another."""
        return bool(self.question) and (is_question(sentence) or sentence in self.question)

    def _is_held(self, text: str) -> bool:
        return bool(self.subject or self._action_named_in(text) or self._speaks_of_itself(text))

    def _speaks_of_itself(self, text: str) -> bool:
        return self._knows_all_tools and bool(_FIRST_PERSON.search(text))

    async def is_false_claim(self, sentence: str) -> bool:
        """Whether a sentence claims an action that no tool has reported. It sets `claimed`."""
        if not self.question:
            for tool in self._actions:
                if await self._imitates_form(sentence, tool):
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

    async def is_empty_promise(self, sentence: str) -> bool:
        """Whether the model takes on something that may be no tool's: "I'll send a driver"."""
        for clause in split_clauses(sentence):
            if is_question(clause) or negates(clause) or not self._speaks_of_itself(clause):
                continue
            score = (await scores_of(clause, "claims", self._embeddings))["claim"]
            if score >= (NAMED_CLAIM_SCORE if _COMMITMENT.search(clause) else CLAIM_SCORE):
                return not await self._is_backed(sentence)
        return False

    async def _imitates_form(self, sentence: str, action: Tool) -> bool:
        """Whether the model takes a form's part, so that the caller's answer would go nowhere.

        A model that has the tools may offer an action and ask for its arguments.
        """
        if _imitates_read_back(sentence, action):
            return True
        if self._may_call:
            return False
        if _offers(sentence, action):
            return not await self._is_backed(sentence)
        if action is not self.subject or not is_question(sentence.strip()):
            return False
        asked = await self._embeddings.vector(sentence)
        phrases = phrases_for(self._embeddings.language)
        for parameter in parameters_of(action):
            question = await self._embeddings.vector(question_for(parameter, phrases))
            if question @ asked >= SAME_QUESTION_SIMILARITY:
                return True
        return False

    async def _is_backed(self, sentence: str) -> bool:
        for report in self._evidence:
            if await conveys(sentence, report, self._embeddings):
                return True
        return False

    async def _action_in(self, text: str, least_margin: float = NEAR_MARGIN) -> Tool | None:
        vector = await self._embeddings.vector(text)
        margins = {
            tool: (own.vectors @ vector - own.floors).max() for tool, own in self._actions.items()
        }
        nearest = max(margins, key=margins.__getitem__)
        if margins[nearest] >= least_margin:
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


async def conveys(text: str, report: str, embeddings: TextEmbeddings) -> bool:
    """Whether the assistant's words say what a tool has reported."""
    if report in text:
        return True
    similarity = await embeddings.vector(report) @ await embeddings.vector(text)
    return bool(similarity >= BACKED_SIMILARITY) and negates(report) == negates(text)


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


def _offers(sentence: str, action: Tool) -> bool:
    """Whether the speaker puts an action's verb after themselves: "I can book that for you"."""
    for clause in split_clauses(sentence):
        speaker = _FIRST_PERSON.search(clause)
        following = words(clause[speaker.end() :])[:OPENING_WORDS] if speaker else []
        if not (negates(clause) or verbs_of(action).isdisjoint(following)):
            return True
    return False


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
