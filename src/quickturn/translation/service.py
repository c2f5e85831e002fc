"""Service."""

import asyncio
import html
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from quickturn.models.registry import ModelRegistry
from quickturn.routing.router import Router, RoutingPlan
from quickturn.runtime.callers import Caller, current_caller
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError, LimitError, ModelError
from quickturn.runtime.pacing import Pacer, abandon, together
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Served, count
from quickturn.runtime.store import in_store_thread
from quickturn.text import scripts
from quickturn.text.languages import CHINESE, CODES, SIMPLIFIED, base_code
from quickturn.translation.detection import SAMPLE_CHARACTERS, LanguageDetector
from quickturn.translation.live import LiveDirection
from quickturn.translation.markup.placement import phrases_to_match, tagged
from quickturn.translation.memory import Memory, Terms
from quickturn.translation.memory.entries import MAX_TEXT_CHARACTERS
from quickturn.translation.messages import (
    MAX_CHARACTERS,
    Correction,
    Detection,
    DraftTranslation,
    Fact,
    Options,
    Part,
    SentenceTranslation,
    StreamEvent,
    Translation,
    alternatives_of,
)
from quickturn.translation.protection.masks import SpanFinder
from quickturn.translation.routed import RoutedOrder, RoutedSentences
from quickturn.translation.routes import Pair, Route, RouteFinder
from quickturn.translation.segmentation import SourceSentence, SourceText
from quickturn.translation.sentence import (
    PhraseCache,
    SentenceRequest,
    SentenceTranslator,
    TypingCache,
)

MAX_BEAM = 8
MAX_ALTERNATIVES = MAX_BEAM - 1


def check_options(options: Options) -> None:
    if options.format not in ("text", "html"):
        raise InputError(f"The format is 'text' or 'html', not {str(options.format)[:40]!r}.")
    if not 1 <= options.beam <= MAX_BEAM:
        raise LimitError(f"The beam is from 1 to {MAX_BEAM}, not {options.beam}.")
    if not 0 <= options.alternatives <= MAX_ALTERNATIVES:
        raise LimitError(
            f"Ask for 0 to {MAX_ALTERNATIVES} alternatives, not {options.alternatives}."
        )


