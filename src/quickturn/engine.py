"""The Python API. Each ability is a blocking method and an `a`-prefixed asynchronous one."""

import asyncio
import atexit
import time
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast, overload

import numpy as np

from quickturn.audio.samples import Samples, blocks_of, silence
from quickturn.conversation.assistant import Assistant
from quickturn.conversation.upstream import AnyConversation
from quickturn.documents.messages import ImageParagraph, ImageSource, Region, TranslatedImage
from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, Tools, as_messages
from quickturn.models.pairs import warms_translation
from quickturn.models.registry import ModelRegistry
from quickturn.routing.router import Router
from quickturn.runtime.callers import Caller, current_caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.spans import Trace, count
from quickturn.runtime.store import JOBS_FOLDER
from quickturn.runtime.tasks import BackgroundLoop
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome, Record, user_number
from quickturn.translation.messages import Options, Translation

if TYPE_CHECKING:
    from quickturn.conversation.playback import SpeechCache
    from quickturn.conversation.tools.toolbox import Toolbox
    from quickturn.documents.images.service import ImageService
    from quickturn.documents.jobs.queue import JobQueue
    from quickturn.documents.messages import TranslatedFile
    from quickturn.documents.service import DocumentService, OnProgress
    from quickturn.interpreting.events import Event
    from quickturn.interpreting.interpreter import Interpreter
    from quickturn.interpreting.subtitles import Subtitles
    from quickturn.interpreting.subtitling import OnStage
    from quickturn.stt.recordings import TranscriptionProgress
    from quickturn.stt.transcriber import Transcript
    from quickturn.translation.service import TranslationService


class Measure:
    def __init__(self, api: Api, user: str, private: bool) -> None:
        self._trace, self._started_s = Trace(), time.monotonic()
        self.caller = Caller(user_number(user), private, measured=True, trace=self._trace)
        self._record = Record(time.time(), api=api, user=self.caller.user, owner="")
        self._record.trace_high, self._record.trace_low = divmod(self._trace.id, 1 << 64)
        self._record.span = self._trace.span_id

    def answered(self) -> None:
        """There is output. Only the first counts."""
        if not self._record.answered:
            self._record.perceived_ms = self._elapsed_ms()

    @contextmanager
    def under(self, monitor: Monitor) -> Iterator[None]:
        monitor.begin(record := self._record)
        try:
            yield
        except Exception as error:
            record.outcome = Outcome.REFUSED if isinstance(error, InputError) else Outcome.FAILED
            raise
        except BaseException:
            record.outcome = Outcome.CANCELLED
            raise
        finally:
            record.total_ms = self._elapsed_ms()
            waited_ms = record.perceived_ms if record.answered else record.total_ms
            record.server_ms = record.inference_ms = waited_ms
            record.take(self._trace)
            monitor.end(record)

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started_s) * 1000


class Parts:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._scheduler = Scheduler()
        self._loop = BackgroundLoop()
        try:
            self.models = ModelRegistry(settings, self._scheduler)
            self.routing = Router(self.models)
        except InputError:
            self._loop.close()
            self._scheduler.close()
            raise

    @cached_property
    def monitor(self) -> "Monitor":
        """What a server records its requests with."""
        from quickturn.runtime.telemetry.monitor import Monitor

        monitor = Monitor(self.settings, self._scheduler)
        monitor.on_end = self.routing.experiments.judge
        return monitor


class Text(Parts):
    @cached_property
    def translation(self) -> "TranslationService":
        """Streaming, typing, detection, and the memory and glossaries."""
        # Imported on demand, so that a voice agent does not load the text libraries.
        from quickturn.translation.service import TranslationService

        return TranslationService(self.models, lambda: self.routing)

    @overload
    def translate(
        self, text: str, *, to: str, source: str | None = None, **options: Any
    ) -> Translation: ...
    @overload
    def translate(
        self, text: list[str], *, to: str, source: str | None = None, **options: Any
    ) -> list[Translation]: ...
    def translate(
        self, text: str | list[str], *, to: str, source: str | None = None, **options: Any
    ) -> Translation | list[Translation]:
        """Without `source`, it is detected. `options` takes `user` and the fields of `Options`."""
        return self._loop.run(self._measured(text, to, source, **options))

    @overload
    async def atranslate(
        self, text: str, *, to: str, source: str | None = None, **options: Any
    ) -> Translation: ...
    @overload
    async def atranslate(
        self, text: list[str], *, to: str, source: str | None = None, **options: Any
    ) -> list[Translation]: ...
    async def atranslate(
        self, text: str | list[str], *, to: str, source: str | None = None, **options: Any
    ) -> Translation | list[Translation]:
        return await self._measured(text, to, source, **options)

    async def _measured(
        self, text: str | list[str], to: str, source: str | None, user: str = "", **fields: Any
    ) -> Translation | list[Translation]:
        options = Options(to, source, **fields)
        if not user:
            return await self._translate(text, options)
        measure = Measure(Api.TRANSLATION, user, options.private)
        earlier = current_caller.set(measure.caller)
        try:
            with measure.under(self.monitor):
                done = await self._translate(text, options)
                measure.answered()
                return done
        finally:
            current_caller.reset(earlier)

    async def _translate(
        self, text: str | list[str], options: Options
    ) -> Translation | list[Translation]:
        if isinstance(text, str):
            return (await self.translation.translate([text], options))[0]
        return await self.translation.translate(text, options)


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


