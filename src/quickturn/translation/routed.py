"""A sentence from a remote or from the local models, as its plan says. Both get the same checks."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from quickturn.models.chat import Message
from quickturn.models.chat_translator import REMOTE_REPLIES, prompt
from quickturn.routing.hedging import HedgedRequest
from quickturn.routing.router import Router, RoutingPlan
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.messages import SentenceTranslation
from quickturn.translation.routes import Route
from quickturn.translation.sentence import SentenceRequest, SentenceTranslator

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote

# Under way at once, where one request takes many. A server on a CPU must manage them in its time.
BUNDLED_SENTENCES = 32


@dataclass(frozen=True)
class RoutedOrder:
    plan: RoutingPlan
    order: SentenceRequest  # its route names the languages, and has no models
    # The local models load only when they are needed. None where they lack the pair.
    local: Callable[[], Awaitable[SentenceRequest]] | None


class RoutedSentences:
    def __init__(self, sentences: SentenceTranslator, dispatcher: Router) -> None:
        self._sentences, self._dispatcher = sentences, dispatcher
        self._places: dict[object, asyncio.Semaphore] = {}

    async def render(
        self, text: str, routed: RoutedOrder, urgency: Urgency, *, align: bool = False
    ) -> SentenceTranslation:
        plan, draft = routed.plan, None
        if approved := await self._sentences.approved(text, routed.order):
            return approved

        async def locally(*, scored: bool = False) -> SentenceTranslation:
            assert routed.local
            order, started_s = replace(await routed.local(), scored=scored), time.monotonic()
            done = draft or await self._sentences.render(
                text, order, lambda _: urgency, align=align
            )
            if urgency is not Urgency.BULK:
                self._dispatcher.statistics.record_local_time(
                    "translation", time.monotonic() - started_s
                )
            return done

        if plan.confidence_rules and routed.local:
            draft = await locally(scored=True)
            plan = plan.given(draft.confidence)
        elif plan.confidence_rules:
            plan = next(option for option in plan.options if option.remotes)
        for remote in plan.remotes:
            order = _order_at(remote, routed) if remote.endpoint.is_known else None
            if order and (known := self._sentences.cached(text, order)):
                return replace(known, remote=remote.name)

        async def ask(remote: "Remote") -> SentenceTranslation:
            order, started_s = _order_at(remote, routed), time.monotonic()
            done = await self._sentences.render(text, order, lambda _: urgency)
            if done.model != order.route.id:  # there were no words to send
                return done
            remote.succeeded("translation")
            if urgency is not Urgency.BULK:
                remote.released()
            self._record(remote, plan, text, done.text, time.monotonic() - started_s)
            return replace(done, remote=remote.name)

        local, bulk = locally if routed.local else None, urgency is Urgency.BULK
        contest = HedgedRequest(plan, self._dispatcher.statistics, ask, local, bulk=bulk)
        if bulk and (remotes := plan.available()):
            # The clock starts when it is the sentence's turn. If the remote has failed by then,
            # the place is given up, or the local model's batches would stay small.
            async with self._place(remotes[0]):
                if plan.available():
                    return (await contest.run()).output
        return (await contest.run()).output

    def _place(self, remote: "Remote") -> asyncio.Semaphore:
        size = BUNDLED_SENTENCES if remote.endpoint.bundles else REMOTE_REPLIES
        return self._places.setdefault((asyncio.get_running_loop(), size), asyncio.Semaphore(size))

    def _record(
        self, remote: "Remote", plan: RoutingPlan, text: str, written: str, took_s: float
    ) -> None:
        if (recorder := self._dispatcher.recorder) and plan.pair:
            source, target = plan.pair
            recorder.add(
                "translation",
                [Message("user", prompt(text, target)), Message("assistant", written)],
                source=source,
                target=target,
                model=remote.endpoint.translator_id,
                remote=remote.name,
                first_ms=round(took_s * 1000, 1),
                total_ms=round(took_s * 1000, 1),
            )


def _order_at(remote: "Remote", routed: RoutedOrder) -> SentenceRequest:
    languages, pair = routed.order.route, routed.plan.pair
    assert pair
    route = Route(languages.source, languages.target, [remote.endpoint.translator(pair)])
    return replace(routed.order, route=route, masks=remote.masks, strict=bool(routed.local))
