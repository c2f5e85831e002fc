"""Translates a sentence while it is still being said.

`LiveSentence` drafts a translation after each new word, `CommitPolicy` decides how much of a draft
is safe to show for good, and `sentence_end` decides when to finish and start the next sentence.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from quickturn.models.translator import GREEDY, AlignmentLink, SearchOptions, TranslatorOutput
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
from quickturn.translation.routes import EarlierOutputs, Route
from quickturn.translation.segmentation import find_sentences

# Where a long sentence is ended early. Small models drop clauses from longer ones, and each draft
# reads the whole of one again.
WORDS_BEFORE_COLON = 6
WORDS_BEFORE_COMMA = 24
WORDS_BEFORE_COMMA_UNDRAFTED = 8  # for a model that is asked only once, a clause at a time
MAX_WORDS = 48

# Drafts of nearly the same source agree whether they are right or not.
AGREE_OVER_WORDS = 2
MIN_PHRASE_WORDS = 3
_LITTLE_WORD_LETTERS = 3  # articles and prepositions, in most languages that have them
_LONGER_LITTLE_WORDS = frozenset(
    "that this with from their your into about eine einen einem einer eines dass durch über "
    "dans pour avec cette para como".split()
)

# Where there are no spaces, two characters are about a word.
_WORD = regex.compile(
    rf"\s*(?:(?:[{UNSPACED_SCRIPTS}]\p{{M}}*){{1,2}}|[^\s{UNSPACED_SCRIPTS}]+)"
    r"(?:\s*[\p{Pe}\p{Pf}.,;:!?…，、；：。！？](?![\p{Latin}\d]))*"
)


@dataclass(frozen=True)
class LiveDirection:
    """What the live sentences from one language into another have in common."""

    route: Route
    span_finder: SpanFinder
    terms: Terms
    approved: Callable[[str], Awaitable[str | None]]  # the memory's translation of a sentence


@dataclass(frozen=True)
class LiveDraft:
    """What a model would write after the committed words, given the source so far."""

    words: Sequence[str]  # a closing mark stands alone, as the last
    safe: int  # how many come before the first number or term that may still change

    @property
    def spoken(self) -> int:
        """The number of words, without the closing mark."""
        if self.words and is_punctuation(self.words[-1]):
            return len(self.words) - 1
        return len(self.words)


class _Prefix(NamedTuple):
    """The start of a translation, up to the end of some word."""

    masked: str  # as the model wrote it, with stand-ins
    shown: str


class LiveSentence:
    """One growing sentence on its way through the models, with its terms and numbers protected.

    Each draft starts with the committed words, and the model verifies the last draft instead of
    decoding it again.
    """

    def __init__(self, direction: LiveDirection) -> None:
        self._direction = direction
        self._route = direction.route
        self._pair = (self._route.source, self._route.target)
        self._drafts: EarlierOutputs = ()
        # The committed text, and then that with each further word of the last draft.
        self._prefixes = [_Prefix("", "")]

    async def draft(self, settled: str, tentative: str, urgency: Urgency) -> LiveDraft | None:
        """Draft the translation of the source so far. Returns None if it fails a check."""
        text = settled + tentative
        spans = self._direction.span_finder.find(text, self._direction.terms)
        if not await self._extend(text, spans, urgency):
            return None
        steps = list(pairwise(self._prefixes))
        words = [after.shown[len(before.shown) :] for before, after in steps]
        if spans and spans[-1].end >= len(settled):
            for index, (before, after) in enumerate(steps):
                masked_word = after.masked[len(before.masked) :]
                if any(map(str.isdigit, masked_word)):  # every stand-in has digits too
                    return LiveDraft(words, safe=index)
        return LiveDraft(words, safe=len(words))

    def commit(self, words: int) -> None:
        """Fix this many words from the start of the last draft."""
        del self._prefixes[:words]

    async def finish(self, text: str, urgency: Urgency) -> str:
        """Translate the finished sentence, and return what follows the committed words."""
        shown = self._prefixes[0].shown
        spans = self._direction.span_finder.find(text, self._direction.terms)
        whole = await self._direction.approved(text)
        if whole is None and shown and await self._extend(text, spans, urgency):
            extended = self._prefixes[-1].shown
            if not is_cut_short(text, extended, self._pair):
                return extended[len(shown) :]

        async def ask(
            masked: str, search: SearchOptions, drafts: EarlierOutputs
        ) -> tuple[TranslatorOutput, EarlierOutputs]:
            return await self._route.translate(masked, urgency, search, drafts)

        if not whole:
            translator = RetryingTranslator(self._route, ask)
            whole = (await translator.translate(text, spans, self._drafts)).text
        rest = rest_of(whole, shown, [span.text for span in spans if not span.is_shown_to_model])
        return rest if is_spaced(self._route.target) else rest.lstrip()

    async def _extend(self, text: str, spans: Sequence[ProtectedSpan], urgency: Urgency) -> bool:
        """Have the models go on from the committed words. Returns whether the result is sound."""
        committed = self._prefixes[0]
        masked = MaskedSentence(text, spans, self._pair)
        if masked.mask_count > MAX_MASKS or not self._route.fits(masked.text):
            return False
        output, self._drafts = await self._route.translate(
            masked.text, urgency, GREEDY, self._drafts, committed.masked
        )
        if output.runaway or has_looped(masked.text, output.text, self._pair):
            return False
        ends = _word_ends(output.text, start=len(committed.masked))
        # `restore` moves links, and so tells where each word ends once the stand-ins are replaced.
        markers = [AlignmentLink(range(0), range(end)) for end in ends]
        restored = masked.restore(output.text, markers)
        if isinstance(restored, str):
            return False
        shown = restored.text
        if not shown.startswith(committed.shown):
            return False
        self._prefixes[1:] = [
            _Prefix(self._drafts[-1][:end], shown[: marker.target.stop])
            for end, marker in zip(ends, restored.links, strict=True)
        ]
        return True


class CommitPolicy:
    """Decides how many words of each draft of one sentence to commit. No I/O and no clock.

    By local agreement, it commits the words on which successive drafts agree. With `wait_k`, it
    stays a fixed number of words behind the source instead.
    """

    def __init__(self, wait_k: int | None = None) -> None:
        self._wait_k = wait_k
        self._committed = ""
        # Each draft's count of source words and its whole text, the newest first.
        self._earlier = deque[tuple[int, str]](maxlen=16)

    def commit(self, draft: LiveDraft, settled_words: int, heard_words: int) -> int:
        """Return how many words to commit. `heard_words` counts the source's tentative ones too."""
        most = draft.spoken - 1  # with its last word the model rounds off an unfinished sentence
        if self._wait_k is None:
            most = min(most, self._agreed_words(draft, heard_words))
        else:
            settled_words -= self._wait_k - 1
        # No larger a share of the translation is committed than of the source has settled.
        done = len(split_words(self._committed))
        supported = (done + draft.spoken) * settled_words // max(heard_words, 1) - done
        limit = max(min(most, supported, draft.safe), 0)
        count = _phrase_length(draft.words[:limit])
        self._committed += "".join(draft.words[:count])
        return count

    def commit_in_pause(self, draft: LiveDraft) -> int:
        """Commit every word, as the sentence may be over, but not the mark, as it may not be."""
        if draft.safe >= draft.spoken:
            count = draft.spoken
        else:
            count = _phrase_length(draft.words[: draft.safe])
        self._committed += "".join(draft.words[:count])
        return count

    def _agreed_words(self, draft: LiveDraft, heard_words: int) -> int:
        """Count the words shared with every draft since the last of a clearly shorter source."""
        text = self._committed + "".join(draft.words)
        shared = len(text)
        for earlier_words, earlier_text in self._earlier:
            shared = min(shared, shared_length(text, earlier_text))
            if earlier_words <= heard_words - AGREE_OVER_WORDS:
                break
        else:
            shared = 0
        self._earlier.appendleft((heard_words, text))
        shared -= len(self._committed)
        return sum(end <= shared for end in accumulate(map(len, draft.words)))


