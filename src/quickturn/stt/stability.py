"""Which words of a live caption are stable enough to commit. It runs on audio time, with no I/O.

`CaptionWindow` holds the last seconds of a stream, which are recognised again in every update. A
word is tentative until successive updates agree on it (local agreement), and then it is settled and
never changes. A word that the recogniser is sure of seldom changes once the next has begun, and a
doubtful one gains most from what follows it, so the wait depends on the doubt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import Hints, Hypothesis, TimedWord, spread
from quickturn.stt.replies import Look, ReplyWatch, middle
from quickturn.stt.speech_frames import (
    FRAME_S,
    MARGIN_FRAMES,
    MIN_SPEECH_FRAMES,
    SKIPPED_FRAMES,
    SpeechFrames,
)
from quickturn.text.languages import is_spaced

# The silence that ends an utterance.
GAP_S = 0.64
DOUBTFUL_GAP_S = 1.2  # when its sentence may be going on
MIN_GAP_S = 0.1
MAX_GAP_S = 6.0
FORGET_S = 2.0  # of silence after an utterance's end, and the next one is heard without it
PAUSE_FRAMES = 2  # the words are wanted at once after this much silence, as they may be the last

# Past the first length the oldest words are cut off the window, down to the second.
WINDOW_S = 14.0
WINDOW_KEPT_S = 7.0
# The same for a recogniser that hears it all again each time, and for catching up.
SHORT_WINDOW_S = 8.0
SHORT_WINDOW_KEPT_S = 3.0
MAX_WINDOW_FRAMES = round(22 / FRAME_S)  # reached only when behind, or when words have no times
MAX_TOKENS = 120  # each is read again in every update; only a byte-level script takes so many
CUT_SEARCH_S = 2.0  # how far back a better place to cut is looked for
CUT_MARK_S = 0.25  # a mark is as good a place to cut as a pause this long
UNPUNCTUATED_WORDS = 25  # after so many the window is emptied, as Whisper keeps to its style

# The language is taken as known when it is this likely after the first time, or after the second.
LANGUAGE_PROBABILITY = 0.9
LANGUAGE_SOONEST_S = 1.0
LANGUAGE_LATEST_S = 3.0

# By a word's probability, the seconds of audio that must have been heard after it.
PROBABILITIES = (0.6, 0.8, 0.95)
WAITS_S = (1.1, 0.7, 0.25)
LONGEST_WAIT_S = 1.2  # even for a word that is new or has just changed
SURE_WORD = 0.8
SHORT_PAUSE_S = 0.15  # commits the sure words
PAUSE_S = 0.25  # commits all of them
# In read English, full stops score over 0.9 at the ends of sentences, and under 0.8 elsewhere.
SURE_MARK = 0.8
# Whisper knows other languages less well. Their words gain from waiting this many times as long,
# and a full stop at a comma's pause scores up to 0.93.
FOREIGN_WAIT_FACTOR = 1.5
FOREIGN_SURE_MARK = 0.97

# This many words in this little time were made up.
CRAMMED_WORDS = 3
CRAMMED_S = 0.1
OVERLAP_S = 0.1  # a word that ends this long before the last settled one began is a repeat

# For a recogniser that neither times its words nor scores them.
UNTIMED_STEADY_S = 0.5
UNTIMED_HELD_WORDS = 2
UNTIMED_PAUSE_S = 0.2


@dataclass(frozen=True)
class TentativeWord:
    """A word that may yet change, and for how long the updates have agreed on it."""

    word: TimedWord
    steady_s: float = 0.0  # how much audio has come since it, or a word before it, last changed


@dataclass(frozen=True)
class UpdateExtent:
    """How far into the audio an update reaches, in frames."""

    end: int
    speech_end: int
    speech_frames: int  # how many of the utterance's frames hold speech
    ends_utterance: bool
    held_at: range | None = None  # a pause, past which the language has yet to be told

    @property
    def pause_frames(self) -> int:
        return self.end - self.speech_end

    @property
    def is_paused(self) -> bool:
        """Whether the speaker has stopped, so that these words may be the last."""
        return self.ends_utterance or self.pause_frames >= PAUSE_FRAMES

    @property
    def clip_end(self) -> int:
        """Where the audio worth recognising ends."""
        return min(self.end, self.speech_end + MARGIN_FRAMES)


class _Cut(NamedTuple):
    frame: int
    words_before: int


class CaptionWindow:
    """The last seconds of a stream, and the settled and tentative words in them.

    Add frames to `audio`. An update is `next_extent`; then, if it `is_due`, `request` and `accept`
    around a run of the recogniser; and last `settle`. If the extent is held at a pause, `look_past`
    and `accept_look` follow, around another run.

    Words are far better recognised after the speaker's earlier ones than alone, so the window
    outlasts an utterance, unless a long silence follows or the language changes.
    """

    def __init__(self, hints: Hints, gap_s: float | None = None) -> None:
        self.audio = SpeechFrames()
        self.hints = hints
        self.gap_s = gap_s  # the silence that ends an utterance, if it is fixed
        self.language = ""
        self._language_likely = False
        self._language_known = False
        self._settled: list[TimedWord] = []
        self._tentative: list[TentativeWord] = []
        self._earlier_words = 0  # how many of the settled words belong to earlier utterances
        self._earlier_language = ""
        self._previous_end = 0  # the frame at which the last utterance ended
        self._utterance_start = 0
        self._recognised_to = 0  # the frame up to which the tentative words were recognised
        self._isolated = False  # that was done without the earlier utterances, to tell the language
        self._hallucinated = False  # made-up words followed them
        self._timed = True  # the recogniser times its words
        self._resumes = False  # it takes up where it left off
        self._recogniser_state: object = None
        self._pause_cut: _Cut | None = None  # where untimed words are known to end
        self._replies = ReplyWatch()

    @property
    def tentative(self) -> list[TimedWord]:
        return [each.word for each in self._tentative]

    def next_extent(self, stop: int | None = None) -> UpdateExtent | None:
        """Find how far the next update reaches, or None while there is no speech.

        The utterance must end by the frame `stop`, if that is given.
        """
        self._shorten()
        audio = self.audio
        available = audio.end if stop is None else stop
        speech = audio.speech(available)
        speech = speech[speech >= self._previous_end]
        if len(self._settled) == self._earlier_words and not self._tentative:
            onset = int(speech[0]) if len(speech) else available
            self._start_utterance(onset - MARGIN_FRAMES)
            if not len(speech):
                return None
        end = min(available, audio.start + MAX_WINDOW_FRAMES)
        speech = speech[speech < end]
        if not len(speech):
            return UpdateExtent(end, end, 0, ends_utterance=True)
        gap = round(self._closing_gap_s() / FRAME_S)
        before_gaps = np.flatnonzero(np.diff(speech, append=end) > gap)
        spoken = speech[: before_gaps[0] + 1] if len(before_gaps) else speech
        if len(self.hints.languages) > 1 and (pause := self._replies.next_pause(spoken)):
            frames = int((spoken < pause.start).sum())
            if pause == self._replies.change:
                return UpdateExtent(middle(pause), pause.start, frames, ends_utterance=True)
            return UpdateExtent(pause.stop, pause.start, frames, False, held_at=pause)
        if len(before_gaps):
            last = int(before_gaps[0])
            speech_end = int(speech[last]) + 1
            return UpdateExtent(speech_end + gap, speech_end, last + 1, ends_utterance=True)
        if self._is_full_at(end) and not self._timed:
            halfway = audio.start + MAX_WINDOW_FRAMES // 2
            end = audio.quietest(max(halfway, min(self._recognised_to, end) - 30), end)
            return UpdateExtent(end, end, len(speech), ends_utterance=True)
        return UpdateExtent(end, int(speech[-1]) + 1, len(speech), ends_utterance=end == stop)

    def is_due(self, extent: UpdateExtent, step_frames: int) -> bool:
        """Whether to run the recogniser. A pause is recognised once, as it begins."""
        if self._is_all_recognised(extent) or extent.speech_frames < MIN_SPEECH_FRAMES:
            return False
        new_frames = extent.end - max(self._recognised_to, self._utterance_start + MARGIN_FRAMES)
        return new_frames >= step_frames or self._is_full_at(extent.end) or extent.is_paused

    def request(self, extent: UpdateExtent) -> tuple[range, Samples, Hints]:
        """Return the clip to recognise, as frames and as samples, and what is known about it."""
        languages = (self.language,) if self._language_known else self.hints.languages
        self._isolated = self._earlier_words > 0 and len(languages) != 1
        settled = [] if self._isolated else self._settled
        start = self._utterance_start if self._isolated else self.audio.start
        clip = range(start, extent.clip_end)
        tokens = tuple(token for word in settled + self.tentative for token in word.tokens)
        hints = replace(
            self.hints,
            languages=languages,
            likely_language=self._earlier_language,
            settled=tuple(word.shifted(-start * FRAME_S) for word in settled),
            draft=Hypothesis("", self.language, tokens, state=self._recogniser_state),
            final=extent.ends_utterance,
            voiced=extent.is_paused and not settled and self.audio.is_voiced(clip),
            paused=extent.is_paused,
            timed=True,
            growing=not self._isolated,
        )
        return clip, self.audio.samples(clip), hints

    def accept(self, clip: range, heard: Hypothesis) -> None:
        """Take the recogniser's result for a `request` as the new tentative words."""
        seconds = len(clip) * FRAME_S
        timed_words = heard.words or spread(heard.text, 0, seconds)
        words: Sequence[TimedWord] = self.audio.align(timed_words, clip)
        if words:
            self._timed = bool(heard.words)
            self.language = heard.language
            self._language_likely = heard.language_probability >= LANGUAGE_PROBABILITY
            if seconds >= LANGUAGE_LATEST_S or len(self.hints.languages) == 1:
                self._language_known = True
        if not self._isolated:
            self._recogniser_state = heard.state
            if heard.state is not None:
                self._resumes = True
            words = _drop_settled(words, self._settled)
        kept = _drop_hallucinated(words, self._settled) if self._timed else words
        self._hallucinated = len(kept) < len(words)
        new_audio_s = (clip.stop - self._recognised_to) * FRAME_S
        self._tentative = _carry_over(self._tentative, kept, new_audio_s)
        self._recognised_to = clip.stop

    def settle(self, extent: UpdateExtent) -> tuple[list[TimedWord], bool]:
        """Return the words to commit now, and whether they end the utterance."""
        all_recognised = self._is_all_recognised(extent)
        pause_s = extent.pause_frames * FRAME_S if all_recognised else 0
        heard_enough = pause_s > 0 or self._utterance_s() >= LANGUAGE_SOONEST_S
        if self._tentative and (extent.ends_utterance or (self._language_likely and heard_enough)):
            self._language_known = True
        if self._isolated and self._language_known and self._end_isolation():
            return [], False

        skipped = self._skipped_from(last_chance=pause_s > 0 or extent.ends_utterance)
        if skipped is not None:
            words = self._commit(len(self._tentative))
            self._cut(skipped, len(self._settled))
            self._recognised_to = skipped
            self._hallucinated = False
            return words, False
        if extent.ends_utterance:
            return self._end_utterance(extent.clip_end), True
        if not self._settled and not self._tentative and self._utterance_s() > SHORT_WINDOW_S:
            # So long a sound without words is music or noise.
            self._cut(self._recognised_to - round(SHORT_WINDOW_KEPT_S / FRAME_S), 0)
        if not self._language_known:
            return [], False

        if not self._timed:
            words = self._commit(_count_stable_untimed(self._tentative, pause_s))
            if pause_s and not self._tentative and self._settled:
                self._pause_cut = _Cut(extent.speech_end + PAUSE_FRAMES, len(self._settled))
            return words, False
        # In a pause nothing more is recognised, but time goes on.
        heard_to = extent.end if all_recognised else self._recognised_to
        count = count_stable(self._tentative, heard_to * FRAME_S, pause_s, self.language)
        if not count and self._is_full_at(self._recognised_to):  # no more can be heard
            return self._end_utterance(self._recognised_to), True
        return self._commit(count), False

    def look_past(
        self, pause: range, stop: int | None = None
    ) -> tuple[Look, Samples, Hints] | None:
        """Return the speech after an extent's `held_at` if it is due to be recognised alone."""
        if not self._language_known:  # what follows may help to tell it
            self._replies.let_pass(pause)
            return None
        end = self.audio.end if stop is None else stop
        look = self._replies.look(self.audio, pause, end, must=stop is not None)
        if not look:
            return None
        return look, self.audio.samples(look.clip), Hints(self.hints.languages, final=False)

    def accept_look(self, look: Look, heard: Hypothesis) -> None:
        """Take the recogniser's result for `look_past`."""
        self._replies.judge(look, heard, self.language)

    def restart(self, frame: int) -> None:
        """Forget everything before a frame."""
        self._tentative = []
        self._end_utterance(frame)
        self._cut(frame, len(self._settled))

    def _start_utterance(self, frame: int) -> None:
        """Start the next utterance no sooner than a frame. Drop earlier ones that do not help."""
        self._utterance_start = max(frame, self._previous_end, self.audio.start)
        stale = (frame - self._previous_end) * FRAME_S > FORGET_S
        crowded = (frame - self.audio.start) * FRAME_S > WINDOW_S + FORGET_S
        unwanted = self.hints.languages and self._earlier_language not in self.hints.languages
        if not self._earlier_words or stale or crowded or unwanted:
            self._cut(self._utterance_start, self._earlier_words)

    def _end_isolation(self) -> bool:
        """Keep the earlier utterances if this one has turned out to be in their language.

        Returns True if they are kept, as this one must then be recognised again after them.
        """
        self._isolated = False
        if self.language == self._earlier_language and self._utterance_s() < WINDOW_KEPT_S:
            self._recognised_to = self._utterance_start
            return True
        self._cut(self._utterance_start, self._earlier_words)
        return False

    def _end_utterance(self, frame: int) -> list[TimedWord]:
        """End the utterance at a frame, and return its last words."""
        words = self._commit(len(self._tentative))
        if len(self._settled) > self._earlier_words:
            self._earlier_language = self.language
        self._earlier_words = len(self._settled)
        self._previous_end = frame
        self._recognised_to = frame
        self._language_known = False
        self._language_likely = False
        self._isolated = False
        last = self._settled[-UNPUNCTUATED_WORDS:]
        bare = len(last) == UNPUNCTUATED_WORDS and not any(word.is_punctuation for word in last)
        if not self._resumes or (bare and is_spaced(self.language)):
            self._cut(frame, self._earlier_words)
        return words

    def _closing_gap_s(self) -> float:
        """Return the silence that would end the utterance now."""
        if self.gap_s is not None:
            return min(max(self.gap_s, MIN_GAP_S), MAX_GAP_S)
        last = self._tentative[-1].word if self._tentative else None
        doubtful = last and last.is_punctuation and last.probability < SURE_MARK
        # Where two languages are spoken, the other person may be about to start.
        return DOUBTFUL_GAP_S if doubtful and len(self.hints.languages) < 2 else GAP_S

    def _is_all_recognised(self, extent: UpdateExtent) -> bool:
        """Whether the recogniser has had all of the speech, and the start of the pause after it."""
        pause = min(PAUSE_FRAMES, extent.pause_frames) if extent.ends_utterance else PAUSE_FRAMES
        return extent.speech_end + pause <= self._recognised_to <= extent.end

    def _is_full_at(self, frame: int) -> bool:
        return frame - self.audio.start == MAX_WINDOW_FRAMES

    def _utterance_s(self) -> float:
        return (self._recognised_to - self._utterance_start) * FRAME_S

    def _commit(self, count: int) -> list[TimedWord]:
        words = self.tentative[:count]
        self._settled += words
        del self._tentative[:count]
        return words

    def _skipped_from(self, *, last_chance: bool) -> int | None:
        """Find where speech that got no words begins, to be recognised with nothing before it."""
        words = self._settled + self.tentative
        if not self._timed or not words:
            return None
        min_frames = MARGIN_FRAMES if self._hallucinated and last_chance else SKIPPED_FRAMES
        return self.audio.skipped_from(words[-1], self._recognised_to, min_frames)

    def _shorten(self) -> None:
        """Cut the oldest words off a window that has grown too long."""
        behind = self.audio.end - self._recognised_to > MAX_WINDOW_FRAMES // 2
        wordy = sum(len(word.tokens) for word in self._settled) > MAX_TOKENS
        roomy = self._resumes and not (behind or wordy)
        longest_s = WINDOW_S if roomy else SHORT_WINDOW_S
        if (self._recognised_to - self.audio.start) * FRAME_S <= longest_s or self._isolated:
            return
        if self._timed:
            kept_s = WINDOW_KEPT_S if roomy else SHORT_WINDOW_KEPT_S
            latest_s = self._recognised_to * FRAME_S - kept_s
            if cut := _best_cut(self._settled, self.tentative, latest_s):
                self._cut(*cut)
        elif cut := self._pause_cut:
            words_follow = self._tentative or len(self._settled) > cut.words_before
            if words_follow:
                self._cut(*cut)

    def _cut(self, frame: int, words_before: int) -> None:
        """Drop the audio before a frame, and the settled words in it."""
        if words_before or frame > self.audio.start:
            self._recogniser_state = None
            self._pause_cut = None
        del self._settled[:words_before]
        self.audio.drop_before(frame)
        self._earlier_words = max(self._earlier_words - words_before, 0)
        self._utterance_start = max(self._utterance_start, self.audio.start)


