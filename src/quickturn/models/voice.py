"""The voice interface: text to phonemes, phonemes to a plan of frames, and frames to sound."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Protocol, TypeAlias

import numpy as np

from quickturn.audio.samples import Samples
from quickturn.models.onnx.session import Tensor

# In the voice's own symbols, with WORD_GAP between words.
Phonemes: TypeAlias = tuple[str, ...]
WORD_GAP = " "

# With this many frames either side, a chunk equals the same stretch of the whole.
OVERLAP_FRAMES = 12
GPU_CHUNK_FRAMES = 160  # about 2 s: a run on a GPU costs its launches, whatever its length
# These carry no pitch, so two plans can be joined inside them without a click.
_VOICELESS = frozenset("ptkfθsʃhxɕʂʦʨꭧʰ,;:")

_MAX_DRIFT_PHONEMES = 12  # a match further from its place than this is another word's
_JOIN_CANDIDATES = 8  # how many shared phonemes are searched for a voiceless one


@dataclass(frozen=True)
class SpeechPlan:
    """An utterance's timing and latent frames, which the vocoder has yet to turn into sound."""

    phonemes: Phonemes  # in IPA, one for each of those that were planned
    starts: Tensor  # the frame in which each phoneme starts, and then the end of the last
    latents: Tensor  # [1, channels, frames]

    @property
    def frames(self) -> int:
        return int(self.latents.shape[2])

    def continued_by(self, longer: "SpeechPlan", spoken_frames: int) -> "SpeechPlan":
        """Splice in a plan of more of the sentence, leaving the frames already spoken unchanged."""
        ours, theirs = self._joining_phoneme(longer, spoken_frames)
        leave = self._middle_frame(ours)
        join = longer._middle_frame(theirs)
        later_starts = np.maximum(longer.starts[theirs + 1 :] + leave - join, self.starts[ours])
        return SpeechPlan(
            self.phonemes[:ours] + longer.phonemes[theirs:],
            np.concatenate([self.starts[: ours + 1], later_starts]),
            np.concatenate([self.latents[..., :leave], longer.latents[..., join:]], axis=2),
        )

    def _joining_phoneme(self, longer: "SpeechPlan", spoken_frames: int) -> tuple[int, int]:
        """Find an unspoken phoneme that both plans have, and return its index in each."""
        earliest = int(np.searchsorted(self.starts[:-1], spoken_frames + OVERLAP_FRAMES))
        earliest = min(earliest, len(self.phonemes) - 1)
        matcher = SequenceMatcher(None, self.phonemes, longer.phonemes, autojunk=False)
        shared = []
        for ours, theirs, size in matcher.get_matching_blocks():
            if abs(ours - theirs) < _MAX_DRIFT_PHONEMES:
                unspoken = range(max(earliest - ours, 0), size)
                shared += [(ours + step, theirs + step) for step in unspoken]
        if not shared:
            return earliest, min(earliest, len(longer.phonemes) - 1)
        for ours, theirs in shared[:_JOIN_CANDIDATES]:
            if self.phonemes[ours] in _VOICELESS:
                return ours, theirs
        return shared[0]

    def _middle_frame(self, phoneme: int) -> int:
        return int(self.starts[phoneme] + self.starts[phoneme + 1]) // 2


class Voice(Protocol):
    """A text-to-speech model. The same phonemes at the same speed always give the same sound."""

    language: str
    sample_rate: int
    frame_samples: int
    max_chunk_frames: int  # as many as it renders in one short step

    @property
    def locale(self) -> str:
        """Its language, with the region where that changes how a text is read, as in `en-gb`."""
        return self.language

    def speaking_as(self, speaker: str) -> "Voice":
        """Return one of the speakers that the catalog lists for this voice, sharing its memory."""
        return self

    def phonemes(self, text: str) -> Phonemes:
        """Convert text to phonemes. Numbers and symbols should already be written as words."""

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan:
        """Decide the timing and the latent frames of a whole utterance."""

    def render(self, plan: SpeechPlan, start: int, stop: int) -> Samples:
        """Return the sound of the frames from `start` to `stop`."""


def trimmed(phonemes: list[str]) -> Phonemes:
    """Remove the word gaps at either end."""
    sounds = [index for index, phoneme in enumerate(phonemes) if phoneme != WORD_GAP]
    return tuple(phonemes[sounds[0] : sounds[-1] + 1]) if sounds else ()
