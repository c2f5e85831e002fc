"""Whether a recording's transcript loses or invents words: mixed speakers, repeats and prompts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import islice, pairwise

import numpy as np

from benchmarks.corpora import Recording, normalised, recordings, transcript_errors
from benchmarks.processes import ASR, open_engine
from benchmarks.run import Run, percent
from benchmarks.transcription import TURBO
from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples, level_db, resample, silence
from quickturn.stt.transcriber import Transcript
from tests.harness.media import trimmed

SEED = 52_907
LONGEST_SENTENCE_S = 12
PAUSES_S = (0.15, 0.3, 0.3, 0.3, 0.6, 1.0)
LEVELS_DB = (-20, -20, -26, -32, -44)
ROOM_LEVEL = 1e-4
TELEPHONE_RATE = 8000
TELEPHONE_BAND_HZ = (300, 3400)
LOST_SHARE = 1 / 3  # a sentence with less than this share of its words is lost
SLACK_S = 0.3
OPENING_WORDS = 6
PROMPTS = (
    "FlexiSaver, GoldLine Plus, PayWave, Kestrel Mobile.",
    "Your call is important to us, and will be answered shortly.",
    "顺丰速运，订单号，退款。",
)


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
        return self.words_in(self.source.text)

    def words_in(self, text: str) -> list[str]:
        """Split a text into words, spelled as its own are for scoring."""
        return normalised(text, self.source.language).split()

    def words_at_its_time(self, transcript: Transcript) -> list[str]:
        """List the words that a transcript has while this sentence is spoken."""
        words = (word for segment in transcript.segments for word in segment.words)
        during = (w for w in words if self.start_s - SLACK_S < w.end_s < self.end_s + SLACK_S)
        return self.words_in("".join(word.text for word in during))

    def share_in(self, heard: Sequence[str]) -> float:
        """Return the share of its words that are among those heard, in order."""
        blocks = SequenceMatcher(None, self.words, heard, autojunk=False).get_matching_blocks()
        return sum(block.size for block in blocks) / len(self.words)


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


def mixed_speakers(run: Run) -> None:
    """Count the sentences that are missing from generated recordings, whose language is not given.

    A sentence can also be there but misheard, so each poor one is tried alone as well.
    """
    missing = []
    misheard = []
    shares = []
    count = run.size(200, 2)
    with open_engine(asr=ASR) as engine:
        for audio, sentences in islice(mixtures(run, SEED, half=1), count):
            transcript = engine.transcribe(audio)
            for sentence in sentences:
                heard = sentence.words_at_its_time(transcript)
                shares.append(sentence.share_in(heard))
                if len(heard) < LOST_SHARE * len(sentence.words):
                    missing.append((sentence, heard))
                elif shares[-1] < LOST_SHARE:
                    alone = sentence.words_in(engine.transcribe(sentence.samples).text)
                    if sentence.share_in(alone) >= 1 - LOST_SHARE:
                        misheard.append((sentence, heard))
    run.heading(f"{count} recordings, with {len(shares)} sentences")
    run.figure("Sentences with under a third as many words as were said", len(missing), at_most=0)
    _list_sentences(missing)
    run.figure(
        "Others that are two thirds wrong, but two thirds right alone", len(misheard), at_most=0
    )
    _list_sentences(misheard)
    run.figure("Words found, mean over the sentences, %", 100 * float(np.mean(shares)))


def _list_sentences(sentences: Sequence[tuple[Sentence, list[str]]]) -> None:
    for sentence, heard in sentences:
        source = sentence.source
        print(f"    {source.path.stem}: {source.text[:40]!r} as {' '.join(heard)[:40]!r}")


def repeats(run: Run) -> None:
    """Transcribe commands that are said over and over, and count them."""
    rng = random.Random(SEED)
    commands = [pair for pair in _sources(run, "questions", 1) if len(pair[0].text.split()) <= 8]
    right = []
    with open_engine(asr=ASR) as engine:
        for _, samples in run.sample(commands, 1):
            times = rng.choice((3, 7, 12))
            once = np.concatenate([samples, silence(round(rng.choice(PAUSES_S) * LISTENING_RATE))])
            each = len(engine.transcribe(once).text.split())
            every = len(engine.transcribe(np.tile(once, times)).text.split())
            right.append(abs(every - times * each) < each)
    run.figure(f"Of {len(right)} commands, those with the right count, %", percent(right))


def prompts(run: Run, model: str = ASR) -> None:
    """Transcribe noise with prompts, and speech that opens with its prompt's words."""
    noises = [noise.samples() for noise in run.sample(recordings(run, "noise"), 2)]
    clips = run.sample(recordings(run, "speech-en")[1::2], 1)
    with open_engine(asr=model) as engine:
        for title, sounds in ("Noise recordings", noises), ("Other noises", _other_noises(noises)):
            texts = [engine.transcribe(sound, prompt=p).text for sound in sounds for p in PROMPTS]
            with_text = [text for text in texts if text]
            run.figure(
                f"{title}: of {len(texts)} transcripts, those with text", len(with_text), at_most=0
            )
            for text in with_text:
                print(f"    {text!r}")
        plain = [engine.transcribe(clip.path).text for clip in clips]
        openings = [" ".join(text.split()[:OPENING_WORDS]) for text in plain]
        pairs = zip(clips, openings, strict=True)
        prompted = [engine.transcribe(clip.path, prompt=opening).text for clip, opening in pairs]
    errors = transcript_errors(clips, plain)
    run.figure("Word errors with no prompt, %", errors)
    run.figure(
        "With the first words as the prompt, %",
        transcript_errors(clips, prompted),
        at_most=errors + 0.5,
    )


prompts_on_turbo = partial(prompts, model=TURBO)


def _other_noises(noises: Sequence[Samples]) -> list[Samples]:
    """Make more noises: each one by telephone, faint, and in part mixed with the next."""
    mixed = []
    for first, second in pairwise(noises):
        length = min(len(first), len(second)) // 2
        mixed.append((first[-length:] + second[-length:]) / 2)
    faint = [noise * np.float32(0.02) for noise in noises]
    return [*map(by_telephone, noises), *faint, *mixed]
