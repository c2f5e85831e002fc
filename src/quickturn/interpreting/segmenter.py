"""Regroups captions into the sentences that are translated. It has no I/O and no clock."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from quickturn.models.recogniser import TimedWord, text_of
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.captions import Caption
from quickturn.text.languages import is_spaced
from quickturn.text.sentences import CLAUSE_MARKS, ends_sentence, is_punctuation, split_final_marks
from quickturn.translation.live import sentence_end

HESITATION_S = 1.2  # a sentence that is not finished survives a pause this long
LONGEST_S = 20.0

_LAST_WORD = re.compile(r"[\w.]*\Z")


@dataclass(frozen=True)
class SourceSegment:
    """A sentence of the speech, as far as it has been said."""

    settled: str
    tentative: str
    language: str
    start_s: float
    end_s: float
    final: bool
    words: tuple[TimedWord, ...] = ()  # of a final one

    @property
    def paused(self) -> bool:
        """Whether the speaker has paused after a clause.

        The captions commit the newest word only in a pause, so then only a mark is tentative. The
        lack of a mark means that the clause goes on, unless the recogniser is writing none: as
        Whisper does in Chinese, and now and then in lower case.
        """
        text = (self.settled + self.tentative).rstrip()
        writes_no_marks = not is_spaced(self.language) or text.islower()
        ends_clause = writes_no_marks or text.endswith(tuple(CLAUSE_MARKS))
        return is_punctuation(self.tentative) and ends_clause

    @property
    def urgency(self) -> Urgency:
        return Urgency.TURN if self.final or self.paused else Urgency.REQUEST


class CaptionSegmenter:
    """Collects the captions' committed words, and cuts a segment wherever a sentence ends."""

    def __init__(self) -> None:
        self._words: list[TimedWord] = []  # of the open sentence
        self._language = ""
        self._heard_s = 0.0
        self._hesitating = False  # the utterance has ended, but the sentence has not

    @property
    def hesitation_left_s(self) -> float | None:
        """How much longer a hesitation may last before `close` is due. None if there is none."""
        if not self._hesitating:
            return None
        return max(self._words[-1].end_s + HESITATION_S - self._heard_s, 0)

    def add(self, caption: Caption, *, drafted: bool = True) -> Iterator[SourceSegment]:
        """Yield the sentences that a caption finishes, and then the one that it leaves open.

        `drafted` is False if only final segments are translated, which are then cut shorter.
        """
        if self._hesitating and not (caption.committed or caption.tentative):
            return
        resumed_s = caption.committed[0].start_s if caption.committed else 0
        gave_up = self._hesitating and resumed_s > self._words[-1].end_s + HESITATION_S
        if gave_up or caption.language != self._language:
            yield from self.close()
        self._language = caption.language
        self._heard_s = caption.heard_s
        self._hesitating = False
        self._words += caption.committed
        while end := sentence_end(self._text, caption.tentative, self._language, drafted=drafted):
            yield self._take(self._count_words_to(end), caption.tentative)
        if not self._words:
            return
        start_s = self._words[0].start_s
        too_long = self._words[-1].end_s - start_s > LONGEST_S
        if too_long or (not caption.tentative and _is_finished(self._text, caption)):
            yield self._take(len(self._words), caption.tentative)
            return
        self._hesitating = caption.utterance_ended
        settled = self._text.lstrip()
        yield SourceSegment(
            settled, caption.tentative, self._language, start_s, self._heard_s, final=False
        )

    def close(self) -> Iterator[SourceSegment]:
        """End the open sentence where it is, and yield it if there is one."""
        self._hesitating = False
        if self._words:
            yield self._take(len(self._words), "")

    @property
    def _text(self) -> str:
        return text_of(self._words)

    def _count_words_to(self, end: int) -> int:
        """Return how many words it takes to cover the text's first `end` characters."""
        word_ends = accumulate(len(word.text) for word in self._words)
        return 1 + sum(1 for word_end in word_ends if word_end < end)

    def _take(self, count: int, tentative: str) -> SourceSegment:
        """Remove the first words, and make a final segment of them."""
        taken = tuple(self._words[:count])
        del self._words[:count]
        end_s = taken[-1].end_s
        if self._words or not tentative:  # the quiet after it holds the end of its last sound
            following_s = self._words[0].start_s if self._words else self._heard_s
            end_s = max(end_s, min(following_s, end_s + HESITATION_S))
        text = text_of(taken).strip()
        start_s = taken[0].start_s
        return SourceSegment(text, "", self._language, start_s, end_s, final=True, words=taken)


def _is_finished(text: str, caption: Caption) -> bool:
    """Whether a text ends its sentence, though no word has followed it yet."""
    before, marks = split_final_marks(text[-40:].rstrip())
    if not marks or marks[:-1].endswith("."):  # dots trail off
        return False
    if caption.utterance_ended or not marks.endswith("."):
        return True
    last_word = _LAST_WORD.findall(before + marks[:-1])[0]
    return ends_sentence(last_word, " Next ")
