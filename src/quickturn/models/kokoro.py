"""Kokoro's English and Mandarin voices, rendered a chunk at a time. `kokoro_build.py` says how.

The vocoder's two ends run here in NumPy: the tone that drives it, and the inverse Fourier transform
of the spectra that it writes.
"""

import copy
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quickturn.audio.samples import Samples
from quickturn.models import misaki, pinyin
from quickturn.models.onnx.providers import graphs_of
from quickturn.models.onnx.session import OnnxSession, Tensor
from quickturn.models.voice import GPU_CHUNK_FRAMES, WORD_GAP, Phonemes, SpeechPlan, Voice, trimmed

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 300
# The vocoder writes a short spectrum for each step, of this many samples and this far apart.
WINDOW = 20
HOP = 5
BINS = WINDOW // 2 + 1
STEPS_PER_FRAME = FRAME_SAMPLES // HOP

# As the model was trained.
VOICED_FROM_HZ = 10
TONE_LEVEL = 0.1
VOICED_NOISE = 0.003

_HANN = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
_NOISE = np.random.default_rng(0).standard_normal(4 * SAMPLE_RATE, np.float32)

CONFIG = "kokoro.json"
CONTEXT_FRAMES = 11  # the vocoder's convolutions reach 10.7 frames either way
FRAMES_PER_DURATION = 2
MAX_PHONEMES = 510
EARLY_FRAMES = 4  # each sound comes this much before the durations say
# The model puts half a second of silence at each end of an utterance. This much of it is kept.
OPENING_FRAMES = {"zh": 3, "en": 8}  # an English hiss starts well ahead of its place
CLAUSE_PAUSE_FRAMES = 10
SENTENCE_PAUSE_FRAMES = 24
LAST_SOUND_FRAMES = 12  # the durations count the closing silence as part of the last sound
# Asked for more speed than this, the model drops sounds. The rest comes from skipping frames.
MAX_PLANNED_SPEED = {"zh": math.inf, "en": 1.25}

_TONES = {"1": "→", "2": "↗", "3": "↓", "4": "↘", "5": ""}
# By the first letter of a speaker's name. The other speakers' is Mandarin.
ACCENTS: dict[str, misaki.Accent] = {"a": "us", "b": "gb"}


def language_of(speaker: str) -> str:
    """Return a speaker's language."""
    return "en" if speaker[0] in ACCENTS else "zh"


