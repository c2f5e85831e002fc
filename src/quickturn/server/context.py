"""The server's part of the request context, and the outermost middleware, which creates it.

`current_client()` gives a handler its engine, its route's policy and its workspace. The
tasks that a request or a socket starts inherit it, like the rest of `runtime.context`.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from fastapi.routing import iter_route_contexts
from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from quickturn.engine import Engine
from quickturn.runtime.context import (
    HOPS_HEADER,
    Caller,
    RequestContext,
    current_context,
    set_context,
    set_owner,
)
from quickturn.runtime.record import Outcome, Record, user_number
from quickturn.runtime.store.keys import NO_KEY
from quickturn.server.keyring import Access, Keyring
from quickturn.server.policy import DEFAULT_POLICY, KEYLESS, AdmissionClass, RoutePolicy, policy_of
from quickturn.server.privacy import asks_for_privacy, means_private

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService

T = TypeVar("T")

_PRIVATE_IN_QUERY = re.compile(rb"(?:^|&)private=([^&]+)")


class ServerState:
    """What one app keeps between requests."""

    def __init__(self, engine: Engine, is_warm: Callable[[], bool]) -> None:
        self.engine = engine
        self.is_warm = is_warm
        self.keys = Keyring(engine.settings)
        self._shared: dict[Callable[[], Any], Any] = {}
        self._translation: TranslationService | None = None
        self._loading_translation = asyncio.Lock()

    def shared(self, factory: Callable[[], T]) -> T:
        """Return this app's one result of `factory`, which is called on first use."""
        if factory not in self._shared:
            self._shared[factory] = factory()
        value: T = self._shared[factory]
        return value

    async def load_translation(self) -> "TranslationService":
        """Return the translation service. Its imports would stall a call, so a thread does them."""
        if self._translation is None:
            async with self._loading_translation:
                self._translation = await asyncio.to_thread(lambda: self.engine.translation)
        return self._translation


class OpenSpan(Protocol):
    """A traced wait that must end when its socket or call does."""

    record: Record

    def end(self, outcome: Outcome) -> None: ...


@dataclass(eq=False)
class ClientContext:
    """One HTTP request, socket or WebRTC call. The middleware fills it in on the way."""

    server: ServerState
    policy: RoutePolicy
    caller: Caller
    is_socket: bool
    protocol: object  # uvicorn's connection, to which ASGI itself gives no way

    # Set by authentication.
    is_identified: bool = False
    owner: str = ""  # its workspace
    key: str = NO_KEY  # the digest of its API key, or of the one that minted its client secret
    preset: dict[str, Any] | None = None  # the session of its client secret, if it sent one

    # Set by admission: the server was too busy for it, or it stopped reading.
    cut_off: Literal["busy", "stalled"] | None = None

    # The fields of its query and body, once `requests.read_fields` has read them.
    fields: dict[str, Any] | None = None

    # Set by tracing.
    session_id: int = 0
    link: tuple[int, int] | None = None  # the trace and the span that set up its call
    media_quality: tuple[float, float] | None = None  # a WebRTC call's round trip in ms, and loss
    open_spans: set[OpenSpan] = field(default_factory=set)

    @property
    def engine(self) -> Engine:
        return self.server.engine

    @property
    def access(self) -> Access:
        return Access(self.key, self.owner)

    def identify(self, access: Access) -> None:
        """Record the client's key and workspace, and charge this task's work to that workspace."""
        self.is_identified = True
        self.key = access.key
        self.owner = access.owner
        set_owner(access.owner, has_key=access.key != NO_KEY)

    def note_privacy(self, fields: object) -> None:
        """Keep the request from remotes if these fields of it say so. Nothing undoes that."""
        if asks_for_privacy(fields):
            self.caller.private = True

    def name_user(self, name: object) -> None:
        """Record the end user's id, if the client sent one."""
        if name and isinstance(name, str):
            self.caller.user = user_number(name)

    def admission_class(self, connection: HTTPConnection) -> AdmissionClass:
        """Return the class that the route declares, or that its rule picks for this query."""
        rule = self.policy.admission
        return rule(connection) if callable(rule) else rule


