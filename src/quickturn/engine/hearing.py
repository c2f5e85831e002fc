"""The engine's transcripts, subtitles and interpreting."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import numpy as np

from quickturn.audio.samples import Samples, blocks_of
from quickturn.engine.text import Text

if TYPE_CHECKING:
    from quickturn.interpreting.events import Event
    from quickturn.interpreting.interpreter import Interpreter
    from quickturn.interpreting.subtitles import Subtitles
    from quickturn.interpreting.subtitling import OnStage
    from quickturn.stt.recordings import TranscriptionProgress
    from quickturn.stt.transcriber import Transcript

AudioSource = str | Path | bytes | BinaryIO | Samples


class Interpretation(Text):
    def transcribe(self, audio: AudioSource, **options: Any) -> "Transcript":
        """`audio` is a file (path, bytes or open), or float samples at 16 kHz."""
        return self._loop.run(self.atranscribe(audio, **options))

    async def atranscribe(
        self,
        audio: AudioSource,
        *,
        language: str | Sequence[str] | None = None,
        hot_words: Sequence[str] = (),
        prompt: str = "",
        to_english: bool = False,
        on_progress: Callable[["TranscriptionProgress"], None] | None = None,
        name: str = "the audio",
        max_seconds: float | None = None,
    ) -> "Transcript":
        """`language` may list several, as `zh-TW,en`. `name` is what errors call the input."""
        from quickturn.stt.options import RecognitionOptions, parse_list, spoken_languages
        from quickturn.stt.recordings import transcribe

        blocks = _blocks(audio, name, max_seconds)
        hearing = RecognitionOptions(
            spoken_languages(language), parse_list(hot_words), prompt, to_english
        )
        return await transcribe(blocks, self.models, hearing, on_progress)

    def subtitle(self, audio: AudioSource, **options: Any) -> "Subtitles":
        """A recording's timed sentences, translated if `to` is given."""
        return self._loop.run(self.asubtitle(audio, **options))

    async def asubtitle(
        self,
        audio: AudioSource,
        *,
        to: str | None = None,
        on_progress: "OnStage" = lambda *_: None,
        name: str = "the audio",
        max_seconds: float | None = None,
        **options: Any,
    ) -> "Subtitles":
        """`options` takes the other fields of `InterpreterOptions`."""
        from quickturn.interpreting.directions import Directions
        from quickturn.interpreting.options import InterpreterOptions
        from quickturn.interpreting.subtitling import subtitle

        if not isinstance(audio, str | Path | bytes | np.ndarray) and not audio.seekable():
            audio = await asyncio.to_thread(audio.read)  # it may be read twice
        asked = InterpreterOptions(to, **options)
        directions = await Directions.open(self.models, self.translation, asked)
        return await subtitle(lambda: _blocks(audio, name, max_seconds), directions, on_progress)

    def interpret(
        self, audio: AudioSource | Iterable[Samples], **options: Any
    ) -> Iterator["Event"]:
        """An `interpreter`'s events for a recording, or for blocks of samples as they come."""
        return self._loop.iterate(self.ainterpret(audio, **options))

    async def ainterpret(
        self, audio: AudioSource | Iterable[Samples], **options: Any
    ) -> AsyncGenerator["Event"]:
        is_whole = isinstance(audio, str | Path | bytes | np.ndarray) or hasattr(audio, "read")
        blocks = _blocks(cast("Any", audio)) if is_whole else iter(cast("Iterable[Samples]", audio))
        async with (
            self.interpreter(**options) as interpreter,
            aclosing(interpreter.interpret(blocks)) as events,
        ):
            async for event in events:
                yield event

    @asynccontextmanager
    async def interpreter(
        self, *, to: str | None = None, **options: Any
    ) -> AsyncIterator["Interpreter"]:
        """Live captions, translated and spoken if `to` is given: `hear`, and read its `events`."""
        from quickturn.interpreting.interpreter import Interpreter
        from quickturn.interpreting.options import InterpreterOptions

        asked = InterpreterOptions(to, **options)
        interpreter = await Interpreter.open(self.models, self.translation, asked)
        try:
            yield interpreter
        finally:
            await asyncio.shield(interpreter.close())


def _blocks(
    audio: AudioSource, name: str = "the audio", max_seconds: float | None = None
) -> Iterator[Samples]:
    from quickturn.audio.files import read_audio

    if isinstance(audio, np.ndarray):
        return blocks_of(audio)
    if isinstance(audio, str | Path):
        return read_audio(Path(audio), name=str(audio), max_seconds=max_seconds)
    return read_audio(audio, name=name, max_seconds=max_seconds)
