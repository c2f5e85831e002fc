"""Captions regrouped into the sentences that are translated. No I/O and no clock."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from quickturn.models.recogniser import TimedWord
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.captions import Caption
from quickturn.text.sentences import CLAUSE_MARKS, ends_sentence, is_punctuation
from quickturn.translation.live import sentence_end

HESITATION_S = 1.2  # a sentence that is not finished survives a pause this long
LONGEST_S = 20.0

_FINISHED = re.compile(r"""([\w.]*?)(?<!\.)([.!?。！？؟।])["'”’»」)）]*\Z""")


@dataclass(frozen=True)
class SourceSegment:
    """A sentence as far as it has been said."""

    settled: str
    tentative: str
    language: str
    start_s: float
    end_s: float
    final: bool
    words: tuple[TimedWord, ...] = ()  # of a final one

    @property
    def paused(self) -> bool:
        """The captions commit the newest word only in a pause, and this one follows a clause."""
        text = (self.settled + self.tentative).rstrip()
        return is_punctuation(self.tentative) and text.endswith(tuple(CLAUSE_MARKS))

    @property
    def urgency(self) -> Urgency:
        return Urgency.TURN if self.final or self.paused else Urgency.REQUEST


class CaptionSegmenter:
    def __init__(self) -> None:
        self._hesitating = False
        self._words: list[TimedWord] = []
        self._language = ""
        self._heard_s = 0.0

    def add(self, caption: Caption, *, drafted: bool = True) -> Iterator[SourceSegment]:
        """The sentences that it finishes, and then the one that is left open."""
        if self._hesitating and not (caption.committed or caption.tentative):
            return
        resumed_s = caption.committed[0].start_s if caption.committed else 0
        gave_up = self._hesitating and resumed_s > self._words[-1].end_s + HESITATION_S
        if gave_up or caption.language != self._language:
            yield from self.close()
        self._language, self._heard_s, self._hesitating = caption.language, caption.heard_s, False
        self._words += caption.committed
        while end := sentence_end(self._text, caption.tentative, self._language, drafted=drafted):
            ends = accumulate(len(word.text) for word in self._words)
            yield self._take(1 + sum(word_end < end for word_end in ends), caption.tentative)
        if not self._words:
            return
        too_long = self._words[-1].end_s - self._words[0].start_s > LONGEST_S
        if too_long or (not caption.tentative and _is_finished(self._text, caption)):
            yield self._take(len(self._words), caption.tentative)
            return
        settled, start_s = self._text.lstrip(), self._words[0].start_s
        self._hesitating = caption.utterance_ended
        yield SourceSegment(
            settled, caption.tentative, self._language, start_s, self._heard_s, False
        )

    @property
    def patience_s(self) -> float | None:
        """How much longer a hesitation may last before the sentence is to be closed."""
        if not self._hesitating:
            return None
        return max(self._words[-1].end_s + HESITATION_S - self._heard_s, 0)

    def close(self) -> Iterator[SourceSegment]:
        self._hesitating = False
        if self._words:
            yield self._take(len(self._words), "")

    @property
    def _text(self) -> str:
        return "".join(word.text for word in self._words)

    def _take(self, count: int, tentative: str) -> SourceSegment:
        taken, self._words = self._words[:count], self._words[count:]
        text, end_s = "".join(word.text for word in taken).strip(), taken[-1].end_s
        if self._words or not tentative:  # the quiet after it holds the end of its last sound
            following_s = self._words[0].start_s if self._words else self._heard_s
            end_s = max(end_s, min(following_s, end_s + HESITATION_S))
        return SourceSegment(text, "", self._language, taken[0].start_s, end_s, True, tuple(taken))


def _is_finished(text: str, caption: Caption) -> bool:
    if not (found := _FINISHED.search(text[-40:].rstrip())):
        return False
    return caption.utterance_ended or found[2] != "." or ends_sentence(found[1], " Next ")
