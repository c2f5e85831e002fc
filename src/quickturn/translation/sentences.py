"""Where a sentence's translation comes from: the memory, else the cache, else the models."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from quickturn.models.translation.translator import AlignmentLink, SearchOptions, TranslatorOutput
from quickturn.runtime.scheduler import Urgency
from quickturn.text import scripts
from quickturn.text.sentences import shared_length
from quickturn.translation.edits import Edit, apply, moved
from quickturn.translation.flights import Flights
from quickturn.translation.memory import Memory, Terms
from quickturn.translation.memory.phrase_cache import PhraseCache
from quickturn.translation.messages import Options
from quickturn.translation.pacing import Pacer
from quickturn.translation.protection.guards import Guards, with_terms
from quickturn.translation.protection.ladder import Ladder
from quickturn.translation.rendering import Rendering
from quickturn.translation.routes import Drafts, Route

Key = tuple[str, ...]

TYPED_SENTENCES, TYPED_DRAFTS = 2048, 8


class Scratch:
    """The sentences of a text that is being typed. Most are half-written, so no cache gets them."""

    def __init__(self) -> None:
        self.renderings = LRUCache[Key, Rendering](TYPED_SENTENCES)
        self._drafts = deque[tuple[str, Drafts]](maxlen=TYPED_DRAFTS)

    def keep(self, key: Key, text: str, rendering: Rendering) -> None:
        self.renderings[key] = rendering
        if rendering.drafts:
            self._drafts.appendleft((text, rendering.drafts))

    def drafts(self, text: str) -> Drafts:
        """Those of the latest sentence that starts most like this one."""
        likeness = [shared_length(text, earlier) for earlier, _ in self._drafts]
        return self._drafts[likeness.index(max(likeness))][1] if likeness else ()


@dataclass(frozen=True)
class Order:
    """What the sentences of one call and one source language have in common."""

    options: Options
    route: Route
    terms: Terms
    pacer: Pacer
    scratch: Scratch | None
    scored: bool = False  # a rule needs the model's confidence
    masks: bool = False  # these two are for a remote's route: see `Guards` and `Ladder`
    strict: bool = False


class Sentences:
    def __init__(self, memory: Memory, cache: PhraseCache) -> None:
        self._memory, self._cache = memory, cache
        self._flights = Flights[Rendering]()
        self._readable: dict[tuple[str, str, str], set[str]] = {}

    async def render(
        self, text: str, order: Order, lane: Callable[[str], Urgency], *, align: bool = False
    ) -> Rendering:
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

    async def approved(self, text: str, order: Order) -> Rendering | None:
        found = await self._memory.alookup(
            order.route.source, order.route.target, text, order.options.owner
        )
        return Rendering(found, "memory") if found else None

    def cached(self, text: str, order: Order) -> Rendering | None:
        stored = order.options.cache and self._cache.get(_search_and_key(text, order, False)[1])
        return _decoded(stored) if stored else None

    async def _translate(
        self, text: str, order: Order, urgency: Urgency, search: SearchOptions, drafts: Drafts
    ) -> Rendering:
        route, confidences = order.route, list[float | None]()

        async def ask(masked: str, drafts: Drafts) -> tuple[TranslatorOutput, Drafts]:
            answer = await route.translate(masked, urgency, search, drafts)
            confidences.append(answer[0].confidence)
            if urgency is Urgency.BULK:
                await order.pacer.take_turn()
            return answer

        if route.models:
            readable = self._readable.setdefault((route.source, route.target, route.id), set())
            spans = Guards(route, readable).find(text, order.terms, masks=order.masks)
            rendering = await Ladder(route, ask, strict=order.strict).render(text, spans, drafts)
            if order.scored:
                rendering = replace(
                    rendering, confidence=min(filter(None, confidences), default=None)
                )
        else:
            rendering = _in_other_script(text, route.target, order.terms)
        return rendering if search.align or not rendering.links else replace(rendering, links=())


def _search_and_key(text: str, order: Order, align: bool) -> tuple[SearchOptions, Key]:
    options, route = order.options, order.route
    beam = max(options.beam, options.alternatives + 1)
    settings = f"{route.source} {route.target} {beam} {options.alternatives} {align} {order.scored}"
    key = route.id, order.terms.version, options.owner, settings, text
    return SearchOptions(beam, options.alternatives, align, order.scored), key


def _in_other_script(text: str, script: str, terms: Terms) -> Rendering:
    kept = [Edit(span.start, span.end, span.text) for span in with_terms(text, terms)]
    converted = (
        text
        if scripts.chinese_script_of(text) == script
        else scripts.to_chinese_script(text, script)
    )
    links = (AlignmentLink(range(i, i + 1), moved(range(i, i + 1), kept)) for i in range(len(text)))
    return Rendering(apply(converted, kept), links=tuple(links))


def _encoded(rendering: Rendering) -> str:
    links = [
        (k.source.start, k.source.stop, k.target.start, k.target.stop) for k in rendering.links
    ]
    fields = rendering.text, rendering.model, rendering.repaired, rendering.alternatives, links
    return json.dumps([*fields, rendering.confidence], ensure_ascii=False, separators=(",", ":"))


def _decoded(stored: str) -> Rendering:
    text, model, repaired, alternatives, links, confidence = json.loads(stored)
    linked = tuple(AlignmentLink(range(a, b), range(c, d)) for a, b, c, d in links)
    return Rendering(text, model, repaired, tuple(alternatives), linked, confidence=confidence)
