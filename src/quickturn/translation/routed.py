"""Translation with a router: each sentence comes from a remote or the local models, by a plan.

A remote's output gets the same protection and checks as a local model's. Without a remote or an
experiment, this module is not even imported.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from quickturn.models.chat import Message
from quickturn.models.chat_translator import REMOTE_REPLIES, prompt
from quickturn.models.masking import find_personal, redact
from quickturn.routing.hedging import HedgedRequest
from quickturn.routing.router import STAYING, Router, RoutingPlan
from quickturn.runtime.context import Caller
from quickturn.runtime.errors import ModelError
from quickturn.runtime.remotes import Masking
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import Pacer, PerLoop
from quickturn.text.languages import CHINESE, CODES, SIMPLIFIED, base_code
from quickturn.translation.detection import LanguageDetector
from quickturn.translation.markup.emphasis import HINT
from quickturn.translation.messages import SentenceTranslation
from quickturn.translation.routes import Pair, Route, RouteFinder
from quickturn.translation.segmentation import SourceText, TextSentence
from quickturn.translation.sentence import SentenceRequest, SentenceTranslator

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote

# Under way at once, where one request takes many. A server on a CPU must manage them in its time.
BUNDLED_SENTENCES = 32

LoadLocalRequest = Callable[[], Awaitable[SentenceRequest]]


@dataclass(frozen=True)
class RoutedRequest:
    """How to translate the sentences of a text that may go to a remote."""

    plan: RoutingPlan
    template: SentenceRequest  # its route names the languages, and has no models
    # The local models load only when they are needed. None where they lack the pair.
    load_local: LoadLocalRequest | None
    _contexts: dict[str, str] = field(default_factory=dict)  # as each remote may see it, by name

    @property
    def drafts_locally(self) -> bool:
        """Whether a local draft goes out first, for the remote to correct."""
        return self.plan.refines and self.load_local is not None

    @property
    def starts_locally(self) -> bool:
        """Whether a remote gets only the sentences that the local models leave in doubt."""
        return self.plan.policy == "local_first" and not self.plan.confidence_rules

    def local_only(self) -> "RoutedRequest":
        return replace(self, plan=self.plan.local_only())

    def at_remote(self, remote: "Remote", detector: LanguageDetector) -> SentenceRequest:
        """Return the request with the remote as its route's only model."""
        assert self.plan.pair
        route = self.template.route

        def may_tell(wording: str) -> bool:
            is_masked = any(find_personal(wording, remote.masking))
            return not is_masked and self.plan.lets_reach(remote, wording)

        model = remote.endpoint.translator(self.plan.pair)
        request = replace(
            self.template,
            options=replace(self.template.options, context=self._context_for(remote)),
            route=Route(route.source, route.target, [model], route.region),
            find_personal=partial(_personal_places, remote.masking) if remote.masking else None,
            may_tell=may_tell,
            strict=self.load_local is not None,
        )
        return request.prepared(detector, is_remote=True)

    def _context_for(self, remote: "Remote") -> str:
        """Return the context, masked as the text is, or "" if the rules keep it from the remote."""
        if remote.name not in self._contexts:
            context = self.template.options.context
            if not self.plan.lets_reach(remote, context):
                context = ""
            self._contexts[remote.name] = redact([context], remote.masking)[0]
        return self._contexts[remote.name]


