"""What a voice looks like to the rest of the engine: text to phonemes, to a plan, to sound."""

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
# These carry no pitch, so two takes can be joined inside them unheard.
_VOICELESS = frozenset("ptkfθsʃhxɕʂʦʨꭧʰ,;:")


@dataclass(frozen=True)
class SpeechPlan:
    """One take of an utterance, not yet turned into sound."""

    phonemes: Phonemes  # in IPA, one for each of those that were planned
    starts: Tensor  # the frame in which each phoneme starts, and then the end of the last
    latents: Tensor  # [1, channels, frames]

    @property
    def frames(self) -> int:
        return int(self.latents.shape[2])

    def continued_by(self, longer: "SpeechPlan", spoken_frames: int) -> "SpeechPlan":
        """Cross over to a take of more of the sentence, leaving the frames spoken as they were."""
        earliest = int(np.searchsorted(self.starts[:-1], spoken_frames + OVERLAP_FRAMES))
        earliest = min(earliest, len(self.phonemes) - 1)
        matcher = SequenceMatcher(None, self.phonemes, longer.phonemes, autojunk=False)
        pairs = [
            (ours + step, theirs + step)
            for ours, theirs, size in matcher.get_matching_blocks()
            for step in range(size)
            if ours + step >= earliest and abs(ours - theirs) < 12
        ] or [(earliest, min(earliest, len(longer.phonemes) - 1))]
        ours, theirs = next((p for p in pairs[:8] if self.phonemes[p[0]] in _VOICELESS), pairs[0])
        leave, join = (
            int(plan.starts[index] + plan.starts[index + 1]) // 2
            for plan, index in ((self, ours), (longer, theirs))
        )
        rest = np.maximum(longer.starts[theirs + 1 :] + leave - join, self.starts[ours])
        return SpeechPlan(
            self.phonemes[:ours] + longer.phonemes[theirs:],
            np.concatenate([self.starts[: ours + 1], rest]),
            np.concatenate([self.latents[..., :leave], longer.latents[..., join:]], axis=2),
        )


class Voice(Protocol):
    """The same phonemes at the same speed always give the same sound."""

    language: str
    sample_rate: int
    frame_samples: int
    max_chunk_frames: int  # as many as it renders in one short step

    def speaking_as(self, speaker: str) -> "Voice":
        """One of the speakers that the catalog lists for it, in the same memory."""
        return self

    def phonemes(self, text: str) -> Phonemes:
        """`text` is as `speech.spoken` leaves it."""

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan: ...

    def render(self, plan: SpeechPlan, start: int, stop: int) -> Samples:
        """The sound of the frames from `start` to `stop`."""


def trimmed(phonemes: list[str]) -> Phonemes:
    """Without gaps at either end."""
    sounds = [index for index, phoneme in enumerate(phonemes) if phoneme != WORD_GAP]
    return tuple(phonemes[sounds[0] : sounds[-1] + 1]) if sounds else ()
