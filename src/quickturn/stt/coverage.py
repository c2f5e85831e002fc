"""Checks a clip's words against its speech, and says where to cut it to be recognised again.

Whisper skips a sentence in another voice or language, and miscounts what is said many times. Each
part alone it hears well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import TimedWord, in_time_of, letters_of, paired
from quickturn.stt.speech_frames import FRAME_S, MIN_SPEECH_FRAMES, SpeechFrames
from quickturn.stt.transcriber import attach_punctuation
from quickturn.text.sentences import SENTENCE_MARKS

# The word after skipped speech is timed from the start of it, so a word covers only as long as it
# can take to say.
WORD_S = 0.3
LETTER_S = 0.08
DIGIT_S = 0.25
SLACK_S = 0.1
STRAY_S = 0.5  # a word with such a pause on each side is a sentence, or was timed to other speech
GAP_FRAMES = round(0.5 / FRAME_S)  # of speech without words
WORD_FRAMES = round(0.2 / FRAME_S)  # the same, with a pause on each side
TRANSLATED_GAP_FRAMES = round(2 / FRAME_S)  # a translation follows its speech only loosely
# A gap's pause is looked for this far outside it and inside it.
OUTSIDE_FRAMES = round(1 / FRAME_S)
INSIDE_FRAMES = round(0.25 / FRAME_S)
LONG_GAP_FRAMES = round(1.2 / FRAME_S)  # worth a cut even where there is no pause
SENTENCES_FRAMES = round(8 / FRAME_S)  # so long a gap is cut inside too, or it may be skipped again
HALVED_FRAMES = round(3 / FRAME_S)  # a shorter clip is not halved without a pause
PHRASE_FRAMES = round(1.5 / FRAME_S)  # less speech says too little about its language
SAME_LANGUAGE_PROBABILITY = 0.6  # phrases of clear speech in the clip's language score over 0.7
# Noise draws a stock phrase such as "Thank you", whose first word scores under 0.2.
STOCK_WORDS = 2
STOCK_PROBABILITY = 0.25
RECITED_PROBABILITY = 0.9  # the rest of such a phrase follows from its first word
RECITED_WORDS = range(2, 7)
REPEATS = 3  # from this many on, Whisper's count of a phrase is not trusted
LONG_PAUSE_SHARE = 0.6  # of the longest pause; a shorter one is inside what is repeated


@dataclass(frozen=True)
class Passage:
    """The words of one clip, in the recording's time."""

    language: str
    words: tuple[TimedWord, ...]


