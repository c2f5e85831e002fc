"""Route policies: what each route declares about its errors, size, key, admission and trace.

A route states its policy where it is defined, and the middleware reads it from there:

    @router.post("/v1/images/translations")
    @policy(body_limit=IMAGE_BYTES, upload="memory", admission="work", trace=Api.IMAGE)
    async def translate_image(...): ...

The defaults are safe. A route that declares nothing needs a key and has the small body limit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

from starlette.requests import HTTPConnection

from quickturn.runtime.record import Api
from quickturn.server.errors import OPENAI, Dialect
from quickturn.server.limits import JSON_BYTES

Endpoint = TypeVar("Endpoint", bound=Callable[..., object])

KeyRule: TypeAlias = Literal[
    "required",  # an API key, if the server has any
    "or_secret",  # an API key or a client secret
    "admin",  # one of the admin keys
    "none",  # no key, and so no admission ticket either
    "linkable",  # no key, and another site's page may link to it
]
KEYLESS: tuple[KeyRule, ...] = ("none", "linkable")

AdmissionClass: TypeAlias = Literal[
    "default",  # "call" for a socket, "read" for GET and HEAD, and "write" for the rest
    "work",  # a request that uses the models
    "call",  # a live audio session
    "resumed_call",  # a call that was admitted before its connection dropped
    "socket",  # a socket that carries no call
    "side_channel",  # a socket that watches a call that was admitted
    "exempt",  # monitoring, which must answer however full the server is
]
# For a socket whose query decides what it is.
AdmissionRule: TypeAlias = AdmissionClass | Callable[[HTTPConnection], AdmissionClass]


@dataclass(frozen=True)
class RoutePolicy:
    """How the middleware treats the requests of one route."""

    api: Dialect = OPENAI  # the shape of its errors, and where its clients may put their key
    key: KeyRule = "required"
    body_limit: int = JSON_BYTES
    # Set if its form has a file. One in "memory" counts against the key's budget for bodies.
    upload: Literal["memory", "disk"] | None = None
    admission: AdmissionRule = "default"
    trace: Api | None = Api.OTHER  # None leaves no record: monitoring and the page's files
    idempotency: bool = True  # a `TranslationRoute` keeps its response for an `Idempotency-Key`


DEFAULT_POLICY = RoutePolicy()

_declared: dict[object, RoutePolicy] = {}


def policy(
    *,
    api: Dialect = DEFAULT_POLICY.api,
    key: KeyRule = DEFAULT_POLICY.key,
    body_limit: int = DEFAULT_POLICY.body_limit,
    upload: Literal["memory", "disk"] | None = DEFAULT_POLICY.upload,
    admission: AdmissionRule = DEFAULT_POLICY.admission,
    trace: Api | None = DEFAULT_POLICY.trace,
    idempotency: bool = DEFAULT_POLICY.idempotency,
) -> Callable[[Endpoint], Endpoint]:
    """Declare the policy of an endpoint function. `RoutePolicy` explains the arguments."""

    def declare(endpoint: Endpoint) -> Endpoint:
        _declared[endpoint] = RoutePolicy(
            api, key, body_limit, upload, admission, trace, idempotency
        )
        return endpoint

    return declare


def policy_of(endpoint: object) -> RoutePolicy:
    """Return the policy that an endpoint function declared, or else the default one."""
    return _declared.get(endpoint, DEFAULT_POLICY)
