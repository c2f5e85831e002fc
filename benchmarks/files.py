"""Files as they come: containers' clocks, speakers on channels, and cues in two languages."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import partial
from itertools import islice, product

import numpy as np

from benchmarks.corpora import Recording, error_rate, news, recordings
from benchmarks.processes import ASR, T5, firefox_models, open_engine
from benchmarks.run import Run, percent, percentile, timed
from quickturn import Engine
from quickturn.audio.channels import Channels
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.interpreting.cues import Cue, cues
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.options import InterpreterOptions
from quickturn.models.recogniser import TimedWord, spread
from quickturn.models.translator import AlignmentLink
from quickturn.stt.transcriber import Transcript, TranscriptSegment, attach_punctuation, segment_of
from quickturn.text.sentences import folded_words
from tests.harness.media import CODECS, SoundTrack, in_room, placed, quieter, stacked, video

CLIP_S = 30
SCENE_S = 16
SPOKEN_CHARACTERS_PER_S = 15
SENTENCE_PAUSE_S = 0.5

# Each gives the player's time for a time in the recording, or None where its packets are lost.
CLOCKS: dict[str, Callable[[float], float | None]] = {
    "starts 5 s late": lambda time_s: time_s + 5,
    "loses 6 s": lambda time_s: None if 9 < time_s < 15 else time_s,
    "loses 0.15 s in every 3": lambda time_s: None if time_s % 3 > 2.85 else time_s,
    "jumps 2 hours": lambda time_s: time_s + 7200 * (time_s > 15),
    "drifts by 2%": lambda time_s: time_s * 1.02,
}


def clocks(run: Run) -> None:
    """Compare word times in videos with those of the same sound in a plain recording."""
    clips = run.sample(recordings(run, "long-form"), 1)
    with open_engine(asr=ASR) as engine:
        sounds = [clip.samples()[: CLIP_S * LISTENING_RATE] for clip in clips]
        plain = [_words(engine.transcribe(sound, language="en")) for sound in sounds]
        for shift, (name, clock) in enumerate(CLOCKS.items()):
            run.heading(f"Sound that {name}")
            errors_s: list[float] = []
            for number, format in enumerate(CODECS):
                clip = (number + shift) % len(clips)
                data = video(format, SoundTrack(sounds[clip], clock=clock), start_s=number)
                heard = _words(engine.transcribe(data, language="en"))
                errors_s += _time_errors(plain[clip], heard, clock)
            run.figure("Words in MKV, MP4, TS and WebM", len(errors_s))
            run.figure("Error of a word's start: p50, s", percentile(errors_s, 50))
            run.figure("Error of a word's start: p95, s", percentile(errors_s, 95), at_most=0.3)
            run.figure("Words within 0.3 s, %", percent([error <= 0.3 for error in errors_s]))


def _words(transcript: Transcript) -> list[TimedWord]:
    return [word for segment in transcript.segments for word in segment.words]


def _time_errors(
    plain: Sequence[TimedWord], heard: Sequence[TimedWord], clock: Callable[[float], float | None]
) -> Iterator[float]:
    """Yield how far each word that is in both transcripts starts from where a player has it."""
    kept = [(word, at_s) for word in plain if (at_s := clock(word.start_s)) is not None]
    expected = [tuple(folded_words(word.text)) for word, _ in kept]
    found = [tuple(folded_words(word.text)) for word in heard]
    for first, second, count in SequenceMatcher(None, expected, found, False).get_matching_blocks():
        for step in range(count):
            yield abs(heard[second + step].start_s - kept[first + step][1])


@dataclass
class Scene:
    """Two people's speech, some noises, and a source of chance, to be laid on channels."""

    first: Samples
    second: Samples
    texts: tuple[str, str]
    noises: Sequence[Samples]
    chance: np.random.Generator

    def between(self, low: float, high: float) -> float:
        return float(self.chance.uniform(low, high))

    def noise(self, under_db: float) -> Samples:
        """Return one of the noises, this much under the first voice."""
        noise = self.noises[int(self.chance.integers(len(self.noises)))]
        noise = np.roll(np.resize(noise, len(self.first)), self.chance.integers(len(noise)))
        return quieter(noise * (self.first.std() / noise.std()), under_db)

    def leak(self, voice: Samples) -> Samples:
        """Return a voice as another person's microphone has it."""
        return quieter(in_room(voice, self.chance, 0), self.between(12, 30), self.between(0, 0.01))

    def echo(self, voice: Samples) -> Samples:
        """Return a voice as a telephone line sends it back."""
        return quieter(voice, self.between(12, 30), self.between(0.05, 0.35))

    def room(self, voice: Samples) -> Samples:
        return in_room(voice, self.chance, self.between(-5, 10))

    @property
    def both(self) -> Samples:
        return self.first + self.second


