"""Hedged requests: ask the remotes, and start the local model too if they are slow or fail.

Each policy is only a choice of two times: when the local model starts, and when it may win.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

from quickturn.models.remote.connection import BAD_REQUESTS
from quickturn.routing.remote import Remote
from quickturn.routing.router import RoutingPlan, RoutingStatistics
from quickturn.runtime.errors import LimitError, ModelError, UpstreamError

T = TypeVar("T")
Work: TypeAlias = Coroutine[Any, Any, T]

# The local model cannot take this request at all, though a remote might.
_BEYOND_LOCAL = (LimitError, ModelError)


@dataclass(frozen=True)
class Winner(Generic[T]):
    """The output that is used, and who made it."""

    output: T
    remote: Remote | None  # None for the local model


class HedgedRequest(Generic[T]):
    """One request for a first output, from a plan's remotes or from the local model."""

    def __init__(
        self,
        plan: RoutingPlan,
        statistics: RoutingStatistics,
        ask: Callable[[Remote], Work[T]],
        local: Callable[[], Work[T]] | None,
        *,
        bulk: bool = False,
    ) -> None:
        """`local` is None where no local model can answer.

        Nobody waits for any one piece of `bulk` work, so it gets the plan's patience, which is
        longer than its budget.
        """
        self._plan = plan
        self._statistics = statistics
        self._ask = ask
        self._local = local
        self._bulk = bulk
        # The sentences of one request share a plan, and count as one failure at the breaker.
        self._request = None if bulk else plan
        self._asking: Remote | None = None
        self._asked_s = 0.0

    async def run(self) -> Winner[T]:
        """Return the winner, and cancel the loser."""
        remotes = self._plan.available()
        if not (self._local and remotes):
            return await self._run_one_side(remotes)

        started_s = time.monotonic()
        local_start_s, local_win_s = self._timing()
        remote = asyncio.create_task(self._ask_remotes(remotes))
        tasks = [remote]
        try:
            await asyncio.wait([remote], timeout=local_start_s)
            while not remote.done() and self._bulk_extension_s() > 0:
                await asyncio.wait([remote], timeout=self._bulk_extension_s())
            if _has_succeeded(remote):
                return remote.result()

            local = asyncio.create_task(self._ask_local())
            tasks.append(local)
            if not remote.done():
                await asyncio.wait([remote], timeout=started_s + local_win_s - time.monotonic())
            await _first_success(tasks)
            if _has_succeeded(remote):
                return remote.result()
            if isinstance(local.exception(), _BEYOND_LOCAL) and _is_transient(remote.exception()):
                return remote.result()  # raises the remote's error, which a client should retry
            winner = local.result()
            self._count_fallback(local_win_s, remote_failed=remote.done())
            return winner
        finally:
            for task in tasks:
                if not task.cancel() and not task.cancelled():
                    task.exception()  # or asyncio would log it as never retrieved

    async def _run_one_side(self, available: Sequence[Remote]) -> Winner[T]:
        """Run without a race, because there is no local model or no available remote."""
        # Where the local model cannot answer, a remote that may well fail is better than none.
        remotes = available or [remote for remote in self._plan.remotes if not remote.paused_s]
        if not self._local:
            return await self._ask_remotes(remotes)
        try:
            winner = await self._ask_local()
        except _BEYOND_LOCAL:
            if not remotes:
                raise
            return await self._ask_remotes(remotes)
        if self._plan.remotes:
            self._statistics.fallbacks["breaker"] += 1
        return winner

    def _bulk_extension_s(self) -> float:
        """Return how much longer to wait. Bulk work queues at the remote, so each answer from
        there restarts the clock."""
        if not (self._bulk and self._asking) or self._plan.policy == "race":
            return 0
        return self._asking.last_answer_s + self._plan.patience_s - time.monotonic()

    def _timing(self) -> tuple[float, float]:
        """Return the seconds until the local model starts, and until it may win."""
        plan = self._plan
        if plan.policy == "race":
            return plan.hedge_s, plan.hedge_s
        if self._bulk or plan.policy != "remote_first":
            return plan.patience_s, plan.patience_s
        # It starts early enough to be ready at the budget, but not so early as to run every time.
        needs_s = 2 * (self._statistics.local_s(plan.task) or plan.budget_s)
        return plan.budget_s - min(needs_s, plan.budget_s / 2), plan.budget_s

    def _count_fallback(self, allowed_s: float, *, remote_failed: bool) -> None:
        """Record why the local model won, and blame a remote that was too slow."""
        plan = self._plan
        if remote_failed:
            self._statistics.fallbacks["failure"] += 1
            return
        self._statistics.fallbacks["race" if plan.policy == "race" else "budget"] += 1
        waited_s = time.monotonic() - self._asked_s
        # A remote that was asked late, after another had failed, is not to blame.
        if self._asking and waited_s >= allowed_s / 2:
            self._asking.missed(plan.task, plan.pair, waited_s, self._request)

    async def _ask_local(self) -> Winner[T]:
        assert self._local
        return Winner(await self._local(), None)

    async def _ask_remotes(self, remotes: Sequence[Remote]) -> Winner[T]:
        """Ask each remote in turn until one answers. Raise the last failure if none does."""
        plan = self._plan
        failure = UpstreamError("The remote has asked to be left alone for now. Try again later.")
        for remote in remotes:
            self._asking = remote
            self._asked_s = time.monotonic()
            try:
                await remote.endpoint.identify()
                if not remote.serves(plan.task, plan.pair):
                    continue
                output = await self._ask(remote)
            except UpstreamError as error:
                failure = error
                remote.failed(plan.task, plan.pair, error, self._request or error)
            except asyncio.CancelledError:
                remote.released()
                raise
            else:
                remote.last_answer_s = time.monotonic()
                remote.answered(plan.task, remote.last_answer_s - self._asked_s)
                return Winner(output, remote)
        raise failure


async def _first_success(tasks: Sequence[asyncio.Task[Any]]) -> None:
    """Wait until one task has succeeded, or all have failed."""
    while not any(map(_has_succeeded, tasks)):
        running = [task for task in tasks if not task.done()]
        if not running:
            return
        await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)


def _has_succeeded(task: asyncio.Task[Any]) -> bool:
    return task.done() and not task.exception()


def _is_transient(error: BaseException | None) -> bool:
    return isinstance(error, UpstreamError) and getattr(error, "status", 0) not in BAD_REQUESTS
