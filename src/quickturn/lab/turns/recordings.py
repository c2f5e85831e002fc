"""Turns to replay: a manifest's recordings, altered copies of them, and synthesised dialogue."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.lab.clips import Clip, find_clips, read_table, speech_end_s
from quickturn.models.voice import WORD_GAP, Voice
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.text.languages import spoken_code
from quickturn.tts.normalise import normalise

SpokenTurn: TypeAlias = tuple[Samples, float]  # the sound, and when its speech ends in seconds

TELEPHONE_RATE = 8000
MAX_SYNTHESISED_WORDS = 24
# Real callers' pauses are close to log-normal, with a median of 0.3 s and a p90 of 0.85 s.
MEDIAN_PAUSE_S = 0.3
PAUSE_SPREAD = 0.8
# How often a synthesised speaker pauses after a sentence, a comma and any other word.
SENTENCE_PAUSES = 0.8
COMMA_PAUSES = 0.25
WORD_PAUSES = 0.04
FADE_SAMPLES = LISTENING_RATE // 50
_WORD_OR_MARKUP = re.compile(r"<[^>]*>|[^\s<]+")


@dataclass(frozen=True)
class TurnRecording:
    """One whole turn. Every silence before the end of its speech is a pause to wait through."""

    identity: str  # equal only for the same sound
    load: Callable[[], SpokenTurn]
    language: str
    group: str = ""  # groups share no speakers. Synthesised turns are in none
    speaker: str = ""
    prompt: str = ""  # what the assistant said before it
    is_original: bool = False
    checksum: int = 0  # of the original's file


def read_manifest(path: Path) -> list[TurnRecording]:
    """Read the recordings of a table with a `file` column, or of a folder."""
    recordings = []
    for clip in find_clips([path]):
        speaker = clip.columns.get("speaker", "")
        recording = TurnRecording(
            _identity(clip),
            clip.speech,
            spoken_code(clip.language or "en"),
            group=clip.columns.get("group") or speaker or str(clip.source),
            speaker=speaker,
            prompt=clip.columns.get("previous_agent", ""),
            is_original=True,
            checksum=zlib.crc32(clip.data()),
        )
        recordings.append(recording)
    return recordings


def altered_copies(recordings: Sequence[TurnRecording], share: float) -> list[TurnRecording]:
    """Return copies of this share of the recordings, at another speed and in another room."""
    copies = []
    for recording in recordings:
        identity = f"{recording.identity} altered"
        if _random(f"{identity}?").random() < share:
            load = partial(_altered, recording.load, identity)
            copies.append(replace(recording, identity=identity, load=load, is_original=False))
    return copies


def synthesised(
    tables: Sequence[Path], voices: dict[str, Voice], count: int
) -> list[TurnRecording]:
    """Return `count` turns spoken from the tables' `text` columns, an equal share from each."""
    recordings = []
    for path in tables:
        texts = {cells["text"] for _, cells in read_table(path, "text")}
        short = (text for text in texts if len(text.split()) <= MAX_SYNTHESISED_WORDS)
        speakable = (text for text in short if any(map(str.isalnum, _words(text))))
        for text in sorted(speakable, key=_hash)[: count // len(tables)]:
            name = sorted(voices)[_hash(text) % len(voices)]
            identity = f"{name} says {text}"
            load = partial(_altered, partial(_speak, text, voices[name]), identity)
            recordings.append(TurnRecording(identity, load, voices[name].language))
    return recordings


def _identity(clip: Clip) -> str:
    """Describe a clip by things that change whenever its sound or its label does."""
    assert isinstance(clip.source, Path)
    try:
        status = clip.source.stat()
    except OSError as error:
        raise InputError(f"Cannot read {clip.source}: {describe_os_error(error)}.") from None
    return f"{clip.source.name} {status.st_size} {status.st_mtime_ns} {clip.speech_end_s}"


def _hash(text: str) -> int:
    return zlib.crc32(text.encode())


def _random(seed: str) -> Generator:
    """Return a generator that gives the same numbers on every run, so replays can be kept."""
    return np.random.default_rng(_hash(seed))


def _words(text: str) -> list[str]:
    """Return a text's words, without mark-up or the punctuation around each."""
    pieces = _WORD_OR_MARKUP.findall(text)
    return [piece.strip(".,?!") for piece in pieces if not piece.startswith("<")]


def _speak(text: str, voice: Voice) -> SpokenTurn:
    """Say a turn in one take, and put pauses into it as a caller might."""
    random = _random(text)
    words, pauses_after = _choose_pauses(text, random)

    def phonemes(word_count: int) -> tuple[str, ...]:
        return voice.phonemes(normalise(" ".join(words[:word_count]), voice.language))

    plan = voice.plan(phonemes(len(words)), speed=random.uniform(0.9, 1.2))
    samples = resample(voice.render(plan, 0, plan.frames), voice.sample_rate, LISTENING_RATE)
    gaps = [index for index, phoneme in enumerate(plan.phonemes) if phoneme == WORD_GAP]
    cuts = set()
    if gaps:
        for word_count in pauses_after:
            distances = np.abs(np.subtract(gaps, len(phonemes(word_count))))
            nearest_gap = gaps[int(distances.argmin())]
            cuts.add(int(plan.starts[nearest_gap + 1] / plan.frames * len(samples)))
    pieces = []
    for part in np.split(samples, sorted(cuts)):
        fade = np.minimum(np.arange(len(part), 0, -1) / FADE_SAMPLES, 1)
        pause_s = min(random.lognormal(np.log(MEDIAN_PAUSE_S), PAUSE_SPREAD), 1.5)
        pieces += [part * fade, silence(int(pause_s * LISTENING_RATE))]
    turn = np.concatenate([*pieces, silence(LISTENING_RATE)], dtype=np.float32)
    return turn, speech_end_s(turn) or 0


def _choose_pauses(text: str, random: Generator) -> tuple[list[str], set[int]]:
    """Return a text's words, and the numbers of words after which the speaker pauses."""
    words: list[str] = []
    pauses_after: set[int] = set()
    for piece in _WORD_OR_MARKUP.findall(text):
        if not piece.startswith("<"):
            words.append(piece)
        if random.random() < _pause_chance(piece):
            pauses_after.add(len(words))
    if words[-1][-1].isalnum():
        words[-1] += "."
    return words, pauses_after - {0, len(words)}


def _pause_chance(piece: str) -> float:
    if piece.startswith("<"):  # mark-up, such as <pause>
        return 1.0
    if piece[-1] in ".?!":
        return SENTENCE_PAUSES
    return COMMA_PAUSES if piece[-1] == "," else WORD_PAUSES


def _altered(load: Callable[[], SpokenTurn], seed: str) -> SpokenTurn:
    """Load a turn, and change its pitch and pace, bandwidth, room, background and level."""
    random = _random(seed)
    samples, end_s = load()
    rate = int(random.integers(14, 19)) * 1000
    samples = resample(samples, LISTENING_RATE, rate)
    end_s *= rate / LISTENING_RATE

    # Each bandwidth is turned into the other, so that it says nothing about a turn's end.
    narrow = _narrowband(samples)
    is_wide = np.std(samples - narrow) > 0.03 * np.std(samples)
    if random.random() < (0.3 if is_wide else 0.6):
        if is_wide:
            samples = narrow
        else:
            overtones = np.abs(samples) - _narrowband(np.abs(samples))
            samples = samples + overtones * random.uniform(0.5, 2)

    if random.random() < 0.35:
        samples = _reverberated(samples, random)
    peak = max(float(np.abs(samples).max()), 1e-4)
    samples = samples * np.float32(10 ** random.uniform(-1.2, -0.1) / peak)
    speech_level = np.sqrt(np.percentile(samples**2, 95))
    noise = _coloured_noise(len(samples), random) * speech_level / 10 ** random.uniform(1, 2.6)
    return (samples + noise).astype(np.float32), end_s


def _narrowband(samples: Samples) -> Samples:
    """Keep only the frequencies that a telephone carries."""
    narrow = resample(samples, LISTENING_RATE, TELEPHONE_RATE)
    return np.resize(resample(narrow, TELEPHONE_RATE, LISTENING_RATE), len(samples))


def _reverberated(samples: Samples, random: Generator) -> Samples:
    length = int(random.uniform(0.15, 0.45) * LISTENING_RATE)  # in which it fades by 60 dB
    response = random.normal(size=length) * np.logspace(0, -3, length)
    response *= random.uniform(0.15, 0.6) / np.linalg.norm(response)
    response[0] = 1
    size = 1 << (len(samples) + length).bit_length()
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(response, size)
    return np.fft.irfft(spectrum)[: len(samples)].astype(np.float32)


def _coloured_noise(count: int, random: Generator) -> Samples:
    """Return noise from a hiss to a rumble, with a standard deviation of 1."""
    spectrum = np.fft.rfft(random.normal(size=1 << count.bit_length()))
    hertz = np.linspace(0, LISTENING_RATE / 2, len(spectrum))
    noise = np.fft.irfft(spectrum / (hertz + 100) ** random.uniform(0, 1))[:count]
    scaled: Samples = (noise / noise.std()).astype(np.float32)
    return scaled