ONE_TRANSCRIPT: dict[str, Callable[[Scene], list[Samples]]] = {
    "dual mono": lambda s: [s.both, s.both],
    "one channel inverted": lambda s: [s.both, -quieter(s.both, s.between(0, 3))],
    "one channel empty": lambda s: [s.both, s.noise(50)],
    "a panned voice": lambda s: [quieter(s.first, s.between(3, 20)), s.first],
    "two voices panned a little": lambda s: [
        s.first + quieter(s.second, s.between(2, 6)),
        s.second + quieter(s.first, s.between(2, 6)),
    ],
    "a bleeding voice": lambda s: [s.first, s.leak(s.first) + s.noise(40)],
    "a voice and its echo": lambda s: [s.first, s.echo(s.first) + s.noise(40)],
    "two microphones in a room": lambda s: [s.room(s.both) + s.noise(25) for _ in range(2)],
    "voices over wide noise": lambda s: [s.both + s.noise(s.between(3, 15)) for _ in range(2)],
    "a voice beside noise": lambda s: [s.noise(s.between(0, 15)), s.first],
}
TWO_SPEAKERS: dict[str, Callable[[Scene], list[Samples]]] = {
    "a speaker on each channel": lambda s: [s.first, s.second],
    "one of them far quieter": lambda s: [s.first, quieter(s.second, s.between(10, 25))],
    "each with noise": lambda s: [s.first + s.noise(15), s.second + s.noise(15)],
    "each with the other's echo": lambda s: [
        s.first + s.echo(s.second),
        s.second + s.echo(s.first),
    ],
    "each bleeding into the other": lambda s: [
        s.first + s.leak(s.second) + s.noise(35),
        s.second + s.leak(s.first) + s.noise(35),
    ],
}


def scenes(run: Run, folder: str, seed: int) -> Iterator[Scene]:
    """Yield pairs of speakers without end. The second starts during or just after the first."""
    chance = np.random.default_rng(seed)
    clips = recordings(run, folder)
    noises = [noise.samples() for noise in recordings(run, "noise")]

    def voice(clip: Recording) -> Samples:
        samples = clip.samples()
        return samples * np.float32(0.05 / samples.std())

    while True:
        one, other = (clips[number] for number in chance.choice(len(clips), 2, replace=False))
        first = voice(one)
        second = voice(other)
        start_s = chance.uniform(0, 1.3) * len(first) / LISTENING_RATE
        length_s = max(len(first) / LISTENING_RATE, start_s + len(second) / LISTENING_RATE)
        if length_s <= SCENE_S:
            laid = (
                placed((0, first), length_s=length_s),
                placed((start_s, second), length_s=length_s),
            )
            yield Scene(*laid, (one.text, other.text), noises, chance)


def channels(run: Run) -> None:
    """Count the right decisions on generated stereo, and the word errors of two speakers."""
    count = run.size(12, 1)
    sets = [scenes(run, folder, seed=5) for folder in ("speech-x-en", "speech-zh", "questions")]
    with open_engine(asr=ASR) as engine:
        for kinds, speakers in (ONE_TRANSCRIPT, 1), (TWO_SPEAKERS, 2):
            run.heading(f"Heard as {speakers}, of {count} each")
            for name, lay in kinds.items():
                laid = (stacked(lay(next(sets[number % len(sets)]))) for number in range(count))
                run.figure(name, sum(_speakers_in(engine, rows) == speakers for rows in laid))

        run.heading("Word errors of two speakers, %")
        english = scenes(run, "speech-en", seed=2)
        talks = [next(english) for _ in range(run.size(6, 1))]
        said = [(text, "en") for talk in talks for text in talk.texts]
        voices = [voice for talk in talks for voice in (talk.first, talk.second)]
        alone = [engine.transcribe(voice, language="en").text for voice in voices]
        run.figure("each voice in a file of its own", error_rate(said, alone))
        for name, lay in TWO_SPEAKERS.items():
            heard = [text for talk in talks for text in _texts(engine, stacked(lay(talk)))]
            run.figure(name, error_rate(said, heard))


def _speakers_in(engine: Engine, rows: Channels) -> int:
    """Return how many speakers a transcript has, once the channels have been through Opus."""
    segments = engine.transcribe(video("webm", SoundTrack(rows))).segments
    return len({segment.speaker for segment in segments})


def _texts(engine: Engine, rows: Channels) -> list[str]:
    segments = engine.transcribe(video("webm", SoundTrack(rows)), language="en").segments
    return [" ".join(s.text for s in segments if (s.speaker or "A") == each) for each in "AB"]


