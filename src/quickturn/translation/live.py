"""Live."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

import regex

from quickturn.models.translator import GREEDY, AlignmentLink, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from quickturn.text.languages import is_spaced
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import CLAUSE_MARKS, folded_words, is_punctuation, shared_length
from quickturn.translation.memory import Terms
from quickturn.translation.protection.masks import MaskedSentence, SpanFinder
from quickturn.translation.protection.retries import (
    MAX_MASKS,
    RetryingTranslator,
    has_looped,
    is_cut_short,
)
from quickturn.translation.protection.spans import ProtectedSpan
from quickturn.translation.routes import Drafts, Route
from quickturn.translation.segmentation import find_sentences

# Where there are no spaces, two characters are about a word.
_WORD = regex.compile(
    rf"\s*(?:(?:[{UNSPACED_SCRIPTS}]\p{{M}}*){{1,2}}|[^\s{UNSPACED_SCRIPTS}]+)"
    r"(?:\s*[\p{Pe}\p{Pf}.,;:!?…，、；：。！？](?![\p{Latin}\d]))*"
)


def split_words(text: str) -> list[str]:
    """Each with the space before it and the marks after it."""
    words: list[str] = _WORD.findall(text)
    return words


def rest_of(whole: str, shown: str, needed: Sequence[str] = ()) -> str:
    """The part of one translation that the start of another, `shown`, has not yet covered.

    It repeats some words rather than leave out a number, or anything else that is `needed`.
    """
    words = split_words(" " * bool(shown) + whole)
    matcher = SequenceMatcher(None, b=folded_words(shown), autojunk=False)

    def likeness(count: int) -> float:
        matcher.set_seq1(folded_words("".join(words[:count])))
        return matcher.ratio()

    text = "".join(words)
    cut = len("".join(words[: max(range(len(words) + 1), key=likeness)]))
    missing = [value for value in (*needed, *regex.findall(r"\d+", whole)) if value not in shown]
    first = min((text.index(value) for value in missing if value in text), default=cut)
    while len("".join(words)) > min(cut, first):
        words.pop()
    return text[len("".join(words)) :]


# Small models drop clauses from longer sentences, and each draft reads the whole of one again.
WORDS_BEFORE_COLON, WORDS_BEFORE_COMMA, MAX_WORDS = 6, 24, 48
WORDS_BEFORE_COMMA_UNDRAFTED = 8  # for a model that is asked only once, a clause at a time


def sentence_end(settled: str, tentative: str, language: str, *, drafted: bool) -> int:
    """How much of `settled` to translate to its end now, if any."""
    text = settled + tentative
    end = next((found.stop for found in find_sentences(text, language, flowing=True) if found), 0)
    if end > len(settled) or not text[end:].strip():  # "Dr." ends nothing
        end = 0
    comma_from = WORDS_BEFORE_COMMA if drafted else WORDS_BEFORE_COMMA_UNDRAFTED
    position = 0
    for count, word in enumerate(split_words(settled[: end or None]), 1):
        position += len(word)
        if text[position : position + 1].isdigit():  # "1," may be the start of 1,500
            continue
        colon = word[-1] in ";:；：" and count >= WORDS_BEFORE_COLON
        comma = word[-1] in ",，،" and count >= comma_from
        if colon or comma or count >= MAX_WORDS:
            return position
    return end


# Drafts of nearly the same source agree whether they are right or not.
AGREE_OVER_WORDS = 2
MIN_PHRASE_WORDS = 3
_LITTLE_WORD_LETTERS = 3  # articles and prepositions, in most languages that have them
_LONGER_LITTLE_WORDS = frozenset(
    "that this with from their your into about eine einen einem einer eines dass durch über "
    "dans pour avec cette para como".split()
)


@dataclass(frozen=True)
class LiveDraft:
    """What a model would write after the committed words, given the source so far."""

    words: Sequence[str]  # a closing mark stands alone, as the last
    safe: int  # those after these hold a number or a term that may still change

    @property
    def spoken(self) -> int:
        """How many words, without that mark."""
        return len(self.words) - (bool(self.words) and is_punctuation(self.words[-1]))


class CommitPolicy:
    """For one sentence. Local agreement, or with `wait_k` a fixed distance behind the source."""

    def __init__(self, wait_k: int | None = None) -> None:
        self._wait_k = wait_k
        self._committed = ""
        self._earlier = deque[tuple[int, str]](maxlen=16)

    def commit(self, draft: LiveDraft, settled_words: int, heard_words: int) -> int:
        """How many of its words. `heard_words` of the source count the tentative ones too."""
        done = len(split_words(self._committed))
        if self._wait_k is None:
            # The last word is where the model rounded off a sentence that is not over.
            most = min(self._agreed(draft, heard_words), draft.spoken - 1)
        else:
            most, settled_words = draft.spoken - 1, settled_words - self._wait_k + 1
        supported = (done + draft.spoken) * settled_words // max(heard_words, 1) - done
        count = _phrase(draft.words[: max(min(most, supported, draft.safe), 0)])
        self._committed += "".join(draft.words[:count])
        return count

    def commit_in_pause(self, draft: LiveDraft) -> int:
        """Every word, as the sentence may be over; not the closing mark, as it may not be."""
        count = draft.spoken if draft.safe >= draft.spoken else _phrase(draft.words[: draft.safe])
        self._committed += "".join(draft.words[:count])
        return count

    def _agreed(self, draft: LiveDraft, heard_words: int) -> int:
        """With every draft since the last whose source was clearly shorter."""
        text = self._committed + "".join(draft.words)
        shared = len(text)
        for heard, earlier in self._earlier:
            shared = min(shared, shared_length(text, earlier))
            if heard <= heard_words - AGREE_OVER_WORDS:
                break
        else:
            shared = 0
        self._earlier.appendleft((heard_words, text))
        shared -= len(self._committed)
        return sum(end <= shared for end in accumulate(map(len, draft.words)))


def _phrase(words: Sequence[str]) -> int:
    """The longest start that reads well alone."""
    for count in range(len(words), 0, -1):
        last = words[count - 1].strip()
        ends_clause = last[-1] in CLAUSE_MARKS and count + len(last) > 2  # not a comma alone
        if ends_clause or (count >= MIN_PHRASE_WORDS and not _leads_on(last)):
            return count
    return 0


def _leads_on(word: str) -> bool:
    little = word.islower() and len(word) <= _LITTLE_WORD_LETTERS
    return little or word in _LONGER_LITTLE_WORDS or word[-1].isdigit() or not word[-1].isalpha()


# was: One growing sentence through the text models, with its numbers, ids and terms protected.
#
# Each draft starts with the committed words, and the last draft is verified instead of decoded again.


@dataclass(frozen=True)
class LiveDirection:
    """What the sentences from one language into another have in common."""

    route: Route
    guards: SpanFinder
    terms: Terms
    approved: Callable[[str], Awaitable[str | None]]  # the memory's translation of a sentence


class LiveSentence:
    def __init__(self, direction: LiveDirection) -> None:
        self._direction, self._route = direction, direction.route
        self._pair = self._route.source, self._route.target
        self._drafts: Drafts = ()
        # The committed text, and then that with each word of the last draft: as the model wrote
        # it, with stand-ins, and as it is shown.
        self._stops = [("", "")]

    async def draft(self, settled: str, tentative: str, urgency: Urgency) -> LiveDraft | None:
        """None if this one is not sound."""
        text = settled + tentative
        spans = self._direction.guards.find(text, self._direction.terms)
        if not await self._continue(text, spans, urgency):
            return None
        words = [after[len(before) :] for (_, before), (_, after) in pairwise(self._stops)]
        safe = len(words)
        if spans and spans[-1].end >= len(settled):  # every stand-in has digits too
            written = (after[len(before) :] for (before, _), (after, _) in pairwise(self._stops))
            safe = next((n for n, word in enumerate(written) if any(map(str.isdigit, word))), safe)
        return LiveDraft(words, safe)

    def commit(self, words: int) -> None:
        """The first of the last draft."""
        del self._stops[:words]

    async def finish(self, text: str, urgency: Urgency) -> str:
        """The rest of the translation."""
        shown, direction = self._stops[0][1], self._direction
        spans = direction.guards.find(text, direction.terms)
        whole = await direction.approved(text)
        if whole is None and shown and await self._continue(text, spans, urgency):
            continued = self._stops[-1][1]
            if not is_cut_short(text, continued, self._pair):
                return continued[len(shown) :]

        async def ask(masked: str, drafts: Drafts) -> tuple[TranslatorOutput, Drafts]:
            return await self._route.translate(masked, urgency, GREEDY, drafts)

        whole = (
            whole
            or (await RetryingTranslator(self._route, ask).render(text, spans, self._drafts)).text
        )
        rest = rest_of(whole, shown, [span.text for span in spans if not span.exposed])
        return rest if is_spaced(self._route.target) else rest.lstrip()

    async def _continue(self, text: str, spans: Sequence[ProtectedSpan], urgency: Urgency) -> bool:
        (prefix, shown), masked = self._stops[0], MaskedSentence(text, spans, self._pair)
        if len(masked) > MAX_MASKS or not self._route.fits(masked.text):
            return False
        output, self._drafts = await self._route.translate(
            masked.text, urgency, GREEDY, self._drafts, prefix
        )
        if output.runaway or has_looped(masked.text, output.text, self._pair):
            return False
        rest = output.text[len(prefix) :]
        spoken = rest.rstrip(f"{CLAUSE_MARKS} ")
        lengths = filter(None, map(len, [*split_words(spoken), rest[len(spoken) :]]))
        ends = list(accumulate(lengths, initial=len(prefix)))[1:]
        restored = masked.restore(
            output.text, [AlignmentLink(range(0), range(end)) for end in ends]
        )
        if restored is None or not restored[0].startswith(shown):
            return False
        self._stops[1:] = [
            (self._drafts[-1][:end], restored[0][: link.target.stop])
            for end, link in zip(ends, restored[1], strict=True)
        ]
        return True
