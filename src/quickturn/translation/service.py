"""The translation service: whole texts, streams, text that is being typed, and detection."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial

from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.routing.router import Router
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.store import in_store_thread
from quickturn.text.languages import CHINESE, CODES, base_code
from quickturn.translation.detection import Detector
from quickturn.translation.job import Event, Job, Resources
from quickturn.translation.limits import check_options, check_texts
from quickturn.translation.live.sentence import Direction
from quickturn.translation.memory import Memory
from quickturn.translation.memory.phrase_cache import PhraseCache
from quickturn.translation.messages import Detection, Options, Part, Translation
from quickturn.translation.protection.guards import Guards
from quickturn.translation.routed import RoutedSentences
from quickturn.translation.routes import Pair, Routes
from quickturn.translation.sentences import Scratch, Sentences

INTERACTIVE_CHARACTERS = 600  # a long chat message
# The models sort what waits by length, so more sentences make fuller batches but a later start.
BULK_AHEAD, STREAM_AHEAD = 1024, 16


class Typing:
    """One text box. Each edit passes the whole text."""

    def __init__(self, resources: Resources, options: Options) -> None:
        self._resources, self._options = resources, options
        self._scratch = Scratch()
        self._gate = DraftGate[asyncio.Task[list[Translation]]]()

    async def edit(self, text: str) -> Translation:
        """An edit that is still running when the next arrives raises `CancelledError`."""
        check_texts([text])
        job = Job(self._resources, self._options, INTERACTIVE_CHARACTERS, self._scratch)
        # The job is the revision: the same text may read differently after a correction.
        draft = self._gate.hold(job, lambda: asyncio.create_task(_translations(job, [text])))
        return (await draft)[0]


class TranslationService:
    def __init__(self, models: ModelRegistry, dispatcher: Router | None = None) -> None:
        self.memory, self._cache = Memory(models.settings), PhraseCache(models.settings)
        routes = Routes(models)
        detector = Detector(routes, models.settings)
        sentences, dispatcher = (
            Sentences(self.memory, self._cache),
            dispatcher or Router(models),
        )
        routed = RoutedSentences(sentences, dispatcher)
        self._resources = Resources(self.memory, routes, detector, sentences, dispatcher, routed)

    async def warm(self) -> None:
        """Loads the detector, the Chinese tables and the memory's database."""
        await self._resources.detector.warm()
        if "zh" in self._resources.routes.languages():
            await self._resources.routes.load_scripts(*CHINESE)
        await in_store_thread(self.memory.version)
        await asyncio.to_thread(self.pairs)

    def pairs(self) -> set[Pair]:
        """The local models', and those that a remote's settings spell out."""
        remotes = self._resources.dispatcher.remotes
        named = {pair for r in remotes if "translation" in r.tasks for pair in r.server.pairs}
        spellings = {code: [code] for code in CODES} | {"zh": list(CHINESE)}
        return self._resources.routes.pairs() | {
            (source, target)
            for start, end in (pair.split("-") for pair in named)
            for source in spellings.get(start, ())
            for target in spellings.get(end, ())
        }

    async def detect(
        self, text: str, *, context: str = "", conversation: str | None = None, owner: str = ""
    ) -> list[Detection]:
        """The likeliest language first, whether or not a model has it."""
        check_texts([text])
        detector = self._resources.detector
        found, has_words = await detector.detect(text, context, conversation, owner)
        if has_words:
            detector.note(found[0], conversation, owner)
        return found

    async def translate(self, texts: Sequence[str], options: Options) -> list[Translation]:
        size = check_texts(texts)
        urgent_characters = INTERACTIVE_CHARACTERS * 2 if size <= INTERACTIVE_CHARACTERS else 0
        return await _translations(Job(self._resources, options, urgent_characters), texts)

    async def stream(self, text: str, options: Options) -> AsyncGenerator[Event]:
        """Facts, then parts in order, then the whole. Closing the stream stops the work."""
        short = check_texts([text]) <= INTERACTIVE_CHARACTERS
        job = Job(self._resources, options, INTERACTIVE_CHARACTERS if short else 1, kind="stream")
        async with aclosing(job.run([text], ahead=STREAM_AHEAD)) as events:
            space = ""
            async for event in events:
                if isinstance(event, Part):
                    if not event.text.strip():  # it goes out with the next sentence
                        space += event.text
                        continue
                    event, space = Part(space + event.text), ""
                elif space:
                    yield Part(space)
                    space = ""
                yield event

    async def each(
        self, texts: Sequence[str], options: Options, ahead: int
    ) -> AsyncGenerator[Translation]:
        """In order, as they finish, all in the bulk lane. `ahead` sentences are under way."""
        job = Job(self._resources, options, 0, kind="document")
        async with aclosing(job.run(texts, ahead=ahead)) as events:
            async for event in events:
                if isinstance(event, Translation):
                    yield event

    async def check(self, options: Options, *, detected: bool = False) -> None:
        """Raises what `translate` would for these options, without loading a model."""
        check_options(options)
        routes = self._resources.routes
        target = routes.code(options.target)
        if options.source and options.source.lower() != "auto":
            source = routes.code(options.source)
            pair = base_code(source), base_code(target)
            if options.private or not self._resources.dispatcher.translates(pair):
                routes.check(source, target, detected=detected)
            if source != target:
                await self.memory.aterms(source, target, options.glossary, options.owner)
        elif options.glossary:
            await in_store_thread(self.memory.glossary, options.glossary, options.owner)

    def typing(self, options: Options) -> Typing:
        check_options(options)
        return Typing(self._resources, options)

    async def direction(
        self, source: str, target: str, glossary: str | None = None, owner: str = ""
    ) -> Direction:
        """For translating speech. It raises if the pair has no model, or none that loads."""
        routes = self._resources.routes
        source, target = routes.code(source), routes.code(target)
        routes.check(source, target, detected=False)
        terms = await self.memory.aterms(source, target, glossary, owner)
        route = await routes.find(source, target)
        await routes.load_scripts(*{target} & set(CHINESE))
        approved = partial(self.memory.alookup, source, target, owner=owner)
        return Direction(route, Guards(route), terms, approved)

    def close(self) -> None:
        self._cache.close()
        self.memory.close()


async def _translations(job: Job, texts: Sequence[str]) -> list[Translation]:
    async with aclosing(job.run(texts, ahead=BULK_AHEAD)) as events:
        return [event async for event in events if isinstance(event, Translation)]
