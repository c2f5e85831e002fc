"""How one call's messages are to be translated: by which models, here or at a remote."""

from dataclasses import replace
from functools import partial

from quickturn.routing.router import Router, RoutingPlan
from quickturn.runtime.callers import Caller, current_caller
from quickturn.runtime.spans import Served
from quickturn.text.languages import CHINESE, SIMPLIFIED, base_code
from quickturn.translation.document import Document
from quickturn.translation.memory import Terms
from quickturn.translation.messages import Options
from quickturn.translation.pacing import Pacer
from quickturn.translation.rendering import Rendering
from quickturn.translation.routed import RoutedOrder
from quickturn.translation.routes import Route, Routes
from quickturn.translation.sentences import Order, Scratch

NO_MODEL = ("memory", "none")


class Orders:
    def __init__(
        self,
        routes: Routes,
        dispatcher: Router,
        options: Options,
        pacer: Pacer,
        scratch: Scratch | None,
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
        self._local: dict[tuple[str, str | None], Order] = {}
        self._servers: dict[str, None] = {}

    async def plan(
        self, source: str, document: Document, *, streamed: bool, detected: bool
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

    async def order(self, source: str, terms: Terms, plan: RoutingPlan) -> Order | RoutedOrder:
        local = partial(self._local_order, source, terms, plan.model)
        if not plan.may_leave:
            return await local()
        if source in CHINESE:
            await self._routes.load_scripts(SIMPLIFIED)
        order = Order(self._options, Route(source, self._target, ()), terms, self._pacer, None)
        return RoutedOrder(plan, order, local if self._has_local(source, plan) else None)

    def served_by(self, parts: list[Rendering]) -> str:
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
                self._dispatcher.tally.served("translation", served_by.split("+")[0], waited_s)

    def _has_local(self, source: str, plan: RoutingPlan) -> bool:
        return bool(plan.model) or self._routes.connects(source, self._target)

    async def _local_order(self, source: str, terms: Terms, model: str | None) -> Order:
        if (source, model) not in self._local:
            route = await self._routes.find(source, self._target, model)
            order = Order(self._options, route, terms, self._pacer, self._scratch)
            self._local[source, model] = order
        return self._local[source, model]
