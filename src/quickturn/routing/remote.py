"""One remote."""

import asyncio
import json
import logging
import math
import time
from contextlib import aclosing, suppress
from contextvars import Context
from typing import Literal, TypeAlias, get_args

from quickturn.models.chat import NO_TOOLS, Message, Sampling
from quickturn.models.chat_translator import ChatTranslator
from quickturn.models.remote import RemoteChat, RemoteTranslator
from quickturn.models.remote_connection import RemoteConnection, RemoteFailure, RemoteTimeout
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.remotes import RemoteApi, RemoteServer, Task, covers
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings

FAILURES = 5
BAD_REQUESTS = (400, 413, 422)  # statuses that say nothing of a remote's health
FIRST_REST_S, LONGEST_REST_S = 1.0, 15.0
SMOOTHING = 0.25
FRESH_S = 60  # an older estimate is dropped, so that a remote that was slow once is tried again


class CircuitBreaker:
    """It opens after `FAILURES` in a row, and no user's request waits on it while it is open.

    After a rest, a request of our own tries the remote. If that passes, the breaker is on trial:
    the next real success closes it, and one failure opens it for twice as long.
    """

    def __init__(self) -> None:
        self.state: Literal["up", "open", "trial"] = "up"
        self.retry_s = math.inf
        self._failures, self._rest_s = 0, FIRST_REST_S
        self._blamed: object = None

    @property
    def has_failed(self) -> bool:
        return bool(self._failures)

    def failed(self, now_s: float, request: object = None) -> bool:
        """Whether this opened it. The sentences of one `request` count once."""
        if self.state == "open" or (request is not None and request is self._blamed):
            return False
        self._failures, self._blamed = self._failures + 1, request
        if self.state == "up" and self._failures < FAILURES:
            return False
        self.rest(now_s)
        return True

    def rest(self, now_s: float) -> None:
        self.state, self.retry_s = "open", now_s + self._rest_s
        self._rest_s = min(2 * self._rest_s, LONGEST_REST_S)

    def passed_trial(self) -> None:
        if self.state == "open":
            self.state, self.retry_s = "trial", math.inf

    def succeeded(self) -> None:
        self.state, self.retry_s = "up", math.inf
        self._failures, self._rest_s, self._blamed = 0, FIRST_REST_S, None


class MovingAverage:
    """A moving average, in seconds."""

    def __init__(self) -> None:
        self.last: float | None = None
        self._seen_s = -math.inf

    def note(self, seconds: float, now_s: float) -> None:
        earlier = self.fresh(now_s)
        self.last = seconds if earlier is None else earlier + SMOOTHING * (seconds - earlier)
        self._seen_s = now_s

    def fresh(self, now_s: float) -> float | None:
        return self.last if now_s - self._seen_s < FRESH_S else None


_NOT_THERE = (200, 400, 404, 405, 501)  # 200 is an answer in another shape
ANY_MODEL = "default"  # for a server that lists none, and so probably has one


class RemoteEndpoint:
    def __init__(self, server: RemoteServer, api_key: str | None) -> None:
        self.connection = line = RemoteConnection(server.url.get_secret_value(), api_key, "remote")
        self.chat = RemoteChat(line, server.model)
        self.api: RemoteApi | None = server.api
        if not self.api and line.host.endswith(".deepl.com"):
            self.api = "deepl"
        self._server, self._name, self._guessed = server, server.label, False
        self._translators: dict[Pair, Translator] = {}

    @property
    def is_known(self) -> bool:
        return self.api is not None and (self.api != "openai" or self.chat.model is not None)

    @property
    def chats(self) -> bool:
        return self.api in (None, "openai", "quickturn")

    @property
    def bundles(self) -> bool:
        """Whether one request translates many sentences."""
        return self.api not in (None, "openai")

    @property
    def translator_id(self) -> str:
        return f"{self._name}/{self.chat.model}" if self.api == "openai" else self._name

    async def identify(self) -> None:
        """Asks only what the settings left open."""
        if self.api is None:
            self.api = await self._find_api()
        if self.api == "openai":
            await self.chat.find_model()

    async def ping(self) -> float:
        line = self.connection
        own = {"quickturn": "/health", "deepl": "/v2/usage", "libretranslate": "/languages"}
        path = line.root + own[self.api] if self.api in own else f"{line.openai_path}/models"
        return await line.ping(path)

    def translator(self, pair: Pair) -> Translator:
        """After `identify`."""
        if pair not in self._translators:
            id, is_deepl = self.translator_id, self.api == "deepl"
            self._translators[pair] = (
                RemoteTranslator(self.connection, id, pair, is_deepl=is_deepl)
                if self.bundles
                else ChatTranslator(self.chat, id, *pair)
            )
        return self._translators[pair]

    async def rehearse(self, task: Task, pair: Pair) -> None:
        """The smallest request of a task, with no user's words."""
        if self._guessed:  # it may only have been starting up
            self.api, self.chat.model, self._translators = None, self._server.model, {}
        await self.identify()
        if task == "translation":
            await self.translator(pair).translate([SourceSentence("OK.")], Urgency.REQUEST)
        elif self.chats:
            stream = self.chat.progress([Message("user", "Hi")], Sampling(max_tokens=2), NO_TOOLS)
            async with aclosing(stream):
                async for _ in stream:
                    pass

    async def _find_api(self) -> RemoteApi:
        self._guessed = False
        try:
            listed = await self.chat.list_models()
        except RemoteFailure as failure:
            if failure.status in _NOT_THERE:
                if await self._has("/languages", "targets"):
                    return "libretranslate"
                if await self._has("/v2/usage", "character_count"):
                    return "deepl"
            elif not (failure.status in (401, 403) and self.chat.model):  # it may chat, not list
                raise
            listed, self._guessed = [], True
        model, owner = listed[0] if listed else (ANY_MODEL, "")
        self.chat.model = self.chat.model or model
        return "quickturn" if owner == "quickturn" else "openai"

    async def _has(self, path: str, field: str) -> bool:
        try:
            async with self.connection.request("GET", self.connection.root + path) as response:
                found = json.loads(await response.aread())
                return field in (found[0] if isinstance(found, list) else found)
        except RemoteFailure as failure:
            if not failure.status:
                raise
            return False


PING_S, PING_AGAIN_S = 20, 3
COLD_CHECK_S = 2  # many servers close a connection that has been idle for 5 s
_CLOSING_S = (0.002, 0.15)
DECLINED_S = 60  # a pair that a translation server refuses is not offered to it for this long

_Keeper: TypeAlias = tuple[asyncio.Task[None], asyncio.Event]  # and what wakes it
_log = logging.getLogger("quickturn")


class Remote:
    def __init__(self, server: RemoteServer, api_key: str | None, settings: Settings) -> None:
        self.server, self.name, self.endpoint = (
            server,
            server.label,
            RemoteEndpoint(server, api_key),
        )
        self.masks = settings.mask_remote if server.mask is None else server.mask
        self.breakers = {task: CircuitBreaker() for task in get_args(Task)}
        self.round_trip, self.error = MovingAverage(), ""
        self._working = {task: MovingAverage() for task in self.breakers}  # beyond the round trip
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
