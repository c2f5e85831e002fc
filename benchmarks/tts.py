"""Text to speech: the intelligibility and the speed of streamed voices, and their mouth shapes."""

import asyncio
import json
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import cycle, pairwise
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from benchmarks.caller import first_turns, report_turns
from benchmarks.corpora import chat_messages, error_rate, news, recordings, spoken_questions
from benchmarks.processes import (
    ASR,
    CALLER_VOICE,
    LLM,
    VOICE,
    VOICE_AGENT,
    open_engine,
    pull_model,
    run_peer,
    serve,
)
from benchmarks.run import Run, ms_since, percentile, spread
from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, Samples, resample, silence
from quickturn.conversation.events import Item, ReplyAudio, ReplyEnded
from quickturn.conversation.options import Replying
from quickturn.models import self_checks
from quickturn.models.chat import Sampling
from quickturn.models.kokoro import CONFIG, SAMPLE_RATE
from quickturn.models.onnx.session import OnnxSession
from quickturn.models.store.meter import TIMINGS
from quickturn.tts.normalise import normalise
from quickturn.tts.synthesiser import Synthesiser
from quickturn.tts.visemes import SILENCE, Viseme, merged

KOKORO = "kokoro-82m"
KOKORO_ENGLISH = "kokoro-82m-en"
ENGLISH_SPEAKERS = ("af_heart", "am_michael", "bf_emma", "bm_george")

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


def english_speech(run: Run) -> None:
    """Synthesise news and chat with streamed Kokoro, kokoro-onnx and Piper, and recognise it."""
    count = run.size(20, 1)
    # Without digits, so that the voices are compared and not the ways of reading numbers.
    lines = [text for text in news(run)[100:] if _is_plain(text)]
    messages = [text for text in chat_messages(run) if _is_plain(text)]
    texts = spread(lines, count) + spread(messages, count)
    jobs = list(zip(texts, cycle(ENGLISH_SPEAKERS)))
    pull_model(KOKORO_ENGLISH)
    with open_engine(asr=ASR, voice=VOICE) as engine:
        for voice in KOKORO_ENGLISH, VOICE:
            engine.speak("Hello.", voice=voice)
        ours = [asyncio.run(_stream(engine, t, f"{KOKORO_ENGLISH}:{who}")) for t, who in jobs]
        our_errors = _report_english(run, "quickturn", engine, texts, ours)
        piper = [asyncio.run(_stream(engine, text, VOICE)) for text in texts]
        _report_english(run, "Piper", engine, texts, piper)
        theirs = _speak_on_peer(run, engine, jobs)
        their_errors = _report_english(run, "kokoro-onnx", engine, texts, theirs)
    run.heading("quickturn against kokoro-onnx")
    ratios = [b.first_sound_ms / a.first_sound_ms for a, b in zip(ours, theirs, strict=True)]
    run.figure("Times sooner: p50", percentile(ratios, 50), at_least=8)
    run.figure("Times sooner, news: p50", percentile(ratios[:count], 50))
    run.figure("Times sooner, chat: p50", percentile(ratios[count:], 50))
    run.figure("More word errors, points", our_errors - their_errors, at_most=0)


def _is_plain(text: str) -> bool:
    return text.isascii() and len(text.split()) > 2 and not re.search(r"[\d#@/]", text)


def _report_english(
    run: Run, name: str, engine: Engine, texts: list[str], takes: list[TimedSpeech]
) -> float:
    heard = [_recognised(engine, take, "en") for take in takes]
    errors = error_rate([(text, "en") for text in texts], heard)
    run.heading(name)
    run.figure("Word errors, %", errors)
    _report_speed(run, takes)
    return errors


