"""Recognisers and voices that run outside the scheduler: a user's own class, or another server.

`SpeechToText` and `TextToSpeech` are all that such a class must have. `ExternalRecogniser` and
`ExternalVoice` fit them to the interfaces of the built-in models.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, Protocol, cast

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, clipped
from quickturn.models.recogniser import NO_HINTS, Hints, Hypothesis, Recogniser
from quickturn.models.voice import Phonemes, SpeechPlan, Voice, trimmed
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.scheduler import Priority, Scheduler, Steps, Urgency, urgency_now
from quickturn.runtime.tasks import together
from quickturn.text.languages import NAMES, spoken_code
from quickturn.text.scripts import HAN_CHARACTER

CLIPS_AT_ONCE = 4
SURE_LANGUAGE_S = 1.5  # a shorter clip is taken to be in the language of the speech before it
SAME_SPEECH = 0.5  # the share of their letters that two spellings of the same words have in common
FRAMES_PER_S = 100
# A usual pace, which times a sentence's words until all of its sound has come.
LETTER_FRAMES = 7
HAN_FRAMES = 22


class SpeechToText(Protocol):
    """A recogniser of one's own. It may also have `languages`, the codes that it knows."""

    def transcribe(
        self, samples: Samples, hints: Hints
    ) -> str | Hypothesis | Awaitable[str | Hypothesis]:
        """Return the words in up to 30 s of mono float samples at 16 kHz. It may be `async`."""


class TextToSpeech(Protocol):
    """A voice of one's own. It may also have `language`, the code of the one that it speaks."""

    sample_rate: int

    def speak(self, text: str, speed: float) -> Iterable[Samples] | AsyncIterable[Samples]:
        """Yield a sentence's sound as mono float samples. It may be `async`."""


