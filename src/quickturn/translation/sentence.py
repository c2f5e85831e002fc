"""Translates one sentence: from the cache if it is there, or else with a model.

On the way to the model, `protection.masks` hides the sentence's glossary terms, links and ids.
"""

import atexit
import hashlib
import json
import logging
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from cachetools import LRUCache

from quickturn.models.chat_translator import ChatTranslator, Guidance
from quickturn.models.translator import GREEDY, AlignmentLink, SearchOptions, TranslatorOutput
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import ERASURE_FILE, PHRASE_CACHE_FILE
from quickturn.runtime.tasks import Pacer, SingleFlight
from quickturn.text.languages import with_region
from quickturn.text.scripts import chinese_script_of, regional_words, to_chinese_script
from quickturn.text.sentences import shared_length
from quickturn.translation.answers import CheckedTranslator
from quickturn.translation.detection import LanguageDetector
from quickturn.translation.memory import Terms
from quickturn.translation.messages import Options, SentenceTranslation, Verdict
from quickturn.translation.protected import ProtectedTranslator, RouteKnowledge, learn_route
from quickturn.translation.protection.masks import find_spans_and_terms
from quickturn.translation.protection.retries import RetryingTranslator
from quickturn.translation.protection.spans import Edit, apply_edits, range_after_edits
from quickturn.translation.routes import EarlierOutputs, Route

logger = logging.getLogger(__name__)

CacheKey = tuple[str, ...]

TYPED_SENTENCES = 2048
TYPED_DRAFTS = 8

_CHECKS_VERSION = 2  # in every key, so that a cache on disk gives nothing that passed older checks
_SAVE_EVERY_S = 60
_ENTRY_OVERHEAD_BYTES = 180  # the key and the OrderedDict's slot and link


@dataclass(frozen=True)
class SentenceRequest:
    """How to translate the sentences of one call that have one source language."""

    options: Options
    route: Route
    terms: Terms
    pacer: Pacer
    typing_cache: "TypingCache | None" = None
    needs_confidence: bool = False  # for a routing rule
    # These three are for a remote's route.
    find_personal: Callable[[str], list[range]] | None = None  # what it may not see of a text
    may_tell: Callable[[str], bool] | None = None  # whether it may see a glossary's wording
    strict: bool = False  # give up on it early
    is_remote: bool = False
    guidance: str = ""  # a digest of what a chat model is told besides the sentence

    def prepared(self, detector: LanguageDetector, *, is_remote: bool = False) -> Self:
        """Return the request with a chat model guided, and with a remote's answers checked."""
        route = self.route
        if len(route.models) != 1:
            return self
        [model] = route.models
        digest = ""
        if isinstance(model, ChatTranslator):
            options = self.options
            locale = with_region(route.target, options.region) if options.region else ""
            guidance = Guidance(self._terms_in, options.context, options.formality, locale)
            digest = _digest((options.context, options.formality, locale))
            is_remote = is_remote or not model.is_local
            model = model.guided(guidance)
        if is_remote:
            model = CheckedTranslator(model, route.target, detector, strict=self.strict)
        route = Route(route.source, route.target, [model], route.region)
        return replace(self, route=route, is_remote=is_remote, guidance=digest)

    def _terms_in(self, text: str) -> dict[str, str]:
        """Return the terms to tell a chat model. Any other is put in through a stand-in."""
        return {
            text[term.start : term.end]: term.translation
            for term in self.terms.find(text)
            if not self.may_tell or self.may_tell(term.translation)
        }


