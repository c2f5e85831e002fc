"""Text to IPA, by the espeak-ng that comes with Piper."""

import threading
from functools import cache

from piper.phonemize_espeak import EspeakPhonemizer

from quickturn.models.synthesis.voice import WORD_GAP

_espeak = cache(EspeakPhonemizer)
# It passes over these, where a voice should pause.
_WIDE_MARKS = str.maketrans(
    {wide: f"{mark} " for wide, mark in zip("，、。？！：；", ",,.?!:;", strict=True)}
)
_lock = threading.Lock()  # it keeps its voice in a global


def espeak_phonemes(
    text: str, voice: str, clusters: set[tuple[str, ...]] | None = None
) -> list[str]:
    """A code point at a time, but for `clusters`, which each count as one phoneme."""
    with _lock:
        sentences = _espeak().phonemize(voice, text.translate(_WIDE_MARKS), clusters)
    return [phoneme for sentence in sentences for phoneme in (*sentence, WORD_GAP)]