def count_stable(
    tentative: Sequence[TentativeWord], heard_s: float, pause_s: float, language: str
) -> int:
    """Return how many of the tentative words to commit.

    `pause_s` is the silence after them, if they are all that was said.
    """
    wait_factor = 1 if language == "en" else FOREIGN_WAIT_FACTOR
    sure_mark = SURE_MARK if language == "en" else FOREIGN_SURE_MARK
    last_spoken = max(_spoken_indices([each.word for each in tentative]), default=-1)
    count = 0
    for index, each in enumerate(tentative):
        word = each.word
        agreed = each.steady_s > 0
        followed = index < last_spoken
        after_s = (heard_s - word.end_s) / wait_factor
        if word.is_punctuation:  # the end of a clip is easily taken for that of a sentence
            paused = pause_s >= SHORT_PAUSE_S
            ready = (followed and (agreed or paused)) or (paused and word.probability >= sure_mark)
        elif pause_s >= (SHORT_PAUSE_S if word.probability >= SURE_WORD else PAUSE_S):
            ready = True
        else:
            wait_s = float(np.interp(word.probability, PROBABILITIES, WAITS_S))
            ready = agreed and followed and after_s >= wait_s
        overdue = not word.is_punctuation and after_s >= LONGEST_WAIT_S
        if overdue or (ready and count == index):
            count = index + 1
    return count


