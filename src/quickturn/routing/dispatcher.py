"""An engine's remotes, rules and experiments, and the plan that they make for each request."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from quickturn.models.lineup.lineup import Lineup
from quickturn.models.lineup.pairs import OWN_CHAT, is_url
from quickturn.models.translation.translator import Pair
from quickturn.routing.experiments.enrolment import Enrolment
from quickturn.routing.plan import Plan, matching
from quickturn.routing.recording import Recorder
from quickturn.routing.tally import Tally
from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.http import host_of, is_loopback
from quickturn.runtime.remotes import LOCAL, RemoteServer, StreamPolicy, Task
from quickturn.runtime.settings import Settings
from quickturn.runtime.spans import Served

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote


class Dispatcher:
    def __init__(self, models: Lineup) -> None:
        self.models, self._settings = models, models.settings
        self.remotes = _remotes(self._settings)
        self.tally, self.experiments = Tally(), Enrolment(models)
        self.recorder = Recorder(self._settings) if self._settings.record_remote else None

    def attend(self) -> None:
        """Connect to the remotes from this event loop, without waiting for any."""
        for remote in self.remotes:
            remote.attend()

    async def plan(
        self,
        task: Task,
        pair: Pair | None,
        texts: Sequence[str],
        length: int,
        caller: Caller,
        *,
        session: int = 0,
        streamed: bool = False,
    ) -> Plan:
        """Privacy comes first, then the rules, then an experiment, and then the settings."""
        settings, arm = self._settings, await self.experiments.arm(task, pair, caller, session)
        local = Plan(task, pair, model=arm.model, temperature=arm.temperature)
        if not (self.remotes and caller.may_leave):
            return local
        self.attend()
        local = replace(
            local,
            budget_s=(arm.budget_ms or settings.remote_budget_ms) / 1000,
            hedge_s=(settings.hedge_ms if arm.hedge_ms is None else arm.hedge_ms) / 1000,
            patience_s=settings.remote_patience_ms / 1000,
        )
        usual = self.policy(task, streamed=streamed)

        def towards(policy: StreamPolicy | None, name: str | None) -> Plan:
            policy = policy or ("remote_first" if name and usual == "local" else usual)
            if policy == "refine" and not streamed:
                policy = "remote_first"
            remotes = tuple(
                remote
                for remote in self.remotes
                if (remote.name == name if name else not remote.server.standby)
                and remote.serves(task, pair)
            )
            is_local = policy == "local" or not remotes
            return local if is_local else replace(local, policy=policy, remotes=remotes)

        rules = matching(settings.rules, task, pair, texts, length)
        doubts = [(rule, towards(rule.policy, rule.remote or arm.remote)) for rule in rules]
        if rules and not rules[-1].needs_confidence:
            plan = doubts.pop()[1]
        else:
            plan = towards(arm.policy, arm.remote)
        return replace(plan, doubts=tuple(doubts)) if doubts else plan

    def policy(self, task: Task, *, streamed: bool = False) -> StreamPolicy:
        settings = self._settings
        if not any(task in remote.tasks for remote in self.remotes):
            return "local"
        if task == "chat":
            return settings.chat_policy
        # Whoever keeps translation local means its streams too, unless they ask for more.
        follows = settings.translation_policy == "local" and not settings.stream_policy
        if not streamed or follows:
            return settings.translation_policy
        return settings.stream_policy or "refine"

    def translates(self, pair: Pair) -> bool:
        """Whether some remote might."""
        return any(remote.serves("translation", pair) for remote in self.remotes)

    def check_privacy(self, task: Task | Literal["upstream"], caller: Caller) -> None:
        """Refuses a private request where the settings have no model on this machine for it."""
        if not caller.private:
            return
        named = self._settings.upstream if task == "upstream" else self._own_model(task)
        if "://" in (named or "") and not is_loopback(urlsplit(str(named)).hostname or ""):
            raise InputError(
                f"The request is private, but this server's {task} model is on another machine."
            )

    def own(self, task: Task, model: str | None) -> Served:
        """The side that never needs a remote's permission, even if it is another server."""
        named = model or self._own_model(task)
        id = self.models.chat_id(model) if task == "chat" else ""
        return Served(host_of(str(named)) if is_url(named) else LOCAL, id)

    def close(self) -> None:
        for remote in self.remotes:
            remote.close()
        if self.recorder:
            self.recorder.close()

    def _own_model(self, task: Task) -> str | None:
        named = self._settings.llm if task == "chat" else self._settings.translator
        return self._settings.llm if named == OWN_CHAT else named


def _remotes(settings: Settings) -> "list[Remote]":
    servers, names = settings.remote, [server.label for server in settings.remote]
    if len(servers) > 1 and (settings.remote_model or settings.remote_api_key):
        raise InputError(
            "remote_model and remote_api_key are for a single remote. With several, give each "
            "[[remote]] its own model and api_key."
        )
    for rule in settings.rules:
        if rule.remote and rule.remote not in names:
            known = ", ".join(names) or "none"
            raise InputError(f"A rule names the remote {rule.remote!r}. There are: {known}.")
    if not servers:
        return []
    from quickturn.routing.remote import Remote  # httpx is slow to import

    named = [s.model_copy(update={"model": s.model or settings.remote_model}) for s in servers]
    return [Remote(server, _key(server, settings), settings) for server in named]


def _key(server: RemoteServer, settings: Settings) -> str | None:
    if server.api_key_env:
        if key := os.environ.get(server.api_key_env):
            return key
        # Its name is left out, in case the key itself was written there.
        raise InputError(f"The variable that api_key_env names for {server.label} is not set.")
    secret = server.api_key or settings.remote_api_key
    return secret.get_secret_value() if secret else None
