"""The router."""

import math
import os
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import numpy as np

from quickturn.models.pairs import OWN_CHAT, is_url
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import Pair
from quickturn.routing.experiments.assignment import ArmAssigner
from quickturn.routing.masking import find_personal
from quickturn.routing.recording import ReplyRecorder
from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.http import host_of, is_loopback
from quickturn.runtime.remotes import LOCAL, RemoteServer, RoutingRule, StreamPolicy, Task, covers
from quickturn.runtime.settings import Settings
from quickturn.runtime.spans import Served

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote


@dataclass(frozen=True, eq=False)
class RoutingPlan:
    task: Task
    pair: Pair | None
    policy: StreamPolicy = "local"
    remotes: "tuple[Remote, ...]" = ()
    budget_s: float = 0
    hedge_s: float = 0
    patience_s: float = 0
    model: str | None = None  # a local model in place of the settings' own
    temperature: float | None = None
    # Plans that the local model's confidence may choose instead. The first that it admits wins.
    confidence_rules: "tuple[tuple[RoutingRule, RoutingPlan], ...]" = ()

    @property
    def options(self) -> "list[RoutingPlan]":
        return [*(plan for _, plan in self.confidence_rules), self]

    @property
    def may_leave(self) -> bool:
        return any(plan.remotes for plan in self.options)

    @property
    def refines(self) -> bool:
        return any(plan.policy == "refine" for plan in self.options)

    def given(self, confidence: float | None) -> "RoutingPlan":
        return next((plan for rule, plan in self.confidence_rules if rule.admits(confidence)), self)

    def available(self) -> "list[Remote]":
        """The nearest first."""
        ready = [remote for remote in self.remotes if remote.is_available(self.task, self.pair)]
        return sorted(ready, key=lambda remote: remote.distance_s(self.task))

    def local_only(self) -> "RoutingPlan":
        return replace(self, policy="local", remotes=(), confidence_rules=())


def matching(
    rules: Sequence[RoutingRule], task: Task, pair: Pair | None, texts: Sequence[str], length: int
) -> list[RoutingRule]:
    """Up to the first that holds whatever the local model's confidence."""
    found = []
    for rule in rules:
        if (
            rule.task in (None, task)
            and covers(rule.pairs, pair)
            and (rule.longer_than is None or length > rule.longer_than)
            and (rule.shorter_than is None or length < rule.shorter_than)
            and (rule.pattern is None or any(map(rule.pattern.search, texts)))
            and (rule.personal is None or rule.personal == _is_personal(texts))
        ):
            found.append(rule)
            if not rule.needs_confidence:
                break
    return found


def _is_personal(texts: Sequence[str]) -> bool:
    return any(next(find_personal(text), None) for text in texts)


KEPT = 1000
_CAUSES = ("budget", "failure", "breaker", "continued", "race")


class RoutingStatistics:
    def __init__(self) -> None:
        self.fallbacks = dict.fromkeys(_CAUSES, 0)
        self._counts = Counter[tuple[Task, str]]()
        self._waits_s = defaultdict[tuple[Task, str], deque[float]](lambda: deque(maxlen=KEPT))
        self._local_s: dict[Task, float] = {}

    def served(self, task: Task, by: str, waited_s: float) -> None:
        self._counts[task, by] += 1
        self._waits_s[task, by].append(waited_s)

    def record_local_time(self, task: Task, seconds: float) -> None:
        """It rises at once and falls slowly, as a late start costs more than an early one."""
        self._local_s[task] = max(seconds, 0.9 * self._local_s.get(task, 0))

    def local_s(self, task: Task) -> float | None:
        return self._local_s.get(task)

    def rows(self) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        for task, by in sorted([*self._waits_s], key=lambda key: (key[0], key[1] != LOCAL, key)):
            p50_ms, p95_ms = np.percentile([*self._waits_s[task, by]] or [0], (50, 95)) * 1000
            times = {"p50_ms": round(float(p50_ms), 1), "p95_ms": round(float(p95_ms), 1)}
            rows.append({"task": task, "by": by, "count": self._counts[task, by]} | times)
        return rows


class Router:
    def __init__(self, models: ModelRegistry) -> None:
        self.models, self._settings = models, models.settings
        self.remotes = _remotes(self._settings)
        self.statistics, self.experiments = RoutingStatistics(), ArmAssigner(models)
        self.recorder = ReplyRecorder(self._settings) if self._settings.record_remote else None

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
    ) -> RoutingPlan:
        """Privacy comes first, then the rules, then an experiment, and then the settings."""
        settings, arm = self._settings, await self.experiments.arm(task, pair, caller, session)
        local = RoutingPlan(task, pair, model=arm.model, temperature=arm.temperature)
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

        def towards(policy: StreamPolicy | None, name: str | None) -> RoutingPlan:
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
        confidence_rules = [
            (rule, towards(rule.policy, rule.remote or arm.remote)) for rule in rules
        ]
        if rules and not rules[-1].needs_confidence:
            plan = confidence_rules.pop()[1]
        else:
            plan = towards(arm.policy, arm.remote)
        return replace(plan, confidence_rules=tuple(confidence_rules)) if confidence_rules else plan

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


def describe_routing(dispatcher: Router) -> dict[str, Any]:
    return {
        "policies": {
            "chat": dispatcher.policy("chat"),
            "translation": dispatcher.policy("translation"),
            "stream": dispatcher.policy("translation", streamed=True),
        },
        "budget_ms": dispatcher.models.settings.remote_budget_ms,
        "remotes": [*map(_remote, dispatcher.remotes)],
        "served": dispatcher.statistics.rows(),
        "fallbacks": dict(dispatcher.statistics.fallbacks),
    }


def _remote(remote: "Remote") -> dict[str, Any]:
    breakers = [remote.breakers[task] for task in remote.tasks]
    states = {breaker.state for breaker in breakers} | ({"open"} if remote.is_shunned else set())
    heard = remote.round_trip.last is not None or any(map(remote.latency_s, remote.tasks))
    due_s = min((breaker.retry_s for breaker in breakers), default=math.inf) - time.monotonic()
    return {
        "name": remote.name,
        "api": remote.endpoint.api,
        "host": remote.server.host,
        "model": remote.endpoint.chat.model,
        "tasks": remote.tasks,
        "state": min(states - {"up"}, default="up" if heard else "unknown"),
        "http2": remote.endpoint.connection.multiplexed,
        "latency_ms": {task: _ms(remote.latency_s(task)) for task in remote.breakers},
        "rtt_ms": _ms(remote.round_trip.last),
        "retry_in_s": round(max(remote.paused_s, 0 if due_s == math.inf else due_s), 1),
        "error": remote.error or None,
    }


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 1)
