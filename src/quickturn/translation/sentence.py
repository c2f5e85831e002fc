"""Sentence."""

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

from cachetools import LRUCache

from quickturn.models.translator import AlignmentLink, SearchOptions, TranslatorOutput
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.pacing import Pacer, SingleFlight
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.text import scripts
from quickturn.text.sentences import shared_length
from quickturn.translation.memory import Memory, Terms
from quickturn.translation.messages import Options, SentenceTranslation
from quickturn.translation.protection.masks import SpanFinder, with_terms
from quickturn.translation.protection.retries import RetryingTranslator
from quickturn.translation.protection.spans import Edit, apply_edits, moved
from quickturn.translation.routes import Drafts, Route

logger = logging.getLogger(__name__)

FILE_NAME = "phrases-1.jsonl"
_SAVE_EVERY_S = 60
_ENTRY_OVERHEAD_BYTES = 180  # the key and the OrderedDict's slot and link


class PhraseCache:
    """Drops the least recently used. Only a digest of each key is kept, so no source text is."""

    def __init__(self, settings: Settings) -> None:
        self._max_entries = 0 if settings.phrase_cache == "off" else settings.phrase_cache_entries
        self._max_bytes = settings.phrase_cache_mb * 1e6
        self._phrases: OrderedDict[str, str] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._path = settings.home / FILE_NAME if settings.phrase_cache == "disk" else None
        self._next_save = time.monotonic() + _SAVE_EVERY_S
        if self._path:
            # A missing or damaged file only means fewer hits.
            with suppress(OSError, ValueError, TypeError), self._path.open("rb") as lines:
                for key, value in map(json.loads, lines):
                    self._keep(str(key), str(value))
            atexit.register(self.close)
        self._unsaved = False

    def get(self, key: tuple[str, ...]) -> str | None:
        digest = _digest(key)
        with self._lock:
            if digest in self._phrases:
                self._phrases.move_to_end(digest)
            return self._phrases.get(digest)

    def put(self, key: tuple[str, ...], value: str) -> None:
        self._keep(_digest(key), value)
        if self._path and time.monotonic() > self._next_save:
            self._next_save = time.monotonic() + _SAVE_EVERY_S
            threading.Thread(target=self._save, name="quickturn-phrases").start()

    def close(self) -> None:
        atexit.unregister(self.close)
        self._save()

    def _keep(self, digest: str, value: str) -> None:
        with self._lock:
            if digest in self._phrases:
                self._bytes -= _entry_bytes(self._phrases.pop(digest))
            if _entry_bytes(value) <= self._max_bytes:
                self._phrases[digest] = value
                self._bytes += _entry_bytes(value)
            while len(self._phrases) > self._max_entries or self._bytes > self._max_bytes:
                self._bytes -= _entry_bytes(self._phrases.popitem(last=False)[1])
            self._unsaved = True

    def _save(self) -> None:
        with self._saving:
            if not (self._path and self._unsaved):
                return
            with self._lock:
                phrases, self._unsaved = list(self._phrases.items()), False
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with replacing(self._path, 0o600) as file:
                    file.writelines(f"{json.dumps(phrase)}\n".encode() for phrase in phrases)
            except (OSError, InputError) as error:
                logger.warning("The phrase cache was not saved. %s", error)


def _digest(key: tuple[str, ...]) -> str:
    return hashlib.blake2b(json.dumps(key).encode(), digest_size=16).hexdigest()


def _entry_bytes(value: str) -> int:
    return sys.getsizeof(value) + _ENTRY_OVERHEAD_BYTES


Key = tuple[str, ...]

TYPED_SENTENCES, TYPED_DRAFTS = 2048, 8


class TypingCache:
    """The sentences of a text that is being typed. Most are half-written, so no cache gets them."""

    def __init__(self) -> None:
        self.renderings = LRUCache[Key, SentenceTranslation](TYPED_SENTENCES)
        self._drafts = deque[tuple[str, Drafts]](maxlen=TYPED_DRAFTS)

    def keep(self, key: Key, text: str, rendering: SentenceTranslation) -> None:
        self.renderings[key] = rendering
        if rendering.drafts:
            self._drafts.appendleft((text, rendering.drafts))

    def drafts(self, text: str) -> Drafts:
        """Those of the latest sentence that starts most like this one."""
        likeness = [shared_length(text, earlier) for earlier, _ in self._drafts]
        return self._drafts[likeness.index(max(likeness))][1] if likeness else ()


