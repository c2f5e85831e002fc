"""The translation service: whole texts, streams, text that is being typed, and detection.

Each call is a `_TranslationCall`. For each of its texts it parses the markup, detects the
language, loads the glossary's terms, starts a task for each sentence and joins their results.
"""

import asyncio
import html
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from quickturn.models.registry import ModelRegistry
from quickturn.runtime.context import Caller, Served, count, current_context
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError, LimitError, ModelError
from quickturn.runtime.remotes import LOCAL
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Pacer, abandon, together
from quickturn.text.languages import CHINESE, base_code
from quickturn.text.scripts import chinese_script_of
from quickturn.translation.detection import SAMPLE_CHARACTERS, LanguageDetector
from quickturn.translation.live import LiveDirection
from quickturn.translation.markup.placement import tagged_phrases, with_tags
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
    join_alternatives,
)
from quickturn.translation.protection.masks import SpanFinder
from quickturn.translation.routes import Pair, Route, RouteFinder
from quickturn.translation.segmentation import SourceText, TextSentence
from quickturn.translation.sentence import (
    PhraseCache,
    SentenceRequest,
    SentenceTranslator,
    TypingCache,
)

if TYPE_CHECKING:
    from quickturn.routing.router import Router, RoutingPlan
    from quickturn.translation.routed import RoutedRequest, RoutedTranslator

MAX_BEAM = 8
MAX_ALTERNATIVES = MAX_BEAM - 1
INTERACTIVE_CHARACTERS = 600  # a long chat message
# How many sentences are under way at once. The models sort what waits by length, so more make
# fuller batches but a later start.
BULK_AHEAD = 1024
STREAM_AHEAD = 16
REFUSED_FROM = 0.7  # a weaker guess at a language with no model yields to the next that has one
PLACED_ON_THE_LOOP = 1000  # tags times characters, for about 1 ms of work; more goes to a thread
_NO_MODEL = ("memory", "none")

_SentenceTask = asyncio.Task[SentenceTranslation]


