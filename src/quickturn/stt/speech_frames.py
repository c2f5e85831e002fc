"""The part of a stream that is still needed, as frames that are each speech or not."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import TimedWord
from quickturn.models.silero import FRAME_MS

FRAME_S = FRAME_MS / 1000
SPEECH_PROBABILITY = 0.35
MIN_SPEECH_FRAMES = 3  # Whisper would invent words for fewer
# Of a clear word's frames nearly all are this sure, and of a café's babble under half.
SURE_PROBABILITY, SURE_SHARE, MIN_SURE_FRAMES = 0.9, 0.7, 6
MARGIN_FRAMES = 10  # kept either side of speech, for soft first and last sounds
SKIPPED_FRAMES = round(3 / FRAME_S)  # of speech with no words
GAP_FRAMES = 4  # no word holds a silence this long
PART_GAP_FRAMES = 6  # between two things that are said apart, such as dictated letters
PAUSE_FRAMES = 9  # a window is cut in the middle of its quietest stretch of this length
LONG_PAUSE_FRAMES = 41


@dataclass
class SpeechFrames:
    """Frames are numbered from the start of the stream."""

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
        return replace(self, _frames=[*self._frames], _probabilities=[*self._probabilities])

    def drop_before(self, frame: int) -> None:
        count = min(max(frame - self.start, 0), len(self))
        del self._frames[:count], self._probabilities[:count]
        self.start += count

    def split(self, frame: int) -> "SpeechFrames":
        """Takes out the frames before this one."""
        count = frame - self.start
        taken = SpeechFrames(self.start, self._frames[:count], self._probabilities[:count])
        self.drop_before(frame)
        return taken

    def speech(self, end: int) -> NDArray[np.intp]:
        """The numbers of the frames before `end` that hold speech."""
        probabilities = np.array(self._probabilities[: max(end - self.start, 0)])
        return self.start + np.flatnonzero(probabilities >= SPEECH_PROBABILITY)

    def is_voiced(self, clip: range) -> bool:
        """Whether the speech in it is clearly someone's voice."""
        frames = self.speech(clip.stop)
        speech = np.array(self._probabilities)[frames[frames >= clip.start] - self.start]
        sure = int((speech >= SURE_PROBABILITY).sum())
        return sure >= max(SURE_SHARE * len(speech), MIN_SURE_FRAMES)

    def stretches(self, clip: range) -> list[range]:
        """The stretches of clear speech in it, between its pauses."""
        frames = self.speech(clip.stop)
        frames = frames[frames >= clip.start]
        runs = np.split(frames, np.flatnonzero(np.diff(frames) > PART_GAP_FRAMES) + 1)
        sure = np.array(self._probabilities) >= SURE_PROBABILITY
        clear = (run for run in runs if sure[run - self.start].sum() >= MIN_SPEECH_FRAMES)
        return [range(int(run[0]), int(run[-1]) + 1) for run in clear]

    def spoken(self, end: int) -> range:
        """What is worth recognising before `end`, which may be nothing."""
        if len(speech := self.speech(end)) < MIN_SPEECH_FRAMES:
            return range(0)
        first, last = int(speech[0]), int(speech[-1])
        return range(max(first - MARGIN_FRAMES, self.start), min(last + MARGIN_FRAMES, end))

    def samples(self, frames: range) -> Samples:
        return np.concatenate(self._frames[frames.start - self.start : frames.stop - self.start])

    def quietest(self, earliest: int, latest: int, pauses: Sequence[int] = (PAUSE_FRAMES,)) -> int:
        """The middle of the stretch that is most like a pause of each of these lengths."""
        latest = min(latest, self.end - max(pauses) // 2)  # what follows the end is no silence
        probabilities = self._probabilities[: latest + max(pauses) - self.start]
        bells = (np.hanning(frames + 2) for frames in pauses)
        speech = np.sum([np.convolve(probabilities, b / b.sum(), "same") for b in bells], axis=0)
        return earliest + int(speech[earliest - self.start : latest - self.start].argmin())

    def window_end(self, window_frames: int) -> int:
        """A pause in the later half of the first window, with a second of audio known after it."""
        latest = self.start + window_frames - 1000 // FRAME_MS
        return self.quietest(self.start + window_frames // 2, latest)

    def skipped_from(self, last: TimedWord, end: int, least: int = SKIPPED_FRAMES) -> int | None:
        """Whisper sometimes stops after a sentence though the speech goes on. This is where."""
        frame = max(round(last.end_s / FRAME_S), self.start + 2 * MARGIN_FRAMES)
        return frame if (self.speech(end) >= frame).sum() > least else None

    def placed(self, words: Sequence[TimedWord], clip: range) -> tuple[TimedWord, ...]:
        """A clip's words in the stream's time, less the pauses that were counted into them."""
        speech, placed = self.speech(clip.stop), list[TimedWord]()
        for index, word in enumerate(word.shifted(clip.start * FRAME_S) for word in words):
            start_s, end_s = word.start_s, word.end_s
            first, last = np.searchsorted(speech, (start_s / FRAME_S - 1, end_s / FRAME_S))
            if word.is_punctuation and placed:
                start_s = end_s = placed[-1].end_s
            elif len(frames := speech[first:last]):
                runs = np.split(frames, np.flatnonzero(np.diff(frames) > GAP_FRAMES) + 1)
                # A pause is counted into the word after it, unless a mark stands for the pause.
                unmarked = index and not words[index - 1].is_punctuation and index + 1 < len(words)
                unmarked = unmarked and not words[index + 1].is_punctuation
                run = runs[-1] if unmarked and len(runs[-1]) > 1 else max(runs, key=len)
                start_s = max(start_s, int(run[0] - 1) * FRAME_S)
                end_s = max(min(end_s, int(run[-1] + 1) * FRAME_S), start_s)
            placed.append(replace(word, start_s=round(start_s, 3), end_s=round(end_s, 3)))
        return tuple(placed)
