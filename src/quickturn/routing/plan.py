"""Where one request goes, from its privacy, the rules, an experiment's arm and the settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from quickturn.models.translation.translator import Pair
from quickturn.routing.masking import find_personal
from quickturn.runtime.remotes import Rule, StreamPolicy, Task, covers

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote


@dataclass(frozen=True, eq=False)
class Plan:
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
    doubts: "tuple[tuple[Rule, Plan], ...]" = ()

    @property
    def options(self) -> "list[Plan]":
        return [*(plan for _, plan in self.doubts), self]

    @property
    def may_leave(self) -> bool:
        return any(plan.remotes for plan in self.options)

    @property
    def refines(self) -> bool:
        return any(plan.policy == "refine" for plan in self.options)

    def given(self, confidence: float | None) -> "Plan":
        return next((plan for rule, plan in self.doubts if rule.admits(confidence)), self)

    def available(self) -> "list[Remote]":
        """The nearest first."""
        ready = [remote for remote in self.remotes if remote.is_available(self.task, self.pair)]
        return sorted(ready, key=lambda remote: remote.distance_s(self.task))

    def kept_local(self) -> "Plan":
        return replace(self, policy="local", remotes=(), doubts=())


def matching(
    rules: Sequence[Rule], task: Task, pair: Pair | None, texts: Sequence[str], length: int
) -> list[Rule]:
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