def check_texts(texts: Sequence[str]) -> int:
    """Returns how many characters they have."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("The text to translate is a string or a list of strings.")
    if (size := sum(map(len, texts))) > MAX_CHARACTERS:
        raise LimitError(f"One call takes {MAX_CHARACTERS:,} characters, and this has {size:,}.")
    try:
        for text in texts:
            if not text.isascii():
                text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"The text is not valid Unicode: character {error.start + 1} is half a surrogate pair."
        ) from None
    return size


NO_MODEL = ("memory", "none")


class Orders:
    def __init__(
        self,
        routes: RouteFinder,
        dispatcher: Router,
        options: Options,
        pacer: Pacer,
        scratch: TypingCache | None,
        *,
        awaited: bool,
    ) -> None:
        """Only a call that is `awaited`, unlike a document, is timed or put in an experiment."""
        self._routes, self._dispatcher, self._options = routes, dispatcher, options
        self._pacer, self._scratch, self._awaited = pacer, scratch, awaited
        self._target = routes.code(options.target)
        caller = current_caller.get() or Caller()
        self._caller = replace(
            caller, private=options.private, measured=caller.measured and awaited
        )
        self._local: dict[tuple[str, str | None], SentenceRequest] = {}
        self._servers: dict[str, None] = {}

    async def plan(
        self, source: str, document: SourceText, *, streamed: bool, detected: bool
    ) -> RoutingPlan:
        """Raises if nothing can translate it."""
        pair = base_code(source), base_code(self._target)
        plan, texts = RoutingPlan("translation", pair), [document.text]
        self._dispatcher.check_privacy("translation", self._caller)
        if (
            document.is_markup and self._dispatcher.models.settings.rules
        ):  # a tag may split a number
            texts.append(await document.sample(len(document.text), self._pacer))
        if not self._scratch and pair[0] != pair[1]:  # a key press is no reason to ask a remote
            plan = await self._dispatcher.plan(
                "translation", pair, texts, len(texts[-1]), self._caller, streamed=streamed
            )
        if self._options.alternatives and self._has_local(source, plan):
            plan = plan.local_only()  # which alone has any
        if not (plan.may_leave or plan.model or (source, None) in self._local):
            self._routes.check(source, self._target, detected=detected)
        return plan

    async def order(
        self, source: str, terms: Terms, plan: RoutingPlan
    ) -> SentenceRequest | RoutedOrder:
        local = partial(self._local_order, source, terms, plan.model)
        if not plan.may_leave:
            return await local()
        if source in CHINESE:
            await self._routes.load_scripts(SIMPLIFIED)
        order = SentenceRequest(
            self._options, Route(source, self._target, ()), terms, self._pacer, None
        )
        return RoutedOrder(plan, order, local if self._has_local(source, plan) else None)

    def served_by(self, parts: list[SentenceTranslation]) -> str:
        names = dict.fromkeys(part.remote for part in parts if part.remote)
        if not names or any(not part.remote and part.model not in NO_MODEL for part in parts):
            names[self._dispatcher.own("translation", None).by] = None
        return "+".join(names)

    def count(self, served_by: str, waited_s: float) -> None:
        """For each final translation."""
        self._servers |= dict.fromkeys(served_by.split("+"))
        if self._awaited:
            self._caller.note(Served("+".join(self._servers)))
            if not self._scratch:
                self._dispatcher.statistics.served("translation", served_by.split("+")[0], waited_s)

    def _has_local(self, source: str, plan: RoutingPlan) -> bool:
        return bool(plan.model) or self._routes.connects(source, self._target)

    async def _local_order(self, source: str, terms: Terms, model: str | None) -> SentenceRequest:
        if (source, model) not in self._local:
            route = await self._routes.find(source, self._target, model)
            order = SentenceRequest(self._options, route, terms, self._pacer, self._scratch)
            self._local[source, model] = order
        return self._local[source, model]


PLACED_ON_THE_LOOP = 1000  # tags times characters, for about 1 ms of work
REFUSED_FROM = 0.7  # a weaker guess at a language with no model yields to the next that has one


@dataclass(frozen=True)
class Resources:
    memory: Memory
    routes: RouteFinder
    detector: LanguageDetector
    sentences: SentenceTranslator
    dispatcher: Router
    routed: RoutedSentences


@dataclass
class _Message:
    source: str
    confidence: float | None
    parts: list[SentenceTranslation] = field(default_factory=list)
    finals: dict[int, asyncio.Task[SentenceTranslation]] = field(
        default_factory=dict
    )  # of drafted parts


_Queued = tuple[
    _Message, SentenceTranslation | asyncio.Task[SentenceTranslation] | None
]  # None ends a message


class _TranslationCall:
    def __init__(
        self,
        resources: Resources,
        options: Options,
        urgent_characters: int,
        scratch: TypingCache | None = None,
        kind: Literal["whole", "stream", "document"] = "whole",
    ) -> None:
        """Sentences go in the fast lane until `urgent_characters` have gone to the models."""
        check_options(options)
        self._resources, self._options, self._scratch = resources, options, scratch
        self._urgent_characters = urgent_characters
        self._target = resources.routes.code(options.target)
        named = (options.source or "auto").lower() != "auto"
        self._source = resources.routes.code(options.source or "") if named else None
        self._pacer = Pacer()
        self._terms: dict[str, Terms] = {}
        self._streamed, self._started_s = kind == "stream", time.monotonic()
        self._finals: list[asyncio.Task[SentenceTranslation]] = []
        means = resources.routes, resources.dispatcher, options, self._pacer, scratch
        self._orders = Orders(*means, awaited=kind != "document")

    async def run(self, texts: Sequence[str], *, ahead: int) -> AsyncGenerator[StreamEvent]:
        """Each text's events in order, with at most `ahead` sentences under way."""
        count("characters", sum(map(len, texts)))
        queue, running = deque[_Queued](), 0
        started = self._start(texts)
        try:
            async for item in started:
                if isinstance(item, Fact):
                    yield item
                    continue
                queue.append(item)
                running += isinstance(item[1], asyncio.Task)
                while queue and (running >= ahead or _is_ready(queue[0])):
                    running -= isinstance(queue[0][1], asyncio.Task)
                    async for event in self._finish(*queue.popleft()):
                        yield event
            while queue:
                async for event in self._finish(*queue.popleft()):
                    yield event
        finally:
            abandon(work for _, work in queue if isinstance(work, asyncio.Task))
            abandon(self._finals)
            await started.aclose()

    async def _finish(
        self,
        message: _Message,
        work: SentenceTranslation | asyncio.Task[SentenceTranslation] | None,
    ) -> AsyncGenerator[StreamEvent]:
        if work is not None:
            message.parts.append(await work if isinstance(work, asyncio.Task) else work)
            yield Part(message.parts[-1].text)
        else:
            final = draft = self._whole(message)
            if message.finals:
                yield DraftTranslation(draft)
                for index, task in message.finals.items():
                    message.parts[index] = await task
                if (final := self._whole(message)).text != draft.text:
                    yield Correction(final)
            self._orders.count(final.served_by, time.monotonic() - self._started_s)
            yield final
        await self._pacer.yield_if_due()

    def _whole(self, message: _Message) -> Translation:
        parts = message.parts
        models = {part.model for part in parts} | {"none"}
        return Translation(
            "".join(part.text for part in parts),
            message.source,
            self._target,
            "+".join(sorted(models.difference(NO_MODEL))) or min(models),
            message.confidence,
            alternatives_of(parts) if self._options.alternatives else (),
            any(part.repaired for part in parts),
            self._orders.served_by(parts),
        )

    async def _start(self, texts: Sequence[str]) -> AsyncGenerator[Fact | _Queued]:
        for text in texts:
            document = await SourceText.read(text, self._options, self._pacer)
            message, has_words = await self._identify(document)
            source = message.source
            way = await self._without_models(
                document, message, has_words
            ) or await self._orders.plan(
                source, document, streamed=self._streamed, detected=not self._source
            )
            if self._streamed:
                async for fact in document.facts(source, self._pacer):
                    yield fact
            if isinstance(way, SentenceTranslation):
                yield message, way
            else:
                order, index = await self._orders.order(source, self._terms[source], way), 0
                for piece in document.pieces(source, self._target):
                    if isinstance(piece, SourceSentence):
                        yield message, self._begin(piece, order, message, index)
                    elif piece:
                        yield message, SentenceTranslation(piece)
                    index += bool(piece)
                    await self._pacer.yield_if_due()
            yield message, None

    async def _identify(self, document: SourceText) -> tuple[_Message, bool]:
        options, detector = self._options, self._resources.detector
        if self._source:
            found, has_words = Detection(self._source, 1), True
        else:
            sample = await document.sample(SAMPLE_CHARACTERS, self._pacer)
            guesses, has_words = await detector.detect(
                sample, options.context, options.conversation, options.owner, self._target
            )
            found, routes = guesses[0], self._resources.routes
            if found.confidence < REFUSED_FROM:
                usable = (g for g in guesses if routes.connects(g.language, self._target))
                found = next(usable, found)
        if has_words and not self._scratch:
            detector.note(found, options.conversation, options.owner)
        return _Message(found.language, None if self._source else found.confidence), has_words

    async def _without_models(
        self, document: SourceText, message: _Message, has_words: bool
    ) -> SentenceTranslation | None:
        """The whole translation, if it needs no model."""
        source, target, text = message.source, self._target, document.text
        memory, routes, owner = self._resources.memory, self._resources.routes, self._options.owner
        if target in CHINESE:
            await routes.load_scripts(target)
        if source == target and not _is_in_other_script(text, target):
            return SentenceTranslation(text)
        # "ok" or an emoji from a customer whose language has no model is no reason to fail.
        if not has_words and not routes.connects(source, target):
            return SentenceTranslation(text)
        if source not in self._terms:
            self._terms[source] = await memory.aterms(source, target, self._options.glossary, owner)
        if 0 < len(core := text.strip()) <= MAX_TEXT_CHARACTERS:
            escaped = document.is_markup and "<" not in core
            wanted = html.unescape(core) if escaped else core
            if approved := await memory.alookup(source, target, wanted, owner):
                approved = html.escape(approved, quote=False) if escaped else approved
                return SentenceTranslation(text.replace(core, approved, 1), "memory")
        return None

    def _lane(self, text: str) -> Urgency:
        urgent = self._urgent_characters > 0
        self._urgent_characters -= len(text)
        return Urgency.REQUEST if urgent else Urgency.BULK

    def _begin(
        self,
        sentence: SourceSentence,
        order: SentenceRequest | RoutedOrder,
        message: _Message,
        index: int,
    ) -> asyncio.Task[SentenceTranslation]:
        if isinstance(order, SentenceRequest):
            render = partial(self._resources.sentences.render, order=order, lane=self._lane)
            return asyncio.create_task(_rendered(sentence, render))
        routed = partial(self._resources.routed.render, urgency=self._lane(sentence.text))
        final = asyncio.create_task(_rendered(sentence, partial(routed, routed=order)))
        if not (order.plan.refines and order.local):
            return final
        message.finals[index] = final
        self._finals.append(final)

        async def draft() -> SentenceTranslation:
            try:
                local = replace(order, plan=order.plan.local_only())
                return await _rendered(sentence, partial(routed, routed=local))
            except ModelError:
                return await final

        return asyncio.create_task(draft())


