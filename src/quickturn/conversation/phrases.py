"""Fillers, greetings and other fixed phrases, synthesised before any caller needs them."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from cachetools import LRUCache

from quickturn.audio.samples import Samples, silence
from quickturn.conversation.fillers import BUILT_IN, Delays
from quickturn.conversation.options import Replying
from quickturn.models.registry import ModelRegistry
from quickturn.models.voice import Voice
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Trace
from quickturn.tts.synthesiser import Synthesiser
from quickturn.tts.timeline import Timeline

MAX_SAMPLES = 4_000_000  # 16 MB, or nearly three minutes at 24 kHz
_Key: TypeAlias = tuple[str, str | None, str | None, float, int]


@dataclass(frozen=True)
class Phrase:
    text: str
    samples: Samples
    duration_s: float
    timeline: Timeline


class Phrasebook:
    """One serves all of an engine's conversations."""

    def __init__(self, models: ModelRegistry) -> None:
        self.delays = Delays()
        self._models = models
        self._phrases: LRUCache[_Key, Phrase] = LRUCache(MAX_SAMPLES, lambda p: len(p.samples) + 1)
        self._languages: LRUCache[tuple[str | None, str | None], str] = LRUCache(256)

    async def voice(self, options: Replying) -> Voice:
        wanted = options.language and not options.voice
        own = await self._models.voice_for(str(options.language)) if wanted else None
        return own or await self._models.voice(options.voice)

    async def speaker(
        self, options: Replying, trace: Trace | None = None, urgency: Urgency | None = None
    ) -> Synthesiser:
        models, voice = self._models, await self.voice(options)
        return Synthesiser(
            *(voice, models.scheduler, options.speed, options.sample_rate, trace),
            second_voice=None if options.voice else await models.second_voice(voice),
            urgency=urgency,
        )

    async def record(self, options: Replying, *others: str) -> None:
        """Synthesise what a conversation with these options may need, unless that is done."""
        if not options.spoken:
            return
        self._languages[options.voice, options.language] = (await self.voice(options)).language
        for text in filter(None, [options.greeting, *self._filler_texts(options), *others]):
            if self.recorded(text, options):
                continue
            speaker = await self.speaker(options, urgency=Urgency.AHEAD)
            speaker.write(text)
            speaker.finish()
            samples = np.concatenate([silence(0), *[chunk async for chunk in speaker.audio()]])
            if 0 < len(samples) < MAX_SAMPLES // 4:
                phrase = Phrase(text, samples, len(samples) / options.sample_rate, speaker.timeline)
                self._phrases[_key(text, options)] = phrase

    def recorded(self, text: str, options: Replying) -> Phrase | None:
        return self._phrases.get(_key(text, options))

    def fillers(self, options: Replying) -> list[Phrase]:
        phrases = (self.recorded(text, options) for text in self._filler_texts(options))
        return [phrase for phrase in phrases if phrase]

    def _filler_texts(self, options: Replying) -> tuple[str, ...]:
        built_in = BUILT_IN.get(self._languages.get((options.voice, options.language), ""), ())
        return built_in if options.fillers is None else options.fillers


def _key(text: str, options: Replying) -> _Key:
    return text, options.voice, options.language, options.speed, options.sample_rate
