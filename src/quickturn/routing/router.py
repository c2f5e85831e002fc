"""The router, which plans where each request goes, and counts where requests went."""

import hashlib
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from quickturn.models.masking import find_personal
from quickturn.models.pairs import OWN_CHAT, is_url
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import Pair
from quickturn.routing.experiments.assignment import ArmAssigner
from quickturn.routing.recording import ReplyRecorder
from quickturn.routing.remote import Remote
from quickturn.runtime.context import Caller, Served
from quickturn.runtime.errors import InputError, PrivacyError
from quickturn.runtime.http import host_of, is_loopback_url
from quickturn.runtime.remotes import LOCAL, RemoteServer, RoutingRule, StreamPolicy, Task, covers
from quickturn.runtime.settings import Settings

RECENT_WAITS = 1000  # kept for each task and server, for their percentiles
STAYING = ("local", "local_first")  # the policies under which no remote is asked at first
FALLBACK_CAUSES = ("budget", "failure", "breaker", "continued", "race")


@dataclass(frozen=True, eq=False)
class RoutingPlan:
    """Where one request may go, and how long each side gets."""

    task: Task
    pair: Pair | None
    policy: StreamPolicy = "local"
    remotes: tuple[Remote, ...] = ()
    budget_s: float = 0
    hedge_s: float = 0
    patience_s: float = 0
    model: str | None = None  # an experiment's local model, in place of the settings' own
    temperature: float | None = None
    # Rules that depend on the local model's confidence, each with the plan that it would choose.
    confidence_rules: "tuple[tuple[RoutingRule, RoutingPlan], ...]" = ()
    # The plan that the request would have had with another text, where rules may tell them apart.
    for_text: "Callable[[str], RoutingPlan] | None" = None

    @property
    def options(self) -> "list[RoutingPlan]":
        """Every plan that the request may end up with."""
        return [*(plan for _, plan in self.confidence_rules), self]

    @property
    def may_leave(self) -> bool:
        """Whether a remote may get the request."""
        return any(plan.remotes for plan in self.options)

    @property
    def refines(self) -> bool:
        """Whether a remote may correct a local draft."""
        return any(plan.policy == "refine" for plan in self.options)

    def lets_reach(self, remote: Remote, text: str) -> bool:
        """Whether a text that would go along with the request, such as its context, may do so."""
        plan = self.for_text(text) if self.for_text else self
        return any(remote in option.remotes for option in plan.options)

    def given(self, confidence: float | None) -> "RoutingPlan":
        """Return the plan of the first confidence rule that holds, or else this one."""
        for rule, plan in self.confidence_rules:
            if rule.admits(confidence):
                return plan
        return self

    def available(self) -> list[Remote]:
        """Return the remotes that are worth asking now, the quickest first."""
        ready = [remote for remote in self.remotes if remote.is_available(self.task, self.pair)]
        return sorted(ready, key=lambda remote: remote.expected_s(self.task))

    def local_only(self) -> "RoutingPlan":
        """Return this plan without its remotes."""
        return replace(self, policy="local", remotes=(), confidence_rules=(), for_text=None)


class RoutingStatistics:
    """How many requests each side has served and how soon, and why the local model stood in."""

    def __init__(self) -> None:
        self.fallbacks = dict.fromkeys(FALLBACK_CAUSES, 0)
        self._counts = Counter[tuple[Task, str]]()
        self._waits_s = defaultdict[tuple[Task, str], deque[float]](
            lambda: deque(maxlen=RECENT_WAITS)
        )
        self._local_s: dict[Task, float] = {}

    def served(self, task: Task, by: str, waited_s: float) -> None:
        """Count one request, with the wait for its first output."""
        self._counts[task, by] += 1
        self._waits_s[task, by].append(waited_s)

    def record_local_time(self, task: Task, seconds: float) -> None:
        """Update the estimate of the local model's time to its first output.

        It rises at once and falls slowly, because starting late costs more than starting early.
        """
        self._local_s[task] = max(seconds, 0.9 * self._local_s.get(task, 0))

    def local_s(self, task: Task) -> float | None:
        """Return that estimate, or None before the local model's first answer."""
        return self._local_s.get(task)

    def rows(self) -> list[dict[str, object]]:
        """Return the count and the waits of each task and server, the local model first."""
        rows: list[dict[str, object]] = []
        for task, by in sorted(self._waits_s, key=lambda key: (key[0], key[1] != LOCAL, key)):
            waits_s = list(self._waits_s[task, by]) or [0]
            p50_ms, p95_ms = np.percentile(waits_s, (50, 95)) * 1000
            rows.append(
                {
                    "task": task,
                    "by": by,
                    "count": self._counts[task, by],
                    "p50_ms": round(float(p50_ms), 1),
                    "p95_ms": round(float(p95_ms), 1),
                }
            )
        return rows