async def _rendered(
    sentence: SourceSentence, render: Callable[..., Coroutine[Any, Any, SentenceTranslation]]
) -> SentenceTranslation:
    if (markup := sentence.markup) is None:
        return await render(sentence.text)
    wanted = phrases_to_match(markup)
    whole = render(sentence.text, align=bool(wanted))
    rendering, *alone = await together([whole, *map(render, wanted)])
    phrases = {phrase: found.text for phrase, found in zip(wanted, alone, strict=True)}
    if len(markup.marks) * len(rendering.text) > PLACED_ON_THE_LOOP:
        return await asyncio.to_thread(tagged, markup, rendering, phrases)
    return tagged(markup, rendering, phrases)


def _is_in_other_script(text: str, target: str) -> bool:
    """Clients say "zh" of either script, and the one that they ask for must come out."""
    return target in CHINESE and scripts.chinese_script_of(text[:SAMPLE_CHARACTERS]) not in (
        None,
        target,
    )


def _is_ready(queued: _Queued) -> bool:
    return not isinstance(queued[1], asyncio.Task) or queued[1].done()


INTERACTIVE_CHARACTERS = 600  # a long chat message
# The models sort what waits by length, so more sentences make fuller batches but a later start.
BULK_AHEAD, STREAM_AHEAD = 1024, 16


