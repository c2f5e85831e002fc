"""The list of benchmarks, and how one is run apart from the others."""

import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from enum import Enum
from multiprocessing import get_context
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.run import Run

# Any other setting is dropped, so that no benchmark touches the user's own state or remotes.
INHERITED_SETTINGS = ("CACHE", "FIREFOX_REGISTRY", "THREADS", "TURN_MODEL", "PATIENCE")


class Benchmark(NamedTuple):
    """An entry of the list. `function` is imported only when it runs, and takes a `Run`."""

    name: str
    function: str
    minutes: int  # roughly, on two cores and with its peers
    summary: str


_TABLE = [
    ("voice", "voice:questions", 25, "From the end of speech to the reply, beside Pipecat"),
    ("voice-callers", "voice:callers", 35, "The same for telephone callers, two at once"),
    ("long-context", "voice:long_context", 15, "A tenth turn, and a 1,000-token prompt"),
    ("long-conversation", "conversation:long_conversation", 8, "Turn 200 against turn 2"),
    ("remote-drafts", "conversation:remote_drafts", 40, "Requests a turn to a remote chat model"),
    ("transports", "voice:transports", 6, "A turn over WebSocket, G.711 and WebRTC"),
    ("footprint", "voice:footprint", 3, "Start-up, peak memory, idle CPU and a restart"),
    ("interruptions", "turn_taking:interruptions", 5, "Barge-in, backchannels, echo and noise"),
    ("dictation", "turn_taking:dictation", 4, "Names and digits dictated with pauses"),
    ("patience", "turn_taking:patience", 30, "Cut-offs against the wait for the end of a turn"),
    ("fillers", "tools:fillers", 1, "How soon a filler sounds when a tool is slow"),
    ("prefetch", "tools:prefetch", 12, "A turn with a lookup, with and without prefetch"),
    ("confirmations", "tasks:confirmations", 1, "Which answers to a read-back count as a yes"),
    ("claims", "tasks:claims", 1, "Whether a sentence that claims an action is stopped"),
    ("faq", "tasks:faq", 1, "Whether help documents know when they have no answer"),
    ("bookings", "bookings:small_model", 3, "Spoken calls that end in the right booking"),
    ("bookings-tools", "bookings:tool_calling_model", 7, "The same on a model that calls tools"),
    ("chat", "chat:typed_chat", 2, "The first token and the pace of typed chat"),
    ("chat-typing", "chat:while_typing", 5, "The first token of a message read as it is typed"),
    ("default-chat", "first_start:default_chat", 2, "The latency and memory of Qwen3-0.6B's shape"),
    ("first-start", "first_start:beside_busy_programs", 1, "The models chosen on a busy machine"),
    ("speculation", "chat:speculation", 2, "Tokens a second with and without speculation"),
    ("distill", "chat:distill", 8, "A small model taught by a larger one"),
    ("transcription", "transcription:short_clips", 6, "Short clips, beside faster-whisper"),
    ("transcription-small", "transcription:short_clips_on_small", 12, "The same on whisper-small"),
    ("transcription-turbo", "transcription:short_clips_on_turbo", 45, "The same on turbo"),
    ("long-recording", "transcription:long_recording", 1, "Ten minutes, beside faster-whisper"),
    ("long-recording-turbo", "transcription:long_recording_on_turbo", 4, "The same on turbo"),
    ("hour-turbo", "transcription:hour_on_turbo", 20, "An hour on turbo"),
    ("mixed-speakers", "recordings:mixed_speakers", 2, "Sentences lost among voices and languages"),
    ("repeats", "recordings:repeats", 1, "A command said many times"),
    ("prompts", "recordings:prompts", 1, "Whether a prompt adds words or removes any"),
    ("prompts-turbo", "recordings:prompts_on_turbo", 6, "The same on turbo"),
    ("hot-words", "hot_words:hot_words", 1, "Names in a call's turns, with and without hot words"),
    ("captions", "stt:captions", 6, "The lag of live captions, beside WhisperLiveKit"),
    ("captions-hour", "stt:captions_hour", 12, "Lag and memory after an hour of captions"),
    ("interpreting", "interpreting:interpreting", 8, "The lag and quality of live translation"),
    ("quick-replies", "interpreting:quick_replies", 1, "A quick reply in the other language"),
    ("clocks", "files:clocks", 1, "Word times in videos with offsets and gaps"),
    ("channels", "files:channels", 3, "Whether speakers on channels are heard apart"),
    ("stereo-cost", "files:stereo_cost", 1, "What comparing ordinary stereo's channels costs"),
    ("bilingual-cues", "files:bilingual_cues", 1, "Reading speed and drift in two languages"),
    ("speech", "tts:streamed_speech", 5, "Replies spoken as written, against whole sentences"),
    ("english-speech", "tts:english_speech", 4, "Streamed Kokoro, beside kokoro-onnx and Piper"),
    ("voice-choice", "tts:voice_choice", 4, "A call's wait with Kokoro and with Piper"),
    ("chinese-speech", "tts:chinese_speech", 4, "Streamed Kokoro, beside its whole export"),
    ("visemes", "tts:visemes", 1, "The delay and the error of mouth shapes"),
    ("reading", "reading:reading", 1, "Numerals, dates and units in real sentences, read aloud"),
    ("translation-t5", "translation:t5", 3, "t5-small, beside CTranslate2"),
    ("translation-firefox", "translation:firefox", 1, "Firefox tiny, beside fxtranslate"),
    ("translation-lanes", "translation:lanes", 2, "A short message under bulk work"),
    ("translation-int8", "translation:int8", 3, "The quality of int8 against float32"),
    ("protection", "translation:protection", 6, "Whether numbers, links and emoji survive"),
    ("messages", "messages:against_bare_model", 1, "Shop messages, beside the bare model"),
    ("negations", "meaning:negations", 1, "Negations typed without accents or apostrophes"),
    ("quantities", "meaning:quantities", 1, "Whether times, units and amounts keep their meaning"),
    ("labels", "meaning:labels", 1, "A shop's short labels, beside the bare model"),
    ("detection", "translation:detection", 1, "How often a text's language is detected"),
    ("mixed-languages", "languages:sentences", 1, "Two languages in a message, and echoes"),
    ("confidence", "translation:confidence", 1, "Whether confidence predicts quality"),
    ("memory", "memory:in_process", 1, "A large translation memory and glossary"),
    ("memory-http", "memory:over_http", 1, "A remembered phrase over HTTP"),
    ("long-document", "documents:long_document", 1, "A 100-page job against a 10-page one"),
    ("beside-job", "documents:beside_job", 1, "A short message beside a long job"),
    ("catalogues", "shop_files:catalogues", 1, "Whether product exports keep their keys"),
    ("locale-files", "shop_files:locale_files", 2, "Whether locale files load in their own tools"),
    ("slides-and-books", "shop_files:slides_and_books", 3, "Whether PPTX, EPUB and ASS still open"),
    ("pdf-layout", "pdfs:layout", 2, "Whether public PDFs keep their pages, amounts and order"),
    ("pdf-pages", "pdfs:long_file", 1, "What a PDF's page costs, in 20 pages and in 200"),
    ("ocr", "documents:ocr", 1, "Reading images, beside RapidOCR"),
    ("screenshot", "documents:screenshot", 1, "Translating a phone's screenshot"),
    ("calls", "load:calls", 4, "Four calls at once"),
    ("most-calls", "load:capacity", 9, "The most calls held, beside an earlier version"),
    ("lanes", "lanes:second_lane", 6, "Calls and bulk translation on two lanes, against one"),
    ("every-core", "lanes:every_core", 4, "The most calls held on 16 cores or more"),
    ("beside-bulk", "load:beside_bulk", 9, "A call beside documents and long lists"),
    ("beside-flood", "fairness:beside_flood", 1, "A message and a job beside another key's flood"),
    ("cluster", "load:cluster", 4, "What Ray Serve and PostgreSQL add"),
    ("overload", "stress:overload", 7, "Ten times the capacity, beside one call"),
    ("soak", "stress:soak", 65, "An hour of mixed work with vanishing clients"),
    ("limits", "limits:refusals", 2, "How soon input past each limit is refused"),
    ("routing-network", "routing:bad_networks", 3, "The first token on bad networks"),
    ("routing-faults", "routing:faults", 4, "A remote that refuses, hangs or dies"),
    ("routing-cost", "routing:hop_cost", 1, "What routing adds, beside LiteLLM"),
    ("canary", "routing:canary", 1, "How soon a slow canary is rolled back"),
    ("experiments", "routing:simulated_experiments", 2, "Rollbacks and false alarms, simulated"),
    ("tracing", "observability:tracing", 1, "The accuracy and the cost of a request's trace"),
    ("probe", "observability:probe", 1, "The probe against known delays"),
    ("report", "observability:report", 1, "A report on a million requests"),
    ("page", "page:web_app", 3, "The web app's weight, feedback, pace and layout shift"),
    ("gpu", "providers:gpu", 25, "Every model on a GPU against the CPU, and the calls held"),
    ("sweep", "sweep:sweep", 8, "Every feature through every interface, at two sizes"),
]
BENCHMARKS = [Benchmark(*row) for row in _TABLE]


