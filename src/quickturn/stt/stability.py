"""Which words of a live caption are stable enough to commit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import Hints, Hypothesis, TimedWord, spread
from quickturn.stt.speech_frames import (
    FRAME_S,
    MARGIN_FRAMES,
    MIN_SPEECH_FRAMES,
    SKIPPED_FRAMES,
    SpeechFrames,
)
from quickturn.text.languages import is_spaced

# was: When a tentative word is safe to commit.
#
# A word that the recogniser is sure of seldom changes once the next has begun, and a doubtful one
# gains most from what follows it. So the wait depends on the doubt.


# By a word's probability, the seconds of audio that must have been heard after it.
PROBABILITIES, WAITS_S = (0.6, 0.8, 0.95), (1.1, 0.7, 0.25)
LONGEST_WAIT_S = 1.2  # even for a word that is new or has just changed
# In the shorter pause the words that are this sure are committed, and in the longer all of them.
SHORT_PAUSE_S, SURE_WORD, PAUSE_S = 0.15, 0.8, 0.25
# In read English, full stops score over 0.9 at the ends of sentences, and under 0.8 elsewhere.
SURE_MARK = 0.8
# Whisper knows other languages less well. Their words gain from waiting this many times as long,
# and a full stop at a comma's pause scores up to 0.93.
FOREIGN_PATIENCE, FOREIGN_SURE_MARK = 1.5, 0.97
CRAMMED_WORDS, CRAMMED_S, OVERLAP_S = 3, 0.1, 0.1
# For a recogniser that neither times its words nor scores them.
UNTIMED_STEADY_S, UNTIMED_HELD_WORDS, UNTIMED_PAUSE_S = 0.5, 2, 0.2


@dataclass(frozen=True)
class TentativeWord:
    word: TimedWord
    steady_s: float = 0.0  # how much audio has come since it, or a word before it, last changed


def after_settled(settled: Sequence[TimedWord], words: Sequence[TimedWord]) -> Sequence[TimedWord]:
    """A recogniser that cannot be told how the clip begins may have heard those words anew."""
    if [word.text for word in settled] == [word.text for word in words[: len(settled)]]:
        return words[len(settled) :]
    old = [word.text.strip().lower() for word in settled if not word.is_punctuation]
    places = [n for n, word in enumerate(words) if not word.is_punctuation]
    new = [words[n].text.strip().lower() for n in places[: len(old) + 3]]
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    count = len(old) + (blocks[-2].b - blocks[-2].a if len(blocks) > 1 else 0)
    if settled[-1].is_punctuation or count > len(places):
        return words[places[count] :] if count < len(places) else ()
    return words[places[count - 1] + 1 :] if count else words


def plausible(words: Sequence[TimedWord], settled: Sequence[TimedWord]) -> Sequence[TimedWord]:
    """Those before any that were made up or said again, for which the audio has no room."""
    earliest_s = settled[-1].start_s - OVERLAP_S if settled else 0
    spoken = [n for n, word in enumerate(words) if not word.is_punctuation]
    for index, first in enumerate(spoken):
        run = [words[n] for n in spoken[index : index + CRAMMED_WORDS]]
        crammed = len(run) == CRAMMED_WORDS and run[-1].end_s - run[0].start_s < CRAMMED_S
        if crammed or run[0].end_s < earliest_s:
            return words[:first]
    return words


def carried_over(
    old: Sequence[TentativeWord], words: Sequence[TimedWord], new_audio_s: float
) -> list[TentativeWord]:
    guesses: list[TentativeWord] = []
    for guess, word in zip(old, words, strict=False):
        if guess.word.text != word.text:
            break
        guesses.append(TentativeWord(word, guess.steady_s + new_audio_s))
    return guesses + [TentativeWord(word) for word in words[len(guesses) :]]


def count_stable(
    guesses: Sequence[TentativeWord], heard_s: float, pause_s: float, language: str
) -> int:
    """How many to commit. `pause_s` is the silence after them, if they are all that was said."""
    patience, sure_mark = (
        (1, SURE_MARK) if language == "en" else (FOREIGN_PATIENCE, FOREIGN_SURE_MARK)
    )
    count = 0
    last = max((n for n, guess in enumerate(guesses) if not guess.word.is_punctuation), default=-1)
    for index, guess in enumerate(guesses):
        word, after_s = guess.word, (heard_s - guess.word.end_s) / patience
        if word.is_punctuation:  # the end of a clip is easily taken for that of a sentence
            followed = index < last and (guess.steady_s > 0 or pause_s >= SHORT_PAUSE_S)
            ready = followed or (pause_s >= SHORT_PAUSE_S and word.probability >= sure_mark)
        elif pause_s >= (SHORT_PAUSE_S if word.probability >= SURE_WORD else PAUSE_S):
            ready = True
        else:
            wait_s = float(np.interp(word.probability, PROBABILITIES, WAITS_S))
            ready = guess.steady_s > 0 and index < last and after_s >= wait_s
        overdue = not word.is_punctuation and after_s >= LONGEST_WAIT_S
        if overdue or (ready and count == index):
            count = index + 1
    return count


def settled_count_untimed(guesses: Sequence[TentativeWord], pause_s: float) -> int:
    if pause_s >= UNTIMED_PAUSE_S:
        return len(guesses)
    spoken = [n for n, guess in enumerate(guesses) if not guess.word.is_punctuation]
    held = spoken[-UNTIMED_HELD_WORDS] if len(spoken) >= UNTIMED_HELD_WORDS else 0
    return sum(guess.steady_s >= UNTIMED_STEADY_S for guess in guesses[:held])


# was: The last seconds of a stream and the words in them. It runs on audio time, with no I/O.
#
# Words are far better recognised after the speaker's earlier ones than alone, so the window outlasts
# an utterance, unless a long silence follows or the language changes.


# The silence that ends an utterance: as a rule, and when its sentence may be going on.
GAP_S, DOUBTFUL_GAP_S = 0.64, 1.2
GAP_LIMITS_S = (0.1, 6.0)
FORGET_S = 2.0  # of silence after an utterance's end, and the next one is heard without it
PAUSE_FRAMES = 2  # the words are wanted at once after this much silence, as they may be the last
# Past the first length the oldest words are cut off, down to the second. The short pair is for a
# recogniser that hears it all again each time, and for catching up.
LENGTHS_S, SHORT_LENGTHS_S = (14.0, 7.0), (8.0, 3.0)
MAX_WINDOW_FRAMES = round(22 / FRAME_S)  # reached only when behind, or when words have no times
MOST_TOKENS = 120  # each is read again in every update; only a byte-level script takes so many
CHOICE_S = 2.0  # how far back a better place to cut is looked for
UNPUNCTUATED_WORDS = 25  # Whisper keeps to the style that it began in
# The language is taken as known when it is this likely after the first time, or after the second.
LANGUAGE_PROBABILITY, LANGUAGE_SOONEST_S, LANGUAGE_LATEST_S = 0.9, 1.0, 3.0


@dataclass(frozen=True)
class Moment:
    """How far into the audio the next update reaches."""

    end: int
    speech_end: int
    speech_frames: int
    ends_utterance: bool

    @property
    def pause_frames(self) -> int:
        return self.end - self.speech_end


class CaptionWindow:
    def __init__(self, hints: Hints, gap_s: float | None = None) -> None:
        self.audio = SpeechFrames()
        self.hints, self.gap_s = hints, gap_s
        self.language = ""
        self._settled: list[TimedWord] = []
        self._guesses: list[TentativeWord] = []
        self._earlier = 0  # how many of the settled words belong to earlier utterances
        self._earlier_language = ""
        self._ended = self._begun = 0  # frames: of the last utterance, and of this one
        self._heard = 0  # the frame up to which the guesses were made
        self._apart = False  # they were made without the earlier utterances, to tell the language
        self._derailed = False  # made-up words followed them
        self._timed = True
        self._state: object = None
        self._resumes = False  # the recogniser takes up where it left off
        self._language_known = self._language_likely = False
        self._clean_cut: tuple[int, int] | None = None  # a frame, and how many words precede it

    @property
    def tentative(self) -> list[TimedWord]:
        return [guess.word for guess in self._guesses]

    def moment(self, stop: int | None = None) -> Moment | None:
        """None while there is no speech. The utterance must end by the frame `stop`, if given."""
        self._shorten()
        audio = self.audio
        known = audio.end if stop is None else stop
        speech = (speech := audio.speech(known))[speech >= self._ended]
        if len(self._settled) == self._earlier and not self._guesses:
            self._begin((int(speech[0]) if len(speech) else known) - MARGIN_FRAMES)
            if not len(speech):
                return None
        end = min(known, audio.start + MAX_WINDOW_FRAMES)
        if not len(speech := speech[speech < end]):
            return Moment(end, end, 0, True)
        gap = round(self._gap_s() / FRAME_S)
        if len(gaps := np.flatnonzero(np.diff(speech, append=end) > gap)):
            speech_end = int(speech[gaps[0]]) + 1
            return Moment(speech_end + gap, speech_end, int(gaps[0]) + 1, True)
        if end - audio.start == MAX_WINDOW_FRAMES and not self._timed:
            earliest = max(audio.start + MAX_WINDOW_FRAMES // 2, min(self._heard, end) - 30)
            end = audio.quietest(earliest, end)
            return Moment(end, end, len(speech), True)
        return Moment(end, int(speech[-1]) + 1, len(speech), end == stop)

    def is_due(self, moment: Moment, step_frames: int) -> bool:
        """Whether to recognise it. Silence, once it has been heard to begin, is never due."""
        if self._is_complete(moment) or moment.speech_frames < MIN_SPEECH_FRAMES:
            return False
        full = moment.end - self.audio.start == MAX_WINDOW_FRAMES
        waited = moment.end - max(self._heard, self._begun + MARGIN_FRAMES) >= step_frames
        return waited or full or moment.ends_utterance or moment.pause_frames >= PAUSE_FRAMES

    def question(self, moment: Moment) -> tuple[range, Samples, Hints]:
        """The clip to recognise, as frames and as samples, and what is known about it."""
        languages = (self.language,) if self._language_known else self.hints.languages
        self._apart = self._earlier > 0 and len(languages) != 1
        settled = [] if self._apart else self._settled
        start = self._begun if self._apart else self.audio.start
        clip = range(start, min(moment.end, moment.speech_end + MARGIN_FRAMES))
        tokens = tuple(token for word in settled + self.tentative for token in word.tokens)
        paused = moment.ends_utterance or moment.pause_frames >= PAUSE_FRAMES
        hints = replace(
            self.hints,
            languages=languages,
            likely_language=self._earlier_language,
            settled=tuple(word.shifted(-start * FRAME_S) for word in settled),
            draft=Hypothesis("", self.language, tokens, state=self._state),
            final=moment.ends_utterance,
            voiced=paused and not settled and self.audio.is_voiced(clip),
            timed=True,
            growing=not self._apart,
        )
        return clip, self.audio.samples(clip), hints

    def answer(self, clip: range, heard: Hypothesis) -> None:
        seconds = len(clip) * FRAME_S
        words: Sequence[TimedWord] = self.audio.placed(
            heard.words or spread(heard.text, 0, seconds), clip
        )
        if words:
            self._timed, self.language = bool(heard.words), heard.language
            self._language_likely = heard.language_probability >= LANGUAGE_PROBABILITY
            self._language_known |= seconds >= LANGUAGE_LATEST_S or len(self.hints.languages) == 1
        if not self._apart:
            self._state = heard.state
            self._resumes |= heard.state is not None
            words = after_settled(self._settled, words)
        kept = plausible(words, self._settled) if self._timed else words
        self._derailed = len(kept) < len(words)
        new_audio_s = (clip.stop - self._heard) * FRAME_S
        self._guesses = carried_over(self._guesses, kept, new_audio_s)
        self._heard = clip.stop

    def settle(self, moment: Moment) -> tuple[list[TimedWord], bool]:
        """The words to commit now, and whether they end the utterance."""
        complete = self._is_complete(moment)
        pause_s = moment.pause_frames * FRAME_S if complete else 0
        enough = pause_s > 0 or self._utterance_s() >= LANGUAGE_SOONEST_S
        self._language_known |= bool(self._guesses) and (
            moment.ends_utterance or (self._language_likely and enough)
        )
        if self._apart and self._language_known and self._rejoin():
            return [], False
        if (skipped := self._skipped_from(pause_s > 0 or moment.ends_utterance)) is not None:
            words = self._commit(len(self._guesses))
            self._cut(skipped, len(self._settled))
            self._heard, self._derailed = skipped, False
            return words, False
        if moment.ends_utterance:
            return self._end_utterance(min(moment.end, moment.speech_end + MARGIN_FRAMES)), True
        if not self._settled and not self._guesses and self._utterance_s() > SHORT_LENGTHS_S[0]:
            self._cut(self._heard - round(SHORT_LENGTHS_S[1] / FRAME_S), 0)  # music, or noise
        if not self._language_known:
            return [], False
        if self._timed:
            # In a pause nothing more is recognised, but time goes on.
            heard_s = (moment.end if complete else self._heard) * FRAME_S
            count = count_stable(self._guesses, heard_s, pause_s, self.language)
            if not count and self._heard - self.audio.start == MAX_WINDOW_FRAMES:
                return self._end_utterance(self._heard), True  # no more can be heard
            return self._commit(count), False
        words = self._commit(settled_count_untimed(self._guesses, pause_s))
        if pause_s and not self._guesses and self._settled:
            self._clean_cut = (moment.speech_end + PAUSE_FRAMES, len(self._settled))
        return words, False

    def restart(self, frame: int) -> None:
        """Forgets everything before the frame."""
        self._guesses = []
        self._end_utterance(frame)
        self._cut(frame, len(self._settled))

    def _begin(self, frame: int) -> None:
        """The next utterance starts no sooner than this."""
        self._begun = max(frame, self._ended, self.audio.start)
        stale = (frame - self._ended) * FRAME_S > FORGET_S
        crowded = (frame - self.audio.start) * FRAME_S > LENGTHS_S[0] + FORGET_S
        unwanted = self.hints.languages and self._earlier_language not in self.hints.languages
        if not self._earlier or stale or crowded or unwanted:
            self._cut(self._begun, self._earlier)

    def _rejoin(self) -> bool:
        """Now that the language is known: whether to hear this again after the earlier words."""
        self._apart = False
        if self.language == self._earlier_language and self._utterance_s() < LENGTHS_S[1]:
            self._heard = self._begun
            return True
        self._cut(self._begun, self._earlier)
        return False

    def _end_utterance(self, frame: int) -> list[TimedWord]:
        words = self._commit(len(self._guesses))
        if len(self._settled) > self._earlier:
            self._earlier_language = self.language
        self._earlier, self._ended, self._heard = len(self._settled), frame, frame
        self._language_known = self._language_likely = self._apart = False
        last = self._settled[-UNPUNCTUATED_WORDS:]
        bare = len(last) == UNPUNCTUATED_WORDS and not any(word.is_punctuation for word in last)
        if not self._resumes or (bare and is_spaced(self.language)):
            self._cut(frame, self._earlier)
        return words

    def _gap_s(self) -> float:
        if self.gap_s is not None:
            return min(max(self.gap_s, GAP_LIMITS_S[0]), GAP_LIMITS_S[1])
        last = self._guesses[-1].word if self._guesses else None
        doubtful = last and last.is_punctuation and last.probability < SURE_MARK
        # Where two languages are spoken, the other person may be about to start.
        return DOUBTFUL_GAP_S if doubtful and len(self.hints.languages) < 2 else GAP_S

    def _is_complete(self, moment: Moment) -> bool:
        pause = min(PAUSE_FRAMES, moment.pause_frames) if moment.ends_utterance else PAUSE_FRAMES
        return moment.speech_end + pause <= self._heard <= moment.end

    def _utterance_s(self) -> float:
        return (self._heard - self._begun) * FRAME_S

    def _commit(self, count: int) -> list[TimedWord]:
        words = self.tentative[:count]
        self._settled += words
        del self._guesses[:count]
        return words

    def _skipped_from(self, last_chance: bool) -> int | None:
        """Where speech that got no words begins, to be heard again with nothing before it."""
        if not self._timed or not (words := self._settled + self.tentative):
            return None
        least = MARGIN_FRAMES if self._derailed and last_chance else SKIPPED_FRAMES
        return self.audio.skipped_from(words[-1], self._heard, least)

    def _shorten(self) -> None:
        behind = self.audio.end - self._heard > MAX_WINDOW_FRAMES // 2
        wordy = sum(len(word.tokens) for word in self._settled) > MOST_TOKENS
        roomy = self._resumes and not (behind or wordy)
        longest_s, kept_s = LENGTHS_S if roomy else SHORT_LENGTHS_S
        if (self._heard - self.audio.start) * FRAME_S <= longest_s or self._apart:
            return
        if self._timed:
            latest_s = self._heard * FRAME_S - kept_s
            if cut := _best_cut(self._settled, self.tentative, latest_s):
                self._cut(*cut)
        elif self._clean_cut and (self._guesses or len(self._settled) > self._clean_cut[1]):
            self._cut(*self._clean_cut)

    def _cut(self, frame: int, count: int) -> None:
        """Drops the audio before a frame, and the `count` words in it."""
        if count or frame > self.audio.start:
            self._state = self._clean_cut = None
        del self._settled[:count]
        self.audio.drop_before(frame)
        self._earlier = max(self._earlier - count, 0)
        self._begun = max(self._begun, self.audio.start)


def _best_cut(
    settled: Sequence[TimedWord], tentative: Sequence[TimedWord], latest_s: float
) -> tuple[int, int] | None:
    """A frame between two words, at a pause or a mark if one is near, and the words before it."""
    cuts = [
        (
            word.start_s - last.end_s + last.is_punctuation / 4,
            (last.end_s + word.start_s) / 2,
            count,
        )
        for count, (last, word) in enumerate(
            zip(settled, [*settled, *tentative][1:], strict=False), 1
        )
        if not word.is_punctuation and word.start_s <= latest_s
    ]
    if not cuts:
        return None
    _, at_s, count = max(cut for cut in cuts if cut[1] >= cuts[-1][1] - CHOICE_S)
    return round(at_s / FRAME_S), count
