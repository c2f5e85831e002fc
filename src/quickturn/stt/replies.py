"""Notices a quick reply in another language, which comes too soon to start an utterance.

Where several languages are named, a caption waits at each short pause until the speech after it has
been recognised alone. If that is in another language, the utterance ends at the pause.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from quickturn.models.recogniser import Hypothesis
from quickturn.stt.speech_frames import SpeechFrames

REPLY_GAP_FRAMES = 3  # the detector's silence is about 0.1 s shorter than the speakers'
# Frames of speech after the pause: the fewest that tell a language, those before the first look,
# those between looks, and the most that are waited for.
FEWEST_FRAMES = 6
FIRST_LOOK_FRAMES = 16
LOOK_EVERY_FRAMES = 8
MOST_FRAMES = 48
# The probability that settles it early, and that which a change needs once no more will be heard.
SURE = 0.97
LIKELY = 0.8


@dataclass(frozen=True)
class Look:
    """The speech after a pause, to be recognised alone."""

    pause: range
    clip: range
    is_last: bool  # the speech has stopped again, or is as long as is worth waiting for


class ReplyWatch:
    """Keeps track of which pauses of an utterance have been looked past."""

    def __init__(self) -> None:
        self._passed_to = 0  # the pauses before this frame are followed by the same language
        self._looked_to = 0
        self.change: range | None = None  # a pause that is followed by another language

    def next_pause(self, speech: NDArray[np.intp]) -> range | None:
        """Return the first pause between these frames of speech that has not been passed."""
        is_pause = np.diff(speech) > REPLY_GAP_FRAMES
        before = np.flatnonzero(is_pause & (speech[1:] > self._passed_to))
        return range(speech[before[0]] + 1, speech[before[0] + 1]) if len(before) else None

    def look(self, audio: SpeechFrames, pause: range, end: int, *, must: bool) -> Look | None:
        """Return a look past the pause if one is due. With `must`, no audio follows `end`."""
        speech = audio.speech_in(range(pause.stop, min(end, pause.stop + MOST_FRAMES)))
        following = audio.pauses(range(pause.stop, speech[-1] + 1), REPLY_GAP_FRAMES)
        speech_end = following[0].start if following else int(speech[-1]) + 1
        has_stopped = must or bool(following) or end - speech_end >= REPLY_GAP_FRAMES
        is_last = has_stopped or speech_end - pause.stop >= MOST_FRAMES
        if is_last and speech_end - pause.stop < FEWEST_FRAMES:
            self.let_pass(pause)
            return None
        due_at = max(pause.stop + FIRST_LOOK_FRAMES, self._looked_to + LOOK_EVERY_FRAMES)
        if not is_last and speech_end < due_at:
            return None
        clip = range(middle(pause), min(speech_end + REPLY_GAP_FRAMES, end))
        return Look(pause, clip, is_last)

    def judge(self, look: Look, heard: Hypothesis, language: str) -> None:
        """Take what was heard in a look, after an utterance in `language`."""
        self._looked_to = look.clip.stop
        differs = bool(heard.text) and heard.language != language
        if differs and heard.language_probability >= (LIKELY if look.is_last else SURE):
            self.change = look.pause
        elif look.is_last or (heard.text and heard.language_probability >= SURE):
            self.let_pass(look.pause)

    def let_pass(self, pause: range) -> None:
        self._passed_to = pause.stop


def middle(pause: range) -> int:
    """Return the frame at which a pause is shared between the speech on either side."""
    return (pause.start + pause.stop + 1) // 2
