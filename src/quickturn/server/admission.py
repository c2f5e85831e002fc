"""Admission control."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn, Self, TypeAlias

from quickturn.engine import Engine
from quickturn.runtime.errors import BusyError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.telemetry.monitor import TURN_EVERY_S
from quickturn.runtime.telemetry.record import Api
from quickturn.server import limits

BUCKET_S = 10  # this many seconds' worth may come at once


class TokenBucket:
    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._paid_s = -math.inf  # when all that was taken will have been earned

    def wait_s(self, now_s: float) -> float:
        """Until one more is allowed."""
        return max(self._paid_s + self._interval_s - max(BUCKET_S, self._interval_s) - now_s, 0)

    def take(self, now_s: float) -> None:
        self._paid_s = max(self._paid_s, now_s) + self._interval_s


# was: What is in progress, and whether there is room for more. It does no I/O.
#
# Room is counted in the models' time, as measured, so it follows the machine. `docs/load.md` has
# the rules.


# Work is for the models. A socket is one that carries no call. Reads and writes are the rest.
TicketKind: TypeAlias = Literal["call", "socket", "work", "read", "write"]
Owner: TypeAlias = str | None  # None for the telephone

BURST_REQUESTS, BURST_S = 32, 10.0  # a burst is taken up to the larger of these
STALE_DEPTH = 128
# A key that has overrun that keeps only a short queue, which is gone soon after its flood is.
FLOODED_QUEUE_S, FLOOD_MEMORY_S = 2.0, 2.0
LONG_REQUEST_S = 20.0  # a key's oldest, past this, may be a long file and no part of its flood
UNMEASURED_REQUEST_S = 0.25
FREE_S = 0.002  # a remote's replies and remembered phrases cost less
STALLED_S = 1.0  # a request that waits longer for its client is not waiting for the models

CALLS_SHARE = 0.4  # of the models' time; beyond it, turns wait for each other
MOST_CALLS = 24  # listening to each takes about 3.7% of the event loop's one core
RESERVE = 1.25  # of the capacity for calls, for keys that have less than their share
FEWEST_CALLS, OPENING_AT_ONCE = 4, 8
OPENING_S, TALKING_S = 2.0, 30.0

LONGEST_RETRY_S, CALL_RETRY_S = 30, 5


@dataclass(frozen=True)
class ServerLoad:
    calls: int  # not counting idle sockets
    call_capacity: int
    requests: int  # that use the models
    backlog_s: float  # the models' time that they are expected to take

    @property
    def ratio(self) -> float:
        """At about 1, something new may be refused."""
        return max(self.calls / self.call_capacity, self.backlog_s / BURST_S)


@dataclass(eq=False)
class Ticket:
    """One request, socket or call, until its `with` block ends."""

    holders: set[Self]
    owner: Owner
    api: Api
    opened_s: float
    body_bytes: int = 0
    talked_s: float = -math.inf  # infinite for a call whose audio never stops
    has_seat: bool = False  # among the calls that talk
    stalled_s: float = math.inf  # since when it has waited for its client

    def __enter__(self) -> Self:
        self.holders.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.holders.discard(self)


class Admission:
    """`drain`, `is_idle` and `load` are for any thread, and the rest for the server's loop."""

    def __init__(self, engine: Engine, clock: Callable[[], float] = time.monotonic) -> None:
        self.is_draining = False
        self._settings, self._monitor, self._clock = engine.settings, engine.monitor, clock
        self._open = defaultdict[tuple[TicketKind, Owner], set[Ticket]](set)
        self._flooded_s = defaultdict[Owner, float](lambda: -math.inf)
        usual = limits.REQUESTS_PER_SECOND if self._settings.api_keys else math.inf
        self._per_s = self._settings.key_requests_per_s or usual
        self._rates = defaultdict[tuple[TicketKind, Owner], TokenBucket](
            lambda: TokenBucket(self._per_s)
        )

    def drain(self) -> None:
        """Refuse all new work and calls from now on."""
        self.is_draining = True

    @property
    def is_idle(self) -> bool:
        """Whether stopping now would cut nothing short."""
        return not (self._all("work") or self._all("write") or self._calls(opening=True))

    def load(self) -> ServerLoad:
        work = self._working()
        calls = len(self._calls(opening=True))
        return ServerLoad(calls, self._call_capacity(), len(work), sum(map(self._cost_s, work)))

    def admit(
        self, kind: TicketKind, owner: Owner, api: Api = Api.OTHER, *, returning: bool = False
    ) -> Ticket:
        """Enter the ticket at once. What is `returning` belongs to a call that was let in."""
        now_s, held = self._clock(), self._open[kind, owner]
        # Each kind has its own, so that a key can cancel the work with which it floods the server.
        if wait_s := (rate := self._rates[kind, owner]).wait_s(now_s):
            message = f"This key is over its limit of {self._per_s:g} requests a second."
            self._refuse("rate", message, wait_s)
        rate.take(now_s)
        self._check_count(kind, len(held), returning)
        if not (returning or kind in ("read", "write")):
            if self.is_draining:
                self._refuse("draining", "The server is shutting down.", 1, code="server_busy")
            if kind == "call":
                self._check_calls(owner, opening=True)
            elif kind == "work":
                self._check_work(owner, api)
        return Ticket(held, owner, api, now_s, has_seat=returning or kind != "call")

    def note_talk(self, ticket: Ticket) -> None:
        """A socket may open long before it talks, so it needs room again for its first words."""
        if not ticket.has_seat:
            self._check_calls(ticket.owner, opening=False)
        ticket.has_seat, ticket.talked_s = True, self._clock()

    def hold_body(self, ticket: Ticket, size: int) -> None:
        """The request will keep this many bytes in memory."""
        ticket.body_bytes = size
        if size > limits.SMALL_BODY_BYTES:
            others = sum(other.body_bytes for other in ticket.holders if other is not ticket)
            if others + size > limits.BODIES_BYTES:
                most = limits.BODIES_BYTES // limits.MIB
                self._refuse("open", f"This key's requests in progress would hold over {most} MiB.")

    def _check_count(self, kind: TicketKind, count: int, returning: bool) -> None:
        most, what = self._settings.key_requests, "requests in progress"
        if kind in ("call", "socket"):
            # The socket that a call comes back from may not have closed yet.
            most, what = self._settings.key_calls * (1 + returning), f"open {kind}s"
        if count >= most:
            self._refuse("open", f"This key is at its limit of {most} {what}.")

    def _check_calls(self, owner: Owner, *, opening: bool) -> None:
        capacity, given = self._call_capacity(), self._settings.max_calls
        # Sockets that have just opened may be no more than a browser's tabs, which must not keep
        # another key out.
        talking = self._calls(opening=False)
        calls = {*talking, *(call for call in self._calls(opening=opening) if call.owner == owner)}
        has_room = len(talking) < capacity and len(calls) < max(capacity, OPENING_AT_ONCE)
        if not given and len(talking) >= FEWEST_CALLS:  # they may talk more than is usual
            has_room &= not self._monitor.scheduler.is_saturated
        if len(calls) < given if given else has_room:
            return
        counts = Counter(call.owner for call in calls)
        is_owed = counts[owner] < max(capacity // len({*counts, owner}), 1)
        if not (is_owed and counts.keys() - {owner} and len(calls) < math.ceil(capacity * RESERVE)):
            self._refuse_for_room("calls", not is_owed and len(counts) > 1, CALL_RETRY_S)

    def _check_work(self, owner: Owner, api: Api) -> None:
        now_s, given = self._clock(), self._settings.max_requests
        if not given and (not self._monitor.scheduler.depth or self._mean_s(api) < FREE_S):
            return
        work, is_flooding = self._working(), now_s - self._flooded_s[owner] < FLOOD_MEMORY_S
        own = [ticket for ticket in work if ticket.owner == owner]
        if is_flooding and own and not given:
            oldest = min(own, key=lambda ticket: ticket.opened_s)
            if now_s - oldest.opened_s > LONG_REQUEST_S:
                own.remove(oldest)
        keys = len({owner, *(ticket.owner for ticket in work)})
        backlog_s, own_s = sum(map(self._cost_s, work)), sum(map(self._cost_s, own))
        left = 1 - self._monitor.scheduler.load(Urgency.CALL)  # by the calls
        most, most_s = BURST_REQUESTS * (2 if api is Api.TRANSLATION else 1), BURST_S * left
        if given:
            most, most_s = given, 0
        elif is_flooding:
            most, most_s = 1, FLOODED_QUEUE_S * left
        # An equal share is each key's due, however much of the queue the others have taken.
        if not (min(len(work), len(own) * keys) < most or min(backlog_s, own_s * keys) < most_s):
            self._flooded_s[owner] = now_s
            self._refuse_for_room("requests", keys > 1, backlog_s)

    def _call_capacity(self) -> int:
        turn_s = max(self._monitor.costs.mean_s(Api.VOICE, math.inf), FREE_S)
        measured = min(max(int(CALLS_SHARE * TURN_EVERY_S / turn_s), FEWEST_CALLS), MOST_CALLS)
        return self._settings.max_calls or measured

    def _cost_s(self, ticket: Ticket) -> float:
        return self._mean_s(ticket.api)

    def _mean_s(self, api: Api) -> float:
        mean_s = self._monitor.costs.mean_s(api, UNMEASURED_REQUEST_S)
        # So long a queue shows that the mean is out of date, as when a remote has just failed.
        is_stale = self._monitor.scheduler.depth > STALE_DEPTH
        return max(mean_s, UNMEASURED_REQUEST_S) if is_stale else mean_s

    def _all(self, kind: TicketKind) -> list[Ticket]:
        held = [tickets for (each, _), tickets in self._open.copy().items() if each == kind]
        return [ticket for tickets in held for ticket in tickets.copy()]

    def _working(self) -> list[Ticket]:
        since_s = self._clock() - STALLED_S
        return [ticket for ticket in self._all("work") if ticket.stalled_s > since_s]

    def _calls(self, *, opening: bool) -> list[Ticket]:
        now_s = self._clock()
        return [
            call
            for call in self._all("call")
            if now_s - call.talked_s < TALKING_S or (opening and now_s - call.opened_s < OPENING_S)
        ]

    def _refuse_for_room(self, what: str, is_shared: bool, wait_s: float) -> NoReturn:
        if is_shared:
            self._refuse(
                "share", f"The server is full, and this key has its share of {what}.", wait_s
            )
        self._refuse("full", f"The server has no room for more {what}.", wait_s, code="server_busy")

    def _refuse(
        self, reason: str, message: str, wait_s: float = 1, code: str = "too_many_requests"
    ) -> NoReturn:
        self._monitor.refusals[reason] += 1
        seconds = min(max(math.ceil(wait_s), 1), LONGEST_RETRY_S)
        raise BusyError(f"{message} Try again in {seconds} s.", seconds, code=code)