def _count_stable_untimed(tentative: Sequence[TentativeWord], pause_s: float) -> int:
    """Commit everything in a pause, and otherwise the steady words before the last few."""
    if pause_s >= UNTIMED_PAUSE_S:
        return len(tentative)
    spoken = _spoken_indices([each.word for each in tentative])
    if len(spoken) < UNTIMED_HELD_WORDS:
        return 0
    candidates = tentative[: spoken[-UNTIMED_HELD_WORDS]]
    return sum(1 for each in candidates if each.steady_s >= UNTIMED_STEADY_S)


def _carry_over(
    old: Sequence[TentativeWord], words: Sequence[TimedWord], new_audio_s: float
) -> list[TentativeWord]:
    """Make new words tentative. Those that begin as the old ones did have been steady longer."""
    agreed: list[TentativeWord] = []
    for before, word in zip(old, words, strict=False):
        if before.word.text != word.text:
            break
        agreed.append(TentativeWord(word, before.steady_s + new_audio_s))
    return agreed + [TentativeWord(word) for word in words[len(agreed) :]]


def _drop_settled(words: Sequence[TimedWord], settled: Sequence[TimedWord]) -> Sequence[TimedWord]:
    """Return the words that come after the settled ones.

    A recogniser that cannot be told how the clip begins may have worded those differently.
    """
    if [word.text for word in settled] == [word.text for word in words[: len(settled)]]:
        return words[len(settled) :]
    spoken = _spoken_indices(words)
    old = [word.text.strip().lower() for word in settled if not word.is_punctuation]
    new = [words[index].text.strip().lower() for index in spoken[: len(old) + 3]]
    *matches, _sentinel = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    count = len(old)  # how many of the new spoken words stand for the settled ones
    if matches:
        count += matches[-1].b - matches[-1].a
    if settled[-1].is_punctuation or count > len(spoken):
        return words[spoken[count] :] if count < len(spoken) else ()
    return words[spoken[count - 1] + 1 :] if count else words


