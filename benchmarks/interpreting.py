"""Live speech translation over the socket, in real time, beside whole-sentence translation."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import mean

import numpy as np

from benchmarks.corpora import NEWS, Recording, chrf, read_table, recordings, transcript_errors
from benchmarks.processes import ASR, CALLER_VOICE, T5, VOICE, firefox_models, open_engine, serve
from benchmarks.run import Run, percent
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.models.silero import FRAME_SAMPLES
from quickturn.stt.captions import Caption
from tests.harness.media import trimmed
from tests.harness.realtime_client import PCM_RATE, Event, over_socket, with_room_noise

PACKET_S = 0.04
LEAD_IN_SAMPLES = int(0.3 * LISTENING_RATE)
TRAIL_SAMPLES = int(1.5 * LISTENING_RATE)
LEVEL_FRAME_SAMPLES = LISTENING_RATE // 100
REPLIES = 60
REPLY_GAPS_S = (0.15, 0.5)
REPLY_PEAK = 0.4
LONGEST_REPLY_S = 8


@dataclass(frozen=True)
class SpokenSentence:
    """A recorded sentence with its reference translation."""

    speech: Samples  # it stops where the speech does
    trail: Samples  # what the recording holds after that
    language: str
    reference: str

    @property
    def end_s(self) -> float:
        return len(self.speech) / LISTENING_RATE

    def live_audio(self) -> Samples:
        """Return the speech and 1.5 s after it, at the socket's rate."""
        trail = np.concatenate([self.trail, with_room_noise(silence(TRAIL_SAMPLES))])
        audio = np.concatenate([self.speech, trail[:TRAIL_SAMPLES]])
        return resample(audio, LISTENING_RATE, PCM_RATE)


@dataclass
class LiveResult:
    """What a listener got for one sentence. Times are from the start of its audio."""

    caption: str = ""
    text: str = ""
    word_times_s: list[float] = field(default_factory=list)  # when each word was committed
    last_word_s: float = 0.0
    first_audio_s: float | None = None
    shown: list[str] = field(default_factory=list)  # with the tentative words
    erased: int = 0  # words that were shown and taken back

    def note(self, event: Event, at_s: float) -> None:
        """Update the result from a server event."""
        match event["type"]:
            case "session.input_transcript.delta":
                self.caption += event["delta"]
            case "session.output_transcript.delta":
                self.text += event["delta"]
                if any(map(str.isalnum, event["delta"])):
                    self.last_word_s = at_s
                self.word_times_s += [at_s] * (len(self.text.split()) - len(self.word_times_s))
            case "quickturn.output_transcript.tentative":
                shown = (self.text + event["text"]).split()
                kept = 0
                while kept < min(len(shown), len(self.shown)) and shown[kept] == self.shown[kept]:
                    kept += 1
                self.erased += len(self.shown) - kept
                self.shown = shown
            case "session.output_audio.delta" if self.first_audio_s is None:
                self.first_audio_s = at_s
            case "error":
                raise RuntimeError(event["error"])


def interpreting(run: Run) -> None:
    """Interpret with a Firefox model, with t5-small, and with Whisper's own translation."""
    with run.optional():
        run.heading("Portuguese to English")
        _measure(run, _recorded(run, {"pt"}, every=1), "en", "text", str(firefox_models(run)))
    with run.optional():
        run.heading("English to German")
        _measure(run, _news_read_aloud(run), "de", "text", T5)
    run.heading("Mandarin into English by ear")
    _measure(run, _recorded(run, {"zh"}, every=1), "en", "speech", T5)
    run.heading("Into English by ear")
    _measure(run, _recorded(run, {"de", "es", "fr", "ca"}, every=7), "en", "speech", T5)


def _recorded(run: Run, languages: set[str], every: int) -> list[SpokenSentence]:
    manifest = run.path("speech-x-en/manifest.tsv")
    rows = [row for row in read_table(manifest) if row["language"] in languages]
    sentences = []
    with open_engine() as engine:
        for row in run.sample(rows[::every], 1):
            samples = Recording(manifest.parent / row["file"], row["text"]).samples()
            speech, trail = _split_at_end_of_speech(engine, samples)
            sentences.append(SpokenSentence(speech, trail, row["language"], row["translation_en"]))
    return sentences


