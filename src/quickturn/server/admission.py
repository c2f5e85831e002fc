"""Admission control: whether there is room for a request, and the limits on it while it runs.

`Admission` counts what is in progress and does no I/O. Room is counted in the models' time, as
measured, so it follows the machine. `AdmissionMiddleware` applies it to every request and socket,
along with the key check, the body limit and the client timeouts. `docs/load.md` has the rules.
"""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Literal, NoReturn, Self, TypeAlias

from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.engine import Engine
from quickturn.runtime.context import current_context
from quickturn.runtime.errors import BusyError, InputError, LimitError, StoreError
from quickturn.runtime.lanes import LANE_THREADS
from quickturn.runtime.record import Api
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.telemetry.monitor import TURN_EVERY_S
from quickturn.server import limits
from quickturn.server.auth import Authenticator
from quickturn.server.context import ClientContext, current_client
from quickturn.server.errors import error_response
from quickturn.server.pacing import RequestPacing
from quickturn.server.policy import KEYLESS

# Work is for the models. A socket is one that carries no call. Reads and writes are the rest.
TicketKind: TypeAlias = Literal["call", "socket", "work", "read", "write"]
Owner: TypeAlias = str | None  # None for the telephone

BUCKET_S = 10  # a rate limit lets this many seconds' worth come at once

# A burst of work is taken up to the larger of these.
BURST_REQUESTS = 32
BURST_S = 10.0
STALE_DEPTH = 128  # so long a queue shows that a mean cost is out of date
# A key that overruns its burst is flooding, and gets a shorter queue until it slows down.
FLOODED_QUEUE_S = 2.0
FLOOD_MEMORY_S = 2.0
LONG_REQUEST_S = 20.0  # a key's oldest, past this, may be a long file and no part of its flood
UNMEASURED_REQUEST_S = 0.25
FREE_S = 0.002  # a remote's replies and remembered phrases cost less
STALLED_S = 1.0  # a request that waits longer for its client is not waiting for the models

CALLS_SHARE = 0.5  # of one lane's time; beyond it, turns wait for each other
FEWEST_CALLS = 4
UNMEASURED_CALLS_PER_CORE = 2
# One event loop listens to every call, however many lanes there are.
LOOP_SHARE = 0.8  # of its core; beyond it, audio waits
LOOP_SHARE_PER_CALL = 0.01  # what a further call is expected to take, until it is measured
LOOP_SAMPLE_S = 1.0
FEWEST_LOOP_CALLS = 24  # or one key's flood of requests would keep every call out
RESERVE = 1.25  # of the capacity for calls, for keys that have less than their share
OPENING_AT_ONCE = 8
OPENING_S = 2.0  # a new socket counts as a call for this long, even if it is silent
TALKING_S = 30.0  # and for this long after it last talked

# Where few files may be open, a key's idle calls, sockets and waiting polls must leave some over.
CONNECTION_SHARES = 4

PACED_PER_LANE = 2  # a busy key's translations under way, beside a quiet key

LONGEST_RETRY_S = 30
CALL_RETRY_S = 5

# A socket without these events is only a page that was left open.
_TALK = re.compile(r'buffer\.append"|"response\.create"')


class TokenBucket:
    """A rate limit that allows bursts."""

    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._paid_s = -math.inf  # when all that was taken will have been earned

    def wait_s(self, now_s: float) -> float:
        """Return the time until one more is allowed."""
        return max(self._paid_s + self._interval_s - max(BUCKET_S, self._interval_s) - now_s, 0)

    def take(self, now_s: float) -> None:
        self._paid_s = max(self._paid_s, now_s) + self._interval_s


def busy_lanes(count: int) -> float:
    """Return how many lanes calls may fill on average, and wait no longer than on a single lane.

    Lanes share one queue, so the reserve grows only with the square root of the load (Erlang).
    """
    margin = (1 - CALLS_SHARE) / math.sqrt(CALLS_SHARE)
    return ((math.sqrt(margin**2 + 4 * count) - margin) / 2) ** 2


class LoopRoom:
    """How many calls the event loop can listen to, going by its CPU time of late."""

    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        self.calls = round(LOOP_SHARE / LOOP_SHARE_PER_CALL)
        self._cpu_clock = cpu_clock
        self._sampled_s = -math.inf
        self._cpu_s = 0.0

    def sample(self, now_s: float, count_calls: Callable[[], int]) -> None:
        """Measure again if it is time to. Call it on the loop's thread."""
        if now_s - self._sampled_s < LOOP_SAMPLE_S:
            return
        cpu_s = self._cpu_clock()
        share = (cpu_s - self._cpu_s) / (now_s - self._sampled_s)
        further = round((LOOP_SHARE - share) / LOOP_SHARE_PER_CALL)
        self.calls = max(count_calls() + further, FEWEST_LOOP_CALLS)
        self._sampled_s = now_s
        self._cpu_s = cpu_s


