"""The settings that describe remote models, and the rules that send work to them."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)

from quickturn.runtime.http import host_of

LOCAL = "local"

Task: TypeAlias = Literal["chat", "translation"]
Policy: TypeAlias = Literal["local", "remote_first", "remote", "race"]
TranslationPolicy: TypeAlias = Literal[Policy, "local_first"]
StreamPolicy: TypeAlias = Literal[TranslationPolicy, "refine"]
# What is hidden from a remote: nothing, cards and keypad entries, or all personal data.
Masking: TypeAlias = bool | Literal["cards"]
RemoteApi: TypeAlias = Literal["openai", "deepl", "libretranslate", "quickturn"]


def _pair_pattern(text: str) -> str:
    found = re.fullmatch(r"([a-z]{2,3}|\*)[->]([a-z]{2,3}|\*)", text.strip().lower())
    if not found:
        raise ValueError(f"{text[:40]!r} is not a pair such as zh-en or *-de")
    return f"{found[1]}-{found[2]}"


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _remote_name(name: str) -> str:
    if name == LOCAL or not re.fullmatch(r"[A-Za-z0-9._:-]{1,100}", name):
        raise ValueError("a remote's name is letters, digits and ._:- and is not 'local'")
    return name


def _address(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:  # whose message would quote the address
        is_valid = False
    if not is_valid:
        raise ValueError("it must be an address that starts with http:// or https://")
    return url


def _extra_body(fields: dict[str, Any]) -> dict[str, Any]:
    if taken := fields.keys() & {"messages", "stream", "input", "file"}:
        raise ValueError(f"quickturn sets the field {min(taken)!r} itself")
    try:
        json.dumps(fields, allow_nan=False)
    except TypeError as error:  # such as one of TOML's dates
        raise ValueError(str(error)) from None
    return fields


Pairs = Annotated[
    tuple[Annotated[str, AfterValidator(_pair_pattern)], ...],
    BeforeValidator(_listed),
    Field(max_length=1000),
]
RemoteName = Annotated[str, AfterValidator(_remote_name)]
ExtraBody = Annotated[dict[str, Any], AfterValidator(_extra_body)]


def covers(patterns: tuple[str, ...], pair: tuple[str, str] | None) -> bool:
    """Tell whether patterns such as `*-de` include a pair, or chat where `pair` is None.

    An empty list includes everything, and any other list leaves chat out.
    """
    if not (patterns and pair):
        return not patterns
    return any(f"{a}-{b}" in patterns for a in (pair[0], "*") for b in (pair[1], "*"))


class StrictModel(BaseModel):
    """A frozen table of settings that refuses unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RemoteServer(StrictModel):
    """The settings of one remote."""

    url: Annotated[SecretStr, AfterValidator(_address)]  # it may hold a token
    name: RemoteName | None = None
    api: RemoteApi | None = None  # else the server is asked
    model: str | None = None
    api_key: SecretStr | None = None
    api_key_env: str | None = None
    extra_body: ExtraBody = {}  # laid over each chat request
    tasks: Annotated[tuple[Task, ...], BeforeValidator(_listed)] = ("chat", "translation")
    pairs: Pairs = ()
    mask: Masking | None = None  # else as `mask_remote` says
    standby: bool = False  # used only where a rule or an experiment names it

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    @property
    def host(self) -> str:
        return host_of(self.url.get_secret_value())

    @property
    def label(self) -> str:
        """Its name, or else its host."""
        return self.name or self.host.encode("ascii", "backslashreplace").decode()


def table_as_list(value: object) -> object:
    """Read one `[remote]` table as a list of them, which is what `[[remote]]` gives."""
    return [value] if isinstance(value, dict) else value


def check_distinct_names(remotes: tuple[RemoteServer, ...]) -> tuple[RemoteServer, ...]:
    """Refuse two remotes that have the same name."""
    labels = [remote.label for remote in remotes]
    if twice := {label for label in labels if labels.count(label) > 1}:
        raise ValueError(f"two remotes are called {min(twice)!r}, so give each its own name")
    return remotes


class RoutingRule(StrictModel):
    """A policy or a remote for the requests that meet all of its conditions."""

    task: Task | None = None
    pairs: Pairs = ()
    longer_than: int | None = Field(default=None, ge=0)  # characters
    shorter_than: int | None = Field(default=None, ge=1)
    personal: bool | None = None  # the text holds an e-mail address, a card or a phone number
    pattern: re.Pattern[str] | None = None
    confidence_below: float | None = Field(default=None, ge=0, le=1)
    confidence_above: float | None = Field(default=None, ge=0, le=1)

    policy: StreamPolicy | None = None
    remote: RemoteName | None = None

    @model_validator(mode="after")
    def _says_where(self) -> Self:
        if not (self.policy or self.remote):
            raise ValueError("a rule needs a policy or a remote")
        return self

    @property
    def needs_confidence(self) -> bool:
        return self.confidence_below is not None or self.confidence_above is not None

    def admits(self, confidence: float | None) -> bool:
        """Check the conditions on confidence. A model that gives none meets no such condition."""
        if confidence is None:
            return not self.needs_confidence
        below = self.confidence_below
        above = self.confidence_above
        return (below is None or confidence < below) and (above is None or confidence > above)


def served_by_all(parts: Iterable[str]) -> str:
    """Join the `served_by` of a text's parts into that of the whole, the local model last."""
    names = {name for part in parts for name in part.split("+")}
    return "+".join(sorted(names, key=lambda name: (name == LOCAL, name))) or LOCAL
