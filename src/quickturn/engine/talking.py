"""The engine's chat, speech and conversations. Each imports its parts when it is first used."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from quickturn.audio.samples import Samples, silence
from quickturn.conversation.assistant import Assistant
from quickturn.conversation.upstream import AnyConversation
from quickturn.engine.measuring import Measure
from quickturn.engine.parts import Parts
from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, Tools, as_messages
from quickturn.runtime.callers import Caller, current_caller
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.spans import count
from quickturn.runtime.telemetry.record import Api

if TYPE_CHECKING:
    from quickturn.conversation.playback import SpeechCache
    from quickturn.conversation.tools.toolbox import Toolbox

Prompt = str | Sequence[Message | Mapping[str, str]]


@dataclass(frozen=True)
class Speech:
    samples: Samples
    sample_rate: int

    def save(self, path: str | Path) -> None:
        """The suffix picks the format: .wav, .mp3, .opus, .flac, .aac or .pcm."""
        from quickturn.audio.encoder import write_audio

        write_audio(Path(path), self.samples, self.sample_rate)


class Talk(Parts):
    def __init__(self, settings: Settings, assistant: Assistant) -> None:
        super().__init__(settings)
        self._assistant = assistant
        self._toolboxes: dict[Assistant, Toolbox] = {}
        self._sampling = Sampling(temperature=settings.temperature)

    @cached_property
    def phrases(self) -> "SpeechCache":
        from quickturn.conversation.playback import SpeechCache

        return SpeechCache(self.models)

    def chat(self, prompt: Prompt, **sampling: Any) -> Iterator[str]:
        """Stream the reply's text. It takes what `achat` does, and the fields of `Sampling`."""
        stream = self._loop.iterate(self.achat(prompt, **sampling))
        return (piece for piece in stream if isinstance(piece, str))

    async def achat(
        self,
        prompt: Prompt,
        *,
        tools: Tools = NO_TOOLS,
        private: bool = False,
        user: str | None = None,
        **sampling: Any,
    ) -> AsyncGenerator[str | Finish]:
        """A plain string is asked under `instructions`; messages are sent as they are.

        No remote sees a `private` prompt. With a `user`, it takes part in experiments.
        """
        from quickturn.conversation.tools.router import reply_with_tools
        from quickturn.routing.chat import RoutedReply

        if isinstance(prompt, str):
            prompt = [Message("system", self.settings.instructions), Message("user", prompt)]
        messages, options = as_messages(prompt), replace(self._sampling, **sampling)
        measure = Measure(Api.CHAT, user, private) if user else None
        caller = measure.caller if measure else current_caller.get() or Caller()
        locally = partial(reply_with_tools, self.models, messages, tools)
        reply = RoutedReply(self.routing, messages, options, Urgency.REQUEST, tools, locally)
        stream = reply.stream(replace(caller, private=True) if private else caller)
        with measure.under(self.monitor) if measure else nullcontext():
            async with aclosing(stream):
                async for piece in stream:
                    if measure:
                        measure.answered()
                    if isinstance(piece, Finish):
                        count("tokens_in", piece.prompt_tokens)
                        count("tokens_out", piece.completion_tokens)
                    yield piece

    def speak(self, text: str, *, sample_rate: int = 24_000, **options: Any) -> Speech:
        stream = self.aspeak(text, sample_rate=sample_rate, **options)
        return Speech(np.concatenate([silence(0), *self._loop.iterate(stream)]), sample_rate)

    async def aspeak(
        self,
        text: str,
        *,
        voice: str | None = None,
        language: str | None = None,
        speed: float = 1.0,
        sample_rate: int = 24_000,
    ) -> AsyncGenerator[Samples]:
        """With neither `voice` nor `language`, Chinese sentences get a Chinese voice."""
        from quickturn.tts.normalise import is_chinese
        from quickturn.tts.synthesiser import Synthesiser

        first, second = await self.models.voice_to_read(voice, language), None
        if not (voice or language):
            second = await self.models.second_voice(first, *["zh"] * bool(is_chinese(text)))
        speaker = Synthesiser(first, self._scheduler, speed, sample_rate, second_voice=second)
        speaker.write(text)
        speaker.finish()
        count("characters", len(text))
        async with aclosing(speaker.audio()) as stream:
            async for samples in stream:
                count("audio_out_s", len(samples) / sample_rate)
                yield samples

    async def toolbox(self, assistant: Assistant | None = None) -> "Toolbox":
        """The assistant's tools, which stay open until the engine closes."""
        from quickturn.conversation.tools.toolbox import Toolbox

        assistant = assistant or self._assistant
        toolbox = self._toolboxes.setdefault(assistant, Toolbox(assistant, self.models))
        await toolbox.open()
        return toolbox

    @asynccontextmanager
    async def conversation(
        self, assistant: Assistant | None = None, *, private: bool = False
    ) -> AsyncIterator[AnyConversation]:
        """A spoken conversation: feed it audio with `hear`, and read its `events`."""
        from quickturn.conversation.conversation import Conversation
        from quickturn.routing.chat import RoutedChat

        caller = current_caller.get() or Caller()
        caller = replace(caller, private=True) if private else caller
        self.routing.check_privacy("upstream" if self.settings.upstream else "chat", caller)
        toolbox = await self.toolbox(assistant)
        if self.settings.upstream:
            from quickturn.conversation.upstream.conversation import UpstreamConversation

            conversation: AnyConversation = await UpstreamConversation.open(self.models, toolbox)
        else:
            chat = RoutedChat(self.routing, await self.models.chat(), caller)
            conversation = await Conversation.open(self.models, chat, self.phrases, toolbox)
        try:
            yield conversation
        finally:
            await asyncio.shield(conversation.close())
