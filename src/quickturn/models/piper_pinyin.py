"""Piper's Chinese voices that read pinyin: an initial, a final and a tone for each syllable."""

import unicodedata
from pathlib import Path

import numpy as np
from pypinyin.contrib.tone_convert import to_initials

from quickturn.models import pinyin
from quickturn.models.piper import CLOSING, OPENING, PAD, Piper
from quickturn.models.voice import WORD_GAP, Phonemes, SpeechPlan, trimmed

NO_INITIAL = "Ø"
_TONES = "12345"
# These voices know no English, so it is spelled out with the nearest syllables.
_LETTER_NAMES = (
    "ling2,yi1,er4,san1,si4,wu3,liu4,qi1,ba1,jiu3,ei1,bi4,xi1,di4,yi4,ai2 fu5,ji4,ai2 chi5,ai4,"
    "zhei4,kei4,ai2 le5,ai2 mu5,en1,ou1,pi1,ke5 you1,a4 er5,ai2 si5,ti4,you1,wei1,da2 bu5 liu5,"
    "ai2 ke5 si5,wai4,zei4"
)
_SPELLING = dict(zip("0123456789abcdefghijklmnopqrstuvwxyz", _LETTER_NAMES.split(","), strict=True))


class PinyinPiper(Piper):
    """A Piper voice whose symbols are pinyin rather than espeak-ng's phonemes."""

    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__(folder, threads)
        self.language = "zh"

    def phonemes(self, text: str) -> Phonemes:
        symbols: list[str] = []
        for word in pinyin.words(text):
            if word.text in pinyin.PAUSES:
                symbols.append(word.text)
                continue
            symbols.append(WORD_GAP)
            for syllable in word.syllables or _spell_out(word.text):
                initial = to_initials(syllable, strict=False)
                parts = [initial or NO_INITIAL, syllable[len(initial) : -1], syllable[-1]]
                if all(part in self.ids for part in parts):
                    symbols += parts
        return trimmed([symbol for symbol in symbols if symbol in self.ids or symbol == WORD_GAP])

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan:
        groups = [_symbols_of(phoneme) for phoneme in phonemes]
        symbols = [OPENING, *(symbol for group in groups for symbol in group), CLOSING]
        durations, latents = self.latents(symbols, speed)
        group_ends = np.cumsum([0] + [len(group) for group in groups])
        starts = np.cumsum(durations)[group_ends]
        return SpeechPlan(_as_ipa(phonemes), starts, latents)


def _symbols_of(phoneme: str) -> list[str]:
    """Return the model's symbols. Words run together, and a pad follows a syllable or a pause."""
    if phoneme == WORD_GAP:
        return []
    if phoneme in _TONES + pinyin.PAUSES:
        return [phoneme, PAD]
    return [phoneme]


def _spell_out(text: str) -> list[str]:
    letters = unicodedata.normalize("NFD", text.lower())
    return [syllable for letter in letters for syllable in _SPELLING.get(letter, "").split()]


def _as_ipa(phonemes: Phonemes) -> Phonemes:
    """Convert pinyin symbols to IPA, one for one. A tone's time goes to any closing nasal."""
    sounds = list(phonemes)
    for index, tone in enumerate(phonemes):
        if tone in _TONES:
            written, final = phonemes[index - 2 : index]
            initial, vowel, nasal = pinyin.ipa(written.strip(NO_INITIAL) + final + tone)
            sounds[index - 2 : index + 1] = initial or vowel[0], vowel, nasal or vowel[-1]
    return tuple(sounds)