@dataclass(frozen=True)
class ServerLoad:
    """How full the server is, as `/status` and the cluster's autoscaler see it."""

    calls: int  # not counting idle sockets
    call_capacity: int
    requests: int  # that use the models
    backlog_s: float  # the models' time that they are expected to take

    @property
    def ratio(self) -> float:
        """The share of capacity in use. At about 1, something new may be refused."""
        return max(self.calls / self.call_capacity, self.backlog_s / BURST_S)


@dataclass(eq=False)
class Ticket:
    """An admitted request, socket or call. It counts as in progress inside its `with` block."""

    holders: set[Self]  # the open tickets of its kind and owner
    owner: Owner
    api: Api
    opened_s: float
    body_bytes: int = 0
    talked_s: float = -math.inf  # infinite for a call whose audio never stops
    has_seat: bool = False  # it has been given room among the calls that talk
    stalled_s: float = math.inf  # since when it has waited for its client

    def __enter__(self) -> Self:
        self.holders.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.holders.discard(self)


class Admission:
    """Hands out tickets while there is room, and shares that room fairly among the keys.

    `drain`, `is_idle` and `load` are for any thread, and the rest for the server's loop.
    """

    def __init__(self, engine: Engine, clock: Callable[[], float] = time.monotonic) -> None:
        self.is_draining = False
        self._settings = engine.settings
        self._monitor = engine.monitor
        self._lanes = engine.monitor.scheduler.lanes
        self._loop_room = LoopRoom()
        self._clock = clock
        self.pacing = RequestPacing(PACED_PER_LANE * self._lanes.count)
        self._connections_each = limits.connection_room() // CONNECTION_SHARES
        self._open = defaultdict[tuple[TicketKind, Owner], set[Ticket]](set)
        self._flooded_s = defaultdict[Owner, float](lambda: -math.inf)
        # Each kind has its own, so that a key can cancel the work with which it floods the server.
        self._buckets = defaultdict[tuple[TicketKind, Owner], TokenBucket](
            lambda: TokenBucket(self._per_s)
        )

    @property
    def _per_s(self) -> float:
        """The rate of requests that the current client's workspace may keep up."""
        has_key = self._settings.api_keys or current_context().has_key
        usual_per_s = limits.REQUESTS_PER_SECOND if has_key else math.inf
        return self._settings.key_requests_per_s or usual_per_s

    def drain(self) -> None:
        """Refuse all new work and calls from now on."""
        self.is_draining = True

    @property
    def is_idle(self) -> bool:
        """Whether stopping now would cut nothing short."""
        return not (self._tickets("work") or self._tickets("write") or self._calls(opening=True))

    def load(self) -> ServerLoad:
        work = self._working()
        calls = self._calls(opening=True)
        return ServerLoad(len(calls), self._call_capacity(), len(work), self._backlog_s(work))

    def admit(
        self, kind: TicketKind, owner: Owner, api: Api = Api.OTHER, *, returning: bool = False
    ) -> Ticket:
        """Return a ticket, to be entered at once, or raise `BusyError`.

        What is `returning` belongs to a call that was admitted earlier, and needs no new room.
        """
        now_s = self._clock()
        held = self._open[kind, owner]
        bucket = self._buckets[kind, owner]
        if wait_s := bucket.wait_s(now_s):
            message = f"This key is over its limit of {self._per_s:g} requests a second."
            self._refuse("rate", message, wait_s)
        bucket.take(now_s)
        self._check_count(kind, len(held), returning)
        if not (returning or kind in ("read", "write")):
            if self.is_draining:
                self._refuse("draining", "The server is shutting down.", 1, code="server_busy")
            if kind == "call":
                self._sample_loop()
                self._check_calls(owner, opening=True)
            elif kind == "work":
                self._check_work(owner, api)
        return Ticket(held, owner, api, now_s, has_seat=returning or kind != "call")

    def is_paced(self, ticket: Ticket) -> bool:
        """Whether a request is a translation that the local models work on."""
        return ticket.api is Api.TRANSLATION and self._mean_s(ticket.api) >= FREE_S

    def note_talk(self, ticket: Ticket) -> None:
        """Count a call as talking. Its socket may have opened long ago, so it needs room again."""
        self._sample_loop()
        if not ticket.has_seat:
            self._check_calls(ticket.owner, opening=False)
        ticket.has_seat = True
        ticket.talked_s = self._clock()

    def hold_body(self, ticket: Ticket, size: int) -> None:
        """Count the bytes that a request keeps in memory against its key's limit."""
        ticket.body_bytes = size
        if size > limits.SMALL_BODY_BYTES:
            others = sum(other.body_bytes for other in ticket.holders if other is not ticket)
            if others + size > limits.BODIES_BYTES:
                most = limits.BODIES_BYTES // limits.MIB
                self._refuse("open", f"This key's requests in progress would hold over {most} MiB.")

    def _check_count(self, kind: TicketKind, count: int, returning: bool) -> None:
        """Refuse a key that already holds as many tickets of this kind as it may."""
        if kind in ("call", "socket"):
            most = self._settings.key_calls
            if returning:  # the socket that a call comes back from may not have closed yet
                most *= 2
            what = f"open {kind}s"
        else:
            most = self._settings.key_requests
            what = "requests in progress"
        most = min(most, self._connections_each)
        if count >= most:
            self._refuse("open", f"This key is at its limit of {most} {what}.")

    def _check_calls(self, owner: Owner, *, opening: bool) -> None:
        """Refuse a call unless there is room, or its key has less than its share of the calls."""
        capacity = self._call_capacity()
        talking = self._calls(opening=False)
        # Sockets that have just opened may be no more than a browser's tabs, which must not keep
        # another key out.
        own = [call for call in self._calls(opening=opening) if call.owner == owner]
        calls = {*talking, *own}
        if self._settings.max_calls:
            has_room = len(calls) < capacity
        elif len(talking) >= FEWEST_CALLS and self._monitor.scheduler.is_saturated:
            has_room = False  # they talk more than is usual
        else:
            has_room = len(talking) < capacity and len(calls) < max(capacity, OPENING_AT_ONCE)
        if has_room:
            return
        counts = Counter(call.owner for call in calls)
        other_keys = counts.keys() - {owner}
        is_owed = counts[owner] < max(capacity // (len(other_keys) + 1), 1)
        has_reserve = len(calls) < math.ceil(capacity * RESERVE)
        if not (is_owed and other_keys and has_reserve):
            self._refuse_for_room("calls", not is_owed and len(counts) > 1, CALL_RETRY_S)

    def _check_work(self, owner: Owner, api: Api) -> None:
        """Refuse work if the queue is too long and this key has its share of it."""
        now_s = self._clock()
        max_requests = self._settings.max_requests
        if not max_requests and (not self._monitor.scheduler.depth or self._mean_s(api) < FREE_S):
            return
        work = self._working()
        own = [ticket for ticket in work if ticket.owner == owner]
        left_by_calls = 1 - self._monitor.scheduler.load(Urgency.CALL)
        if max_requests:
            most = max_requests
            most_s = 0.0
        elif now_s - self._flooded_s[owner] < FLOOD_MEMORY_S:
            most = 1
            most_s = FLOODED_QUEUE_S * left_by_calls
            oldest = min(own, key=lambda ticket: ticket.opened_s, default=None)
            if oldest and now_s - oldest.opened_s > LONG_REQUEST_S:
                own.remove(oldest)
        else:
            most = 2 * BURST_REQUESTS if api is Api.TRANSLATION else BURST_REQUESTS
            most_s = BURST_S * left_by_calls
        # An equal share is each key's due, however much of the queue the others have taken.
        keys = len({owner, *(ticket.owner for ticket in work)})
        backlog_s = self._backlog_s(work)
        fits_by_count = min(len(work), len(own) * keys) < most
        fits_by_time = min(backlog_s, self._backlog_s(own) * keys) < most_s
        if not (fits_by_count or fits_by_time):
            self._flooded_s[owner] = now_s
            self._refuse_for_room("requests", keys > 1, backlog_s)

    def _sample_loop(self) -> None:
        self._loop_room.sample(self._clock(), lambda: len(self._calls(opening=False)))

    def _call_capacity(self) -> int:
        lanes = self._lanes
        turn_s = self._monitor.costs.mean_s(Api.VOICE, math.inf)
        if math.isinf(turn_s):
            calls = UNMEASURED_CALLS_PER_CORE * lanes.count * min(lanes.threads, LANE_THREADS)
        else:
            calls = int(round(busy_lanes(lanes.count), 3) * TURN_EVERY_S / max(turn_s, FREE_S))
        return self._settings.max_calls or min(max(calls, FEWEST_CALLS), self._loop_room.calls)

    def _backlog_s(self, work: list[Ticket]) -> float:
        return sum(self._mean_s(ticket.api) for ticket in work) / self._lanes.count

    def _mean_s(self, api: Api) -> float:
        """Return the models' time that one request is expected to take."""
        mean_s = self._monitor.costs.mean_s(api, UNMEASURED_REQUEST_S)
        is_stale = self._monitor.scheduler.depth > STALE_DEPTH  # as when a remote has just failed
        return max(mean_s, UNMEASURED_REQUEST_S) if is_stale else mean_s

    def _tickets(self, kind: TicketKind) -> list[Ticket]:
        """Return the open tickets of a kind. It reads copies, so any thread may call it."""
        found: list[Ticket] = []
        for (held_kind, _), held in self._open.copy().items():
            if held_kind == kind:
                found += held.copy()
        return found

    def _working(self) -> list[Ticket]:
        """Return the work that is waiting for the models, rather than for its client."""
        since_s = self._clock() - STALLED_S
        return [ticket for ticket in self._tickets("work") if ticket.stalled_s > since_s]

    def _calls(self, *, opening: bool) -> list[Ticket]:
        """Return the calls that have talked lately, and with `opening` the new ones too."""
        now_s = self._clock()
        return [
            call
            for call in self._tickets("call")
            if now_s - call.talked_s < TALKING_S or (opening and now_s - call.opened_s < OPENING_S)
        ]

    def _refuse_for_room(self, what: str, is_shared: bool, wait_s: float) -> NoReturn:
        if is_shared:
            message = f"The server is full, and this key has its share of {what}."
            self._refuse("share", message, wait_s)
        self._refuse("full", f"The server has no room for more {what}.", wait_s, code="server_busy")

    def _refuse(
        self, reason: str, message: str, wait_s: float = 1, code: str = "too_many_requests"
    ) -> NoReturn:
        self._monitor.refusals[reason] += 1
        seconds = min(max(math.ceil(wait_s), 1), LONGEST_RETRY_S)
        raise BusyError(f"{message} Try again in {seconds} s.", seconds, code=code)


class AdmissionMiddleware:
    """Lets a request or socket in if its size, its key and the server's load allow it.

    The key is checked here because it may be in the body, which is read under the limits.
    """

    def __init__(self, app: ASGIApp, admission: Admission, authenticator: Authenticator) -> None:
        self._app = app
        self._admission = admission
        self._authenticator = authenticator

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        client = current_client()
        limited = _LimitedConnection(client, self._admission, receive, send)
        try:
            async with limited.read_deadline:
                app = await self._admit(scope, client, limited)
                await app(scope, limited.receive, limited.send)
        except TimeoutError:
            # Work for a client that has stopped reading is cancelled, as if it had left.
            if not limited.read_deadline.expired():
                raise
            client.cut_off = "stalled"
        finally:
            limited.release()

    async def _admit(
        self, scope: Scope, client: ClientContext, limited: "_LimitedConnection"
    ) -> ASGIApp:
        """Return the app, or the response that refuses the client."""
        connection = HTTPConnection(scope) if client.is_socket else Request(scope, limited.receive)
        stated = connection.headers.get("content-length", "")
        size = int(stated) if stated.isdecimal() else 0
        try:
            limited.check_size(size)
            if client.policy.key not in KEYLESS:
                await self._authenticator.identify(connection, client)
                client.note_privacy(client.preset)
                if ticket := self._ticket(connection, client):
                    limited.hold(ticket)
                    limited.check_size(size)
                    await limited.wait_for_turn(ticket)
        except (InputError, BusyError, StoreError, ClientDisconnect) as refusal:
            if isinstance(refusal, BusyError):
                client.cut_off = "busy"
            limited.release()
            return error_response(refusal, client.policy.api)
        return self._app

    def _ticket(self, connection: HTTPConnection, client: ClientContext) -> Ticket | None:
        """Take the ticket that the route's admission class calls for."""
        admit = self._admission.admit
        match client.admission_class(connection):
            case "exempt":
                return None
            case "work":
                return admit("work", client.owner, client.policy.trace or Api.OTHER)
            case "call":
                return admit("call", client.owner)
            case "resumed_call":
                return admit("call", client.owner, returning=True)
            case "socket":
                return admit("socket", client.owner)
            case "side_channel":
                return admit("socket", client.owner, returning=True)
            case "default" if client.is_socket:
                return admit("call", client.owner)
            case _:
                is_read = connection.scope["method"] in ("GET", "HEAD")
                return admit("read" if is_read else "write", client.owner)


class _LimitedConnection:
    """One client's `receive` and `send`, with limits on its size, its speed and its stalls."""

    def __init__(
        self, client: ClientContext, admission: Admission, receive: Receive, send: Send
    ) -> None:
        self.receive = self._receive_event if client.is_socket else self._receive_body
        self.read_deadline = asyncio.timeout(None)  # it runs while a write waits for the client
        self._policy = client.policy
        self._admission = admission
        self._receive = receive
        self._send = send
        self._ticket: Ticket | None = None
        self._held = ExitStack()
        self._events = TokenBucket(client.engine.settings.socket_events_per_s)
        self._body_bytes = 0
        self._upload_left_s: float | None = limits.UPLOAD_STALL_SECONDS  # None once it is complete

    def hold(self, ticket: Ticket) -> None:
        """Hold a ticket until `release`, in place of any earlier one."""
        self.release()
        self._ticket = self._held.enter_context(ticket)

    async def wait_for_turn(self, ticket: Ticket) -> None:
        """Wait until an admitted request may start. Its turn lasts no longer than its ticket."""
        if self._admission.is_paced(ticket):
            pacing = self._admission.pacing
            self._held.callback(await pacing.wait_for_turn(ticket.owner, len(ticket.holders)))

    def release(self) -> None:
        self._held.close()

    def check_size(self, size: int) -> None:
        """Refuse a body that is over its route's limit, or would take too much of the memory."""
        limit = self._policy.body_limit
        if size > limit:
            message = f"The request is over the limit of {limit // limits.MIB} MiB."
            raise LimitError(message, code="request_too_large")
        if self._ticket and size > self._ticket.body_bytes and self._policy.upload != "disk":
            self._admission.hold_body(self._ticket, size)

    async def send(self, message: Message) -> None:
        """Send a long body in pieces. The connection would hold all of it until it was read."""
        body = message.get("body", b"")
        start = 0
        while len(body) - start > limits.MIB:
            piece = body[start : start + limits.MIB]
            await self._write({**message, "body": piece, "more_body": True})
            start += limits.MIB
        await self._write({**message, "body": body[start:]} if start else message)

    async def _write(self, message: Message) -> None:
        # A write that is cancelled leaves the deadline running: the client has still read nothing.
        if self.read_deadline.when() is None:
            now_s = asyncio.get_running_loop().time()
            self.read_deadline.reschedule(now_s + limits.READ_STALL_SECONDS)
            self._mark_stalled(time.monotonic())
        await self._send(message)
        if not self.read_deadline.expired():
            self.read_deadline.reschedule(None)
            self._mark_stalled(math.inf)

    async def _receive_body(self) -> Message:
        """Receive a piece of the body and count it, since a chunked body states no length."""
        message = await self._receive_in_time()
        self._body_bytes += len(message.get("body", b""))
        if self._body_bytes > limits.SMALL_BODY_BYTES and not self._ticket:
            self.hold(self._admission.admit("write", "strangers"))  # its key may be in the form
        self.check_size(self._body_bytes)
        return message

    async def _receive_in_time(self) -> Message:
        if self._upload_left_s is None:
            return await self._receive()
        started_s = time.monotonic()
        self._mark_stalled(started_s)
        try:
            async with asyncio.timeout(self._upload_left_s):
                message = await self._receive()
        except TimeoutError:
            raise InputError("The request's body stopped coming.", code="request_timeout") from None
        finally:
            self._mark_stalled(math.inf)
        if message.get("more_body"):
            # Each byte earns a little time, so a trickle runs out of it too.
            earned_s = len(message.get("body", b"")) / limits.UPLOAD_BYTES_PER_SECOND
            left_s = self._upload_left_s - (time.monotonic() - started_s) + earned_s
            self._upload_left_s = min(left_s, limits.UPLOAD_STALL_SECONDS)
        else:
            self._upload_left_s = None
        return message

    async def _receive_event(self) -> Message:
        """Receive a socket's next event. A fast sender is slowed down, and loses nothing."""
        await asyncio.sleep(self._events.wait_s(time.monotonic()))  # even 0 lets others run
        message = await self._receive()
        self._events.take(time.monotonic())
        if self._ticket and _TALK.search(message.get("text") or ""):
            self._admission.note_talk(self._ticket)
        return message

    def _mark_stalled(self, since_s: float) -> None:
        if self._ticket:
            self._ticket.stalled_s = since_s
