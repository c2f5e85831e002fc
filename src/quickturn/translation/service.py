"""The translation service: whole texts, streams, text that is being typed, and detection.

Each call is a `_TranslationCall`. For each of its texts it parses the markup, detects the
language, loads the glossary's terms, starts a task for each sentence and joins their results.
A sentence comes from the memory if a person approved it, and otherwise from the models.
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
from quickturn.runtime.errors import InputError, LimitError, ModelError, QuickturnError
from quickturn.runtime.remotes import LOCAL
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import Pacer, abandon, together
from quickturn.text.languages import (
    CHINESE,
    SIMPLIFIED,
    TRADITIONAL,
    base_code,
    is_spaced,
    region_of,
    with_region,
)
from quickturn.text.scripts import chinese_script_of
from quickturn.translation.answers import UnusableAnswer
from quickturn.translation.approved import approved_translation
from quickturn.translation.detection import SAMPLE_CHARACTERS, LanguageDetector
from quickturn.translation.live import LiveDirection
from quickturn.translation.markup.attributes import (
    attribute_texts,
    may_have_attribute_texts,
    with_attribute_texts,
)
from quickturn.translation.markup.placement import tagged_phrases, with_tags
from quickturn.translation.memory import Memory, Terms
from quickturn.translation.memory.entries import MAX_TEXT_CHARACTERS
from quickturn.translation.messages import (
    MAX_CHARACTERS,
    MAX_NEAR_MATCHES,
    Correction,
    Detection,
    DraftTranslation,
    Fact,
    NearMatch,
    Options,
    Part,
    SentenceTranslation,
    StreamEvent,
    Translation,
    Verdict,
    join_alternatives,
)
from quickturn.translation.protection.masks import SpanFinder
from quickturn.translation.routes import Pair, Route, RouteFinder
from quickturn.translation.segmentation import SourceText, TextSentence, find_sentences
from quickturn.translation.sentence import (
    PhraseCache,
    SentenceRequest,
    SentenceTranslator,
    TypingCache,
)
from quickturn.translation.short_messages import ShortMessage, read_short_message
from quickturn.translation.sources import SourceFinder, TextSource

if TYPE_CHECKING:
    from quickturn.routing.router import Router, RoutingPlan
    from quickturn.translation.routed import RoutedRequest, RoutedTranslator

    _Request = SentenceRequest | RoutedRequest

MAX_BEAM = 8
MAX_ALTERNATIVES = MAX_BEAM - 1
INTERACTIVE_CHARACTERS = 600  # a long chat message
# How many sentences are under way at once. The models sort what waits by length, so more make
# fuller batches but a later start.
BULK_AHEAD = 1024
STREAM_AHEAD = 16
ATTRIBUTES_AHEAD = 64
DETECTED_TOGETHER = 200  # this many texts of a batch are one another's context
PLACED_ON_THE_LOOP = 1000  # tags times characters, for about 1 ms of work; more goes to a thread
_NO_MODEL = ("memory", "none")
_MISSING_MODEL = ("unsupported_language", ModelError.code)

_Translate = Callable[..., Coroutine[Any, Any, SentenceTranslation]]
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
        self.sentences = SentenceTranslator(self._cache)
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
        locale = with_region(self.routes.code(target), region_of(target))
        target = self.routes.code(target)
        self.routes.check(source, target, detected=False)
        terms = await self.memory.aterms(source, locale, glossary, owner)
        route = await self.routes.find(source, target)
        if target in CHINESE:
            await self.routes.load_script(target)
        approved = partial(self.memory.alookup, source, locale, owner=owner)
        return LiveDirection(route, SpanFinder(route), terms, approved)

    async def detect(
        self, text: str, *, context: str = "", conversation: str | None = None, owner: str = ""
    ) -> list[Detection]:
        """Return the text's likely languages, the likeliest first, with or without a model."""
        check_texts([text])
        evidence = await self.detector.evidence(text)
        history = await self.detector.history(context, conversation, owner)
        guesses = await self.detector.guesses(evidence, history)
        if evidence.scores:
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

    def follows_instructions(self, *, private: bool = False) -> bool:
        """Whether a chat model translates, which heeds `formality`, `context` and a region."""
        routed = None if private else self.routed()
        return self.routes.takes_any_pair() or bool(routed and routed.has_chat_model())

    def routed(self) -> "RoutedTranslator | None":
        """Return the translator that follows the router's plans, or None without a router."""
        router = self._active_router() if self._active_router else None
        if router is None:
            return None
        if self._routed is None:
            from quickturn.translation.routed import RoutedTranslator  # routing loads httpx

            self._routed = RoutedTranslator(router, self.routes, self.sentences, self.detector)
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
    if options.formality not in ("default", "more", "less"):
        formality = str(options.formality)[:40]
        raise InputError(f"The formality is 'default', 'more' or 'less', not {formality!r}.")
    if options.region != region_of(f"und-{options.region}"):
        raise InputError(f"{options.region[:40]!r} is not a region such as BR or TW.")
    if not 0 <= options.near_matches <= MAX_NEAR_MATCHES:
        raise LimitError(
            f"Ask for 0 to {MAX_NEAR_MATCHES} near matches, not {options.near_matches}."
        )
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
    parts: list[SentenceTranslation] = field(default_factory=list)
    # For each part that is a local draft, by its index: the task that may correct it.
    corrections: dict[int, _SentenceTask] = field(default_factory=dict)
    # To look for near matches: by a part's index, or None for the whole, its language and text.
    unapproved: dict[int | None, tuple[str, str]] = field(default_factory=dict)
    failure: QuickturnError | None = None  # why some of it is untranslated
    message: ShortMessage | None = None  # if its sentences go to the models together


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
        self._locale = with_region(self._target, options.region)
        tag = _named_source(options)
        self._named_source = self._routes.code(tag) if tag else None
        # Not a method of ours: that cycle would keep the call's models from being unloaded.
        self._is_usable = partial(self._routes.connects, target=self._target)
        self._sources = SourceFinder(service.detector, options, self._target, self._is_usable)
        # The region whose Chinese words are written, or are read when only the script changes.
        regions = {TRADITIONAL: options.region, SIMPLIFIED: region_of(tag or "")}
        self._chinese_region = regions.get(self._target, "")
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
        self._is_batch = False
        self._missing_models: dict[str, QuickturnError] = {}  # by detected language
        self._failures: list[QuickturnError] = []  # at most one for each text

    async def results(self, texts: Sequence[str]) -> list[Translation]:
        async with aclosing(self.events(texts, ahead=BULK_AHEAD)) as events:
            results = [event async for event in events if isinstance(event, Translation)]
        if texts and len(self._failures) == len(texts):  # then it is not one item's fault
            raise self._failures[0]
        return results

    async def events(self, texts: Sequence[str], *, ahead: int) -> AsyncGenerator[StreamEvent]:
        """Yield each text's events in order, with at most `ahead` sentences under way."""
        count("characters", sum(map(len, texts)))
        self._is_batch = len(texts) > 1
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
        if self._target in CHINESE:
            await self._routes.load_script(self._target, self._chinese_region)
        size = 1 if self._named_source else DETECTED_TOGETHER
        for first in range(0, len(texts), size):
            batch = [
                await SourceText.read(raw, self._options, self._pacer)
                for raw in texts[first : first + size]
            ]
            for text, source in zip(batch, await self._identify_languages(batch), strict=True):
                async with aclosing(self._text_steps(text, source)) as steps:
                    async for step in steps:
                        yield step

    async def _identify_languages(self, texts: Sequence[SourceText]) -> list[TextSource]:
        if self._named_source:
            sources = [TextSource(self._named_source) for _ in texts]
        else:
            sources = await self._sources.of_texts(texts, self._pacer)
        options = self._options
        for source in sources:
            if source.has_words and self._kind != "typing":
                found = Detection(source.language, source.confidence or 1)
                self._service.detector.remember(found, options.conversation, options.owner)
        return sources

    async def _text_steps(
        self, text: SourceText, source: TextSource
    ) -> AsyncGenerator[Fact | _Step]:
        """Yield one text's facts and steps. What can refuse it comes before the first of them."""
        progress = _TextProgress(source.language, source.confidence)
        whole = None
        request = None
        if await self._needs_no_translation(text, source, progress):
            whole = SentenceTranslation(text.text)
        else:
            try:
                whole = await self._whole_from_memory(text, progress.source)
                request = None if whole else await self._request(text, progress.source)
            except (InputError, ModelError) as error:
                self._tolerate(error, source, progress)
                whole = _untranslated(text.text, "language" if source.has_words else None)
        if self._kind == "stream":
            async for fact in text.facts(progress.source, self._pacer):
                yield fact
        if whole:
            yield _Step(progress, whole)
        else:
            async with aclosing(self._part_steps(text, source, request, progress)) as steps:
                async for step in steps:
                    yield step
        yield _Step(progress, None)

    async def _part_steps(
        self,
        text: SourceText,
        source: TextSource,
        request: "_Request | None",
        progress: _TextProgress,
    ) -> AsyncGenerator[_Step]:
        """Yield a step for each sentence, in its own language, and for the layout between."""
        requests = {progress.source: request}
        stripped = text.text.strip()
        if self._options.near_matches:
            progress.unapproved[None] = (progress.source, stripped)
        progress.message = await self._short_message(text, request)
        index = 0
        touched = None  # the language of the last sentence, if no layout has followed it
        for piece in text.pieces(source.language, self._target):
            if isinstance(piece, TextSentence):
                language = source.language
                if not self._named_source and piece.text != stripped:
                    language = await self._sources.of_sentence(piece.text, language)
                if language not in requests:
                    requests[language] = await self._second_request(text, language)
                if touched and not is_spaced(touched) and is_spaced(self._target):
                    yield _Step(progress, SentenceTranslation(" "))
                    index += 1
                if self._options.near_matches:
                    progress.unapproved[index] = (language, piece.text)
                if chosen := requests[language]:
                    yield _Step(progress, self._start_sentence(piece, chosen, progress, index))
                else:
                    reason: Literal["language"] | None = (
                        None if language == self._target else "language"
                    )
                    yield _Step(progress, _untranslated(piece, reason))
                index += 1
                touched = language
            elif piece:
                layout = SentenceTranslation(piece)
                if (
                    request
                    and source.language == progress.source
                    and self._may_have_attributes(piece)
                ):
                    by_models = self._by_models(request, piece)
                    translating = self._with_attributes(layout, source.language, by_models)
                    yield _Step(progress, asyncio.create_task(translating))
                else:
                    yield _Step(progress, layout)
                index += 1
                touched = None
            await self._pacer.yield_if_due()

    async def _short_message(
        self, text: SourceText, request: "_Request | None"
    ) -> ShortMessage | None:
        """Return the text as a short message in one language, unless it is part of a file."""
        if not request or self._kind == "document":
            return None
        if not isinstance(request, SentenceRequest):
            if not (request.starts_locally and request.load_local):
                return None
            try:
                request = await request.load_local()
            except ModelError:  # the remote takes its sentences
                return None
        message = read_short_message(text, request.route, self._by_models(request, text.text))
        source = request.route.source
        for sentence in message.sentences if message and not self._named_source else ():
            if await self._sources.of_sentence(sentence, source) != source:
                return None
        return message

    async def _needs_no_translation(
        self, text: SourceText, source: TextSource, progress: _TextProgress
    ) -> bool:
        """Whether a text is in no language, or all in the target.

        If only a part is not in the target, its language is reported as the text's source.
        """
        if not source.has_words:
            is_figure = source.is_unfounded and any(map(str.isdigit, text.text))
            if is_figure or not self._is_usable(source.language):
                return True
        if source.language != self._target or _is_in_other_script(text.text, self._target):
            return False
        if self._named_source:
            return True
        for piece in text.pieces(self._target, self._target):
            if isinstance(piece, TextSentence) and piece.text != text.text:
                language = await self._sources.of_sentence(piece.text, self._target)
                if language != self._target and self._is_usable(language):
                    progress.source = language
                    return False
            await self._pacer.yield_if_due()
        return True

    def _tolerate(self, error: QuickturnError, source: TextSource, progress: _TextProgress) -> None:
        """Raise an error, unless it comes of a guess at one item of a batch, or at a name."""
        lacks_model = error.code in _MISSING_MODEL
        if self._named_source or not (lacks_model or error.code == "glossary_pair_mismatch"):
            raise error
        if source.is_prose or not lacks_model:
            if not self._is_batch:
                raise error
            progress.failure = error
        elif self._is_batch and isinstance(error, ModelError):
            progress.failure = error

    async def _second_request(self, text: SourceText, language: str) -> "_Request | None":
        """Return how to translate the sentences in a text's other language, if anything can."""
        if language == self._target:
            return None
        try:
            return await self._request(text, language)
        except (InputError, ModelError) as error:
            if error.code not in (*_MISSING_MODEL, "glossary_pair_mismatch"):
                raise
            return None

    async def _whole_from_memory(self, text: SourceText, source: str) -> SentenceTranslation | None:
        """Return the translation that the memory has for the whole text, if any."""
        await self._glossary_terms(source)  # a wrong glossary is an error, even for a known text
        stripped = text.text.strip()
        if not 0 < len(stripped) <= MAX_TEXT_CHARACTERS:
            return None
        is_escaped = text.is_markup and "<" not in stripped
        wanted = html.unescape(stripped) if is_escaped else stripped

        async def by_models(words: str) -> SentenceTranslation:
            translate = self._by_models(await self._request(text, source), words)
            translated = await _by_sentences(words, source, translate)
            return SentenceTranslation(translated.text, verdicts=translated.verdicts)

        approved = await self._from_memory(wanted, source, by_models)
        if not approved:
            return None
        written = html.escape(approved.text, quote=False) if is_escaped else approved.text
        return replace(approved, text=text.text.replace(stripped, written, 1))

    async def _from_memory(
        self, text: str, source: str, by_models: _Translate
    ) -> SentenceTranslation | None:
        match = await self._service.memory.amatch(source, self._locale, text, self._options.owner)
        if not match:
            return None
        return await approved_translation(text, match, (source, self._target), by_models)

    async def _glossary_terms(self, source: str) -> Terms:
        """Return the terms of the named glossary and of the pair's default ones."""
        if source not in self._terms:
            self._terms[source] = await self._service.memory.aterms(
                source, self._locale, self._options.glossary, self._options.owner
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

    async def _request(self, text: SourceText, source: str) -> "_Request":
        """Return how to translate a text's sentences: locally, unless its plan has a remote."""
        terms = await self._glossary_terms(source)
        plan = await self._plan(text, source)
        load_local = partial(self._local_request, source, plan.model if plan else None)
        if not (self._routed and plan and plan.may_leave):
            return await load_local()
        route = Route(source, self._target, (), self._chinese_region)
        template = SentenceRequest(self._options, route, terms, self._pacer)
        return await self._routed.request(plan, template, load_local)

    async def _local_request(self, source: str, model_name: str | None) -> SentenceRequest:
        if (source, model_name) not in self._local_requests:
            if source in self._missing_models:  # or each item of a batch would try the download
                raise self._missing_models[source]
            try:
                found = await self._routes.find(source, self._target, model_name)
            except ModelError as error:
                self._missing_models[source] = error
                raise
            route = Route(source, self._target, found.models, self._chinese_region)
            terms = await self._glossary_terms(source)
            request = SentenceRequest(self._options, route, terms, self._pacer, self._typing_cache)
            self._local_requests[source, model_name] = request.prepared(self._service.detector)
        return self._local_requests[source, model_name]

    def _by_models(self, request: "_Request", sentence: str) -> _Translate:
        """Return the function that takes a sentence, and any part of it, to the models."""
        if isinstance(request, SentenceRequest):
            translate = self._service.sentences.translate
            return partial(translate, request=request, urgency_of=self._take_urgency)
        assert self._routed
        return partial(
            self._routed.translate, request=request, urgency=self._take_urgency(sentence)
        )

    def _start_sentence(
        self, sentence: TextSentence, request: "_Request", progress: _TextProgress, index: int
    ) -> _SentenceTask:
        """Start the task that makes the part at `index` of a text's translation."""
        route = request.route if isinstance(request, SentenceRequest) else request.template.route
        by_models = self._by_models(request, sentence.text)
        translate = partial(self._translate_sentence, sentence, route.source, progress)
        final = asyncio.create_task(translate(by_models))
        if isinstance(request, SentenceRequest) or not request.drafts_locally:
            return final
        progress.corrections[index] = final
        self._corrections.append(final)
        locally = partial(by_models, request=request.local_only())

        async def draft() -> SentenceTranslation:
            try:
                return await translate(locally)
            except ModelError:
                return await final

        return asyncio.create_task(draft())

    async def _translate_sentence(
        self, sentence: TextSentence, source: str, progress: _TextProgress, by_models: _Translate
    ) -> SentenceTranslation:
        """Translate a sentence from the memory or the models, and put back its tags."""

        async def translate(text: str, *, align: bool = False) -> SentenceTranslation:
            found = await self._from_memory(text, source, by_models)
            if not found and progress.message:
                found = await progress.message.translate(text)
            return found or await by_models(text, align=align)

        try:
            translated = await _translate_with_tags(sentence, translate)
        except UnusableAnswer as error:
            if not (self._is_batch or self._kind == "document"):
                raise
            progress.failure = error
            return _untranslated(sentence, "remote")
        return await self._with_attributes(translated, source, by_models)

    def _may_have_attributes(self, text: str) -> bool:
        """Whether a part's tags need a look. A document has passages of its own for them."""
        is_markup = self._options.format == "html" and self._kind != "document"
        return is_markup and may_have_attribute_texts(text)

    async def _with_attributes(
        self, part: SentenceTranslation, source: str, by_models: _Translate
    ) -> SentenceTranslation:
        """Translate what people read in a part's tags, such as `alt`."""
        if not self._may_have_attributes(part.text):
            return part
        ignored = self._options.ignore_tags
        # On a thread, as markup with no text in it is one part however long it is.
        texts = await asyncio.to_thread(attribute_texts, part.text, ignored)

        async def translate(text: str) -> SentenceTranslation:
            try:
                approved = await self._from_memory(text, source, by_models)
                return approved or await _by_sentences(text, source, by_models)
            except UnusableAnswer:
                return _untranslated(text, "remote")

        found: list[SentenceTranslation] = []
        for first in range(0, len(texts), ATTRIBUTES_AHEAD):
            found += await together(map(translate, texts[first : first + ATTRIBUTES_AHEAD]))
        new = {text: each.text for text, each in zip(texts, found, strict=True)}
        written = [
            await asyncio.to_thread(with_attribute_texts, markup, ignored, new)
            for markup in (part.text, *part.alternatives)
        ]
        made = next((each for each in (part, *found) if each.model not in _NO_MODEL), part)
        return replace(
            part,
            text=written[0],
            alternatives=tuple(written[1:]),
            verdicts=tuple(verdict for each in (part, *found) for verdict in each.verdicts),
            model=made.model,
            remote=made.remote,
        )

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
            if progress.unapproved:
                near = await in_store_thread(self._near_matches, progress)
                translation = replace(translation, near_matches=near)
            if progress.failure:
                self._failures.append(progress.failure)
            self._report_served(translation.served_by)
            yield translation
        await self._pacer.yield_if_due()

    def _near_matches(self, progress: _TextProgress) -> tuple[NearMatch, ...]:
        """Return the entries like the text, and like each sentence that the memory lacks."""
        options = self._options
        asked = dict.fromkeys(
            sought
            for index, sought in progress.unapproved.items()
            if index is None or progress.parts[index].model != "memory"
        )
        near = partial(self._service.memory.near, owner=options.owner, limit=options.near_matches)
        return tuple(found for source, text in asked for found in near(source, self._locale, text))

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


def _untranslated(
    source: str | TextSentence, reason: Literal["language", "remote"] | None
) -> SentenceTranslation:
    """Copy a text or a sentence, which is in doubt if there is a reason."""
    sentence = TextSentence(source) if isinstance(source, str) else source
    text = sentence.markup.original_markup() if sentence.markup else sentence.text
    verdicts = (Verdict("in_doubt", reason, sentence.text),) if reason else ()
    return SentenceTranslation(text, verdicts=verdicts)


async def _by_sentences(text: str, source: str, translate: _Translate) -> SentenceTranslation:
    """Translate a short plain text a sentence at a time, and keep what lies between them."""
    places = list(filter(None, find_sentences(text, source)))
    parts = await together(translate(text[each.start : each.stop]) for each in places)
    if not parts:
        return SentenceTranslation(text)
    written = text[: places[0].start]
    for index, part in enumerate(parts):
        is_last = index + 1 == len(parts)
        gap = text[places[index].stop : len(text) if is_last else places[index + 1].start]
        written += part.text + (gap if is_last else gap or " ")
    verdicts = tuple(verdict for part in parts for verdict in part.verdicts)
    return SentenceTranslation(written, parts[0].model, verdicts, remote=parts[0].remote)


async def _translate_with_tags(
    sentence: TextSentence, translate: _Translate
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
