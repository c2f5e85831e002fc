"""The remotes against the local model, for one first output. Every policy is a timing of this."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from quickturn.routing.remote import BAD_REQUESTS
from quickturn.routing.router import RoutingPlan, RoutingStatistics
from quickturn.runtime.errors import LimitError, ModelError, UpstreamError

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote

T = TypeVar("T")
_BEYOND_LOCAL = (LimitError, ModelError)
Work: TypeAlias = Coroutine[Any, Any, T]


@dataclass(frozen=True)
class Winner(Generic[T]):
    output: T
    remote: "Remote | None"  # None for the local model


class HedgedRequest(Generic[T]):
    def __init__(
        self,
        plan: RoutingPlan,
        statistics: RoutingStatistics,
        ask: "Callable[[Remote], Work[T]]",
        local: Callable[[], Work[T]] | None,
        *,
        bulk: bool = False,
    ) -> None:
        """Nobody waits for any one piece of `bulk` work, so it has patience for a budget."""
        self._plan, self._tally, self._ask, self._local = plan, statistics, ask, local
        self._bulk, self._request = bulk, None if bulk else plan
        self._asking: tuple[Remote, float] | None = None

    async def run(self) -> Winner[T]:
        remotes = self._plan.available()
        if not (self._local and remotes):
            return await self._unopposed(remotes)
        started_s, (start_s, release_s) = time.monotonic(), self._timing()
        tasks = [remote := asyncio.create_task(self._remotely(remotes))]
        try:
            await asyncio.wait(tasks, timeout=start_s)
            while not remote.done() and (more_s := self._extension_s()) > 0:
                await asyncio.wait(tasks, timeout=more_s)
            if _has_won(remote):
                return remote.result()
            tasks.append(local := asyncio.create_task(self._locally()))
            if not remote.done():
                await asyncio.wait([remote], timeout=started_s + release_s - time.monotonic())
            # Past the budget the first to answer wins, and one that fails leaves it to the other.
            while not any(map(_has_won, tasks)) and (left := [t for t in tasks if not t.done()]):
                await asyncio.wait(left, return_when=asyncio.FIRST_COMPLETED)
            if _has_won(remote):
                return remote.result()
            if isinstance(local.exception(), _BEYOND_LOCAL) and _may_pass(remote.exception()):
                return remote.result()  # which raises what a client should retry
            won = local.result()
            self._note_loss(release_s, failed=remote.done())
            return won
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # or asyncio would log it as never retrieved

    async def _unopposed(self, remotes: "Sequence[Remote]") -> Winner[T]:
        """Where the local model cannot answer, a remote that may well fail is better than none."""
        remotes = remotes or [remote for remote in self._plan.remotes if not remote.paused_s]
        if not self._local:
            return await self._remotely(remotes)
        try:
            won = await self._locally()
        except _BEYOND_LOCAL:
            if not remotes:
                raise
            return await self._remotely(remotes)
        self._tally.fallbacks["breaker"] += bool(self._plan.remotes)
        return won

    def _extension_s(self) -> float:
        """Bulk work queues at the remote, so every answer from there restarts its clock."""
        if not (self._bulk and self._asking) or self._plan.policy == "race":
            return 0
        return self._asking[0].heard_s + self._plan.patience_s - time.monotonic()

    def _timing(self) -> tuple[float, float]:
        """When the local model starts, and from when it may win."""
        plan = self._plan
        if plan.policy == "race":
            return plan.hedge_s, plan.hedge_s
        if self._bulk or plan.policy != "remote_first":
            return plan.patience_s, plan.patience_s
        # It starts early enough to be ready at the budget, but not so early as to run every time.
        needs_s = 2 * (self._tally.local_s(plan.task) or plan.budget_s)
        return plan.budget_s - min(needs_s, plan.budget_s / 2), plan.budget_s

    def _note_loss(self, allowed_s: float, *, failed: bool) -> None:
        plan = self._plan
        cause = "failure" if failed else "race" if plan.policy == "race" else "budget"
        self._tally.fallbacks[cause] += 1
        if not failed and self._asking:
            remote, since_s = self._asking
            if (waited_s := time.monotonic() - since_s) >= allowed_s / 2:  # else it came in late
                remote.missed(plan.task, plan.pair, waited_s, self._request)

    async def _locally(self) -> Winner[T]:
        assert self._local
        return Winner(await self._local(), None)

    async def _remotely(self, remotes: "Sequence[Remote]") -> Winner[T]:
        plan = self._plan
        failure = UpstreamError("The remote has asked to be left alone for now. Try again later.")
        for remote in remotes:
            self._asking = remote, (since_s := time.monotonic())
            try:
                await remote.endpoint.identify()
                if not remote.serves(plan.task, plan.pair):
                    continue
                output = await self._ask(remote)
            except UpstreamError as error:
                remote.failed(plan.task, plan.pair, failure := error, self._request or error)
            except asyncio.CancelledError:
                remote.released()
                raise
            else:
                remote.heard_s = time.monotonic()
                remote.answered(plan.task, remote.heard_s - since_s)
                return Winner(output, remote)
        raise failure


def _has_won(task: asyncio.Task[Any]) -> bool:
    return task.done() and not task.exception()


def _may_pass(error: BaseException | None) -> bool:
    return isinstance(error, UpstreamError) and getattr(error, "status", 0) not in BAD_REQUESTS
