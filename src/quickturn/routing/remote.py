"""One remote: whether to ask it now, how near it is, and the upkeep that keeps both current."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from contextvars import Context
from typing import TypeAlias, get_args

from quickturn.models.http.connection import RemoteFailure, RemoteTimeout
from quickturn.models.translation.translator import Pair
from quickturn.routing.breaker import BAD_REQUESTS, Breaker, Latency
from quickturn.routing.endpoint import Endpoint
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.remotes import RemoteServer, Task, covers
from quickturn.runtime.settings import Settings

PING_S, PING_AGAIN_S = 20, 3
COLD_CHECK_S = 2  # many servers close a connection that has been idle for 5 s
_CLOSING_S = (0.002, 0.15)
DECLINED_S = 60  # a pair that a translation server refuses is not offered to it for this long

_Keeper: TypeAlias = tuple[asyncio.Task[None], asyncio.Event]  # and what wakes it
_log = logging.getLogger("quickturn")


class Remote:
    def __init__(self, server: RemoteServer, api_key: str | None, settings: Settings) -> None:
        self.server, self.name, self.endpoint = server, server.label, Endpoint(server, api_key)
        self.masks = settings.mask_remote if server.mask is None else server.mask
        self.breakers = {task: Breaker() for task in get_args(Task)}
        self.round_trip, self.error = Latency(), ""
        self._working = {task: Latency() for task in self.breakers}  # beyond the round trip
        self._patience_s = settings.remote_patience_ms / 1000
        # A trial has to meet the limit that the remote last missed.
        self._trial_s = dict.fromkeys(self.breakers, self._patience_s)
        self.heard_s = -math.inf  # when a request last got its answer
        self._paused_until_s = 0.0
        self._pinging = False
        self._silent = False  # it missed a budget, and nothing has come from it since
        self._declined_until_s: dict[Pair, float] = {}
        self._failed_pair = "en", "de"
        self._keepers: dict[asyncio.AbstractEventLoop, _Keeper] = {}

    @property
    def tasks(self) -> list[Task]:
        return [task for task in self.server.tasks if task != "chat" or self.endpoint.chats]

    @property
    def paused_s(self) -> float:
        """What is left of its last `Retry-After`."""
        return max(self._paused_until_s - time.monotonic(), 0)

    @property
    def is_shunned(self) -> bool:
        """For every task, whatever the breakers say."""
        return self._silent or self.paused_s > 0

    def serves(self, task: Task, pair: Pair | None) -> bool:
        return task in self.tasks and (pair is None or covers(self.server.pairs, pair))

    def is_available(self, task: Task, pair: Pair | None) -> bool:
        declined = pair and self._declined_until_s.get(pair, 0) > time.monotonic()
        return not (self.is_shunned or declined or self.breakers[task].state == "open")

    def latency_s(self, task: Task) -> float | None:
        working_s = self._working[task].last
        return None if working_s is None else (self.round_trip.last or 0) + working_s

    def distance_s(self, task: Task) -> float:
        """Unmeasured work counts as none, so that it gets measured."""
        return (self.round_trip.last or 0) + (self._working[task].fresh(time.monotonic()) or 0)

    def answered(self, task: Task, seconds: float) -> None:
        self._silent = False
        self._working[task].note(max(seconds - (self.round_trip.last or 0), 0), time.monotonic())

    def succeeded(self, task: Task) -> None:
        if self.breakers[task].state != "up":
            _log.warning("The remote %s serves %s again.", self.name, task)
        self.breakers[task].succeeded()
        self.error = ""

    def missed(self, task: Task, pair: Pair | None, seconds: float, request: object = None) -> None:
        """Until a ping comes back, later requests do not wait for it: the line may have stalled."""
        self.answered(task, max(seconds, self.latency_s(task) or 0))
        brief = f"{self.endpoint.connection.name} gave nothing for {seconds * 1000:.0f} ms"
        self.failed(task, pair, RemoteFailure(brief), request)
        self._silent, self._trial_s[task] = True, seconds
        self._wake()

    def failed(
        self, task: Task, pair: Pair | None, error: UpstreamError, request: object = None
    ) -> None:
        if not isinstance(error, RemoteFailure):  # it answered, and we could not use the answer
            return
        self._note(error)
        if error.status not in BAD_REQUESTS:
            self._failed_pair, self._trial_s[task] = pair or self._failed_pair, self._patience_s
            if self.breakers[task].failed(time.monotonic(), request):
                _log.warning("%s It gets no %s until it recovers.", error.brief, task)
                self._wake()
        elif pair and self.endpoint.bundles:
            self._declined_until_s[pair] = time.monotonic() + DECLINED_S

    def released(self) -> None:
        """A request has ended. Over HTTP/1.1 its connection may have ended with it: giving one up
        closes it, and so does llama.cpp after every stream."""
        for delay_s in _CLOSING_S:
            asyncio.get_running_loop().call_later(delay_s, self._wake_if_cold)

    def attend(self) -> None:
        """Keep it warm and measured on this event loop, for as long as that runs."""
        if (loop := asyncio.get_running_loop()) not in self._keepers:
            wake = asyncio.Event()
            self._keepers[loop] = loop.create_task(self._keep(wake), context=Context()), wake

    async def check(self) -> float:
        """The seconds that its smallest request takes on an open connection, or why it fails."""
        spelled = (pair.split("-") for pair in self.server.pairs if "*" not in pair)
        source, target = next(spelled, self._failed_pair)
        try:
            async with asyncio.timeout(2 * self._patience_s):
                await self.endpoint.identify()
                await self.endpoint.ping()
                started_s = time.monotonic()
                for task in self.tasks[:1]:
                    await self.endpoint.rehearse(task, (source, target))
                return time.monotonic() - started_s
        except TimeoutError:
            raise RemoteTimeout(f"{self.endpoint.connection.name} gave no answer") from None
        finally:
            await self.endpoint.connection.close()

    def close(self) -> None:
        for loop, (keeper, _) in [*self._keepers.items()]:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(keeper.cancel)

    def _wake(self) -> None:
        if keeper := self._keepers.get(asyncio.get_running_loop()):
            keeper[1].set()

    def _wake_if_cold(self) -> None:
        if not (self._pinging or self.endpoint.connection.is_warm):
            self._wake()

    def _note(self, failure: RemoteFailure) -> None:
        self.error = failure.brief
        self._paused_until_s = max(self._paused_until_s, time.monotonic() + failure.retry_after_s)

    async def _keep(self, wake: asyncio.Event) -> None:
        loop = asyncio.get_running_loop()
        try:
            while True:
                if self.paused_s:
                    await asyncio.sleep(self.paused_s)
                    continue
                wake.clear()
                reached = await self._ping()
                for task in self.tasks:
                    if self.breakers[task].retry_s <= time.monotonic() and not self.paused_s:
                        await self._try(task)
                due_s = min((self.breakers[t].retry_s for t in self.tasks), default=math.inf)
                wait_s = PING_S if reached else PING_AGAIN_S
                await self._rest(wake, min(due_s, time.monotonic() + wait_s), watching=reached)
        finally:
            del self._keepers[loop]
            await self.endpoint.connection.close()

    async def _rest(self, wake: asyncio.Event, until_s: float, *, watching: bool) -> None:
        while not wake.is_set() and (left_s := until_s - time.monotonic()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, COLD_CHECK_S)):
                    await wake.wait()
            if watching and not self.endpoint.connection.is_warm:
                return

    async def _ping(self) -> bool:
        self._pinging = True
        try:
            seconds = await self.endpoint.ping()
            self.round_trip.note(seconds, time.monotonic())
            self._silent = False
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience_s):
                    await self.endpoint.identify()
        except RemoteFailure as failure:
            # A quick failure costs a request little, and some servers only dislike the ping.
            self._note(failure)
            self._silent = isinstance(failure, RemoteTimeout)
            for task in self.tasks if self._silent else ():
                self.failed(task, None, failure)
            return False
        finally:
            self._pinging = False
        if not any(breaker.has_failed for breaker in self.breakers.values()):
            self.error = ""
        return True

    async def _try(self, task: Task) -> None:
        breaker, started_s = self.breakers[task], time.monotonic()
        breaker.retry_s = started_s + self._patience_s  # another loop's keeper need not try too
        try:
            async with asyncio.timeout(self._trial_s[task]):
                await self.endpoint.rehearse(task, self._failed_pair)
        except TimeoutError:
            pass
        except RemoteFailure as failure:
            self._note(failure)
            if failure.status in BAD_REQUESTS:
                return breaker.passed_trial()
        else:
            self.answered(task, time.monotonic() - started_s)
            return breaker.passed_trial()
        if breaker.state == "open":
            breaker.rest(time.monotonic())
        return None
