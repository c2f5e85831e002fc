"""One HTTP request, socket or call: whose it is, how its network is doing, and its open waits."""

import math
import socket
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from starlette.types import Scope, Send

from quickturn.runtime.callers import Caller
from quickturn.runtime.spans import Trace
from quickturn.runtime.telemetry.archive import user_number
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome
from quickturn.server.tracing.wait import Wait

# Linux's tcp_info: total_retrans, segs_out, min_rtt and dsack_dups, the segments that were sent
# again needlessly. The smoothed round trip would include delayed ACKs.
_TCP_INFO = struct.Struct("100xI32xI8xI64xI")
_NO_SAMPLE = (1 << 32) - 1


class Visit:
    def __init__(self, monitor: Monitor, scope: Scope, send: Send) -> None:
        self.monitor, self._scope = monitor, scope
        self.caller, self.session = Caller(measured=True), 0
        self.link: tuple[int, int] | None = None
        self.media: tuple[float, float] | None = None  # a WebRTC call's round trip in ms, and loss
        # ASGI itself gives no way to the socket.
        self._server = getattr(scope.get("wire", send), "__self__", None)
        self._open: set[Wait] = set()

    @property
    def owner(self) -> str | None:
        """None for a stranger. Twilio's sockets are the only ones that are let in without a key."""
        owner: str | None = self._scope.get("owner")
        return "" if owner is None and self._scope["type"] == "websocket" else owner

    @property
    def cut_off(self) -> str | None:
        """Whether the guard found the server "busy", or the client "stalled"."""
        return self._scope.get("cut_off")

    def name_user(self, name: object) -> None:
        if name and isinstance(name, str):
            self.caller.user = user_number(name)

    def begin(
        self, api: Api, trace: Trace, start_s: float | None = None, traceparent: object = None
    ) -> Wait:
        """A wait within a socket or a call. It ends with that, if not before."""
        wait = Wait(self.monitor, api, trace, start_s or time.monotonic(), traceparent)
        wait.record.session, wait.record.link = self.session, self.link
        self._open = {wait, *(other for other in self._open if not other.record.ended)}
        self.describe(wait)
        return wait

    def describe(self, wait: Wait) -> None:
        record = wait.record
        record.user = record.user or self.caller.user
        record.rtt_ms, record.loss = self.media or self._connection()
        # A flood's refusals are counted, but would push every other trace out of the store.
        if (owner := self.owner) is not None and self.cut_off != "busy":
            self.monitor.remember(record, owner)

    @contextmanager
    def lasting(self, *, is_call: bool) -> Iterator[None]:
        self.monitor.calls += is_call
        try:
            yield
        finally:
            self.monitor.calls -= is_call
            for wait in self._open:
                wait.end(Outcome.CANCELLED)

    def _connection(self) -> tuple[float, float]:
        """A socket's ping reaches the client. TCP sees only as far as the nearest proxy."""
        rtt_ms = loss = math.nan
        if sys.platform == "linux" and (transport := getattr(self._server, "transport", None)):
            # It has closed, for which uvloop raises a ValueError, or is not TCP.
            with suppress(OSError, ValueError, AttributeError, struct.error):
                connection = transport.get_extra_info("socket")
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                again, sent, rtt_us, needless = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
                rtt_ms = math.nan if rtt_us == _NO_SAMPLE else rtt_us / 1000
                loss = min(max(again - needless, 0) / max(sent, 1), 1)
        return getattr(self._server, "last_ping_rtt", 0) * 1000 or rtt_ms, loss


current_visit: ContextVar[Visit] = ContextVar("visit")