@dataclass(frozen=True, kw_only=True)
class ServerContext(RequestContext):
    """The request context of a task that works for a client of the server."""

    client: ClientContext


def find_client() -> ClientContext | None:
    """Return the client that this task works for, or None outside the server."""
    context = current_context()
    return context.client if isinstance(context, ServerContext) else None


def current_client() -> ClientContext:
    """Return the client that this task works for."""
    client = find_client()
    assert client, "This task works for no request or socket."
    return client


class _RouteEntry(NamedTuple):
    pattern: re.Pattern[str]
    methods: set[str] | None  # None for a socket
    policy: RoutePolicy


class PolicyIndex:
    """Finds a request's policy before FastAPI routes it, with the routes' own path patterns."""

    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        self._entries: list[_RouteEntry] = []
        self._unknown: dict[str, RoutePolicy] = {}  # by the first segment of the path
        for route in iter_route_contexts(routes):
            declared = policy_of(route.endpoint)
            self._entries.append(_RouteEntry(route.path_regex, route.methods, declared))
            self._unknown.setdefault(_first_segment(route.path or ""), RoutePolicy(declared.api))

    def find(self, scope: Scope) -> RoutePolicy:
        """Return the policy of the route that will handle a request or a socket."""
        path = _route_path(scope)
        entries = self._matching(path, is_socket=scope["type"] == "websocket")
        if not entries:  # the 404 is in the dialect of the routes beside it
            return self._unknown.get(_first_segment(path), DEFAULT_POLICY)
        method = scope.get("method")
        for wanted in ("HEAD", "GET") if method == "HEAD" else (method,):
            for entry in entries:
                if entry.methods is None or wanted in entry.methods:
                    return entry.policy
        return _for_wrong_method(entries[0].policy)

    def allowed_methods(self, scope: Scope) -> list[str]:
        """Return the methods of every route at a request's path."""
        methods: set[str] = set()
        for entry in self._matching(_route_path(scope), is_socket=False):
            methods.update(entry.methods or ())
        if "GET" in methods:
            methods.add("HEAD")
        return sorted(methods)

    def _matching(self, path: str, *, is_socket: bool) -> list[_RouteEntry]:
        return [
            entry
            for entry in self._entries
            if entry.pattern.match(path) and (entry.methods is None) == is_socket
        ]


def _route_path(scope: Scope) -> str:
    """Return the path below the prefix at which the app is mounted."""
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path.removeprefix(root) if path.startswith(f"{root}/") else path


def _first_segment(path: str) -> str:
    return path[1:].partition("/")[0]


def _for_wrong_method(declared: RoutePolicy) -> RoutePolicy:
    """Return the policy of a request that will get a 405, and so does none of the route's work."""
    key = declared.key if declared.key in KEYLESS else "required"
    trace = None if declared.trace is None else DEFAULT_POLICY.trace
    return RoutePolicy(declared.api, key, trace=trace)


class ContextMiddleware:
    """Gives every request and socket a fresh context, with its route's policy."""

    def __init__(self, app: ASGIApp, server: ServerState, policies: PolicyIndex) -> None:
        self._app = app
        self._server = server
        self._policies = policies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = dict(scope["headers"])
            client = ClientContext(
                server=self._server,
                policy=self._policies.find(scope),
                caller=_read_caller(headers, scope["query_string"]),
                is_socket=scope["type"] == "websocket",
                protocol=getattr(send, "__self__", None),
            )
            client.name_user(headers.get(b"x-quickturn-user", b"").decode(errors="replace"))
            set_context(ServerContext(caller=client.caller, client=client))
        await self._app(scope, receive, send)


def _read_caller(headers: dict[bytes, bytes], query: bytes) -> Caller:
    """Read the caller's privacy and hop count."""
    said = [headers.get(b"x-quickturn-private", b"0")]
    said += _PRIVATE_IN_QUERY.findall(query)  # a browser's socket can only say it there
    hops = headers.get(HOPS_HEADER.encode(), b"")[:3]
    return Caller(
        private=any(means_private(word.decode("latin-1")) for word in said),
        hops=int(hops) if hops.isdigit() else 0,
        measured=True,
    )