class SentenceTranslator:
    """Translates single sentences, for every call of a service."""

    def __init__(self, cache: "PhraseCache") -> None:
        self._cache = cache
        self._single_flight = SingleFlight[SentenceTranslation]()
        self._learning = SingleFlight[RouteKnowledge]()
        self._knowledge: dict[tuple[str, str, str], RouteKnowledge] = {}  # by route

    async def translate(
        self,
        text: str,
        request: SentenceRequest,
        urgency_of: Callable[[str], Urgency],
        *,
        align: bool = False,
    ) -> SentenceTranslation:
        """Return the sentence's translation, with alignment links if `align` is set.

        `urgency_of` is called only if a model must run, so that a cached sentence uses up none of
        a call's urgent characters.
        """
        search = _search_options(request, align)
        key = _cache_key(text, request, search)
        typing_cache = request.typing_cache
        typed = typing_cache.get(key) if typing_cache else None
        if known := typed or self._cached(key, request):
            return known

        urgency = urgency_of(text)
        drafts = typing_cache.nearest_drafts(text) if typing_cache else ()
        # The urgency is in the key, or a short message could join a bulk job's work and wait.
        translation = await self._single_flight.share(
            (key, urgency), lambda: self._from_models(text, request, urgency, search, drafts)
        )
        if typing_cache:
            typing_cache.put(key, text, translation)
        elif request.options.cache and not (request.is_remote and translation.in_doubt):
            self._cache.put(key, _to_json(translation))
        return translation

    def from_cache(self, text: str, request: SentenceRequest) -> SentenceTranslation | None:
        """Return what the request's route lately made of the sentence, if that is known."""
        search = _search_options(request, align=False)
        return self._cached(_cache_key(text, request, search), request)

    def _cached(self, key: CacheKey, request: SentenceRequest) -> SentenceTranslation | None:
        stored = self._cache.get(key) if request.options.cache else None
        return _from_json(stored, source=key[-1]) if stored else None

    async def _from_models(
        self,
        text: str,
        request: SentenceRequest,
        urgency: Urgency,
        search: SearchOptions,
        drafts: EarlierOutputs,
    ) -> SentenceTranslation:
        route = request.route

        async def ask(
            masked: str, least: SearchOptions, drafts: EarlierOutputs
        ) -> tuple[TranslatorOutput, EarlierOutputs]:
            output, drafts = await route.translate(masked, urgency, _wider(search, least), drafts)
            if urgency is Urgency.BULK:
                await request.pacer.take_turn()
            return output, drafts

        if route.models:
            knowledge = await self._knowledge_of(route)
            retrying = RetryingTranslator(route, ask, strict=request.strict)
            translator = ProtectedTranslator(
                route, knowledge, retrying, request.terms, request.find_personal
            )
            translation = await translator.translate(text, drafts)
            if translation.verdicts:
                verdicts = tuple(replace(each, sentence=text) for each in translation.verdicts)
                translation = replace(translation, verdicts=verdicts)
        else:
            translation = _convert_script(text, route, request.terms)
        if translation.links and not search.align:
            return replace(translation, links=())
        return translation

    async def _knowledge_of(self, route: Route) -> RouteKnowledge:
        key = (route.source, route.target, route.id)
        if key not in self._knowledge:
            learned = await self._learning.share(key, lambda: learn_route(route))
            self._knowledge.setdefault(key, learned)
        return self._knowledge[key]


def _wider(search: SearchOptions, least: SearchOptions) -> SearchOptions:
    """Return the caller's search, widened to what a check needs."""
    if least is GREEDY:
        return search
    beam = max(search.beam, least.beam)
    alternatives = max(search.alternatives, least.alternatives)
    return SearchOptions(beam, alternatives, search.align, search.score or least.score)


def _search_options(request: SentenceRequest, align: bool) -> SearchOptions:
    options = request.options
    beam = max(options.beam, options.alternatives + 1)
    return SearchOptions(beam, options.alternatives, align, request.needs_confidence)


def _cache_key(text: str, request: SentenceRequest, search: SearchOptions) -> CacheKey:
    """Return all that a translation depends on. A changed glossary has a new `version`."""
    route = request.route
    wanted = f"{search.beam} {search.alternatives} {search.align} {search.score}"
    settings = f"{_CHECKS_VERSION} {route.source} {route.target} {route.region} {wanted}"
    return route.id, request.terms.version, request.guidance, request.options.owner, settings, text


def _convert_script(text: str, route: Route, terms: Terms) -> SentenceTranslation:
    """Write Chinese in its other script, apart from code, links and glossary terms."""
    edits = [Edit(span.start, span.end, span.text) for span in find_spans_and_terms(text, terms)]
    converted = text
    if chinese_script_of(text) != route.target:
        converted = to_chinese_script(text, route.target)
        for start, end, word in regional_words(text, route.target, route.region):
            if not any(edit.start < end and start < edit.end for edit in edits):
                edits.append(Edit(start, end, word))
        edits.sort()
    characters = (range(position, position + 1) for position in range(len(text)))
    links = tuple(AlignmentLink(each, range_after_edits(each, edits)) for each in characters)
    return SentenceTranslation(apply_edits(converted, edits), links=links)


def _to_json(translation: SentenceTranslation) -> str:
    links = [
        (link.source.start, link.source.stop, link.target.start, link.target.stop)
        for link in translation.links
    ]
    fields = [
        translation.text,
        translation.model,
        [(verdict.status, verdict.reason) for verdict in translation.verdicts],
        translation.alternatives,
        links,
        translation.confidence,
    ]
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def _from_json(stored: str, source: str) -> SentenceTranslation:
    text, model, judged, alternatives, edges, confidence = json.loads(stored)
    verdicts = tuple(Verdict(status, reason, source) for status, reason in judged)
    links = tuple(AlignmentLink(range(*each[:2]), range(*each[2:])) for each in edges)
    return SentenceTranslation(
        text, model, verdicts, tuple(alternatives), links, confidence=confidence
    )