def _phrase_length(words: Sequence[str]) -> int:
    """Count the words of the longest start that reads well alone."""
    for count in range(len(words), 0, -1):
        last = words[count - 1].strip()
        is_lone_mark = count == 1 and len(last) == 1
        if last[-1] in CLAUSE_MARKS and not is_lone_mark:
            return count
        if count >= MIN_PHRASE_WORDS and not _needs_next_word(last):
            return count
    return 0


def _needs_next_word(word: str) -> bool:
    """Whether a phrase should not end on it: an article, a preposition, a number or a sign."""
    is_little = word.islower() and len(word) <= _LITTLE_WORD_LETTERS
    return is_little or word in _LONGER_LITTLE_WORDS or not word[-1].isalpha()


def sentence_end(settled: str, tentative: str, language: str, *, drafted: bool) -> int:
    """Return how many characters of `settled` to finish as a sentence now, or 0 to wait."""
    text = settled + tentative
    end = next((found.stop for found in find_sentences(text, language, flowing=True) if found), 0)
    if end > len(settled) or not text[end:].strip():  # "Dr." ends nothing
        end = 0
    words_before_comma = WORDS_BEFORE_COMMA if drafted else WORDS_BEFORE_COMMA_UNDRAFTED
    position = 0
    for count, word in enumerate(split_words(settled[:end] if end else settled), 1):
        position += len(word)
        if text[position : position + 1].isdigit():  # "1," may be the start of 1,500
            continue
        at_colon = word[-1] in ";:；：" and count >= WORDS_BEFORE_COLON
        at_comma = word[-1] in ",，،" and count >= words_before_comma
        if at_colon or at_comma or count >= MAX_WORDS:
            return position
    return end


def split_words(text: str) -> list[str]:
    """Split a text into words, each with the space before it and the marks after it."""
    words: list[str] = _WORD.findall(text)
    return words


def _word_ends(text: str, start: int) -> list[int]:
    """Return where each word after `start` ends. The closing marks count as a word of their own."""
    spoken = text[start:].rstrip(f"{CLAUSE_MARKS} ")
    words = split_words(spoken)
    if closing := text[start + len(spoken) :]:
        words.append(closing)
    return [start + end for end in accumulate(map(len, words))]


def rest_of(whole: str, shown: str, needed: Sequence[str] = ()) -> str:
    """Return the part of one translation that the start of another, `shown`, has not covered.

    It repeats some words rather than leave out a number, or anything else that is `needed`.
    """
    words = split_words(" " + whole if shown else whole)
    text = "".join(words)
    cuts = list(accumulate(map(len, words), initial=0))
    matcher = SequenceMatcher(None, b=folded_words(shown), autojunk=False)

    def likeness_to_shown(cut: int) -> float:
        matcher.set_seq1(folded_words(text[:cut]))
        return matcher.ratio()

    latest = max(cuts, key=likeness_to_shown)
    for value in (*needed, *regex.findall(r"\d+", whole)):
        if value in text and value not in shown:
            latest = min(latest, text.index(value))
    return text[max(cut for cut in cuts if cut <= latest) :]