class RoutedTranslator:
    """Wraps a `SentenceTranslator`, and asks a router where each text is to be translated."""

    def __init__(
        self,
        router: Router,
        routes: RouteFinder,
        sentences: SentenceTranslator,
        detector: LanguageDetector,
    ) -> None:
        self._detector = detector
        self.router = router
        self._routes = routes
        self._sentences = sentences
        self._bulk_slots = PerLoop[dict[int, asyncio.Semaphore]](dict)  # by their size

    @property
    def local_name(self) -> str:
        """The name of the side that is not a remote: "local", or the host of a model's URL."""
        return self.router.own("translation", None).by

    def has_chat_model(self) -> bool:
        """Whether translations go first to remotes that may all be chat models."""
        remotes = [remote for remote in self.router.remotes if "translation" in remote.tasks]
        if not remotes or self.router.policy("translation") in STAYING:
            return False
        return not any(remote.endpoint.bundles for remote in remotes)

    def remote_pairs(self) -> set[Pair]:
        """Return the pairs that the remotes' settings spell out."""
        spellings = {code: [code] for code in CODES} | {"zh": list(CHINESE)}
        pairs = set()
        for remote in self.router.remotes:
            if "translation" not in remote.tasks:
                continue
            for pair in remote.server.pairs:
                start, end = pair.split("-")
                sources = spellings.get(start, [])
                targets = spellings.get(end, [])
                pairs |= {(source, target) for source in sources for target in targets}
        return pairs

    async def plan(
        self,
        text: SourceText,
        pair: Pair,
        caller: Caller,
        pacer: Pacer,
        *,
        is_streamed: bool,
        is_typed: bool,
    ) -> RoutingPlan:
        """Decide where a text goes. Raises if it is private and the only model is elsewhere."""
        self.router.check_privacy("translation", caller)
        base_pair = (base_code(pair[0]), base_code(pair[1]))
        if is_typed or base_pair[0] == base_pair[1]:  # a key press is no reason to ask a remote
            return RoutingPlan("translation", base_pair)
        texts = [text.text]
        if self.router.models.settings.rules and (text.is_markup or HINT.search(text.text)):
            # Rules also see it without its tags or emphasis, which may split a number.
            texts.append(await _plain_sentences(text, pacer))
        length = len(texts[-1] if text.is_markup else text.text)
        plan = await self.router.plan(
            "translation", base_pair, texts, length, caller, streamed=is_streamed
        )
        if text.options.alternatives and self._has_local_model(plan, *pair):
            return plan.local_only()  # remotes give no alternatives
        return plan

    async def request(
        self, plan: RoutingPlan, template: SentenceRequest, load_local: LoadLocalRequest
    ) -> RoutedRequest:
        """Prepare to translate the sentences of a text whose plan may send them to a remote."""
        route = template.route
        if route.source in CHINESE:
            await self._routes.load_script(SIMPLIFIED)
        has_local = self._has_local_model(plan, route.source, route.target)
        return RoutedRequest(plan, template, load_local if has_local else None)

    async def translate(
        self, text: str, request: RoutedRequest, urgency: Urgency, *, align: bool = False
    ) -> SentenceTranslation:
        """Translate a sentence from the cache, a remote or the local models."""
        plan = request.plan
        scored: SentenceTranslation | None = None

        async def ask_local(*, needs_confidence: bool = False) -> SentenceTranslation:
            assert request.load_local
            local = replace(await request.load_local(), needs_confidence=needs_confidence)
            started_s = time.monotonic()
            translation = scored or await self._sentences.translate(
                text, local, lambda _: urgency, align=align
            )
            if urgency is not Urgency.BULK:
                took_s = time.monotonic() - started_s
                self.router.statistics.record_local_time("translation", took_s)
            return translation

        if plan.confidence_rules and request.load_local:
            scored = await ask_local(needs_confidence=True)
            plan = plan.given(scored.confidence)
        elif plan.confidence_rules:
            plan = next(option for option in plan.options if option.remotes)
        fallback = ask_local if request.load_local else None
        if plan.policy == "local_first" and fallback:
            try:
                translation = await fallback()
            except ModelError:
                return await self._follow(plan, text, request, urgency, None)
        else:
            translation = await self._follow(plan, text, request, urgency, fallback)
        # Under any other policy the remote either may not see the text, or has had its time.
        may_ask = plan.policy in ("local_first", "race") and not translation.remote
        if not (translation.in_doubt and may_ask):
            return translation

        async def keep_local() -> SentenceTranslation:
            return translation

        patient = replace(plan, policy="remote")
        second = await self._follow(patient, text, request, urgency, keep_local)
        if not second.remote or second.in_doubt:
            return translation
        settled = [replace(each, status="repaired") for each in translation.verdicts]
        return replace(second, verdicts=tuple(dict.fromkeys([*settled, *second.verdicts])))

    async def _follow(
        self,
        plan: RoutingPlan,
        text: str,
        request: RoutedRequest,
        urgency: Urgency,
        ask_local: Callable[[], Coroutine[Any, Any, SentenceTranslation]] | None,
    ) -> SentenceTranslation:
        """Get a sentence from the plan's remotes or from `ask_local`, as its policy says."""
        for remote in plan.remotes:
            if not remote.endpoint.is_known:
                continue
            at_remote = request.at_remote(remote, self._detector)
            if cached := self._sentences.from_cache(text, at_remote):
                return replace(cached, remote=remote.name)

        async def ask_remote(remote: "Remote") -> SentenceTranslation:
            return await self._ask_remote(remote, text, request, urgency)

        is_bulk = urgency is Urgency.BULK
        hedged = HedgedRequest(plan, self.router.statistics, ask_remote, ask_local, bulk=is_bulk)
        remotes = plan.available() if is_bulk else []
        if remotes:
            # The clock starts when it is the sentence's turn. If the remote has failed by then,
            # the slot is given up, or the local model's batches would stay small.
            async with self._bulk_slot(remotes[0]):
                if plan.available():
                    return (await hedged.run()).output
        return (await hedged.run()).output

    def count_served(self, served_by: str, waited_s: float) -> None:
        """Add a finished text to the router's statistics, under the first who served it."""
        self.router.statistics.served("translation", served_by.split("+")[0], waited_s)

    def _has_local_model(self, plan: RoutingPlan, source: str, target: str) -> bool:
        return bool(plan.model) or self._routes.connects(source, target)

    def _bulk_slot(self, remote: "Remote") -> asyncio.Semaphore:
        size = BUNDLED_SENTENCES if remote.endpoint.bundles else REMOTE_REPLIES
        return self._bulk_slots.get().setdefault(size, asyncio.Semaphore(size))

    async def _ask_remote(
        self, remote: "Remote", text: str, request: RoutedRequest, urgency: Urgency
    ) -> SentenceTranslation:
        at_remote = request.at_remote(remote, self._detector)
        started_s = time.monotonic()
        translation = await self._sentences.translate(text, at_remote, lambda _: urgency)
        if translation.model != at_remote.route.id:  # there were no words to send
            return translation
        remote.succeeded("translation")
        if urgency is not Urgency.BULK:
            remote.released()
        if self.router.recorder and request.plan.pair:
            source, target = request.plan.pair
            took_ms = round((time.monotonic() - started_s) * 1000, 1)
            self.router.recorder.add(
                "translation",
                [Message("user", prompt(text, target)), Message("assistant", translation.text)],
                source=source,
                target=target,
                model=remote.endpoint.translator_id,
                remote=remote.name,
                first_ms=took_ms,
                total_ms=took_ms,
            )
        return replace(translation, remote=remote.name)


async def _plain_sentences(text: SourceText, pacer: Pacer) -> str:
    """Return a text's sentences as a model would get them."""
    sentences = []
    for piece in text.pieces("en", "en"):
        if isinstance(piece, TextSentence):
            sentences.append(piece.text)
        await pacer.yield_if_due()
    return " ".join(sentences)


def _personal_places(masking: Masking, text: str) -> list[range]:
    return [range(start, end) for start, end, _ in find_personal(text, masking)]
