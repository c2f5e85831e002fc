"""The engine, which builds everything from settings and is the Python API.

Each ability is a blocking method and an asynchronous one whose name starts with `a`. An ability's
packages are imported on first use, so a translation does not wait for FFmpeg or OpenCV to load.
"""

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
from contextlib import ExitStack, aclosing, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias, cast, overload

import numpy as np

from quickturn.audio.samples import Samples, blocks_of, silence
from quickturn.conversation.assistant import Assistant, Assistants
from quickturn.conversation.call import Call
from quickturn.documents.messages import ImageParagraph, ImageSource, Region, TranslatedImage
from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, Sampling, Tools, as_messages
from quickturn.models.onnx.providers import wants_gpu
from quickturn.models.pairs import is_url, warms_translation
from quickturn.models.registry import ModelRegistry
from quickturn.models.store.catalog import openai_voices
from quickturn.runtime.context import Caller, Served, Trace, calling_as, count, current_context
from quickturn.runtime.errors import InputError, naming_extras
from quickturn.runtime.lanes import Lanes
from quickturn.runtime.record import Api, Outcome, Record, user_number
from quickturn.runtime.remotes import LOCAL
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import CALLS_FOLDER, EXPERIMENTS_FILE, JOBS_FOLDER
from quickturn.runtime.tasks import BackgroundLoop, in_daemon_thread
from quickturn.translation.messages import Options, Translation

if TYPE_CHECKING:
    from quickturn.audio.files import AudioFile
    from quickturn.conversation.call import Outcome as CallOutcome
    from quickturn.conversation.contention import Contention
    from quickturn.conversation.conversation import Backend, Conversation
    from quickturn.conversation.playback import SpeechCache
    from quickturn.conversation.records.keeper import CallKeeper
    from quickturn.conversation.toolbox import Toolbox
    from quickturn.documents.images.service import ImageService
    from quickturn.documents.jobs.queue import JobQueue
    from quickturn.documents.messages import TranslatedFile
    from quickturn.documents.service import DocumentService, OnProgress
    from quickturn.interpreting.events import Event
    from quickturn.interpreting.interpreter import Interpreter
    from quickturn.interpreting.subtitles import Subtitles
    from quickturn.interpreting.subtitling import OnStage
    from quickturn.routing.router import Router
    from quickturn.runtime.telemetry.monitor import Monitor
    from quickturn.stt.channels import ChannelMode, Recording
    from quickturn.stt.recordings import TranscriptionProgress
    from quickturn.stt.transcriber import Transcript
    from quickturn.translation.service import TranslationService

Prompt: TypeAlias = str | Sequence[Message | Mapping[str, str]]
FileSource: TypeAlias = str | Path | bytes | BinaryIO
AudioSource: TypeAlias = FileSource | Samples


@dataclass(frozen=True)
class Speech:
    """Synthesised speech, as mono float samples."""

    samples: Samples
    sample_rate: int

    def save(self, path: str | Path) -> None:
        """Write an audio file. The suffix picks .wav, .mp3, .opus, .flac, .aac or .pcm."""
        from quickturn.audio.encoder import write_audio

        write_audio(Path(path), self.samples, self.sample_rate)


