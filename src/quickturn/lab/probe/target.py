"""What a URL stands for, and which key goes to it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import httpx

from quickturn.lab.probe.proxy import DEFAULT_PORTS
from quickturn.lab.probe.results import Kind
from quickturn.runtime.errors import InputError
from quickturn.runtime.http import is_loopback

KEY_VARIABLE = "QUICKTURN_PROBE_API_KEY"

_PATHS: dict[Kind, str] = {
    "chat": "/v1/chat/completions",
    "transcription": "/v1/audio/transcriptions",
    "speech": "/v1/audio/speech",
    "realtime": "/v1/realtime",
    "deepl": "/v2/translate",
    "libretranslate": "/translate",
}
_ENDINGS: dict[str, Kind] = {
    "/chat/completions": "chat",
    "/audio/transcriptions": "transcription",
    "/audio/translations": "transcription",
    "/audio/speech": "speech",
    "/realtime": "realtime",
    "/v2/translate": "deepl",
    "/translate": "libretranslate",
}
# A provider's own variable is never sent to another host.
_PROVIDERS = {
    "openai.com": "OPENAI_API_KEY",
    "deepl.com": "DEEPL_AUTH_KEY",
    "libretranslate.com": "LIBRETRANSLATE_API_KEY",
}


@dataclass(frozen=True)
class Target:
    url: httpx.URL
    kind: Kind
    model: str | None = None
    key: str | None = field(default=None, repr=False)

    @property
    def secure(self) -> bool:
        return self.url.scheme == "https"

    @property
    def address(self) -> tuple[str, int]:
        return self.url.raw_host.decode(), self.url.port or DEFAULT_PORTS[self.url.scheme]

    @property
    def name(self) -> str:
        """Without the query, which may hold a key."""
        return self.spelled(self.url.copy_with(query=None))

    @property
    def authorization(self) -> dict[str, str]:
        scheme = "DeepL-Auth-Key" if self.kind == "deepl" else "Bearer"
        return {"Authorization": f"{scheme} {self.key}"} if self.key else {}

    def spelled(self, url: httpx.URL) -> str:
        return str(url).replace("http", "ws", 1) if self.kind == "realtime" else str(url)


def find_targets(
    urls: Sequence[str],
    *,
    kind: str | None = None,
    models: Sequence[str] = (),
    key_variables: Sequence[str] = (),
) -> list[Target]:
    """Each list has one entry for all targets, or one for each."""
    count = max(len(urls), len(models))
    if {len(urls), len(models), len(key_variables)} - {0, 1, count}:
        raise InputError("Give --model and --key-env once, or once for each URL.")
    targets, shared_with = [], set()
    for index in range(count):
        url, found = _endpoint(urls[index % len(urls)], kind)
        variable = key_variables[index % len(key_variables)] if key_variables else None
        key = _key(url.host, variable)
        if variable is None and os.environ.get(KEY_VARIABLE) and not is_loopback(url.host):
            shared_with.add(url.host)
        targets.append(Target(url, found, models[index % len(models)] if models else None, key))
    if len(shared_with) > 1:
        raise InputError(
            f"{KEY_VARIABLE} would go to {len(shared_with)} hosts. "
            "Name each URL's own variable with --key-env."
        )
    return targets


def _endpoint(text: str, asked: str | None) -> tuple[httpx.URL, Kind]:
    try:
        url = httpx.URL(text.strip())
        valid = url.scheme in DEFAULT_PORTS and url.host and 0 <= (url.port or 0) <= 65535
    except (httpx.InvalidURL, UnicodeError):
        valid = False
    if not valid:
        shown = text.partition("?")[0].rpartition("@")[2]
        raise InputError(f"'{shown}' is not a URL such as http://127.0.0.1:8000/v1.")
    if url.userinfo:
        raise InputError(f"A URL must not hold a password. Put the key in {KEY_VARIABLE}.")
    path = url.path.rstrip("/")
    kind = next((kind for ending, kind in _ENDINGS.items() if path.endswith(ending)), None)
    named = next((kind for kind in _PATHS if kind == asked), None)
    if asked and not named:
        raise InputError(f"--kind must be one of {', '.join(_PATHS)}.")
    if not kind:
        kind = named or _kind_of_base(url, path)
        path += re.sub(r"^/v\d", "", _PATHS[kind]) if path else _PATHS[kind]
    scheme = url.scheme.replace("ws", "http")
    return url.copy_with(scheme=scheme, path=path, fragment=None), named or kind


def _kind_of_base(url: httpx.URL, path: str) -> Kind:
    if not path or path.endswith("/v1"):
        return "realtime" if url.scheme.startswith("ws") else "chat"
    if path == "/v2":
        return "deepl"
    raise InputError(
        f"Cannot tell which API {path} is. End the URL in /v1 (chat) or one of "
        f"{', '.join(_ENDINGS)}, or pass --kind with its base URL."
    )


def _key(host: str, variable: str | None) -> str | None:
    if variable == "none":
        return None
    if variable is not None and not os.environ.get(variable):
        # The name is not repeated, because it may be the key itself.
        raise InputError("--key-env takes the name of an environment variable that is set.")
    usual = [name for domain, name in _PROVIDERS.items() if f".{host}".endswith(f".{domain}")]
    for name in (variable or KEY_VARIABLE, *usual, *["QUICKTURN_API_KEYS"] * is_loopback(host)):
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(f"The key in {name} has characters that a header cannot hold.")
            return key.partition(",")[0].strip() if name == "QUICKTURN_API_KEYS" else key
    return None