def _recognised(engine: Engine, take: TimedSpeech, language: str) -> str:
    margin = silence(LISTENING_RATE // 3)
    return engine.transcribe(np.concatenate([margin, take.samples]), language=language).text


def _speak_on_peer(run: Run, engine: Engine, jobs: list[tuple[str, str]]) -> list[TimedSpeech]:
    """Have kokoro-onnx speak each text, from the files that our model is built from."""
    takes = []
    with engine.models.store.original(KOKORO_ENGLISH) as model:
        voices = model.with_name("voices.npz")
        styles: dict[str, Any] = {
            speaker: np.fromfile(model.with_name(f"{speaker}.bin"), "<f4").reshape(-1, 1, 256)
            for speaker in ENGLISH_SPEAKERS
        }
        np.savez(voices, **styles)
        file = str(model.with_name("speech.npy"))
        with run_peer(run, "kokoro-onnx", model=str(model), voices=str(voices)) as peer:
            for speaker in ENGLISH_SPEAKERS:
                peer(["Hello.", speaker, file])
            for text, speaker in jobs:
                first_ms, work_ms = peer([text, speaker, file])
                samples = resample(np.load(file), SAMPLE_RATE, LISTENING_RATE)
                takes.append(TimedSpeech(samples, first_ms, work_ms))
    return takes


def voice_choice(run: Run) -> None:
    """Time the same spoken turns with each English voice, beside the costs that choose one."""
    clips = spoken_questions(run, every=6)
    for voice in VOICE, KOKORO_ENGLISH:
        with serve(**VOICE_AGENT | {"voice": voice}) as server:
            exchanges = asyncio.run(first_turns(server.realtime_url, clips, enough_s=1.5))
        report_turns(run, voice, exchanges)
        with open_engine(voice=voice) as engine:
            run.figure("Self-check: ms for a second of audio", 1000 * asyncio.run(_cost(engine)))


async def _cost(engine: Engine) -> float:
    voice = await engine.models.voice()
    [check] = (entry.check for entry in engine.models.store.entries() if entry.id == VOICE)
    timings = [await self_checks.speech(voice, check, engine.scheduler) for _ in range(TIMINGS)]
    return min(timing.wall_s for timing in timings)


def chinese_speech(run: Run) -> None:
    """Synthesise Mandarin with streamed Kokoro, and with its ONNX export as others run it."""
    texts = [f"{clip.text}。" for clip in recordings(run, "speech-zh")[: run.size(32, 1)]]
    with open_engine(asr="openai/whisper-small", voice=KOKORO) as engine:
        engine.speak("你好。")
        ours = [asyncio.run(_stream(engine, text, KOKORO)) for text in texts]
        run.heading("quickturn")
        _report_chinese(run, engine, texts, ours, most_errors=15)

        theirs = asyncio.run(_run_whole_export(engine, Path(run.peer("kokoro")), texts))
        run.heading("The ONNX export, whole")
        _report_chinese(run, engine, texts, theirs, most_errors=None)


def _report_chinese(
    run: Run, engine: Engine, texts: list[str], takes: list[TimedSpeech], most_errors: float | None
) -> None:
    # Whisper writes some numbers as digits, and the sentences have them in characters.
    heard = [normalise(_recognised(engine, take, "zh"), "zh") for take in takes]
    errors = error_rate([(text, "zh") for text in texts], heard)
    run.figure("Character errors, %", errors, at_most=most_errors)
    _report_speed(run, takes)


def _report_speed(run: Run, takes: list[TimedSpeech]) -> None:
    work_s = sum(take.work_ms for take in takes) / 1000
    audio_s = sum(len(take.samples) for take in takes) / LISTENING_RATE
    run.percentiles("First sound", [take.first_sound_ms for take in takes])
    run.figure("Work for a second of audio, s", work_s / audio_s)
    run.figure("Work for a sentence, s", work_s / len(takes))


async def _stream(engine: Engine, text: str, voice: str) -> TimedSpeech:
    started_s = time.perf_counter()
    chunks = []
    arrivals_ms = []
    async for chunk in engine.aspeak(text, voice=voice, sample_rate=LISTENING_RATE):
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
    english = VOICE, CALLER_VOICE, KOKORO_ENGLISH, f"{KOKORO_ENGLISH}:bm_george"
    for voice, language, lines in *((name, "en", 12) for name in english), (KOKORO, "zh", 5):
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