class Router:
    """An engine's remotes, rules and experiments, which together give each request its plan."""

    def __init__(self, models: ModelRegistry) -> None:
        self.models = models
        self._settings = models.settings
        self.remotes = _configured_remotes(self._settings)
        self.statistics = RoutingStatistics()
        self.experiments = ArmAssigner(models)
        self.recorder = ReplyRecorder(self._settings) if self._settings.record_remote else None

    def keep_alive(self) -> None:
        """Connect to the remotes from this event loop and stay connected, without waiting."""
        for remote in self.remotes:
            remote.keep_alive()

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
        """Plan one request. Privacy decides first, then the rules, an experiment and the settings.

        Rules search `texts`, and compare `length` with their limits in characters.
        """
        settings = self._settings
        arm = await self.experiments.arm(task, pair, caller, session)
        local = RoutingPlan(task, pair, model=arm.model, temperature=arm.temperature)
        if not (self.remotes and caller.may_leave):
            return local

        self.keep_alive()
        local = replace(
            local,
            budget_s=(arm.budget_ms or settings.remote_budget_ms) / 1000,
            hedge_s=(settings.hedge_ms if arm.hedge_ms is None else arm.hedge_ms) / 1000,
            patience_s=settings.remote_patience_ms / 1000,
        )

        def by_rules(*searched: str) -> RoutingPlan:
            plan = self._with_remotes(local, arm.policy, arm.remote, streamed)
            confidence_rules = []
            for rule in settings.rules:
                if not _matches(rule, task, pair, searched, length):
                    continue
                ruled = self._with_remotes(local, rule.policy, rule.remote or arm.remote, streamed)
                if not rule.needs_confidence:
                    plan = ruled
                    break
                confidence_rules.append((rule, ruled))
            return replace(plan, confidence_rules=tuple(confidence_rules))

        return replace(by_rules(*texts), for_text=by_rules)

    def policy(self, task: Task, *, streamed: bool = False) -> StreamPolicy:
        """Return the settings' policy for a task, which is "local" if no remote does it."""
        settings = self._settings
        if not any(task in remote.tasks for remote in self.remotes):
            return "local"
        if task == "chat":
            return settings.chat_policy
        if not streamed:
            return settings.translation_policy
        if settings.stream_policy:
            return settings.stream_policy
        # Whoever keeps translation local means its streams too.
        return settings.translation_policy if settings.translation_policy in STAYING else "refine"

    def chat_remotes(self) -> list[Remote]:
        """Return the healthy remotes that the settings' policy or a rule may send a chat to."""
        rules = [
            rule
            for rule in self._settings.rules
            if rule.task != "translation" and not rule.pairs and rule.policy not in STAYING
        ]
        named = {rule.remote for rule in rules}
        takes_any = None in named or self.policy("chat") != "local"
        return [
            remote
            for remote in self.remotes
            if remote.name in named or (takes_any and not remote.server.standby)
            if remote.serves("chat", None) and remote.breakers["chat"].state != "open"
        ]

    def translates(self, pair: Pair) -> bool:
        """Tell whether some remote may translate a pair."""
        return any(remote.serves("translation", pair) for remote in self.remotes)

    def check_privacy(self, task: Task | Literal["call"], caller: Caller) -> None:
        """Refuse a private request if the settings' own model for it is on another machine."""
        if not caller.private:
            return
        settings = self._settings
        needed: dict[str, str | None]
        if task != "call":
            needed = {task: self._own_model(task)}
        elif settings.upstream:
            needed = {"upstream": settings.upstream}
        else:
            needed = {"chat": settings.llm, "recognition": settings.asr, "speech": settings.voice}
        for job, named in needed.items():
            if named and "://" in named and not is_loopback_url(named):
                raise PrivacyError(
                    f"The request is private, but this server's {job} model is on another machine."
                )

    def translation_digest(self) -> str:
        """Return a digest of the settings that say where a text may go, or "" if nowhere."""
        settings = self._settings
        own = self._own_model("translation") or ""
        places = [
            (remote.server.host, remote.server.pairs, remote.server.standby, remote.masking)
            for remote in self.remotes
            if "translation" in remote.server.tasks
        ]
        if is_url(own) and not is_loopback_url(own):
            places.append((host_of(own), (), False, settings.mask_remote))
        rules = [rule.model_dump_json(exclude_defaults=True) for rule in settings.rules]
        described = ascii((places, rules, settings.translation_policy))
        return hashlib.sha256(described.encode()).hexdigest()[:32] if places else ""

    def own(self, task: Task, model: str | None) -> Served:
        """Say who serves a request that no remote takes.

        That is the local model, or the server whose URL the settings give in its place.
        """
        named = model or self._own_model(task)
        by = host_of(named) if named and is_url(named) else LOCAL
        return Served(by, self.models.chat_id(model) if task == "chat" else "")

    def describe(self) -> dict[str, Any]:
        """Return the remotes' health and what they have served, with no key and no user's text."""
        return {
            "policies": {
                "chat": self.policy("chat"),
                "translation": self.policy("translation"),
                "stream": self.policy("translation", streamed=True),
            },
            "budget_ms": self._settings.remote_budget_ms,
            "remotes": [remote.describe() for remote in self.remotes],
            "served": self.statistics.rows(),
            "fallbacks": dict(self.statistics.fallbacks),
        }

    def close(self) -> None:
        for remote in self.remotes:
            remote.close()
        if self.recorder:
            self.recorder.close()

    def _with_remotes(
        self, local: RoutingPlan, policy: StreamPolicy | None, name: str | None, streamed: bool
    ) -> RoutingPlan:
        """Add a policy and its remotes to a local plan. What is None comes from the settings."""
        if policy is None:
            policy = self.policy(local.task, streamed=streamed)
            if name and policy in STAYING:  # whoever names a remote wants it asked
                policy = "remote_first"
        if policy == "refine" and not streamed:
            policy = "remote_first"
        if policy == "local_first" and local.task == "chat":  # no check puts a reply in doubt
            policy = "local"
        if name:
            chosen = [remote for remote in self.remotes if remote.name == name]
        else:
            chosen = [remote for remote in self.remotes if not remote.server.standby]
        remotes = tuple(remote for remote in chosen if remote.serves(local.task, local.pair))
        if policy == "local" or not remotes:
            return local
        return replace(local, policy=policy, remotes=remotes)

    def _own_model(self, task: Task) -> str | None:
        named = self._settings.llm if task == "chat" else self._settings.translator
        return self._settings.llm if named == OWN_CHAT else named


