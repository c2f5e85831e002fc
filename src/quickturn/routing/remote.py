"""One remote server: which API it speaks, how healthy and how quick it is, and its keep-alive."""

import asyncio
import json
import logging
import math
import time
from contextlib import aclosing, suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from quickturn.models.chat import NO_TOOLS, Message, Sampling
from quickturn.models.chat_translator import ChatTranslator
from quickturn.models.remote import (
    RemoteChat,
    RemoteConnection,
    RemoteFailure,
    RemoteTimeout,
    RemoteTranslator,
)
from quickturn.models.remote.connection import BAD_REQUESTS
from quickturn.models.remote.listing import ANY_MODEL
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.remotes import Masking, RemoteApi, RemoteServer, Task, covers
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import PerLoop

FAILURES_TO_OPEN = 5
FIRST_REST_S = 1.0
LONGEST_REST_S = 15.0
DECLINED_S = 60  # a pair that a translation server refuses is not offered to it for this long

SMOOTHING = 0.25
FRESH_S = 60  # an older estimate is dropped, so that a remote that was slow once is tried again

PING_S = 20
PING_AGAIN_S = 3  # after a ping has failed
COLD_CHECK_S = 2  # many servers close a connection that has been idle for 5 s
_CLOSE_CHECKS_S = (0.002, 0.15)  # after a request, to see whether its connection has closed

_NO_SUCH_PATH = (200, 400, 404, 405, 501)  # 200 is an answer in another shape
_PING_PATHS = {"quickturn": "/health", "deepl": "/v2/usage", "libretranslate": "/languages"}

_log = logging.getLogger("quickturn")


class CircuitBreaker:
    """Whether a remote is worth asking for one task. It does no I/O.

    It opens after `FAILURES_TO_OPEN` in a row, and no user's request goes to the remote while it
    is open. After a rest, a health probe tries the remote. If that passes, the breaker is on
    trial: the next real success closes it, and one failure opens it for twice as long.
    """

    def __init__(self) -> None:
        self.state: Literal["up", "open", "trial"] = "up"
        self.retry_s = math.inf  # when the next health probe is due
        self._failures = 0
        self._rest_s = FIRST_REST_S
        self._last_failed_request: object = None

    @property
    def has_failed(self) -> bool:
        """Whether there has been a failure since the last success."""
        return self._failures > 0

    def failed(self, now_s: float, request: object = None) -> bool:
        """Count a failure, and tell whether it opened the breaker. One `request` counts once."""
        if self.state == "open" or (request is not None and request is self._last_failed_request):
            return False
        self._failures += 1
        self._last_failed_request = request
        if self.state == "up" and self._failures < FAILURES_TO_OPEN:
            return False
        self.rest(now_s)
        return True

    def rest(self, now_s: float) -> None:
        """Open the breaker, and double the rest that the next failure brings."""
        self.state = "open"
        self.retry_s = now_s + self._rest_s
        self._rest_s = min(2 * self._rest_s, LONGEST_REST_S)

    def passed_trial(self) -> None:
        """Let real requests through again, after a health probe has passed."""
        if self.state == "open":
            self.state = "trial"
            self.retry_s = math.inf

    def succeeded(self) -> None:
        """Close the breaker and forget its failures."""
        self.state = "up"
        self.retry_s = math.inf
        self._failures = 0
        self._rest_s = FIRST_REST_S
        self._last_failed_request = None


class MovingAverage:
    """An exponential moving average of seconds, which starts again once it is stale."""

    def __init__(self) -> None:
        self.last: float | None = None
        self._updated_s = -math.inf

    def note(self, seconds: float, now_s: float) -> None:
        """Add a measurement."""
        earlier = self.fresh(now_s)
        self.last = seconds if earlier is None else earlier + SMOOTHING * (seconds - earlier)
        self._updated_s = now_s

    def fresh(self, now_s: float) -> float | None:
        """Return the average, or None if it is stale."""
        return self.last if now_s - self._updated_s < FRESH_S else None


