"""Text to speech: the intelligibility and the speed of streamed voices, and their mouth shapes."""

import asyncio
import json
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from benchmarks.corpora import error_rate, news, recordings
from benchmarks.processes import ASR, CALLER_VOICE, LLM, VOICE, open_engine
from benchmarks.run import Run, ms_since, percentile
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.conversation.events import Item, ReplyAudio, ReplyEnded
from quickturn.conversation.options import Replying
from quickturn.models.chat import Sampling
from quickturn.models.kokoro import CONFIG, SAMPLE_RATE
from quickturn.models.onnx.session import OnnxSession
from quickturn.tts.normalise import normalise
from quickturn.tts.synthesiser import Synthesiser
from quickturn.tts.visemes import SILENCE, Viseme, merged

KOKORO = "kokoro-82m"

VISEME_RATE = 24_000
WINDOW_SAMPLES = 240
SEARCH_MS = 100  # an edge with nothing like it in the sound this near counts as this far out
QUIET_DB = 35
MIN_PAUSE_MS = 60
HISSES = {"SS", "CH"}
VOWELS = {"aa", "E", "ih", "oh", "ou"}


def streamed_speech(run: Run) -> None:
    """Speak replies as they are written and in whole sentences, and recognise both again."""
    questions = run.sample(recordings(run, "questions"), 1)
    said = []
    streamed = []
    whole = []
    with open_engine(asr=ASR, llm=LLM, voice=VOICE) as engine:
        engine.warm()
        for question in questions:
            text, samples = asyncio.run(_spoken_reply(engine, question.text))
            said.append((text, "en"))
            streamed.append(engine.transcribe(samples, language="en").text)
            samples = engine.speak(text, sample_rate=LISTENING_RATE).samples
            whole.append(engine.transcribe(samples, language="en").text)
    whole_errors = error_rate(said, whole)
    run.figure("Whole sentences: word errors, %", whole_errors)
    run.figure("As written: word errors, %", error_rate(said, streamed), at_most=whole_errors)


async def _spoken_reply(engine: Engine, question: str) -> tuple[str, Samples]:
    sampling = Sampling(max_tokens=48)
    options = Replying(engine.settings.instructions, sampling, sample_rate=LISTENING_RATE)
    chunks = []
    async with engine.conversation() as conversation:
        conversation.add(Item("question", "user", question))
        await conversation.respond(options)
        async for event in conversation.events():
            if isinstance(event, ReplyAudio):
                chunks.append(event.samples)
            elif isinstance(event, ReplyEnded):
                return event.item.text, np.concatenate(chunks)
    raise RuntimeError("The conversation ended before its reply.")


@dataclass(frozen=True)
class TimedSpeech:
    """One synthesised sentence at 16 kHz."""

    samples: Samples
    first_sound_ms: float  # with the silence that it opens with
    work_ms: float


def chinese_speech(run: Run) -> None:
    """Synthesise Mandarin with streamed Kokoro, and with its ONNX export as others run it."""
    texts = [f"{clip.text}。" for clip in recordings(run, "speech-zh")[: run.size(32, 1)]]
    with open_engine(asr="openai/whisper-small", voice=KOKORO) as engine:
        engine.speak("你好。")
        ours = [asyncio.run(_stream_chinese(engine, text)) for text in texts]
        run.heading("quickturn")
        _report_chinese(run, engine, texts, ours, most_errors=15)

        theirs = asyncio.run(_run_whole_export(engine, Path(run.peer("kokoro")), texts))
        run.heading("The ONNX export, whole")
        _report_chinese(run, engine, texts, theirs, most_errors=None)