@dataclass(frozen=True)
class SentenceRequest:
    """What the sentences of one call and one source language have in common."""

    options: Options
    route: Route
    terms: Terms
    pacer: Pacer
    scratch: TypingCache | None
    scored: bool = False  # a rule needs the model's confidence
    masks: bool = (
        False  # these two are for a remote's route: see `SpanFinder` and `RetryingTranslator`
    )
    strict: bool = False


class SentenceTranslator:
    def __init__(self, memory: Memory, cache: PhraseCache) -> None:
        self._memory, self._cache = memory, cache
        self._flights = SingleFlight[SentenceTranslation]()
        self._readable: dict[tuple[str, str, str], set[str]] = {}

    async def render(
        self,
        text: str,
        order: SentenceRequest,
        lane: Callable[[str], Urgency],
        *,
        align: bool = False,
    ) -> SentenceTranslation:
        options, scratch = order.options, order.scratch
        if approved := await self.approved(text, order):
            return approved
        search, key = _search_and_key(text, order, align)
        if scratch and key in scratch.renderings:
            return scratch.renderings[key]
        if options.cache and (stored := self._cache.get(key)):
            return _decoded(stored)
        urgency, drafts = lane(text), scratch.drafts(text) if scratch else ()
        # A short message that joined a bulk job's flight would wait in the bulk lane.
        rendering = await self._flights.share(
            (key, urgency), lambda: self._translate(text, order, urgency, search, drafts)
        )
        if scratch:
            scratch.keep(key, text, rendering)
        elif options.cache:
            self._cache.put(key, _encoded(rendering))
        return rendering

    async def approved(self, text: str, order: SentenceRequest) -> SentenceTranslation | None:
        found = await self._memory.alookup(
            order.route.source, order.route.target, text, order.options.owner
        )
        return SentenceTranslation(found, "memory") if found else None

    def cached(self, text: str, order: SentenceRequest) -> SentenceTranslation | None:
        stored = order.options.cache and self._cache.get(_search_and_key(text, order, False)[1])
        return _decoded(stored) if stored else None

    async def _translate(
        self,
        text: str,
        order: SentenceRequest,
        urgency: Urgency,
        search: SearchOptions,
        drafts: Drafts,
    ) -> SentenceTranslation:
        route, confidences = order.route, list[float | None]()

        async def ask(masked: str, drafts: Drafts) -> tuple[TranslatorOutput, Drafts]:
            answer = await route.translate(masked, urgency, search, drafts)
            confidences.append(answer[0].confidence)
            if urgency is Urgency.BULK:
                await order.pacer.take_turn()
            return answer

        if route.models:
            readable = self._readable.setdefault((route.source, route.target, route.id), set())
            spans = SpanFinder(route, readable).find(text, order.terms, masks=order.masks)
            rendering = await RetryingTranslator(route, ask, strict=order.strict).render(
                text, spans, drafts
            )
            if order.scored:
                rendering = replace(
                    rendering, confidence=min(filter(None, confidences), default=None)
                )
        else:
            rendering = _in_other_script(text, route.target, order.terms)
        return rendering if search.align or not rendering.links else replace(rendering, links=())


def _search_and_key(text: str, order: SentenceRequest, align: bool) -> tuple[SearchOptions, Key]:
    options, route = order.options, order.route
    beam = max(options.beam, options.alternatives + 1)
    settings = f"{route.source} {route.target} {beam} {options.alternatives} {align} {order.scored}"
    key = route.id, order.terms.version, options.owner, settings, text
    return SearchOptions(beam, options.alternatives, align, order.scored), key


def _in_other_script(text: str, script: str, terms: Terms) -> SentenceTranslation:
    kept = [Edit(span.start, span.end, span.text) for span in with_terms(text, terms)]
    converted = (
        text
        if scripts.chinese_script_of(text) == script
        else scripts.to_chinese_script(text, script)
    )
    links = (AlignmentLink(range(i, i + 1), moved(range(i, i + 1), kept)) for i in range(len(text)))
    return SentenceTranslation(apply_edits(converted, kept), links=tuple(links))


def _encoded(rendering: SentenceTranslation) -> str:
    links = [
        (k.source.start, k.source.stop, k.target.start, k.target.stop) for k in rendering.links
    ]
    fields = rendering.text, rendering.model, rendering.repaired, rendering.alternatives, links
    return json.dumps([*fields, rendering.confidence], ensure_ascii=False, separators=(",", ":"))


def _decoded(stored: str) -> SentenceTranslation:
    text, model, repaired, alternatives, links, confidence = json.loads(stored)
    linked = tuple(AlignmentLink(range(a, b), range(c, d)) for a, b, c, d in links)
    return SentenceTranslation(
        text, model, repaired, tuple(alternatives), linked, confidence=confidence
    )