def excitation(pitch_hz: Tensor, harmonics: Tensor, first_step: int, stop_step: int) -> Tensor:
    """Return [steps, magnitudes and phases] of a tone that follows the pitch of each frame.

    A step depends on where it is in the utterance, not on the stretch that is asked for.
    `harmonics` holds the weight of each harmonic, and then a bias.
    """
    at = np.arange(first_step * HOP - WINDOW // 2, (stop_step - 1) * HOP + WINDOW // 2)
    cycles = np.cumsum(pitch_hz, dtype=float) * FRAME_SAMPLES / SAMPLE_RATE
    turn = np.interp((at + 0.5) / FRAME_SAMPLES - 0.5, np.arange(len(cycles)), cycles) % 1
    weights = harmonics[:-1]
    bias = harmonics[-1]
    angles = np.arange(1, len(weights) + 1, dtype="f")[:, None] * (2 * np.pi * turn).astype("f")
    tone = TONE_LEVEL * (np.sin(angles) * weights[:, None]).sum(axis=0)
    noise = _NOISE.take(at, mode="wrap") * np.linalg.norm(weights)
    voiced = pitch_hz.take(at // FRAME_SAMPLES, mode="clip") > VOICED_FROM_HZ
    wave = np.tanh(np.where(voiced, tone + VOICED_NOISE * noise, TONE_LEVEL / 3 * noise) + bias)
    spectra = np.fft.rfft(sliding_window_view(wave, WINDOW)[::HOP] * _HANN)
    return np.concatenate([np.abs(spectra), np.angle(spectra)], axis=1, dtype=np.float32)


def waveform(outputs: Tensor) -> Samples:
    """Overlap and add the windows of all steps. The result starts at the middle of the second."""
    magnitudes = np.exp(outputs[:, :BINS])
    phases = np.sin(outputs[:, BINS:])
    windows = np.fft.irfft(magnitudes * (np.cos(phases) + 1j * np.sin(phases))) * _HANN
    parts = windows.reshape(len(windows), -1, HOP)
    overlap = parts.shape[1]
    hops = sum(parts[overlap - 1 - n : len(parts) - n, n] for n in range(overlap))
    return np.asarray(hops / (np.square(_HANN).sum() / HOP), np.float32).ravel()


class KokoroPlanner:
    """The part of Kokoro before the vocoder: from text to durations, features and pitch."""

    def __init__(self, folder: Path, threads: int) -> None:
        config = json.loads((folder / CONFIG).read_bytes())
        self.speakers: list[str] = config["speakers"]
        self.harmonics = np.array(config["harmonics"], np.float32)
        self._ids: dict[str, int] = config["ids"]
        self._styles = np.load(folder / "styles.npy")  # [speakers, utterance's phonemes, 256]
        self._session = OnnxSession(graphs_of(folder) / "planner.onnx", threads)
        initials = ACCENTS.keys() & {speaker[0] for speaker in self.speakers}
        self._english = {each: misaki.Phonemiser(folder, ACCENTS[each]) for each in initials}

    def phonemes(self, speaker: int, text: str) -> Phonemes:
        """Convert text to the symbols that the model knows, in a speaker's language and accent."""
        english = self._english.get(self.speakers[speaker][0])
        symbols = english(text) if english else "".join(_mandarin_symbols(text))
        return trimmed([symbol for symbol in symbols if symbol in self._ids])

    def style(self, speaker: int, phonemes: Phonemes) -> Tensor:
        """Return a speaker's style vector, which depends on the utterance's length."""
        style: Tensor = self._styles[speaker, len(phonemes) - 1 : len(phonemes)]
        return style

    def __call__(self, speaker: int, phonemes: Phonemes, speed: float) -> tuple[Tensor, Tensor]:
        """Return each phoneme's start, and the frames, whose last channel is pitch in hertz."""
        ids = np.array([[0, *(self._ids[phoneme] for phoneme in phonemes), 0]], np.int64)
        style = self.style(speaker, phonemes)
        durations, features, pitch_hz = self._session(ids, style, np.array([speed], "f"))
        starts = np.cumsum(durations.ravel())[:-1] * FRAMES_PER_DURATION
        return starts, np.concatenate([features, pitch_hz], axis=1)


class Kokoro(Voice):
    """A `Voice` with several speakers of one language. Mandarin ones read English words too."""

    sample_rate = SAMPLE_RATE
    frame_samples = FRAME_SAMPLES
    max_chunk_frames = 36
    _original: "Kokoro"

    def __init__(self, folder: Path, threads: int) -> None:
        self._planner = KokoroPlanner(folder, threads)
        self._vocoder = OnnxSession(graphs_of(folder) / "vocoder.onnx", threads)
        if self._vocoder.on_gpu:
            self.max_chunk_frames = GPU_CHUNK_FRAMES
        self._speaker = 0
        self.language = language_of(self._planner.speakers[0])
        self.phonemes("你好")  # loads the dictionaries, which the event loop must not wait for

    def speaking_as(self, speaker: str) -> Self:
        other = copy.copy(self)
        other._original = self  # which the memory budget then sees to be in use
        other._speaker = self._planner.speakers.index(speaker)
        return other

    @property
    def locale(self) -> str:
        accent = ACCENTS.get(self._planner.speakers[self._speaker][0])
        return f"{self.language}-{accent}" if accent else self.language

    def phonemes(self, text: str) -> Phonemes:
        return self._planner.phonemes(self._speaker, text)

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan:
        starts = []
        latents = []
        frames = 0
        planned_speed = min(speed, MAX_PLANNED_SPEED[self.language])
        # A long code, read digit by digit, can outgrow the model.
        for first in range(0, len(phonemes), MAX_PHONEMES):
            part = phonemes[first : first + MAX_PHONEMES]
            part_starts, part_latents = self._plan_part(part, planned_speed)
            if speed > planned_speed:
                kept = np.arange(0, part_latents.shape[2], speed / planned_speed).astype(int)
                part_starts = np.searchsorted(kept, part_starts)
                part_latents = part_latents.take(kept, axis=2, mode="clip")
            starts.append(part_starts + np.int64(frames))
            latents.append(part_latents)
            frames += part_latents.shape[2]
        end = starts[-1][-1:]
        return SpeechPlan(
            tuple(misaki.IPA.get(phoneme, phoneme) for phoneme in phonemes),
            np.concatenate([*(each[:-1] for each in starts), end]),
            np.concatenate(latents, axis=2),
        )

    def render(self, plan: SpeechPlan, start: int, stop: int) -> Samples:
        first = start - CONTEXT_FRAMES
        last = stop + CONTEXT_FRAMES
        features = plan.latents[0, :-1].take(np.arange(first, last), axis=1, mode="clip")
        steps = first * STEPS_PER_FRAME - 3, last * STEPS_PER_FRAME + 3
        tone = excitation(plan.latents[0, -1], self._planner.harmonics, *steps)
        [outputs] = self._vocoder(features.T.copy(), tone, np.array(self._speaker, np.int64))
        spare_steps = (len(outputs) - (stop - start) * STEPS_PER_FRAME) // 2
        return waveform(outputs)[(spare_steps - 2) * HOP :][: (stop - start) * FRAME_SAMPLES]

    def _plan_part(self, phonemes: Phonemes, speed: float) -> tuple[Tensor, Tensor]:
        """Plan as many phonemes as the model takes at once, and trim the silence at both ends."""
        starts, latents = self._planner(self._speaker, phonemes, speed)
        starts = np.maximum(starts - EARLY_FRAMES, 0)
        first = max(int(starts[0]) - OPENING_FRAMES[self.language], 0)
        pause = SENTENCE_PAUSE_FRAMES if phonemes[-1] in ".?!" else CLAUSE_PAUSE_FRAMES
        last_sound = len(phonemes) - 1
        if last_sound > 0 and phonemes[-1] in pinyin.PAUSES:
            last_sound -= 1
        starts = np.minimum(starts, starts[last_sound] + LAST_SOUND_FRAMES / speed)
        return starts - first, latents[..., first : int(starts[-1] + pause / speed)]


def _mandarin_symbols(text: str) -> Iterator[str]:
    """Yield the sounds of Chinese text in the notation that Kokoro 1.0 was trained on."""
    for word in pinyin.words(text):
        if word.text not in pinyin.PAUSES:
            yield WORD_GAP
        for syllable in word.syllables:
            initial, vowel, nasal = pinyin.ipa(syllable)
            yield initial + vowel + _TONES[syllable[-1]] + nasal
        if word.text in pinyin.PAUSES:
            yield word.text
        elif not word.syllables:
            yield misaki.from_espeak(word.text, "us")