def _report_chinese(
    run: Run, engine: Engine, texts: list[str], takes: list[TimedSpeech], most_errors: float | None
) -> None:
    heard = []
    for take in takes:
        clip = np.concatenate([silence(LISTENING_RATE // 3), take.samples])
        # Whisper writes some numbers as digits, and the sentences have them in characters.
        heard.append(normalise(engine.transcribe(clip, language="zh").text, "zh"))
    errors = error_rate([(text, "zh") for text in texts], heard)
    work_s = sum(take.work_ms for take in takes) / 1000
    audio_s = sum(len(take.samples) for take in takes) / LISTENING_RATE
    run.figure("Character errors, %", errors, at_most=most_errors)
    run.percentiles("First sound", [take.first_sound_ms for take in takes])
    run.figure("Work for a second of audio, s", work_s / audio_s)
    run.figure("Work for a sentence, s", work_s / len(takes))


async def _stream_chinese(engine: Engine, text: str) -> TimedSpeech:
    started_s = time.perf_counter()
    chunks = []
    arrivals_ms = []
    async for chunk in engine.aspeak(text, language="zh", sample_rate=LISTENING_RATE):
        arrivals_ms.append(ms_since(started_s))
        chunks.append(chunk)
    return TimedSpeech(np.concatenate(chunks), arrivals_ms[0], ms_since(started_s))


async def _run_whole_export(engine: Engine, export: Path, texts: list[str]) -> list[TimedSpeech]:
    """Run the published graph on the same phonemes and speaker, a sentence at a time."""
    voice = await engine.models.voice()
    folder = engine.models.store.path(KOKORO)
    config = json.loads((folder / CONFIG).read_bytes())
    styles = np.load(folder / "styles.npy")
    speaker = config["speakers"].index(engine.models.store.speaker(KOKORO))
    session = OnnxSession(export, engine.models.threads)
    takes = []
    for text in texts:
        started_s = time.perf_counter()
        ids = [config["ids"][phoneme] for phoneme in voice.phonemes(normalise(text, "zh"))]
        style = styles[speaker, len(ids) - 1][None]
        samples = session(np.array([[0, *ids, 0]]), style, np.ones(1, "f"))[0].ravel()
        work_ms = ms_since(started_s)
        quiet_ms = 1000 * float(np.argmax(samples > 0.01)) / SAMPLE_RATE
        heard = resample(samples, SAMPLE_RATE, LISTENING_RATE)
        takes.append(TimedSpeech(heard, work_ms + quiet_ms, work_ms))
    return takes


def visemes(run: Run) -> None:
    """Measure the delay that mouth shapes add, and how far their edges are from the sound's."""
    for voice, language, lines in (VOICE, "en", 12), (CALLER_VOICE, "en", 12), (KOKORO, "zh", 5):
        run.heading(voice)
        with run.optional(), open_engine(voice=voice) as engine:
            _measure_visemes(run, engine, news(run, language)[: run.size(lines, 1)])


def _measure_visemes(run: Run, engine: Engine, texts: list[str]) -> None:
    lateness_ms = defaultdict(list)  # by kind of edge
    delays_ms = []
    for text in texts:
        samples, shapes, chunk_delays_ms = asyncio.run(_speak_with_shapes(engine, text))
        delays_ms += chunk_delays_ms
        edges_ms = _edges_in_sound(samples)
        for before, after in pairwise(shapes):
            if kind := _edge_kind(before, after):
                offsets_ms = [*(after.start_ms - edges_ms[kind]), SEARCH_MS]
                lateness_ms[kind].append(float(min(offsets_ms, key=abs)))
    errors_ms = [abs(ms) for of_kind in lateness_ms.values() for ms in of_kind]
    run.figure("Edges", len(errors_ms))
    run.figure("Error: p50, ms", percentile(errors_ms, 50), at_most=20)
    run.figure("Error: mean, ms", mean(errors_ms), at_most=20)
    run.figure("Error: p90, ms", percentile(errors_ms, 90))
    for kind, signed_ms in sorted(lateness_ms.items()):
        run.figure(f"Lateness, {kind}: p50, ms", percentile(signed_ms, 50))
    run.figure("Delay added to a chunk: p50, ms", percentile(delays_ms, 50))
    run.figure("Delay added to a chunk: p99, ms", percentile(delays_ms, 99), at_most=5)


async def _speak_with_shapes(
    engine: Engine, text: str
) -> tuple[Samples, list[Viseme], list[float]]:
    """Return the sound, its mouth shapes, and the milliseconds that each chunk's shapes took."""
    speaker = Synthesiser(await engine.models.voice(), engine.models.scheduler, 1.0, VISEME_RATE)
    speaker.write(text)
    speaker.finish()
    chunks = []
    shapes: list[Viseme] = []
    delays_ms = []
    start_s = 0.0
    async for chunk in speaker.audio():
        end_s = start_s + len(chunk) / VISEME_RATE
        started_s = time.perf_counter()
        shapes += speaker.timeline.visemes(start_s, end_s)
        delays_ms.append(ms_since(started_s))
        chunks.append(chunk)
        start_s = end_s
    return np.concatenate(chunks), merged(shapes), delays_ms


def _edge_kind(before: Viseme, after: Viseme) -> str | None:
    """Name the edge between two shapes, if it is of a kind that shows in the sound."""
    if before.name in VOWELS and after.name in HISSES:
        return "vowel to hiss"
    if before.name in HISSES and after.name in VOWELS:
        return "hiss to vowel"
    if before.name == SILENCE and before.start_ms > 0:
        return "end of a pause"
    return None


def _edges_in_sound(samples: Samples) -> dict[str, NDArray[Any]]:
    """Find the milliseconds at which each kind of edge occurs, from the samples alone.

    Between a hiss (s, z, sh, ch, j) and a vowel the energy moves across 3 kHz, and where a pause
    ends it rises.
    """
    padded = np.pad(samples, WINDOW_SAMPLES // 2)
    windows = sliding_window_view(padded, WINDOW_SAMPLES)[:: VISEME_RATE // 1000]  # one each ms
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW_SAMPLES))) ** 2
    is_treble = np.fft.rfftfreq(WINDOW_SAMPLES, 1 / VISEME_RATE) >= 3000
    smoothing = np.ones(9) / 9
    low = np.convolve(power[:, ~is_treble].sum(1), smoothing, "same")
    high = np.convolve(power[:, is_treble].sum(1), smoothing, "same")
    hissing = np.diff((high > low).astype(int))
    loud = np.flatnonzero(low + high > np.percentile(low + high, 95) * 10 ** (-QUIET_DB / 10))
    return {
        "vowel to hiss": np.flatnonzero(hissing > 0),
        "hiss to vowel": np.flatnonzero(hissing < 0),
        "end of a pause": loud[1:][np.diff(loud) > MIN_PAUSE_MS],
    }