def _matches(
    rule: RoutingRule, task: Task, pair: Pair | None, texts: Sequence[str], length: int
) -> bool:
    """Tell whether a request meets all of a rule's conditions, apart from any on confidence."""
    return (
        rule.task in (None, task)
        and covers(rule.pairs, pair)
        and (rule.longer_than is None or length > rule.longer_than)
        and (rule.shorter_than is None or length < rule.shorter_than)
        and (rule.pattern is None or any(map(rule.pattern.search, texts)))
        and (rule.personal is None or rule.personal == _has_personal_data(texts))
    )


def _has_personal_data(texts: Sequence[str]) -> bool:
    return any(next(find_personal(text), None) for text in texts)


def _configured_remotes(settings: Settings) -> list[Remote]:
    """Build the settings' remotes, and check the settings that refer to them."""
    if len(settings.remote) > 1 and (settings.remote_model or settings.remote_api_key):
        raise InputError(
            "remote_model and remote_api_key are for a single remote. With several, give each "
            "[[remote]] its own model and api_key."
        )
    names = [server.label for server in settings.remote]
    for rule in settings.rules:
        if rule.remote and rule.remote not in names:
            known = ", ".join(names) or "none"
            raise InputError(f"A rule names the remote {rule.remote!r}. There are: {known}.")
    remotes = []
    for server in settings.remote:
        with_model = server.model_copy(update={"model": server.model or settings.remote_model})
        remotes.append(Remote(with_model, _api_key(server, settings), settings))
    return remotes


def _api_key(server: RemoteServer, settings: Settings) -> str | None:
    if server.api_key_env:
        if key := os.environ.get(server.api_key_env):
            return key
        # The variable's name is left out, in case the key itself was written there.
        raise InputError(f"The variable that api_key_env names for {server.label} is not set.")
    secret = server.api_key or settings.remote_api_key
    return secret.get_secret_value() if secret else None