class RemoteEndpoint:
    """The API at a remote's address, and the chat model and translators behind it."""

    def __init__(self, server: RemoteServer, api_key: str | None, masking: Masking) -> None:
        self.connection = RemoteConnection(server.url.get_secret_value(), api_key, "remote")
        self.chat = RemoteChat(
            self.connection, server.model, extra_body=server.extra_body, masking=masking
        )
        self.api: RemoteApi | None = server.api  # None until `identify` has found it
        if not self.api and self.connection.host.endswith(".deepl.com"):
            self.api = "deepl"
        self._server = server
        self._is_api_guessed = False
        self._translators: dict[Pair, Translator] = {}

    @property
    def is_known(self) -> bool:
        """Whether `identify` has nothing left to ask."""
        return self.api is not None and (self.api != "openai" or self.chat.model is not None)

    @property
    def chats(self) -> bool:
        """Whether it may have a chat model."""
        return self.api in (None, "openai", "quickturn")

    @property
    def bundles(self) -> bool:
        """Whether one request translates many sentences."""
        return self.api not in (None, "openai")

    @property
    def translator_id(self) -> str:
        """The name that its translations give as their model."""
        label = self._server.label
        return f"{label}/{self.chat.model}" if self.api == "openai" else label

    async def identify(self) -> None:
        """Ask the server for its API and its model, where the settings leave them open."""
        if self.api is None:
            self.api = await self._find_api()
        if self.api == "openai":
            await self.chat.find_model()

    async def ping(self) -> float:
        """Return the seconds of one round trip, on a path that costs the server nothing."""
        connection = self.connection
        if self.api in _PING_PATHS:
            return await connection.ping(connection.root + _PING_PATHS[self.api])
        return await connection.ping(f"{connection.openai_path}/models")

    def translator(self, pair: Pair) -> Translator:
        """Return the translator of a pair. Call `identify` first."""
        if pair not in self._translators:
            translator: Translator
            if self.bundles:
                translator = RemoteTranslator(
                    self.connection, self.translator_id, pair, is_deepl=self.api == "deepl"
                )
            else:
                translator = ChatTranslator(self.chat, self.translator_id, *pair)
            self._translators[pair] = translator
        return self._translators[pair]

    async def probe_health(self, task: Task, pair: Pair) -> None:
        """Send the smallest request of a task, with no user's words in it."""
        if self._is_api_guessed:  # the server may only have been starting up
            self.api = None
            self.chat.model = self._server.model
            self._translators = {}
        await self.identify()
        if task == "translation":
            await self.translator(pair).translate([SourceSentence("OK.")], Urgency.REQUEST)
        elif self.chats:
            stream = self.chat.progress([Message("user", "Hi")], Sampling(max_tokens=2), NO_TOOLS)
            async with aclosing(stream):
                async for _ in stream:
                    pass

    async def _find_api(self) -> RemoteApi:
        """Try each API's own path. A server that has none is taken to be OpenAI-compatible."""
        self._is_api_guessed = False
        try:
            listed = await self.connection.list_models()
        except RemoteFailure as failure:
            if failure.status in _NO_SUCH_PATH:
                if await self._answers_with("/languages", "targets"):
                    return "libretranslate"
                if await self._answers_with("/v2/usage", "character_count"):
                    return "deepl"
            elif not (failure.status in (401, 403) and self.chat.model):  # it may chat, not list
                raise
            listed = []
            self._is_api_guessed = True
        self.chat.choose_from(listed)
        self.chat.model = self.chat.model or ANY_MODEL
        return "quickturn" if listed and listed[0].owner == "quickturn" else "openai"

    async def _answers_with(self, path: str, key: str) -> bool:
        """Tell whether a path gives a JSON object with this key, or a list of them."""
        try:
            async with self.connection.request("GET", self.connection.root + path) as response:
                answer = json.loads(await response.aread())
                return key in (answer[0] if isinstance(answer, list) else answer)
        except RemoteFailure as failure:
            if not failure.status:
                raise
            return False


