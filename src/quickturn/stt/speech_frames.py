"""A buffer of audio frames with the voice detector's score for each, and where its pauses are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import TimedWord
from quickturn.models.silero import FRAME_MS

FRAME_S = FRAME_MS / 1000
SPEECH_PROBABILITY = 0.35
MIN_SPEECH_FRAMES = 3  # Whisper would invent words for fewer
# Of a clear word's frames nearly all are this sure, and of a café's babble under half.
SURE_PROBABILITY = 0.9
SURE_SHARE = 0.7
MIN_SURE_FRAMES = 6
MARGIN_FRAMES = 10  # kept either side of speech, for soft first and last sounds
SKIPPED_FRAMES = round(3 / FRAME_S)  # this much speech with no words was skipped by the recogniser
WORD_GAP_FRAMES = 4  # no word holds a silence this long
STRETCH_GAP_FRAMES = 6  # between two things that are said apart, such as dictated letters
FAINT_FRAMES = round(0.5 / FRAME_S)  # a shorter stretch between speech is not looked into
FAINT_RANGE = 10.0  # speech has frames this many times as loud as its pauses; babble has not
CUT_PAUSE_FRAMES = 9  # a window is cut in the middle of its quietest stretch of this length


@dataclass
class SpeechFrames:
    """The frames of a stream that are still needed, each with its probability of being speech.

    Frames are numbered from the start of the stream, and a clip is a `range` of those numbers.
    """

    start: int = 0
    _frames: list[Samples] = field(default_factory=list)
    _probabilities: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def end(self) -> int:
        return self.start + len(self._frames)

    def add(self, frame: Samples, probability: float) -> None:
        self._frames.append(frame)
        self._probabilities.append(probability)

    def copy(self) -> "SpeechFrames":
        return replace(self, _frames=list(self._frames), _probabilities=list(self._probabilities))

    def drop_before(self, frame: int) -> None:
        count = min(max(frame - self.start, 0), len(self))
        del self._frames[:count]
        del self._probabilities[:count]
        self.start += count

    def take_before(self, frame: int) -> "SpeechFrames":
        """Remove the frames before this one, and return them."""
        count = frame - self.start
        taken = SpeechFrames(self.start, self._frames[:count], self._probabilities[:count])
        self.drop_before(frame)
        return taken

    def samples(self, clip: range) -> Samples:
        return np.concatenate(self._frames[clip.start - self.start : clip.stop - self.start])

    def speech(self, end: int) -> NDArray[np.intp]:
        """Return the numbers of the frames before `end` that hold speech."""
        probabilities = np.array(self._probabilities[: max(end - self.start, 0)])
        return self.start + np.flatnonzero(probabilities >= SPEECH_PROBABILITY)

    def speech_in(self, clip: range) -> NDArray[np.intp]:
        """Return the numbers of a clip's frames that hold speech."""
        frames = self.speech(clip.stop)
        return frames[frames >= clip.start]

    def pauses(self, clip: range, min_frames: int = STRETCH_GAP_FRAMES) -> list[range]:
        """Return the pauses inside a clip's speech."""
        runs = _split_at_gaps(self.speech_in(clip), min_frames)
        return [range(int(before[-1]) + 1, int(after[0])) for before, after in pairwise(runs)]

    def is_voiced(self, clip: range) -> bool:
        """Whether the speech in a clip is clearly someone's voice, and not babble or noise."""
        probabilities = np.array(self._probabilities)[self.speech_in(clip) - self.start]
        sure = int((probabilities >= SURE_PROBABILITY).sum())
        return sure >= max(SURE_SHARE * len(probabilities), MIN_SURE_FRAMES)

    def stretches(self, clip: range) -> list[range]:
        """Return the stretches of clear speech between a clip's pauses."""
        runs = _split_at_gaps(self.speech_in(clip), STRETCH_GAP_FRAMES)
        is_sure = np.array(self._probabilities) >= SURE_PROBABILITY
        clear = (run for run in runs if is_sure[run - self.start].sum() >= MIN_SPEECH_FRAMES)
        return [range(int(run[0]), int(run[-1]) + 1) for run in clear]

    def unexplained_sounds(self) -> list[range]:
        """Return the stretches, away from any speech, that rise and fall as speech does."""
        speech = self.speech(self.end).tolist()
        starts = [self.start, *(frame + STRETCH_GAP_FRAMES for frame in speech)]
        stops = [*(frame - STRETCH_GAP_FRAMES for frame in speech), self.end]
        sounds = []
        for clip in map(range, starts, stops):
            if len(clip) >= FAINT_FRAMES:
                levels = np.sort(self.samples(clip).reshape(len(clip), -1).std(axis=1))
                if levels[-MIN_SURE_FRAMES] > FAINT_RANGE * levels[len(levels) // 10]:
                    sounds.append(clip)
        return sounds

    def rescore(self, clip: range, probabilities: Sequence[float]) -> None:
        """Give a clip's frames these probabilities, if by them someone clearly speaks in it."""
        first = clip.start - self.start
        rescored = self.copy()
        rescored._probabilities[first : first + len(clip)] = probabilities
        if any(map(rescored.is_voiced, rescored.stretches(clip))):
            self._probabilities = rescored._probabilities

    def speech_clip(self, end: int, earliest: int = 0) -> range:
        """Return the clip worth recognising before `end`: its speech and a margin, or nothing."""
        speech = self.speech_in(range(earliest, end))
        if len(speech) < MIN_SPEECH_FRAMES:
            return range(0)
        start = max(int(speech[0]) - MARGIN_FRAMES, self.start, earliest)
        return range(start, min(int(speech[-1]) + MARGIN_FRAMES, end))

    def quietest(
        self, earliest: int, latest: int, pause_lengths: Sequence[int] = (CUT_PAUSE_FRAMES,)
    ) -> int:
        """Return the frame in the middle of what is most like a pause of each of these lengths."""
        longest = max(pause_lengths)
        latest = min(latest, self.end - longest // 2)  # what follows the end is no silence
        probabilities = self._probabilities[: latest + longest - self.start]
        bells = [np.hanning(length + 2) for length in pause_lengths]
        smoothed = [np.convolve(probabilities, bell / bell.sum(), "same") for bell in bells]
        speech = np.sum(smoothed, axis=0)
        return earliest + int(speech[earliest - self.start : latest - self.start].argmin())

    def softest(self, clip: range) -> int:
        """Return the frame of least volume, for a cut where the detector finds no pause."""
        power = np.square(self.samples(clip)).reshape(len(clip), -1).mean(axis=1)
        return clip[1 + int(np.convolve(power, np.ones(3), "valid").argmin())]

    def window_end(self, window_frames: int) -> int:
        """Find a pause in the later half of the first window, with a second of audio after it."""
        latest = self.start + window_frames - 1000 // FRAME_MS
        return self.quietest(self.start + window_frames // 2, latest)

    def skipped_from(self, last: TimedWord, end: int, min_frames: int) -> int | None:
        """Return the frame after the last word, if much speech without words follows it.

        Whisper sometimes stops after a sentence though the speech goes on.
        """
        frame = max(round(last.end_s / FRAME_S), self.start + 2 * MARGIN_FRAMES)
        return frame if (self.speech(end) >= frame).sum() > min_frames else None

    def align(self, words: Sequence[TimedWord], clip: range) -> tuple[TimedWord, ...]:
        """Move a clip's words to the stream's time, and trim the pauses counted into them."""
        speech = self.speech(clip.stop)
        aligned: list[TimedWord] = []
        for index, word in enumerate(words):
            word = word.shifted(clip.start * FRAME_S)
            start_s = word.start_s
            end_s = word.end_s
            first, last = np.searchsorted(speech, (start_s / FRAME_S - 1, end_s / FRAME_S))
            frames = speech[first:last]
            if word.is_punctuation and aligned:
                start_s = end_s = aligned[-1].end_s
            elif len(frames):
                runs = _split_at_gaps(frames, WORD_GAP_FRAMES)
                # A pause is counted into the word after it, unless a mark stands for the pause.
                if _is_between_words(words, index) and len(runs[-1]) > 1:
                    run = runs[-1]
                else:
                    run = max(runs, key=len)
                start_s = max(start_s, int(run[0] - 1) * FRAME_S)
                end_s = max(min(end_s, int(run[-1] + 1) * FRAME_S), start_s)
            aligned.append(replace(word, start_s=round(start_s, 3), end_s=round(end_s, 3)))
        return tuple(aligned)


def _split_at_gaps(frames: NDArray[np.intp], gap_frames: int) -> list[NDArray[np.intp]]:
    return np.split(frames, np.flatnonzero(np.diff(frames) > gap_frames) + 1)


def _is_between_words(words: Sequence[TimedWord], index: int) -> bool:
    """Whether a spoken word, and no punctuation, stands on each side of this one."""
    if not 0 < index < len(words) - 1:
        return False
    return not (words[index - 1].is_punctuation or words[index + 1].is_punctuation)
