"""One call's way from texts to translations: read, detect, look up, translate, put together."""

import asyncio
import html
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from quickturn.routing.router import Router
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import count
from quickturn.text import scripts
from quickturn.text.languages import CHINESE
from quickturn.translation.detection import SAMPLE_CHARACTERS, Detector
from quickturn.translation.document import Document, Sentence
from quickturn.translation.limits import check_options
from quickturn.translation.markup.placement import phrases_to_match, tagged
from quickturn.translation.memory import Memory, Terms
from quickturn.translation.memory.entries import MAX_TEXT_CHARACTERS
from quickturn.translation.messages import (
    Correction,
    Detection,
    Draft,
    Fact,
    Options,
    Part,
    Translation,
)
from quickturn.translation.orders import NO_MODEL, Orders
from quickturn.translation.pacing import Pacer, abandon, together
from quickturn.translation.rendering import Rendering, alternatives_of
from quickturn.translation.routed import RoutedOrder, RoutedSentences
from quickturn.translation.routes import Routes
from quickturn.translation.sentences import Order, Scratch, Sentences

Event = Fact | Part | Draft | Correction | Translation

PLACED_ON_THE_LOOP = 1000  # tags times characters, for about 1 ms of work
REFUSED_FROM = 0.7  # a weaker guess at a language with no model yields to the next that has one


@dataclass(frozen=True)
class Resources:
    memory: Memory
    routes: Routes
    detector: Detector
    sentences: Sentences
    dispatcher: Router
    routed: RoutedSentences


@dataclass
class _Message:
    source: str
    confidence: float | None
    parts: list[Rendering] = field(default_factory=list)
    finals: dict[int, asyncio.Task[Rendering]] = field(default_factory=dict)  # of drafted parts


_Queued = tuple[_Message, Rendering | asyncio.Task[Rendering] | None]  # None ends a message


class Job:
    def __init__(
        self,
        resources: Resources,
        options: Options,
        urgent_characters: int,
        scratch: Scratch | None = None,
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
        self._finals: list[asyncio.Task[Rendering]] = []
        means = resources.routes, resources.dispatcher, options, self._pacer, scratch
        self._orders = Orders(*means, awaited=kind != "document")

    async def run(self, texts: Sequence[str], *, ahead: int) -> AsyncGenerator[Event]:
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
        self, message: _Message, work: Rendering | asyncio.Task[Rendering] | None
    ) -> AsyncGenerator[Event]:
        if work is not None:
            message.parts.append(await work if isinstance(work, asyncio.Task) else work)
            yield Part(message.parts[-1].text)
        else:
            final = draft = self._whole(message)
            if message.finals:
                yield Draft(draft)
                for index, task in message.finals.items():
                    message.parts[index] = await task
                if (final := self._whole(message)).text != draft.text:
                    yield Correction(final)
            self._orders.count(final.served_by, time.monotonic() - self._started_s)
            yield final
        await self._pacer.breathe()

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
            document = await Document.read(text, self._options, self._pacer)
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
            if isinstance(way, Rendering):
                yield message, way
            else:
                order, index = await self._orders.order(source, self._terms[source], way), 0
                for piece in document.pieces(source, self._target):
                    if isinstance(piece, Sentence):
                        yield message, self._begin(piece, order, message, index)
                    elif piece:
                        yield message, Rendering(piece)
                    index += bool(piece)
                    await self._pacer.breathe()
            yield message, None

    async def _identify(self, document: Document) -> tuple[_Message, bool]:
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
        self, document: Document, message: _Message, has_words: bool
    ) -> Rendering | None:
        """The whole translation, if it needs no model."""
        source, target, text = message.source, self._target, document.text
        memory, routes, owner = self._resources.memory, self._resources.routes, self._options.owner
        if target in CHINESE:
            await routes.load_scripts(target)
        if source == target and not _is_in_other_script(text, target):
            return Rendering(text)
        # "ok" or an emoji from a customer whose language has no model is no reason to fail.
        if not has_words and not routes.connects(source, target):
            return Rendering(text)
        if source not in self._terms:
            self._terms[source] = await memory.aterms(source, target, self._options.glossary, owner)
        if 0 < len(core := text.strip()) <= MAX_TEXT_CHARACTERS:
            escaped = document.is_markup and "<" not in core
            wanted = html.unescape(core) if escaped else core
            if approved := await memory.alookup(source, target, wanted, owner):
                approved = html.escape(approved, quote=False) if escaped else approved
                return Rendering(text.replace(core, approved, 1), "memory")
        return None

    def _lane(self, text: str) -> Urgency:
        urgent = self._urgent_characters > 0
        self._urgent_characters -= len(text)
        return Urgency.REQUEST if urgent else Urgency.BULK

    def _begin(
        self, sentence: Sentence, order: Order | RoutedOrder, message: _Message, index: int
    ) -> asyncio.Task[Rendering]:
        if isinstance(order, Order):
            render = partial(self._resources.sentences.render, order=order, lane=self._lane)
            return asyncio.create_task(_rendered(sentence, render))
        routed = partial(self._resources.routed.render, urgency=self._lane(sentence.text))
        final = asyncio.create_task(_rendered(sentence, partial(routed, routed=order)))
        if not (order.plan.refines and order.local):
            return final
        message.finals[index] = final
        self._finals.append(final)

        async def draft() -> Rendering:
            try:
                local = replace(order, plan=order.plan.local_only())
                return await _rendered(sentence, partial(routed, routed=local))
            except ModelError:
                return await final

        return asyncio.create_task(draft())


async def _rendered(
    sentence: Sentence, render: Callable[..., Coroutine[Any, Any, Rendering]]
) -> Rendering:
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