class TranslationService:
    """Translates text with an engine's models, its memory and its glossaries.

    `active_router` gives the engine's router, or None while it has no remote or experiment.
    """

    def __init__(
        self, models: ModelRegistry, active_router: "Callable[[], Router | None] | None" = None
    ) -> None:
        self.memory = Memory(models.settings)
        self.routes = RouteFinder(models)
        self.detector = LanguageDetector(self.routes, models.settings)
        self._cache = PhraseCache(models.settings)
        self.sentences = SentenceTranslator(self.memory, self._cache)
        self._active_router = active_router
        self._routed: RoutedTranslator | None = None

    async def translate(self, texts: Sequence[str], options: Options) -> list[Translation]:
        """Translate each text. A short call goes ahead of longer ones."""
        is_short = check_texts(texts) <= INTERACTIVE_CHARACTERS
        # Twice, because the contents of tags are also translated alone.
        urgent_characters = 2 * INTERACTIVE_CHARACTERS if is_short else 0
        return await _TranslationCall(self, options, "whole", urgent_characters).results(texts)

    async def stream(self, text: str, options: Options) -> AsyncGenerator[StreamEvent]:
        """Yield the facts, the parts in order, and the whole. Closing the stream stops the work."""
        is_short = check_texts([text]) <= INTERACTIVE_CHARACTERS
        urgent_characters = INTERACTIVE_CHARACTERS if is_short else 1  # 1 is the first sentence
        call = _TranslationCall(self, options, "stream", urgent_characters)
        async with aclosing(call.events([text], ahead=STREAM_AHEAD)) as events:
            space = ""  # held back, to go out with the next sentence
            async for event in events:
                if not isinstance(event, Part):
                    if space:
                        yield Part(space)
                    space = ""
                    yield event
                elif event.text.strip():
                    yield Part(space + event.text)
                    space = ""
                else:
                    space += event.text

    async def each(
        self, texts: Sequence[str], options: Options, ahead: int
    ) -> AsyncGenerator[Translation]:
        """Yield each text's translation in order, as bulk work with `ahead` sentences under way."""
        call = _TranslationCall(self, options, "document", urgent_characters=0)
        async with aclosing(call.events(texts, ahead=ahead)) as events:
            async for event in events:
                if isinstance(event, Translation):
                    yield event

    def typing(self, options: Options) -> "TypingSession":
        """Start translating a text box while someone types in it."""
        check_options(options)
        return TypingSession(self, options)

    async def direction(
        self, source: str, target: str, glossary: str | None = None, owner: str = ""
    ) -> LiveDirection:
        """Load what live translation needs for a pair. Raises if it has no model that loads."""
        source = self.routes.code(source)
        target = self.routes.code(target)
        self.routes.check(source, target, detected=False)
        terms = await self.memory.aterms(source, target, glossary, owner)
        route = await self.routes.find(source, target)
        if target in CHINESE:
            await self.routes.load_script(target)
        approved = partial(self.memory.alookup, source, target, owner=owner)
        return LiveDirection(route, SpanFinder(route), terms, approved)

    async def detect(
        self, text: str, *, context: str = "", conversation: str | None = None, owner: str = ""
    ) -> list[Detection]:
        """Return the text's likely languages, the likeliest first, with or without a model."""
        check_texts([text])
        guesses, has_words = await self.detector.detect(text, context, conversation, owner)
        if has_words:
            self.detector.remember(guesses[0], conversation, owner)
        return guesses

    async def check(self, options: Options, *, detected: bool = False) -> None:
        """Raise what `translate` would for these options, without loading a model."""
        check_options(options)
        target = self.routes.code(options.target)
        if tag := _named_source(options):
            source = self.routes.code(tag)
            routed = None if options.private else self.routed()
            if not (routed and routed.router.translates((base_code(source), base_code(target)))):
                self.routes.check(source, target, detected=detected)
            if source != target:
                await self.memory.aterms(source, target, options.glossary, options.owner)
        elif options.glossary:
            await in_store_thread(self.memory.glossary, options.glossary, options.owner)

    def pairs(self) -> set[Pair]:
        """Return the local models' pairs, and those that a remote's settings spell out."""
        pairs = self.routes.pairs()
        if routed := self.routed():
            pairs |= routed.remote_pairs()
        return pairs

    def routed(self) -> "RoutedTranslator | None":
        """Return the translator that follows the router's plans, or None without a router."""
        router = self._active_router() if self._active_router else None
        if router is None:
            return None
        if self._routed is None:
            from quickturn.translation.routed import RoutedTranslator  # routing loads httpx

            self._routed = RoutedTranslator(router, self.routes, self.sentences)
        return self._routed

    async def warm(self) -> None:
        """Load the detector, the Chinese converters and the memory's database."""
        await self.detector.warm()
        if "zh" in self.routes.languages():
            for script in CHINESE:
                await self.routes.load_script(script)
        await in_store_thread(self.memory.version)
        await asyncio.to_thread(self.pairs)

    def close(self) -> None:
        self._cache.close()
        self.memory.close()


class TypingSession:
    """One text box. Sentences that an edit leaves unchanged are not translated again."""

    def __init__(self, service: TranslationService, options: Options) -> None:
        self._service = service
        self._options = options
        self._cache = TypingCache()
        self._gate = DraftGate[asyncio.Task[list[Translation]]]()

    async def edit(self, text: str) -> Translation:
        """Translate the box's whole text. Raises `CancelledError` if the next edit comes first."""
        check_texts([text])
        call = _TranslationCall(
            self._service, self._options, "typing", INTERACTIVE_CHARACTERS, self._cache
        )
        # The call is the revision, not the text, which may read differently after a correction.
        task = self._gate.hold(call, lambda: asyncio.create_task(call.results([text])))
        [translation] = await task
        return translation


def check_options(options: Options) -> None:
    """Raise if an option is out of its range."""
    if options.format not in ("text", "html"):
        raise InputError(f"The format is 'text' or 'html', not {str(options.format)[:40]!r}.")
    if not 1 <= options.beam <= MAX_BEAM:
        raise LimitError(f"The beam is from 1 to {MAX_BEAM}, not {options.beam}.")
    if not 0 <= options.alternatives <= MAX_ALTERNATIVES:
        raise LimitError(
            f"Ask for 0 to {MAX_ALTERNATIVES} alternatives, not {options.alternatives}."
        )


def check_texts(texts: Sequence[str]) -> int:
    """Raise unless they are valid text within the limit. Returns how many characters they have."""
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise InputError("The text to translate is a string or a list of strings.")
    size = sum(map(len, texts))
    if size > MAX_CHARACTERS:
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