@dataclass(frozen=True)
class SpeechClip:
    """Some frames of a window, to be recognised together."""

    audio: SpeechFrames
    frames: range
    likely_language: str

    @property
    def speech(self) -> range:
        """The frames from its first speech to its last."""
        speech = self.audio.speech_in(self.frames)
        return range(int(speech[0]), int(speech[-1]) + 1)

    def samples(self) -> Samples:
        return self.audio.samples(self.frames)

    def parts(self, cuts: Sequence[int], likely_language: str) -> list["SpeechClip"]:
        """Cut it at these frames. There are no parts unless two or more of them hold speech."""
        edges = sorted({self.frames.start, *cuts, self.frames.stop})
        clips = [self.audio.speech_clip(stop, start) for start, stop in pairwise(edges)]
        parts = [SpeechClip(self.audio, frames, likely_language) for frames in clips if frames]
        return parts if len(parts) > 1 else []

    def phrases(self) -> list[range]:
        """Divide its speech at pauses, into phrases that are long enough to tell their language."""
        phrases = []
        start = self.speech.start
        for pause in self.audio.pauses(self.frames):
            if min(pause.start - start, self.speech.stop - pause.stop) >= PHRASE_FRAMES:
                phrases.append(range(start, pause.start))
                start = pause.stop
        return [*phrases, range(start, self.speech.stop)]

    def uncovered(self, words: Sequence[TimedWord]) -> list[list[int]]:
        """Return the frames of speech that no word accounts for, in runs between the words."""
        speech = self.audio.speech_in(self.frames)
        times_s = (speech + 0.5) * FRAME_S
        covered = np.zeros(len(speech), bool)
        for word in spoken(words):
            start_s = max(word.start_s, word.end_s - _longest_s(word))
            covered |= (start_s - SLACK_S <= times_s) & (times_s <= word.end_s + SLACK_S)
        places = np.flatnonzero(~covered)
        runs = np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)
        return [speech[run].tolist() for run in runs if len(run)]

    def gaps(self, words: Sequence[TimedWord], *, translated: bool = False) -> list[range]:
        """Return the speech that was skipped: much without a word, or all between two pauses."""
        fewest = TRANSLATED_GAP_FRAMES if translated else GAP_FRAMES
        pauses = self.audio.pauses(self.frames)
        starts = {self.speech.start, *(pause.stop for pause in pauses)}
        stops = {self.speech.stop, *(pause.start for pause in pauses)}
        gaps = []
        for run in self.uncovered(words if translated else _without_strays(words)):
            gap = range(run[0], run[-1] + 1)
            stands_apart = gap.start in starts and gap.stop in stops and not translated
            if len(run) >= (WORD_FRAMES if stands_apart else fewest):
                gaps.append(gap)
        return gaps

    def filled(
        self, first: Sequence[TimedWord], again: Sequence[TimedWord]
    ) -> tuple[TimedWord, ...]:
        """Fill the gaps in its `first` words from those that were heard `again`, in parts.

        Elsewhere the first words stand, as they were heard with more context.
        """
        pairs = list(paired(first, again))
        # A word that both have is better timed by its part, and that may move a gap.
        kept = [new if letters_of(old) == letters_of(new) else old for old, new in pairs]
        gaps = self.gaps(list(chain.from_iterable(kept)))
        words: list[TimedWord] = []
        for (_, new), old in zip(pairs, kept, strict=True):
            is_longer = len(letters_of(new)) > len(letters_of(old))
            if is_longer and any(self._fills(new, gap) for gap in gaps):
                words += new
            elif old and new:
                words += in_time_of(new, old)
            elif old:  # its own time may be far too early
                words += [word.shifted(_overlap_s(words, old)) for word in old]
        return tuple(first) if letters_of(words) == letters_of(first) else _in_order(words)

    def cuts_around(self, gap: range) -> list[int]:
        """Return the cuts at both ends of a gap, or the clip's middle if it is nearly all gap."""
        inside = min(INSIDE_FRAMES, len(gap) // 2)
        is_long = len(gap) >= LONG_GAP_FRAMES
        cuts = self._long_pauses(gap) if len(gap) >= SENTENCES_FRAMES else []
        if gap.start > self.speech.start:
            cuts += self._cut_in(range(gap.start - OUTSIDE_FRAMES, gap.start + inside), is_long)
        if gap.stop < self.speech.stop:
            cuts += self._cut_in(range(gap.stop - inside, gap.stop + OUTSIDE_FRAMES), is_long)
        return self._halve() if is_long and not cuts else cuts

    def cuts_in_loop(self) -> list[int]:
        """Return the longer pauses of a clip on which the recogniser looped, or else its middle."""
        return self._long_pauses(self.frames) or self._halve()

    def cuts_in_repetition(self, words: Sequence[TimedWord]) -> list[int]:
        """Return the pauses between the times that a phrase is said over and over."""
        cuts = []
        for first, last in _repetitions(spoken(words)):
            frames = range(int(first.start_s / FRAME_S), int(last.end_s / FRAME_S))
            cuts += self._long_pauses(frames)
        return cuts

    def _fills(self, words: Sequence[TimedWord], gap: range) -> bool:
        """Whether a run of words belongs in a gap, and is not what noise draws."""
        said = spoken(words)
        inside = [word for word in said if int((word.start_s + word.end_s) / 2 / FRAME_S) in gap]
        if len(inside) > STOCK_WORDS:
            return True
        if 2 * len(inside) < len(said):
            return False
        return inside[0].probability >= STOCK_PROBABILITY or bool(self.audio.stretches(gap))

    def _cut_in(self, frames: range, anywhere: bool) -> list[int]:
        """Find the longest pause in some frames, or else if `anywhere` will do, the softest."""
        pauses = self.audio.pauses(self.frames, MIN_SPEECH_FRAMES)
        near = [each for each in pauses if each.stop >= frames.start and each.start <= frames.stop]
        if near:
            return [_middle(max(near, key=len))]
        if anywhere and frames.start in self.speech and frames.stop in self.speech:
            return [self.audio.softest(frames)]
        return []

    def _long_pauses(self, frames: range) -> list[int]:
        pauses = self.audio.pauses(frames, MIN_SPEECH_FRAMES)
        longest = max(map(len, pauses), default=0)
        return [_middle(pause) for pause in pauses if len(pause) >= LONG_PAUSE_SHARE * longest]

    def _halve(self) -> list[int]:
        speech = self.speech
        if pauses := self.audio.pauses(self.frames):
            return [_middle(max(pauses, key=len))]
        if len(speech) < HALVED_FRAMES:
            return []
        quarter = len(speech) // 4
        return [self.audio.softest(speech[quarter:-quarter])]


def cuts_between_languages(phrases: Sequence[range], probabilities: Sequence[float]) -> list[int]:
    """Return the pauses beside each phrase that is unlikely to be in its clip's language."""
    cuts = []
    for (before, after), both in zip(pairwise(phrases), pairwise(probabilities), strict=True):
        if min(both) < SAME_LANGUAGE_PROBABILITY:
            cuts.append((before.stop + after.start) // 2)
    return cuts


def is_recited(words: Sequence[TimedWord]) -> bool:
    """Whether the words are a stock phrase: a guess at the first, and the rest known by heart."""
    scores = [word.probability for word in spoken(words)]
    if len(scores) not in RECITED_WORDS:
        return False
    return scores[0] < STOCK_PROBABILITY and min(scores[1:]) >= RECITED_PROBABILITY


def spoken(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Return the words without their punctuation."""
    return [word for word in words if not word.is_punctuation]


def _longest_s(word: TimedWord) -> float:
    digits = sum(map(str.isdigit, word.text))
    return WORD_S + LETTER_S * len(word.text.strip()) + DIGIT_S * digits


def _without_strays(words: Sequence[TimedWord]) -> list[TimedWord]:
    """Leave out each word that stands alone in time, though it is written as part of a sentence."""
    kept = []
    units = attach_punctuation(words)
    for index, word in enumerate(units):
        pairs = list(pairwise(units[max(index - 1, 0) : index + 2]))
        is_drawn_out = word.end_s - word.start_s > _longest_s(word)
        pause_s = STRAY_S / 2 if is_drawn_out else STRAY_S
        is_alone = all(after.start_s - before.end_s >= pause_s for before, after in pairs)
        runs_on = any(before.text[-1] not in SENTENCE_MARKS for before, _ in pairs)
        if not (is_alone and runs_on):
            kept.append(word)
    return kept


def _overlap_s(before: Sequence[TimedWord], after: Sequence[TimedWord]) -> float:
    return max(before[-1].end_s - after[0].start_s, 0) if before else 0


def _in_order(words: Sequence[TimedWord]) -> tuple[TimedWord, ...]:
    """Make each word end by the start of the next."""
    ordered = [words[-1]]
    for word in reversed(words[:-1]):
        end_s = min(word.end_s, ordered[-1].start_s)
        ordered.append(replace(word, start_s=min(word.start_s, end_s), end_s=end_s))
    return tuple(reversed(ordered))


def _middle(frames: range) -> int:
    return frames[len(frames) // 2]


def _repetitions(words: Sequence[TimedWord]) -> Iterator[tuple[TimedWord, TimedWord]]:
    """Yield the first and last word of each phrase's run of repeats."""
    texts = [word.text.strip().casefold() for word in words]
    for period in range(1, len(texts) // REPEATS + 1):
        start = 0
        for end in range(period, len(texts) + 1):
            if end < len(texts) and texts[end] == texts[end - period]:
                continue
            if end - start >= REPEATS * period:
                yield words[start], words[end - 1]
            start = end - period + 1