class Engine:
    """The models and services of one process. Each model loads on first use, or in `warm`."""

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        """`overrides` are settings. `assistant` and `assistants` may also hold `Assistant`s.

        `asr` may be a `SpeechToText` object, and `voice` a `TextToSpeech` one.
        """
        own_models = {
            name: overrides.pop(name)
            for name in ("asr", "voice")
            if not isinstance(overrides.get(name), str | Path | None)
        }
        self.assistants, self.settings = _assistants_and_settings(settings, overrides)
        self._sampling = Sampling(temperature=self.settings.temperature)
        self._toolboxes: dict[Assistant, Toolbox] = {}
        self._jobs: JobQueue | None = None
        self._router: Router | None = None
        self._starting = Lock()  # two job queues would both resume the stored jobs
        self._experiments_file = self.settings.home / EXPERIMENTS_FILE
        self._is_routed = _names_a_remote(self.settings)
        lanes = self.settings.lanes or (1 if wants_gpu(self.settings.provider) else None)
        self.scheduler = Scheduler(Lanes.divide(self.settings.threads, lanes))
        self._loop = BackgroundLoop()
        try:
            self.models = ModelRegistry(self.settings, self.scheduler, own_models)
            self.active_router()  # which checks the remotes' settings
        except InputError:
            self._loop.close()
            self.scheduler.close()
            raise
        # A model still running on the scheduler's thread would crash the interpreter's exit.
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def warm(self, *, connect: bool = True) -> None:
        """Download, build, load and run once every model that the settings call for."""
        self._loop.run(self.awarm(connect=connect))

    async def awarm(self, *, connect: bool = True) -> None:
        """As `warm`. With `connect`, this event loop also starts connecting to the remotes."""
        if connect:
            self.connect()
        if (self.settings.home / CALLS_FOLDER).exists():  # some may have expired, or be unposted
            await self.calls.start()
        await self.models.warm()
        if self.settings.only in (None, "talk"):
            await self._warm_conversation()
        if warms_translation(self.settings):
            await self.translation.warm()
        if self.settings.only == "interpret":
            from quickturn.interpreting.interpreter import warm_interpreter

            await warm_interpreter(self.models, self.translation)

    def connect(self) -> None:
        """Open the running event loop's connections to the remotes, without waiting for them."""
        if router := self.active_router():
            router.keep_alive()

    def close(self) -> None:
        """Stop all work and free the models. Unfinished jobs go on at the next start."""
        atexit.unregister(self.close)
        for toolbox in self._toolboxes.values():
            toolbox.close()
        if self._router:
            self._router.close()
        if "calls" in vars(self):
            self.calls.close()
        self._loop.close()
        self.scheduler.close()
        self.models.close()
        if "monitor" in vars(self):
            self.monitor.close()
        if self._jobs:
            self._jobs.close()
        if "translation" in vars(self):
            self.translation.close()

    # Services

    @property
    def routing(self) -> "Router":
        """The remotes and the experiments."""
        if self._router is None:
            from quickturn.routing.router import Router

            with self._starting:
                self._router = self._router or Router(self.models)
        return self._router

    def active_router(self) -> "Router | None":
        """Return the router if there is a remote or an experiment, and else None.

        Another process may start an experiment at any time, so this looks for their file.
        """
        self._is_routed = self._is_routed or self._experiments_file.exists()
        return self.routing if self._is_routed else None

    @cached_property
    def monitor(self) -> "Monitor":
        """The recorder of requests, for traces, metrics, alerts and experiments."""
        from quickturn.runtime.telemetry.monitor import Monitor

        with naming_extras():
            monitor = Monitor(self.settings, self.scheduler)
        monitor.on_end = self._judge_experiment
        return monitor

    @cached_property
    def speech_cache(self) -> "SpeechCache":
        """The audio of fixed phrases, such as fillers and the greeting."""
        from quickturn.conversation.playback import SpeechCache

        return SpeechCache(self.models)

    @cached_property
    def contention(self) -> "Contention":
        """Whether the calls compete for the cores."""
        from quickturn.conversation.contention import Contention

        return Contention(self.scheduler)

    @cached_property
    def calls(self) -> "CallKeeper":
        """The keeper of ended calls, whose `store` lists them."""
        from quickturn.conversation.records.keeper import CallKeeper

        return CallKeeper(self.settings, self._loop)

    @cached_property
    def translation(self) -> "TranslationService":
        """Translation as a stream or while typing, detection, the memory and glossaries."""
        from quickturn.translation.service import TranslationService

        return TranslationService(self.models, self.active_router)

    @cached_property
    def documents(self) -> "DocumentService":
        """The translation of files."""
        from quickturn.documents.service import DocumentService

        return DocumentService(self.models, self.translation, lambda: self.images)

    @cached_property
    def images(self) -> "ImageService":
        """The reading and translation of images."""
        with naming_extras():
            from quickturn.documents.images.service import ImageService

        return ImageService(self.models, self.translation)

    @property
    def jobs(self) -> "JobQueue":
        """The queue of files to translate in the background. Its first use resumes old jobs."""
        if self._jobs is None:
            from quickturn.documents.jobs.queue import JobQueue

            documents = self.documents
            with self._starting:
                self._jobs = self._jobs or JobQueue(documents, self._loop)
        return self._jobs

    def resume_jobs(self) -> None:
        """Go on with the stored jobs, and expire old ones. With none, it loads nothing."""
        is_shared = self.settings.database_url or self.settings.replica  # another may leave some
        if is_shared or any((self.settings.home / JOBS_FOLDER).glob("*")):
            _ = self.jobs

    async def toolbox(self, assistant: Assistant | None = None) -> "Toolbox":
        """Return an assistant's tools, which stay open until the engine closes."""
        from quickturn.conversation.toolbox import Toolbox

        assistant = assistant or self.assistants.main
        toolbox = self._toolboxes.setdefault(assistant, Toolbox(assistant, self.models))
        with naming_extras():
            await toolbox.open()
        return toolbox

    async def fetch_voice(self, name: str | None) -> None:
        """Download a voice that is not cached yet. A request can only name one that is."""
        if name and name not in (*self.models.voices(), *openai_voices()):
            await in_daemon_thread(partial(self.models.store.path, name.split(":")[0]))

    # Conversation, chat and speech

    @asynccontextmanager
    async def conversation(
        self,
        assistant: Assistant | None = None,
        *,
        call: Call | None = None,
        private: bool = False,
        keep: bool = True,
    ) -> AsyncIterator["Conversation"]:
        """Open a spoken conversation: feed it audio with `hear`, and read its `events`.

        Without an `assistant`, the `call` chooses one by its name or its line. With `keep` off,
        the call is neither stored nor posted, whatever the settings.
        """
        from quickturn.conversation.conversation import Conversation
        from quickturn.conversation.lifetime import call_lifetime

        caller = _current_caller(private=private)
        router = self.active_router()
        if router:
            router.check_privacy("call", caller)
        call = call or Call()
        assistant = assistant or self.assistants.choose(call)
        toolbox = await self.toolbox(assistant)
        keeper = self._keeper() if keep else None
        recorded = self.settings.call_recordings
        async with call_lifetime(assistant, call, keeper, caller, recorded=recorded) as recorder:
            backend = await self._backend(toolbox, call, caller)
            conversation = await Conversation.open(backend, recorder)
            try:
                yield conversation
            finally:
                await asyncio.shield(conversation.close())

    async def end_unanswered(self, call: Call, outcome: "CallOutcome") -> None:
        """Run `on_end` for a call that never became a conversation, and keep its record."""
        from quickturn.conversation.lifetime import call_lifetime

        call.outcome = outcome
        caller = _current_caller(private=False)
        async with call_lifetime(self.assistants.choose(call), call, self._keeper(), caller):
            pass

    def chat(self, prompt: Prompt, **options: Any) -> Iterator[str]:
        """Stream a reply's text. `options` are those of `achat`."""
        stream = self._loop.iterate(self.achat(prompt, **options))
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
        """Stream a reply's text, and then a `Finish`. `sampling` takes the fields of `Sampling`.

        A plain string is asked under the `instructions` setting, and messages are sent as they
        are. No remote sees a `private` prompt. With a `user`, it takes part in experiments.
        """
        if isinstance(prompt, str):
            prompt = [Message("system", self.settings.instructions), Message("user", prompt)]
        messages = as_messages(prompt)
        measured = _MeasuredCall(Api.CHAT, user, private) if user else None
        caller = measured.caller if measured else _current_caller(private=private)
        reply = self._reply(messages, replace(self._sampling, **sampling), tools, caller)
        with measured.recorded_by(self.monitor) if measured else nullcontext():
            async with aclosing(reply):
                async for piece in reply:
                    if measured:
                        measured.answered()
                    if isinstance(piece, Finish):
                        count("tokens_in", piece.prompt_tokens)
                        count("tokens_out", piece.completion_tokens)
                    yield piece

    def speak(self, text: str, *, sample_rate: int = 24_000, **options: Any) -> Speech:
        """Synthesise a whole text. `options` are those of `aspeak`."""
        chunks = self._loop.iterate(self.aspeak(text, sample_rate=sample_rate, **options))
        return Speech(np.concatenate([silence(0), *chunks]), sample_rate)

    async def aspeak(
        self,
        text: str,
        *,
        voice: str | None = None,
        language: str | None = None,
        speed: float = 1.0,
        sample_rate: int = 24_000,
    ) -> AsyncGenerator[Samples]:
        """Stream a text's audio. With no `voice` or `language`, Chinese gets a Chinese voice."""
        from quickturn.tts.normalise import is_chinese
        from quickturn.tts.synthesiser import Synthesiser

        first = await self.models.voice_to_read(voice, language)
        second = None
        if not language:
            languages = ["zh"] if is_chinese(text) else []
            second = await self.models.second_voice(first, *languages, name=voice)
        synthesiser = Synthesiser(first, self.scheduler, speed, sample_rate, second_voice=second)
        synthesiser.write(text)
        synthesiser.finish()
        count("characters", len(text))
        async with aclosing(synthesiser.audio()) as chunks:
            async for samples in chunks:
                count("audio_out_s", len(samples) / sample_rate)
                yield samples

    # Transcripts, subtitles and interpreting

    def transcribe(self, audio: AudioSource, **options: Any) -> "Transcript":
        """Transcribe a recording. `options` are those of `atranscribe`."""
        return self._loop.run(self.atranscribe(audio, **options))

    async def atranscribe(
        self,
        audio: AudioSource,
        *,
        language: str | Sequence[str] | None = None,
        hot_words: Sequence[str] = (),
        prompt: str = "",
        to_english: bool = False,
        track: int | str | None = None,
        channels: "ChannelMode" = "auto",
        on_progress: Callable[["TranscriptionProgress"], None] | None = None,
        name: str = "the audio",
        max_seconds: float | None = None,
    ) -> "Transcript":
        """Transcribe a file (a path, bytes or an open file), or float samples at 16 kHz.

        `language` may list several, as `zh-TW,en`. `track` is a number from 1, or a language.
        `name` is what errors call the input.
        """
        from quickturn.stt.options import RecognitionOptions, parse_list, spoken_languages

        options = RecognitionOptions(
            spoken_languages(language), parse_list(hot_words), prompt, to_english
        )
        async with _recording(audio, name, max_seconds, track, channels) as recording:
            transcript, _ = await recording.transcribe(self.models, options, on_progress)
        return transcript

    def subtitle(self, audio: AudioSource, **options: Any) -> "Subtitles":
        """Make a recording's subtitles. `options` are those of `asubtitle`."""
        return self._loop.run(self.asubtitle(audio, **options))

    async def asubtitle(
        self,
        audio: AudioSource,
        *,
        to: str | None = None,
        track: int | str | None = None,
        channels: "ChannelMode" = "auto",
        align: bool = True,
        on_progress: "OnStage" = lambda *_: None,
        name: str = "the audio",
        max_seconds: float | None = None,
        **options: Any,
    ) -> "Subtitles":
        """Make a recording's timed sentences, and translate them if `to` is given.

        `align` finds which words translate which, so that their cues can be cut in step.
        `options` takes the other fields of `InterpreterOptions`.
        """
        from quickturn.interpreting.directions import Directions
        from quickturn.interpreting.options import InterpreterOptions
        from quickturn.interpreting.subtitling import subtitle

        directions = await Directions.open(
            self.models, self.translation, InterpreterOptions(to, **options)
        )
        async with _recording(audio, name, max_seconds, track, channels) as recording:
            return await subtitle(recording, directions, on_progress, align=align)

    def interpret(
        self, audio: AudioSource | Iterable[Samples], **options: Any
    ) -> Iterator["Event"]:
        """Stream an interpreter's events. `options` are those of `interpreter`."""
        return self._loop.iterate(self.ainterpret(audio, **options))

    async def ainterpret(
        self,
        audio: AudioSource | Iterable[Samples],
        *,
        track: int | str | None = None,
        **options: Any,
    ) -> AsyncGenerator["Event"]:
        """Stream an interpreter's events for a recording, or for blocks of samples as they come."""
        if isinstance(audio, np.ndarray):
            blocks = blocks_of(audio)
        elif isinstance(audio, str | Path | bytes) or hasattr(audio, "read"):
            source = options.get("source")
            languages = [source] if source else []
            blocks = _audio_file(cast("FileSource", audio)).mono(track, languages)
        else:
            blocks = iter(audio)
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
        """Open live captions: feed them audio with `hear`, and read their `events`.

        With `to` they are also translated and spoken. `options` takes the other fields of
        `InterpreterOptions`.
        """
        from quickturn.interpreting.interpreter import Interpreter
        from quickturn.interpreting.options import InterpreterOptions

        interpreter = await Interpreter.open(
            self.models, self.translation, InterpreterOptions(to, **options)
        )
        try:
            yield interpreter
        finally:
            await asyncio.shield(interpreter.close())

    # Text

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
        """Translate a text or a list of texts. `options` are those of `atranslate`."""
        work = self.atranslate(text, to=to, source=source, **options)
        return cast("Translation | list[Translation]", self._loop.run(work))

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
        """Translate a text or a list of texts. Without `source`, the language is detected.

        `options` takes the fields of `Options`, and a `user` to take part in experiments.
        """
        user = options.pop("user", None)
        request = Options(to, source, **options)
        texts = [text] if isinstance(text, str) else text
        if user:
            measured = _MeasuredCall(Api.TRANSLATION, user, request.private)
            with calling_as(measured.caller), measured.recorded_by(self.monitor):
                translations = await self.translation.translate(texts, request)
                measured.answered()
        else:
            translations = await self.translation.translate(texts, request)
        return translations[0] if isinstance(text, str) else translations

    # Documents and images

    @overload
    def translate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: str, **options: Any
    ) -> "TranslatedFile": ...

    @overload
    def translate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: list[str], **options: Any
    ) -> "list[TranslatedFile]": ...

    def translate_file(
        self,
        path: str | Path,
        output: str | Path | None = None,
        *,
        to: str | list[str],
        **options: Any,
    ) -> "TranslatedFile | list[TranslatedFile]":
        """Translate a document or an image. `options` are those of `atranslate_file`."""
        translated = self._loop.run(self.atranslate_file(path, output, to=to, **options))
        return cast("TranslatedFile | list[TranslatedFile]", translated)

    @overload
    async def atranslate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: str, **options: Any
    ) -> "TranslatedFile": ...

    @overload
    async def atranslate_file(
        self, path: str | Path, output: str | Path | None = None, *, to: list[str], **options: Any
    ) -> "list[TranslatedFile]": ...

    async def atranslate_file(
        self,
        path: str | Path,
        output: str | Path | None = None,
        *,
        to: str | list[str],
        on_progress: "OnProgress | None" = None,
        **options: Any,
    ) -> "TranslatedFile | list[TranslatedFile]":
        """Translate a file. Without `output`, report.docx gives a new report.de.docx beside it.

        A list of targets gives a list of files. `options` are `encoding`, `layout`, `columns`,
        `keep_columns`, `existing` and the fields of `Options`.
        """
        from quickturn.documents.messages import file_request

        request = file_request(str(path), to if isinstance(to, str) else "", **options)
        destination = Path(output) if output else None
        with naming_extras():
            if not isinstance(to, str):
                return await self.documents.translate_path_to_each(
                    Path(path), destination, request, to, on_progress
                )
            return await self.documents.translate_path(
                Path(path), destination, request, on_progress
            )

    def read_image(
        self, image: ImageSource, area: Sequence[int] | None = None
    ) -> list[ImageParagraph]:
        """Read an image's text, from a path or a file's bytes. `area` is x, y, width and height."""
        return self._loop.run(self.aread_image(image, area))

    async def aread_image(
        self, image: ImageSource, area: Sequence[int] | None = None
    ) -> list[ImageParagraph]:
        """As `read_image`."""
        return await self.images.read(image, area=area)

    def translate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        """Translate an image's text and draw it in place. `options` are as in `astream_image`."""
        return self._loop.run(self.atranslate_image(image, **options))

    async def atranslate_image(self, image: ImageSource, **options: Any) -> TranslatedImage:
        """As `translate_image`."""
        events = [event async for event in self.astream_image(image, **options)]
        assert isinstance(events[-1], TranslatedImage)
        return events[-1]

    def stream_image(
        self, image: ImageSource, **options: Any
    ) -> Iterator[Region | TranslatedImage]:
        """As `astream_image`."""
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
        """Stream an image's translated regions, the most prominent first, and then the whole."""
        request = Options(to, source, **options)
        return self.images.stream(image, request, area=area, output_format=output_format)

    def _keeper(self) -> "CallKeeper | None":
        return self.calls if self.settings.call_days or self.settings.call_webhook else None

    async def _backend(self, toolbox: "Toolbox", call: Call, caller: Caller) -> "Backend":
        from quickturn.conversation.conversation import LocalBackend

        if self.settings.upstream:
            from quickturn.conversation.upstream import UpstreamBackend

            return await UpstreamBackend.open(self.models, toolbox, call)
        chat = await self.models.chat()
        if router := self.active_router():
            from quickturn.conversation.tools.router import reply_with_tools
            from quickturn.routing.chat import RoutedChat

            chat = RoutedChat(router, chat, caller, partial(reply_with_tools, self.models))
        return await LocalBackend.open(
            self.models, chat, self.speech_cache, self.contention, toolbox, call
        )

    async def _warm_conversation(self) -> None:
        import_module("quickturn.conversation.conversation")  # or the first caller would wait
        import_module("quickturn.conversation.lifetime")
        router = self.active_router()
        if router:
            import_module("quickturn.routing.chat")
        for assistant in (self.assistants.main, *self.assistants.named.values()):
            await self._warm_assistant(assistant)
        if router and not self.settings.upstream:
            await router.experiments.apply()

    async def _warm_assistant(self, assistant: Assistant) -> None:
        toolbox = await self.toolbox(assistant)
        if self.settings.upstream:
            return
        await self.fetch_voice(assistant.voice)
        if assistant.language:
            await self.models.input_models(assistant.language)
        replying = replace(assistant.replying(self.settings), language=assistant.language)
        await self.speech_cache.record(replying, *toolbox.phrases)
        await toolbox.warm()
        specs = tuple(tool.spec for tool in toolbox.available(NO_TOOLS))
        await self.models.warm_prompt(replying.instructions, Tools(specs))

    async def _reply(
        self, messages: Sequence[Message], sampling: Sampling, tools: Tools, caller: Caller
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply from the local model, or from wherever the router sends it."""
        from quickturn.conversation.tools.router import reply_with_tools

        def ask_local(chat: ChatModel, sampling: Sampling) -> AsyncGenerator[str | Finish]:
            return reply_with_tools(self.models, messages, tools, chat, sampling)

        if router := self.active_router():
            from quickturn.routing.chat import RoutedReply

            routed = RoutedReply(router, messages, sampling, Urgency.REQUEST, tools, ask_local)
            reply = routed.stream(caller)
        else:
            reply = ask_local(await self.models.chat(), sampling)
            caller.note(Served(LOCAL, self.models.chat_id()))
        async with aclosing(reply):
            async for piece in reply:
                yield piece

    def _judge_experiment(self, record: Record) -> None:
        if self._router:
            self._router.experiments.judge(record)


class _MeasuredCall:
    """A Python call that is recorded as a server's request is, so it can be in an experiment."""

    def __init__(self, api: Api, user: str, private: bool) -> None:
        self._trace = Trace()
        self._started_s = time.monotonic()
        self.caller = Caller(user_number(user), private, measured=True, trace=self._trace)
        self._record = Record(time.time(), api=api, user=self.caller.user, owner="")
        self._record.trace_high, self._record.trace_low = divmod(self._trace.id, 1 << 64)
        self._record.span = self._trace.span_id

    def answered(self) -> None:
        """Note that there is output. Only the first time counts."""
        if not self._record.answered:
            self._record.perceived_ms = self._elapsed_ms()

    @contextmanager
    def recorded_by(self, monitor: "Monitor") -> Iterator[None]:
        """Record the block's time and outcome."""
        record = self._record
        monitor.begin(record)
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
            record.server_ms = record.perceived_ms if record.answered else record.total_ms
            record.inference_ms = record.server_ms
            record.take(self._trace)
            monitor.end(record)

    def _elapsed_ms(self) -> float:
        return (time.monotonic() - self._started_s) * 1000


def _assistants_and_settings(
    settings: Settings | None, overrides: dict[str, Any]
) -> tuple[Assistants, Settings]:
    """Load the settings and the assistants, and merge what the main one and the settings set."""
    assistant = None
    if isinstance(overrides.get("assistant"), Assistant):
        assistant = overrides.pop("assistant")
    named = {}
    if isinstance(listed := overrides.get("assistants"), Mapping):
        named = {name: each for name, each in listed.items() if isinstance(each, Assistant)}
        # An empty section stands for each, so that its name is checked with the others.
        overrides["assistants"] = dict(listed) | {name: {} for name in named}
    given = settings.model_dump() if settings else {}
    settings = Settings.load(**(given | overrides))
    if settings.assistant and not assistant:
        assistant = _load_assistant(settings.assistant, "assistant")
    for name, setting in settings.assistants.items():
        named[name] = named.get(name) or _load_assistant(setting, f"assistants.{name}")
    main, settings = (assistant or Assistant()).merged(settings)
    return Assistants(main, named), settings


def _load_assistant(setting: Path | dict[str, Any], title: str) -> Assistant:
    from quickturn.conversation.assistant_file import load_assistant

    return load_assistant(setting, title)


def _names_a_remote(settings: Settings) -> bool:
    """Tell whether the settings name another server, or have rules for one."""
    named = (settings.llm, settings.translator, settings.asr, settings.voice)
    has_url = any(map(is_url, named)) or settings.upstream
    return bool(settings.remote or settings.rules or has_url)


def _current_caller(*, private: bool) -> Caller:
    caller = current_context().caller or Caller()
    return replace(caller, private=True) if private else caller


def _audio_file(
    audio: FileSource, name: str = "the audio", max_seconds: float | None = None
) -> "AudioFile":
    from quickturn.audio.files import AudioFile

    if isinstance(audio, str | Path):
        return AudioFile(Path(audio), str(audio), max_seconds)
    return AudioFile(audio, name, max_seconds)


@asynccontextmanager
async def _recording(
    audio: AudioSource,
    name: str,
    max_seconds: float | None,
    track: int | str | None,
    channels: "ChannelMode",
) -> AsyncIterator["Recording"]:
    """Open any audio source so that it can be read several times, which takes a copy of a pipe."""
    from quickturn.stt.channels import Recording

    source = audio if isinstance(audio, np.ndarray) else _audio_file(audio, name, max_seconds)
    with ExitStack() as stack:
        if not isinstance(source, np.ndarray) and source.is_pipe:
            copy = stack.enter_context(TemporaryFile())
            source = await asyncio.to_thread(source.copied_to, copy)
        yield Recording(source, track, channels)
