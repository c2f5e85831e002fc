"""Self-checks: each runs a model on a known input, and raises `ModelError` if the result is wrong.

Each returns the model's timing, which the store turns into a cost to compare with `max_cost`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from quickturn.audio.samples import LISTENING_RATE
from quickturn.models.batching import SentenceBatcher
from quickturn.models.chat import ChatModel, Finish, Message, Sampling
from quickturn.models.embedder import Embedder
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import LINE_PX, PpOcr
from quickturn.models.recogniser import Recogniser
from quickturn.models.samples import check_sentences, sample_speech
from quickturn.models.silero import Silero
from quickturn.models.store import SelfCheck
from quickturn.models.translator import GREEDY, Pair, SourceSentence
from quickturn.models.turn_end import SmartTurn
from quickturn.models.voice import Voice
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Scheduler, Steps, Urgency, run_now
from quickturn.runtime.stopwatch import Stopwatch, Timing

T = TypeVar("T")


async def recognition(model: Recogniser, known: SelfCheck, scheduler: Scheduler) -> Timing:
    """Run `recognition_now` on the scheduler."""
    return await _on_all_threads(lambda: recognition_now(model, known), scheduler)


def recognition_now(model: Recogniser, known: SelfCheck) -> Timing:
    """Recognise the sample clip on this thread. The cost is for each second of audio."""
    clip = sample_speech()
    stopwatch = Stopwatch()
    heard = run_now(model.recognise(clip))
    timing = stopwatch.read()
    _expect(known.expect.lower() in heard.text.lower(), f"it heard {heard.text!r}")
    return timing.per(len(clip) / LISTENING_RATE)


async def chat(model: ChatModel, known: SelfCheck, _: Scheduler) -> Timing:
    """Answer a simple question. The cost is for each token after the first."""
    stream = model.reply([Message("user", known.input)], Sampling(max_tokens=24))
    pieces = [await anext(stream)]
    stopwatch = Stopwatch()
    pieces += [piece async for piece in stream]
    timing = replace(stopwatch.read(), thread_s=0)  # this thread only waited
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    _expect(bool(text) and known.expect.lower() in text.lower(), f"it answered {text!r}")
    tokens = sum(piece.completion_tokens for piece in pieces if isinstance(piece, Finish))
    return timing.per(max(tokens - 1, 1))


async def speech(model: Voice, known: SelfCheck, scheduler: Scheduler) -> Timing:
    """Run `speech_now` on the scheduler."""
    return await _on_all_threads(lambda: speech_now(model, known), scheduler)


def speech_now(model: Voice, known: SelfCheck) -> Timing:
    """Speak a sentence on this thread. The cost is for each second of audio."""
    stopwatch = Stopwatch()
    plan = model.plan(model.phonemes(known.input), speed=1)
    samples = model.render(plan, 0, plan.frames)
    timing = stopwatch.read()
    _expect(np.abs(samples).max() > 0.02, "it made no sound")
    return timing.per(len(samples) / model.sample_rate)


async def voice_activity(model: Silero, _: SelfCheck, scheduler: Scheduler) -> Timing:
    """Find the speech in the sample clip. The cost is for each second of audio."""
    clip = sample_speech()
    frames, timing = await _timed(lambda: model.stream().push(clip), scheduler)
    _expect(any(probability > 0.5 for _, probability in frames), "it found no speech")
    return timing.per(len(clip) / LISTENING_RATE)


async def turn_end(model: SmartTurn, _: SelfCheck, scheduler: Scheduler) -> Timing:
    """Score the end of the sample clip. The cost is for each second of audio."""
    clip = sample_speech()
    completeness, timing = await _timed(lambda: model.completeness(clip), scheduler)
    _expect(0 <= completeness <= 1, "it gave no probability")
    return timing.per(len(clip) / LISTENING_RATE)


async def translation(pair: Pair, model: SentenceBatcher, _: SelfCheck, __: Scheduler) -> Timing:
    """Translate a sentence. A Firefox model has already had a stricter check, in `load_marian`."""
    source = SourceSentence(check_sentences(pair[0])[0])
    stopwatch = Stopwatch()
    [output] = await model.translate(pair, [source], Urgency.REQUEST, GREEDY)
    _expect(output.text, "it wrote nothing")
    return stopwatch.read()


async def embedding(model: Embedder, _: SelfCheck, scheduler: Scheduler) -> Timing:
    """Tell like sentences from unlike ones. The cost is for each sentence."""
    texts = ["Will it rain today?", "What is the weather like?", "I want to pay my bill."]
    (rain, weather, bill), timing = await _timed(lambda: list(map(model.embed, texts)), scheduler)
    _expect(rain @ weather > rain @ bill + 0.1, "it cannot tell like sentences from unlike")
    return timing.per(len(texts))


async def ocr(model: PpOcr, known: SelfCheck, scheduler: Scheduler) -> Timing:
    """Read a line of printed text."""
    from PIL import Image, ImageDraw  # Pillow comes with the documents extra

    line = Image.new("RGB", (8 * LINE_PX, LINE_PX), "white")
    ImageDraw.Draw(line).text((8, 4), known.input, "black", font_size=32)
    steps = model.read([np.asarray(line)], Interruption())
    [read], timing = await _timed(lambda: run_now(steps), scheduler)
    _expect(known.expect in read.text, f"it read {read.text!r}")
    return timing


async def _timed(work: Callable[[], T], scheduler: Scheduler) -> tuple[T, Timing]:
    """Run work on the scheduler, and time it without its wait in the queue."""

    def timed() -> tuple[T, Timing]:
        stopwatch = Stopwatch()
        result = work()
        return result, stopwatch.read()

    return await scheduler.call(timed, Urgency.REQUEST)


async def _on_all_threads(check: Callable[[], Timing], scheduler: Scheduler) -> Timing:
    """Run a check as one step of the widest kind, so that other requests do not narrow it."""

    def steps() -> Steps[Timing]:
        yield from ()
        return check()

    lanes = scheduler.lanes.most_for_a_step
    return await scheduler.run(steps(), Urgency.REQUEST, fewest_lanes=lanes)


def _expect(passed: object, failure: str) -> None:
    if not passed:
        raise ModelError(failure)