def _news_read_aloud(run: Run) -> list[SpokenSentence]:
    sentences = []
    with open_engine(voice=CALLER_VOICE) as engine:
        for row in run.sample(read_table(run.path(NEWS))[::90], 1):
            read = engine.speak(row["en"], sample_rate=LISTENING_RATE).samples
            samples = np.concatenate([silence(LEAD_IN_SAMPLES), read])
            speech, trail = _split_at_end_of_speech(engine, samples)
            sentences.append(SpokenSentence(speech, trail, "en", row["de"]))
    return sentences


def _split_at_end_of_speech(engine: Engine, samples: Samples) -> tuple[Samples, Samples]:
    """Split a recording into its speech, with a short lead-in, and what follows.

    The end is the last 10 ms within 25 dB of the speech, near where the voice detector lets go.
    """
    detector = asyncio.run(engine.models.voice_activity())
    scores = np.array([probability for _, probability in detector.stream().push(samples)])
    first, last = np.flatnonzero(scores >= 0.5)[[0, -1]] * FRAME_SAMPLES
    start = max(first - LEAD_IN_SAMPLES, 0)
    speech = samples[start : last + FRAME_SAMPLES]
    frames = speech[: len(speech) // LEVEL_FRAME_SAMPLES * LEVEL_FRAME_SAMPLES]
    powers = np.square(frames).reshape(-1, LEVEL_FRAME_SAMPLES).mean(axis=1)
    last_loud = np.flatnonzero(powers > np.percentile(powers, 90) / 10**2.5)[-1]
    end = start + LEVEL_FRAME_SAMPLES * (last_loud + 1)
    return samples[start:end], samples[end:]


def _measure(
    run: Run, sentences: list[SpokenSentence], target: str, path: str, translator: str
) -> None:
    with serve(only="interpret", asr=ASR, voice=VOICE, translator=translator) as server:
        url = server.socket_url("/v1/realtime/translations")
        results = [asyncio.run(_interpret(url, sentence, target, path)) for sentence in sentences]
    pairs = list(zip(results, sentences, strict=True))
    translated = [(result, sentence) for result, sentence in pairs if result.text]
    run.figure(f"Sentences with no translation, of {len(pairs)}", len(pairs) - len(translated))
    _report_lags(run, translated)

    references = [sentence.reference for sentence in sentences]
    with open_engine(asr=ASR, translator=translator) as engine:

        def whole_chrf(path: str) -> float:
            return chrf([_translate_whole(engine, s, target, path) for s in sentences], references)

        baseline = whole_chrf(path)
        run.figure("chrF, whole sentences", baseline)
        if path == "text" and target == "en":
            run.figure("chrF, whole sentences by ear", whole_chrf("speech"))
        if path == "text":  # this shows what is lost in live recognition alone
            texts = [engine.translate(r.caption, to=target, source=s.language) for r, s in pairs]
            score = chrf([translation.text for translation in texts], references)
            run.figure("chrF, whole sentences of the live captions", score)
    run.figure("chrF, live", chrf([r.text for r in results], references), at_least=baseline - 3)


def _report_lags(run: Run, translated: list[tuple[LiveResult, SpokenSentence]]) -> None:
    last_word_ms = []
    first_audio_ms = []
    laals_s = []
    for result, sentence in translated:
        last_word_ms.append(1000 * (result.last_word_s - sentence.end_s))
        if result.first_audio_s is not None:
            first_audio_ms.append(1000 * (result.first_audio_s - sentence.end_s))
        laals_s.append(laal_s(result.word_times_s, sentence.end_s, len(sentence.reference.split())))
    run.percentiles("End of speech to the last translated word", last_word_ms, p50=500)
    if first_audio_ms:
        run.percentiles("End of speech to the first audio", first_audio_ms, p50=700)
    run.figure("LAAL, s", mean(laals_s))
    erased = sum(result.erased for result, _ in translated)
    final = sum(len(result.word_times_s) for result, _ in translated)
    run.figure("Tentative words erased for each final word", erased / final)


def laal_s(delays_s: Sequence[float], source_s: float, reference_words: int) -> float:
    """Return the length-adaptive average lagging. Clock delays make it include computation."""
    pace_s = source_s / max(len(delays_s), reference_words)
    lags_s = []
    for index, delay_s in enumerate(delays_s):
        lags_s.append(delay_s - index * pace_s)
        if delay_s >= source_s:
            break
    return mean(lags_s)


async def _interpret(url: str, sentence: SpokenSentence, target: str, path: str) -> LiveResult:
    audio = {
        "input": {"transcription": {"language": sentence.language}},
        "output": {"language": target},
    }
    samples = sentence.live_audio()
    result = LiveResult()
    async with over_socket(url) as client:
        await client.send("session.update", session={"audio": audio, "quickturn": {"path": path}})
        await client.receive_until("session.updated")

        async def speak() -> None:
            await client.stream(samples, PACKET_S)
            await client.send("session.close")

        started_s = time.perf_counter()
        speaking = asyncio.create_task(speak())
        while True:
            event = await client.receive()
            if event["type"] == "session.closed":
                break
            result.note(event, time.perf_counter() - started_s)
        await speaking
    return result


def _translate_whole(engine: Engine, sentence: SpokenSentence, target: str, path: str) -> str:
    audio = np.concatenate([sentence.speech, sentence.trail])
    if path == "speech":
        return engine.transcribe(audio, language=sentence.language, to_english=True).text
    heard = engine.transcribe(audio, language=sentence.language).text
    return engine.translate(heard, to=target, source=sentence.language).text


def quick_replies(run: Run) -> None:
    """Caption two people, where the second answers in another language within half a second."""
    english = _short_sentences(run, "speech-en") + _short_sentences(run, "questions")
    foreign = _short_sentences(run, "speech-zh") + _short_sentences(run, "speech-x-en")
    chance = random.Random(1)
    in_turn = []
    clips = []
    heard = []
    with open_engine(asr=ASR) as engine:
        for _ in range(run.size(REPLIES, 2)):
            pair = chance.sample([chance.choice(english), chance.choice(foreign)], 2)
            (first, first_speech), (second, second_speech) = pair
            gap = silence(int(chance.uniform(*REPLY_GAPS_S) * LISTENING_RATE))
            parts = silence(LEAD_IN_SAMPLES), first_speech, gap, second_speech
            audio = with_room_noise(np.concatenate([*parts, silence(TRAIL_SAMPLES)]))
            languages = [first.language, second.language]
            events = engine.interpret([audio], among=languages)
            captions = [event for event in events if isinstance(event, Caption) and event.text]
            spoken = groupby(caption.language for caption in captions)
            in_turn.append([language for language, _ in spoken] == languages)
            for clip in first, second:
                clips.append(clip)
                heard.append("".join(c.text for c in captions if c.language == clip.language))
        alone = [engine.transcribe(clip.path, language=clip.language).text for clip in clips]
    run.figure(f"Each in its own language, % of {len(in_turn)}", percent(in_turn), at_least=95)
    run.figure("Errors, %", transcript_errors(clips, heard))
    run.figure("Errors of each sentence alone, %", transcript_errors(clips, alone))


def _short_sentences(run: Run, folder: str) -> list[tuple[Recording, Samples]]:
    """Read every other clip of a set, as the thresholds were chosen on the rest."""
    clips = run.sample(recordings(run, folder)[1::2], 8)
    read = ((clip, trimmed(clip.samples())) for clip in clips if clip.text)
    return [
        (clip, speech * np.float32(REPLY_PEAK / np.abs(speech).max()))
        for clip, speech in read
        if len(speech) <= LONGEST_REPLY_S * LISTENING_RATE
    ]
