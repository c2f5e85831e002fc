"""The synthetic caller's voice."""

import re
from dataclasses import dataclass

import numpy as np

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.engine import Engine
from quickturn.text.sentences import ends_with_mark, is_punctuation

HESITATION_S = 0.6
TELEPHONE_RATE = 8000
PEAK = 0.5
_HESITATION = re.compile(r"\.{3}(?!\.)|…+")


@dataclass(frozen=True)
class CallerVoice:
    """Speaks a caller's lines. With no `name`, it is the default voice of the language."""

    engine: Engine
    name: str | None = None
    language: str | None = None
    telephone: bool = False  # the sound goes through G.711 at 8 kHz

    async def speak(self, line: str) -> Samples:
        """Return a line's sound at 16 kHz, with a pause at each "..."."""
        *unfinished, last = _HESITATION.split(line)
        # A comma keeps the voice from falling, as it would at the end of a sentence.
        phrases = [phrase if ends_with_mark(phrase) else f"{phrase}," for phrase in unfinished]
        chunks = [silence(1)]
        for phrase in [*phrases, last]:
            if is_punctuation(phrase):
                continue
            if len(chunks) > 1:
                chunks.append(silence(int(HESITATION_S * LISTENING_RATE)))
            speech = self.engine.aspeak(
                phrase.strip(), voice=self.name, language=self.language, sample_rate=LISTENING_RATE
            )
            chunks += [chunk async for chunk in speech]
        samples = np.concatenate(chunks)
        samples *= PEAK / max(np.abs(samples).max(), 1e-3)
        return _over_telephone(samples) if self.telephone else samples


def _over_telephone(samples: Samples) -> Samples:
    sent = wire.encode(resample(samples, LISTENING_RATE, TELEPHONE_RATE), "pcmu")
    return resample(wire.decode(sent, "pcmu"), TELEPHONE_RATE, LISTENING_RATE)