class TypingCache:
    """The sentences of one text box. Most are half-written, so the phrase cache gets none."""

    def __init__(self) -> None:
        self._translations = LRUCache[CacheKey, SentenceTranslation](TYPED_SENTENCES)
        self._drafts = deque[tuple[str, EarlierOutputs]](maxlen=TYPED_DRAFTS)  # the newest first

    def get(self, key: CacheKey) -> SentenceTranslation | None:
        return self._translations.get(key)

    def put(self, key: CacheKey, text: str, translation: SentenceTranslation) -> None:
        self._translations[key] = translation
        if translation.drafts:
            self._drafts.appendleft((text, translation.drafts))

    def nearest_drafts(self, text: str) -> EarlierOutputs:
        """Return the drafts of the latest sentence that starts most like this one."""
        if not self._drafts:
            return ()
        _, drafts = max(self._drafts, key=lambda earlier: shared_length(text, earlier[0]))
        return drafts


class PhraseCache:
    """What the models wrote lately, so that a repeated sentence costs nothing.

    It drops the least recently used. Only a digest of each key is kept, so no source text is.
    """

    def __init__(self, settings: Settings) -> None:
        self._max_entries = 0 if settings.phrase_cache == "off" else settings.phrase_cache_entries
        self._max_bytes = settings.phrase_cache_mb * 1e6
        self._phrases: OrderedDict[str, str] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._path = settings.home / PHRASE_CACHE_FILE if settings.phrase_cache == "disk" else None
        self._next_save_s = time.monotonic() + _SAVE_EVERY_S
        self._erasure = self._last_erasure()
        if self._path:
            # A missing or damaged file only means fewer hits.
            with suppress(OSError, ValueError, TypeError), self._path.open("rb") as lines:
                for key, value in map(json.loads, lines):
                    self._store(str(key), str(value))
            atexit.register(self.close)
        self._has_unsaved = False

    def get(self, key: CacheKey) -> str | None:
        digest = _digest(key)
        with self._lock:
            if digest in self._phrases:
                self._phrases.move_to_end(digest)
            return self._phrases.get(digest)

    def put(self, key: CacheKey, value: str) -> None:
        """Store a value. A cache on disk is saved in the background, at most once a minute."""
        self._store(_digest(key), value)
        if self._path and time.monotonic() > self._next_save_s:
            self._next_save_s = time.monotonic() + _SAVE_EVERY_S
            threading.Thread(target=self._save, name="quickturn-phrases").start()

    def close(self) -> None:
        """Save a cache that is kept on disk."""
        atexit.unregister(self.close)
        self._save()

    def _store(self, digest: str, value: str) -> None:
        with self._lock:
            if digest in self._phrases:
                self._bytes -= _entry_bytes(self._phrases.pop(digest))
            if _entry_bytes(value) <= self._max_bytes:
                self._phrases[digest] = value
                self._bytes += _entry_bytes(value)
            while len(self._phrases) > self._max_entries or self._bytes > self._max_bytes:
                _, oldest = self._phrases.popitem(last=False)
                self._bytes -= _entry_bytes(oldest)
            self._has_unsaved = True

    def _save(self) -> None:
        with self._saving:
            if not (self._path and self._has_unsaved):
                return
            self._forget_if_erased()
            with self._lock:
                phrases = list(self._phrases.items())
                self._has_unsaved = False
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with replacing(self._path, 0o600) as file:
                    file.writelines(f"{json.dumps(phrase)}\n".encode() for phrase in phrases)
                if self._forget_if_erased():  # while it was being written
                    self._path.unlink(missing_ok=True)
            except (OSError, InputError) as error:
                logger.warning("The phrase cache was not saved. %s", error)

    def _forget_if_erased(self) -> bool:
        """Drop every phrase if a workspace has been erased, as none says whose it is."""
        erasure = self._last_erasure()
        if erasure == self._erasure:
            return False
        self._erasure = erasure
        with self._lock:
            self._phrases.clear()
            self._bytes = 0
        return True

    def _last_erasure(self) -> bytes:
        with suppress(OSError):
            if self._path:
                return self._path.with_name(ERASURE_FILE).read_bytes()
        return b""


def _digest(key: CacheKey) -> str:
    return hashlib.blake2b(json.dumps(key).encode(), digest_size=16).hexdigest()


def _entry_bytes(value: str) -> int:
    return sys.getsizeof(value) + _ENTRY_OVERHEAD_BYTES