class TypingSession:
    """One text box. Each edit passes the whole text."""

    def __init__(self, resources: Resources, options: Options) -> None:
        self._resources, self._options = resources, options
        self._scratch = TypingCache()
        self._gate = DraftGate[asyncio.Task[list[Translation]]]()

    async def edit(self, text: str) -> Translation:
        """An edit that is still running when the next arrives raises `CancelledError`."""
        check_texts([text])
        job = _TranslationCall(
            self._resources, self._options, INTERACTIVE_CHARACTERS, self._scratch
        )
        # The job is the revision: the same text may read differently after a correction.
        draft = self._gate.hold(job, lambda: asyncio.create_task(_translations(job, [text])))
        return (await draft)[0]


class TranslationService:
    def __init__(self, models: ModelRegistry, dispatcher: Router | None = None) -> None:
        self.memory, self._cache = Memory(models.settings), PhraseCache(models.settings)
        routes = RouteFinder(models)
        detector = LanguageDetector(routes, models.settings)
        sentences, dispatcher = (
            SentenceTranslator(self.memory, self._cache),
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
        return await _translations(
            _TranslationCall(self._resources, options, urgent_characters), texts
        )

    async def stream(self, text: str, options: Options) -> AsyncGenerator[StreamEvent]:
        """Facts, then parts in order, then the whole. Closing the stream stops the work."""
        short = check_texts([text]) <= INTERACTIVE_CHARACTERS
        job = _TranslationCall(
            self._resources, options, INTERACTIVE_CHARACTERS if short else 1, kind="stream"
        )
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
        job = _TranslationCall(self._resources, options, 0, kind="document")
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

    def typing(self, options: Options) -> TypingSession:
        check_options(options)
        return TypingSession(self._resources, options)

    async def direction(
        self, source: str, target: str, glossary: str | None = None, owner: str = ""
    ) -> LiveDirection:
        """For translating speech. It raises if the pair has no model, or none that loads."""
        routes = self._resources.routes
        source, target = routes.code(source), routes.code(target)
        routes.check(source, target, detected=False)
        terms = await self.memory.aterms(source, target, glossary, owner)
        route = await routes.find(source, target)
        await routes.load_scripts(*{target} & set(CHINESE))
        approved = partial(self.memory.alookup, source, target, owner=owner)
        return LiveDirection(route, SpanFinder(route), terms, approved)

    def close(self) -> None:
        self._cache.close()
        self.memory.close()


async def _translations(job: _TranslationCall, texts: Sequence[str]) -> list[Translation]:
    async with aclosing(job.run(texts, ahead=BULK_AHEAD)) as events:
        return [event async for event in events if isinstance(event, Translation)]