@dataclass
class _TextProgress:
    """One text of a call, and as much of its translation as is known."""

    source: str
    confidence: float | None  # of the detection; None if the source was given
    has_words: bool = True  # "ok", an emoji or a number is in no language
    parts: list[SentenceTranslation] = field(default_factory=list)
    # For each part that is a local draft, by its index: the task that may correct it.
    corrections: dict[int, _SentenceTask] = field(default_factory=dict)


class _Step(NamedTuple):
    """The next part of a text's translation, ready or still under way. None ends the text."""

    progress: _TextProgress
    part: SentenceTranslation | _SentenceTask | None

    @property
    def is_ready(self) -> bool:
        return not isinstance(self.part, asyncio.Task) or self.part.done()


class _TranslationCall:
    """One call to the service, from its texts to their translations."""

    def __init__(
        self,
        service: TranslationService,
        options: Options,
        kind: Literal["whole", "stream", "typing", "document"],
        urgent_characters: int,
        typing_cache: TypingCache | None = None,
    ) -> None:
        """Sentences are urgent until `urgent_characters` have gone to the models, and then bulk."""
        check_options(options)
        self._service = service
        self._routes = service.routes
        self._routed = service.routed()
        self._options = options
        self._kind = kind
        self._urgent_characters = urgent_characters
        self._typing_cache = typing_cache
        self._target = self._routes.code(options.target)
        tag = _named_source(options)
        self._named_source = self._routes.code(tag) if tag else None
        caller = current_context().caller or Caller()
        # Nobody waits for a document's sentences, so they are not timed or put in an experiment.
        measured = caller.measured and kind != "document"
        self._caller = replace(caller, private=options.private, measured=measured)
        self._pacer = Pacer()
        self._started_s = time.monotonic()
        self._terms: dict[str, Terms] = {}  # by source language
        self._local_requests: dict[tuple[str, str | None], SentenceRequest] = {}
        self._corrections: list[_SentenceTask] = []
        self._servers: list[str] = []  # all who have served a text so far

    async def results(self, texts: Sequence[str]) -> list[Translation]:
        async with aclosing(self.events(texts, ahead=BULK_AHEAD)) as events:
            return [event async for event in events if isinstance(event, Translation)]

    async def events(self, texts: Sequence[str], *, ahead: int) -> AsyncGenerator[StreamEvent]:
        """Yield each text's events in order, with at most `ahead` sentences under way."""
        count("characters", sum(map(len, texts)))
        queue = deque[_Step]()
        queued_tasks = 0
        steps = self._start_steps(texts)
        try:
            async for step in steps:
                if isinstance(step, Fact):
                    yield step
                    continue
                queue.append(step)
                if isinstance(step.part, asyncio.Task):
                    queued_tasks += 1
                while queue and (queued_tasks >= ahead or queue[0].is_ready):
                    oldest = queue.popleft()
                    if isinstance(oldest.part, asyncio.Task):
                        queued_tasks -= 1
                    async for event in self._finish_step(oldest):
                        yield event
            while queue:
                async for event in self._finish_step(queue.popleft()):
                    yield event
        finally:
            abandon(step.part for step in queue if isinstance(step.part, asyncio.Task))
            abandon(self._corrections)
            await steps.aclose()

    # Starting the work.

    async def _start_steps(self, texts: Sequence[str]) -> AsyncGenerator[Fact | _Step]:
        """Yield the steps of every text. A sentence's task starts when its step is asked for."""
        for raw in texts:
            text = await SourceText.read(raw, self._options, self._pacer)
            progress = await self._identify_language(text)
            source = progress.source
            whole = await self._translate_without_models(text, progress)
            # The plan comes before the facts, so that a stream is refused before it starts.
            plan = None if whole else await self._plan(text, source)
            if self._kind == "stream":
                async for fact in text.facts(source, self._pacer):
                    yield fact
            if whole:
                yield _Step(progress, whole)
            else:
                request = await self._request(source, plan)
                index = 0
                for piece in text.pieces(source, self._target):
                    if isinstance(piece, TextSentence):
                        yield _Step(progress, self._start_sentence(piece, request, progress, index))
                        index += 1
                    elif piece:
                        yield _Step(progress, SentenceTranslation(piece))
                        index += 1
                    await self._pacer.yield_if_due()
            yield _Step(progress, None)

    async def _identify_language(self, text: SourceText) -> _TextProgress:
        options = self._options
        detector = self._service.detector
        if self._named_source:
            found = Detection(self._named_source, 1)
            progress = _TextProgress(found.language, None)
        else:
            sample = await text.sample(SAMPLE_CHARACTERS, self._pacer)
            guesses, has_words = await detector.detect(
                sample, options.context, options.conversation, options.owner, self._target
            )
            found = guesses[0]
            if found.confidence < REFUSED_FROM:
                usable = (g for g in guesses if self._routes.connects(g.language, self._target))
                found = next(usable, found)
            progress = _TextProgress(found.language, found.confidence, has_words)
        if progress.has_words and self._kind != "typing":
            detector.remember(found, options.conversation, options.owner)
        return progress

    async def _translate_without_models(
        self, text: SourceText, progress: _TextProgress
    ) -> SentenceTranslation | None:
        """Return the whole translation if the text needs none, or if the memory has it."""
        source = progress.source
        target = self._target
        if target in CHINESE:
            await self._routes.load_script(target)
        if source == target and not _is_in_other_script(text.text, target):
            return SentenceTranslation(text.text)
        # "ok" or an emoji from a customer whose language has no model is no reason to fail.
        if not progress.has_words and not self._routes.connects(source, target):
            return SentenceTranslation(text.text)
        await self._glossary_terms(source)  # a wrong glossary is an error, even for a known text

        stripped = text.text.strip()
        if not 0 < len(stripped) <= MAX_TEXT_CHARACTERS:
            return None
        is_escaped = text.is_markup and "<" not in stripped
        wanted = html.unescape(stripped) if is_escaped else stripped
        approved = await self._service.memory.alookup(source, target, wanted, self._options.owner)
        if not approved:
            return None
        if is_escaped:
            approved = html.escape(approved, quote=False)
        return SentenceTranslation(text.text.replace(stripped, approved, 1), "memory")

    async def _glossary_terms(self, source: str) -> Terms:
        """Return the terms of the named glossary and of the pair's default ones."""
        if source not in self._terms:
            self._terms[source] = await self._service.memory.aterms(
                source, self._target, self._options.glossary, self._options.owner
            )
        return self._terms[source]

    async def _plan(self, text: SourceText, source: str) -> "RoutingPlan | None":
        """Return the router's plan for a text, if there is a router. Raises if no model has it."""
        plan = None
        if self._routed:
            plan = await self._routed.plan(
                text,
                (source, self._target),
                self._caller,
                self._pacer,
                is_streamed=self._kind == "stream",
                is_typed=self._kind == "typing",
            )
        has_other_model = plan and (plan.may_leave or plan.model)
        if not has_other_model and (source, None) not in self._local_requests:
            self._routes.check(source, self._target, detected=not self._named_source)
        return plan

    async def _request(
        self, source: str, plan: "RoutingPlan | None"
    ) -> "SentenceRequest | RoutedRequest":
        """Return how to translate a text's sentences: locally, unless its plan has a remote."""
        load_local = partial(self._local_request, source, plan.model if plan else None)
        if not (self._routed and plan and plan.may_leave):
            return await load_local()
        terms = await self._glossary_terms(source)
        template = SentenceRequest(
            self._options, Route(source, self._target, ()), terms, self._pacer
        )
        return await self._routed.request(plan, template, load_local)

    async def _local_request(self, source: str, model_name: str | None) -> SentenceRequest:
        if (source, model_name) not in self._local_requests:
            route = await self._routes.find(source, self._target, model_name)
            terms = await self._glossary_terms(source)
            request = SentenceRequest(self._options, route, terms, self._pacer, self._typing_cache)
            self._local_requests[source, model_name] = request
        return self._local_requests[source, model_name]

    def _start_sentence(
        self,
        sentence: TextSentence,
        request: "SentenceRequest | RoutedRequest",
        progress: _TextProgress,
        index: int,
    ) -> _SentenceTask:
        """Start the task that makes the part at `index` of a text's translation."""
        if isinstance(request, SentenceRequest):
            translate = partial(
                self._service.sentences.translate, request=request, urgency_of=self._take_urgency
            )
            return asyncio.create_task(_translate_with_tags(sentence, translate))

        assert self._routed
        routed = partial(self._routed.translate, urgency=self._take_urgency(sentence.text))
        final = asyncio.create_task(
            _translate_with_tags(sentence, partial(routed, request=request))
        )
        if not request.drafts_locally:
            return final
        progress.corrections[index] = final
        self._corrections.append(final)

        async def draft() -> SentenceTranslation:
            try:
                local = partial(routed, request=request.local_only())
                return await _translate_with_tags(sentence, local)
            except ModelError:
                return await final

        return asyncio.create_task(draft())

    def _take_urgency(self, text: str) -> Urgency:
        """Return the urgency of a sentence that goes to a model, and count its characters."""
        is_urgent = self._urgent_characters > 0
        self._urgent_characters -= len(text)
        return Urgency.REQUEST if is_urgent else Urgency.BULK

    # Collecting the results.

    async def _finish_step(self, step: _Step) -> AsyncGenerator[StreamEvent]:
        """Wait for a step, and yield its part or, at the end of a text, the whole translation."""
        progress, part = step
        if part is not None:
            if isinstance(part, asyncio.Task):
                part = await part
            progress.parts.append(part)
            yield Part(part.text)
        else:
            translation = self._join(progress)
            if progress.corrections:
                draft = translation
                yield DraftTranslation(draft)
                for index, task in progress.corrections.items():
                    progress.parts[index] = await task
                translation = self._join(progress)
                if translation.text != draft.text:
                    yield Correction(translation)
            self._report_served(translation.served_by)
            yield translation
        await self._pacer.yield_if_due()

    def _join(self, progress: _TextProgress) -> Translation:
        parts = progress.parts
        models = {part.model for part in parts}
        model = "+".join(sorted(models.difference(_NO_MODEL)))
        if not model:
            model = "memory" if "memory" in models else "none"
        return Translation(
            "".join(part.text for part in parts),
            progress.source,
            self._target,
            model,
            progress.confidence,
            alternatives=join_alternatives(parts) if self._options.alternatives else (),
            repaired=any(part.repaired for part in parts),
            served_by=self._served_by(parts),
            verdicts=tuple(verdict for part in parts for verdict in part.verdicts),
        )

    def _served_by(self, parts: Sequence[SentenceTranslation]) -> str:
        if not self._routed:
            return LOCAL
        names = [part.remote for part in parts if part.remote]
        if not names or any(not part.remote and part.model not in _NO_MODEL for part in parts):
            names.append(self._routed.local_name)
        return "+".join(dict.fromkeys(names))

    def _report_served(self, served_by: str) -> None:
        """Tell the caller, for its response's header, and the router who served a text."""
        if self._kind == "document":
            return
        self._servers += [name for name in served_by.split("+") if name not in self._servers]
        self._caller.note(Served("+".join(self._servers)))
        if self._routed and self._kind != "typing":
            self._routed.count_served(served_by, time.monotonic() - self._started_s)


async def _translate_with_tags(
    sentence: TextSentence, translate: Callable[..., Coroutine[Any, Any, SentenceTranslation]]
) -> SentenceTranslation:
    """Translate a sentence's plain text, and put back its inline tags if it came from markup."""
    markup = sentence.markup
    if markup is None:
        return await translate(sentence.text)
    phrases = tagged_phrases(markup)
    whole = translate(sentence.text, align=bool(phrases))
    translation, *alone = await together([whole, *map(translate, phrases)])
    translated = {phrase: found.text for phrase, found in zip(phrases, alone, strict=True)}
    if len(markup.elements) * len(translation.text) > PLACED_ON_THE_LOOP:
        return await asyncio.to_thread(with_tags, markup, translation, translated)
    return with_tags(markup, translation, translated)


def _named_source(options: Options) -> str | None:
    """Return the tag of the source language, or None if it is to be detected."""
    if options.source and options.source.lower() != "auto":
        return options.source
    return None


def _is_in_other_script(text: str, target: str) -> bool:
    """Whether a text is Chinese in the other script. Clients say "zh" of either."""
    if target not in CHINESE:
        return False
    return chinese_script_of(text[:SAMPLE_CHARACTERS]) not in (None, target)