def _drop_hallucinated(
    words: Sequence[TimedWord], settled: Sequence[TimedWord]
) -> Sequence[TimedWord]:
    """Return the words before any that were made up or repeated: the audio has no room for them."""
    earliest_s = settled[-1].start_s - OVERLAP_S if settled else 0
    spoken = _spoken_indices(words)
    for position, first in enumerate(spoken):
        run = [words[index] for index in spoken[position : position + CRAMMED_WORDS]]
        crammed = len(run) == CRAMMED_WORDS and run[-1].end_s - run[0].start_s < CRAMMED_S
        if crammed or run[0].end_s < earliest_s:
            return words[:first]
    return words


def _best_cut(
    settled: Sequence[TimedWord], tentative: Sequence[TimedWord], latest_s: float
) -> _Cut | None:
    """Find a late place to cut after a settled word, at a pause or a mark if one is near."""
    candidates: list[tuple[float, float, int]] = []
    for count, (last, word) in enumerate(pairwise([*settled, *tentative[:1]]), 1):
        if word.is_punctuation or word.start_s > latest_s:
            continue
        score = word.start_s - last.end_s
        if last.is_punctuation:
            score += CUT_MARK_S
        candidates.append((score, (last.end_s + word.start_s) / 2, count))
    if not candidates:
        return None
    _, last_s, _ = candidates[-1]
    near = [(score, at_s, n) for score, at_s, n in candidates if at_s >= last_s - CUT_SEARCH_S]
    _, at_s, count = max(near)
    return _Cut(round(at_s / FRAME_S), count)


def _spoken_indices(words: Sequence[TimedWord]) -> list[int]:
    return [index for index, word in enumerate(words) if not word.is_punctuation]
