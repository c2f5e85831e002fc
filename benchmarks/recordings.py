"""Whether a recording's transcript loses or invents words: mixed speakers, repeats and prompts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from benchmarks.corpora import Recording, normalised, recordings
from benchmarks.run import Run
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, level_db, resample, silence
from quickturn.stt.transcriber import Transcript

SEED = 7_316
LONGEST_SENTENCE_S = 12
PAUSES_S = (0.15, 0.3, 0.3, 0.3, 0.6, 1.0)
LEVELS_DB = (-20, -20, -26, -32, -44)
ROOM_LEVEL = 1e-4
TELEPHONE_RATE = 8000
TELEPHONE_BAND_HZ = (300, 3400)
LOST_SHARE = 1 / 3  # a sentence with less than this share of its words is lost
SLACK_S = 0.3


@dataclass(frozen=True)
class Sentence:
    """One speaker's part of a generated recording."""

    source: Recording
    samples: Samples
    start_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + len(self.samples) / LISTENING_RATE

    @property
    def words(self) -> list[str]:
        return normalised(self.source.text, self.source.language).split()

    def words_at_its_time(self, transcript: Transcript) -> list[str]:
        """List the words that a transcript has while this sentence is spoken."""
        words = (word for segment in transcript.segments for word in segment.words)
        during = (w for w in words if self.start_s - SLACK_S < w.end_s < self.end_s + SLACK_S)
        return normalised("".join(word.text for word in during), self.source.language).split()

    def share_in(self, heard: Sequence[str]) -> float:
        """Return the share of its words that are among those heard, in order."""
        blocks = SequenceMatcher(None, self.words, heard, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks) / len(self.words)


def trimmed(samples: Samples) -> Samples:
    """Cut off what is 30 dB below the loudest part, at either end."""
    size = LISTENING_RATE // 50
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    power = np.square(frames).mean(axis=1)
    loud = np.flatnonzero(power > power.max() / 1000)
    return samples[loud[0] * size : (loud[-1] + 1) * size]


def by_telephone(samples: Samples) -> Samples:
    """Pass speech through a telephone's band and G.711."""
    low_hz, high_hz = TELEPHONE_BAND_HZ
    hertz = np.fft.rfftfreq(len(samples), 1 / LISTENING_RATE)
    gain = np.interp(hertz, [low_hz - 100, low_hz, high_hz, high_hz + 200], [0, 1, 1, 0])
    band = np.fft.irfft(np.fft.rfft(samples) * gain, len(samples)).astype(np.float32)
    narrow = resample(band * np.float32(0.5 / np.abs(band).max()), LISTENING_RATE, TELEPHONE_RATE)
    return resample(
        wire.decode(wire.encode(narrow, "pcmu"), "pcmu"), TELEPHONE_RATE, LISTENING_RATE
    )


def _sources(run: Run, folder: str, half: int) -> list[tuple[Recording, Samples]]:
    """Read every other clip of a set. The thresholds were chosen on half 0."""
    clips = run.sample(recordings(run, folder)[half::2], 8)
    read = ((clip, trimmed(clip.samples())) for clip in clips if clip.text)
    return [pair for pair in read if len(pair[1]) <= LONGEST_SENTENCE_S * LISTENING_RATE]


def mixtures(run: Run, seed: int, half: int) -> Iterator[tuple[Samples, list[Sentence]]]:
    """Generate recordings of two to eight speakers in turn. Every other one mixes languages."""
    rng = random.Random(seed)
    english = _sources(run, "speech-en", half)
    short = _sources(run, "questions", half)
    european = _sources(run, "speech-x-en", half)
    mandarin = _sources(run, "speech-zh", half)
    while True:
        for sets in (english, english, short), (english, english, european, european, mandarin):
            parts = [silence(rng.randrange(LISTENING_RATE))]
            sentences = []
            for _ in range(rng.choice((2, 2, 3, 4, 4, 8))):
                source, samples = rng.choice(rng.choice(sets))
                if rng.random() < 0.4:
                    samples = by_telephone(samples)
                samples = samples * np.float32(
                    10 ** ((rng.choice(LEVELS_DB) - level_db(samples)) / 20)
                )
                sentences.append(Sentence(source, samples, sum(map(len, parts)) / LISTENING_RATE))
                parts += [samples, silence(round(rng.choice(PAUSES_S) * LISTENING_RATE))]
            audio = np.concatenate(parts)
            room = np.random.default_rng(rng.getrandbits(32)).normal(0, ROOM_LEVEL, len(audio))
            yield (audio + room).clip(-1, 1).astype(np.float32), sentences