@dataclass
class _KeepAlive:
    """The task that pings a remote from one event loop, and the event that wakes it early."""

    task: asyncio.Task[None] | None = None
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class Remote:
    """One remote server, with what requests and pings have shown of its health and latency."""

    def __init__(self, server: RemoteServer, api_key: str | None, settings: Settings) -> None:
        self.server = server
        self.name = server.label
        self.masking = settings.mask_remote if server.mask is None else server.mask
        self.endpoint = RemoteEndpoint(server, api_key, self.masking)
        self.breakers = {task: CircuitBreaker() for task in get_args(Task)}
        self.round_trip = MovingAverage()
        self.error = ""  # the last failure, in words that can be logged
        self.last_answer_s = -math.inf
        self._work_time = {task: MovingAverage() for task in self.breakers}  # less the round trip
        self._patience_s = settings.remote_patience_ms / 1000
        # A health probe has to meet the limit that the remote last missed.
        self._probe_limit_s = dict.fromkeys(self.breakers, self._patience_s)
        self._probe_pair = ("en", "de")  # or the last pair that failed
        self._paused_until_s = 0.0
        self._is_pinging = False
        self._is_silent = False  # it missed a budget, and nothing has come from it since
        self._declined_until_s: dict[Pair, float] = {}
        self._keep_alives = PerLoop(_KeepAlive)

    @property
    def tasks(self) -> list[Task]:
        """The tasks that the settings allow it and that its API has."""
        return [task for task in self.server.tasks if task != "chat" or self.endpoint.chats]

    @property
    def paused_s(self) -> float:
        """The seconds that are left of its last `Retry-After`."""
        return max(self._paused_until_s - time.monotonic(), 0)

    @property
    def is_backing_off(self) -> bool:
        """Whether it gets no requests for now, whatever the breakers say."""
        return self._is_silent or self.paused_s > 0

    def serves(self, task: Task, pair: Pair | None) -> bool:
        """Tell whether it does this kind of request, when it is healthy."""
        return task in self.tasks and (pair is None or covers(self.server.pairs, pair))

    def is_available(self, task: Task, pair: Pair | None) -> bool:
        """Tell whether it is worth asking now."""
        if pair and self._declined_until_s.get(pair, 0) > time.monotonic():
            return False
        return not self.is_backing_off and self.breakers[task].state != "open"

    def latency_s(self, task: Task) -> float | None:
        """Return its average time to a first output, or None if it has given none."""
        work_s = self._work_time[task].last
        return None if work_s is None else (self.round_trip.last or 0) + work_s

    def expected_s(self, task: Task) -> float:
        """Return the latency to rank it by. Unmeasured work counts as 0, so it gets measured."""
        return (self.round_trip.last or 0) + (self._work_time[task].fresh(time.monotonic()) or 0)

    def answered(self, task: Task, seconds: float) -> None:
        """Record the time that a first output took."""
        self._is_silent = False
        work_s = max(seconds - (self.round_trip.last or 0), 0)
        self._work_time[task].note(work_s, time.monotonic())

    def succeeded(self, task: Task) -> None:
        """Record a request that it finished."""
        if self.breakers[task].state != "up":
            _log.warning("The remote %s serves %s again.", self.name, task)
        self.breakers[task].succeeded()
        self.error = ""

    def missed(self, task: Task, pair: Pair | None, seconds: float, request: object = None) -> None:
        """Record a request that got nothing in time.

        The connection may have stalled, so later requests skip the remote until a ping comes back.
        """
        self.answered(task, max(seconds, self.latency_s(task) or 0))
        brief = f"{self.endpoint.connection.name} gave nothing for {seconds * 1000:.0f} ms"
        self.failed(task, pair, RemoteFailure(brief), request)
        self._is_silent = True
        self._probe_limit_s[task] = seconds
        self._wake()

    def failed(
        self, task: Task, pair: Pair | None, error: UpstreamError, request: object = None
    ) -> None:
        """Record a request that failed. The sentences of one `request` count once."""
        if not isinstance(error, RemoteFailure):  # it answered, and we could not use the answer
            return
        self._note_failure(error)
        if error.status not in BAD_REQUESTS:
            self._probe_pair = pair or self._probe_pair
            self._probe_limit_s[task] = self._patience_s
            if self.breakers[task].failed(time.monotonic(), request):
                _log.warning("%s It gets no %s until it recovers.", error.brief, task)
                self._wake()
        elif pair and self.endpoint.bundles:
            self._declined_until_s[pair] = time.monotonic() + DECLINED_S

    def released(self) -> None:
        """Reconnect soon if the request that has just ended took its connection with it.

        Over HTTP/1.1, giving a request up closes it, and so does llama.cpp after every stream.
        """
        for delay_s in _CLOSE_CHECKS_S:
            asyncio.get_running_loop().call_later(delay_s, self._wake_if_cold)

    def keep_alive(self) -> None:
        """Keep a connection open and measured on this event loop, for as long as the loop runs."""
        state = self._keep_alives.get()
        if state.task is None or state.task.done():
            state.task = asyncio.create_task(self._ping_forever(state.wake), context=Context())

    async def check(self) -> float:
        """Return the seconds that its smallest request takes on an open connection, or raise."""
        named_pairs = (pair.split("-") for pair in self.server.pairs if "*" not in pair)
        source, target = next(named_pairs, self._probe_pair)
        try:
            async with asyncio.timeout(2 * self._patience_s):
                await self.endpoint.identify()
                await self.endpoint.ping()
                started_s = time.monotonic()
                if self.tasks:
                    await self.endpoint.probe_health(self.tasks[0], (source, target))
                return time.monotonic() - started_s
        except TimeoutError:
            raise RemoteTimeout(f"{self.endpoint.connection.name} gave no answer") from None
        finally:
            await self.endpoint.connection.close()

    def describe(self) -> dict[str, Any]:
        """Return its state and latency as plain data."""
        next_probe_s = self._next_probe_s()
        probe_in_s = 0 if next_probe_s == math.inf else next_probe_s - time.monotonic()
        return {
            "name": self.name,
            "api": self.endpoint.api,
            "host": self.server.host,
            "model": self.endpoint.chat.model,
            "tasks": self.tasks,
            "state": self._worst_state(),
            "http2": self.endpoint.connection.multiplexed,
            "latency_ms": {task: _as_ms(self.latency_s(task)) for task in self.breakers},
            "rtt_ms": _as_ms(self.round_trip.last),
            "retry_in_s": round(max(self.paused_s, probe_in_s), 1),
            "error": self.error or None,
        }

    def close(self) -> None:
        """Stop the keep-alive on every event loop."""
        for loop, state in self._keep_alives.items():
            if state.task:
                with suppress(RuntimeError):  # the loop has just closed
                    loop.call_soon_threadsafe(state.task.cancel)

    @property
    def _has_failed(self) -> bool:
        return any(breaker.has_failed for breaker in self.breakers.values())

    def _worst_state(self) -> str:
        states = {self.breakers[task].state for task in self.tasks}
        if self.is_backing_off or "open" in states:
            return "open"
        if "trial" in states:
            return "trial"
        has_answered = self.round_trip.last is not None or any(map(self.latency_s, self.tasks))
        return "up" if has_answered else "unknown"

    def _next_probe_s(self) -> float:
        return min((self.breakers[task].retry_s for task in self.tasks), default=math.inf)

    def _wake(self) -> None:
        self._keep_alives.get().wake.set()

    def _wake_if_cold(self) -> None:
        if not (self._is_pinging or self.endpoint.connection.is_warm):
            self._wake()

    def _note_failure(self, failure: RemoteFailure) -> None:
        self.error = failure.brief
        self._paused_until_s = max(self._paused_until_s, time.monotonic() + failure.retry_after_s)

    async def _ping_forever(self, wake: asyncio.Event) -> None:
        """Ping now and then, and send a health probe for each open breaker that has rested."""
        try:
            while True:
                if self.paused_s:
                    await asyncio.sleep(self.paused_s)
                    continue
                wake.clear()
                reached = await self._ping()
                for task in self.tasks:
                    if self.breakers[task].retry_s <= time.monotonic() and not self.paused_s:
                        await self._probe(task)
                next_ping_s = time.monotonic() + (PING_S if reached else PING_AGAIN_S)
                await self._sleep(wake, min(self._next_probe_s(), next_ping_s), connected=reached)
        finally:
            await self.endpoint.connection.close()

    async def _sleep(self, wake: asyncio.Event, until_s: float, *, connected: bool) -> None:
        """Sleep until a time, until woken, or until the open connection closes."""
        while not wake.is_set() and time.monotonic() < until_s:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(until_s - time.monotonic(), COLD_CHECK_S)):
                    await wake.wait()
            if connected and not self.endpoint.connection.is_warm:
                return

    async def _ping(self) -> bool:
        """Measure the round trip, and tell whether the remote was reached."""
        self._is_pinging = True
        try:
            seconds = await self.endpoint.ping()
            self.round_trip.note(seconds, time.monotonic())
            self._is_silent = False
            with suppress(TimeoutError):
                async with asyncio.timeout(self._patience_s):
                    await self.endpoint.identify()
            if self.endpoint.api == "openai" and not self._has_failed:
                self.endpoint.chat.check()
        except RemoteFailure as failure:
            self._note_failure(failure)
            # Only a timeout counts against it. A quick failure costs a request little, and some
            # servers refuse nothing but the ping.
            self._is_silent = isinstance(failure, RemoteTimeout)
            if self._is_silent:
                for task in self.tasks:
                    self.failed(task, None, failure)
            return False
        finally:
            self._is_pinging = False
        if not self._has_failed:
            self.error = ""
        return True

    async def _probe(self, task: Task) -> None:
        """Send a health probe. It puts the task's breaker on trial, or rests it again."""
        breaker = self.breakers[task]
        started_s = time.monotonic()
        breaker.retry_s = started_s + self._patience_s  # so that no other event loop probes too
        try:
            async with asyncio.timeout(self._probe_limit_s[task]):
                await self.endpoint.probe_health(task, self._probe_pair)
        except TimeoutError:
            passed = False
        except RemoteFailure as failure:
            self._note_failure(failure)
            passed = failure.status in BAD_REQUESTS
        else:
            self.answered(task, time.monotonic() - started_s)
            passed = True
        if passed:
            breaker.passed_trial()
        elif breaker.state == "open":
            breaker.rest(time.monotonic())


def _as_ms(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds * 1000, 1)