def stereo_cost(run: Run) -> None:
    """Time ordinary stereo with its channels compared, and with them simply mixed."""
    speech = np.concatenate([clip.samples() for clip in recordings(run, "long-form")])
    with open_engine(asr=ASR) as engine:
        for length_s, gain_db in product(run.sample([8, 240], 1), (0, 12)):
            voice = speech[: length_s * LISTENING_RATE]
            data = video("webm", SoundTrack(stacked([voice, quieter(voice, gain_db)])))
            times_ms: dict[str, list[float]] = {"auto": [], "mix": []}
            for _, mode in product(range(2 if length_s > CLIP_S else 8), times_ms):
                times_ms[mode].append(timed(partial(engine.transcribe, data, channels=mode))[1])
            name = f"{length_s} s, panned by {gain_db} dB: time against a plain mix"
            run.figure(name, min(times_ms["auto"]) / min(times_ms["mix"]))


def bilingual_cues(run: Run) -> None:
    """Cut news sentences and their translations into cues, at a brisk speaker's pace."""
    for target, translator, count in ("pt", str(firefox_models(run)), 500), ("de", T5, 300):
        sentences = spoken_news(run)[-run.size(count, 100) :]
        with open_engine(asr=ASR, translator=translator) as engine:
            texts = [sentence.text for sentence in sentences]
            translated = [each.text for each in engine.translate(texts, to=target, source="en")]
            links = asyncio.run(model_links(engine, texts, translated, target))
        for name, known in ("with the model's links", links), ("without links", []):
            run.heading(f"English above {target}, {name}")
            report_cues(run, cues(sentences, translated, links=known), texts, translated)


def spoken_news(run: Run) -> list[TranscriptSegment]:
    """Time the news sentences as if they were read without a break."""
    sentences = []
    start_s = 0.0
    for text in news(run):
        end_s = start_s + len(text) / SPOKEN_CHARACTERS_PER_S
        words = attach_punctuation(spread(" ".join(text.split()), start_s, end_s))
        sentences.append(segment_of(words, "en"))
        start_s = end_s + SENTENCE_PAUSE_S
    return sentences


async def model_links(
    engine: Engine, texts: Sequence[str], translated: Sequence[str], target: str
) -> list[Sequence[AlignmentLink]]:
    """Align the translations as subtitling does."""
    options = InterpreterOptions(target, "en")
    directions = await Directions.open(engine.models, engine.translation, options)
    pairs = zip(texts, translated, strict=True)
    return await asyncio.gather(*(directions.align("en", *pair) for pair in pairs))


def report_cues(
    run: Run, made: Sequence[Cue], texts: Sequence[str], translated: Sequence[str]
) -> None:
    """Print the cues' reading speeds, and how many words are parted from their translations."""
    speeds = [max(map(len, cue.lines)) / (cue.end_s - cue.start_s) for cue in made]
    run.figure("Cues", len(made))
    run.figure("Characters a second in the longer line: p50", percentile(speeds, 50))
    run.figure("Characters a second in the longer line: p99", percentile(speeds, 99))
    run.figure("Characters a second in the longer line: most", max(speeds))
    run.figure("Cues over 20 characters a second, %", percent([speed > 20 for speed in speeds]))

    lexicon = _lexicon(texts, translated)
    above, below = (
        iter([(word, n) for n, cue in enumerate(made) for word in _folded(cue.lines[side])])
        for side in (0, -1)
    )
    parted = []
    for pair in zip(texts, translated, strict=True):
        source = list(islice(above, len(_folded(pair[0]))))
        target = list(islice(below, len(_folded(pair[1]))))
        for word, cue in source:
            places = [place for other, place in target if other == lexicon.get(word)]
            if len(places) == 1 == _folded(pair[0]).count(word):
                parted.append(places != [cue])
    run.figure("Words whose translation is known", len(parted))
    run.figure("Of those, in another cue than it, %", percent(parted))


def _folded(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _lexicon(texts: Sequence[str], translated: Sequence[str]) -> dict[str, str]:
    """Pair the words that keep occurring in the same sentences, which owes nothing to a model."""
    sources, targets = ([set(_folded(text)) for text in side] for side in (texts, translated))
    source_counts = Counter(word for words in sources for word in words)
    target_counts = Counter(word for words in targets for word in words)
    together = Counter(
        pair for sets in zip(sources, targets, strict=True) for pair in product(*sets)
    )
    scores: dict[str, list[tuple[float, str]]] = {}
    for (source, target), count in together.items():
        dice = 2 * count / (source_counts[source] + target_counts[target])
        if count >= 3 and dice >= 0.7:
            scores.setdefault(source, []).append((dice, target))
    return {source: found[0][1] for source, found in scores.items() if len(found) == 1}