class Outcome(Enum):
    """How a benchmark ended. The value is its heading in the summary."""

    DONE = "Done"
    SKIPPED = "Skipped, in whole or in part"
    MISSED = "Missed a target"
    FAILED = "Failed"


def run_isolated(benchmark: Benchmark, run: Run) -> Outcome:
    """Run a benchmark in a new process, so that its models, state and crashes affect no other."""
    print(f"\n== {benchmark.name}: {benchmark.summary}", flush=True)
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn")) as process,
    ):
        try:
            return process.submit(_run_here, benchmark, run, Path(folder)).result()
        except BrokenProcessPool:
            print("  Its process crashed.", flush=True)
            return Outcome.FAILED


def _run_here(benchmark: Benchmark, run: Run, folder: Path) -> Outcome:
    _reset_settings(folder)
    try:
        with run.optional():
            resolve_name(f"benchmarks.{benchmark.function}")(run)
    except Exception:
        traceback.print_exc()
        return Outcome.FAILED
    if run.missed:
        return Outcome.MISSED
    return Outcome.SKIPPED if run.skipped else Outcome.DONE


def _reset_settings(folder: Path) -> None:
    for name in list(os.environ):
        if name.startswith("QUICKTURN_") and name.split("_", 1)[1] not in INHERITED_SETTINGS:
            del os.environ[name]
    config = folder / "quickturn.toml"
    config.touch()
    os.environ["QUICKTURN_CONFIG"] = str(config)
    os.environ["QUICKTURN_HOME"] = str(folder / "home")
