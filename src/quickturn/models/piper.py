"""Piper voices, and the espeak-ng phonemiser that comes with Piper."""

import json
import threading
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from piper.phonemize_espeak import ESPEAK_DATA_DIR, EspeakPhonemizer

from quickturn.audio.samples import Samples
from quickturn.models.native_paths import plain_folder
from quickturn.models.onnx.providers import graphs_of
from quickturn.models.onnx.session import OnnxSession, Tensor
from quickturn.models.voice import (
    GPU_CHUNK_FRAMES,
    OVERLAP_FRAMES,
    WORD_GAP,
    Phonemes,
    SpeechPlan,
    Voice,
    trimmed,
)
from quickturn.text.languages import spoken_code

# espeak-ng skips these marks, where a voice should pause.
_WIDE_MARKS = str.maketrans(
    {wide: f"{mark} " for wide, mark in zip("，、。？！：；", ",,.?!:;", strict=True)}
)
_espeak_lock = threading.Lock()  # espeak-ng keeps its voice in a global

PAD = "_"
OPENING = "^"
CLOSING = "$"
NOISE_VALUES = 16_381  # the graph repeats them; a prime, so that no two channels get the same


@cache
def _espeak() -> EspeakPhonemizer:
    return EspeakPhonemizer(plain_folder(ESPEAK_DATA_DIR))


def espeak_phonemes(
    text: str, voice: str, clusters: set[tuple[str, ...]] | None = None
) -> list[str]:
    """Convert text to IPA. Each code point is a phoneme, except that each of `clusters` is one."""
    with _espeak_lock:
        sentences = _espeak().phonemize(voice, text.translate(_WIDE_MARKS), clusters)
    return [phoneme for sentence in sentences for phoneme in (*sentence, WORD_GAP)]


class Piper(Voice):
    """A `Voice` that runs a Piper model in two parts: a planner, and a vocoder for each chunk."""

    max_chunk_frames = 96

    def __init__(self, folder: Path, threads: int) -> None:
        config = json.loads((folder / "voice.json").read_bytes())
        graphs = graphs_of(folder)
        self._planner = OnnxSession(graphs / "planner.onnx", threads)
        self._vocoder = OnnxSession(graphs / "vocoder.onnx", threads)
        if self._vocoder.on_gpu:
            self.max_chunk_frames = GPU_CHUNK_FRAMES
        self._espeak_voice: str = config.get("espeak", {}).get("voice", "")
        self._clusters = set(map(tuple, config.get("vowel_clusters") or ()))
        self.ids: dict[str, int] = {p: ids[0] for p, ids in config["phoneme_id_map"].items()}
        self._speaker = np.array([config.get("default_speaker_id", 0)], np.int64)
        self.scales: dict[str, float] = config["inference"]
        self.sample_rate = config["audio"]["sample_rate"]
        self.frame_samples = config.get("hop_length", 256)
        family = config.get("language", {}).get("family")
        self.language = spoken_code(family or self._espeak_voice)
        # Not by espeak's voice: some American models were trained on its British one.
        self._is_british: bool = config.get("language", {}).get("code") == "en_GB"

    @property
    def locale(self) -> str:
        return "en-gb" if self._is_british else self.language

    def phonemes(self, text: str) -> Phonemes:
        phonemes = espeak_phonemes(text, self._espeak_voice, self._clusters)
        return trimmed([phoneme for phoneme in phonemes if phoneme in self.ids])

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan:
        symbols = [OPENING, PAD]
        for phoneme in phonemes:
            symbols += [phoneme, PAD]
        durations, latents = self.latents([*symbols, CLOSING], speed)
        # In the sound, a phoneme starts with the pad before it.
        starts = np.cumsum(durations)[:-1:2]
        return SpeechPlan(phonemes, starts, latents)

    def render(self, plan: SpeechPlan, start: int, stop: int) -> Samples:
        first = max(start - OVERLAP_FRAMES, 0)
        size = self.frame_samples
        inputs = [plan.latents[..., first : stop + OVERLAP_FRAMES], self._speaker]
        [audio] = self._vocoder(*inputs[: len(self._vocoder.inputs)])
        return audio.ravel()[(start - first) * size : (stop - first) * size]

    def latents(self, symbols: list[str], speed: float) -> tuple[Tensor, Tensor]:
        """Run the planner. Return the number of frames that each symbol lasts, and the frames."""
        ids = np.array([[self.ids[symbol] for symbol in symbols]], np.int64)
        length_scale = self.scales["length_scale"] / speed
        scales = [self.scales["noise_scale"], length_scale, self.scales["noise_w"]]
        random = np.random.default_rng(zlib.crc32(ids.tobytes()))  # the same text, the same sound
        inputs: list[Tensor] = [
            random.standard_normal(NOISE_VALUES, np.float32),
            ids,
            np.array([len(symbols)], np.int64),
            np.array(scales, np.float32),
            self._speaker,  # only a voice of many speakers takes it
        ]
        durations, latents = self._planner(*inputs[: len(self._planner.inputs)])
        return durations.ravel(), latents