class _Worker:
    """Runs a user's blocking code on one thread, so that it need not be thread-safe."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "quickturn-external")

    async def run(self, function: Callable[..., Any], *arguments: object) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        if inspect.isasyncgenfunction(function):
            return function(*arguments)
        result = await asyncio.wrap_future(self._thread.submit(function, *arguments))
        return await result if inspect.isawaitable(result) else result


class ExternalRecogniser(Recogniser):
    """A `Recogniser` around a `SpeechToText`."""

    is_external = True

    def __init__(self, model: SpeechToText) -> None:
        if not callable(getattr(model, "transcribe", None)):
            raise InputError(f"As asr, {type(model).__name__} needs transcribe(samples, hints).")
        self.languages = tuple(map(spoken_code, getattr(model, "languages", NAMES)))
        self._model = model
        self._worker = _Worker()

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        raise NotImplementedError("It has no steps for the scheduler. Use `hear`.")

    async def hear(
        self, samples: Samples, hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> Hypothesis:
        hints = replace(hints, urgent=urgency_now(urgency) <= Urgency.TURN)
        is_short = len(samples) < SURE_LANGUAGE_S * LISTENING_RATE
        if is_short and hints.likely_language in (hints.languages or self.languages):
            hints = replace(hints, languages=[hints.likely_language])
        heard = await self._transcribe(samples, hints)
        # Given music or noise, Whisper reads its prompt back. But a caller may say a hot word.
        if hints.prompt and _letters(heard.text) == _letters(hints.prompt):
            plain = await self._transcribe(samples, replace(hints, prompt=""))
            likeness = SequenceMatcher(None, _letters(plain.text), _letters(heard.text)).ratio()
            return heard if likeness >= SAME_SPEECH else plain
        return heard

    async def _transcribe(self, samples: Samples, hints: Hints) -> Hypothesis:
        heard = await self._worker.run(self._model.transcribe, samples, hints)
        if isinstance(heard, str):
            heard = Hypothesis(heard, "")
        if not isinstance(heard, Hypothesis):
            raise ModelError(f"transcribe must return text, and gave {type(heard).__name__}.")
        text = " ".join(heard.text.split())
        return replace(heard, text=text, language=self._language_of(heard, hints))

    async def hear_all(
        self, clips: Sequence[Samples], hints: Hints, scheduler: Scheduler, urgency: Priority
    ) -> list[Hypothesis]:
        places = asyncio.Semaphore(CLIPS_AT_ONCE)

        async def hear(clip: Samples) -> Hypothesis:
            async with places:
                return await self.hear(clip, hints, scheduler, urgency)

        return await together(map(hear, clips))

    def _language_of(self, heard: Hypothesis, hints: Hints) -> str:
        """Return the language that it named if that is allowed, or else the likeliest one."""
        allowed = hints.languages or self.languages
        by_script = "zh" if HAN_CHARACTER.search(heard.text) else ""
        usual = "" if hints.languages else "en"
        guesses = (spoken_code(heard.language), by_script, hints.likely_language, usual)
        return next((code for code in guesses if code in allowed), allowed[0])


class ExternalVoice(Voice):
    """A `Voice` around a `TextToSpeech`. It takes text, so letters stand for its phonemes."""

    max_chunk_frames = FRAMES_PER_S

    def __init__(self, model: TextToSpeech, language: str) -> None:
        """`language` is for a model that names none."""
        rate = getattr(model, "sample_rate", None)
        has_rate = isinstance(rate, int) and 8000 <= rate <= 192_000
        if not (has_rate and callable(getattr(model, "speak", None))):
            name = type(model).__name__
            raise InputError(f"As voice, {name} needs a sample_rate in Hz and speak(text, speed).")
        self.language = spoken_code(getattr(model, "language", language))
        self.sample_rate = model.sample_rate
        self.frame_samples = self.sample_rate // FRAMES_PER_S
        self._model = model
        self._worker = _Worker()

    def speaking_as(self, speaker: str) -> "ExternalVoice":
        choose = getattr(self._model, "speaking_as", None)
        return ExternalVoice(choose(speaker), self.language) if choose else self

    def phonemes(self, text: str) -> Phonemes:
        return trimmed(list(text.lower()))

    def plan(self, phonemes: Phonemes, speed: float) -> SpeechPlan:
        """Estimate when each letter is said. The plan has no latents."""
        frames = sum(HAN_FRAMES if HAN_CHARACTER.match(p) else LETTER_FRAMES for p in phonemes)
        return self.even_plan(phonemes, round(frames / speed))

    def even_plan(self, phonemes: Phonemes, frames: int) -> SpeechPlan:
        """Spread letters evenly over this many frames."""
        starts = np.linspace(0, frames, len(phonemes) + 1)
        return SpeechPlan(phonemes, starts, np.zeros((1, 0, frames)))

    def render(self, plan: SpeechPlan, start: int, stop: int) -> Samples:
        raise NotImplementedError("It has no vocoder for the scheduler. Use `speak`.")

    async def speak(self, text: str, speed: float) -> AsyncGenerator[Samples]:
        """Yield a sentence's sound as it comes."""
        sound = await self._worker.run(self._model.speak, text, speed)
        if isinstance(sound, AsyncGenerator):
            async with aclosing(sound):
                async for chunk in sound:
                    yield _checked(chunk)
        elif isinstance(sound, AsyncIterable):
            async for chunk in sound:
                yield _checked(chunk)
        elif isinstance(sound, np.ndarray) or not isinstance(sound, Iterable):
            yield _checked(sound)
        else:
            chunks = iter(sound)
            while (chunk := await self._worker.run(next, chunks, None)) is not None:
                yield _checked(chunk)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _checked(chunk: object) -> Samples:
    if not (isinstance(chunk, np.ndarray) and chunk.ndim == 1 and chunk.dtype.kind == "f"):
        raise ModelError("speak must yield NumPy arrays of one channel, as floats from -1 to 1.")
    return cast("Samples", clipped(chunk).astype(np.float32))