_STARTING_JOBS = Lock()


class Files(Text):
    _jobs: "JobQueue | None" = None

    @cached_property
    def documents(self) -> "DocumentService":
        from quickturn.documents.service import DocumentService

        return DocumentService(self.models, self.translation, lambda: self.images)

    def translate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: str, **options: Any
    ) -> "TranslatedFile":
        """A document or an image. `options` are those of `atranslate_file`."""
        return self._loop.run(self.atranslate_file(path, output, to=to, **options))

    async def atranslate_file(
        self,
        path: str | Path,
        output: str | Path | None = None,
        *,
        to: str,
        source: str | None = None,
        encoding: str | None = None,
        on_progress: "OnProgress | None" = None,
        **options: Any,
    ) -> "TranslatedFile":
        """Without `output`, report.docx gives a new report.de.docx beside it."""
        from quickturn.documents.messages import FileRequest

        order = FileRequest(str(path), Options(to, source, **options), encoding=encoding)
        destination = Path(output) if output else None
        return await self.documents.translate_path(Path(path), destination, order, on_progress)

    @property
    def jobs(self) -> "JobQueue":
        """Files that are translated in the background. Its first use resumes unfinished ones."""
        if self._jobs is None:
            from quickturn.documents.jobs.queue import JobQueue

            with _STARTING_JOBS:  # two queues would both resume them
                self._jobs = self._jobs or JobQueue(self.documents, self._loop)
        return self._jobs

    def resume_jobs(self) -> None:
        """Goes on with stored jobs, and expires them. Where there are none it loads nothing."""
        is_shared = self.settings.database_url or self.settings.replica  # another may leave some
        if is_shared or any((self.settings.home / JOBS_FOLDER).glob("*")):
            _ = self.jobs

    @cached_property
    def images(self) -> "ImageService":
        from quickturn.documents.images.service import ImageService  # it loads OpenCV

        return ImageService(self.models, self.translation)

    def read_image(
        self, image: ImageSource, area: Sequence[int] | None = None
    ) -> list[ImageParagraph]:
        """`image` is a path or a file's bytes, and `area` is x, y, width and height."""
        return self._loop.run(self.aread_image(image, area))

    async def aread_image(
        self, image: ImageSource, area: Sequence[int] | None = None
    ) -> list[ImageParagraph]:
        return await self.images.read(image, area=area)

    def translate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        """`options` are those of `astream_image`."""
        return self._loop.run(self.atranslate_image(image, **options))

    async def atranslate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        *_, whole = [event async for event in self.astream_image(image, **options)]
        assert isinstance(whole, TranslatedImage)
        return whole

    def stream_image(
        self, image: ImageSource, **options: Any
    ) -> Iterator[Region | TranslatedImage]:
        return self._loop.iterate(self.astream_image(image, **options))

    def astream_image(
        self,
        image: ImageSource,
        *,
        to: str,
        source: str | None = None,
        area: Sequence[int] | None = None,
        output_format: str | None = None,
        **options: Any,
    ) -> AsyncGenerator[Region | TranslatedImage]:
        """Each region as it is ready, the most prominent first, and then the whole."""
        order = Options(to, source, **options)
        return self.images.stream(image, order, area=area, output_format=output_format)


class Engine(Talk, Interpretation, Files):
    """Builds everything from settings. Each model loads on first use, or in `warm`."""

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        """`assistant` may be an `Assistant` itself, as well as what the setting takes."""
        given = overrides.get("assistant")
        assistant = overrides.pop("assistant") if isinstance(given, Assistant) else None
        settings = Settings.load(**((settings.model_dump() if settings else {}) | overrides))
        if settings.assistant and not assistant:
            from quickturn.conversation.assistant_file import load_assistant

            assistant = load_assistant(settings.assistant)
        assistant, settings = (assistant or Assistant()).merged(settings)
        super().__init__(settings, assistant)
        # A model still running on the scheduler's thread would crash the interpreter's exit.
        atexit.register(self.close)

    def warm(self, *, connect: bool = True) -> None:
        """Download, build, load and run once every model that the settings call for."""
        self._loop.run(self.awarm(connect=connect))

    async def awarm(self, *, connect: bool = True) -> None:
        """With `connect`, this event loop also opens its connections to the remotes, unawaited."""
        if connect:
            self.routing.keep_alive()
        await self.models.warm()
        if self.settings.only in (None, "talk"):
            for module in (
                "conversation.conversation",
                "conversation.tools.router",
                "routing.chat",
            ):
                import_module(f"quickturn.{module}")  # or the first caller would wait for it
            toolbox = await self.toolbox()
            if not self.settings.upstream:
                await self.phrases.record(self._assistant.replying(self.settings), *toolbox.phrases)
                await toolbox.warm()
                await self.routing.experiments.apply()
        if warms_translation(self.settings):
            await self.translation.warm()
        if self.settings.only == "interpret":
            from quickturn.interpreting.interpreter import warm_interpreter

            await warm_interpreter(self.models, self.translation)

    def close(self) -> None:
        atexit.unregister(self.close)
        for toolbox in self._toolboxes.values():
            toolbox.close()
        self.routing.close()
        self._loop.close()
        self._scheduler.close()
        self.models.close()
        if "monitor" in vars(self):
            self.monitor.close()
        if self._jobs:
            self._jobs.close()
        if "translation" in vars(self):
            self.translation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
